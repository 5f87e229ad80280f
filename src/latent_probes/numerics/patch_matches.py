"""Nearest-neighbour matching between the patches of two images, and where those patches lie."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from latent_probes.numerics.distances import TIE, Array, unit
from latent_probes.numerics.patch_grid import Window

#: Stands for the nearest patch where all are equally near.
NO_MATCH = -1
#: A denser grid is queried at every second, third, ... row and column, which bounds the cost.
_MOST_QUERIES_A_SIDE = 32
_QUERIES_AT_ONCE = 128
#: Contrast is taken over at least this share of an image's side, since a few pixels always look flat.
_LEAST_CONTRAST_BOX = 1 / 16


@dataclass(frozen=True)
class PatchMatches:
    """The nearest patches in a second image, for those of a first. It is plain data, so that it can be cached."""

    rows: int
    columns: int
    #: For each of `query_indices`, the index of its nearest patch, counted row by row, or `NO_MATCH`.
    nearest: list[int]
    #: The norms of the same tokens before the model's last normalisation, if they are known.
    norms: list[float] | None = None


def query_indices(rows: int, columns: int) -> Array:
    """The patches that look for a match, counted row by row. Up to 32×32, that is all of them."""
    row_step, column_step = (math.ceil(side / _MOST_QUERIES_A_SIDE) for side in (rows, columns))
    return np.arange(rows * columns).reshape(rows, columns)[::row_step, ::column_step].ravel()


def nearest_patches(first: Array, second: Array, norms: Array | None = None) -> PatchMatches:
    """Match by cosine. `first` and `second` are (rows, columns, d), and `norms` is (rows, columns) for `first`.

    A tokenizer's patches often tie. Fixed noise breaks those ties, so that no place in the frame is favoured.
    """
    rows, columns, width = first.shape
    indices = query_indices(rows, columns)
    queries, candidates = unit(first.reshape(-1, width)[indices]), unit(second.reshape(-1, width))
    noise = np.random.RandomState(0)  # unlike Generator's, its stream is the same in every release of NumPy
    nearest: list[int] = []
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        cosines = queries[start : start + _QUERIES_AT_ONCE] @ candidates.T
        best = (cosines + 1e-12 * noise.random_sample(cosines.shape)).argmax(axis=1)
        nearest += np.where(np.ptp(cosines, axis=1) > TIE, best, NO_MATCH).tolist()
    lengths = None if norms is None else [float(f"{norm:.4g}") for norm in norms.ravel()[indices]]
    return PatchMatches(rows, columns, nearest, lengths)


def patch_size(window: Window, rows: int, columns: int) -> Array:
    """A patch's width and height, as shares of the image's side."""
    left, top, right, bottom = window
    return np.array([(right - left) / columns, (bottom - top) / rows])


def patch_centres(window: Window, rows: int, columns: int) -> Array:
    """The (x, y) of each patch, row by row, as shares of the image's side before the model's resize and crop."""
    row, column = np.divmod(np.arange(rows * columns), columns)
    return window[:2] + (np.stack([column, row], axis=1) + 0.5) * patch_size(window, rows, columns)


def contrast(pixels: Array, centres: Array, size: Array) -> Array:
    """The standard deviation of the (height, width, 3) pixels in a box at each centre, in the most varied channel.

    A box that lies outside the image, in a model's padding, has none.
    """
    sides, half = np.array(pixels.shape[1::-1]), np.maximum(size, _LEAST_CONTRAST_BOX) / 2
    # Rounding twice puts an edge that lies between two pixels on the same side on every processor.
    edges = np.rint(np.round([(centres - half) * sides, (centres + half) * sides], 6)).clip(0, sides).astype(int)
    (left, top), (right, bottom) = edges.transpose(0, 2, 1)
    areas = np.maximum((right - left) * (bottom - top), 1)[:, None]

    def box_means(values: Array) -> Array:
        sums = np.pad(values.cumsum(axis=0).cumsum(axis=1), ((1, 0), (1, 0), (0, 0)))
        return (sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]) / areas

    wide = pixels.astype(np.int64)
    return np.sqrt((box_means(wide**2) - box_means(wide) ** 2).clip(0).max(axis=1))
