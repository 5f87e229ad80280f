"""Analogy, invariance and matching on a grid of images.

A grid has two rows, such as two shapes, and a column for each value of an attribute, such as colour. Its images are
numbered row by row.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np

from latent_probes.numerics.distances import Array, margin, share, unit


@dataclass(frozen=True)
class Triplet:
    """A query with its nearest right answer, `target`, and its nearest wrong one, `rival`. Each is an image's index."""

    #: The images that make up the query: one, or the A, B and C of an analogy.
    asked: tuple[int, ...]
    target: int
    rival: int
    margin: float

    @property
    def hit(self) -> bool:
        return self.margin > 0

    @property
    def retrieved(self) -> int:
        return self.target if self.hit else self.rival


def hardest_triplet(asked: tuple[int, ...], distances: Array, right: list[int], wrong: list[int]) -> Triplet:
    """Set the nearest of the `right` images against the nearest of the `wrong` ones."""
    target = min(right, key=lambda image: distances[image])
    rival = min(wrong, key=lambda image: distances[image])
    return Triplet(asked, target, rival, margin(distances[target], distances[rival]))


def analogies(columns: int) -> list[tuple[int, int, int, int]]:
    """Every analogy (A, B, C, D) of the grid: A is to B in one row as C is to D in the other."""
    return [
        (row + i, row + j, other_row + i, other_row + j)
        for row, other_row in [(0, columns), (columns, 0)]
        for i, j in permutations(range(columns), 2)
    ]


def predict(a: Array, b: Array, c: Array) -> Array:
    """The predicted D of an analogy: C + B - A, on unit vectors."""
    return unit(unit(c) + unit(b) - unit(a))


def retrievals(distances: Array) -> list[Triplet]:
    """For each analogy, D against all other images, A, B and C included.

    `distances` is (analogies, images), from each prediction to each image.
    """
    count = distances.shape[1]
    return [
        hardest_triplet((a, b, c), row, [d], [i for i in range(count) if i != d])
        for (a, b, c, d), row in zip(analogies(count // 2), distances, strict=True)
    ]


def rate_without_inputs(distances: Array, columns: int) -> float | None:
    """The hit rate of the analogies when A, B and C cannot be retrieved. None if that leaves only D.

    `distances` may have further columns, for distractors from outside the grid.
    """
    if distances.shape[1] <= 4:
        return None
    hits = [
        margin(row[d], np.delete(row, [a, b, c, d]).min()) > 0
        for (a, b, c, d), row in zip(analogies(columns), distances, strict=True)
    ]
    return float(np.mean(hits))


def invariances(distances: Array) -> list[Triplet]:
    """For each image, each other image of its row against the other row's image in its own column."""
    return [hardest_triplet((a,), distances[a], [b], [c]) for a, b, c, _ in analogies(len(distances) // 2)]


def matches(distances: Array) -> list[Triplet]:
    """For each image and each other column, that column's image in the same row against the one in the other row."""
    return [hardest_triplet((a,), distances[a], [b], [d]) for a, b, _, d in analogies(len(distances) // 2)]


def attribute_share(distances: Array) -> float:
    """The mean distance along the rows, as a share of that plus the mean distance between the rows."""
    columns = len(distances) // 2
    along = [distances[row + i, row + j] for row in (0, columns) for i, j in combinations(range(columns), 2)]
    across = [distances[i, columns + i] for i in range(columns)]
    return share(float(np.mean(along)), float(np.mean(across)))
