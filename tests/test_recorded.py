"""Recorded encoders: placing a run among them, refusing a stale record, and whether the shipped one is still true."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
from jinja2 import Environment, PackageLoader, StrictUndefined
from scipy import stats

from latent_probes import evaluate
from latent_probes.errors import UnavailableError
from latent_probes.gate import compare, moves, ranking
from latent_probes.probe import built_in_probes
from latent_probes.reports import recorded, recorded_file
from latent_probes.reports.recorded_file import Recording, shipped
from latent_probes.stimuli.sampler import SAMPLER_VERSION
from support import needs, toys
from support.project import ROOT

SCRIPT = runpy.run_path(str(ROOT / "docs" / "record_encoders.py"))
COLOUR, PLACE = "analogy.colour", "spatial.invariance"


def run(model, probes=(COLOUR, PLACE), **options):
    return evaluate(model, probes=probes, **{"trials": 12, "search": 0, "cache": "off"} | options)


@pytest.fixture(scope="module")
def toy_runs():
    models = {"Seeing": toys.colour_and_shape(), "Blind": toys.shape_only(), "Placed": toys.layout_only()}
    runs = {name: run(model, trials=16) for name, model in models.items()}
    for name, results in runs.items():
        results.encoders["model"].fingerprint = name
    return runs


@pytest.fixture
def record(toy_runs, monkeypatch):
    """Three toys stand for the public encoders."""
    recording = Recording(seed=0, sampler=SAMPLER_VERSION, trials=16)
    for name, results in toy_runs.items():
        SCRIPT["add"](recording, name, results, "0123456789")
    monkeypatch.setattr(recorded_file, "shipped", lambda: recording)
    return recording


@pytest.fixture(scope="module")
def blind_run():
    return run(toys.shape_only(), name="<mine>")


@pytest.fixture
def blind(blind_run):
    return blind_run.model_copy(deep=True)


def page(results):
    loader = PackageLoader("latent_probes.reports", "templates")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    source = '{% import "recorded.html" as parts with context %}{{ parts.section() }}'
    return environment.from_string(source).render(results=results, recorded=recorded)


def test_a_model_is_placed_in_words_and_its_results_stay_as_they_were(record, blind, blind_run):
    assert recorded.opening(blind) == [
        "Among recorded public encoders, <mine> is like Blind and well below Seeing when asked on drawings to carry a "
        "colour change over to another shape.",
        "It is like Seeing and well above Placed when asked on drawings to recognise an object that has moved.",
    ]
    text = page(blind)
    assert "&lt;mine&gt; is like Blind and well below Seeing." in text and "<mine>" not in text
    assert "at 0123456, with latent-probes" in text and blind == blind_run


@pytest.mark.parametrize("trials", [9, 20])
def test_both_scores_are_those_of_the_shared_trials(record, toy_runs, trials):
    results, shared = run(toys.thumbnails(), [COLOUR], trials=trials), min(trials, 16)
    ((row,),) = (table.rows for table in recorded.tables(results))
    assert row.trials == shared
    assert row.score == pytest.approx(np.mean([trial.rate for trial in results.get(COLOUR).trials[:shared]]))
    for name, theirs in toy_runs.items():
        assert row.others[name].score == pytest.approx(np.mean([t.rate for t in theirs.get(COLOUR).trials[:shared]]))


def test_above_and_below_are_what_a_paired_t_test_gives(record, blind):
    rng, seen = np.random.default_rng(0), set()
    for _ in range(300):
        theirs = rng.uniform(0.3, 0.7, 16)
        ours = np.clip(theirs[:12] + rng.normal(rng.uniform(-0.4, 0.4), 0.15, 12), 0, 1)
        record.encoders["Seeing"].probes[COLOUR].rates = list(theirs)
        for trial, rate in zip(blind.get(COLOUR).trials, ours, strict=True):
            trial.rate = rate
        place, gap = recorded.tables(blind)[0].rows[0].others["Seeing"].place, np.mean(ours - theirs[:12])
        if stats.ttest_rel(ours, theirs[:12]).pvalue < 0.025 / 6:
            assert place == "well " * (abs(float(gap)) >= 0.25) + ("above" if gap > 0 else "below")
        else:
            assert place == ("like" if abs(gap) <= 0.1 else "inconclusive")
        seen.add(place)
    assert len(seen) == 6


def test_the_rule_is_the_rankings():
    assert (recorded.FEWEST_TRIALS, recorded.SMALLEST_LEAD) == (moves.FEWEST_TRIALS, ranking.SMALLEST_LEAD)
    assert recorded.ALPHA == compare.ALPHA / 2


def test_a_recorded_model_is_not_set_beside_itself_and_a_failure_that_all_share_is_said_to_be(record, toy_runs):
    del record.encoders["Seeing"]
    record.encoders["Placed"].probes[COLOUR].verdict = "fail"
    assert recorded.tables(toy_runs["Blind"])[0].columns == ["Placed"]
    assert recorded.opening(toy_runs["Blind"])[-1] == "No recorded encoder passes what it fails on drawings."


def test_a_probe_whose_drawings_changed_is_left_out_and_named(record, blind):
    blind.get(COLOUR).trials[11].digest = "another drawing"
    assert [row.result.probe for row in recorded.tables(blind)[0].rows] == [PLACE]
    for text in (recorded.opening(blind)[-1], page(blind)):
        assert f"The recorded encoders are not shown for {COLOUR}" in text


@pytest.mark.parametrize(("field", "cause"), [("seed", "use --probe-seed 0"), ("sampler", "scores differently")])
def test_another_seed_or_way_of_scoring_is_not_placed_and_says_why(record, blind, field, cause):
    setattr(blind.run, field, 99)
    (said,) = recorded.opening(blind)
    assert recorded.tables(blind) == [] and cause in said and cause in page(blind)


def test_few_trials_a_users_own_probe_and_a_gate_open_on_nothing(record, blind):
    few = run(toys.shape_only(), trials=7)
    assert recorded.tables(few) == recorded.opening(few) == [] and "It takes 8 trials" in page(few)
    own = run(toys.shape_only(), [replace(built_in_probes()[PLACE], id="word.invariance")], trials=1)
    record.digests["word.invariance"] = []
    assert recorded.opening(own) == [] and not page(own).strip()
    both = run({"old": toys.shape_only(), "new": toys.shape_only()}, [PLACE], against="old", trials=8)
    assert recorded.opening(both) == [] and [table.encoder for table in recorded.tables(both)] == ["old", "new"]


def test_recording_again_drops_what_was_answered_on_other_drawings_or_weights(record, blind):
    SCRIPT["add"](record, "Blind", run(toys.shape_only(), [COLOUR], seed=1, trials=2), "other weights")
    assert {name: list(one.probes) for name, one in record.encoders.items()} == {
        "Seeing": [PLACE],
        "Blind": [COLOUR],
        "Placed": [PLACE],
    }


def test_the_shipped_record_is_of_todays_drawings():
    """If not, run docs/record_encoders.py."""
    record = shipped()
    assert (record.seed, record.sampler, record.trials) == (0, SAMPLER_VERSION, 48)
    assert all(
        len(one.rates) == len(record.digests[p]) for e in record.encoders.values() for p, one in e.probes.items()
    )
    results = run({"pixels": "pixels", "text": toys.describer()}, list(record.digests), trials=2)
    drawn = {result.probe: [trial.digest for trial in result.trials] for result in results.results}
    assert drawn == {probe: digests[:2] for probe, digests in record.digests.items()}


def assert_measures_as_recorded(name, probes, trials):
    """Another processor may round one near tie the other way, so one trial may differ."""
    encoder = shipped().encoders[name]
    try:
        results = run(f"{encoder.spec}@{encoder.revision}", probes, trials=trials, device="cpu")
    except UnavailableError as error:
        needs.lacking(str(error))
    assert [result.probe for result in results.results] == probes
    for result in results.results:
        moved = np.abs(
            np.subtract([trial.rate for trial in result.trials], encoder.probes[result.probe].rates[:trials])
        )
        assert moved.sum() <= 0.2501, result.probe


@pytest.mark.weights
def test_dinov2_small_answers_as_it_was_recorded():
    assert_measures_as_recorded("DINOv2-small", [COLOUR], 8)


@pytest.mark.weights
@pytest.mark.slow
@pytest.mark.parametrize("name", ["SigLIP", "DINOv2-small"])
def test_every_probe_is_scored_as_it_was_recorded(name):
    assert_measures_as_recorded(name, list(shipped().encoders[name].probes), 6)
