"""Photos that have no label, and what a run or `latent-probes photos` says that it read."""

import numpy as np
import pytest

from latent_probes import ProbeError, evaluate
from latent_probes.cli import main
from latent_probes.common.photo_rules import PhotoRules
from latent_probes.data.dataset import DatasetOptions
from latent_probes.data.pairs import pair_gallery, pair_grids
from latent_probes.data.reading import read_dataset
from support import numbered, photos
from support.layouts import (
    LABELS,
    save,
    write,
)
from support.numbered import clusters, looking_up
from support.project import toy

SEARCH = {"probes": ["photos.retrieval"], "cache": False}


@pytest.mark.parametrize(
    "word", [-1, "-1.0", None, "None", "unknown", "Unknown", float("nan"), "NA", "?", "-", "unlabeled"]
)
def test_photos_without_a_label_are_left_out(word):
    labels = np.arange(40) % 4
    rows = [(numbered.photo(i), word if i % 5 == 0 else f"c{label}") for i, label in enumerate(labels)]
    results = evaluate(looking_up(clusters(labels, 0.1)), photos=rows, **SEARCH)
    assert (results.results[0].score, results.results[0].gallery.photos) == (1, 32)
    assert "8 photo(s) whose label is missing" in " ".join(results.data_notes)


@pytest.mark.parametrize(
    ("labels", "kept", "classes"),
    [
        ([-1, 1], [], {"-1", "1"}),
        (["-1", "+1", "unknown", "NA"], [], {"-1", "+1"}),
        ([-1, 0, 1], [], {"0", "1"}),
        ([-1, 0, 1], [-1], {"-1", "0", "1"}),
        (["rock", "paper", "None", "unknown"], ["none"], {"rock", "paper", "None"}),
        (["whole", "missing", "?"], [], {"whole", "missing"}),
        (["-", "1+", "2+", "?"], [], {"-", "1+", "2+"}),
    ],
)
def test_such_a_label_may_be_a_class(labels, kept, classes):
    rows = [(numbered.photo(i), labels[i % len(labels)]) for i in range(12)]
    results = evaluate(looking_up(clusters(np.arange(12), 1)), photos=rows, keep_label=kept or None, **SEARCH)
    assert results.results[0].by_class.keys() == classes


@pytest.mark.parametrize("word", [-1, "None", "unknown", "?"])
def test_photos_without_a_group_are_not_one_group(word):
    labels, groups = np.arange(40) % 4, np.where(np.arange(40) < 24, np.arange(40) + 100, np.arange(40) % 8)
    vectors = clusters(labels, 2)
    rows = [(numbered.photo(i), labels[i], word if i < 24 else groups[i]) for i in range(40)]
    (result,) = evaluate(looking_up(vectors), photos=rows, **SEARCH).results
    hits, precisions = numbered.truth(vectors, labels, groups)
    assert [result.score, result.metrics["mean_average_precision"]] == pytest.approx([hits.mean(), precisions.mean()])
    assert precisions.mean() != pytest.approx(numbered.truth(vectors, labels, np.minimum(groups, 100))[1].mean())


def test_minus_one_may_be_a_real_group():
    rows = [(numbered.photo(i), i % 2, i % 4 - 1) for i in range(16)]
    options = DatasetOptions(rules=PhotoRules(kept_labels=("-1",)))
    assert len({record.group for record in read_dataset(rows, options=options).records}) == 4
    assert "--probe-keep-label=-1" in " ".join(read_dataset(rows).notes)


def test_pairs_without_a_group_are_not_one_subject(tmp_path):
    save(tmp_path, "{}.png".format)
    file = write(tmp_path / "t.csv", ["before,after,group", *(f"{n}.png,{n + 6}.png,unknown" for n in range(6))])
    assert len(pair_grids(file, count=9, seed=0)) == 3
    assert len({photo.group for photo in pair_gallery(file, seed=0).photos}) == 6


def test_where_one_class_remains_the_error_says_how_to_keep_the_other():
    with pytest.raises(ProbeError, match=r"1 class.*--probe-keep-label=unknown"):
        read_dataset([(numbered.photo(i), ["known", "unknown"][i % 2]) for i in range(4)])


def test_the_command_takes_the_rules_too(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos.classes(tmp_path / "data", 3)
    (tmp_path / "data/red").rename(tmp_path / "data/None")
    assert main(["photos", "data"]) == 0 and "Read 6 photos" in capsys.readouterr().out
    assert main(["photos", "data", "--probe-keep-label=None", "--probe-copies=exact"]) == 0
    assert "Read 9 photos" in capsys.readouterr().out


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
@pytest.mark.integration
def test_a_run_says_it_once_before_its_tests_and_in_its_report(project, workers):
    photos.classes(project.path / "photos/all")
    write(project.path / "photos/clip.mov", ["x"])
    given = ["-k", "photos.retrieval", "--probe-photos=photos", "--probe-classes=leaf", toy("thumbnails")]
    output = project.run(*given, *workers).expect(0).output
    assert output.partition("[100%]")[0].count(line := "Read 18 photos in 3 classes") == 1
    assert output.rindex(line) < output.rindex("Passed over: 1 video(s).")
    assert line in project.report_text() and "secret" not in project.report_text()
