"""Simulated vectors for the scan, with columns that have no effect, and causes that can be planted at a known cost."""

from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace

import numpy as np
from PIL import Image

from latent_probes import evaluate
from latent_probes.data.digests import ImageSummary
from latent_probes.scan.findings import scan
from latent_probes.scan.search import Search
from latent_probes.stimuli.images import ImageHeader
from support import numbered


@dataclass
class World:
    vectors: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    columns: dict
    rng: np.random.RandomState

    def mean_ap(self, vectors=None):
        unit = _unit(self.vectors if vectors is None else vectors)
        outside = self.groups[:, None] != self.groups
        order = np.argsort(np.where(outside, -unit @ unit.T, 2), axis=1)
        right = np.take_along_axis(outside & (self.labels[:, None] == self.labels), order, axis=1)
        right = right[right.any(axis=1)]
        precisions = right.cumsum(axis=1) / np.arange(1, len(unit) + 1)
        return np.mean((precisions * right).sum(axis=1) / right.sum(axis=1))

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

    def findings(self, queries=None):
        """The scan's findings, far sooner than by a run. If `queries` marks some photos, they search the rest."""
        is_query = np.full(len(self.labels), True) if queries is None else queries
        in_gallery = is_query if queries is None else ~queries
        has_match = ((self.labels[:, None] == self.labels) & (self.groups[:, None] != self.groups) & in_gallery).any(1)
        shuffled, asked = np.random.RandomState(0).permutation(len(self.labels)), is_query & has_match
        rows = np.append(shuffled[asked[shuffled]], shuffled[(in_gallery & ~asked)[shuffled]])
        gallery, vectors = np.flatnonzero(in_gallery[rows]), _unit(self.vectors[rows]).astype(np.float32)
        search = Search([self._record(row) for row in rows], gallery, vectors[: asked.sum()], vectors[gallery])
        outcome = scan("toy", search, list(self.columns), SimpleNamespace(attributes=_attributes))
        assert not outcome.skipped
        return [finding.row for finding in outcome.findings]

    def _record(self, row):
        cells = {heading: str(cells[row]) for heading, cells in self.columns.items()}
        return SimpleNamespace(photo=row, row=row, label=self.labels[row], group=self.groups[row], value=cells.get)


def _unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@cache
def _attributes(number):
    return ImageSummary.of_photo(numbered.photo(int(number)), ImageHeader).attributes


def world(seed, classes=30, photos=300, width=64, noise=1.3, group_size=1, skew=0, decay=0, class_decay=0):
    """Some classes are harder than others. `decay` is the exponent of the noise's spectrum, as `class_decay` is of
    the class means'.
    """
    rng, units = np.random.RandomState(seed), photos // group_size
    sizes = 1 / np.arange(1, classes + 1) ** skew
    groups = np.repeat(np.arange(units), group_size)
    labels = (rng.choice(classes, units, p=sizes / sizes.sum()) if skew else np.arange(units) % classes)[groups]
    errors = 0.8 * rng.standard_normal((units, width))[groups] + 0.6 * rng.standard_normal((photos, width))
    hardness = rng.uniform(0.7, 1.3, classes)[labels]
    errors *= noise * hardness[:, None] * _power_law(width, decay)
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
    means = rng.standard_normal((classes, width)) * _power_law(width, class_decay)
    return World(means[labels] + errors, labels, groups, columns, rng)


def _power_law(width, decay):
    """Scales whose squares go as 1 / k ** `decay`, and are 1 on average."""
    variances = np.arange(1.0, width + 1) ** -decay
    return np.sqrt(variances / variances.mean())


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
