"""Photos that are enough for a search may give a patch probe under 8 trials. That alone fails no gate."""

import pytest

from latent_probes import evaluate
from latent_probes.results.baseline import save_baseline
from support.patch_toys import Colours, Places, ramps

MATCH, POSITION, TWIN = "patches.match", "patches.position", "spatial.invariance_on_photos"


def run(model, photos, probes=(MATCH, POSITION), **options):
    return evaluate(model, probes=probes, photos=photos, cache=False, **options)


@pytest.fixture
def twelve(tmp_path):
    """The photos, and a baseline that was accepted from a run with no gate."""
    photos = ramps(tmp_path / "photos", 12, size=(96, 64))
    save_baseline(run(Colours(), photos), file := tmp_path / "base.json")
    return {"photos": photos, "baseline": file}


def test_it_passes_beside_another_probe_and_is_named(twelve):
    results = run(Colours(), **twelve)
    assert results.passed and [(c.trials, c.word) for c in results.comparison] == [
        (12, "unchanged"),
        (6, "small sample"),
    ]
    assert [note for note in results.gate.notes if POSITION in note and "under 8 trials" in note]


def test_a_large_fall_still_fails(twelve):
    assert [comparison.fails for comparison in run(Places(), **twelve).comparison] == [True, True]


def test_alone_it_is_undecided(twelve):
    results = run(Colours(), probes=[POSITION], **twelve)
    assert not results.passed and results.comparison[0].change == "undecided"
    assert run(Colours(), probes=[POSITION], allow_undecided=True, **twelve).passed


def test_too_few_trials_that_the_user_chose_are_undecided(twelve):
    results = run(Colours(), photo_trials=4, **twelve)
    assert [comparison.change for comparison in results.comparison] == ["undecided"] * 2


def test_a_twin_that_the_user_asked_for_is_undecided_with_too_few_photos(tmp_path):
    asked = {"photos": ramps(tmp_path, 12, size=(96, 64)), "probes": [MATCH, TWIN], "twins": True}
    results = run(Colours(), baseline=run(Colours(), **asked), **asked)
    assert {c.probe: c.change for c in results.comparison} == {MATCH: "unchanged", TWIN: "undecided"}
    assert not results.passed


def test_a_baseline_of_eight_trials_survives_a_lost_photo(tmp_path):
    baseline = run(Colours(), photos := ramps(tmp_path, 16, size=(96, 64)), [POSITION])
    (photos / "secret3.png").unlink()
    results = run(Colours(), photos, [POSITION], baseline=baseline)
    assert results.passed and [(c.trials, c.change) for c in results.comparison] == [(7, "unchanged")]
    assert not run(Places(), photos, [POSITION], baseline=baseline).passed
