"""Toy encoders that have the information and weigh it badly, and some that lack it."""

import zlib
from dataclasses import replace

import numpy as np

from latent_probes import Grid
from latent_probes.stimuli import SHAPES, samples
from support import numbered, toys


def swamped(labels, seed=0, noise=0.5):
    """Classes in 20 dimensions, under four that vary far more and tell nothing."""
    nuisance = 6 * np.random.RandomState(seed + 1).standard_normal((len(labels), 4))
    return np.hstack([numbered.clusters(labels, noise, 20, seed), nuisance])


WORDS = [first + second + "ka" for first in ("ba", "do", "fi") for second in ("ra", "se", "ti", "vo")]


class TwoTowers:
    """Images and texts of `WORDS` in two cones far apart, as in CLIP. Photo n is of word n % 12.

    The photos vary most in four dimensions that tell little.
    With `reads_those`, text describes those four, and is noise in the rest.
    """

    def __init__(self, reads_those=False):
        rng, labels = np.random.RandomState(0), np.arange(720) % 12
        meaning, hints = rng.randn(12, 26), 5 * rng.randn(12, 4)
        varied = reads_those * hints[labels] + 3 * rng.randn(720, 4)
        cone = np.stack([8 * rng.uniform(0.8, 1.6, 12)[labels], np.zeros(720)], axis=1)
        self.images = np.hstack([meaning[labels] + 0.7 * rng.randn(720, 26), varied, cone])
        described = [1.5 * rng.randn(12, 26), hints] if reads_those else [meaning, 0 * hints]
        self.texts = np.hstack([*described, np.tile([0, 8], (12, 1))])

    def __call__(self, images):
        return numbered.looking_up(self.images)(images)

    def embed_text(self, texts):
        def vector(text):
            named = [row for word, row in zip(WORDS, self.texts, strict=True) if word in text]
            return named[0] if named else np.random.RandomState(zlib.crc32(text.encode())).randn(32)

        return np.array([vector(text) for text in texts])


def reads_what_varies():
    return TwoTowers(reads_those=True)


def resized(rng):
    shape = samples.shape(rng)
    return Grid([replace(shape, kind=kind, size=size) for size in (shape.size, 48)] for kind in rng.pick(SHAPES, 2))


def _each(vector):
    return lambda images: np.array([vector(image) for image in images])


def _ink(image):
    pixels = np.asarray(image, int)[::2, ::2]
    return np.abs(pixels - pixels[0, 0]).sum(axis=2) > 30


def minds_size():
    return _each(lambda image: np.append(toys.shape_of(image), 3 * np.tanh(np.log(_ink(image).mean() / 0.07 + 1e-3))))


def thrown_by_the_dark():
    def vector(image):
        cells = np.asarray(image.convert("L").resize((4, 4), 4), float).ravel()
        pattern = (cells - cells.mean() + 1e-3 * np.arange(16)) / (np.std(cells) + 1e-3) / 4
        return np.append(pattern + (cells.mean() < 90) * np.linspace(-2, 2, 16) ** 3, 1)

    return _each(vector)


def colour_blind():
    return _each(lambda image: np.asarray(image.convert("L").resize((6, 6), 4), float).ravel() - 127.5)


def sees_only_the_place():
    def vector(image):
        place = np.argwhere(_ink(image)).mean(axis=0) / 56 - 1 if _ink(image).any() else np.zeros(2)
        return np.concatenate([place, [1], 0.01 * np.random.RandomState(zlib.crc32(image.tobytes())).randn(29)])

    return _each(vector)


def barely_sees_the_dark():
    """The subject, a trace of the light, and more noise than that in two dimensions of its own."""

    def vector(image):
        bands = np.asarray(image.convert("L").resize((1, 4), 4), float).ravel()
        noise = np.random.RandomState(zlib.crc32(image.tobytes())).randn(2)
        subject = (bands - bands.mean() + 1e-3 * np.arange(4)) / (np.std(bands) + 1e-3) / 2
        return np.concatenate([subject, [0.1 * (bands.mean() < 70), 1], 0.2 * noise])

    return _each(vector)
