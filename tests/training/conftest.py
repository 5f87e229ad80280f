import pytest


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Work in a scratch folder, and skip the report's plots, which would be drawn again at every step."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("latent_probes.reports.folder.draw_all", lambda results, store: {})
