"""A catalogue loses photos. The gate compares on the rest, as if both models had been run on them."""

import numpy as np
import pytest

from latent_probes import Probe, ProbeError, evaluate, read_results
from latent_probes.gate.judge import judge
from latent_probes.gate.policy import Policy
from latent_probes.measures import Answers, Figure, GalleryMeasure
from latent_probes.probe import FromGallery
from latent_probes.reports.summary import opening
from latent_probes.results.baseline import accept
from support import numbered, photo_toys, photos, searchers, toys
from support.numbered import clusters, looking_up, truth
from support.project import ROOT

SEARCH = {"probes": ["photos.retrieval"], "cache": False}
LABELS = np.repeat(np.arange(30), 8)


def recorded(model, rows, **options):
    return accept(evaluate(model, photos=rows, **SEARCH | options), None).baseline


def without(rows, gone):
    return [row for index, row in enumerate(rows) if index not in set(gone)]


def figures(comparison):
    return {change.name: (change.old, change.new) for change in comparison.figures if change.kind == "figure"}


def lookalikes(size):
    """Ten classes, of which the last two can hardly be told apart."""
    labels = np.repeat(np.arange(10), size)
    return labels, clusters(np.minimum(labels, 8), 1.0)


@pytest.mark.parametrize("size", [8, 60])
@pytest.mark.parametrize("loss", ["at random", "a lookalike class", "the misses"])
def test_the_baseline_is_scored_as_its_model_would_be_on_the_rest(size, loss):
    labels, vectors = lookalikes(size)
    gone = {
        "at random": np.random.default_rng(0).permutation(len(labels))[:size],
        "a lookalike class": np.flatnonzero(labels == 9),
        "the misses": np.argsort(truth(vectors, labels)[1])[:size],
    }[loss]
    rows, model = numbered.rows(labels), looking_up(vectors)
    results = evaluate(model, photos=without(rows, gone), baseline=recorded(model, rows), **SEARCH)
    hits, precisions = truth(np.delete(vectors, gone, axis=0), np.delete(labels, gone))
    found = figures(results.comparison[0])
    assert found["recall"] == pytest.approx((hits.mean(), hits.mean()), abs=0.003)
    assert found["map"] == pytest.approx((precisions.mean(), precisions.mean()), abs=0.002 if size == 8 else 0.01)
    assert results.passed and results.results[0].lost_photos.count == size
    assert f"{size} of the baseline's {10 * size} photos are missing" in " ".join(opening(results).sentences)


def test_the_loss_of_rivals_does_not_hide_a_worse_model():
    labels, old = lookalikes(30)
    new, rows, rest = clusters(np.minimum(labels, 8), 1.25), numbered.rows(labels), labels < 9
    assert truth(new[rest], labels[rest])[1].mean() > truth(old, labels)[1].mean() - 0.02
    results = evaluate(looking_up(new), photos=rows[:270], baseline=recorded(looking_up(old), rows), **SEARCH)
    assert results.comparison[0].change == "regressed"


def edited(rows):
    return [rows[0] | {"image": numbered.photo(240)}, *rows[1:]]


def relabelled(rows):
    return [rows[0] | {"label": "c7"}, *rows[1:]]


def regrouped(rows):
    return [rows[0] | {"group": "9"}, *rows[1:]]


def relabelled_among_renamed(rows):
    return [row | {"label": row["label"].upper()} for row in relabelled(rows)]


@pytest.mark.parametrize("change", [edited, relabelled, regrouped, relabelled_among_renamed])
@pytest.mark.parametrize(("noise", "ruling"), [(1, "unchanged"), (2, "regressed")])
def test_a_photo_that_changed_is_left_out_of_both_sides(change, noise, ruling):
    rows, labels = numbered.rows(LABELS, group=np.arange(240) // 2), np.append(LABELS, 0)
    baseline = recorded(looking_up(old := clusters(labels, 1)), rows)
    results = evaluate(looking_up(clusters(labels, noise)), photos=change(rows), baseline=baseline, **SEARCH)
    lost, hits = results.results[0].lost_photos, truth(old[1:240], LABELS[1:], np.arange(1, 240) // 2)[0]
    assert (results.comparison[0].change, lost.count, lost.places) == (ruling, 1, ["item 0"])
    assert figures(results.comparison[0])["recall"][0] == pytest.approx(hits.mean(), abs=1e-5)


@pytest.mark.parametrize(
    ("probe", "options"), [("photos.retrieval", {}), ("photos.retrieval", {"gallery": 120}), ("photos.by_class", {})]
)
def test_relabelled_photos_are_lost_and_only_added_ones_are_new(probe, options):
    rows, model = numbered.rows(np.append(LABELS, 0)), looking_up(clusters(np.append(LABELS, 0), 1))
    baseline = recorded(model, rows[:240], probes=[probe], **options)
    today = [row | {"label": "c7"} if index in (0, 9, 20, 100) else row for index, row in enumerate(rows)]
    results = evaluate(model, photos=today, baseline=baseline, **SEARCH | {"probes": [probe]})
    assert results.results[0].lost_photos.count > 1 and results.new_photos() == {1: [probe]}


class Reciprocal(GalleryMeasure):
    def answer(self, searcher):
        return Answers([Figure("mrr", "MRR", [1 / places[0] for places in searcher.places()])])


class OfVectors(GalleryMeasure):
    def answer(self, searcher):
        return Answers([Figure("first", "first", abs(searcher.vectors.queries[None][:, 0]))])


@pytest.mark.parametrize("split", [False, True])
def test_every_search_goes_on_and_so_does_the_baseline_that_is_then_accepted(split):
    columns = {"site": np.arange(240) % 3} | ({"split": np.resize(["query", "gallery"], 240)} if split else {})
    rows, model = numbered.rows(LABELS, **columns), looking_up(clusters(LABELS, 1.2))
    own = Probe("order.mrr", trial=FromGallery(), measure=Reciprocal())
    probes = ["photos.retrieval", "photos.word", "photos.by_class", "confounder.site", own]
    asked = {"probes": probes, "changes": "word", "by": "site", "cache": False}
    baseline, rest = recorded(model, rows, **asked), without(rows, [*range(8), 50, 101])
    results = evaluate(model, photos=rest, baseline=baseline, **asked)
    assert results.passed and len(results.comparison) == 5
    for comparison in results.comparison:
        assert all(old == pytest.approx(new, abs=0.005) for old, new in figures(comparison).values())
    assert judge(results, baseline, Policy()).comparison == results.comparison
    again = evaluate(model, photos=rest, baseline=accept(results, baseline).baseline, **asked)
    assert again.passed and not any(result.lost_photos for result in again.results)


@pytest.mark.parametrize(
    ("recorded_with", "run_with", "phrase"),
    [
        ({"probes": ["photos.blur"], "changes": "blur"}, {"changes": "blur=0.001"}, "asked otherwise"),
        ({"by": "site"}, {"by": None}, "asked otherwise"),
        ({"probes": [Probe("own.first", trial=FromGallery(), measure=OfVectors())]}, {}, "reads vectors"),
    ],
)
def test_a_lost_photo_excuses_no_other_difference(recorded_with, run_with, phrase):
    rows, model = numbered.rows(LABELS, site=np.arange(240) % 3), looking_up(clusters(LABELS, 1))
    baseline = recorded(model, rows, **recorded_with)
    with pytest.raises(ProbeError, match=phrase):
        evaluate(model, photos=rows[1:], baseline=baseline, **SEARCH | recorded_with | run_with)


@pytest.mark.parametrize(("shift", "ruling"), [(0, "unchanged"), (1, "regressed")])
def test_zero_shot_goes_on(shift, ruling):
    rows, asked = searchers.rows(), {"probes": ["photos.zero_shot"]}
    baseline = recorded(searchers.Captioner(), rows, **asked)
    (comparison,) = evaluate(searchers.Captioner(shift=shift), photos=rows[2:], baseline=baseline, **asked).comparison
    assert (comparison.change, comparison.scores[0], comparison.trials) == (ruling, 1, len(rows) - 2)


def test_the_rescored_figures_hold_for_that_baseline_alone():
    rows, good, bad = numbered.rows(LABELS), *(looking_up(clusters(LABELS, noise)) for noise in (0.5, 3))
    results = evaluate(bad, photos=rows[1:], baseline=recorded(bad, rows), **SEARCH)
    assert results.passed and not judge(results, recorded(good, rows), Policy()).passed


@pytest.mark.integration
def test_past_a_tenth_the_first_line_has_the_count_and_the_places(project):
    table = numbered.saved(project.path / "data", LABELS)
    np.save(project.path / "m", clusters(LABELS, 1))
    run = ["-m", "photos", f"--probe-photos={table}", numbered.model("m")]
    project.run(*run, "--probe-save-baseline=base.json").expect(0)
    lines = table.read_text().splitlines()
    table.write_text("\n".join(lines[:16] + lines[41:]))
    project.run(*run, "--probe-baseline=base.json").expect(1)
    headline = project.path.joinpath("probe-report/summary.md").read_text().splitlines()[0]
    assert "25 of the baseline's 240 photos are missing" in headline and "line 17, line 18" in headline


def test_a_baseline_of_release_0_3_says_what_it_has_lost(tmp_path):
    table = numbered.saved(tmp_path, numbered.SAMPLE_LABELS, **numbered.SAMPLE_COLUMNS)
    table.write_text("\n".join(table.read_text().splitlines()[:-1]))
    baseline = read_results(ROOT / "tests/formats/1-0.3.0-baseline.json")
    with pytest.raises(ProbeError, match=r"^1 of the baseline's 160 photos is missing.*a photo of c3"):
        evaluate(
            looking_up(clusters(numbered.SAMPLE_LABELS, 0.8)), photos=table, by="site", baseline=baseline, **SEARCH
        )


def test_twins_go_on_without_the_trials_that_lost_a_photo(tmp_path):
    asked = {"photos": photo_toys.album(tmp_path, 24), "twins": True, "probes": ["analogy.colour_on_photos"]}
    baseline = accept(evaluate(photo_toys.sees_tints(), **asked), None).baseline
    (tmp_path / "class0/secret4.png").unlink()
    same = evaluate(photo_toys.sees_tints(), baseline=baseline, **asked)
    assert same.passed and same.comparison[0].trials == len(baseline.results[0].trials) - 1
    accepted = accept(same, baseline).baseline
    assert evaluate(photo_toys.sees_patterns_only(), baseline=accepted, **asked).comparison[0].change == "regressed"


def test_pairs_go_on_too(tmp_path):
    asked = {"pairs": {"dim": photos.pairs(tmp_path, 24)}, "probes": ["dim.retrieval", "dim.invariance"]}
    baseline = evaluate(toys.thumbnails(), **asked)
    name = next(tmp_path.rglob("*.png")).name
    for file in list(tmp_path.rglob(name)):
        file.unlink()
    results = evaluate(toys.thumbnails(), baseline=baseline, **asked)
    assert results.passed and [result.lost_photos.count for result in results.results] == [2, 2]
