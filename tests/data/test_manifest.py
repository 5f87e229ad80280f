"""The stored form of a manifest, and finding its photos again."""

import json
from pathlib import Path

import pytest

from latent_probes.common.photo_rules import RULES_OF_0_3, PhotoRules
from latent_probes.data.manifest import Manifest, locate, locate_records, photo_id
from latent_probes.data.pairs import pair_gallery
from support import numbered, photos
from support.layouts import LABELS, by_number, gallery_of, read

STORED = {
    "total": 3,
    "photos": {"a": "cat", "b": "cat"},
    "queries": {"a": "cat"},
    "trials": [],
    "groups": {"a": 0, "b": 0},
    "places": {"a": "line 2"},
    "lost_labels": ["dog"],
    "joined": [0],
    "rules": {"copies": "near", "kept_labels": ["none"], "version": 2},
}


def rows(labels=LABELS):
    return [(numbered.photo(number), label) for number, label in labels.items()]


def test_it_is_written_as_it_was_read_with_any_unknown_keys():
    stored = STORED | {"rules": STORED["rules"] | {"later": 1}, "later": [2]}
    manifest = Manifest.model_validate(stored)
    assert json.dumps(manifest.model_dump(mode="json")) == json.dumps(stored)
    assert manifest.rules == PhotoRules("near", ("none",), 2)


@pytest.mark.parametrize("stored", [{"total": 1}, {"total": 1, "rules": None}])
def test_without_rules_it_has_those_of_release_0_3(stored):
    manifest = Manifest.model_validate(stored)
    assert manifest.rules == RULES_OF_0_3 and manifest.model_dump()["rules"] is None
    assert manifest == Manifest.of_trials(1, {}, [], RULES_OF_0_3) != Manifest.of_trials(1, {}, [], PhotoRules())


def test_the_manifests_of_released_files_keep_every_key():
    files = (Path(__file__).parents[1] / "formats").glob("*.json")
    samples = [stored for file in files for stored in json.loads(file.read_text()).get("photo_sets", {}).values()]
    assert samples
    for stored in samples:
        assert Manifest.model_validate(stored).model_dump(mode="json", exclude_unset=True) == stored


@pytest.mark.parametrize("key", STORED)
def test_equality_ignores_the_places_alone(key):
    other = STORED | {key: {"total": 9, "trials": [["a"]], "rules": None}.get(key, type(STORED[key])())}
    assert (Manifest.model_validate(other) == Manifest.model_validate(STORED)) == (key == "places")


def test_locate_says_which_are_lost_and_stops_once_none_is():
    assert locate({2, 7}, range(5), lambda number: [number]) == ([2], {7})
    opened = []
    assert locate({1, 2}, range(5), lambda number: opened.append(number) or [number]) == ([1, 2], set())
    assert opened == [0, 1, 2]


@pytest.mark.parametrize(("old_label", "scanned"), [("dog", {1, 4}), ("renamed", {0, 1, 2, 3, 4})])
def test_a_photo_is_looked_for_in_its_own_class_first(old_label, scanned):
    earlier, dataset = read(rows()), read(rows())
    wanted = {photo_id(earlier.records[4].photo, earlier.digests): old_label}
    assert by_number(locate_records(wanted, dataset.records, dataset.digests)) == {4: "dog"}
    assert set(by_number(one for one in dataset.records if dataset.digests.is_scanned(one.photo))) == scanned


def test_a_restored_gallery_lacks_lost_and_relabelled_photos_and_gains_no_new_one():
    today = {number: label.upper() for number, label in LABELS.items() if number != 0} | {1: "OWL", 50: "CAT"}
    restored = gallery_of(rows(today)).restore(gallery_of(rows()).manifest)
    assert set(by_number(restored.photos)) == set(range(2, 12)) and restored.manifest.total == 10


def test_a_restored_gallery_of_pairs_lacks_the_query_that_was_edited(tmp_path):
    manifest = pair_gallery(photos.pairs(tmp_path, 4), seed=0).manifest
    assert pair_gallery(photos.pairs(tmp_path, 6), seed=0).restore(manifest).manifest == manifest
    photos.photo(tmp_path / "after/secret2.png", 99)
    restored = pair_gallery(tmp_path, seed=0).restore(manifest)
    assert sorted(query.photo.path.stem for query in restored.queries) == ["secret0", "secret1", "secret3"]
    assert len(restored.photos) == 4
