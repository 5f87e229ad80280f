"""`fix` finds a gain that is there, claims none that is not, and keeps what it fits on apart from what proves it."""

import os

import numpy as np
import pytest
from safetensors.numpy import load_file

from latent_probes import Grid, Probe, ProbeError, evaluate, fix, load
from latent_probes.encoders.fix_file import read_origin
from latent_probes.fixing import gallery_task
from latent_probes.measures import Answers, Figure, Invariance, Matching
from latent_probes.measures.retrieval import Retrieval
from latent_probes.numerics.whitening import Fit, Lesson, Strength
from latent_probes.probe import FromGallery
from latent_probes.reports import terminal
from latent_probes.stimuli import Shape
from latent_probes.stimuli.images import pixel_digest
from support import fixable, numbered, photos, searchers, toys
from support.project import ROOT

SEARCH = {"probes": ["photos.retrieval"], "cache": False}
LABELS = np.arange(160) % 8
SPLIT = np.where(np.arange(160) // 8 % 2, "query", "gallery")
RUNS = int(os.environ.get("LATENT_PROBES_CASES", "100"))


def apply_fix_file(file, vectors):
    stored = load_file(file)
    fixed = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True) - stored["mean"]) @ stored["matrix"]
    return fixed / np.linalg.norm(fixed, axis=1, keepdims=True)


def photo_id(number):
    return pixel_digest(numbered.photo(number))[:16]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("v", fixable.swamped(LABELS))
    return "py:support.numbered:table_v"


def test_it_is_fitted_on_the_gallery_and_the_file_gives_new_queries_what_was_shown(here):
    result = fix(here, photos=numbered.rows(LABELS, split=SPLIT), output="fix.safetensors", **SEARCH)
    asking, vectors = SPLIT == "query", np.load("v.npy")

    def recall(unit):
        return np.mean(LABELS[~asking][(unit[asking] @ unit[~asking].T).argmax(axis=1)] == LABELS[asking])

    plain, line = vectors / np.linalg.norm(vectors, axis=1, keepdims=True), result.new_queries[0]
    assert [line.before, line.after] == pytest.approx(
        [recall(plain), recall(apply_fix_file("fix.safetensors", vectors))]
    )
    assert result.proven and line.after > line.before + 0.3 and not line.cross_validated
    assert set(read_origin(result.file).photos) == set(map(photo_id, np.flatnonzero(~asking)))
    images = [numbered.photo(number) for number in range(9)]
    np.testing.assert_allclose(
        load(f"{here}+fix.safetensors").embed(images), apply_fix_file(result.file, vectors[:9]), atol=1e-5
    )
    for lines in (result.new_queries, result.ledger, result.new_classes):
        assert [line.figure for line in lines] == ["recall", "map", "recall_at_5"]
    assert result.ledger[1].in_words() in result.headline() and "WORSE" not in result.headline()


def numbers(entries):
    return {256 * red + green for red, green, _ in (entry.photo.draw().getpixel((0, 0)) for entry in entries)}


def watched_search():
    """A probe, and for each search under a map: the photos that it was trained on, the queries and the gallery."""
    trained, searches = [], []

    class Watched(Retrieval):
        def gallery_lesson(self, gallery, vectors):
            lesson = super().gallery_lesson(gallery, vectors)
            trained.append((lesson.points.mean(axis=0), numbers(gallery.photos + gallery.queries)))
            return lesson

        def answer(self, searcher):
            if applied := getattr(searcher.encoder, "_apply", None):
                seen = min(trained, key=lambda one: np.abs(one[0] - applied.mean).max())[1]
                searches.append((seen, numbers(searcher.gallery.queries), numbers(searcher.gallery.photos)))
            return super().answer(searcher)

    return Probe("own.search", trial=FromGallery(), measure=Watched()), searches


def test_whole_groups_are_held_out_on_both_sides(here):
    rows = numbered.rows(LABELS, group=np.arange(160) % 80)
    rows += [rows[0] | {"group": "8"}]  # a copy ties two groups together
    probe, searches = watched_search()
    result = fix(here, photos=rows, probes=[probe])
    held_out = [(seen, queries | photos) for seen, queries, photos in searches if len(photos) < 160]
    for seen, new in held_out:
        assert seen.isdisjoint(new) and (0 in new) == (8 in new)
        assert all((number in new) == (number + 80 in new) for number in range(80))
    assert len(set().union(*(new for _, new in held_out))) == 160
    assert result.proven and result.ledger[0].trials == 79 and len(result.origin.photos) == 160
    assert sum(set(LABELS[list(seen)]).isdisjoint(LABELS[list(new)]) for seen, new in held_out) == 3


def test_a_large_gallery_is_sampled_for_training_and_searched_whole_for_the_figures(monkeypatch):
    monkeypatch.setattr(gallery_task, "MAX_TRAINING_PHOTOS", 100)
    monkeypatch.setattr(gallery_task, "MAX_VALIDATION_PHOTOS", 60)
    labels, (probe, searches) = np.arange(440) % 40, watched_search()
    rows = numbered.rows(labels, split=np.where(np.arange(440) < 40, "query", "gallery"))
    model = numbered.looking_up(fixable.swamped(labels))
    result = fix(model, photos=rows, probes=[probe])
    sizes = [len(photos) for _, _, photos in searches]
    assert result.proven and len(result.origin.photos) == 100 and result.ledger[0].trials == 40
    assert set(sizes[:45]) == {60} and min(sizes[45:50]) > 140 and sizes[50] == 400
    assert result.new_queries[0].before == pytest.approx(evaluate(model, photos=rows, **SEARCH).results[0].score)


def test_classes_of_two_photos_can_be_fixed():
    labels = np.arange(120) % 60
    result = fix(numbered.looking_up(fixable.swamped(labels)), photos=numbered.rows(labels), **SEARCH)
    assert result.proven and result.ledger[0].trials == 120


def test_a_gain_that_is_only_in_the_fitted_gallery_is_not_proven():
    """The noise is alike in every direction, so a strong map can only memorise."""
    labels = np.arange(200) % 10
    result = fix(numbered.looking_up(numbered.clusters(labels, 3.3, 384)), photos=numbered.rows(labels), **SEARCH)
    assert not result.proven and result.origin.shrink < 10


def test_a_loss_on_new_classes_is_in_the_headline():
    """Each class varies in directions of its own, which a map learns only for the classes that it sees."""
    labels, rng = np.arange(240) % 12, np.random.RandomState(1)
    own = (np.eye(12)[labels][:, :, None] * 3 * rng.randn(240, 1, 2)).reshape(240, -1)
    vectors = np.hstack([numbered.clusters(labels, 0.4, 8), own])
    result = fix(numbered.looking_up(vectors), photos=numbered.rows(labels), **SEARCH)
    assert result.proven and result.new_classes[1].outcome == "loss"
    assert "On new classes it makes photos.retrieval WORSE" in result.headline()


#: The first 80 photos, which are enough where the size of the gain does not matter.
FEWER = numbered.rows(LABELS[:80])


def test_a_fall_in_a_figure_where_lower_is_better_is_a_gain(here):
    class WithMisses(Retrieval):
        figure_names = None

        def answer(self, searcher):
            recall = super().answer(searcher).figures[0]
            return Answers([recall, Figure("misses", "misses", 1 - recall.values, direction="lower")])

    probe = Probe("own.search", trial=FromGallery(), measure=WithMisses())
    result = fix(here, photos=FEWER, probes=[probe])
    assert [line.outcome for line in result.ledger[:2]] == ["gain", "gain"]


def test_a_cost_that_does_not_apply_is_a_note(here):
    result = fix(here, photos=FEWER, also=["photos.zero_shot", "photos.old_gallery"], **SEARCH)
    assert result.proven and [note.split()[3] for note in result.notes] == ["photos.zero_shot", "photos.old_gallery"]


@pytest.mark.parametrize("count", [10, 90])
def test_the_map_is_the_plain_formula_with_fewer_rows_than_dimensions_or_more(count):
    points, differences = np.random.RandomState(0).randn(2, count, 30) * np.linspace(0.1, 1, 30)
    covariance = differences.T @ differences
    variances, axes = np.linalg.eigh(np.eye(30) + 3 * 30 * covariance / np.trace(covariance))
    fitted = Fit([Lesson(points, [differences])]).at(Strength(3, 0))
    np.testing.assert_allclose(fitted.matrix(), axes / np.sqrt(variances) @ axes.T, atol=1e-5)
    stretched = Fit([Lesson(points, [differences], [points[:3]])]).at(Strength(3, 15))
    expected = (points - points.mean(axis=0)) @ stretched.matrix()
    np.testing.assert_allclose(stretched(points), expected / np.linalg.norm(expected, axis=1)[:, None], atol=1e-5)


def test_a_later_run_says_which_queries_were_fitted_on_and_notes_other_weights(here):
    rows = numbered.rows(LABELS, split=SPLIT)
    fix(here, photos=rows, output="fix.safetensors", **SEARCH)
    models = {"plain": here, "fixed": f"{here}+fix.safetensors"}
    fair, flattered = (evaluate(models, photos=some, **SEARCH) for some in (rows, numbered.rows(LABELS)))
    assert fair.ranking[0].better == "fixed" and "fitted on" not in " ".join(terminal.render(fair, 999))
    assert flattered.ranking == [] and "was fitted on 80 of the photos" in " ".join(terminal.render(flattered, 999))
    np.save("w", fixable.swamped(LABELS, seed=1)), np.save("narrow", np.load("v.npy")[:, :8])
    assert "fitted on other weights" in load("py:support.numbered:table_w+fix.safetensors").describe().notes[0]
    with pytest.raises(ProbeError, match="a fix for vectors of 24 numbers"):
        load("py:support.numbered:table_narrow+fix.safetensors").embed([Shape().draw()])


def test_a_confounder_and_a_changed_query_can_be_fixed():
    rows = searchers.rows(16)
    result = fix(searchers.follows_tint(), photos=rows, by="site", probes=["confounder.site"])
    assert result.proven and result.ledger[0].after > 0.9 > 0.6 > result.ledger[0].before
    assert [(line.probe, line.fitted) for line in result.ledger[1:]] == [("photos.retrieval", False)] * 3
    split = [row | {"split": ["query", "gallery"][i // 2 % 2]} for i, row in enumerate(rows)]
    result = fix(fixable.thrown_by_the_dark(), photos=split, changes="dark", probes=["photos.dark"])
    assert result.proven and result.new_queries[0].after > 0.9 and len(result.origin.photos) == 48


@pytest.mark.parametrize("probe", ["dim.retrieval", "dim.invariance"])
def test_pairs_can_be_fixed(tmp_path, probe):
    for number in range(40):
        for side, gain in [("before", 1), ("after", 0.5)]:
            photos.photo(tmp_path / side / f"{number}.png", number, gain=gain)
    result = fix(fixable.thrown_by_the_dark(), pairs={"dim": tmp_path}, probes=[probe])
    assert result.proven and result.ledger[0].cross_validated and result.ledger[0].after > 0.7


def test_a_drawn_probe_is_fitted_on_trials_that_no_run_uses_and_its_cost_is_given():
    seen = []

    def trial(rng):
        seen.append(grid := fixable.resized(rng))
        return grid

    own = Probe("size.invariance", trial=trial, measure=Invariance())
    result = fix(fixable.minds_size(), probes=[own], also=["text.count", "clusters.by_class"], trials=16)
    proved, fitted = seen[:16], seen[16:]
    assert proved == own.sample(0, 16) and not set(fitted) & {
        grid for seed in range(9) for grid in own.sample(seed, 48)
    }
    assert (result.ledger[0].probe, result.ledger[0].outcome) == ("size.invariance", "gain")
    assert result.ledger[0].before == evaluate(fixable.minds_size(), probes=[own], trials=16).results[0].score
    assert result.ledger[1].probe == "clusters.by_class" and "text.count is not measured" in result.notes[0]
    assert "says nothing about photos. Give --probe-photos" in str(result) and result.origin.photos == []


def test_a_twin_is_given_beside_its_drawing_and_can_be_fixed_itself():
    rows, twin = searchers.rows(10), "lighting.transfer_on_photos"
    drawn = fix(fixable.minds_size(), probes=["spatial.invariance"], photos=rows, trials=8, photo_trials=2)
    assert {line.probe for line in drawn.ledger if not line.fitted} == {
        "spatial.invariance_on_photos",
        "photos.retrieval",
    }
    result = fix(fixable.barely_sees_the_dark(), probes=[twin], photos=rows)
    assert result.proven and result.ledger[0].cross_validated and result.ledger[-1].cross_validated
    assert set(result.origin.photos) == {pixel_digest(row["image"])[:16] for row in rows}


def test_trials_that_repeat_their_images_are_not_fitted_and_proved_on_alike():
    few = [Shape(kind, size=size) for kind in ("star", "cross", "square") for size in (60, 120)]
    own = Probe("few.images", trial=lambda rng: Grid([rng.pick(few, 2), rng.pick(few, 2)]), measure=Matching())
    with pytest.raises(ProbeError, match="give its trials more variety"):
        fix(toys.thumbnails(), probes=[own])


def writes_a_file_on_shuffled_labels(seed):
    rng = np.random.RandomState(seed)
    labels = rng.choice(4, 80, p=[[0.25] * 4, [0.7, 0.1, 0.1, 0.1]][seed % 2])
    columns = {"split": SPLIT[:80]} if seed % 4 > 1 else {}
    model = numbered.looking_up(fixable.swamped(labels, seed))
    return fix(model, photos=numbered.rows(rng.permutation(labels), **columns), **SEARCH).proven


def writes_a_file_when_colour_blind(seed):
    return fix(fixable.colour_blind(), probes=["hue.transfer"], seed=seed, trials=24, cache=False).proven


def writes_a_file_on_even_noise(seed):
    labels = np.arange(100) % 5
    vectors = numbered.clusters(labels, 3, 128, seed)
    return fix(numbered.looking_up(vectors), photos=numbered.rows(labels), **SEARCH).proven


def covers_the_gain_on_new_photos(seed):
    """The truth is the exported map's gain in mAP, averaged over ten new sets of as many photos."""
    labels = np.arange(96) % 6
    seen, *new = np.split(fixable.swamped(np.tile(labels, 11), seed, noise=1.0), 11)
    result = fix(numbered.looking_up(seen), photos=numbered.rows(labels), **SEARCH)
    new = [vectors / np.linalg.norm(vectors, axis=1, keepdims=True) for vectors in new]
    gain = np.mean(
        [numbered.truth((v - result.mean) @ result.matrix, labels)[1] - numbered.truth(v, labels)[1] for v in new]
    )
    return result.ledger[1].interval[0] <= gain <= result.ledger[1].interval[1]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.integration) for seed in (1, 2, 3))])
def test_no_gain_is_claimed_on_shuffled_labels(seed):
    assert not writes_a_file_on_shuffled_labels(seed)


def test_no_gain_is_claimed_for_a_colour_blind_model():
    assert not writes_a_file_when_colour_blind(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("happens", "least", "most"),
    [
        (writes_a_file_on_shuffled_labels, 0, 0.05),
        (writes_a_file_when_colour_blind, 0, 0.05),
        (writes_a_file_on_even_noise, 0, 0.05),
        (covers_the_gain_on_new_photos, 0.9, 1),
    ],
)
def test_over_many_seeds(happens, least, most):
    share = np.mean([happens(seed) for seed in range(RUNS)])
    print(f"{happens.__name__}: {share:.3f} of {RUNS}")
    assert least <= share <= most


def test_a_rise_to_the_level_of_a_guess_is_no_gain():
    """It sees only where the object is, and some noise. Shrinking that away leaves a coin toss."""
    result = fix(fixable.sees_only_the_place(), probes=["spatial.invariance"], trials=24)
    assert result.ledger[0].outcome == "guess" and not result.proven
    with pytest.raises(ProbeError, match="no proven gain"):
        result.save("never.safetensors")


@pytest.mark.parametrize(
    ("model", "options", "phrase"),
    [
        ("pixels", {"probes": ["heatmap.confined"]}, "Confinement, offers nothing to fit on"),
        ("pixels", {"probes": ["photos.zero_shot"], "photos": numbered.rows(LABELS)}, "offers nothing to fit on"),
        ("pixels", {"probes": ["hue.transfre"]}, "Did you mean 'hue.transfer'"),
        ("pixels", {"probes": []}, "No probe was named"),
        ("pixels", {"probes": ["hue.transfer"], "against": "x"}, "no option 'against'"),
        (
            "pixels",
            {"probes": ["hue.transfer"], "output": ROOT / "README.md"},
            "is not a fix, so it is not overwritten",
        ),
        ("pixels", {**SEARCH, "photos": numbered.rows([0, 0, 1, 1])}, "it takes 8"),
        ("var", {"probes": ["hue.transfer"]}, "is a tokenizer"),
    ],
)
def test_what_cannot_be_fixed_is_refused_with_the_reason(model, options, phrase):
    with pytest.raises(ProbeError, match=phrase):
        fix(model, **options)
