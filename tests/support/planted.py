"""Simulated vectors for the scan, with columns that have no effect, and causes that can be planted at a known cost."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from latent_probes import evaluate
from support import numbered


@dataclass
class World:
    vectors: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    columns: dict
    rng: np.random.RandomState

    def mean_ap(self, vectors=None):
        return numbered.truth(self.vectors if vectors is None else vectors, self.labels, self.groups)[1].mean()

    def plant(self, effect, cost=0.05):
        """Add the multiple of `effect` that lowers mAP by `cost`."""
        target, low, high = self.mean_ap() - cost, 0, 4
        for _ in range(7):
            middle = (low + high) / 2
            low, high = (low, middle) if self.mean_ap(self.vectors + middle * effect) < target else (middle, high)
        self.vectors = self.vectors + (low + high) / 2 * effect
        return self

    def part(self, rows):
        columns = {heading: cells[rows] for heading, cells in self.columns.items()}
        return World(self.vectors[rows], self.labels[rows], self.groups[rows], columns, self.rng)

    def third(self):
        return self.rng.permutation(len(self.labels)) % 3 == 0

    def along(self, amounts):
        """An effect in one random direction."""
        return np.outer(amounts - np.mean(amounts), self.rng.standard_normal(self.vectors.shape[1]))

    def rows(self):
        return numbered.rows(self.labels, group=self.groups, **self.columns)

    def evaluate(self, **options):
        options = {"photos": self.rows(), "probes": ["photos.retrieval"], "copies": "exact"} | options
        return evaluate(numbered.looking_up(self.vectors), **options)


def world(seed, classes=30, photos=300, width=64, noise=1.3, group_size=1, skew=0, decay=0):
    """Some classes are harder than others. The variance of the noise's k-th axis goes as 1 / k ** `decay`."""
    rng, units = np.random.RandomState(seed), photos // group_size
    sizes = 1 / np.arange(1, classes + 1) ** skew
    groups = np.repeat(np.arange(units), group_size)
    labels = (rng.choice(classes, units, p=sizes / sizes.sum()) if skew else np.arange(units) % classes)[groups]
    scales = np.arange(1.0, width + 1) ** (-decay / 2)
    errors = 0.8 * rng.standard_normal((units, width))[groups] + 0.6 * rng.standard_normal((photos, width))
    hardness = rng.uniform(0.7, 1.3, classes)[labels]
    errors *= noise * hardness[:, None] * scales / np.sqrt(np.mean(scales**2))
    columns = {
        "id": rng.permutation(photos),
        "uuid": [f"secret-{number}" for number in range(photos)],
        "site": rng.choice(["secret-north", "secret-south", "secret-west"], units)[groups],
        "shift": rng.randint(10, size=photos),
        "age": rng.normal(50, 10, units)[groups],
        "aisle": rng.randint(3, size=classes)[labels],
        "hardness": hardness,
        "measured_hardness": hardness + rng.normal(0, 0.01, photos),
    }
    return World(rng.standard_normal((classes, width))[labels] + errors, labels, groups, columns, rng)


def found(results):
    return [(finding.kind, finding.name) for finding in results.scan]


def _pattern_and_exposure(weight):
    def vector(image):
        grey = np.asarray(image.convert("L").resize((8, 8), Image.Resampling.BOX), float).ravel() + 1
        return np.append(grey / grey.mean() - 1, weight * (grey.mean() / 100 - 1) + 1e-3)

    def encoder(images):
        return np.array([vector(image) for image in images])

    encoder.fingerprint = f"exposure {weight}"
    return encoder


def sees_exposure():
    return _pattern_and_exposure(2)


def ignores_exposure():
    return _pattern_and_exposure(0)
