"""Merged jobs give the serial run's verdict and step to ship, or are refused with the cause."""

from pathlib import Path

import numpy as np
import pytest

from latent_probes import ProbeError, evaluate, read_results
from latent_probes.gate.judge import judge
from latent_probes.gate.merge import merge_and_judge
from latent_probes.gate.policy import Policy
from latent_probes.gate.verdict import conclude
from latent_probes.reports.summary import opening
from latent_probes.results.io import write_results
from latent_probes.results.merge import side_by_side
from latent_probes.results.results import Job
from support import numbered
from support.cells import cell, results_of
from support.project import ROOT

LABELS = np.repeat(np.arange(6), 15)
ASKED = {"photos": numbered.rows(LABELS), "probes": ["photos.retrieval"], "cache": False}


@pytest.fixture
def steps(tmp_path, monkeypatch):
    """Step 2 is the best, and 3 and 4 are worse than 1. An empty file lets a glob find each."""
    monkeypatch.chdir(tmp_path)
    for step, noise in {1: 1.6, 2: 1.0, 3: 6.0, 4: 3.0}.items():
        np.save(f"s{step}", numbered.clusters(LABELS, noise))
        Path(f"support.numbered:table_s{step}").touch()

    def job(which, name="ft", **options):
        return evaluate(
            f"py:support.numbered:table_s[{which}]", name=name, **{"goal": "photos.retrieval"} | ASKED | options
        )

    return job


@pytest.mark.parametrize("with_baseline", [False, True])
def test_a_sweep_in_two_jobs_is_judged_as_one(steps, with_baseline):
    baseline = evaluate("py:support.numbered:table_s1", **ASKED) if with_baseline else None
    serial = steps("1-4", baseline=baseline)
    merged = merge_and_judge({"b": steps("3-4", baseline=baseline), "a": steps("1-2", baseline=baseline)})
    assert serial.sweeps[0].recommended.endswith("s2") and len(serial.sweeps[0].passing) == 2
    assert merged.sweeps == serial.sweeps and sorted(merged.gate.reasons) == sorted(serial.gate.reasons)


def test_a_step_whose_other_job_was_lost_is_not_shipped():
    def job(name, probe, hits):
        results = results_of([cell(probe, name, np.where(np.arange(64) < hits, 0.1, -0.1))], sweep="s")
        results.run.jobs = [Job(cells={name: [probe]}, known=["goal", "other"])]
        return judge(results, None, Policy(goal="goal"))

    jobs = {"a": job("s/1", "goal", 20), "b": job("s/1", "other", 64), "c": job("s/2", "goal", 64)}
    merged = merge_and_judge(jobs)
    assert not merged.passed and merged.sweeps[0].recommended is None
    assert merge_and_judge(jobs | {"d": job("s/2", "other", 64)}).sweeps[0].recommended == "s/2"


def test_a_ruling_is_the_same_alone_among_other_probes_among_other_checkpoints_and_merged():
    """The fall is only just significant."""
    margins = np.full(128, 0.1)
    baseline = results_of([cell(f"p{i}", "m", margins) for i in range(20)])
    fallen, others = (
        cell("p0", "bad", margins, np.arange(128) >= 9),
        [cell(f"p{i}", "bad", margins) for i in range(1, 20)],
    )
    siblings = [cell("p0", f"good{i}", margins) for i in range(8)]

    def job(rows):
        results = results_of(rows)
        cells = {name: [row.probe for row in rows if row.encoder == name] for name in results.encoders}
        results.run.jobs = [Job(cells=cells, known=[row.probe for row in baseline.results])]
        return judge(results, baseline, Policy())

    (alone,) = job([fallen]).comparison
    sweep = results_of([cell("p0", "a", margins), fallen, *siblings], sweep="s")
    runs = [
        job([fallen, *others, *siblings]),
        merge_and_judge({"a": job([fallen]), "b": job(others), "c": job(siblings)}),
    ]
    for run in [*runs, judge(sweep, None, Policy())]:
        comparison = next(c for c in run.comparison if (c.probe, c.encoder) == ("p0", "bad"))
        assert (comparison.change, comparison.figures) == ("regressed", alone.figures)


@pytest.mark.parametrize(
    ("second", "phrase"),
    [
        ({"tolerance": 0.9}, "--probe-tolerance differs"),
        ({"photos": numbered.rows(LABELS[:-1])}, "on other trials than"),
        ({"baseline": "base/results.json"}, "one with a baseline and one without"),
    ],
)
def test_jobs_that_no_one_run_could_be_are_refused(steps, second, phrase):
    if "baseline" in second:
        write_results(evaluate("py:support.numbered:table_s1", **ASKED), Path("base/results.json"))
    with pytest.raises(ProbeError, match=phrase):
        merge_and_judge({"a": steps("1-2"), "b": steps("3-4", **second)})


def test_the_halves_of_a_sweep_with_no_name_are_not_taken_for_two(steps):
    with pytest.raises(ProbeError, match="NAME=GLOB"):
        merge_and_judge({"a": steps("1-2", None), "b": steps("3-4", None)})


def test_a_step_with_fewer_trials_than_the_first_is_refused():
    def job(name, trials):
        return judge(results_of([cell("p", name, np.linspace(0.1, 0.4, 24)[:trials])], sweep="s"), None, Policy())

    assert merge_and_judge({"a": job("s/1", 16), "b": job("s/2", 24)}).passed
    with pytest.raises(ProbeError, match="the same --probe-trials"):
        merge_and_judge({"a": job("s/1", 24), "b": job("s/2", 16)})


def test_a_sweep_that_an_earlier_release_ran_in_parts_is_refused(steps):
    with pytest.raises(ProbeError, match="Run those jobs again"):
        merge_and_judge({"a": read_results(ROOT / "tests/formats/1-0.2.0-results.json"), "b": steps("24")})


def test_jobs_on_different_photos_are_not_ranked():
    good, bad = (numbered.looking_up(numbered.clusters(LABELS, noise)) for noise in (0.5, 9))
    asked = ASKED | {"probes": ["photos.retrieval", "photos.by_class"]}
    parts = {
        "a": evaluate(good, name="good", **asked),
        "b": evaluate(bad, name="bad", **asked | {"photos": numbered.rows(LABELS[:60])}),
    }
    for results in (merge_and_judge(parts), conclude(side_by_side(parts))):
        report = opening(results)
        assert results.ranking == [] and "ran on different photos" in report.headline
        assert not any("highest" in sentence or "tied" in sentence for sentence in report.sentences)
