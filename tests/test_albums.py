"""Photos as people keep them, and the gallery and queries that are drawn from them."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from latent_probes import ProbeError
from latent_probes.stimuli.albums import read_album
from latent_probes.stimuli.episodes import cut_episodes
from latent_probes.stimuli.galleries import pair_gallery, photo_gallery
from latent_probes.stimuli.pairs import pair_grids
from support import photos


def fill(root, **sizes):
    """So many photos in each folder. Two underscores in its name stand for a slash."""
    for number, (folder, size) in enumerate(sizes.items()):
        for i in range(size):
            photos.photo(root / folder.replace("__", "/") / f"{i}.png", (number, i))
    return root


def gallery(source, size=1000, seed=0, columns=()):
    return photo_gallery(read_album(source, columns), size=size, seed=seed)


def episodes(source, count=24):
    return cut_episodes(read_album(source), count=count, seed=0)


def said(sample):
    return " ".join(sample.notes)


@pytest.mark.parametrize(
    ("searched", "asking"),
    [("train", "val"), ("Training", "Testing"), ("seg_train", "seg_test"), ("gallery", "query"), ("index", "queries")],
)
def test_split_folders_are_not_classes(tmp_path, searched, asking):
    fill(tmp_path, **{f"{searched}__cat": 4, f"{searched}__dog": 4, f"{asking}__cat": 2, f"{asking}__Dog": 2})
    sample = gallery(tmp_path)
    assert [entry.split for entry in sample.photos + sample.queries] == [searched] * 8 + [asking] * 4
    assert {label.lower() for trial in episodes(tmp_path).trials for label in trial.labels} == {"cat", "dog"}
    assert searched in said(sample) and asking in said(sample)


@pytest.mark.parametrize("classes", [("train", "bus"), ("train", "gallery", "bus"), ("test_positive", "test_negative")])
def test_a_class_may_have_a_splits_name(tmp_path, classes):
    assert {entry.label for entry in gallery(fill(tmp_path, **dict.fromkeys(classes, 2))).queries} == set(classes)


def test_held_out_classes_search_themselves_and_training_photos_stay_out_of_a_named_gallery(tmp_path):
    unseen = gallery(fill(tmp_path / "a", train__a=2, train__b=2, test__c=2, test__d=2))
    assert {entry.label for entry in unseen.photos} == {"c", "d"} and len(unseen.queries) == 4
    three = gallery(fill(tmp_path / "b", train__a=3, gallery__a=1, gallery__b=1, query__a=1))
    assert (len(three.photos), len(three.queries)) == (2, 1) and "3 photo(s) of other splits" in said(three)


def test_folders_that_may_not_be_the_classes_are_remarked_on(tmp_path):
    assert "same subfolders" in said(gallery(fill(tmp_path, fold1__a=2, fold1__b=2, fold2__a=2, fold2__b=2)))


def test_a_query_that_is_also_in_the_gallery_never_finds_itself(tmp_path):
    names = photos.classes(tmp_path, 3)
    shutil.copy(tmp_path / names[3][0], tmp_path / "copy.png")
    rows = [f"{path},{label},gallery,x" for path, label in names] + [
        f"{names[0][0]},red,Query,x",
        "copy.png,green,query,x",
    ]
    (tmp_path / "photos.csv").write_text("path,label,split,source\n" + "\n".join(rows))
    sample = gallery(tmp_path / "photos.csv")
    assert [sample.key.counts(query) for query in range(len(sample.queries))] == [(2, 6), (2, 6)]
    assert "Columns not used: source" in said(sample)


@pytest.mark.parametrize("suffix", ["png", "bmp"])
def test_copies_count_once_in_any_lossless_format(tmp_path, suffix):
    for file in list(fill(tmp_path, a=3, b=3).rglob("*.png")):
        for copy in range(7):
            Image.open(file).save(file.with_name(f"{file.stem}-{copy}.{suffix}"))
    sample = gallery(tmp_path)
    assert len(sample.photos) == len(sample.queries) == 6 and "42 copies" in said(sample)
    assert len(episodes(tmp_path).trials) == 1


def test_a_copy_under_another_label_is_named_by_its_row(tmp_path):
    shutil.copy(fill(tmp_path, a=3, b=3) / "a/0.png", tmp_path / "b/9.png")
    sample = gallery(tmp_path)
    assert len(sample.photos) == 6 and "a photo 1" in said(sample) and "b photo 4" in said(sample)


def test_copied_pairs_count_once(tmp_path):
    for file in list(photos.pairs(tmp_path, 4).rglob("*.png")):
        shutil.copy(file, file.with_stem(f"{file.stem} copy"))
    sample = pair_gallery(tmp_path, size=1000, seed=0)
    assert len(pair_grids(tmp_path, count=24, seed=0)) == 2
    assert [sample.key.counts(query) for query in range(len(sample.queries))] == [(1, 3)] * 4


@pytest.mark.parametrize("rare", [1, 2, 9])
def test_a_rare_class_starves_no_other_and_is_named(tmp_path, rare):
    cut = episodes(fill(tmp_path, a=30, b=30, c=30, rare=rare), count=12)
    assert len(cut.trials) == 12 and "'rare'" in said(cut)
    assert len(gallery(tmp_path).queries) == 90 + (rare if rare > 1 else 0)


def test_classes_of_about_one_size_give_full_episodes_only(tmp_path):
    assert [len(trial.labels) for trial in episodes(fill(tmp_path, a=6, b=6, c=8, d=8)).trials] == [8] * 3


def test_a_sample_of_many_small_classes_leaves_each_query_a_match_and_says_that_it_is_one(tmp_path):
    fill(tmp_path, **{f"class{i}": 2 for i in range(100)})
    sample = gallery(tmp_path, size=20)
    assert len(sample.photos) == len(sample.queries) == 20
    assert "20 of 200 photos, in 10 of 100 classes" in said(sample)
    keys = [[entry.key for entry in gallery(tmp_path, 20, seed).photos] for seed in (0, 1)]
    assert [entry.key for entry in sample.photos] == keys[0] != keys[1]


def test_a_sampled_gallery_holds_a_match_for_each_query(tmp_path):
    fill(tmp_path, **{f"gallery__{i}": 1 for i in range(60)}, **{f"query__{i}": 1 for i in range(8)})
    sample = gallery(tmp_path, size=10)
    assert (len(sample.photos), len(sample.queries)) == (10, 8)


def test_an_unreadable_folder_or_a_dead_link_is_named(tmp_path, monkeypatch):
    fill(tmp_path, a=2, b=2, b__locked=2)
    (tmp_path / "a/loop").symlink_to(tmp_path / "a")
    assert len(read_album(tmp_path).entries) == 6
    (tmp_path / "c").symlink_to(tmp_path / "unmounted")
    with pytest.raises(ProbeError, match=r"Cannot read .*/c \(No such file"):
        read_album(tmp_path)
    (tmp_path / "c").unlink()

    def scandir(folder, real=os.scandir):
        if folder.name == "locked":  # a mode of 000 would not stop root
            raise PermissionError(13, "Permission denied")
        return real(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(ProbeError, match=r"Cannot read .*b/locked \(Permission denied"):
        read_album(tmp_path)


IN_MEMORY = {
    "mapping": lambda rows: {label: [image for image, of in rows if of == label] for label in photos.TINTS},
    "tuples": lambda rows: rows,
    "generator of arrays": lambda rows: ((np.asarray(image), label) for image, label in rows),
    "rows": lambda rows: [{"image": image, "label": label} for image, label in rows],
    "columns": lambda rows: {"image": [image for image, _ in rows], "label": [label for _, label in rows]},
    "data frame": lambda rows: pd.DataFrame([{"Path": image.filename, "Class": label} for image, label in rows]),
}


@pytest.mark.parametrize("form", IN_MEMORY)
def test_photos_in_memory_are_those_of_the_folder(tmp_path, form):
    rows = [(Image.open(tmp_path / path), label) for path, label in photos.classes(tmp_path, 2)]
    ours, theirs = gallery(IN_MEMORY[form](rows)), gallery(tmp_path)
    contents = [{(sample.digests.of(e.photo), e.label) for e in sample.queries} for sample in (ours, theirs)]
    assert contents[0] == contents[1] and len(contents[0]) == 6


@pytest.mark.parametrize(
    ("given", "phrase"),
    [
        ([], "no photos in this list"),
        (Image.new("RGB", (2, 2)), "no photos in this Image"),
        ({"a": "one.png"}, "needs a list of images"),
        ([(np.zeros((3, 8, 8), np.float32), "a")], "Item 0 .* is not an image"),
        ([{"image": "a.png", "label": "a"}, {"image": "b.png", "label": ""}], "Item 1 .* has no label"),
    ],
)
def test_what_is_not_photos_is_refused(given, phrase):
    with pytest.raises(ProbeError, match=phrase):
        read_album(given)


def test_an_image_whose_file_is_closed_is_named(tmp_path):
    with Image.open(photos.photo(tmp_path / "a.png", 0)) as image:
        pass
    with pytest.raises(ProbeError, match=r"Item 0 .* already closed"):
        read_album([image])


@pytest.mark.parametrize(
    ("column", "value", "phrase"),
    [
        ("site", lambda i, label: label == "red", "the label determines site"),
        ("site", lambda i, label: f"{label}{i % 2}", "site determines the label"),
        ("site", lambda i, label: "one", "every photo has the same site"),
        ("site", lambda i, label: "x" if i else "", "line 2 has no Site"),
        ("sites", lambda i, label: i % 2, "no column 'sites'. Did you mean 'Site'"),
    ],
)
def test_a_column_that_cannot_be_told_from_the_label_is_refused(tmp_path, column, value, phrase):
    rows = [f"{path},{label},{value(i, label)}" for i, (path, label) in enumerate(photos.classes(tmp_path))]
    (tmp_path / "photos.csv").write_text("path,label,Site\n" + "\n".join(rows))
    with pytest.raises(ProbeError, match=phrase):
        gallery(tmp_path / "photos.csv", columns=[column]).confounder(column)
