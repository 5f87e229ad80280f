"""Whole runs on the user's photos and pairs."""

import pytest

from latent_probes import evaluate
from support import photos, toys
from support.project import changes, toy


def test_each_own_data_probe_has_a_toy_that_passes_and_one_that_fails(tmp_path):
    photos.classes(tmp_path / "photos", 24), photos.pairs(tmp_path / "pairs", 24)
    data = {"photos": tmp_path / "photos", "pairs": {"dim": tmp_path / "pairs"}}
    probes = ["photos.by_class", "dim.transfer", "dim.invariance"]
    able, unable = (evaluate(model(), probes=probes, **data) for model in (toys.thumbnails, toys.noise))
    assert [result.verdict for result in able.results] == ["pass"] * 3
    assert "pass" not in [result.verdict for result in unable.results]
    assert unable.get("photos.by_class").verdict == unable.get("dim.transfer").verdict == "fail"
    assert able.get("photos.by_class").by_class.keys() == photos.TINTS.keys()


OWN = ["-m", "photos or pairs", "--probe-photos=photos", "--probe-pairs=dim=pairs", toy("thumbnails")]


@pytest.fixture
def project(project):
    photos.classes(project.path / "photos", 24), photos.pairs(project.path / "pairs", 24)
    return project


def test_pixels_and_file_names_enter_a_report_only_on_request(project):
    project.run(*OWN, "--junitxml=probe-report/junit.xml").expect(0, "photos.retrieval", "dim.transfer")
    assert "secret" not in project.report_text() and project.results()["pictures"] == {}
    project.run(*OWN, "--probe-show-photos").expect(0)
    assert "secret" in project.report_text() and project.results()["pictures"]


@pytest.mark.integration
def test_own_data_is_gated_and_other_data_is_refused(project):
    project.run(*OWN).expect(0)
    project.cli("accept", "probe-report/results.json", "base.json").expect(0)
    project.run(*OWN[:-1], toy("noise"), "--probe-baseline=base.json").expect(1)
    assert list(changes(project.results()).values()) == ["regressed"] * 4
    for number in range(12):
        photos.photo(project.path / f"pairs/after/secret{number}.png", 99 + number)
    project.run(*OWN, "--probe-baseline=base.json").expect(1, "are missing, edited or relabelled")


def test_bad_data_stops_the_run_before_any_model(project):
    (project.path / "pairs/after/secret0.png").write_text("x")
    project.run(*OWN).expect(4, "secret0.png cannot be read as an image")
