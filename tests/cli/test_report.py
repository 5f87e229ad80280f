"""`latent-probes report` merges the results of several jobs, and `accept` and `compare` take the merged ones."""

import pytest

from latent_probes import evaluate, read_results
from latent_probes.cli import main
from latent_probes.common import limits
from support import toys
from support.project import QUICK, cells, toy

ANALOGY, SPATIAL = "analogy.colour", "spatial.invariance"


def job(project, folder, models, probes=(ANALOGY,), **options):
    """Save the results of these toys, given as {NAME: factory}."""
    specs = {name: f"py:support.toys:{factory.__name__}" for name, factory in models.items()}
    evaluate(specs, probes=probes, search=0, **{"trials": 4} | options).save(project.path / folder)


def test_jobs_merge_without_torch_into_what_one_run_gives(project):
    first, second = {"a": toys.colour_and_shape}, {"b": toys.shape_only, "c": toys.layout_only}
    job(project, "whole", first | second, [ANALOGY, SPATIAL])
    job(project, "1", second, [ANALOGY, SPATIAL])
    job(project, "2", first)
    job(project, "3", first, [SPATIAL, ANALOGY])
    assert "torch" not in project.imported("report", "1/results.json", "2/results.json", "3/results.json", "-o", "all")
    assert cells(project.results("all")) == cells(project.results("whole"))


@pytest.mark.parametrize(
    ("models", "seed", "phrase"),
    [
        ({"model": toys.shape_only}, 0, "the encoder model differs"),
        ({"other": toys.colour_and_shape}, 1, "seed 0 against 1"),
    ],
)
def test_conflicting_jobs_are_refused(project, models, seed, phrase):
    job(project, "1", {"model": toys.colour_and_shape})
    job(project, "2", models, seed=seed)
    project.cli("report", "1/results.json", "2/results.json", "-o", "all").expect(2, "conflict", phrase)
    assert not (project.path / "all").exists()


def test_a_second_encoder_replaces_or_is_added_and_merged_results_must_hold_both(project):
    for name in "ab":
        job(project, name, {name: toys.colour_and_shape}, trials=12)
    for baseline in ("one.json", "two.json"):
        project.cli("accept", "a/results.json", baseline).expect(0)
    project.cli("accept", "b/results.json", "one.json").expect(0, "b replaces a")
    project.cli("accept", "--add", "b/results.json", "two.json").expect(0, "Kept as they were: a")
    assert [list(read_results(project.path / f).encoders) for f in ("one.json", "two.json")] == [["b"], ["a", "b"]]

    project.run(*QUICK, toy("colour_and_shape", "a"), "--probe-baseline=two.json").expect(0, "this job left out: b")
    for folder in ("a", "probe-report"):
        project.cli("compare", "two.json", f"{folder}/results.json").expect(0, "this job left out: b")
        project.cli("report", folder, "-o", "merged").expect(0)
        project.cli("compare", "two.json", "merged/results.json").expect(1, "The baseline has b, which these results")
    assert not read_results(project.path / "merged/results.json").passed
    project.cli("report", "a", "b", "-o", "merged").expect(0)
    project.cli("compare", "two.json", "merged/results.json").expect(0, "The gate passes")


@pytest.mark.parametrize("gated", [True, False], ids=["gated jobs", "ungated jobs"])
@pytest.mark.parametrize("kept", [["a"], ["a", "b"]], ids=" and ".join)
def test_merged_results_must_hold_every_probe_though_one_job_need_not(project, monkeypatch, gated, kept):
    monkeypatch.chdir(project.path)
    model, probes = {"m": toys.colour_and_shape}, {"a": ANALOGY, "b": "hue.transfer", "c": SPATIAL}
    job(project, "whole", model, list(probes.values()), trials=8, save_baseline="base.json")
    for folder, probe in probes.items():
        job(project, folder, model, [probe], trials=8, baseline="base.json" if gated else None)

    def compared(*folders, flags=()):
        assert main(["report", *folders, "-o", "merged"]) == 0
        return main(["compare", "base.json", "merged/results.json", *flags])

    assert main(["compare", "base.json", "a/results.json"]) == 0
    assert compared(*kept) == 1
    verdict = read_results("merged/results.json").gate
    assert verdict.passed != gated and (not gated or (SPATIAL in verdict.reasons[0] and not verdict.notes))
    assert compared(*kept, flags=[f"--probe-direction={probes[lost]}=ignored" for lost in "bc"]) == 0
    assert compared(*probes) == 0


@pytest.mark.parametrize(
    ("content", "phrase"),
    [("[" * 10**5 + "]" * 10**5, "levels deep"), ('{"schema": 1, "x": ' + "[" * 99 + "]" * 99 + "}", "levels deep")],
    ids=["past Python's limit", "past ours"],
)
def test_deep_results_are_refused(project, content, phrase):
    project.cli("report", project.write("deep.json", content)).expect(2, phrase)


def test_huge_results_and_trials_are_refused(project):
    with (project.path / "huge.json").open("wb") as file:
        file.truncate(limits.MAX_RESULTS_BYTES + 1)
    project.cli("compare", "huge.json", "huge.json").expect(2, "over 500 MB")
    project.run(*QUICK, "--probe-model=pixels", "--probe-trials=10000000").expect(4, "limited to 100,000")
