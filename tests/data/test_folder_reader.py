"""Photos in folders: class folders, label tables, and the files that are passed over."""

import json
import os
import sys

import pandas as pd
import pytest
from PIL import Image

from latent_probes import ProbeError, evaluate
from latent_probes.data.gallery import photo_gallery
from latent_probes.data.reading import read_dataset
from latent_probes.stimuli import images
from support import photos, toys
from support.layouts import (
    LABELS,
    SPLIT,
    by_number,
    episodes_of,
    fill,
    notes_of,
    paths,
    query_and_gallery_numbers,
    read,
    save,
    split,
    write,
)
from support.needs import lacking


def test_nested_folders_are_remarked_on_and_read_by_leaf_or_from_their_list_file(tmp_path):
    def place(n):
        return f"{split(n)}/{['Pets/Indoor', 'Pets', 'Wild'][n % 3]}/{LABELS[n]}/secret{n}.png"

    save(tmp_path, place), save(tmp_path / "icons", "{}.png".format, [99])
    listing = write(tmp_path / "all.txt", (f"{place(n)}, {n % 3}, 0" for n in LABELS))
    (
        write(tmp_path / "notes.txt", ["Taken in May."]),
        write(tmp_path / "train/Wild/owl/secret5.txt", ["secret5 secret8"]),
    )
    top, leaf = read(tmp_path), read(tmp_path, classes="leaf")
    assert "12 photos in 2 classes ('Pets', 'Wild') and no groups: 3 queries and a gallery of 9" in notes_of(top)
    assert "--probe-classes leaf" in notes_of(top) and "are not used: all.txt." in notes_of(top)
    assert "secret" not in notes_of(top) and "owl" not in notes_of(top)
    assert by_number(leaf.records) == LABELS and query_and_gallery_numbers(leaf) == SPLIT
    with pytest.raises(ProbeError, match=r"no header row.*--probe-column path=1"):
        read(listing)
    assert by_number(read(listing, column={"path": "1", "label": "2"}).records) == {n: str(n % 3) for n in LABELS}
    assert by_number(read(listing, column={"path": "1"}, classes="leaf").records) == LABELS


def test_leaf_folders_of_one_name_are_one_class_and_the_run_says_so(tmp_path):
    dataset = read(save(tmp_path, lambda n: f"site{n % 2}/{LABELS[n]}/{n}.png"), classes="leaf")
    assert by_number(dataset.records) == LABELS and "one name are one class" in notes_of(dataset)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_the_metadata_of_each_split_wins_over_the_folders(tmp_path, suffix):
    save(tmp_path, lambda n: f"{split(n)}/batch{n % 2}/{n}.png", range(13))
    for name in ("train", "test"):
        rows = [{"file_name": f"batch{n % 2}/{n}.png", "label": LABELS[n]} for n in LABELS if split(n) == name]
        frame, file = pd.DataFrame(rows), tmp_path / name / f"metadata.{suffix}"
        if suffix == "jsonl":
            write(file, map(json.dumps, rows))
        else:
            getattr(frame, f"to_{suffix}")(file, index=False)
    dataset = read(tmp_path)
    assert by_number(dataset.records) == LABELS and query_and_gallery_numbers(dataset) == SPLIT
    assert f"'label' of metadata.{suffix}" in notes_of(dataset) and "1 image(s) in the folder have no row" in notes_of(
        dataset
    )
    assert {record.label for record in read(tmp_path, classes="top").records} == {"batch0", "batch1"}


@pytest.mark.parametrize("heading", ["text", "label", "patient"])
def test_metadata_that_agrees_with_the_folders_leaves_their_keys_and_names(tmp_path, heading):
    before = read(save(tmp_path, lambda n: f"{LABELS[n]}/{n}.png"))
    write(tmp_path / "metadata.csv", [f"file_name,{heading}", *(f"{LABELS[n]}/{n}.png,{n % 3}" for n in LABELS)])
    after = read(tmp_path)
    assert by_number(after.records) == LABELS and by_number(after.records, "key") == by_number(before.records, "key")
    assert ("3 groups" in notes_of(after)) == (heading == "patient") and ("gives no labels" in notes_of(after)) == (
        heading == "text"
    )


def test_a_folders_name_is_taken_as_it_is(tmp_path):
    labels = ["NA", "Cat", "cat"]
    dataset = read(save(tmp_path, lambda n: f"{labels[n % 3]}/{n}.png"))
    assert by_number(dataset.records) == {n: labels[n % 3] for n in LABELS}
    assert [(record.key, record.row, record.group) for record in dataset.records[:2]] == [
        ("Cat/1.png", "Cat photo 1", "Cat/1.png"),
        ("Cat/10.png", "Cat photo 2", "Cat/10.png"),
    ]


def test_a_label_table_above_the_folder_is_named(tmp_path):
    save(tmp_path, lambda n: f"images/batch{n % 2}/{n}.png"), write(tmp_path / "metadata.csv", ["file_name,label"])
    assert "The folder above has metadata.csv" in notes_of(read(tmp_path / "images"))


def test_an_unreadable_folder_or_a_dead_link_is_named(tmp_path, monkeypatch):
    fill(tmp_path, a=2, b=2, b__locked=2)
    (tmp_path / "a/loop").symlink_to(tmp_path / "a")
    assert len(read_dataset(tmp_path).records) == 6
    (tmp_path / "c").symlink_to(tmp_path / "unmounted")
    with pytest.raises(ProbeError, match=r"Cannot read .*/c \(No such file"):
        read_dataset(tmp_path)
    (tmp_path / "c").unlink()

    def scandir(folder, real=os.scandir):
        if folder.name == "locked":  # a mode of 000 would not stop root
            raise PermissionError(13, "Permission denied")
        return real(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(ProbeError, match=r"Cannot read .*b/locked \(Permission denied"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(("name", "phrase"), [("bad.png", "cannot be read"), ("scan.dcm", "Not an image format")])
def test_an_unreadable_file_is_named_and_stray_ones_are_passed_over(tmp_path, name, phrase):
    photos.classes(tmp_path)
    before = paths(episodes_of(tmp_path).trials)
    for stray in (".DS_Store", "Thumbs.db", "._secret0.png", "notes.txt"):
        (tmp_path / "red" / stray).write_text("x")
    assert paths(episodes_of(tmp_path).trials) == before
    (tmp_path / "red" / name).write_text("x")
    with pytest.raises(ProbeError, match=phrase) as caught:
        episodes_of(tmp_path)
    assert name in str(caught.value)


def test_a_phones_folder(tmp_path):
    try:
        import pillow_heif
    except ImportError:
        lacking("pillow-heif is not installed")
    for label, tint in photos.TINTS.items():
        for name in ("IMG_0001.MOV", "IMG_0001.AAE", "IMG_0002.mp4"):
            write(tmp_path / label / name, ["x"])
        for name in ("IMG_0001.HEIC", "IMG_E0001.HEIC"):
            pillow_heif.from_pillow(Image.new("RGB", (64, 32), tint)).save(tmp_path / label / name)
    dataset = read(tmp_path)
    for record in dataset.records:
        assert record.photo.draw().getpixel((9, 9)) == pytest.approx(photos.TINTS[record.label], abs=8)
    assert "6 video(s), 3 edit file(s)" in notes_of(dataset) and "3 photo(s) are named like an edit" in notes_of(
        dataset
    )


def test_heic_without_its_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setattr(Image, "registered_extensions", dict)
    monkeypatch.setattr(images, "image_suffixes", images.image_suffixes.__wrapped__)
    with pytest.raises(ProbeError, match="pip install pillow-heif"):
        photo_gallery(read(write(tmp_path / "IMG_0001.HEIC", ["x"]).parent), seed=0)


@pytest.mark.parametrize("report", ["out", "red/out", "red", "."])
@pytest.mark.parametrize("record", [".latent-probes.json", "results.json"])
def test_a_report_or_the_cache_among_the_photos_is_not_read(tmp_path, report, record):
    photos.classes(tmp_path, 3)
    results = evaluate(toys.thumbnails(), photos=tmp_path, probes=["photos.retrieval"], cache=tmp_path / "vectors")
    photos.photo(tmp_path / report / "figures/matrix.png", 99)
    (tmp_path / "probe-report").mkdir()
    (tmp_path / report / record).write_text('{\n "schema": 1,\n "tool": "latent-probes"}')
    assert len(read_dataset(tmp_path).records) == results.results[0].gallery.photos == 9
