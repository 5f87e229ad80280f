"""Distances, and the two scale-free numbers made from them."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

#: Distances closer than this are equal. It lies above float32's rounding of a unit vector.
TIE = 1e-5


def unit(vectors: Array) -> Array:
    """Float64 unit vectors along the last axis. A zero vector stays zero."""
    wide = np.asarray(vectors, dtype=np.float64)
    norms = np.linalg.norm(wide, axis=-1, keepdims=True)
    return wide / np.where(norms == 0, 1, norms)


def euclidean(queries: Array, pool: Array) -> Array:
    """(queries, pool) distances, by subtraction: the dot-product short cut loses the small ones."""
    wide = np.asarray(pool, dtype=np.float64)
    differences = (wide - query for query in queries)
    return np.sqrt([np.einsum("ij,ij->i", one, one) for one in differences])


def disagreement(queries: Array, pool: Array) -> Array:
    """(queries, pool) shares of tokens that differ."""
    return np.array([(pool != query).mean(axis=1) for query in queries])


def margin(right: float, wrong: float) -> float:
    """From -1 to 1, and positive only if `right` is the smaller distance. A tie is 0, which is a miss."""
    return 0.0 if abs(wrong - right) <= TIE else float((wrong - right) / (wrong + right))


def share(attribute: float, carrier: float) -> float:
    """How much of the distance in a grid the attribute makes."""
    return 0.0 if attribute <= TIE else float(attribute / (attribute + carrier))
