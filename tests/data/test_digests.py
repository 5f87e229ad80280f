"""A photo is decoded once in a first run, and not at all in a warm one."""

import gc
import os
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from latent_probes import ProbeError, evaluate
from latent_probes.data import digests
from latent_probes.data.digests import Digests
from latent_probes.data.reading import read_dataset
from latent_probes.stimuli import images
from latent_probes.stimuli.images import Photo, pixel_digest
from latent_probes.training import ProbeMonitor
from support import numbered, photos, searchers

SEARCH = {"probes": ["photos.retrieval", "photos.blur"], "changes": "blur"}


class Cached:
    """A model whose vectors are cached. It can be stopped, as by Ctrl-C, after so many photos."""

    def __init__(self, fingerprint="one", stop_after=None):
        self.fingerprint, self.stop_after, self.seen = fingerprint, stop_after, 0

    def __call__(self, batch):
        if self.stop_after is not None and self.seen >= self.stop_after:
            raise KeyboardInterrupt
        self.seen += sum(image.size == (64, 64) for image in batch)
        return searchers.sound()(batch)


@pytest.fixture
def decoded(monkeypatch):
    made = []

    def read(*file, real=images.read_image):
        made.append(weakref.ref(image := real(*file)))
        return image

    monkeypatch.setattr(images, "read_image", read)
    return made


@pytest.fixture
def table(tmp_path):
    return searchers.saved(tmp_path / "data", searchers.rows(6))


def test_a_first_run_decodes_each_photo_once_for_everything_and_a_warm_run_none(table, decoded):
    probes = ["photos.retrieval", "photos.blur", "photos.by_class", "analogy.colour_on_photos"]
    options = {"photos": table, "probes": probes, "changes": "blur", "twins": True, "photo_trials": 3}
    first = evaluate({"a": Cached("a"), "b": Cached("b")}, **options)
    assert len(decoded) == 36
    assert evaluate({"a": Cached("a"), "b": Cached("b")}, **options).results == first.results and len(decoded) == 36


def test_a_warm_run_decodes_no_image_of_a_parquet_file(table, decoded):
    frame = pd.read_csv(table)
    frame["image"] = [(table.parent / name).read_bytes() for name in frame["image"]]
    frame.to_parquet(file := table.with_suffix(".parquet"))
    assert evaluate(Cached(), photos=file, **SEARCH).results == evaluate(Cached(), photos=file, **SEARCH).results
    assert len(decoded) == 36


def test_a_photo_that_is_replaced_under_its_name_size_and_time_is_noticed(tmp_path, decoded):
    files = [tmp_path / f"data/c{number % 2}/{number}.bmp" for number in range(6)]
    for number, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        searchers.picture(searchers.CLASSES[number % 2], "north", number).save(file)
    assert evaluate(Cached(), photos=tmp_path / "data", **SEARCH).get("photos.retrieval").score == 1
    before = files[0].stat()
    searchers.picture(searchers.CLASSES[1], "north", 99).save(files[0])
    os.utime(files[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert evaluate(Cached(), photos=tmp_path / "data", **SEARCH).get("photos.retrieval").score < 1
    assert files[0].stat().st_size == before.st_size and len(decoded) == 7


@pytest.mark.parametrize("module", ["images.py", "changes.py", "lettering.py", "twin_photos.py", "copies.py"])
def test_cache_keys_change_with_the_code_that_makes_the_pixels(monkeypatch, module):
    before, real = digests._version.__wrapped__(), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda file: real(file) + b"#" if file.name == module else real(file))
    assert digests._version.__wrapped__() != before


def test_a_photo_that_changes_during_a_run_is_not_embedded_as_the_old_one(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "MAX_HELD_BYTES", 0)
    numbered.photo(1).save(file := tmp_path / "a.png")
    image = Digests().image(Photo(file))
    numbered.photo(2).save(file)
    with pytest.raises(ProbeError, match=r"a\.png changed"):
        image.load()


def test_past_the_memory_for_decoded_photos_few_are_held(tmp_path, decoded, monkeypatch):
    def model(batch):
        held.append(sum(image() is not None for image in decoded))
        return searchers.sound()(batch)

    monkeypatch.setattr(digests, "MAX_HELD_BYTES", 10 * 250_000)
    table, held = searchers.saved(tmp_path / "data", searchers.rows(25)), []
    evaluate(model, photos=table, **SEARCH)
    assert len(decoded) == 2 * 150 - 10 and max(held) <= 10 + 3 * 24


def test_ctrl_c_loses_no_work(table):
    with pytest.raises(KeyboardInterrupt):
        evaluate(stopped := Cached(stop_after=16), photos=table, probes=["photos.retrieval"])
    evaluate(resumed := Cached(), photos=table, probes=["photos.retrieval"])
    assert (stopped.seen, resumed.seen) == (16, 20)


def test_every_damaged_photo_is_named_at_once(table):
    names = [f"secret{number}.png" for number in range(0, 36, 4)]
    for length, name in enumerate(names):
        (table.parent / name).write_bytes((table.parent / name).read_bytes()[: 500 * length])
    with pytest.raises(ProbeError, match="9 photos cannot be read") as raised:
        evaluate(lambda batch: 1 / 0, photos=table, **SEARCH)
    assert all(name in str(raised.value) for name in names)


def test_the_digest_of_a_large_turned_photo_is_that_of_its_reduced_pixels(tmp_path):
    """Baselines know a photo by it."""
    pixels = np.random.default_rng(0).integers(0, 256, (1030, 1100, 3), dtype=np.uint8)
    (exif := Image.Exif())[274] = 6
    Image.fromarray(pixels).save(file := tmp_path / "a.tif", exif=exif)
    upright = Image.fromarray(np.rot90(pixels, -1)).resize((1024, 1094), Image.Resampling.LANCZOS)
    assert Digests().of(Photo(file)) == pixel_digest(upright)


def test_a_data_set_with_a_random_transform_gives_one_image_for_each_item_and_holds_none():
    class Augmented:
        targets, target_transform = [0, 1] * 10, None

        def __len__(self):
            return 20

        def __getitem__(self, index):
            given.append(weakref.ref(image := numbered.photo(len(given))))
            return image, index % 2

    given = []
    items = [record.photo for record in read_dataset(Augmented()).records]
    assert [pixel_digest(photo.draw()) for photo in items] == [pixel_digest(photo.draw()) for photo in items]
    assert not any(image() for image in given)


@pytest.mark.integration
def test_training_holds_no_more_with_each_evaluation(tmp_path, table, decoded):
    options = {"photos": table, "pairs": {"dim": photos.pairs(tmp_path / "pairs")}, "cache": False}
    monitor = ProbeMonitor(None, report=tmp_path / "report", probes=["photos.retrieval", "dim.retrieval"], **options)
    monitor.start(searchers.sound())
    held = []
    for step in (1, 2):
        monitor.measure(searchers.sound(), step)
        gc.collect()
        held.append(sum(image() is not None for image in decoded))
    assert held[0] == held[1] >= 36 and len(monitor.results.photo_sets) == 2
