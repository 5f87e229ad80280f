"""Rates over queries that come in groups, and the gaps between them. The group is the independent unit."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from latent_probes.numerics.distances import Array
from latent_probes.numerics.ranks import members
from latent_probes.numerics.stats import BAR, wilson


@dataclass(frozen=True)
class Units:
    #: Each query's group, as a whole number.
    groups: Array
    #: Where photos search each other, the share of queries that are their own nearest's nearest.
    mutual: float = 0.0
    #: The share of queries whose nearest photo is a query of another group.
    overlap: float = 0.0
    #: The queries for each photo of the gallery, up to 1.
    crowding: float = 0.0

    def inflation(self, nearest_only: bool) -> float:
        """What ties between the queries multiply a figure's variance by.

        Two mutual neighbours hit or miss together. Where a figure reads the whole order, a photo's error counts once
        as a query and once as an answer, which doubles it. A gallery of its own adds errors that its queries share.
        """
        return 1 + (self.mutual if nearest_only else 3 * self.overlap) + self.crowding * (1 - self.overlap)

    @classmethod
    def of(cls, groups: Sequence[Hashable], nearest: Sequence[int | None], crowding: float = 0.0) -> Units:
        """`nearest` gives the query that each query's nearest photo is, if it is one."""
        numbers = group_numbers(groups)
        linked = [
            (own, nearest[other])
            for own, other in zip(numbers, nearest, strict=True)
            if other is not None and numbers[other] != own
        ]
        mutual = sum(1 for own, back in linked if back is not None and numbers[back] == own)
        return cls(numbers, mutual / len(numbers), len(linked) / len(numbers), crowding)

    def __getitem__(self, queries: Array) -> Units:
        return Units(self.groups[queries], self.mutual, self.overlap, self.crowding)


@dataclass(frozen=True)
class Rate:
    value: float
    units: int
    #: As many equal, independent units as would be as precise (Kish).
    effective: float

    def interval(self, alpha: float = 0.05) -> tuple[float, float]:
        """Wilson's, as if each group's queries all hit or missed together."""
        widening = (NormalDist().inv_cdf(1 - alpha / 2) / NormalDist().inv_cdf(0.975)) ** 2
        return wilson(self.value, self.effective / widening)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Shortfall:
    value: float
    interval: tuple[float, float]


def pooled(hits: Array, units: Units, asked: Array | None = None) -> Rate:
    """All hits ÷ all questions. Each query asks one unless `asked` says how many."""
    weights = np.bincount(units.groups, asked)
    total = float(weights.sum())
    effective = total**2 / float((weights**2).sum()) / (1 + units.mutual)
    return Rate(float(hits.sum() / total), int(np.count_nonzero(weights)), effective)


def by_value(hits: Array, units: Units, values: Sequence[str], asked: Array | None = None) -> dict[str, Rate]:
    """The rate for each value whose queries ask anything."""
    asked = np.ones(len(hits)) if asked is None else asked
    places = sorted(members(values).items())
    return {value: pooled(hits[at], units[at], asked[at]) for value, at in places if asked[at].any()}


def worst_gap(hits: Array, units: Units, values: Sequence[str], asked: Array | None = None) -> tuple[str, Shortfall]:
    """The value with the lowest rate, and how far it lies below all the other queries.

    The interval is Newcombe's, widened by Bonferroni's rule for having picked the worst of several.
    """
    asked = np.ones(len(hits)) if asked is None else asked
    rates = by_value(hits, units, values, asked)
    worst = min(rates, key=lambda value: (rates[value].value, -rates[value].units))
    others = np.array([value != worst for value in values])
    low, rest = rates[worst], pooled(hits[others], units[others], asked[others])
    alpha = 0.05 / len(rates) if len(rates) > 2 else 0.05
    (low_least, low_most), (rest_least, rest_most) = low.interval(alpha), rest.interval(alpha)
    gap = rest.value - low.value
    below = math.hypot(rest.value - rest_least, low_most - low.value)
    above = math.hypot(rest_most - rest.value, low.value - low_least)
    return worst, Shortfall(gap, (gap - below, gap + above))


def paired_loss(before: Array, after: Array, units: Units) -> Shortfall:
    """The fall in the rate of the same queries, with Bonett and Price's interval for paired proportions."""
    units = Units(units.groups)  # each query is changed on its own, so mutual neighbours do not lose together
    fall = np.asarray(before, dtype=float) - after
    lost, won = pooled(np.maximum(fall, 0), units), pooled(np.maximum(-fall, 0), units)
    n = lost.effective
    down, up = (lost.value * n + 1) / (n + 2), (won.value * n + 1) / (n + 2)
    reach = NormalDist().inv_cdf(0.975) * math.sqrt((down + up - (down - up) ** 2) / (n + 2))
    return Shortfall(lost.value - won.value, (max(-1.0, down - up - reach), min(1.0, down - up + reach)))


def bar_over(chance: float, bar: float = BAR) -> float:
    """The usual bar, or halfway from chance to 1 where that is higher, so that guessing never passes."""
    return max(bar, round((1 + chance) / 2, 2))


def group_numbers(groups: Sequence[Hashable]) -> Array:
    """0, 1, 2 and so on, in order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(group, len(numbers)) for group in groups])
