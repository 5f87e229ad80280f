"""Linear maps that shrink the directions in which right answers differ, and stretch those that should count."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from latent_probes.numerics.distances import Array, unit
from latent_probes.numerics.ranks import members

#: A direction with the mean variance is shrunk by the root of 1 + the first, and the attribute's main direction is
#: stretched by the root of 1 + the second.
SHRINKS, STRETCHES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 100, 1000), (0, 3, 15, 63)
_ROWS_AT_ONCE = 2048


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
    """Centres, shrinks and stretches. It is held as its axes, so a map of low rank is cheap at any width."""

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
    """Each vector's difference from the mean of its label, where the label has another."""
    rows = [vectors[places] - vectors[places].mean(axis=0) for places in members(labels).values() if len(places) > 1]
    return np.concatenate(rows) if rows else vectors[:0]


def _stacked(differences: Sequence[Array], width: int) -> Array:
    """Each kind of difference counts alike, however many there are of it and however large they are."""
    sizes = [float(np.linalg.norm(rows)) for rows in differences]
    scaled = [rows / size for rows, size in zip(differences, sizes, strict=True) if size > 1e-6]
    return np.concatenate(scaled, dtype=np.float64) if scaled else np.zeros((0, width))


def _principal_axes(rows: Array) -> tuple[Array, Array]:
    """The sums of squares along the axes that the rows span, and those axes as rows.

    With fewer rows than dimensions they come from the Gram matrix, whose cost is linear in the width.
    """
    few = len(rows) < rows.shape[1]
    variances, axes = np.linalg.eigh(rows @ rows.T if few else rows.T @ rows)
    spanned = variances > 1e-10 * variances.max(initial=0)
    variances, axes = variances[spanned], axes.T[spanned]
    return variances, (axes @ rows / np.sqrt(variances)[:, None] if few else axes).astype(np.float32)


class Fit:
    """The maps of every strength for some lessons."""

    def __init__(self, lessons: Sequence[Lesson]) -> None:
        width = lessons[0].points.shape[1]
        self._mean = np.mean([lesson.points.mean(axis=0) for lesson in lessons], axis=0).astype(np.float32)
        variances, self._axes = _principal_axes(_stacked([rows for one in lessons for rows in one.shrink], width))
        self._variances = variances * width / (variances.sum() or 1)
        self._stretch = _stacked([rows for lesson in lessons for rows in lesson.stretch], width)

    @property
    def strengths(self) -> list[Strength]:
        """Those worth trying, the gentlest first."""
        stretches = STRETCHES if len(self._stretch) else (0,)
        return [Strength(shrink, stretch) for shrink in SHRINKS for stretch in stretches]

    def at(self, strength: Strength) -> LinearMap:
        shrink = Scaling(self._axes, (1 + strength.shrink * self._variances) ** -0.5)
        variances, axes = _principal_axes(shrink(self._stretch if strength.stretch else self._stretch[:0]))
        stretch = Scaling(axes, (1 + strength.stretch * variances / variances.max(initial=1e-12)) ** 0.5)
        return LinearMap(self._mean, shrink, stretch)
