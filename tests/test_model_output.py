"""Vectors that change their width, collapse on photos or are whole numbers; and a module's modes around a pass."""

import numpy as np
import pytest
import torch
from PIL import Image

from latent_probes import evaluate
from latent_probes.encoders.backends.precision import infer
from latent_probes.encoders.cache import Cache
from latent_probes.encoders.custom import from_factory
from latent_probes.encoders.engine import Options
from latent_probes.errors import EncoderError
from support import toys
from support.running import in_memory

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


def test_so_is_one_that_differs_from_the_caches():
    opened(Cut(40), store := Cache(None)).describe()
    with pytest.raises(EncoderError, match=r"from 40 numbers to 41.*fingerprint"):
        opened(Cut(41), store).embed(NOISE)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_so_is_one_that_changes_among_the_anchors(batch_size):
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


WHOLE_NUMBERS = {
    "pixels": (pixels, False),
    "pixels as floats": (lambda images: pixels(images).astype(float), False),
    "int8": (lambda images: (127 * projected(images) / np.abs(projected(images)).max()).astype("i1"), False),
    "small counts": (lambda images: pixels(images) // 16, False),
    "histograms": (lambda images: np.array([image.histogram() for image in images]), False),
    "large floats": (lambda images: np.rint(projected(images) * 2**18).astype("f4"), False),
    "packed": (lambda images: np.packbits(projected(images) > 0, axis=1), True),
    "packed, as JSON gives them": (lambda images: np.packbits(projected(images) > 0, axis=1).astype(float), True),
    "packed, less 128": (lambda images: np.packbits(projected(images) > 0, axis=1).astype(int) - 128, True),
    "packed in words": (lambda images: np.packbits(projected(images) > 0, axis=1).view("u8"), True),
}


@pytest.mark.parametrize("name", WHOLE_NUMBERS)
def test_only_whole_numbers_that_could_be_packed_bits_are_called_so(name):
    model, could_be = WHOLE_NUMBERS[name]
    assert opened(model).describe().may_be_packed is could_be


class CachesItsWeight(torch.nn.Linear):
    """As LeViT caches its attention biases."""

    cached = None

    def train(self, mode=True):
        self.cached = None
        return super().train(mode)

    def forward(self, x):
        self.cached = self.weight.clone() if self.cached is None else self.cached
        return x @ self.cached.T


def test_modes_are_switched_by_the_modules_own_methods_and_each_is_restored():
    shared = torch.nn.Dropout()
    frozen = torch.nn.Sequential(torch.nn.BatchNorm1d(2), shared)
    model = torch.nn.Sequential(shared, CachesItsWeight(2, 2), frozen)
    frozen.eval(), shared.train()
    before = [module.training for module in model.modules()]
    assert not any(infer(model, lambda: [model(torch.ones(1, 2)), [m.training for m in model.modules()]])[1])
    assert model[1].cached is None and [module.training for module in model.modules()] == before
    with pytest.raises(ZeroDivisionError):
        infer(model, lambda: 1 / 0)
    assert [module.training for module in model.modules()] == before


def test_a_module_from_torch_export_which_refuses_eval_runs():
    model = torch.export.export(torch.nn.Flatten(), (torch.ones(1, 3, 8, 8),)).module()
    encoder = in_memory(model, lambda image: torch.tensor(pixels([image]).reshape(3, 8, 8)).float(), batch_size=1)
    assert encoder.embed(NOISE[:2]).shape == (2, 192)
