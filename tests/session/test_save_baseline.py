"""The gate in two commands, with no tuning flag."""

import xml.etree.ElementTree as xml

import numpy as np
import pytest

from latent_probes import ProbeError, evaluate, read_results
from latent_probes.common.limits import GATE_TRIALS
from support import numbered, toys
from support.project import ROOT, Project, faulty, toy

GOOD, BAD = toy("colour_and_shape", "model"), toy("shape_only", "model")
COLOUR = ("-m", "analogy and not study")
SAVE, GATED = "--probe-save-baseline=base.json", "--probe-baseline=base.json"
FEW = {"probes": ["analogy.colour"], "trials": 8}


def ends(project):
    """How each test of the JUnit file ended."""
    cases = xml.parse(project.path / "junit.xml").iter("testcase")
    return [next((end.tag for end in case if end.tag != "properties"), "passed") for case in cases]


def test_it_records_enough_trials_though_the_ini_file_names_a_baseline_that_is_yet_to_be_made(project):
    project.write("pytest.ini", "[pytest]\nprobe_baseline = base.json\n")
    project.run(*COLOUR, GOOD, SAVE).expect(0, "Wrote")
    baseline = read_results(project.path / "base.json")
    assert baseline.results[0].asked == GATE_TRIALS and project.results()["searches"] == []


@pytest.fixture(scope="module")
def failing_model(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("recorded"))
    project.run(*COLOUR, BAD, SAVE, "--probe-trials=12").expect(0, "1 xfailed")
    return project


@pytest.mark.parametrize("more", [[], pytest.param(["-n", "1"], marks=pytest.mark.integration)], ids=str)
def test_a_probe_that_is_no_worse_is_a_passed_test_and_is_not_searched(failing_model, more):
    failing_model.run(*COLOUR, BAD, GATED, "--junitxml=junit.xml", *more).expect(0)
    results = failing_model.results()
    assert (ends(failing_model), results["results"][0]["verdict"], results["searches"]) == (["passed"], "fail", [])


def test_a_search_that_is_selected_alone_still_runs(failing_model):
    failing_model.write("pytest.ini", "[pytest]\n")
    failing_model.run("-m", "analogy and search", BAD, "-o", "probe_baseline=base.json").expect(0, "1 xfailed")


@pytest.fixture
def recorded(project):
    """A project with a baseline of a model that passes."""
    model = {"model": "py:support.toys:colour_and_shape"}
    evaluate(model, probes=["analogy.colour"], trials=12, save_baseline=project.path / "base.json")
    return project


def test_a_probe_that_got_worse_is_searched_and_the_advice_has_the_real_paths(recorded):
    outcome = recorded.run(*COLOUR, BAD, GATED, "--probe-search=4")
    outcome.expect(1, "1 failed", "latent-probes accept probe-report/results.json base.json")
    assert recorded.results()["searches"][0]["counterexample"]


def test_a_run_that_fails_is_not_saved(recorded):

    before = (recorded.path / "base.json").read_bytes()
    recorded.run(*COLOUR, faulty("nan_later", "model"), SAVE, "--probe-trials=12", "--probe-search=0").expect(
        1, "was not written"
    )
    recorded.run(*COLOUR, BAD, SAVE, GATED, "--probe-trials=12", "--probe-search=0").expect(1, "was not written")
    recorded.write("pytest.ini", "[pytest]\nprobe_baseline = base.json\nprobe_save_baseline = base.json\n")
    recorded.run(*COLOUR, BAD, "--probe-trials=12", "--probe-search=0").expect(1, "was not written")
    assert (recorded.path / "base.json").read_bytes() == before


def test_it_keeps_the_files_seed_and_its_other_probes(tmp_path):
    file = tmp_path / "base.json"
    evaluate(toys.colour_and_shape(), save_baseline=file, seed=3, **FEW)
    evaluate(toys.colour_and_shape(), save_baseline=file, **FEW | {"probes": ["hue.transfer"]})
    baseline = read_results(file)
    assert ([r.probe for r in baseline.results], baseline.run.seed) == (["analogy.colour", "hue.transfer"], 3)


@pytest.mark.parametrize(
    ("name", "phrase"), [("mine.json", "no schema number"), ("probe-report/results.json", "own results.json")]
)
def test_another_file_is_refused_before_a_model_runs(tmp_path, monkeypatch, name, phrase):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.json").write_text("{}")
    with pytest.raises(ProbeError, match=phrase):
        evaluate(lambda images: 1 / 0, save_baseline=name, **FEW)


def test_a_gate_within_one_run_has_as_many_trials():
    results = evaluate(
        dict.fromkeys(["old", "new"], "py:support.toys:colour_and_shape"), probes=["analogy.colour"], against="old"
    )
    assert [result.asked for result in results.results] == [GATE_TRIALS] * 2 and not results.searches


def test_a_baseline_that_stopped_at_its_verdict_is_said_to_be_weak():
    baseline = evaluate(toys.colour_and_shape(), probes=["analogy.colour"], search=0)
    notes = evaluate(toys.colour_and_shape(), probes=["analogy.colour"], baseline=baseline).gate.notes
    assert "--probe-save-baseline" in notes[0]


@pytest.mark.parametrize(("noise", "ruling"), [(0.8, "unchanged"), (3, "regressed")])
@pytest.mark.parametrize(
    "sample",
    ["baseline", "gallery-60-baseline", pytest.param("default-sample-baseline", marks=pytest.mark.integration)],
)
def test_the_baselines_of_release_0_3_still_gate_on_their_own_photos(tmp_path, sample, noise, ruling):
    baseline = read_results(ROOT / f"tests/formats/1-0.3.0-{sample}.json")
    is_large = sample == "default-sample-baseline"
    labels, columns = (np.arange(1200) % 100, {}) if is_large else (numbered.SAMPLE_LABELS, numbered.SAMPLE_COLUMNS)
    asked = {"by": "site", "changes": "flip"} if sample == "baseline" else {}
    probes = [result.probe for result in baseline.results if result.on_photos]
    model, table = numbered.looking_up(numbered.clusters(labels, noise)), numbered.saved(tmp_path, labels, **columns)
    results = evaluate(model, photos=table, probes=probes, baseline=baseline, cache=False, **asked)
    assert [comparison.change for comparison in results.comparison] == [ruling] * len(probes)
    assert [c.scores[0] for c in results.comparison] == pytest.approx([baseline.get(p).score for p in probes])
