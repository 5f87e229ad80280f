import gc

import pytest

from support import needs
from support.project import Project


@pytest.fixture(autouse=True, scope="module")
def frozen_libraries():
    """A run collects garbage as it frees a model, and would walk through every library that is loaded."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LATENT_PROBES_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


@pytest.fixture(autouse=True)
def messages_are_captured(monkeypatch):
    """Under xdist the plugin starts in this session too, and would send its messages past the capture."""
    monkeypatch.setattr("latent_probes.common.progress.stream", None)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(scope="session")
def images():
    from latent_probes.stimuli import study

    return [scene.draw() for scene in study.COLOUR.pool[1:] + study.LIGHTING.pool[:2]]


@pytest.fixture(scope="session")
def cifar():
    return needs.given_folder("LATENT_PROBES_CIFAR", "the CIFAR-10 test images")


@pytest.fixture(scope="session")
def reference():
    return needs.given_folder("LATENT_PROBES_REFERENCE", "study/stimuli/ and var/")
