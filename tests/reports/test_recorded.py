"""Recorded encoders: their table beside a run, refusing a stale recording, and whether the shipped one still holds."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from latent_probes import evaluate
from latent_probes.errors import UnavailableError
from latent_probes.probe import built_in_probes
from latent_probes.reports import html, recorded_file
from latent_probes.reports.recorded_file import Recording, shipped
from latent_probes.reports.section import Output, Table
from latent_probes.reports.sections import recorded
from latent_probes.stimuli.sampler import SAMPLER_VERSION
from support import needs, toys
from support.project import ROOT

SCRIPT = runpy.run_path(str(ROOT / "docs" / "record_encoders.py"))
COLOUR, PLACE = "analogy.colour", "spatial.invariance"


def run(model, probes=(COLOUR, PLACE), **options):
    return evaluate(model, probes=probes, **{"trials": 6, "search": 0, "cache": "off"} | options)


@pytest.fixture(scope="module")
def toy_runs():
    models = {"Seeing": toys.colour_and_shape(), "Blind": toys.shape_only(), "Placed": toys.layout_only()}
    runs = {name: run(model, trials=8) for name, model in models.items()}
    for name, results in runs.items():
        results.encoders["model"].fingerprint = name
    return runs


@pytest.fixture
def record(toy_runs, monkeypatch):
    """Three toys stand for the public encoders."""
    recording = Recording(seed=0, sampler=SAMPLER_VERSION, trials=8)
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


def table(results):
    return next(
        (block for block in recorded.section(results).blocks_for(Output.PAGE) if isinstance(block, Table)), None
    )


def opening(results):
    return [sentence for sentences in recorded.section(results).opening.values() for sentence in sentences]


def test_a_model_stands_beside_the_recorded_ones_and_its_results_stay_as_they_were(record, blind, blind_run):
    assert table(blind).headings[1:] == ["<mine>", "Seeing (recorded)", "Blind (recorded)", "Placed (recorded)"]
    sentence = opening(blind)[0]
    assert COLOUR in sentence and "to 1.00 (Seeing)" in sentence
    page = html.render(blind, {})
    assert "at 0123456, with latent-probes" in page and "<mine>" not in page and blind == blind_run


def test_a_recorded_score_has_wilsons_interval(record, blind):
    record.encoders["Seeing"].probes[COLOUR].rates = [1, 1, 1, 1, 1, 0, 0, 1]
    low, high = stats.binomtest(6, 8).proportion_ci(method="wilson")
    score, interval = table(blind).rows[0][2]
    assert (score.text, interval.note) == ("0.75", f"{low:.2f} to {high:.2f}")


def test_a_recorded_model_is_not_set_beside_itself_and_a_failure_that_all_share_is_said_to_be(record, toy_runs):
    del record.encoders["Seeing"]
    record.encoders["Placed"].probes[COLOUR].verdict = "fail"
    assert table(toy_runs["Blind"]).headings[1:] == ["model", "Placed (recorded)"]
    assert opening(toy_runs["Blind"])[-1] == "No recorded encoder passes what it fails on drawings."


def test_a_probe_whose_drawings_changed_is_left_out_and_named(record, blind):
    blind.get(COLOUR).trials[-1].digest = "another drawing"
    assert [row[0] for row in table(blind).rows] == [blind.get(PLACE).question]
    assert f"The recorded encoders are not shown for {COLOUR}" in opening(blind)[-1]
    blind.run.seed = 1  # another seed is expected to draw other trials
    assert len(table(blind).rows) == 2


def test_another_way_of_scoring_is_not_compared_and_says_why(record, blind):
    blind.run.sampler = 99
    (sentence,) = opening(blind)
    assert table(blind) is None and "scores differently" in sentence


def test_a_users_own_probe_has_no_record_and_a_gate_opens_on_none(record):
    own = run(toys.shape_only(), [replace(built_in_probes()[PLACE], id="word.invariance")], trials=1)
    record.digests["word.invariance"] = []
    assert recorded.section(own) is None
    both = run({"old": toys.shape_only(), "new": toys.shape_only()}, [PLACE], against="old", trials=2)
    assert opening(both) == [] and table(both).headings[1:3] == ["old", "new"]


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
@pytest.mark.integration
def test_dinov2_small_answers_as_it_was_recorded():
    assert_measures_as_recorded("DINOv2-small", [COLOUR], 8)


@pytest.mark.weights
@pytest.mark.slow
@pytest.mark.parametrize("name", ["SigLIP", "DINOv2-small"])
def test_every_probe_is_scored_as_it_was_recorded(name):
    assert_measures_as_recorded(name, list(shipped().encoders[name].probes), 6)
