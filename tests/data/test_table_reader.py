"""Photos that a CSV or a text file lists, as people save them."""

import os

import pandas as pd
import pytest

from latent_probes import ProbeError, evaluate
from latent_probes.data.pairs import pair_grids
from support import photos
from support.layouts import (
    LABELS,
    SPLIT,
    by_number,
    encoded,
    episodes_of,
    notes_of,
    paths,
    query_and_gallery_numbers,
    read,
    save,
    write,
)


@pytest.fixture
def table(tmp_path):
    return "path,label\n" + "".join(f"{path},{label}\n" for path, label in photos.classes(tmp_path))


SAVED_AS = {
    "clean": lambda text: text.encode(),
    "semicolons": lambda text: text.replace(",", ";").encode(),
    "tabs and UTF-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "upper case": lambda text: text.upper().encode(),
    "blank rows": lambda text: text.replace("\n", "\r\n\r\n,\r\n").encode(),
    "title row": lambda text: f"My photos, spring\n\n{text}".encode(),
    "Windows paths": lambda text: text.replace("/", "\\").encode(),
    "padding": lambda text: text.replace(",", " , ").encode(),
    "pipes": lambda text: text.replace(",", "|").encode(),
    "quoted": lambda text: "".join('"' + row.replace(",", '";"') + '"\n' for row in text.split()).encode(),
    "Excel's hint": lambda text: ("sep=;\n" + text.replace(",", ";")).encode(),
    "commas in other cells": lambda text: text.replace(",", ";").replace("\n", ";size, cm\n").encode(),
    "other order": lambda text: "\n".join([text.split()[0], *text.split()[:0:-1]]).encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_csv_as_people_save_it_gives_the_folders_trials(tmp_path, table, form):
    (tmp_path / "photos.csv").write_bytes(SAVED_AS[form](table))
    assert paths(episodes_of(tmp_path / "photos.csv").trials) == paths(episodes_of(tmp_path).trials) != []


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (lambda text: text.partition("\n")[2], "no header row with the columns path and label"),
        (lambda text: text + "red/gone.png,red\n", r"line 20: red/gone\.png does not exist"),
        (lambda text: text + "C:\\x\\a.png,red\n", "on a Windows drive"),
        (lambda text: text + "red/secret0.png,\n", "line 20 has no label"),
        (lambda text: text + "red/secret0.png,blue\n", "again with another label"),
        (lambda text: text + "red/secret0.png,red,more\n", "line 20 has more cells than the header"),
        (lambda text: text.replace("label", "label,Label"), "two columns headed 'label'"),
        (lambda text: "path,label\nred/secret0.png,a\nred/secret1.png,b", "only one photo or one group.*'a', 'b'"),
    ],
)
def test_a_bad_csv_is_named_with_its_cause(tmp_path, table, change, phrase):
    (tmp_path / "photos.csv").write_text(change(table))
    with pytest.raises(ProbeError, match=phrase):
        episodes_of(tmp_path / "photos.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("labels", [("café", "thé", "Größe"), ("œuf", "€", "Île"), ("é", "è", "e"), ("ÿ", "Ø", "‘ß’")])
def test_accented_labels_are_read_in_each_encoding(tmp_path, table, encoding, labels):
    for tint, label in zip(photos.TINTS, labels, strict=True):
        table = table.replace(f",{tint}", f",{label}")
    (tmp_path / "photos.csv").write_bytes(table.encode(encoding))
    assert set(episodes_of(tmp_path / "photos.csv").trials[0].labels) == set(labels)


def test_paths_in_another_case_list_each_folder_once(tmp_path, table, monkeypatch):
    (tmp_path / "photos.csv").write_text(table.upper())
    listings, real = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listings.append(folder) or real(folder))
    assert len(episodes_of(tmp_path / "photos.csv").trials) == 3
    assert len(listings) == len(set(listings)) == 4


@pytest.mark.parametrize(("suffix", "quoted"), [("", [3]), (".png", [3, 6])])
def test_a_stray_quote_does_not_swallow_rows(tmp_path, suffix, quoted):
    rows = [f"{n}{suffix}," + '"' * (n in quoted) + LABELS[n] for n in LABELS]
    with pytest.raises(ProbeError, match="line 5 opens a quote"):
        read(write(save(tmp_path, "{}.png".format) / "t.csv", ["path,label", *rows]))
    rows = [f'{n}{suffix},{LABELS[n]},"two, and\nthree"' for n in LABELS]
    assert by_number(read(write(tmp_path / "t.csv", ["path,label,caption", *rows])).records) == LABELS


def test_a_spaced_list_under_a_count_names_its_headings_and_its_root(tmp_path):
    save(tmp_path / "Img", "img/{}.png".format)
    rows = [f"{f'img/{n}.png':<30} {LABELS[n]} {'query' if n < 3 else 'gallery'}" for n in LABELS]
    file = write(tmp_path / "Eval/list.txt", [12, "image_name  item_id  evaluation_status", *rows])
    column = {"label": "item_id", "split": "evaluation_status"}
    with pytest.raises(ProbeError, match=r"line 3: img/0.png does not exist.*It is in .*Img.*--probe-image-root"):
        read(file, column=column)
    with pytest.raises(ProbeError, match=r"--probe-column label=HEADING, choose from: image_name, item_id, eval"):
        read(file, column={"label": "item"})
    dataset = read(file, column=column, image_root=tmp_path / "Img")
    assert by_number(dataset.records) == LABELS and query_and_gallery_numbers(dataset) == SPLIT
    write(file, ["path label site", "img/0.png Lyon"] * 2)
    with pytest.raises(ProbeError):
        read(file, image_root=tmp_path / "Img")


def test_a_table_with_no_usual_heading_is_refused_with_its_headings(tmp_path):
    save(tmp_path, "{}.png".format)
    file = write(tmp_path / "t.csv", ["scan,finding", *(f"{n}.png,{LABELS[n]}" for n in LABELS)])
    with pytest.raises(ProbeError, match=r"headings are scan, finding.*--probe-column path=HEADING"):
        read(file)
    with pytest.raises(ProbeError, match=r"no classes.*finding.*--probe-column label=HEADING"):
        evaluate("pixels", probes=["photos.retrieval"], photos=file, column="path=scan")
    assert by_number(read(file, column={"path": "scan", "label": "finding"}).records) == LABELS


def test_an_id_finds_its_one_file(tmp_path):
    save(tmp_path, lambda n: f"train/1.2.{n}.{'png' if n % 2 else 'BMP'}")
    write(tmp_path / "train/1.2.0.json", ["{}"])
    file = write(tmp_path / "train.csv", ["id,label", *(f"1.2.{n},{LABELS[n]}" for n in LABELS)])
    assert by_number(read(file).records) == LABELS and "found in subfolders" in notes_of(read(file))
    save(tmp_path, "test/1.2.{}.png".format, [3])
    with pytest.raises(ProbeError, match=r"line 5: 1.2.3 could be any of .*test.*train.*--probe-image-root"):
        read(file)
    assert by_number(read(file, image_root=tmp_path / "train").records) == LABELS


def test_an_id_that_only_counts_the_rows_is_not_taken_for_the_file(tmp_path):
    save(tmp_path, "{}.png".format, range(13))
    file = write(tmp_path / "t.csv", ["id,fname,species", *(f"{n + 1},{n}.png,{LABELS[n]}" for n in LABELS)])
    assert by_number(read(file, column={"label": "species"}).records) == LABELS
    write(file, ["id,label", *(f"{n},{LABELS[n]}" for n in LABELS)])
    assert "by its name in the column 'id'" in notes_of(read(file))


def test_whole_numbers_are_one_label_and_what_is_missing_is_reported(tmp_path):
    save(tmp_path, "{}.png".format)
    labels = ["1", "1.0", "1.1", "1.10", "01", "NA", "None", "None", "1", "1", "1", "1"]
    groups = ["7", "7.0", "NA", "#REF!", "\N{FULLWIDTH DIGIT SEVEN}", *"bcdefgh"]
    dataset = read(
        write(tmp_path / "t.csv", ["path,label,group", *(f"{n}.png,{labels[n]},{groups[n]}" for n in LABELS)])
    )
    assert {record.label for record in dataset.records} == {"1", "1.1", "1.10", "01"}
    found = by_number(dataset.records, "group")
    assert 5 not in found and found[0] == found[1] == found[4] and len(set(found.values())) == 7
    for phrase in ("left out: line 7", "group of their own: line 4, line 5", "(None) are left out: line 8"):
        assert phrase in notes_of(dataset)
    with pytest.raises(ProbeError, match="Item 1 of the photos has no group"):
        read(pd.DataFrame({"image": [encoded(0), encoded(1)], "label": ["a", "b"], "group": [1, None]}))
    write(tmp_path / "pairs.csv", ["before,after,group", "0.png,1.png,NA", "2.png,3.png,NA"])
    with pytest.raises(ProbeError, match="line 2 has no group, only NA"):
        pair_grids(tmp_path / "pairs.csv", count=1, seed=0)
