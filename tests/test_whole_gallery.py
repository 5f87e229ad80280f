"""What is searched: the whole gallery unless a sample is asked for, and only photos that have a label."""

import numpy as np
import pytest

from latent_probes import ProbeError, evaluate
from latent_probes.cli import main
from latent_probes.reports.answer import opening
from latent_probes.results.baseline import accept
from latent_probes.stimuli import rosters
from latent_probes.stimuli.albums import read_album
from latent_probes.stimuli.galleries import photo_gallery
from support import numbered, photos, toys
from support.numbered import clusters, looking_up, truth

SEARCH = {"probes": ["photos.retrieval"], "cache": False}


def opens_with(results):
    return " ".join([opening(results).headline, *opening(results).sentences])


def test_only_the_queries_are_sampled(capsys):
    vectors = clusters(labels := np.arange(1500) % 100, 1.1)
    rows = numbered.rows(labels)
    results = evaluate(looking_up(vectors), photos=rows, **SEARCH)
    (result,), hits = results.results, truth(vectors, labels)[0]
    asked = [int(trial.label.removeprefix("item ")) for trial in result.trials]
    assert (result.gallery.photos, len(asked), result.gallery.limit) == (1500, 1000, None)
    assert result.score == pytest.approx(hits[asked].mean(), abs=0.002)
    assert "will embed 1,500 photos" in capsys.readouterr().err and "sample" not in opens_with(results)
    assert photo_gallery(read_album(rows[::-1]), seed=0).roster.queries == results.photo_sets[result.photo_set].queries


@pytest.mark.parametrize("split", [False, True])
def test_a_sample_keeps_every_match_of_its_queries_and_says_that_it_is_one(split):
    labels = np.arange(300) % 30
    rows = numbered.rows(labels, **({"split": np.where(np.arange(300) < 30, "query", "gallery")} if split else {}))
    gallery = photo_gallery(read_album(rows), size=64, seed=0)
    assert len(gallery.photos) == 64 and {gallery.key.counts(q)[0] for q in range(len(gallery.queries))} == {9}
    baseline = evaluate(model := looking_up(clusters(labels, 1)), photos=rows, gallery=64, **SEARCH)
    gated = evaluate(model, photos=rows[::-1], baseline=baseline, **SEARCH)
    assert gated.metrics() == baseline.metrics()
    assert all(f"sample of the gallery: 64 of {300 - 30 * split}" in opens_with(one) for one in (baseline, gated))


def test_the_baseline_of_a_large_gallery_stores_only_its_queries_places(monkeypatch):
    monkeypatch.setattr(rosters, "_MOST_PLACES", 50)
    rows = numbered.rows(labels := np.arange(100) % 5, split=np.where(np.arange(100) < 10, "query", "gallery"))
    baseline = accept(evaluate(model := looking_up(clusters(labels, 1)), photos=rows, **SEARCH), None).baseline
    assert [len(stored.places) for stored in baseline.photo_sets.values()] == [10]
    results = evaluate(model, photos=rows[:-1], baseline=baseline, **SEARCH)
    assert results.passed and results.results[0].lost_photos.places == ["a photo of c4"]


@pytest.mark.parametrize("word", [-1, "-1.0", None, "None", "unknown", "Unknown", float("nan"), "NA"])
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
    ],
)
def test_such_a_label_may_be_a_class(labels, kept, classes):
    rows = [(numbered.photo(i), labels[i % len(labels)]) for i in range(12)]
    results = evaluate(looking_up(clusters(np.arange(12), 1)), photos=rows, keep_label=kept or None, **SEARCH)
    assert results.results[0].by_class.keys() == classes


def test_where_one_class_remains_the_error_says_how_to_keep_the_other():
    with pytest.raises(ProbeError, match=r"1 class.*--probe-keep-label=unknown"):
        read_album([(numbered.photo(i), ["known", "unknown"][i % 2]) for i in range(4)])


@pytest.mark.parametrize("folder", ["val/images", "val"])
def test_a_split_without_class_folders_is_never_a_class(tmp_path, folder):
    photos.classes(tmp_path / "train", 3)
    for number in range(4):
        photos.photo(tmp_path / f"{folder}/val_{number}.png", 100 + number)
    album = read_album(tmp_path)
    assert {entry.label for entry in album.entries} == set(photos.TINTS)
    assert "The photos in val are in no class folders" in " ".join(album.notes)
    (tmp_path / "val/val_annotations.txt").write_text("".join(f"val_{n}.png\tred\t0\t0\n" for n in range(4)))
    with pytest.raises(ProbeError, match=r"val_annotations\.txt"):
        read_album(tmp_path)


@pytest.mark.parametrize("report", ["out", "red/out", "red", "."])
@pytest.mark.parametrize("record", [".latent-probes.json", "results.json"])
def test_a_report_or_the_cache_among_the_photos_is_not_read(tmp_path, report, record):
    photos.classes(tmp_path, 3)
    results = evaluate(toys.thumbnails(), photos=tmp_path, probes=["photos.retrieval"], cache=tmp_path / "vectors")
    photos.photo(tmp_path / report / "figures/matrix.png", 99)
    (tmp_path / "probe-report").mkdir()
    (tmp_path / report / record).write_text('{\n "schema": 1,\n "tool": "latent-probes"}')
    assert len(read_album(tmp_path).entries) == results.results[0].gallery.photos == 9


def test_the_command_takes_the_rules_too(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos.classes(tmp_path / "data", 3)
    (tmp_path / "data/red").rename(tmp_path / "data/None")
    assert main(["photos", "data"]) == 0 and "Read 6 photos" in capsys.readouterr().out
    assert main(["photos", "data", "--probe-keep-label=None", "--probe-copies=exact"]) == 0
    assert "Read 9 photos" in capsys.readouterr().out
