"""The gate on photos judges the figures that it shows: the whole, each class and each subgroup."""

import numpy as np
import pytest

from latent_probes import ProbeError, evaluate, read_results
from latent_probes.gate.judge import judge
from latent_probes.gate.policy import Policy
from latent_probes.reports import summary, terminal
from latent_probes.results.baseline import accept
from support import numbered
from support.numbered import clusters, looking_up, truth
from support.project import ROOT

SEARCH = {"probes": ["photos.retrieval"], "cache": False}


def against(old, new, labels, columns=None, **options):
    models, photos = {"old": looking_up(old), "new": looking_up(new)}, numbered.rows(labels, **columns or {})
    return evaluate(models, photos=photos, against="old", **SEARCH | options)


def opening_text(results):
    opening = summary.opening(results)
    return " ".join([opening.headline, *opening.sentences, opening.next_step.intro if opening.next_step else ""])


def rejudged(results, **policy):
    return judge(results, None, Policy(against="old", **policy))


def test_the_loss_of_a_few_large_groups_weighs_as_it_does_in_the_score():
    groups = np.repeat(np.arange(63), [50] * 3 + [2] * 60)
    old = clusters(labels := groups % 6, 0.5)
    new = np.where(groups[:, None] < 3, clusters(groups, 0.5, seed=1), old)
    results = against(old, new, labels, {"group": groups})
    shown = [truth(vectors, labels, groups)[0].mean() for vectors in (old, new)]
    assert results.comparison[0].scores == pytest.approx(shown, abs=1e-6) and shown[0] - shown[1] > 0.2
    assert (
        not results.passed
        and "on more photos" in opening_text(results)
        and "--probe-trials" not in opening_text(results)
    )


@pytest.fixture(scope="module")
def bursts():
    """Two shots of each object. The new checkpoint finds the other shot, and has lost the class."""
    labels, rng = np.repeat(np.arange(5), 16), np.random.RandomState(0)
    of_class, of_object, shot = clusters(labels, 0), rng.randn(40, 32).repeat(2, axis=0), rng.randn(80, 32)
    return against(of_class + 0.5 * of_object + 0.1 * shot, 0.2 * of_class + of_object + 0.1 * shot, labels)


def test_a_fall_of_map_fails_and_breaks_the_tie_in_recall(bursts):
    (comparison,), (lead,) = bursts.comparison, bursts.ranking
    assert (comparison.change, comparison.scores) == (
        "regressed",
        (1, 1),
    ) and ": mAP fell from 1.00 to 0." in opening_text(bursts)
    assert (lead.better, lead.by) == ("old", "map")


def test_each_figure_has_its_own_tolerance(bursts):
    wide = {"photos.retrieval:map": 0.9, "photos.retrieval:recall_at_5": 0.9}
    assert rejudged(bursts, tolerances=wide).comparison[0].word == "small loss"
    assert not rejudged(bursts, tolerances={"photos.retrieval:recall": 0.9}).passed
    assert not rejudged(bursts, tolerances={"photos.retrieval": 0.9, "photos.retrieval:map": 0.01}).passed
    assert "Did you mean 'map'" in rejudged(bursts, tolerances={"photos.retrieval:mAp": 0.9}).gate.reasons[0]


@pytest.mark.parametrize(
    ("key", "phrase"), [("photos.retrieval:mpa", "figure 'mpa'"), ("photos.retreival:map", "unknown probe")]
)
def test_a_misspelt_tolerance_is_refused_before_a_model_runs(key, phrase):
    with pytest.raises(ProbeError, match=phrase):
        evaluate(lambda images: 1 / 0, photos=numbered.rows([0, 0, 1, 1]), tolerance={key: 0.1}, **SEARCH)


def test_a_better_checkpoint_with_smaller_margins_is_improved():
    labels = np.repeat(np.arange(20), 8)
    old, new = np.pad(clusters(labels, 0.65, width=10), ((0, 0), (0, 502))), clusters(labels, 1.4, width=512)
    results = against(old, new, labels, probes=["photos.retrieval", "photos.by_class"])
    assert results.passed and results.comparison[1].change == "improved"
    assert results.comparison[1].margin.interval[1] < 0 and not rejudged(results, tolerances={"margin": 0.01}).passed


@pytest.mark.parametrize(("lost", "fails"), [(8, True), (2, False)])
def test_the_class_that_fell_most_is_named_whether_or_not_it_fails(lost, fails):
    old = clusters(labels := np.repeat(np.arange(60), 8), 0.5)
    new = old.copy()
    new[24 : 24 + lost] = old[80::40][:lost] + clusters(np.arange(lost), 1, seed=1)
    results = against(old, new, labels)
    recall = truth(new, labels)[0][labels == 3].mean()
    assert f"recall@1 for class c3 fell from 1.00 to {recall:.2f}" in opening_text(results)
    assert results.passed != fails and ("not enough evidence to fail on" in opening_text(results)) != fails
    assert rejudged(results, tolerances={"photos.retrieval:class": 1, "photos.retrieval:map": 0.05}).passed


def test_the_subgroup_that_broke_is_named_first():
    old, index = clusters(labels := np.repeat(np.arange(5), 100), 0.5), np.arange(500)
    site = np.select([index % 60 == 0, index % 40 == 1], ["Zürich", "Aarau"], "Lyon")
    broken = (site == "Zürich") | np.isin(index, np.flatnonzero(site == "Aarau")[:3])
    new = np.where(broken[:, None], np.roll(old, 100, axis=0) + clusters(index, 0, seed=1), old)
    results = against(
        old,
        new,
        labels,
        {"Site": site},
        by="Site",
        tolerance={"photos.retrieval:map": 0.1, "photos.retrieval:recall": 0.05},
    )
    assert "regressed against old: recall@1 for Site = Zürich fell from 1.00 to 0.00" in results.gate.reasons[0]
    assert opening_text(results).count("Site = Zürich") == 1


def test_a_column_may_group_the_classes():
    vectors = clusters(labels := np.repeat(np.arange(6), 6), 2)
    photos = numbered.rows(labels, aisle=labels % 3)
    results = evaluate(looking_up(vectors), photos=photos, by="aisle", probes=["photos.retrieval", "confounder.aisle"])
    rates = [rate.rate for rate in results.results[0].slices["aisle"].values()]
    assert rates == pytest.approx([truth(vectors, labels)[0][labels % 3 == i].mean() for i in range(3)], abs=1e-4)
    assert results.passed and [(gap.probe, gap.status) for gap in results.gaps] == [
        ("confounder.aisle", "not-applicable")
    ]


def test_requiring_a_probe_requires_its_own_bar():
    asked = {"photos": numbered.rows([0] * 190 + [1] * 10), **SEARCH}
    noise = looking_up(clusters(np.arange(200), 0))
    assert not evaluate(noise, require="photos.retrieval", **asked).passed
    assert evaluate(noise, require={"photos.retrieval": 0.75}, **asked).passed


def test_small_losses_are_shown_and_cannot_add_up_unseen():
    labels = np.repeat(np.arange(20), 15)
    asked = {"photos": numbered.rows(labels), "tolerance": 0.04, **SEARCH}
    baseline, seen = accept(evaluate(looking_up(clusters(labels, 1.2)), **asked), None).baseline, []
    for noise in (1.23, 1.26):
        results = evaluate(looking_up(clusters(labels, noise)), baseline=baseline, **asked)
        accepted = accept(results, baseline)
        baseline, seen = accepted.baseline, [*seen, opening_text(results)]
        assert results.passed and results.comparison[0].word == "small loss" and "got worse" in accepted.notes[0]
    best, last = (truth(clusters(labels, noise), labels)[1].mean() for noise in (1.2, 1.26))
    assert "added up" not in seen[0] and f"mAP of photos.retrieval is {last:.3f}, from a best of {best:.3f}" in seen[1]
    assert f"from a best accepted {best:.3f}" in accepted.notes[0]


@pytest.mark.parametrize(
    ("photos", "turn", "needed"),
    [(40, 0.4, False), pytest.param(400, 0.4, False, marks=pytest.mark.integration), (100, 3, True), (40, 0, False)],
)
def test_there_is_one_answer_on_reindexing(photos, turn, needed):
    """A slight turn moves the anchors. The photos show that it costs nothing."""
    old = clusters(labels := np.arange(photos) % 4, 0.2)
    rotation = np.linalg.qr(np.eye(32) + turn / 6 * np.random.RandomState(0).randn(32, 32))[0]
    rotation *= np.sign(np.diag(rotation))
    models = {"old": looking_up(old), "new": lambda images: looking_up(old)(images) @ rotation}
    results = evaluate(
        models, photos=numbered.rows(labels), against="old", probes=["photos.retrieval", "photos.old_gallery"]
    )
    text = " ".join(terminal.render(results, 999))
    assert results.passed and results.ranking == [] and (results.drift[0].cosine < 0.99) == bool(turn)
    assert [results.drift[0].reindex, "re-index:" in text, "can stay" not in text] == [needed] * 3


def test_against_gates_the_other_encoders_and_leaves_controls_for_scale():
    labels = np.repeat(np.arange(4), 8)
    models = {"bad": looking_up(clusters(labels, 9)), "old": looking_up(clusters(labels, 0.5)), "raw": "pixels"}
    results = evaluate(models, photos=numbered.rows(labels), against="old", **SEARCH)
    assert [(c.encoder, c.against, c.change) for c in results.comparison] == [("bad", "old", "regressed")]
    assert (
        "Keep old" in opening_text(results)
        and "Choose" not in opening_text(results)
        and "are not gated: raw" in results.gate.notes[0]
    )
    for options, phrase in [
        ({"against": "odl"}, "Did you mean 'old'"),
        ({"against": "old", "baseline": results}, "both set"),
    ]:
        with pytest.raises(ProbeError, match=phrase):
            evaluate(models, photos=numbered.rows(labels), **SEARCH | options)
    with pytest.raises(ProbeError, match="nothing was compared"):
        evaluate(models, photos=numbered.rows(labels), against="old", probes=["photos.zero_shot"])


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"probes": ["photos.retrieval"], "gallery": 6}, "with a larger --probe-gallery"),
        ({"probes": ["photos.by_class"], "photo_trials": 3}, "with --probe-photo-trials 128"),
        ({"probes": ["photos.by_class"]}, "on more photos"),
        ({"probes": ["hue.transfer"], "trials": 3, "search": 0}, "with --probe-trials 128"),
    ],
)
def test_the_remedy_for_too_few_trials_is_one_that_gives_that_probe_more(options, remedy):
    vectors = clusters(labels := np.arange(16) % 2, 0.5)
    assert f"Run again {remedy}." in opening_text(against(vectors, vectors, labels, **options))


@pytest.mark.parametrize(("noise", "changes"), [(0.8, {"unchanged"}), (2.5, {"regressed"})])
def test_a_photo_baseline_of_release_0_2_still_gates(tmp_path, noise, changes):
    photos = numbered.saved(tmp_path, numbered.SAMPLE_LABELS, **numbered.SAMPLE_COLUMNS)
    baseline = read_results(ROOT / "tests/formats/1-0.2.0-baseline.json")
    asked = {
        "photos": photos,
        "by": "site",
        "changes": "flip",
        "search": 0,
        "probes": [r.probe for r in baseline.results],
    }
    results = evaluate(looking_up(clusters(numbered.SAMPLE_LABELS, noise)), baseline=baseline, **asked)
    *on_photos, drawn = results.comparison
    assert {c.change for c in on_photos} == changes and drawn.margin.old == drawn.margin.new
    for comparison in on_photos:
        old = baseline.get(comparison.probe)
        assert comparison.scores == (
            pytest.approx(old.score, abs=1e-5),
            pytest.approx(results.get(old.probe).score, abs=1e-5),
        )
    held = {(change.name, change.kind): change.old for change in on_photos[-1].figures}
    assert held["map", "figure"] == baseline.get("photos.retrieval").metrics["mean_average_precision"]
    assert noise < 1 or {("recall", "class"), ("recall", "subgroup")} <= held.keys()
