"""`ProbeMonitor` in a plain training loop, and under DDP."""

import json
import math
import shutil
import sys

import numpy as np
import pytest
import torch

from latent_probes import ProbeError, evaluate, read_results
from latent_probes.gate.policy import Policy
from latent_probes.training import ProbeMonitor
from latent_probes.training.history import TrainingHistory
from support import numbered, tiny
from support.cells import cell, results_of
from support.trainees import ASKED, MAP, classifier, plain_loop


@pytest.mark.skipif(sys.platform != "linux", reason="gloo is bound to the loopback interface by its name on Linux")
@pytest.mark.integration
def test_one_rank_measures_and_both_get_the_figures_and_the_errors(project):
    project.env |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with project.start(sys.executable, "-m", "support.trainees", 1, project.path / "store") as second:
        try:
            project.call(sys.executable, "-m", "support.trainees", 0, project.path / "store").expect(0)
            second.communicate(timeout=60)
        finally:
            second.kill()
    first, other = (json.loads((project.path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first == other and first[0] and len({figures[MAP] for figures in first[1]}) == 3 and "absent" in first[2]
    assert (project.path / "report0/figures/sweep.png").exists() and not (project.path / "report1").exists()


def test_the_report_names_the_step_to_ship_and_training_may_stop_at_a_regression():
    labels = np.repeat(np.arange(6), 15)
    monitor = ProbeMonitor(None, photos=numbered.rows(labels), probes=["photos.retrieval"], stop_on_regression=True)
    stops = []
    for step, noise in enumerate([1.6, 1.0, 1.3, 6]):
        monitor.measure(numbered.looking_up(numbered.clusters(labels, noise)), step)
        stops.append(monitor.should_stop)
    assert stops == [False, False, False, True] and monitor.results.sweeps[0].recommended == "step-1"
    assert "Ship step-1" in read_results("probe-report/results.json").save("again").read_text()


@pytest.mark.parametrize(
    "runs", [pytest.param(40, marks=pytest.mark.integration), pytest.param(500, marks=pytest.mark.slow)]
)
def test_repeated_looks_rarely_stop_a_run_that_keeps_its_quality(runs):
    rng, stopped = np.random.default_rng(0), []
    for _ in range(runs):
        margins, history, looks = rng.normal(0.1, 0.2, 24), None, []
        for step in range(9):
            results = results_of([cell("p", f"step-{step}", margins + rng.normal(0, 0.1, 24))])
            history = history or TrainingHistory(results, None, Policy())
            history.add(step, results)
            looks.append(history.has_regressed(step, history.judged()))
        stopped.append(any(looks))
    print(f"runs stopped in 8 looks: {np.mean(stopped):.3f}")
    assert np.mean(stopped) <= 0.05


def test_a_later_fault_is_logged_and_training_goes_on(caplog):
    monitor, model = ProbeMonitor(tiny.processor(), **ASKED), classifier()
    plain_loop(model, monitor, range(1, 2))
    broken = classifier()
    broken.vit.layernorm.weight.data[0] = math.nan
    assert all(map(math.isnan, monitor.measure(broken, 2).values())) and "Training goes on" in caplog.text
    assert not math.isnan(monitor.measure(model, 3)[MAP])
    assert "step-2" not in monitor.results.sweeps[0].passing and "non-finite" in monitor.results.gate.reasons[0]


def test_a_given_baseline_gates_the_first_step_too():
    baseline = evaluate(classifier(), tiny.processor(), **ASKED)
    (monitor := ProbeMonitor(tiny.processor(), baseline=baseline, **ASKED)).start(classifier())
    assert [(c.encoder, c.against, c.change) for c in monitor.results.comparison] == [("step-0", "model", "unchanged")]


class FSDPModule(torch.nn.Linear):
    """`fully_shard` gives a module a base class of this name."""


@pytest.mark.parametrize(
    ("model", "options", "phrase"),
    [
        (classifier, {"trails": 3}, "Did you mean 'trials'"),
        (classifier, {"trials": 0}, "at least 1"),
        (classifier, {"photos": "absent"}, "does not exist"),
        (classifier, {"encoder": "backbone"}, "one of: vit, classifier"),
        (classifier, {"goal": "hue.transfer"}, "not among the probes"),
        (lambda: torch.nn.Sequential(FSDPModule(1, 1)), {}, "sharded by FSDP"),
    ],
)
def test_mistakes_are_found_before_the_first_step(model, options, phrase):
    with pytest.raises(ProbeError, match=phrase):
        ProbeMonitor(tiny.processor(), **ASKED | options).start(model())


SEARCH = {"photos": numbered.rows(np.repeat(np.arange(6), 15)), "probes": ["photos.retrieval"]}


def noisy(noise):
    return numbered.looking_up(numbered.clusters(np.repeat(np.arange(6), 15), noise))


def looped(noises, state=None, **options):
    """A run of the user's own loop, from the noise of each step."""
    monitor = ProbeMonitor(None, **SEARCH | options)
    monitor.load_state_dict(state or {})
    for step, noise in noises.items():
        monitor.measure(noisy(noise), step)
    return monitor


def test_a_resumed_loop_takes_only_its_own_history():
    state = json.loads(json.dumps(looped({0: 1, 1: 6}).state_dict()))
    assert not looped({1: 6, 2: 6}).results.passed, "the report is this run's"
    looped({0: 6, 1: 1})
    for _ in ("another run's report", "no report"):
        with pytest.raises(ProbeError, match="earlier steps"):
            looped({1: 6})
        shutil.rmtree("probe-report")
    resumed = looped({1: 6, 2: 6}, state).results
    assert not resumed.passed and resumed.sweeps[0].steps == ["step-0", "step-1", "step-2"]
    assert not looped({1: 6}, baseline=evaluate(noisy(1), **SEARCH), report="new").results.passed


def test_a_resumed_loop_whose_weights_were_not_loaded_is_refused():
    state = looped({0: 6, 1: 1}).state_dict()
    monitor = ProbeMonitor(None, **SEARCH)
    monitor.load_state_dict(state)
    with pytest.raises(ProbeError, match="every weight"):
        monitor.start(lambda images: -noisy(1)(images), 1)


def test_the_step_to_ship_is_on_disk_and_a_better_one_is_named_as_gone(tmp_path):
    monitor = looped({0: 3, 1: 0.5, 2: 1.4, 3: 3})
    for step, name in [(1, "last.pt"), (1, "best.pt"), (2, "last.pt")]:
        (tmp_path / name).touch()
        monitor.add_checkpoint(step, tmp_path / name)
    monitor.update_report()
    assert "Ship step-1, saved as best.pt" in (tmp_path / "probe-report/summary.md").read_text()
    (tmp_path / "best.pt").unlink()
    monitor.update_report()
    results = read_results("probe-report/results.json")
    assert (results.sweeps[0].recommended, results.sweeps[0].best_unsaved) == ("step-2", "step-1")
    assert "step-1 was the best, but has no checkpoint" in (tmp_path / "probe-report/summary.md").read_text()


def test_the_jobs_summary_has_the_latest_report_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(job := tmp_path / "job.md"))
    job.write_text("before")
    monitor = looped({0: 3, 1: 1})
    job.write_text(job.read_text() + "after")
    monitor.measure(noisy(0.5), 2)
    assert job.read_text() == f"before\n{(tmp_path / 'probe-report/summary.md').read_text()}after"
