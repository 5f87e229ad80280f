"""Warnings that the photos may have been read otherwise than the user meant."""

import pytest

from latent_probes.data.gallery import photo_gallery
from latent_probes.measures.zero_shot import ZeroShot
from support import numbered
from support.layouts import (
    LABELS,
    fill,
    gallery_of,
    notes_of,
    read,
    save,
)


def test_folders_that_may_not_be_the_classes_are_remarked_on(tmp_path):
    assert "same subfolders" in notes_of(gallery_of(fill(tmp_path, fold1__a=2, fold1__b=2, fold2__a=2, fold2__b=2)))


@pytest.mark.parametrize(
    ("place", "phrase"),
    [
        (lambda n: f"{['box_train', 'query', 'extra'][n % 3]}/{n}.png", "'box_train', 'query' are named like splits"),
        (lambda n: f"{LABELS[n]}/{'masks' if n % 2 else 'images'}/{n}.png", "folders named masks"),
        (lambda n: f"{n % 3 - 1}/{n}.png", "4 photo(s) whose label is missing (-1)"),
        (lambda n: f"{LABELS[n]}/{n // 6}_jpg.rf.{n:032x}.png", "6 photo(s) are named like an edit"),
    ],
)
def test_folders_that_may_not_be_classes_of_separate_photos_are_remarked_on(tmp_path, place, phrase):
    assert phrase in notes_of(read(save(tmp_path / "odd", place)))
    assert len(read(save(tmp_path / "plain", lambda n: f"{['train', 'bus', 'car'][n % 3]}/{n}.png")).notes) == 1


@pytest.mark.parametrize(
    ("labels", "phrase"),
    [
        (["rust", "scab", "rust|scab"], "'rust|scab' looks like a list"),
        (["7.31087E+12", "7.31088E+12", "5"], "a spreadsheet has rounded"),
        (["dog", "hot dog", "1E5"], None),
    ],
)
def test_labels_that_are_lists_or_rounded_numbers_are_remarked_on(labels, phrase):
    dataset = read([(numbered.photo(n), labels[n % 3]) for n in LABELS])
    assert phrase in notes_of(dataset) if phrase else len(dataset.notes) == 1


@pytest.mark.parametrize(("labels", "noted"), [((0, 1), True), (("n0123", "class_2"), True), (("ox", "dog2"), False)])
def test_zero_shot_says_when_its_labels_are_numbers(labels, noted):
    gallery = photo_gallery(read([(numbered.photo(n), labels[n % 2]) for n in range(4)]), size=4, seed=0)
    assert ("2 of 2 labels are numbers" in " ".join(ZeroShot("a {}").notes(gallery))) == noted
