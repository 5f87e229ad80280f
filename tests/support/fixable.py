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
