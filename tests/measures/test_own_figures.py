"""A user's measure with figures of its own is gated and shown, and `evaluate` takes several models."""

import shutil

import numpy as np
import pytest
from sklearn.metrics import ndcg_score

from latent_probes import Probe, ProbeError, evaluate, read_results
from latent_probes.measures import Answers, Figure, GalleryMeasure, Margin
from latent_probes.probe import FromGallery
from latent_probes.stimuli import samples
from support import numbered, toys
from support.project import ROOT

LABELS = np.repeat(np.arange(5), 10)
GOOD, BAD = (numbered.clusters(LABELS, noise) for noise in (0.5, 4))
MODELS = {"good": numbered.looking_up(GOOD), "bad": numbered.looking_up(BAD)}


def test_ndcg_is_one_file(project):
    shutil.copy(ROOT / "examples/own-figure/test_ndcg.py", project.path)
    numbered.saved(project.path / "data", LABELS)
    np.save(project.path / "good", GOOD), np.save(project.path / "bad", BAD)
    run = ["-m", "order", "--probe-photos=data", numbered.model("good"), numbered.model("bad"), "--probe-against=good"]
    project.run(*run).expect(1, "order.ndcg of bad regressed against good: nDCG fell from 1.00 to 0.")
    results = read_results(project.path / "probe-report/results.json")
    unit, others = BAD / np.linalg.norm(BAD, axis=1, keepdims=True), ~np.eye(50, dtype=bool)
    expected = ndcg_score((LABELS[:, None] == LABELS)[others].reshape(50, 49), (unit @ unit.T)[others].reshape(50, 49))
    assert results.metrics()["bad/order.ndcg"] == pytest.approx(expected, abs=1e-4)
    assert [result.verdict for result in results.results] == ["pass", "fail"] and results.ranking[0].better == "good"
    assert all("nDCG" in (project.path / "probe-report" / name).read_text() for name in ("index.html", "summary.md"))
    project.run(*run, "--probe-tolerance=order.ndcg:ndcg=0.9").expect(0, "small loss")


def own(figures):
    class Own(GalleryMeasure):
        def answer(self, searcher):
            return Answers(figures(np.array([places[-1] for places in searcher.places()])))

    return {"probes": [Probe("own.figure", trial=FromGallery(), measure=Own())], "photos": numbered.rows(LABELS)}


def test_a_figure_may_be_weighted_and_better_when_lower():
    asked = own(
        lambda last: [Figure("all", "all", last > 0), Figure("late", "<i>late", last / 49, last, direction="lower")]
    )
    results = evaluate(MODELS, against="good", **asked)
    assert "<i>late rose from" in results.gate.reasons[0] and results.ranking[0].better == "good"
    assert results.to_frame().late.tolist() == [results.metrics(name)["own.figure/late"] for name in MODELS]
    assert results.metrics("good")["own.figure/late"] == pytest.approx(9 / 49, abs=1e-5)
    assert evaluate(MODELS, against="bad", **asked).comparison[0].change == "improved"


def test_a_figure_that_the_baseline_has_cannot_be_dropped_in_silence():
    baseline = evaluate(MODELS["good"], **own(lambda last: [Figure("a", "a", last > 0), Figure("b", "b", last > 0)]))
    with pytest.raises(ProbeError, match="gates the figure b"):
        evaluate(MODELS["good"], baseline=baseline, **own(lambda last: [Figure("a", "a", last > 0)]))


@pytest.mark.parametrize(
    ("figures", "phrase"),
    [
        (lambda last: [Figure("a", "a", last)], "not from 0 to 1"),
        (lambda last: [Figure("a", "a", last * np.nan)], "not from 0 to 1"),
        (lambda last: [Figure("a", "a", [1, 0])], "one for each of the 50 queries"),
        (lambda last: [Figure("a", "a", last > 0, 0 * last)], "not all of them 0"),
        (lambda last: [Figure("a", "a", last > 0, direction="lower")], "higher must be better"),
        (lambda last: [Figure("a", "a", last > 0)] * 2, "need different names"),
        (lambda last: [Figure("a b", "a", last > 0)], "one word"),
        (lambda last: [], "must return Answers"),
    ],
)
def test_a_figure_that_cannot_be_judged_is_refused(figures, phrase):
    with pytest.raises(ProbeError, match=phrase):
        evaluate(MODELS["good"], **own(figures))


def test_without_photos_it_does_not_apply():
    (gap,) = evaluate("pixels", probes=own(list)["probes"]).gaps
    assert gap.status == "not-applicable" and "--probe-photos" in gap.reason


def test_a_measure_of_drawings_has_its_own_bar_and_figures_too():
    class Strict(Margin):
        bar = 0.9

        def score(self, encoder, trial, images):
            scored = super().score(encoder, trial, images)
            scored.figures = [Figure("peak", "peak", [np.abs(encoder.embed(images)).max()])]
            return scored

    probe = Probe("own.drawn", trial=lambda rng: [samples.shape(rng)], measure=Strict(lambda vectors: 0.5))
    results = evaluate({"a": toys.shape_only(), "b": toys.noise()}, probes=[probe], trials=16, against="a")
    peaks = list(results.metrics().values())[1::2]
    assert results.results[0].verdict == "inconclusive" and results.comparison[0].figures[1].label == "peak"
    assert [results.comparison[0].figures[1].old, results.comparison[0].figures[1].new] == pytest.approx(
        peaks, abs=1e-5
    )


def test_results_save_themselves_and_give_flat_numbers(tmp_path):
    results = evaluate(MODELS | {"raw": "pixels"}, photos=numbered.rows(LABELS), probes=["photos.retrieval"])
    hits, precisions = numbered.truth(BAD, LABELS)
    numbers = results.metrics("bad")
    assert list(numbers) == ["photos.retrieval", "photos.retrieval/map", "photos.retrieval/recall_at_5"]
    assert list(numbers.values())[:2] == pytest.approx([hits.mean(), precisions.mean()], abs=1e-5)
    assert results.metrics()["bad/photos.retrieval/map"] == numbers["photos.retrieval/map"]
    assert "good leads" in results.save(tmp_path / "report").read_text()
    assert read_results(tmp_path / "report/results.json").metrics() == results.metrics()
    (tmp_path / "index.html").write_text("my own page")
    with pytest.raises(ProbeError, match="would be overwritten"):
        results.save(tmp_path)


@pytest.mark.parametrize(
    ("models", "options", "phrase"),
    [
        ({}, {}, "NAME: model"),
        ({1: "pixels"}, {}, "NAME: model"),
        ({"a": "pixels"}, {"name": "b"}, "Leave name= out"),
        ({"clip": toys.noise()}, {}, "reserved"),
        ({"a": "pixels"}, {"processor": {"b": print}}, "not among the models"),
    ],
)
def test_mistakes_in_several_models_are_named(models, options, phrase):
    with pytest.raises(ProbeError, match=phrase):
        evaluate(models, **options)
