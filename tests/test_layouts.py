"""Photos as data sets and phones keep them. Each photo spells out its number, so a wrong label or file shows."""

import io
import json
import sys

import pandas as pd
import pytest
from PIL import Image

from latent_probes import ProbeError, evaluate
from latent_probes.cli import main
from latent_probes.measures.zero_shot import ZeroShot
from latent_probes.stimuli import images, parquet
from latent_probes.stimuli.albums import Layout, read_album
from latent_probes.stimuli.episodes import cut_episodes
from latent_probes.stimuli.galleries import photo_gallery
from latent_probes.stimuli.pairs import pair_grids
from support import numbered, photos
from support.needs import lacking
from support.project import toy

NAMES = ["cat", "dog", "owl"]
LABELS = {number: NAMES[number % 3] for number in range(12)}


def save(root, place, numbers=LABELS):
    for number in numbers:
        (file := root / place(number)).parent.mkdir(parents=True, exist_ok=True)
        numbered.photo(number).save(file)
    return root


def write(file, lines):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(f"{line}\n" for line in lines))
    return file


def encoded(number):
    numbered.photo(number).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def read(source, by=(), **layout):
    return read_album(source, by, Layout(**layout))


def by_number(entries, field="label"):
    return {entry.photo.draw().getpixel((0, 0))[1]: getattr(entry, field) for entry in entries}


def sides(album):
    sample = photo_gallery(album, size=1000, seed=0)
    return set(by_number(sample.queries)), set(by_number(sample.photos))


def said(album):
    return " ".join(album.notes)


def split(number):
    return "test" if number < 3 else "train"


SPLIT = ({0, 1, 2}, set(range(3, 12)))


@pytest.fixture
def datasets():
    try:
        import datasets
    except ImportError:
        lacking("datasets is not installed")
    return datasets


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
    assert "12 photos in 2 classes ('Pets', 'Wild') and no groups: 3 queries and a gallery of 9" in said(top)
    assert "--probe-classes leaf" in said(top) and "are not used: all.txt." in said(top)
    assert "secret" not in said(top) and "owl" not in said(top)
    assert by_number(leaf.entries) == LABELS and sides(leaf) == SPLIT
    with pytest.raises(ProbeError, match=r"no header row.*--probe-column path=1"):
        read(listing)
    assert by_number(read(listing, column={"path": "1", "label": "2"}).entries) == {n: str(n % 3) for n in LABELS}
    assert by_number(read(listing, column={"path": "1"}, classes="leaf").entries) == LABELS


def test_leaf_folders_of_one_name_are_one_class_and_the_run_says_so(tmp_path):
    album = read(save(tmp_path, lambda n: f"site{n % 2}/{LABELS[n]}/{n}.png"), classes="leaf")
    assert by_number(album.entries) == LABELS and "one name are one class" in said(album)


def test_a_spaced_list_under_a_count_names_its_headings_and_its_root(tmp_path):
    save(tmp_path / "Img", "img/{}.png".format)
    rows = [f"{f'img/{n}.png':<30} {LABELS[n]} {'query' if n < 3 else 'gallery'}" for n in LABELS]
    file = write(tmp_path / "Eval/list.txt", [12, "image_name  item_id  evaluation_status", *rows])
    column = {"label": "item_id", "split": "evaluation_status"}
    with pytest.raises(ProbeError, match=r"line 3: img/0.png does not exist.*It is in .*Img.*--probe-image-root"):
        read(file, column=column)
    with pytest.raises(ProbeError, match=r"--probe-column label=HEADING, choose from: image_name, item_id, eval"):
        read(file, column={"label": "item"})
    album = read(file, column=column, image_root=tmp_path / "Img")
    assert by_number(album.entries) == LABELS and sides(album) == SPLIT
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
    assert by_number(read(file, column={"path": "scan", "label": "finding"}).entries) == LABELS


def test_an_id_finds_its_one_file(tmp_path):
    save(tmp_path, lambda n: f"train/1.2.{n}.{'png' if n % 2 else 'BMP'}")
    write(tmp_path / "train/1.2.0.json", ["{}"])
    file = write(tmp_path / "train.csv", ["id,label", *(f"1.2.{n},{LABELS[n]}" for n in LABELS)])
    assert by_number(read(file).entries) == LABELS and "found in subfolders" in said(read(file))
    save(tmp_path, "test/1.2.{}.png".format, [3])
    with pytest.raises(ProbeError, match=r"line 5: 1.2.3 could be any of .*test.*train.*--probe-image-root"):
        read(file)
    assert by_number(read(file, image_root=tmp_path / "train").entries) == LABELS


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
    album = read(tmp_path)
    assert by_number(album.entries) == LABELS and sides(album) == SPLIT
    assert f"'label' of metadata.{suffix}" in said(album) and "1 image(s) in the folder have no row" in said(album)
    assert {entry.label for entry in read(tmp_path, classes="top").entries} == {"batch0", "batch1"}


@pytest.mark.parametrize("heading", ["text", "label", "patient"])
def test_metadata_that_agrees_with_the_folders_leaves_their_keys_and_names(tmp_path, heading):
    before = read(save(tmp_path, lambda n: f"{LABELS[n]}/{n}.png"))
    write(tmp_path / "metadata.csv", [f"file_name,{heading}", *(f"{LABELS[n]}/{n}.png,{n % 3}" for n in LABELS)])
    after = read(tmp_path)
    assert by_number(after.entries) == LABELS and by_number(after.entries, "key") == by_number(before.entries, "key")
    assert ("3 groups" in said(after)) == (heading == "patient") and ("is not used" in said(after)) == (
        heading == "text"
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
    assert sides(read(pd.DataFrame(rows))) == expected


def test_whole_numbers_are_one_label_and_what_is_missing_is_reported(tmp_path):
    save(tmp_path, "{}.png".format)
    labels = ["1", "1.0", "1.1", "1.10", "01", "NA", "None", "None", "1", "1", "1", "1"]
    groups = ["7", "7.0", "NA", "#REF!", "\N{FULLWIDTH DIGIT SEVEN}", *"bcdefgh"]
    album = read(write(tmp_path / "t.csv", ["path,label,group", *(f"{n}.png,{labels[n]},{groups[n]}" for n in LABELS)]))
    assert {entry.label for entry in album.entries} == {"1", "1.1", "1.10", "01"}
    found = by_number(album.entries, "group")
    assert 5 not in found and found[0] == found[1] == found[4] and len(set(found.values())) == 7
    for phrase in ("left out: line 7", "group of their own: line 4, line 5", "(None) are left out: line 8"):
        assert phrase in said(album)
    with pytest.raises(ProbeError, match="Item 1 of the photos has no group"):
        read(pd.DataFrame({"image": [encoded(0), encoded(1)], "label": ["a", "b"], "group": [1, None]}))
    write(tmp_path / "pairs.csv", ["before,after,group", "0.png,1.png,NA", "2.png,3.png,NA"])
    with pytest.raises(ProbeError, match="line 2 has no group, only NA"):
        pair_grids(tmp_path / "pairs.csv", count=1, seed=0)


def test_hugging_faces_objects_and_shards_give_their_names_and_splits(tmp_path, datasets):
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=NAMES)})

    def part(numbers, label=lambda n: n % 3):
        cells = {"image": [{"bytes": encoded(n), "path": None} for n in numbers], "label": [*map(label, numbers)]}
        return datasets.Dataset.from_dict(cells, features=features)

    parts = {"train": part(range(3, 12)), "validation": part(range(3)), "test": part([20, 21], lambda n: -1)}
    for name, whole in parts.items():
        for shard in range(2):
            whole.shard(2, shard).to_parquet(tmp_path / f"data/{name}-0000{shard}-of-00002.parquet")
    for source in (datasets.DatasetDict(parts), tmp_path):
        album = read(source)
        assert by_number(album.entries) == LABELS and sides(album) == SPLIT
        assert "2 photo(s) whose label is missing" in said(album)
    shuffled = part(list(LABELS)).shuffle(seed=0)
    for source in (shuffled, shuffled.with_format("numpy"), shuffled.to_iterable_dataset()):
        assert by_number(read(source).entries) == LABELS


class Folder:
    """What torchvision's data sets have."""

    target_transform = None

    def __init__(self, classes, count):
        self.classes, self.targets, self.opened = classes, [n % len(classes) for n in range(count)], set()

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        self.opened.add(index)
        return numbered.photo(index), self.targets[index]


def test_class_names_replace_numbers_and_move_no_trial():
    names = ["crane", "Crane", "cat", "dog", "owl", "yak"]
    named = cut_episodes(read(folder := Folder(names, 600)), count=3, seed=0).trials
    assert len(folder.opened) < 40
    plain = cut_episodes(read(list(folder)), count=3, seed=0).trials
    pixels = [[[one.draw().tobytes() for one in trial.stimuli] for trial in side] for side in (named, plain)]
    assert pixels[0] == pixels[1]
    assert {label for trial in named for label in trial.labels} == {"crane (0)", "Crane (1)", *names[2:]}


@pytest.mark.parametrize(("labels", "noted"), [((0, 1), True), (("n0123", "class_2"), True), (("ox", "dog2"), False)])
def test_zero_shot_says_when_its_labels_are_numbers(labels, noted):
    gallery = photo_gallery(read([(numbered.photo(n), labels[n % 2]) for n in range(4)]), size=4, seed=0)
    assert ("2 of 2 labels are numbers" in " ".join(ZeroShot("a {}").notes(gallery))) == noted


def test_of_a_parquet_file_only_the_sample_is_fetched_in_one_pass(tmp_path, monkeypatch):
    frame = pd.DataFrame({"jpg": map(encoded, range(240)), "file": "x.png", "label": [*LABELS.values()] * 20})
    frame.to_parquet(file := tmp_path / "photos.parquet")
    album, decoded, passes = read(file), set(), []
    monkeypatch.setattr(Image, "open", lambda file, real=Image.open: decoded.add(file.getvalue()) or real(file))
    monkeypatch.setattr(parquet, "_opened", lambda path, real=parquet._opened: passes.append(path) or real(path))
    assert len(photo_gallery(album, size=20, seed=0).photos) == len(decoded) == 20 and len(passes) == 1
    assert by_number(album.entries) == dict(enumerate(frame.label)) and len(passes) < 12


def test_a_damaged_parquet_file_or_image_or_line_is_named(tmp_path):
    pd.DataFrame({"image": [encoded(0), b"junk"], "label": ["a", "b"]}).to_parquet(file := tmp_path / "t.parquet")
    with pytest.raises(ProbeError, match=r"t\.parquet, item 1 cannot be read as an image"):
        sides(read(file))
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ProbeError, match="cannot be read as Parquet"):
        read(file)
    with pytest.raises(ProbeError, match="line 3 is not JSON"):
        read(write(tmp_path / "t.jsonl", ['{"path": "a"}', "", '{"path": ']))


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
    album = read(tmp_path)
    for entry in album.entries:
        assert entry.photo.draw().getpixel((9, 9)) == pytest.approx(photos.TINTS[entry.label], abs=8)
    assert "6 video(s), 3 edit file(s)" in said(album) and "3 photo(s) are named like an edit" in said(album)


def test_heic_without_its_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setattr(Image, "registered_extensions", dict)
    monkeypatch.setattr(images, "_image_suffixes", images._image_suffixes.__wrapped__)
    with pytest.raises(ProbeError, match="pip install pillow-heif"):
        photo_gallery(read(write(tmp_path / "IMG_0001.HEIC", ["x"]).parent), seed=0)


def test_the_command_shows_small_classes_copies_and_files_passed_over(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(save(tmp_path, lambda n: f"all/{LABELS[n]}/{n}.png", range(11)))
    save(tmp_path, "all/cat/again{}.bmp".format, [0]), write(tmp_path / "all/cat/0.mov", ["x"])
    assert main(["photos", "."]) == 2 and "--probe-classes leaf" in capsys.readouterr().err
    assert main(["photos", ".", "--probe-classes", "leaf"]) == 0
    shown = capsys.readouterr().out
    for phrase in (
        "12 photos in 3 classes",
        "classes: 'owl' (3)",
        "all/cat/0.png, all/cat/again0.bmp",
        "all/cat/0.mov",
    ):
        assert phrase in shown


def test_evaluate_says_what_it_read_before_it_asks_the_model(tmp_path, capsys):
    heard = []

    def model(images):
        heard.append(capsys.readouterr().err)
        return [[1, *image.getpixel((0, 0)), hash(image.tobytes()) % 99] for image in images]

    results = evaluate(model, probes=["photos.by_class"], photos=save(tmp_path, lambda n: f"{LABELS[n]}/{n}.png"))
    assert heard[0].startswith("Read 12 photos in 3 classes") and results.data_notes[0] in heard[0]


@pytest.mark.parametrize("workers", [[], ["-n2"]])
def test_a_run_says_it_once_before_its_tests_and_in_its_report(project, workers):
    photos.classes(project.path / "photos/all")
    write(project.path / "photos/clip.mov", ["x"])
    given = ["-k", "photos.retrieval", "--probe-photos=photos", "--probe-classes=leaf", toy("thumbnails")]
    output = project.run(*given, *workers).expect(0).output
    assert output.partition("[100%]")[0].count(line := "Read 18 photos in 3 classes") == 1
    assert output.rindex(line) < output.rindex("Passed over: 1 video(s).")
    assert line in project.report_text() and "secret" not in project.report_text()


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
    assert phrase in said(read(save(tmp_path / "odd", place)))
    assert len(read(save(tmp_path / "plain", lambda n: f"{['train', 'bus', 'car'][n % 3]}/{n}.png")).notes) == 1


def test_splits_that_each_have_a_folder_around_them_are_found_by_leaf(tmp_path):
    save(tmp_path, lambda n: f"seg_{split(n)}/seg_{split(n)}/{LABELS[n]}/{n}.png")
    album = read(save(tmp_path, "new/new/{}.png".format, [50]), classes="leaf")
    assert by_number(album.entries) == LABELS and sides(album) == SPLIT and "one name" not in said(album)


@pytest.mark.parametrize(("heading", "cell"), [("subset", split), ("is_train", lambda n: int(n > 2))])
def test_a_split_under_another_heading_is_named_and_can_be_used(tmp_path, heading, cell):
    rows = [f"path,label,flag,{heading}", *(f"{n}.png,{LABELS[n]},{n % 2},{cell(n)}" for n in LABELS)]
    file = write(save(tmp_path, "{}.png".format) / "t.csv", rows)
    assert f"{heading!r} looks like a split" in said(read(file))
    album = read(file, column={"split": heading})
    assert sides(album) == SPLIT and "looks like" not in said(album)


@pytest.mark.parametrize(
    ("labels", "phrase"),
    [
        (["rust", "scab", "rust|scab"], "'rust|scab' looks like a list"),
        (["7.31087E+12", "7.31088E+12", "5"], "a spreadsheet has rounded"),
        (["dog", "hot dog", "1E5"], None),
    ],
)
def test_labels_that_are_lists_or_rounded_numbers_are_remarked_on(labels, phrase):
    album = read([(numbered.photo(n), labels[n % 3]) for n in LABELS])
    assert phrase in said(album) if phrase else len(album.notes) == 1


def test_an_id_that_only_counts_the_rows_is_not_taken_for_the_file(tmp_path):
    save(tmp_path, "{}.png".format, range(13))
    file = write(tmp_path / "t.csv", ["id,fname,species", *(f"{n + 1},{n}.png,{LABELS[n]}" for n in LABELS)])
    assert by_number(read(file, column={"label": "species"}).entries) == LABELS
    write(file, ["id,label", *(f"{n},{LABELS[n]}" for n in LABELS)])
    assert "by its name in the column 'id'" in said(read(file))


@pytest.mark.parametrize(("suffix", "quoted"), [("", [3]), (".png", [3, 6])])
def test_a_stray_quote_does_not_swallow_rows(tmp_path, suffix, quoted):
    rows = [f"{n}{suffix}," + '"' * (n in quoted) + LABELS[n] for n in LABELS]
    with pytest.raises(ProbeError, match="line 5 opens a quote"):
        read(write(save(tmp_path, "{}.png".format) / "t.csv", ["path,label", *rows]))
    rows = [f'{n}{suffix},{LABELS[n]},"two, and\nthree"' for n in LABELS]
    assert by_number(read(write(tmp_path / "t.csv", ["path,label,caption", *rows])).entries) == LABELS


def test_a_shards_split_may_follow_a_number_in_its_name(tmp_path):
    for name, numbers in zip(("test", "train"), SPLIT, strict=True):
        frame = pd.DataFrame([{"image": encoded(n), "label": LABELS[n]} for n in numbers])
        frame.to_parquet(tmp_path / f"pets-10-{name}.parquet")
    assert sides(read(tmp_path)) == SPLIT


def test_a_label_table_above_the_folder_is_named(tmp_path):
    save(tmp_path, lambda n: f"images/batch{n % 2}/{n}.png"), write(tmp_path / "metadata.csv", ["file_name,label"])
    assert "The folder above has metadata.csv" in said(read(tmp_path / "images"))
