"""PathoROB's robustness index (arXiv 2507.17845): do neighbours follow the label, or a confounder?

A neighbour is *for* the label if it has the query's label and another value of the confounder, and *against* if it
has another label and the same value. The index is for ÷ (for + against), over all the queries' k nearest.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from latent_probes.numerics.distances import Array, margin
from latent_probes.numerics.ranks import AnswerKey, cosine_rows, near_the_top, nearest

USUAL_NEIGHBOURS = 10


@dataclass(frozen=True, eq=False)
class Confounder:
    key: AnswerKey
    query_values: Sequence[Hashable]
    gallery_values: Sequence[Hashable]

    def sides(self) -> Iterator[tuple[Array, Array]]:
        """For each query, masks of the gallery's photos that would be for and against."""
        codes = {value: code for code, value in enumerate(dict.fromkeys(self.gallery_values))}
        values = np.array([codes[value] for value in self.gallery_values])
        for query, value in enumerate(self.query_values):
            same_label = np.zeros(len(values), dtype=bool)
            same_label[self.key.right(query)] = True
            same_value = values == codes.get(value, -1)
            same_value[self.key.own_group(query)] = False
            yield same_label & ~same_value, ~same_label & same_value

    def candidates(self) -> Array:
        """(queries, 2): how many of the gallery's photos would be for, and against."""
        return np.array([(np.count_nonzero(one), np.count_nonzero(other)) for one, other in self.sides()])

    def chance(self) -> float:
        """The index of neighbours drawn at random."""
        allowed = np.array([sum(self.key.counts(query)) for query in range(len(self.query_values))])
        expected = (self.candidates() / allowed[:, None]).sum(axis=0)
        return float(expected[0] / expected.sum())


@dataclass(frozen=True)
class Neighbourhoods:
    """One value for each query. A query that nothing could be for, or against, has a margin of NaN."""

    k: int
    for_label: Array
    against: Array
    #: The nearest photo that is for, the nearest that is against, and the margin between them.
    target: Array
    rival: Array
    margin: Array

    @property
    def nearest(self) -> Array:
        """The nearest photo that counts, or -1."""
        return np.where(self.margin > 0, self.target, self.rival)

    @property
    def index(self) -> float:
        return float(self.for_label.sum() / (self.for_label.sum() + self.against.sum()))


def neighbourhoods(queries: Array, gallery: Array, confounder: Confounder, k: int | None = None) -> Neighbourhoods:
    """Without `k`, it is 10, or fewer for small classes, or as many more as give half the queries a telling one."""
    contests, first_telling = [], []
    for query, (cosines, (one, other)) in enumerate(_rows(queries, gallery, confounder)):
        if one.any() and other.any():
            target, to_target = nearest(queries[query], gallery, near_the_top(np.where(one, cosines, -np.inf)))
            rival, to_rival = nearest(queries[query], gallery, near_the_top(np.where(other, cosines, -np.inf)))
            contests.append((target, rival, margin(to_target, to_rival)))
            first_telling.append(int(np.count_nonzero(cosines >= cosines[one | other].max())))
        else:
            contests.append((-1, -1, np.nan))
    if k is None:
        k = _neighbour_count(confounder, first_telling)

    counts = []
    for cosines, (one, other) in _rows(queries, gallery, confounder):
        place = max(0, len(cosines) - k)
        near = np.flatnonzero(cosines >= np.partition(cosines, place)[place])
        near = near[np.lexsort((~other[near], one[near], -cosines[near]))[:k]]  # in a tie, those against go first
        counts.append((np.count_nonzero(one[near]), np.count_nonzero(other[near])))
    return Neighbourhoods(k, *map(np.array, zip(*counts, strict=True)), *map(np.array, zip(*contests, strict=True)))


def counts_in_orders(orders: Sequence[Array], confounder: Confounder) -> tuple[Array, Array]:
    """Each query's neighbours for and against, from the start of its order of the gallery instead of its vectors."""
    sides, first_telling = [], []
    for order, (one, other) in zip(orders, confounder.sides(), strict=True):
        sides.append((one[order], other[order]))
        if one.any() and other.any():
            first_telling.append(int(np.append(one[order] | other[order], True).argmax()) + 1)
    k = _neighbour_count(confounder, first_telling)
    return np.array([one[:k].sum() for one, _ in sides]), np.array([other[:k].sum() for _, other in sides])


def _neighbour_count(confounder: Confounder, first_telling: Sequence[int]) -> int:
    # With more neighbours than its class has, even a perfect encoder would be given some that are against.
    class_sizes = [confounder.key.counts(query)[0] for query in range(len(confounder.query_values))]
    usual = min(USUAL_NEIGHBOURS, int(np.quantile(class_sizes, 0.1, method="lower")))
    return max(usual, int(np.quantile(first_telling, 0.5, method="lower")))


def _rows(queries: Array, gallery: Array, confounder: Confounder) -> Iterator[tuple[Array, tuple[Array, Array]]]:
    for query, (cosines, sides) in enumerate(zip(cosine_rows(queries, gallery), confounder.sides(), strict=True)):
        cosines[confounder.key.own_group(query)] = -np.inf
        yield cosines, sides
