"""A doubtful reading is refused with a way to settle it. One that is most likely right gets at most a warning."""

import pandas as pd
import pytest

from latent_probes import ProbeError, evaluate
from latent_probes.common.photo_rules import PhotoRules
from latent_probes.data.gallery import photo_gallery
from latent_probes.measures.zero_shot import ZeroShot
from latent_probes.results.baseline import accept
from support import numbered
from support.layouts import LABELS, NAMES, by_number, encoded, notes_of, read, save, split


def rows(labels):
    return [(numbered.photo(n), labels[n % len(labels)]) for n in LABELS]


def test_folders_that_are_named_like_splits_are_refused_until_they_are_called_classes(tmp_path):
    names = ["box_train", "query", "extra"]
    with pytest.raises(ProbeError, match=r"'box_train', 'query' are named like splits.*--probe-classes top"):
        read(save(tmp_path, lambda n: f"{names[n % 3]}/{n}.png"))
    assert by_number(read(tmp_path, classes="top").records) == {n: names[n % 3] for n in LABELS}


@pytest.mark.parametrize(
    ("place", "phrase"),
    [
        (lambda n: f"fold{n % 2}/{LABELS[n]}/{n}.png", "each holds the same subfolders"),
        (lambda n: f"{LABELS[n]}/video{n % 6}/{n}.png", "hold further folders"),
        (lambda n: f"{['hats', 'masks', 'unlabelled'][n % 3]}/{n}.png", "folders named masks are read as photos"),
        (lambda n: f"{['photos', 'masks', 'maps'][n % 3]}/{n}.png", "folders named masks are read as photos"),
        (lambda n: f"{n % 3 - 1}/{n}.png", "4 photo(s) whose label is missing (-1)"),
        (lambda n: f"{LABELS[n]}/{n // 6}_jpg.rf.{n:032x}.png", "6 photo(s) are named like an edit"),
        (lambda n: f"{['train', 'bus', 'car'][n % 3]}/{n}.png", None),
    ],
)
def test_folders_that_are_most_likely_the_classes_are_read(tmp_path, place, phrase):
    dataset = read(save(tmp_path, place))
    assert phrase in notes_of(dataset) if phrase else len(dataset.notes) == 1


@pytest.mark.parametrize(
    ("photos", "masks", "classes"),
    [("{}/images", "{}/masks", None), ("{}", "{}/thumbs", None), ("images/{}", "masks/{}", "leaf")],
)
def test_masks_beside_the_photos_are_left_out(tmp_path, photos, masks, classes):
    save(tmp_path, lambda n: f"{(photos if n < 12 else masks).format(NAMES[n % 3])}/{n % 12}.png", range(24))
    dataset = read(tmp_path, classes=classes)
    assert by_number(dataset.records) == LABELS and "are left out" in notes_of(dataset)
    assert len(read(tmp_path, classes=classes, rules=PhotoRules(version=2)).records) == 24


@pytest.mark.parametrize(
    ("place", "refused"),
    [("v{}/train-00000-of-00001", True), ("v{0}/part{0}-00000-of-00001", False), ("{1}/data-00000-of-00001", False)],
)
def test_sets_of_shards_that_may_be_versions_of_each_other_are_refused(tmp_path, place, refused):
    for number, name in enumerate(["train", "test"]):
        (file := tmp_path / f"{place.format(number, name)}.parquet").parent.mkdir()
        pd.DataFrame({"image": encoded(n), "label": LABELS[n]} for n in LABELS if split(n) == name).to_parquet(file)
    if refused:
        with pytest.raises(ProbeError, match=r"in v0, v1.*give one set's folder"):
            read(tmp_path)
    else:
        assert by_number((dataset := read(tmp_path)).records) == LABELS and len(dataset.notes) == 1


@pytest.mark.parametrize(
    ("labels", "phrase"),
    [
        (["rust", "scab", "rust|scab"], r"'rust\|scab' looks like a list"),
        ([[1], [2], [1, 2]], "looks like a list"),
        (["7.31087E+12", "7.31088E+12", "5"], "a spreadsheet has rounded"),
        (["train", "test"], "--probe-column label=HEADING"),
    ],
)
def test_labels_that_are_lists_rounded_numbers_or_splits_are_refused(labels, phrase):
    with pytest.raises(ProbeError, match=phrase):
        read(rows(labels))


@pytest.mark.parametrize(
    ("labels", "options", "phrase"),
    [
        (["hot", "dog", "hot dog"], {}, "'hot dog' looks like a list"),
        ([[0, 1], [1, 0]], {}, "looks like a list"),
        (["Na", "K"], {}, "'Na' is read as one class"),
        (["dog", "hot dog", "1E5"], {}, None),
        (["rust", "scab", "rust+scab"], {}, None),
        (["+", "-", "?", "7"], {}, "'-' is read as one class"),
        (["train", "test"], {"column": {"label": "label"}}, None),
    ],
)
def test_labels_that_only_resemble_those_are_classes(labels, options, phrase):
    dataset = read(rows(labels), **options)
    assert {record.label for record in dataset.records} == set(map(str, labels))
    assert phrase in notes_of(dataset) if phrase else len(dataset.notes) == 1


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_baseline_still_gates_on_its_own_reading(monkeypatch, version):
    labels = ["rust", "scab", "rust|scab", "?"]
    photos = [
        {"image": numbered.photo(n), "label": labels[n % 4], "group": max(n - 9, -1), "subset": split(n)}
        for n in range(40)
    ]
    model = numbered.looking_up(numbered.clusters([n % 4 for n in range(40)], 2))
    options = {"photos": photos, "probes": ["photos.retrieval"], "cache": False}
    with monkeypatch.context() as older:
        older.setattr("latent_probes.options.settings._baseline_photo_rules", lambda _: PhotoRules(version=version))
        baseline = accept(evaluate(model, **options), None).baseline
    results = evaluate(model, baseline=baseline, **options)
    assert results.passed and results.metrics() == baseline.metrics() and results.results[0].gallery.photos == 40
    for phrase in ("looks like a list", "'subset' looks like a split", "'-1' is read as one group", "'?' is read as"):
        assert phrase in " ".join(results.data_notes)
    with pytest.raises(ProbeError, match="is ambiguous"):
        evaluate(model, **options)


@pytest.mark.parametrize(("labels", "noted"), [((0, 1), True), (("n0123", "class_2"), True), (("ox", "dog2"), False)])
def test_zero_shot_says_when_its_labels_are_numbers(labels, noted):
    gallery = photo_gallery(read([(numbered.photo(n), labels[n % 2]) for n in range(4)]), size=4, seed=0)
    assert ("2 of 2 labels are numbers" in " ".join(ZeroShot("a {}").notes(gallery))) == noted
