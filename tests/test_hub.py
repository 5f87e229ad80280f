"""A hub that stalls or fails. A run that hung would end in the helper's timeout."""

import shutil

import pytest

from support import tiny
from support.hub import mock_hub
from support.project import QUICK, Project, cells

BOTH = (*QUICK, "--probe-model=some/model", "--probe-model=some/other")


@pytest.fixture(scope="module")
def downloaded(tmp_path_factory):
    root = tmp_path_factory.mktemp("hub")
    project = Project(root / "project")
    with mock_hub(project, {"some/model": tiny.save(tiny.build("vit"), root / "served")}):
        project.run(*QUICK, "--probe-model=some/model").expect(0)
    return project


@pytest.mark.parametrize(("mode", "why"), [("stall", "stalled"), (500, "kept failing"), (403, "HTTP 403")])
def test_it_gives_up_and_a_downloaded_model_still_runs(downloaded, tmp_path, mode, why):
    project = Project(shutil.copytree(downloaded.path, tmp_path / "project", symlinks=True))
    with mock_hub(project, {}) as hub:
        hub.mode = mode
        project.run(*BOTH).expect(1, "some/other could not be downloaded", why, "the earlier download was used")
    assert cells(project.results()) == cells(downloaded.results())
    assert mode != "stall" or len(hub.requests) == 1


def test_a_download_that_stalls_midway_ends(downloaded, project):
    with mock_hub(project, {"some/model": downloaded.path.parent / "served"}) as hub:
        hub.mode = "stall-in-download"
        project.run(*QUICK, "--probe-model=some/model").expect(1, "some/model could not be downloaded")


def test_a_new_revision_is_noticed(downloaded, tmp_path):
    project = Project(shutil.copytree(downloaded.path, tmp_path / "project", symlinks=True))
    with mock_hub(project, {"some/model": tiny.save(tiny.build("vit", seed=1), tmp_path / "newer")}):
        project.run(*QUICK, "--probe-model=some/model").expect(0)
    assert cells(project.results()) != cells(downloaded.results())
