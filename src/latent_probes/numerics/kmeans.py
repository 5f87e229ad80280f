"""k-means that gives the same labels on every processor.

Points and centres are whole numbers, small enough that float64 holds every sum of their products exactly. So the
order in which a BLAS kernel adds them changes nothing, and a tie is a true tie, which goes to the lowest index.
"""

from __future__ import annotations

import numpy as np

from latent_probes.numerics.distances import Array

#: Centres are kept to 1/64 of a grey level. Squared distances of 14×14 RGB patches then stay under 2**38.
_FIXED_POINT_SCALE = 64
_STARTS = 4
_CANDIDATES = 4
_MAX_ITERATIONS = 300


class _Points:
    """The distinct rows, with the number of copies of each. Most patches of a drawing are the same blank canvas."""

    def __init__(self, rows: Array) -> None:
        numbers: dict[bytes, int] = {}
        self.point_of_row = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows])
        _, first_rows, self.copies = np.unique(self.point_of_row, return_index=True, return_counts=True)
        self.values = rows[first_rows].astype(np.float64) * _FIXED_POINT_SCALE
        self._squares = (self.values**2).sum(axis=1)

    def squared_distances(self, centres: Array) -> Array:
        """(centres, points) squared distances, which are exact."""
        return ((centres**2).sum(axis=1)[:, None] - 2 * centres @ self.values.T + self._squares).astype(np.int64)


def _initial_centres(points: _Points, count: int, rng: np.random.RandomState) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007)."""
    chosen = [points.point_of_row[int(rng.random_sample() * len(points.point_of_row))]]
    nearest = points.squared_distances(points.values[chosen])[0]
    while len(chosen) < count:
        cumulative = nearest[points.point_of_row].cumsum()
        draws = (rng.random_sample(_CANDIDATES) * int(cumulative[-1])).astype(np.int64)
        candidates = points.point_of_row[np.searchsorted(cumulative, draws)]
        nearest_with_candidate = np.minimum(nearest, points.squared_distances(points.values[candidates]))
        best = (nearest_with_candidate @ points.copies).argmin()
        chosen.append(candidates[best])
        nearest = nearest_with_candidate[best]
    return points.values[chosen]


def _lloyd(points: _Points, centres: Array) -> tuple[int, Array, Array]:
    """Run Lloyd's algorithm, and return the inertia, the labels and the centres. An empty cluster keeps its centre."""
    clusters = np.arange(len(centres))[:, None]
    labels = np.full(len(points.values), -1)
    sizes, sums = np.zeros((len(centres), 1)), np.zeros_like(centres)
    for _ in range(_MAX_ITERATIONS):
        previous, labels = labels, points.squared_distances(centres).argmin(axis=0)
        # The sums are exact, so only the points that changed cluster need adding and taking away.
        changed = np.flatnonzero(labels != previous)
        net_gain = (labels[changed] == clusters).astype(np.float64) - (previous[changed] == clusters)
        net_gain *= points.copies[changed]
        sizes += net_gain.sum(axis=1, keepdims=True)
        sums += net_gain @ points.values[changed]
        moved = np.where(sizes > 0, np.rint(sums / sizes.clip(1)), centres)
        if np.array_equal(moved, centres):
            break
        centres = moved
    distances = points.squared_distances(centres)
    return int(distances.min(axis=0) @ points.copies), distances.argmin(axis=0)[points.point_of_row], centres


def kmeans(values: Array, count: int, seed: int) -> tuple[Array, Array]:
    """Cluster rows of bytes into `count` clusters. Return each row's label and the centres, from the best start."""
    points = _Points(values)
    rng = np.random.RandomState(seed % 2**32)  # the one stream that NumPy keeps fixed across releases
    fits = [_lloyd(points, _initial_centres(points, count, rng)) for _ in range(_STARTS)]
    _, labels, centres = min(fits, key=lambda fit: fit[0])
    return labels, centres / _FIXED_POINT_SCALE
