"""A resized, recompressed or augmented copy of a photo is that photo, and nothing else is."""

import shutil
from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageDraw

from latent_probes import evaluate, fix
from latent_probes.data import copies
from latent_probes.data.copies import CopyFinder
from latent_probes.data.episodes import cut_episodes
from latent_probes.data.gallery import photo_gallery
from latent_probes.data.pairs import pair_gallery
from latent_probes.data.reading import read_dataset
from latent_probes.data.summary import describe_dataset
from latent_probes.data.twin_photos import twin_pairs
from latent_probes.reports import markdown
from latent_probes.results.baseline import accept
from latent_probes.stimuli.images import pixel_digest
from support import numbered, toys
from support.copies import halved, identities, recompressed

SEARCH = {"probes": ["photos.retrieval"], "cache": False}


@cache
def scene(number, label=0):
    """Smooth patches of colour, a little of which the class decides."""
    of_class, own = (np.random.default_rng(seed).normal(size=(6, 6, 3)) for seed in ([1, label], [2, label, number]))
    patches = np.clip(128 + 30 * (0.3 * of_class + own), 0, 255).astype(np.uint8)
    return Image.fromarray(patches).resize((160, 128), Image.Resampling.BICUBIC)


def save(root, files):
    for name, image in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / name, compress_level=0)
    return root


def split(queries="query", gallery="gallery"):
    return {f"{queries if i < 3 else gallery}/c{c}/{i}.png": scene(i, c) for c in range(4) for i in range(8)}


def product(colour, size, outline):
    draw = ImageDraw.Draw(image := Image.new("RGB", (400, 400), "white"))
    draw.ellipse((200 - size, 200 - size, 200 + size, 200 + size), None if outline else colour, colour, width=5)
    return image


@pytest.mark.parametrize("copy", [halved, recompressed, lambda image: recompressed(halved(image))])
def test_a_copy_is_found(copy):
    originals = [scene(number) for number in range(20)] + [product("navy", 120, False)]
    found = identities([*map(copy, originals), *originals])
    assert found[:21] == found[21:] and len(set(found)) == 21


@pytest.mark.integration
def test_real_photos_are_told_from_each_other_and_not_from_their_copies(reference):
    files = sorted(reference.glob("photos/grocery/*/*/*.jpg")) + sorted(reference.glob("photos/subjects/*/*.*"))
    originals = [Image.open(file).convert("RGB") for file in files[::8]]
    found = np.reshape(identities([*originals, *map(halved, originals), *map(recompressed, originals)]), (3, -1))
    assert len(set(found[0])) == len(originals) and (found[1:] == found[0]).mean(axis=1).min() >= 0.98


@pytest.mark.parametrize("outline", [False, True])
@pytest.mark.parametrize("size", [20, 60, 180])
def test_two_colours_of_a_product_on_white_are_two_photos(size, outline):
    colours = ["black", "navy", "red", "green", "beige", "ivory", (200, 30, 30), (200, 50, 30), (30, 30, 30)]
    assert len(set(identities(product(colour, size, outline) for colour in colours))) == len(colours)


def test_one_changed_line_of_text_makes_another_photo():
    def form(total):
        ImageDraw.Draw(image := scene(0).resize((640, 512))).text((400, 400), total, "black", font_size=24)
        return image

    assert len(set(identities([form("111.00"), form("874.50")]))) == 2


def test_flat_tiny_and_noisy_images_have_only_exact_copies():
    noise = np.random.default_rng(0).integers(0, 256, (40, 64, 64, 3), dtype=np.uint8)
    images = [*map(numbered.photo, range(40)), *map(Image.fromarray, noise)]
    images += [Image.new("RGB", (99, 99), (level, 9, 9)) for level in range(40)]
    assert len(set(identities(images + images))) == 120


def test_each_photo_is_compared_with_a_bounded_number_of_others(monkeypatch):
    compared, real = [], copies._similar_thumbnails
    monkeypatch.setattr(copies, "_similar_thumbnails", lambda one, rest: compared.extend(rest) or real(one, rest))
    base = np.asarray(scene(0).resize((32, 32)), int) // 2
    assert len(set(identities(Image.fromarray((base + level).astype(np.uint8)) for level in range(120)))) > 20
    assert 0 < len(compared) <= 12 * 120


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return evaluate(toys.thumbnails(), photos=save(tmp_path_factory.mktemp("clean"), split()), **SEARCH)


@pytest.mark.parametrize("copy", [halved, recompressed, Image.Image.copy])
def test_copies_of_queries_in_the_gallery_change_no_figure_and_are_counted(tmp_path, clean, copy):
    save(tmp_path / "data", split())
    save(tmp_path / "data", {f"gallery/c{c}/x{i}.png": copy(scene(i, c)) for c in range(4) for i in range(2)})
    leaky = evaluate(toys.thumbnails(), photos=tmp_path / "data", **SEARCH)
    assert leaky.metrics() == clean.metrics() and clean.results[0].score < 0.9
    assert (leaky.results[0].gallery.leaked, clean.results[0].gallery.copies) == (8, 0)
    assert "are copies of photos of" in markdown.render(leaky)
    assert "x0.png" in " ".join(describe_dataset(read_dataset(tmp_path / "data"), size=None, seed=0))


def test_queries_that_were_drawn_from_the_gallery_stay_each_others_answers(tmp_path):
    files = split()
    save(tmp_path, files | {name.replace("query", "gallery"): image for name, image in files.items()})
    gallery = photo_gallery(read_dataset(tmp_path), seed=0)
    assert {gallery.key.counts(query) for query in range(12)} == {(7, 24)} and gallery.leaked == 12


def test_a_class_keeps_its_only_photo_though_a_query_is_a_copy_of_it(tmp_path):
    files = {name: image for name, image in split().items() if "query" in name or "3.png" in name}
    gallery = photo_gallery(read_dataset(save(tmp_path, files | {"query/c0/x.png": halved(scene(3))})), seed=0)
    assert (len(gallery.photos), len(gallery.queries), gallery.leaked) == (4, 12, 1)


def test_copies_of_training_photos_and_copies_with_two_labels_are_named(tmp_path):
    save(tmp_path, split("test", "train") | {"test/c1/x.png": halved(scene(5, 0))})
    notes = " ".join(photo_gallery(read_dataset(tmp_path), seed=0).notes)
    assert "1 photo(s) of test are copies of photos of train" in notes
    assert "two labels" in notes and "train c0 photo 3 and test c1 photo 4" in notes


def test_the_largest_copy_is_kept_in_any_order():
    rows = [(copy(scene(i, i % 2)), f"c{i % 2}") for i in range(6) for copy in (halved, Image.Image.copy, recompressed)]
    kept = [photo_gallery(read_dataset(order), seed=0).manifest.photos for order in (rows, rows[::-1])]
    assert kept[0] == kept[1] and len(kept[0]) == 6
    assert not kept[0].keys() & {pixel_digest(image)[:16] for image, _ in rows[::3]}


@pytest.mark.parametrize(
    ("names", "distinct"),
    [
        ([f"train/a/7_jpg.rf.{n:032x}.png" for n in (1, 2)] + [f"test/a/7_jpg.rf.{3:032x}.png"], 1),
        (["train/a/cat7.png", "train/a/cat7_flip_rot90.png", "test/a/cat7_aug2.png", "test/a/aug_0_cat7.png"], 1),
        (["train/a/IMG_0007.png", "train/a/IMG_E0007.png", "train/a/IMG_0007-edited.png"], 1),
        ([f"train/a/7_jpg.rf.{1:032x}.png", f"train/b/7_jpg.rf.{2:032x}.png"], 2),
        (["train/a/7.png", "test/a/7.png", "train/a/7_flip.png", "test/a/7_flip.png"], 2),
        (["train/a/leaf_rot_1.png", "train/a/leaf_rot_2.png", "train/a/aug_1.png", "train/a/aug_2.png"], 4),
        (["train/a/2024_aug_01.png", "train/a/2024_aug_02.png", "train/a/cat (1).png", "train/a/cat (2).png"], 4),
    ],
)
def test_names_give_augmented_versions_away(tmp_path, names, distinct):
    others = [f"{side}/{label}/other.png" for side in ("train", "test") for label in "ab"]
    dataset = read_dataset(save(tmp_path, {name: scene(number) for number, name in enumerate(names + others)}))
    assert (
        len(set(CopyFinder.of(dataset).identities(record.photo for record in dataset.records).values())) == distinct + 4
    )


def test_twins_small_trials_and_pairs_use_no_photo_twice(tmp_path):
    dataset = read_dataset([(copy(scene(i, i % 2)), i % 2) for i in range(8) for copy in (halved, recompressed)])
    assert len(twin_pairs(dataset, count=99, seed=0)) == 4 and len(cut_episodes(dataset, count=99, seed=0).trials) == 2
    pairs = {f"{side}/{i}.png": scene(i, c) for c, side in enumerate(["before", "after"]) for i in range(4)}
    save(tmp_path, pairs | {name.replace(".", "x."): halved(image) for name, image in pairs.items()})
    gallery = pair_gallery(tmp_path, seed=0)
    assert len(gallery.photos) == len(gallery.queries) == 4


def test_a_fix_counts_copies_once_and_remembers_them():
    rows = [(scene(i, c), f"c{c}") for c in range(3) for i in range(10)]
    copies = [(halved(image), label) for image, label in rows]
    clean, leaky = (fix(toys.thumbnails(), photos=given, **SEARCH) for given in (rows, copies + rows))
    assert leaky.ledger == clean.ledger and len(leaky.origin.photos) == 2 * len(clean.origin.photos) > 0


def add_a_larger_copy(root):
    save(root, {"gallery/c0/large.png": scene(5, 0).resize((320, 256))})


def remove_the_copies(root):
    for file in list(root.rglob("x*.png")):
        file.unlink()


def rename(root):
    for number, file in enumerate(sorted(root.rglob("*.png"), reverse=True)):
        shutil.move(file, file.with_name(f"new{number}.png"))


@pytest.mark.parametrize("change", [add_a_larger_copy, remove_the_copies, rename])
def test_a_baseline_keeps_its_photos_whatever_becomes_of_their_copies(tmp_path, change):
    copies = {"gallery/c1/x.png": halved(scene(0, 1)), "gallery/c2/x.png": halved(scene(6, 2))}
    root = save(tmp_path / "data", split() | copies | {"gallery/c3/7_aug1.png": scene(99)})
    baseline = accept(evaluate(toys.thumbnails(), photos=root, **SEARCH), None).baseline
    change(root)
    results = evaluate(toys.thumbnails(), photos=root, baseline=baseline, **SEARCH)
    assert results.passed and results.results[0].lost_photos is None and results.metrics() == baseline.metrics()


def test_groups_that_a_copy_joined_stay_joined_for_the_baseline():
    rows = [(scene(i, i % 2), i % 2, i // 4) for i in range(24)]
    baseline = evaluate(toys.thumbnails(), photos=[*rows, (halved(rows[0][0]), 0, 1)], **SEARCH)
    results = evaluate(toys.thumbnails(), photos=rows, baseline=baseline, **SEARCH)
    assert len(results.results[0].trials) == 5 and results.metrics() == baseline.metrics()
    assert results.results[0].lost_photos is None


def test_a_baseline_of_release_0_3_keeps_its_copies_and_labels_and_so_does_the_one_accepted_from_it():
    rows = [(copy(scene(i, i % 3)), ["a", "b", "-1"][i % 3]) for i in range(12) for copy in (halved, recompressed)]
    options = {"photos": rows, "probes": ["photos.retrieval", "photos.by_class"], "cache": False}
    baseline = evaluate(toys.thumbnails(), copies="exact", keep_label="-1", **options)
    for stored in baseline.photo_sets.values():
        stored.stored_rules = None
    for _ in range(2):
        results = evaluate(toys.thumbnails(), baseline=baseline, **options)
        assert results.get("photos.retrieval").gallery.photos == 24 and results.metrics() == baseline.metrics()
        assert not any(result.lost_photos for result in results.results)
        baseline = accept(results, baseline).baseline
    anew = evaluate(toys.thumbnails(), **options | SEARCH)
    mixed = evaluate(toys.thumbnails(), baseline=accept(anew, baseline).baseline, **options)
    assert mixed.get("photos.retrieval").gallery.photos == 8
    assert mixed.get("photos.by_class").identity == baseline.get("photos.by_class").identity
