"""A baseline knows its photos by their pixels."""

import shutil

import numpy as np
import pytest
from PIL import Image

from latent_probes import ProbeError, evaluate
from latent_probes.results.baseline import accept
from latent_probes.stimuli import images
from support import numbered, photos, toys

LABELS = np.arange(100) % 4
GOOD, BAD = (numbered.looking_up(numbered.clusters(LABELS, noise)) for noise in (0.5, 9))
PROBES = ["photos.retrieval", "photos.by_class", "photos.flip"]


def rename(root):
    for file in list(root.rglob("*.png")):
        file.rename(file.with_name(f"IMG_{file.stem[::-1]}_.png"))


def rename_classes(root):
    for folder in [folder for folder in root.rglob("c?") if folder.is_dir()]:
        folder.rename(folder.with_name(f"kind {9 - int(folder.name[1])}"))


def resave(root):
    for file in list(root.rglob("*.png")):
        Image.open(file).save(file.with_suffix(".bmp"))
        file.unlink()


def copy(root):
    for file in list(root.rglob("*.png"))[::7]:
        shutil.copy(file, file.with_name(f"copy of {file.name}"))


def copy_into_another_class(root):
    for file in list(root.rglob("c0/*.png")):
        shutil.copy(file, file.parent.with_name("c1") / f"copy of {file.name}")


def add(root):
    for number, label in [(96, "c0"), (97, "c1"), (98, "c9")]:
        (folder := next(root.rglob("c0")).with_name(label)).mkdir(exist_ok=True)
        numbered.photo(number).save(folder / f"{number}.png")


def add_copy_and_rename(root):
    add(root), copy(root), rename(root)


def saved(root, split):
    numbered.saved(root, LABELS[:96]).unlink()
    for file in list(root.rglob("*.png")) if split else []:
        (folder := root / ["query", "gallery"][int(file.stem) // 4 % 4 == 0] / file.parent.name).mkdir(
            parents=True, exist_ok=True
        )
        file.rename(folder / file.name)
    for folder in root.glob("c?") if split else []:
        folder.rmdir()
    return root


CHANGES = [rename, rename_classes, resave, copy, copy_into_another_class, add, add_copy_and_rename]
LAYOUTS = [(False, None), (False, 30), (True, None), (True, 20)]
#: Every change in every layout. The quick tests try each change in one.
CASES = [
    pytest.param(change, *layout, marks=() if i % len(LAYOUTS) == j else pytest.mark.integration)
    for i, change in enumerate(CHANGES)
    for j, layout in enumerate(LAYOUTS)
]


@pytest.fixture(scope="module")
def baselines():
    return {}


@pytest.mark.parametrize(("change", "split", "gallery"), CASES)
def test_a_baseline_survives_changes_to_the_files(tmp_path, baselines, change, split, gallery):
    asked = {"photos": saved(tmp_path / "data", split), "probes": PROBES, "changes": "flip", "cache": False}
    if (split, gallery) not in baselines:
        baselines[split, gallery] = accept(evaluate(GOOD, gallery=gallery, **asked), None).baseline
    baseline = baselines[split, gallery]
    change(tmp_path / "data")
    same = evaluate(GOOD, baseline=baseline, **asked)
    assert [c.change for c in same.comparison] == ["unchanged"] * 3
    assert same.metrics() == baseline.metrics()
    if gallery is None or change in (rename, resave, add):  # of a sample, the files that are not opened count as photos
        assert list(same.new_photos()) == ([3] if change in (add, add_copy_and_rename) else [])


def test_a_ruined_checkpoint_fails_on_the_baselines_photos_and_the_new_ones_stay_new(tmp_path):
    asked = {"photos": saved(tmp_path / "data", False), "probes": PROBES[:2]}
    baseline = accept(evaluate(GOOD, **asked), None).baseline
    add(tmp_path / "data")
    assert {c.change for c in evaluate(BAD, baseline=baseline, **asked).comparison} == {"regressed"}
    again = accept(evaluate(GOOD, baseline=baseline, **asked), baseline).baseline
    assert again == baseline and "3 photos are new" in evaluate(GOOD, baseline=again, **asked).gate.notes[0]


def test_photos_with_other_labels_are_refused():
    baseline = evaluate(GOOD, photos=numbered.rows(LABELS), probes=["photos.by_class"])
    with pytest.raises(ProbeError, match="missing, edited or relabelled"):
        evaluate(GOOD, photos=numbered.rows(np.arange(100) % 5), probes=["photos.by_class"], baseline=baseline)


def test_photos_in_memory_may_come_in_any_order():
    rows = numbered.rows(LABELS)
    baseline = evaluate(GOOD, photos=rows[:96], probes=PROBES[:2], gallery=40)
    assert evaluate(GOOD, photos=rows[::-1], probes=PROBES[:2], baseline=baseline).passed


def test_finding_a_sample_again_opens_few_other_files(tmp_path, monkeypatch):
    labels = np.arange(400) % 4
    model = numbered.looking_up(numbered.clusters(labels, 0.5))
    numbered.saved(tmp_path / "data", labels[:380]).unlink()
    baseline = evaluate(model, photos=tmp_path / "data", probes=PROBES[:1], gallery=20)
    numbered.saved(tmp_path / "data", labels).unlink()
    opened = set()
    monkeypatch.setattr(images, "read_image", lambda file, name, real=images.read_image: opened.add(name) or real(file))
    results = evaluate(model, photos=tmp_path / "data", probes=PROBES[:1], baseline=baseline, cache=False)
    assert results.passed and list(results.new_photos()) == [20] and 20 <= len(opened) < 40


def test_pairs_are_found_again_too(tmp_path):
    asked = {"pairs": {"dim": photos.pairs(tmp_path, 20)}, "probes": ["dim.retrieval", "dim.invariance"]}
    baseline = evaluate(toys.thumbnails(), **asked)
    photos.pairs(tmp_path, 22), rename(tmp_path)
    results = evaluate(toys.thumbnails(), baseline=baseline, **asked)
    assert results.passed and list(results.new_photos()) == [4] and results.metrics() == baseline.metrics()


def test_the_names_in_a_baseline_do_not_reach_a_run_that_hides_them(tmp_path):
    photos.classes(tmp_path, 16)
    asked = {"photos": tmp_path, "probes": PROBES[:2]}
    baseline = evaluate(toys.thumbnails(), show_photos=True, **asked)
    assert "secret" in baseline.model_dump_json()
    assert "secret" not in evaluate(toys.thumbnails(), baseline=baseline, **asked).model_dump_json()
