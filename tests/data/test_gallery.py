"""The gallery, which is whole unless a sample is asked for, and its queries."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image

from latent_probes import ProbeError, evaluate
from latent_probes.data import manifest
from latent_probes.data.copies import CopyFinder
from latent_probes.data.digests import Digests
from latent_probes.data.episodes import cut_episodes
from latent_probes.data.gallery import MAX_QUERIES, photo_gallery
from latent_probes.data.reading import read_dataset
from latent_probes.reports import markdown
from latent_probes.reports.summary import opening
from latent_probes.results.baseline import accept
from support import numbered, photos
from support.layouts import (
    episodes_of,
    fill,
    gallery_of,
    notes_of,
    paths,
)
from support.numbered import clusters, looking_up, truth

SEARCH = {"probes": ["photos.retrieval"], "cache": False}


def opens_with(results):
    return " ".join([opening(results).headline, *opening(results).sentences])


def test_only_the_queries_are_sampled(capsys, monkeypatch):
    assert MAX_QUERIES == 1000
    monkeypatch.setattr("latent_probes.data.gallery.MAX_QUERIES", 100)
    vectors = clusters(labels := np.arange(510) % 34, 1.1)
    rows = numbered.rows(labels)
    results = evaluate(looking_up(vectors), photos=rows, **SEARCH)
    (result,), hits = results.results, truth(vectors, labels)[0]
    queried = [int(trial.label.removeprefix("item ")) for trial in result.trials]
    assert (result.gallery.photos, len(queried), result.gallery.limit) == (510, 100, None)
    assert result.score == pytest.approx(hits[queried].mean(), abs=0.002)
    assert "will embed 510 photos" in capsys.readouterr().err and "sample" not in opens_with(results)
    assert (
        photo_gallery(read_dataset(rows[::-1]), seed=0).manifest.queries == results.photo_sets[result.photo_set].queries
    )


@pytest.mark.parametrize("split", [False, True])
def test_a_sample_keeps_every_match_of_its_queries_and_says_that_it_is_one(split):
    labels = np.arange(300) % 30
    rows = numbered.rows(labels, **({"split": np.where(np.arange(300) < 30, "query", "gallery")} if split else {}))
    gallery = photo_gallery(read_dataset(rows), size=64, seed=0)
    assert len(gallery.photos) == 64 and {gallery.key.counts(q)[0] for q in range(len(gallery.queries))} == {9}
    baseline = evaluate(model := looking_up(clusters(labels, 1)), photos=rows, gallery=64, **SEARCH)
    gated = evaluate(model, photos=rows[::-1], baseline=baseline, **SEARCH)
    assert gated.metrics() == baseline.metrics()
    assert "On a sample of your photos" in opens_with(baseline)
    assert all(f"sample: 64 of {300 - 30 * split}" in markdown.render(one) for one in (baseline, gated))


def test_a_sample_of_many_small_classes_leaves_each_query_a_match_and_says_that_it_is_one(tmp_path):
    fill(tmp_path, **{f"class{i}": 2 for i in range(100)})
    sample = gallery_of(tmp_path, size=20)
    assert len(sample.photos) == len(sample.queries) == 20
    assert "20 of 200 photos, in 10 of 100 classes" in notes_of(sample)
    keys = [[record.key for record in gallery_of(tmp_path, 20, seed).photos] for seed in (0, 1)]
    assert [record.key for record in sample.photos] == keys[0] != keys[1]


def test_a_sampled_gallery_holds_a_match_for_each_query(tmp_path):
    fill(tmp_path, **{f"gallery__{i}": 1 for i in range(60)}, **{f"query__{i}": 1 for i in range(8)})
    sample = gallery_of(tmp_path, size=10)
    assert (len(sample.photos), len(sample.queries)) == (10, 8)


@pytest.mark.parametrize("count", [2_000, pytest.param(100_000, marks=pytest.mark.integration)])
def test_many_photos_are_sampled_without_reading_them_all(tmp_path, monkeypatch, count):
    """The files are links to a few, so each is given a digest of its own in place of being read."""
    for label in range(4):
        first = photos.photo(tmp_path / f"{label}/0.png", label)
        for i in range(1, count // 4):
            os.link(first, f"{first.parent}/{i}.png")
    read = set()

    def identities(self, photos):
        read.update(photo.path for photo in photos)
        return {photo: str(photo.path) for photo in photos}

    monkeypatch.setattr(CopyFinder, "identities", identities)
    monkeypatch.setattr(Digests, "of", lambda self, photo: str(hash(photo)))
    monkeypatch.setattr(Image, "open", lambda path: pytest.fail(f"{path} was opened"))
    dataset = read_dataset(tmp_path)
    sample = {path for trial in paths(cut_episodes(dataset, count=5, seed=0).trials) for path in trial}
    assert read == sample and len(sample) == 40
    other = {path for trial in paths(cut_episodes(dataset, count=5, seed=1).trials) for path in trial}
    assert len(sample & other) <= 8_000 // count  # a few may meet by chance
    read.clear()
    assert {record.photo.path for record in photo_gallery(dataset, size=100, seed=0).photos} == read and len(
        read
    ) == 100


def test_the_baseline_of_a_large_gallery_stores_only_its_queries_places(monkeypatch):
    monkeypatch.setattr(manifest, "_MAX_PLACES", 50)
    rows = numbered.rows(labels := np.arange(100) % 5, split=np.where(np.arange(100) < 10, "query", "gallery"))
    baseline = accept(evaluate(model := looking_up(clusters(labels, 1)), photos=rows, **SEARCH), None).baseline
    assert [len(stored.places) for stored in baseline.photo_sets.values()] == [10]
    results = evaluate(model, photos=rows[:-1], baseline=baseline, **SEARCH)
    assert results.passed and results.results[0].lost_photos.places == ["a photo of c4"]


def test_a_query_that_is_also_in_the_gallery_never_finds_itself(tmp_path):
    names = photos.classes(tmp_path, 3)
    shutil.copy(tmp_path / names[3][0], tmp_path / "copy.png")
    rows = [f"{path},{label},gallery,x" for path, label in names] + [
        f"{names[0][0]},red,Query,x",
        "copy.png,green,query,x",
    ]
    (tmp_path / "photos.csv").write_text("path,label,split,source\n" + "\n".join(rows))
    sample = gallery_of(tmp_path / "photos.csv")
    assert [sample.key.counts(query) for query in range(len(sample.queries))] == [(2, 6), (2, 6)]
    assert "Columns with no role: source" in notes_of(sample)


@pytest.mark.parametrize("suffix", ["png", "bmp"])
def test_copies_count_once_in_any_lossless_format(tmp_path, suffix):
    for file in list(fill(tmp_path, a=3, b=3).rglob("*.png")):
        for copy in range(7):
            Image.open(file).save(file.with_name(f"{file.stem}-{copy}.{suffix}"))
    sample = gallery_of(tmp_path)
    assert len(sample.photos) == len(sample.queries) == 6 and "42 copies" in notes_of(sample)
    assert len(episodes_of(tmp_path).trials) == 1


def test_a_copy_under_another_label_is_named_by_its_row(tmp_path):
    shutil.copy(fill(tmp_path, a=3, b=3) / "a/0.png", tmp_path / "b/9.png")
    sample = gallery_of(tmp_path)
    assert len(sample.photos) == 6 and "a photo 1" in notes_of(sample) and "b photo 4" in notes_of(sample)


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
        gallery_of(tmp_path / "photos.csv", columns=[column]).confounder(column)
