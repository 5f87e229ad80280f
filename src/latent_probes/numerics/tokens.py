"""A tokenizer's grids of tokens, and analogies solved by substituting tokens."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latent_probes.numerics.distances import Array, unit


def mode(tokens: Array) -> int:
    """The most frequent token. A tie goes to the lowest."""
    return int(np.bincount(tokens.ravel()).argmax())


def mode_pool(tokens: Array, side: int) -> Array:
    """Pool (n, s, s) maps down to (n, side, side), keeping the most frequent token of each block."""
    step = tokens.shape[1] // side
    blocks = tokens.reshape(-1, side, step, side, step).swapaxes(2, 3).reshape(-1, side, side, step * step)
    return (blocks[..., None] == np.arange(tokens.max() + 1)).sum(axis=-2).argmax(axis=-1)


def learn_rule(a: Array, b: Array) -> dict[int, int]:
    """Map each token of A to the token that B has most often at the same positions."""
    return {int(token): mode(b[a == token]) for token in np.unique(a)}


def apply_rule(rule: dict[int, int], tokens: Array) -> Array:
    """Substitute the tokens. One that the rule lacks stays as it is."""
    return np.array([rule.get(token, token) for token in tokens.ravel().tolist()]).reshape(tokens.shape)


def flatten(maps: Sequence[Array]) -> Array:
    """Concatenate the maps of all scales into one row of tokens for each image."""
    return np.concatenate([m.reshape(*m.shape[:-2], -1) for m in maps], axis=-1)


@dataclass(frozen=True)
class TokenSet:
    """Some images' tokens, (n, s, s) at each scale from coarse to fine, and the codebook that they index.

    If `pooled`, the coarse scales were pooled from the finest, so only the finest is scored.
    """

    maps: list[Array]
    codebook: Array
    pooled: bool = False

    @property
    def scored(self) -> list[Array]:
        return self.maps[-1:] if self.pooled else self.maps

    @property
    def flat(self) -> Array:
        return flatten(self.scored)

    def of(self, image: int) -> list[Array]:
        """One image's map at each scale."""
        return [scale[image] for scale in self.maps]

    def histograms(self) -> Array:
        """Each image's bag of tokens, as a unit vector."""
        return unit(np.array([np.bincount(row, minlength=len(self.codebook)) for row in self.flat]))

    def substitute(self, a: int, b: int, c: int) -> Array:
        """C's scored tokens after the rule from A to B, learnt for each scale on its own."""
        return flatten([apply_rule(learn_rule(m[a], m[b]), m[c]) for m in self.scored])

    def coverage(self, a: int, c: int) -> float:
        """The proportion of C's scored tokens that occur in A, and so have an entry in the rule."""
        return float(flatten([np.isin(m[c], m[a]) for m in self.scored]).mean())

    def code_distances(self, queries: Array, pool: Array) -> Array:
        """(queries, pool) mean distances between the code vectors at each position."""
        codes = self.codebook.astype(np.float64)

        def between(x: Array, y: Array) -> float:
            differ = x != y
            return float(np.linalg.norm(codes[x[differ]] - codes[y[differ]], axis=-1).sum() / len(x))

        return np.array([[between(query, other) for other in pool] for query in queries])
