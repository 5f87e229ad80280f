"""The gate from the command line: baselines, compare, accept and sweeps."""

import json
import shutil

import pytest
import torch

from support import tiny
from support.project import QUICK, Project, changes, faulty, toy
from support.running import run_here

GOOD, BAD = toy("colour_and_shape", "model"), toy("shape_only", "model")
TWO = ("-m", "analogy or spatial", "--probe-search=0")
GATED = "--probe-baseline=base.json"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("recorded"))
    project.run(*TWO, GOOD, "--probe-seed=3", "--probe-report=good").expect(0)
    project.run(*TWO, BAD, "--probe-seed=3", "--probe-report=bad").expect(0)
    project.cli("accept", "good/results.json", "base.json").expect(0, "Wrote base.json")
    return project.path


@pytest.fixture
def project(recorded, tmp_path):
    return Project(shutil.copytree(recorded, tmp_path / "project"))


def edit(file, change):
    data = json.loads(file.read_text())
    change(data)
    file.write_text(json.dumps(data))


def test_the_same_model_passes_on_the_baselines_sample_under_any_name(project):
    project.run(*TWO, toy("colour_and_shape", "renamed"), GATED).expect(0)
    results = project.results()
    assert set(changes(results).values()) == {"unchanged"}
    assert (results["run"]["seed"], results["drift"][0]["cosine"]) == (3, 1)


def test_a_regression_fails_its_own_test_and_says_what_changed(project):
    project.run(*QUICK, BAD, GATED).expect(
        1,
        "test_a_colour_change_carries_over_to_another_shape[model]",
        "regressed on drawings",
        "score fell from 1.00 to 0.00",
        "changed most: trial",
    )


def test_too_few_trials_are_undecided_and_fail_unless_allowed(project):
    project.run(*QUICK, GOOD, GATED, "--probe-trials=3").expect(1, "undecided", "it takes 8")
    project.run(*QUICK, GOOD, GATED, "--probe-trials=3", "-o", "probe_allow_undecided=true").expect(0, "undecided")


def test_compare_is_the_same_gate_under_the_same_settings(project):
    project.run(*TWO, BAD, GATED).expect(1)
    assert changes(project.results())["analogy.colour", "model"] == "regressed"
    project.cli("compare", "base.json", "bad/results.json").expect(1, "REGRESSED", "The gate fails")
    project.cli("compare", "base.json", "good/results.json").expect(0, "The gate passes")
    project.write("pytest.ini", "[pytest]\nprobe_direction =\n  analogy.colour=ignored\n")
    project.cli("compare", "base.json", "bad/results.json").expect(0, "regressed")
    project.run(*TWO, BAD, GATED).expect(0, "regressed")
    project.cli("compare", "base.json", "bad/results.json", "--probe-drift=0.99").expect(1, "has drifted")
    project.run(*TWO, BAD, GATED, "--probe-drift=0.99").expect(1, "has drifted")


def test_the_ini_files_baseline_can_be_set_aside(project):
    project.write("pytest.ini", "[pytest]\nprobe_baseline = base.json\nprobe_drift = 0.9\n")
    project.run(*QUICK, BAD).expect(1, "has drifted")
    project.run(*QUICK, BAD, "-o", "probe_baseline=").expect(0)
    project.run(*QUICK, BAD, "-o", "probe_baseline=", "--probe-drift=0.9").expect(4, "nothing to compare with")


def test_accept_takes_one_probe_and_keeps_the_rest(project):
    before = json.loads((project.path / "base.json").read_text())
    project.cli("accept", "bad/results.json", "base.json", "--only", "analogy.colour").expect(0, "Kept")
    after = json.loads((project.path / "base.json").read_text())
    assert [r["score"] for r in after["results"]] == [0, before["results"][1]["score"]]
    assert after["results"][1] == before["results"][1] and not after["pictures"]
    project.run(*QUICK, BAD, GATED).expect(0)
    project.cli("accept", "bad/results.json", "base.json", "--only", "hue").expect(2, "no probe 'hue'")


def test_accepting_the_same_model_again_leaves_no_diff(project):
    before = (project.path / "base.json").read_bytes()
    project.run(*TWO, GOOD, GATED).expect(0)
    project.cli("accept", "probe-report/results.json", "base.json").expect(0)
    assert (project.path / "base.json").read_bytes() == before


def test_a_run_never_overwrites_its_baseline(project):
    before = (project.path / "good/results.json").read_bytes()
    project.run(*QUICK, BAD, "--probe-report=good", "--probe-baseline=good/results.json").expect(
        4, "latent-probes accept"
    )
    assert (project.path / "good/results.json").read_bytes() == before


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (lambda data: data.update(schema=2), "has schema 2"),
        (lambda data: data.update(complete=False), "is incomplete"),
        (lambda data: data.update(results=[]), "would gate nothing"),
        (lambda data: data["run"].update(sampler=0), "sampler version 0"),
        (lambda data: data["results"][0].update(trials=[]), "damaged at results.0.trials"),
        (lambda data: data["results"][0]["trials"][0].update(margin=float("nan")), "damaged at results.0.trials.0"),
        (lambda data: data["results"][0]["trials"][0].update(digest="x"), "other images"),
        (lambda data: data["encoders"]["model"].update(readout="tokens", tokenizer=True), "readout is tokens"),
    ],
)
def test_a_damaged_or_incomparable_baseline_is_refused(project, damage, phrase):
    edit(project.path / "base.json", damage)
    outcome = project.run(*QUICK, GOOD, GATED)
    assert outcome.status in (1, 4) and phrase in outcome.text, outcome.output
    project.cli("compare", "base.json", "good/results.json").expect(2, phrase)


def test_a_pass_that_could_not_be_compared_is_shown_as_an_error(project):
    edit(project.path / "base.json", lambda data: data["encoders"]["model"].update(readout="tokens", tokenizer=True))
    project.run(*QUICK, GOOD, GATED).expect(1, "analogy.colour error 1.00")
    assert "It can " not in project.report_text() and "analogy.colour,model,error" in project.report_text()


def test_a_truncated_baseline_and_another_seed_are_refused(project):
    project.run(*QUICK, GOOD, GATED, "--probe-seed=0").expect(4, "The baseline has seed 3")
    project.write("base.json", (project.path / "base.json").read_text()[:500])
    project.run(*QUICK, GOOD, GATED).expect(4, "not whole JSON")


def test_an_encoder_with_no_match_is_an_error(project):
    edit(project.path / "base.json", lambda data: data["encoders"].update(other=data["encoders"]["model"]))
    project.run(*QUICK, toy("shape_only", "third"), GATED).expect(4, "'third' has no match in the baseline")


def test_a_probe_that_has_vanished_fails_unless_it_is_deselected(project):
    edit(project.path / "base.json", lambda data: data["results"][1].update(probe="mine.gone"))
    project.run(*TWO, GOOD, GATED).expect(1, "mine.gone of model has no result", "this run lacks it")
    project.cli("compare", "base.json", "probe-report/results.json").expect(1, "mine.gone")
    project.run(*QUICK, GOOD, GATED).expect(0)
    project.cli("compare", "base.json", "probe-report/results.json").expect(0)


@pytest.mark.parametrize(("model", "phrase"), [("nan_later", "non-finite"), ("nearly_collapsed", "has collapsed")])
def test_broken_output_fails_and_cannot_be_accepted(project, model, phrase):
    project.run(*QUICK, faulty(model), GATED).expect(1, phrase)
    assert project.results()["results"] == []
    project.cli("compare", "base.json", "probe-report/results.json").expect(1, phrase)
    project.cli("accept", "probe-report/results.json", "new.json").expect(2, "it has errors")


@pytest.mark.integration
def test_a_sweep_takes_steps_in_natural_order_and_names_the_first_to_regress(project):
    model = tiny.build("vit")
    for step in (9, 10):
        tiny.save(model, project.path / f"run/step-{step}")
    with torch.no_grad():
        filters = model.vit.embeddings.patch_embeddings.projection.weight
        filters.copy_(filters.mean(dim=1, keepdim=True).expand_as(filters))
    for step in (100, 200):
        tiny.save(model, project.path / f"run/step-{step}")
    run_here(project, "-m", "hue", "--probe-model=run/step-*", "--probe-trials=16").expect(
        1, "on drawings first regressed at step-100"
    )
    results = project.results()
    assert results["sweeps"][0]["steps"] == ["step-9", "step-10", "step-100", "step-200"]
    assert changes(results)["hue.transfer", "step-10"] == "unchanged"
    assert (project.path / "probe-report/figures/sweep.png").exists()
