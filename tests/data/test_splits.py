"""Splits, from the names of folders and files and from columns."""

import pandas as pd
import pytest

from latent_probes import ProbeError
from latent_probes.common.photo_rules import PhotoRules
from latent_probes.data.reading import read_dataset
from support import photos
from support.layouts import (
    LABELS,
    SPLIT,
    by_number,
    encoded,
    episodes_of,
    fill,
    gallery_of,
    notes_of,
    query_and_gallery_numbers,
    read,
    save,
    split,
    write,
)


@pytest.mark.parametrize(
    ("gallery_split", "query_split"),
    [("train", "val"), ("Training", "Testing"), ("seg_train", "seg_test"), ("gallery", "query"), ("index", "queries")],
)
def test_split_folders_are_not_classes(tmp_path, gallery_split, query_split):
    fill(
        tmp_path,
        **{f"{gallery_split}__cat": 4, f"{gallery_split}__dog": 4, f"{query_split}__cat": 2, f"{query_split}__Dog": 2},
    )
    sample = gallery_of(tmp_path)
    assert [record.split for record in sample.photos + sample.queries] == [gallery_split] * 8 + [query_split] * 4
    assert {label.lower() for trial in episodes_of(tmp_path).trials for label in trial.labels} == {"cat", "dog"}
    assert gallery_split in notes_of(sample) and query_split in notes_of(sample)


@pytest.mark.parametrize("classes", [("train", "bus"), ("train", "gallery", "bus"), ("test_positive", "test_negative")])
def test_a_class_may_have_a_splits_name(tmp_path, classes):
    assert {record.label for record in gallery_of(fill(tmp_path, **dict.fromkeys(classes, 2))).queries} == set(classes)


def test_held_out_classes_search_themselves_and_training_photos_stay_out_of_a_named_gallery(tmp_path):
    unseen = gallery_of(fill(tmp_path / "a", train__a=2, train__b=2, test__c=2, test__d=2))
    assert {record.label for record in unseen.photos} == {"c", "d"} and len(unseen.queries) == 4
    three = gallery_of(fill(tmp_path / "b", train__a=3, gallery__a=1, gallery__b=1, query__a=1))
    assert (len(three.photos), len(three.queries)) == (2, 1) and "3 photo(s) of other splits" in notes_of(three)


@pytest.mark.parametrize("folder", ["val/images", "val"])
def test_a_split_without_class_folders_is_never_a_class(tmp_path, folder):
    photos.classes(tmp_path / "train", 3)
    for number in range(4):
        photos.photo(tmp_path / f"{folder}/val_{number}.png", 100 + number)
    dataset = read_dataset(tmp_path)
    assert {record.label for record in dataset.records} == set(photos.TINTS)
    assert "The photos in val are in no class folders" in " ".join(dataset.notes)
    (tmp_path / "val/val_annotations.txt").write_text("".join(f"val_{n}.png\tred\t0\t0\n" for n in range(4)))
    with pytest.raises(ProbeError, match=r"val_annotations\.txt"):
        read_dataset(tmp_path)


def test_splits_that_each_have_a_folder_around_them_are_found_by_leaf(tmp_path):
    save(tmp_path, lambda n: f"seg_{split(n)}/seg_{split(n)}/{LABELS[n]}/{n}.png")
    dataset = read(save(tmp_path, "new/new/{}.png".format, [50]), classes="leaf")
    assert (
        by_number(dataset.records) == LABELS
        and query_and_gallery_numbers(dataset) == SPLIT
        and "one name" not in notes_of(dataset)
    )


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (lambda n: {"is_query": n < 3, "is_gallery": n >= 3}, SPLIT),
        (lambda n: {"is_query": float(n < 3)}, SPLIT),
        (lambda n: {"is_query": n < 3, "is_gallery": True}, ({0, 1, 2}, set(LABELS))),
        (lambda n: {"is_query": n < 6 or None, "is_gallery": n < 6 or None}, (set(range(6)), set(range(6)))),
    ],
)
def test_is_query_and_is_gallery_are_applied(flags, expected):
    rows = [{"image": encoded(n), "label": LABELS[n], "split": "validation", **flags(n)} for n in LABELS]
    assert query_and_gallery_numbers(read(pd.DataFrame(rows))) == expected


def table_with(folder, **columns):
    rows = [{"path": f"{n}.png", "label": LABELS[n]} | {key: cell(n) for key, cell in columns.items()} for n in LABELS]
    pd.DataFrame(rows).to_csv(file := save(folder, "{}.png".format) / "t.csv", index=False)
    return file


POOLED = (set(LABELS), set(LABELS))


@pytest.mark.parametrize("form", ["csv", "parquet", "memory", "folder"])
def test_the_one_column_that_names_splits_is_the_split(tmp_path, form):
    save(tmp_path, lambda n: f"{LABELS[n]}/{n}.png")
    frame = pd.DataFrame({"path": str(tmp_path / f"{LABELS[n]}/{n}.png"), "subset": split(n)} for n in LABELS)
    source = frame.assign(label=list(LABELS.values()), flag=[n % 2 for n in LABELS])
    if form == "folder":  # its table has no labels
        frame.to_csv((source := tmp_path) / "metadata.csv", index=False)
    elif form != "memory":
        getattr(source, f"to_{form}")(source := tmp_path / f"t.{form}", index=False)
    dataset = read(source)
    assert query_and_gallery_numbers(dataset) == SPLIT and "subset" not in dataset.spare_headings
    assert notes_of(dataset).count("splits are from the column 'subset'") == 1
    assert query_and_gallery_numbers(read(source, column={"split": "none"})) == POOLED
    assert query_and_gallery_numbers(read(source, rules=PhotoRules(version=2))) == POOLED


@pytest.mark.parametrize(
    "columns",
    [
        {"is_train": lambda n: int(n > 2)},
        {"fold_a": split, "fold_b": lambda n: split(11 - n)},
        {"subset": lambda n: split(n) if n < 11 else ""},
    ],
)
def test_a_column_that_may_be_the_split_is_refused_until_it_is_settled(tmp_path, columns):
    file, heading = table_with(tmp_path, **columns), next(iter(columns))
    with pytest.raises(ProbeError, match=f"--probe-column split={heading}.*--probe-column split=none"):
        read(file)
    assert query_and_gallery_numbers(read(file, column={"split": heading}))[0] == SPLIT[0]
    assert query_and_gallery_numbers(read(file, column={"split": "none"})) == POOLED


def test_slicing_by_the_column_of_splits_does_not_pool_them(tmp_path):
    assert query_and_gallery_numbers(read_dataset(table_with(tmp_path, usage=split), ["usage"])) == SPLIT


@pytest.mark.parametrize("names", [("train station", "test track"), ("probe A", "reference scanner")])
def test_a_value_that_only_contains_a_splits_name_is_no_split(tmp_path, names):
    assert query_and_gallery_numbers(read(table_with(tmp_path, place=lambda n: names[n % 2]))) == POOLED
    save(tmp_path / "nested", lambda n: f"{LABELS[n]}/{names[n % 2]}/{n}.png")
    assert query_and_gallery_numbers(read(tmp_path / "nested")) == POOLED


def test_ordinary_columns_are_not_taken_for_the_split(tmp_path):
    scenes = ["train", "test tube", "bus", "car", "van"]
    file = table_with(tmp_path, covid_test=lambda n: n % 2, scene=lambda n: scenes[n % 5], origin=lambda n: "train")
    assert query_and_gallery_numbers(read(file)) == POOLED


@pytest.mark.parametrize(
    ("place", "given"),
    [
        (lambda n: f"{LABELS[n]}/{split(n)}/{n}.png", ""),
        (lambda n: f"all/{split(n)}/{n}.png", "t.csv"),
    ],
)
def test_split_folders_at_any_depth_are_the_splits(tmp_path, place, given):
    write(save(tmp_path, place) / "t.csv", ["path,label", *(f"{place(n)},{LABELS[n]}" for n in LABELS)])
    dataset = read(tmp_path / given)
    assert query_and_gallery_numbers(dataset) == SPLIT and by_number(dataset.records) == LABELS
    assert query_and_gallery_numbers(read(tmp_path / given, column={"split": "none"})) == POOLED
    older = read(tmp_path / given, rules=PhotoRules(version=2))
    assert query_and_gallery_numbers(older) == POOLED and "are not read as splits" in notes_of(older)


@pytest.mark.parametrize("name", ["shop", ""])
def test_queries_search_the_rest_whatever_it_is_called(tmp_path, name):
    assert query_and_gallery_numbers(read(table_with(tmp_path, split=lambda n: "query" if n < 3 else name))) == SPLIT


def test_a_shards_split_may_follow_a_number_in_its_name(tmp_path):
    for name, numbers in zip(("test", "train"), SPLIT, strict=True):
        frame = pd.DataFrame([{"image": encoded(n), "label": LABELS[n]} for n in numbers])
        frame.to_parquet(tmp_path / f"pets-10-{name}.parquet")
    assert query_and_gallery_numbers(read(tmp_path)) == SPLIT
