"""The user's photos and pairs."""

import os

import pytest
from PIL import Image

from latent_probes import ProbeError, evaluate
from latent_probes.stimuli.albums import read_album
from latent_probes.stimuli.copies import Copies
from latent_probes.stimuli.digests import Digests
from latent_probes.stimuli.episodes import cut_episodes
from latent_probes.stimuli.galleries import photo_gallery
from latent_probes.stimuli.pairs import pair_grids
from support import photos, toys
from support.project import changes, toy


def episodes(source, count=24, seed=0):
    return cut_episodes(read_album(source), count=count, seed=seed).trials


def paths(trials):
    return [[photo.path for photo in trial.stimuli] for trial in trials]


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
    assert paths(episodes(tmp_path / "photos.csv")) == paths(episodes(tmp_path)) != []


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
        episodes(tmp_path / "photos.csv")


def test_a_group_is_never_its_own_neighbour_nor_in_two_trials(tmp_path):
    """Each patient's two photos are all but equal, and the labels mean nothing."""
    rows = ["path,label,patient"]
    for patient in range(96):
        for shot, gain in enumerate([1, 0.99]):
            photos.photo(tmp_path / f"{patient}-{shot}.png", patient, gain=gain)
            rows.append(f"{patient}-{shot}.png,{'ab'[patient % 2]},{patient}")
    (tmp_path / "photos.csv").write_text("\n".join(rows))
    groups = [group for episode in episodes(tmp_path / "photos.csv") for group in episode.groups]
    assert len(groups) == len(set(groups)) == 96
    (result,) = evaluate(toys.thumbnails(), probes=["photos.by_class"], photos=tmp_path / "photos.csv").results
    assert result.verdict == "fail"


@pytest.mark.parametrize(("name", "phrase"), [("bad.png", "cannot be read"), ("scan.dcm", "Not an image format")])
def test_an_unreadable_file_is_named_and_stray_ones_are_passed_over(tmp_path, name, phrase):
    photos.classes(tmp_path)
    before = paths(episodes(tmp_path))
    for stray in (".DS_Store", "Thumbs.db", "._secret0.png", "notes.txt"):
        (tmp_path / "red" / stray).write_text("x")
    assert paths(episodes(tmp_path)) == before
    (tmp_path / "red" / name).write_text("x")
    with pytest.raises(ProbeError, match=phrase) as caught:
        episodes(tmp_path)
    assert name in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("labels", [("café", "thé", "Größe"), ("œuf", "€", "Île"), ("é", "è", "e"), ("ÿ", "Ø", "‘ß’")])
def test_accented_labels_are_read_in_each_encoding(tmp_path, table, encoding, labels):
    for tint, label in zip(photos.TINTS, labels, strict=True):
        table = table.replace(f",{tint}", f",{label}")
    (tmp_path / "photos.csv").write_bytes(table.encode(encoding))
    assert set(episodes(tmp_path / "photos.csv")[0].labels) == set(labels)


def test_paths_in_another_case_list_each_folder_once(tmp_path, table, monkeypatch):
    (tmp_path / "photos.csv").write_text(table.upper())
    listings, real = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listings.append(folder) or real(folder))
    assert len(episodes(tmp_path / "photos.csv")) == 3
    assert len(listings) == len(set(listings)) == 4


def test_100_000_photos_are_sampled_without_reading_them_all(tmp_path, monkeypatch):
    """The files are links to a few, so each is given a digest of its own in place of being read."""
    for label in range(4):
        first = photos.photo(tmp_path / f"{label}/0.png", label)
        for i in range(1, 25_000):
            os.link(first, f"{first.parent}/{i}.png")
    read = set()

    def identities(self, photos):
        read.update(photo.path for photo in photos)
        return {photo: str(photo.path) for photo in photos}

    monkeypatch.setattr(Copies, "identities", identities)
    monkeypatch.setattr(Digests, "of", lambda self, photo: str(hash(photo)))
    monkeypatch.setattr(Image, "open", lambda path: pytest.fail(f"{path} was opened"))
    album = read_album(tmp_path)
    sample = {path for trial in paths(cut_episodes(album, count=5, seed=0).trials) for path in trial}
    assert read == sample and len(sample) == 40
    assert not sample & {path for trial in paths(cut_episodes(album, count=5, seed=1).trials) for path in trial}
    read.clear()
    assert {entry.photo.path for entry in photo_gallery(album, size=100, seed=0).photos} == read and len(read) == 100


def test_pairs_come_from_one_folder_or_two_or_a_csv(tmp_path):
    root = photos.pairs(tmp_path / "pairs")
    (root / "pairs.csv").write_text(
        "After;Before\n" + "".join(f"after\\secret{i}.png;before\\secret{i}.png\n" for i in range(8))
    )
    sources = [root, type(root)(f"{root / 'before'},{root / 'after'}"), root / "pairs.csv"]
    first, *others = (paths(pair_grids(source, count=24, seed=0)) for source in sources)
    assert len(first) == 4 and others == [first, first]
    (root / "after/secret3.png").unlink()
    with pytest.raises(ProbeError, match=r"No partner.*before/secret3\.png"):
        pair_grids(root, count=24, seed=0)


def test_each_own_data_probe_has_a_toy_that_passes_and_one_that_fails(tmp_path):
    photos.classes(tmp_path / "photos", 24), photos.pairs(tmp_path / "pairs", 24)
    data = {"photos": tmp_path / "photos", "pairs": {"dim": tmp_path / "pairs"}}
    probes = ["photos.by_class", "dim.transfer", "dim.invariance"]
    able, unable = (evaluate(model(), probes=probes, **data) for model in (toys.thumbnails, toys.noise))
    assert [result.verdict for result in able.results] == ["pass"] * 3
    assert "pass" not in [result.verdict for result in unable.results]
    assert unable.get("photos.by_class").verdict == unable.get("dim.transfer").verdict == "fail"
    assert able.get("photos.by_class").by_class.keys() == photos.TINTS.keys()


OWN = ["-m", "photos or pairs", "--probe-photos=photos", "--probe-pairs=dim=pairs", toy("thumbnails")]


@pytest.fixture
def project(project):
    photos.classes(project.path / "photos", 24), photos.pairs(project.path / "pairs", 24)
    return project


def test_pixels_and_file_names_enter_a_report_only_on_request(project):
    project.run(*OWN, "--junitxml=probe-report/junit.xml").expect(0, "photos.retrieval", "dim.transfer")
    assert "secret" not in project.report_text() and project.results()["pictures"] == {}
    project.run(*OWN, "--probe-show-photos").expect(0)
    assert "secret" in project.report_text() and project.results()["pictures"]


def test_own_data_is_gated_and_other_data_is_refused(project):
    project.run(*OWN).expect(0)
    project.cli("accept", "probe-report/results.json", "base.json").expect(0)
    project.run(*OWN[:-1], toy("noise"), "--probe-baseline=base.json").expect(1)
    assert list(changes(project.results()).values()) == ["regressed"] * 4
    for number in range(12):
        photos.photo(project.path / f"pairs/after/secret{number}.png", 99 + number)
    project.run(*OWN, "--probe-baseline=base.json").expect(1, "are missing, edited or relabelled")


def test_bad_data_stops_the_run_before_any_model(project):
    (project.path / "pairs/after/secret0.png").write_text("x")
    project.run(*OWN).expect(4, "secret0.png cannot be read as an image")
