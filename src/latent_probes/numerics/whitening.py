"""Linear maps that shrink the directions in which right answers differ, and stretch those that should count."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from latent_probes.numerics.distances import Array, unit
from latent_probes.numerics.ranks import members

#: A direction with the mean variance is shrunk by the root of 1 + the first, and the attribute's main direction is
#: stretched by the root of 1 + the second.
SHRINKS, STRETCHES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 100, 1000), (0, 3, 15, 63)


@dataclass(frozen=True)
class Lesson:
    """What a measure offers to fit on. Each array has one vector, or one difference of vectors, to a row."""

    points: Array
    #: Differences that should not count, and differences that should count for more.
    shrink: list[Array]
    stretch: list[Array] = field(default_factory=list)


class Strength(NamedTuple):
    shrink: float
    stretch: float


@dataclass(frozen=True)
class LinearMap:
    mean: Array
    matrix: Array
    strength: Strength

    def __call__(self, vectors: Array) -> Array:
        return unit((vectors - self.mean) @ self.matrix).astype(np.float32)


def residuals(vectors: Array, labels: Sequence[object]) -> Array:
    """Each vector's difference from the mean of its label, where the label has another."""
    rows = [vectors[places] - vectors[places].mean(axis=0) for places in members(labels).values() if len(places) > 1]
    return np.concatenate(rows) if rows else vectors[:0]


def _stacked(differences: Sequence[Array], width: int) -> Array:
    """Each kind of difference counts alike, however many there are of it and however large they are."""
    sizes = [float(np.linalg.norm(rows)) for rows in differences]
    scaled = [rows / size for rows, size in zip(differences, sizes, strict=True) if size > 1e-6]
    return np.concatenate(scaled).astype(np.float64) if scaled else np.zeros((0, width))


def _axes(rows: Array) -> tuple[Array, Array]:
    """The sums of squares along the rows' principal axes, and those axes as rows."""
    if len(rows) > rows.shape[1]:
        variances, axes = np.linalg.eigh(rows.T @ rows)
        return variances.clip(0), axes.T
    _, lengths, axes = np.linalg.svd(rows, full_matrices=False)
    return lengths**2, axes


class Fit:
    """The maps of every strength for some lessons."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        width = lessons[0].points.shape[1]
        self._mean: Array = np.array([lesson.points.mean(axis=0) for lesson in lessons]).mean(axis=0)
        variances, self._axes = _axes(_stacked([rows for lesson in lessons for rows in lesson.shrink], width))
        self._variances = variances * width / (variances.sum() or 1)
        self._stretch = _stacked([rows for lesson in lessons for rows in lesson.stretch], width)

    def maps(self, shrinks: Sequence[float] = SHRINKS, stretches: Sequence[float] = STRETCHES) -> Iterator[LinearMap]:
        """The gentlest first."""
        for shrink in shrinks:
            factors = (1 + shrink * self._variances) ** -0.5
            shrunk = np.eye(len(self._mean)) + self._axes.T * (factors - 1) @ self._axes
            variances, axes = _axes(self._stretch @ shrunk)
            for stretch in stretches if variances.size else [0]:
                factors = (1 + stretch * variances / variances.max(initial=1e-12)) ** 0.5
                matrix = shrunk + (shrunk @ axes.T) * (factors - 1) @ axes
                yield LinearMap(self._mean.astype(np.float32), matrix.astype(np.float32), Strength(shrink, stretch))

    def at(self, strength: Strength) -> LinearMap:
        return next(self.maps([strength.shrink], [strength.stretch]))
