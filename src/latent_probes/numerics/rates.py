"""Rates over queries that come in groups, such as one patient's photos. The group is the independent unit."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from latent_probes.numerics.distances import Array
from latent_probes.numerics.intervals import BAR, Interval, bonett_price, newcombe, wilson
from latent_probes.numerics.retrieval import indices_by_key


@dataclass(frozen=True)
class Clusters:
    """How the outcomes of some queries depend on each other."""

    #: Each query's group number.
    groups: Array
    #: Where the queries are also the gallery, the proportion that are mutual nearest neighbours across groups.
    mutual: float = 0.0
    #: The proportion of queries whose nearest photo is a query of another group.
    overlap: float = 0.0
    #: The number of queries for each photo of the gallery, up to 1.
    crowding: float = 0.0

    @classmethod
    def of(cls, groups: Sequence[Hashable], nearest: Sequence[int | None], crowding: float = 0.0) -> Clusters:
        """`nearest[i]` is query i's nearest photo as an index among the queries, or None if it is not a query."""
        numbers = group_numbers(groups)
        overlapping = mutual = 0
        for group, neighbour in zip(numbers, nearest, strict=True):
            if neighbour is None or numbers[neighbour] == group:
                continue
            overlapping += 1
            neighbours_nearest = nearest[neighbour]
            if neighbours_nearest is not None and numbers[neighbours_nearest] == group:
                mutual += 1
        return cls(numbers, mutual / len(numbers), overlapping / len(numbers), crowding)

    def inflation(self, nearest_only: bool) -> float:
        """Variance inflation factor for a figure that reads only the nearest photo (recall@1), or all of them (mAP).

        Mutual neighbours hit or miss together. In a figure of the whole ranking, a photo's error counts once as a query
        and once as an answer, which doubles it. A separate gallery adds errors that its queries share.
        """
        between_queries = self.mutual if nearest_only else 3 * self.overlap
        return 1 + between_queries + self.crowding * (1 - self.overlap)

    def __getitem__(self, queries: Array) -> Clusters:
        return Clusters(self.groups[queries], self.mutual, self.overlap, self.crowding)


@dataclass(frozen=True)
class Rate:
    value: float
    #: The number of groups that count toward it.
    units: int
    #: Kish's effective sample size: the number of equal, independent groups that would be as precise.
    effective: float

    def interval(self, alpha: float = 0.05) -> Interval:
        """Wilson's interval, as if all the queries of a group hit or missed together."""
        return wilson(self.value, self.effective, alpha)


@dataclass(frozen=True)
class Shortfall:
    """How far one rate lies below another."""

    value: float
    interval: Interval


def pooled(hits: Array, clusters: Clusters, weights: Array | None = None) -> Rate:
    """The sum of the hits over the sum of the weights. A query's weight is 1 by default."""
    group_weights = np.bincount(clusters.groups, weights)
    total = float(group_weights.sum())
    effective = total**2 / float((group_weights**2).sum()) / (1 + clusters.mutual)
    return Rate(float(hits.sum() / total), int(np.count_nonzero(group_weights)), effective)


def by_value(hits: Array, clusters: Clusters, values: Sequence[str], weights: Array | None = None) -> dict[str, Rate]:
    """The rate of each subgroup, given each query's value in a column. Subgroups of weight 0 are left out."""
    weights = np.ones(len(hits)) if weights is None else weights
    return {
        value: pooled(hits[queries], clusters[queries], weights[queries])
        for value, queries in sorted(indices_by_key(values).items())
        if weights[queries].any()
    }


def worst_gap(
    hits: Array, clusters: Clusters, values: Sequence[str], weights: Array | None = None
) -> tuple[str, Shortfall]:
    """The value with the lowest rate, and how far that lies below the rate of all other queries.

    The interval has a Bonferroni correction, since the worst of several values was picked.
    """
    weights = np.ones(len(hits)) if weights is None else weights
    rates = by_value(hits, clusters, values, weights)
    worst_value = min(rates, key=lambda value: (rates[value].value, -rates[value].units))
    others = np.array([value != worst_value for value in values])
    worst, rest = rates[worst_value], pooled(hits[others], clusters[others], weights[others])
    alpha = 0.05 / len(rates) if len(rates) > 2 else 0.05
    interval = newcombe(rest.value, rest.interval(alpha), worst.value, worst.interval(alpha))
    return worst_value, Shortfall(rest.value - worst.value, interval)


def paired_loss(before: Array, after: Array, clusters: Clusters) -> Shortfall:
    """The fall in the rate when the same queries are changed, as by blur."""
    groups = Clusters(clusters.groups)  # each query is changed on its own, so mutual neighbours do not lose together
    fall = np.asarray(before, dtype=float) - after
    lost = pooled(np.maximum(fall, 0), groups)
    won = pooled(np.maximum(-fall, 0), groups)
    return Shortfall(lost.value - won.value, bonett_price(lost.value, won.value, lost.effective))


def bar_above_chance(chance: float, bar: float = BAR) -> float:
    """The bar, raised to halfway between chance and 1 where that is higher, so that guessing never passes."""
    return max(bar, round((1 + chance) / 2, 2))


def group_numbers(groups: Sequence[Hashable]) -> Array:
    """Number the groups 0, 1, 2 and so on, in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(group, len(numbers)) for group in groups])
