"""Regularised whitening for a fix: shrink the directions that should not matter, and stretch those that should."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from latent_probes.numerics.distances import Array, unit
from latent_probes.numerics.retrieval import indices_by_key

#: The strengths to try. A direction of average variance is divided by sqrt(1 + shrink), and the attribute's main
#: direction is multiplied by sqrt(1 + stretch).
SHRINKS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 100, 1000)
STRETCHES = (0, 3, 15, 63)
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Lesson:
    """The training data that a measure gives a fix. Each row of an array is a vector, or a difference of two."""

    #: The vectors, whose mean the fix subtracts.
    points: Array
    #: Differences that should not count, and differences that should count for more.
    shrink: list[Array]
    stretch: list[Array] = field(default_factory=list)


class Strength(NamedTuple):
    shrink: float
    stretch: float


class Scaling(NamedTuple):
    """Multiplies the component along each axis by its factor, and leaves all other directions alone."""

    #: Orthonormal rows.
    axes: Array
    factors: Array

    def __call__(self, rows: Array) -> Array:
        steps = (rows @ self.axes.T) * (self.factors - 1).astype(rows.dtype)
        return np.asarray(rows + steps @ self.axes)


@dataclass(frozen=True)
class LinearMap:
    """Subtracts the mean, shrinks and stretches. It stores axes, not a matrix, so wide vectors stay cheap."""

    mean: Array
    shrink: Scaling
    stretch: Scaling

    def __call__(self, vectors: Array) -> Array:
        mapped = np.empty(vectors.shape, np.float32)
        for start in range(0, len(vectors), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            mapped[rows] = unit(self.stretch(self.shrink(vectors[rows] - self.mean)))
        return mapped

    def matrix(self) -> Array:
        """The (d, d) matrix that the centred vectors are multiplied by."""
        axes, factors = self.shrink
        shrunk = (axes.T * (factors - 1).astype(np.float32)) @ axes
        shrunk[np.diag_indices_from(shrunk)] += 1
        return self.stretch(shrunk)


def residuals(vectors: Array, labels: Sequence[object]) -> Array:
    """Each vector minus the mean of its class. Classes of one vector are left out."""
    rows = [
        vectors[indices] - vectors[indices].mean(axis=0)
        for indices in indices_by_key(labels).values()
        if len(indices) > 1
    ]
    return np.concatenate(rows) if rows else vectors[:0]


def _stacked(differences: Sequence[Array], width: int) -> Array:
    """Stack the arrays, each scaled to norm 1, so that every kind of difference has the same total weight."""
    sizes = [float(np.linalg.norm(rows)) for rows in differences]
    scaled = [rows / size for rows, size in zip(differences, sizes, strict=True) if size > 1e-6]
    return np.concatenate(scaled, dtype=np.float64) if scaled else np.zeros((0, width))


def _principal_axes(rows: Array) -> tuple[Array, Array]:
    """The uncentred PCA of the rows: the sum of squares along each principal axis, and the axes as rows.

    With fewer rows than dimensions they come from the Gram matrix, whose cost is linear in the width.
    """
    use_gram = len(rows) < rows.shape[1]
    variances, axes = np.linalg.eigh(rows @ rows.T if use_gram else rows.T @ rows)
    spanned = variances > 1e-10 * variances.max(initial=0)
    variances, axes = variances[spanned], axes.T[spanned]
    if use_gram:
        axes = axes @ rows / np.sqrt(variances)[:, None]
    return variances, axes.astype(np.float32)


class Fit:
    """The whitening of some lessons. It is fitted once, and `at` gives its map at any strength."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        width = lessons[0].points.shape[1]
        self._mean = np.mean([lesson.points.mean(axis=0) for lesson in lessons], axis=0).astype(np.float32)
        variances, self._axes = _principal_axes(_stacked([rows for lesson in lessons for rows in lesson.shrink], width))
        self._variances = variances * width / (variances.sum() or 1)
        self._stretch = _stacked([rows for lesson in lessons for rows in lesson.stretch], width)

    @property
    def strengths(self) -> list[Strength]:
        """The strengths to try, the weakest first."""
        stretches = STRETCHES if len(self._stretch) else (0,)
        return [Strength(shrink, stretch) for shrink in SHRINKS for stretch in stretches]

    def at(self, strength: Strength) -> LinearMap:
        shrink = Scaling(self._axes, (1 + strength.shrink * self._variances) ** -0.5)
        variances, axes = _principal_axes(shrink(self._stretch if strength.stretch else self._stretch[:0]))
        stretch = Scaling(axes, (1 + strength.stretch * variances / variances.max(initial=1e-12)) ** 0.5)
        return LinearMap(self._mean, shrink, stretch)
