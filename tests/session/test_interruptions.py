"""Kills, interruptions and encoders that break."""

import random
import shutil
import signal

import pytest

from latent_probes import read_results
from support.project import QUICK, Project, cells, faulty, toy, verdicts

WATCHED = ("-m", "analogy or spatial", "--probe-search=0", faulty("watched"))
#: Kills the run as it executes its n-th line of the cache, the engine or the writing of files.
KILLER = """
import os, signal, sys
left = int(os.environ["KILL_AT"])
watched = {"io.py": ("write_atomically",), "cache.py": ("put", "insert", "transaction")}
watched["engine.py"] = ("_store_outputs",)
def line(frame, event, _):
    global left
    if os.path.basename(frame.f_code.co_filename) == os.environ["KILL_IN"] and (left := left - 1) == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return line
def call(frame, *_):
    if frame.f_code.co_name in watched.get(os.path.basename(frame.f_code.co_filename), ()):
        return line
def pytest_collection_finish():
    sys.settrace(call)
"""
_rng = random.Random(0)
POINTS = [
    (file, line)
    for file, count, lines in [("cache.py", 10, 500), ("engine.py", 3, 100), ("io.py", 7, 14)]
    for line in _rng.sample(range(1, lines), count)
]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("whole"))
    project.env["TOY_LOG"] = str(project.path / "log")
    project.run(*WATCHED).expect(0)
    return project


@pytest.mark.integration
@pytest.mark.parametrize(("file", "line"), POINTS)
def test_after_a_kill_the_next_run_agrees_and_redoes_at_most_one_batch(project, whole, file, line):
    shutil.copytree(whole.path / "probe-report", project.path / "probe-report")
    project.write("killer.py", KILLER)
    project.env |= {"TOY_LOG": str(project.path / "log"), "KILL_IN": file, "KILL_AT": str(line)}
    project.run(*WATCHED, "-p", "killer").expect(-signal.SIGKILL)
    assert read_results(project.path / "probe-report/results.json").complete
    project.run(*WATCHED).expect(0)
    assert cells(project.results()) == cells(whole.results())
    assert len((project.path / "log").read_text()) <= len((whole.path / "log").read_text()) + 8


def test_ctrl_c_leaves_an_incomplete_report_that_is_no_baseline(project):
    project.env["TOY_INTERRUPT_AFTER"] = "80"
    project.run(*WATCHED).expect(2, "INCOMPLETE")
    results = project.results()
    assert not results["complete"] and list(verdicts(results)) == [("analogy.colour", "watched")]
    assert verdicts(results, "gaps", "status") == {("spatial.invariance", "watched"): "not-run"}
    assert "INCOMPLETE" in (project.path / "probe-report/index.html").read_text()
    project.cli("accept", "probe-report/results.json", "base.json").expect(2, "is incomplete")
    project.run(*WATCHED, "--probe-baseline=probe-report/results.json", "--probe-report=b").expect(4, "is incomplete")


def test_an_encoder_that_raises_spoils_only_its_own_cells(project):
    project.run(*QUICK, faulty("raises_later"), toy("colour_and_shape")).expect(1, "raised ZeroDivisionError")
    results = project.results()
    assert verdicts(results) == {("analogy.colour", "colour_and_shape"): "pass"}
    assert verdicts(results, "gaps", "status") == {("analogy.colour", "raises_later"): "error"}
    assert results["encoders"]["raises_later"]["status"] == "error"
