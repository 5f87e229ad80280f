"""How far two encoders' vectors of the same images agree."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from latent_probes.numerics.distances import Array
from latent_probes.numerics.ranks import cosine_rows

NEIGHBOURS = 10
#: Of more queries, this many are taken at even steps.
MOST_QUERIES = 2000
#: A neighbour that lies this near to the last place shares it.
_TIE = 2e-6


@dataclass(frozen=True)
class Embedded:
    """The unit vectors of some distinct images, and which of them search and are searched."""

    every: Array
    queries: Array
    pool: Array


def cosines(old: Array, new: Array) -> Array | None:
    """Row by row. None where the vectors differ in size."""
    return np.einsum("ij,ij->i", old, new, dtype=np.float64).clip(-1, 1) if old.shape == new.shape else None


def neighbours_kept(old: Embedded, new: Embedded) -> tuple[int, int, float]:
    """The number k, the queries, and the mean share of a query's k nearest images that are still among them."""
    k = min(NEIGHBOURS, len(old.pool) // 2)
    if not k or not len(old.queries):
        return 0, 0, 0.0
    queries, kept = old.queries[:: -(-len(old.queries) // MOST_QUERIES)], []
    rows = (cosine_rows(side.every[queries], side.every[side.pool]) for side in (old, new))
    for query, before, after in zip(queries, *rows, strict=True):
        before[old.pool == query] = after[old.pool == query] = -np.inf
        nearest = np.argpartition(after, -k)[-k:]
        kept.append(np.mean(before[nearest] >= np.partition(before, -k)[-k] - _TIE))
    return k, len(queries), float(np.mean(kept))
