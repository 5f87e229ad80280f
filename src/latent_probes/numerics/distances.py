"""Distances between vectors, and two ratios of them that do not depend on scale: the margin and the share."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

#: Distances closer than this count as equal. It is above the rounding error of a float32 unit vector.
TIE = 1e-5


def unit(vectors: Array) -> Array:
    """Float64 unit vectors along the last axis. A zero vector stays zero."""
    wide = np.asarray(vectors, dtype=np.float64)
    norms = np.linalg.norm(wide, axis=-1, keepdims=True)
    return wide / np.where(norms == 0, 1, norms)


def row_cosines(old: Array, new: Array) -> Array | None:
    """The cosine of each unit vector with the one in the same row. None if the two arrays differ in shape."""
    if old.shape != new.shape:
        return None
    return np.einsum("ij,ij->i", old, new, dtype=np.float64).clip(-1, 1)


def euclidean(queries: Array, pool: Array) -> Array:
    """(queries, pool) distances. They are found by subtraction, since dot products round small distances away."""
    wide = np.asarray(pool, dtype=np.float64)
    differences = (wide - query for query in queries)
    return np.sqrt([np.einsum("ij,ij->i", one, one) for one in differences])


def disagreement(queries: Array, pool: Array) -> Array:
    """(queries, pool) Hamming distances between rows of tokens, as proportions."""
    return np.array([(pool != query).mean(axis=1) for query in queries])


def margin(right: float, wrong: float) -> float:
    """How much nearer the right answer is than the wrong one, from -1 to 1. A tie gives 0, which counts as a miss."""
    return 0.0 if abs(wrong - right) <= TIE else float((wrong - right) / (wrong + right))


def share(attribute: float, carrier: float) -> float:
    """The distance due to a change of attribute (say colour), over that plus the distance due to its carrier."""
    return 0.0 if attribute <= TIE else float(attribute / (attribute + carrier))
