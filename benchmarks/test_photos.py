"""What 12-megapixel JPEGs cost the host, with a stub for the model, and how well and how fast copies are found."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import numpy as np
import pytest
from PIL import Image

from latent_probes import evaluate
from latent_probes.common import parallel
from latent_probes.data.copies import CopyFinder
from latent_probes.data.digests import Digests, ImageSummary
from latent_probes.stimuli.images import Photo, Picture, read_image
from support import needs, tiny
from support.copies import halved, identities, recompressed

PHOTOS, SIZE = 24, (4000, 3000)


@pytest.fixture(scope="module")
def real_files():
    root = needs.given_folder("LATENT_PROBES_REFERENCE", "photos/grocery/ and photos/subjects/")
    return sorted(root.glob("photos/grocery/*/*/*.jpg")) + sorted(root.glob("photos/subjects/*/*.*"))


@pytest.fixture(scope="module")
def large_files(real_files, tmp_path_factory):
    """Enlarged, with a sensor's grain, so that each takes about as many bytes as a phone's photo."""
    root, grain = tmp_path_factory.mktemp("large"), np.random.default_rng(0).integers(0, 12, (*SIZE[::-1], 1), "u1")
    for number, file in enumerate(real_files[::30][:PHOTOS]):
        pixels = np.minimum(np.asarray(Image.open(file).convert("RGB").resize(SIZE)), 243) + grain
        (root / f"c{number % 4}").mkdir(exist_ok=True)
        Image.fromarray(pixels).save(root / f"c{number % 4}/{number}.jpg", quality=92)
    return sorted(root.glob("*/*.jpg"))


def preprocess(image, processor=tiny.pillow_processor("Bit")()):  # noqa: B008
    """DINOv2's image processor."""
    return processor(images=[image], return_tensors="np")["pixel_values"][0]


class Stub:
    fingerprint = "stub"

    def __call__(self, images):
        return np.array([preprocess(image)[:, 14::28, 14::28].ravel() for image in images])


def seconds(work, clock=time.process_time):
    start = clock()
    work()
    return clock() - start


def plain_loop(files):
    return seconds(lambda: [preprocess(Image.open(file).convert("RGB")).shape for file in files])


def test_a_first_run_with_no_room_for_decoded_photos(large_files, monkeypatch, benchmark, figure):
    monkeypatch.setattr("latent_probes.data.digests.MAX_HELD_BYTES", 0)
    asked = {"probes": ["photos.retrieval"], "photos": large_files[0].parents[1], "cache": False}
    ratio = benchmark.pedantic(lambda: seconds(lambda: evaluate(Stub(), **asked)) / plain_loop(large_files))
    figure("A first run with no room for decoded photos, times the plain loop", [ratio], most=1.5)


def test_a_first_run_and_a_warm_one(large_files, tmp_path, benchmark, figure):
    first, warm, decodes = [], [], []

    def one_round():
        asked = {"probes": ["photos.retrieval"], "photos": large_files[0].parents[1]}
        asked["cache"], results = tmp_path / str(len(first)), []
        decodes.append(seconds(lambda: [Image.open(file).load() and None for file in large_files]))
        plain = plain_loop(large_files)
        first.append(seconds(lambda: results.append(evaluate(Stub(), **asked))) / plain)
        warm.append(seconds(lambda: results.append(evaluate(Stub(), **asked))) / decodes[-1])
        assert results[0].results == results[1].results and results[0].results[0].gallery.photos == PHOTOS

    benchmark.pedantic(one_round, rounds=3)
    note = f"A file has {median(file.stat().st_size for file in large_files) / 1e6:.1f} MB."
    figure("A first run, times a plain loop's decoding and preprocessing", first, most=1.5, note=note)
    note = f"A bare decode takes {1000 * median(decodes) / PHOTOS:.0f} ms."
    figure("A warm run, times the bare decodes", warm, most=0.2, note=note)


def digest_of_file(file):
    return ImageSummary.of(image := read_image(file)).digest, image


def test_one_worker_against_two(large_files, monkeypatch, benchmark, figure):
    """By the clock, so the machine must be idle. A worker process sends each decoded photo back."""

    def in_threads(workers):
        monkeypatch.setattr(parallel, "cores", lambda: workers)
        return seconds(lambda: Digests().scan(map(Photo, large_files)), time.perf_counter)

    def in_processes():
        with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
            return seconds(lambda: list(pool.map(digest_of_file, large_files)), time.perf_counter)

    one, threads, processes = benchmark.pedantic(lambda: (in_threads(1), in_threads(2), in_processes()))
    figure("Two threads, times the speed of one", [one / threads], note=f"One takes {one:.1f} s.")
    figure("Two processes, times the speed of one thread", [one / processes])


def test_one_worker_against_two_on_drawings(images, monkeypatch, benchmark, figure):
    """The image processor alone, as it feeds a card."""
    many = images * 16

    def in_threads(workers):
        monkeypatch.setattr(parallel, "cores", lambda: workers)
        return seconds(lambda: parallel.parallel_map(preprocess, many), time.perf_counter)

    def in_processes():
        with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
            list(pool.map(preprocess, images))
            return seconds(lambda: list(pool.map(preprocess, many, chunksize=16)), time.perf_counter)

    _, one, threads, processes = benchmark.pedantic(lambda: (*map(in_threads, (1, 1, 2)), in_processes()))
    figure("Drawings in two threads, times the speed of one", [one / threads], note=f"One takes {one:.1f} s.")
    figure("Drawings in two processes, times the speed of one thread", [one / processes])


def test_the_copies_that_are_found(real_files, benchmark, figure):
    originals = [read_image(file) for file in real_files]
    found = benchmark.pedantic(lambda: identities([*originals, *map(halved, originals), *map(recompressed, originals)]))
    own, *of_copies = np.reshape(found, (3, -1))
    for name, copies in zip(("half size", "JPEG quality 50"), of_copies, strict=True):
        note = f"{(copies == own).sum()} of {len(own)}."
        figure(f"The share of copies at {name} that is found", [(copies == own).mean()], least=0.98, note=note)
    figure("The share of distinct photos that is joined", [1 - len(set(own)) / len(own)], most=0.005)


@pytest.mark.parametrize("alike", [0, 6])
def test_finding_copies_among_ten_times_the_photos(alike, benchmark, figure):
    """Noise, alone or on one shared pattern that makes every photo a candidate for every other."""

    def cost(count):
        rng = np.random.default_rng(0)
        pattern = Image.fromarray(rng.integers(0, 32, (4, 4, 3), "u1")).resize((32, 32))
        pixels = alike * np.asarray(pattern) // 2 + rng.integers(0, 80, (count, 32, 32, 3), "u1")
        photos, digests = [Picture(Image.fromarray(one)) for one in pixels], Digests()
        digests.scan(photos)
        return seconds(lambda: found.append(len(set(CopyFinder(digests).identities(photos).values()))))

    found = []
    _, small, large = benchmark.pedantic(lambda: (cost(10), cost(5000), cost(50_000)))
    figure(
        f"Copies among 50,000 {'lookalikes' if alike else 'photos'}, times 5,000",
        [large / small],
        most=20,
        note=f"{large:.1f} s.",
    )
    assert found == [10, 5000, 50_000]
