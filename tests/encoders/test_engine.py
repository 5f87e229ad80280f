"""The engine: batches that run out of memory, and vectors that change their width, collapse or are packed bits."""

import hashlib

import numpy as np
import pytest
from PIL import Image

from latent_probes import evaluate, load
from latent_probes.encoders.cache import Cache
from latent_probes.encoders.custom import from_factory
from latent_probes.encoders.devices import Options
from latent_probes.errors import EncoderError
from support import plain_search, toys

NOISE = [Image.fromarray(np.random.default_rng(seed).integers(0, 256, (8, 8, 3), "u1")) for seed in range(12)]
WEIGHTS = np.random.default_rng(0).normal(size=(192, 256))


def opened(model, store=None, **options):
    return from_factory("mine", lambda: model, store or Cache(None), Options(**options))


class Cut:
    fingerprint = "never changed"

    def __init__(self, width):
        self.width = width

    def __call__(self, images):
        return toys.thumbnails()(images)[:, : self.width]


def test_a_width_that_changes_between_batches_is_named_and_not_cached():
    (encoder := opened(model := Cut(40))).embed(NOISE[:2])
    model.width = 41
    with pytest.raises(EncoderError, match="from 40 numbers to 41"):
        encoder.embed(NOISE[2:])
    model.width = 40
    assert encoder.embed(NOISE).shape == (12, 40)


def test_a_width_that_differs_from_the_cached_one_is_an_error():
    opened(Cut(40), store := Cache(None)).describe()
    with pytest.raises(EncoderError, match=r"from 40 numbers to 41.*fingerprint"):
        opened(Cut(41), store).embed(NOISE)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_width_that_changes_among_the_anchors_is_an_error(batch_size):
    widths = iter(range(40, 48))
    encoder = opened(lambda images: [row[: next(widths)] for row in toys.thumbnails()(images)], batch_size=batch_size)
    with pytest.raises(EncoderError, match="changes the width"):
        encoder.describe()


def test_a_model_may_write_every_batch_to_one_buffer():
    buffer = np.empty((1, 48))
    encoder = opened(lambda images: np.add(toys.thumbnails()(images), 0, out=buffer), batch_size=1)
    np.testing.assert_allclose(encoder.embed(NOISE), opened(toys.thumbnails()).embed(NOISE), atol=1e-6)


def test_one_vector_for_all_photos_is_an_error():
    def model(images):
        return [
            row if image.width > 8 else np.ones(48)
            for image, row in zip(images, toys.thumbnails()(images), strict=True)
        ]

    photos = [(image, number % 3) for number, image in enumerate(NOISE)]
    with pytest.raises(EncoderError, match="one vector for all 12"):
        evaluate(model, photos=photos, probes=["photos.retrieval"])


def pixels(images):
    return np.array([np.asarray(image.resize((8, 8))).ravel() for image in images])


def projected(images):
    return (pixels(images) - 100.0) @ WEIGHTS


def scaled(images, top):
    return top * projected(images) / np.abs(projected(images)).max(axis=1, keepdims=True)


def codes(images):
    return np.packbits(projected(images) > 0, axis=1)


QUANTITIES = {
    "pixels": pixels,
    "pixels as floats": lambda images: pixels(images).astype(float),
    "mean colour": lambda images: pixels(images).reshape(len(images), -1, 3).mean(axis=1).astype("u1"),
    "mask": lambda images: 255 * (projected(images) > 0),
    "int8": lambda images: scaled(images, 127).astype("i1"),
    "int16": lambda images: scaled(images, 32767).astype("i2"),
    "small counts": lambda images: pixels(images) // 16,
    "histograms": lambda images: np.array([image.histogram() for image in images]),
    "large floats": lambda images: np.rint(projected(images) * 2**18).astype("f4"),
}
PACKED = {
    "bytes": codes,
    "64 bits": lambda images: codes(images)[:, :8],
    "as JSON gives them": lambda images: codes(images).astype(float),
    "less 128": lambda images: codes(images).astype(int) - 128,
    "words": lambda images: codes(images).view("u8"),
    "hashes": lambda images: [list(hashlib.sha256(image.tobytes()).digest()) for image in images],
}


@pytest.mark.parametrize("name", QUANTITIES)
def test_whole_numbers_that_are_quantities_are_scored_as_they_are(name):
    expected = plain_search.unit(QUANTITIES[name](NOISE).astype(float))
    np.testing.assert_allclose(opened(QUANTITIES[name]).embed(NOISE), expected, atol=1e-6)


@pytest.mark.parametrize("name", PACKED)
def test_packed_bits_are_refused(name):
    with pytest.raises(EncoderError, match="unpackbits"):
        opened(PACKED[name]).embed(NOISE)


def test_both_remedies_for_packed_bits_work():
    signs = opened(lambda images: np.unpackbits(codes(images).view(np.uint8), axis=1) * 2.0 - 1).embed(NOISE)
    bits = projected(NOISE) > 0
    np.testing.assert_allclose(signs @ signs[0], 1 - 2 * (bits != bits[0]).mean(axis=1), atol=1e-6)
    assert opened(lambda images: codes(images) / 256).embed(NOISE).shape == (12, 32)


def test_running_out_of_memory_on_one_image_is_an_error(images):
    def model(batch):
        if len(batch) > max_batch:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return toys.thumbnails()(batch)

    max_batch, encoder = 2, opened(model, batch_size=16)
    np.testing.assert_allclose(encoder.embed(images), load("py:support.toys:thumbnails").embed(images))
    assert encoder.batch_size == 2
    max_batch = 0
    with pytest.raises(EncoderError, match="out of memory on one image"):
        encoder.embed([images[0].rotate(5)])


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 1073741824 bytes.",
        "The paging file is too small for this operation to complete.",
        "MPS backend out of memory",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED",
        "Invalid buffer size: 18.75 GB",
    ],
)
def test_each_way_to_run_out_of_memory_halves_the_batch(message, images):
    def model(batch):
        if len(batch) > 2:
            raise RuntimeError(message)
        return toys.thumbnails()(batch)

    encoder = from_factory("small card", lambda: model, Cache(None), Options())
    np.testing.assert_allclose(encoder.embed(images), load("py:support.toys:thumbnails").embed(images))
    assert encoder.batch_size == 2
