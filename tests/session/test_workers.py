"""Runs under pytest-xdist."""

import os
import re
import shutil
import sys
from contextlib import ExitStack

import pytest

from latent_probes.encoders import devices
from latent_probes.encoders.cache import Cache
from support import photos
from support.project import Project, changes, faulty, toy, verdicts

pytestmark = pytest.mark.integration

CHOSEN = ("-m", "analogy or spatial", "--probe-search=12")
#: For the tests of where things run, to which the scores do not matter.
FEW = (*CHOSEN, "--probe-trials=4")
MODELS = (toy("colour_and_shape"), toy("shape_only"), toy("layout_only"))


def comparable(results):
    return {key: value for key, value in results.items() if key != "run"}


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("serial"))
    project.run(*CHOSEN, MODELS[0]).expect(0)
    project.cli("accept", "probe-report/results.json", "base.json").expect(0)

    project.run(*CHOSEN, *MODELS, "--probe-baseline=base.json").expect(1)
    assert {"regressed", "unchanged"} <= set(changes(project.results()).values())
    return project


def test_workers_give_the_serial_runs_results(serial, project):
    project.run(*CHOSEN, *MODELS, f"--probe-baseline={serial.path / 'base.json'}", "-n", "2").expect(1)
    assert comparable(project.results()) == comparable(serial.results())


def test_so_do_workers_that_share_no_folder_with_the_controller(serial, project, tmp_path):
    shutil.copy(serial.path / "base.json", project.path)
    remote = []
    with ExitStack() as servers:
        for name in "ab":
            command = [sys.executable, "-u", "-m", "execnet.script.socketserver", "127.0.0.1:0"]
            server = servers.enter_context(Project(tmp_path / name).start(*command))
            servers.callback(server.kill)
            port = next(found for line in server.stdout if (found := re.search(r"127\.0\.0\.1', (\d+)", line)))[1]
            remote += ["--tx", f"socket=127.0.0.1:{port}//chdir={tmp_path / name}"]
        # The baseline is gone before any worker starts, so they can only have been sent it.
        project.write("forget.py", "import os\ndef pytest_xdist_setupnodes():\n    os.remove('base.json')\n")
        project.write("conftest.py", "pytest_plugins = ['forget']\n")
        project.run(*CHOSEN, *MODELS, "--probe-baseline=base.json", "--dist=load", *remote).expect(1)
    assert comparable(project.results()) == comparable(serial.results())
    assert not any((tmp_path / name / "probe-report").exists() for name in "ab")


def test_each_encoder_loads_once_and_workers_share_the_threads(project):
    project.env["TOY_LOG"] = str(log := project.path / "log")
    project.run(*FEW, faulty("says_where", "a"), faulty("says_where", "b"), "-n", "2").expect(0)
    processes, threads = zip(*(line.split() for line in log.read_text().splitlines()), strict=True)
    assert len(processes) == len(set(processes)) == 2
    assert set(threads) == {str(max(1, len(os.sched_getaffinity(0)) // 2))}


def test_workers_are_dealt_the_cards(monkeypatch):
    monkeypatch.setattr(devices, "accelerators", lambda store: ["cuda:0", "cuda:1"])
    assert [devices.choose_device("auto", Cache(None), i) for i in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]
    assert [devices.choose_device(name, Cache(None), 0) for name in ("cuda:1", "cpu")] == ["cuda:1", "cpu"]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_crashed_worker_spoils_only_its_own_column(project, workers):
    project.run(*FEW, faulty("crashes_later"), *MODELS, "-n", workers).expect(1, "The worker that ran it crashed")
    results = project.results()
    assert len(verdicts(results)) == 6 and results["encoders"]["crashes_later"]["status"] == "error"
    assert {(gap["encoder"], gap["status"]) for gap in results["gaps"]} == {("crashes_later", "error")}


def test_workers_search_the_users_photos_as_a_serial_run_does(project):
    photos.classes(project.path / "photos", 8)
    models = [toy("thumbnails", "old"), toy("thumbnails", "new")]
    chosen = ["-m", "photos", "--probe-photos=photos", "--probe-changes=blur", "--probe-against=old", *models]
    chosen.append("--probe-allow-undecided")  # photos.by_class has four trials
    project.run(*chosen, "--probe-report=serial").expect(0, "photos.old_gallery")
    project.run(*chosen, "-n", "2").expect(0)
    assert project.results()["results"] == project.results("serial")["results"]
    assert project.results()["comparison"] == project.results("serial")["comparison"] != []


def test_if_xdists_private_names_are_gone_it_handles_a_crash_itself(monkeypatch):
    from latent_probes.session import workers

    monkeypatch.setattr(workers.LoadGroupScheduling, "remove_node", lambda self, node: "xdist's")
    assert object.__new__(workers.EncoderScheduling).remove_node(None) == "xdist's"
