"""Heatmaps: how much each patch changes between two images, and whether it lies on the object or the background."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from latent_probes.numerics.distances import TIE, Array, unit

#: The part of an image that a model sees: left, top, right and bottom, as proportions of its side.
Window: TypeAlias = tuple[float, float, float, float]
WHOLE: Window = (0.0, 0.0, 1.0, 1.0)


def coverage(mask: Array, window: Window, rows: int, columns: int) -> Array:
    """The proportion of each patch that the mask covers, when the window is cut into rows and columns."""

    def weights(low: float, high: float, cells: int, pixels: int) -> Array:
        """(cells, pixels): the proportion of each cell that each pixel takes up, along one axis."""
        edges = np.linspace(low * pixels, high * pixels, cells + 1)[:, None]
        starts = np.arange(pixels)
        overlap = np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)
        return overlap.clip(0) / (edges[1] - edges[0])

    left, top, right, bottom = window
    return weights(top, bottom, rows, mask.shape[0]) @ (mask > 0) @ weights(left, right, columns, mask.shape[1]).T


@dataclass(frozen=True)
class Regions:
    """Masks over the patch grid."""

    interior: Array
    edge: Array
    background: Array


def regions(covered: Array) -> Regions:
    """Split the patches by their `coverage`: wholly on the object, partly on it and wholly off it.

    If the grid is so coarse that no patch is wholly on the object, the best covered one counts as its interior.
    """
    background = covered < 1e-6
    interior = (covered > covered.max() - 1e-6) & ~background
    return Regions(interior, ~interior & ~background, background)


@dataclass(frozen=True)
class Heat:
    """The mean of a heatmap over each region."""

    interior: float
    edge: float
    background: float


def mean_heat(heat: Array, where: Regions) -> Heat:
    parts = (where.interior, where.edge, where.background)
    return Heat(*(float(heat[part].mean()) if part.any() else 0.0 for part in parts))


def change(before: Array, after: Array) -> Array:
    """The norm of each patch's change. A change that could be rounding error is set to 0."""
    heat = np.linalg.norm(after.astype(np.float64) - before, axis=-1)
    return np.where(heat > TIE * np.linalg.norm(before, axis=-1).mean(), heat, 0.0)


def cosine_change(before: Array, after: Array) -> Array:
    """The cosine distance of each patch, exactly 0 where nothing changed."""
    return ((unit(after) - unit(before)) ** 2).sum(axis=-1) / 2


def alignment(before: Array, after: Array, other: Array) -> Array:
    """The cosine between each patch of `other` and the mean change from `before` to `after`."""
    return unit(other) @ unit((after - before).mean(axis=(0, 1)))
