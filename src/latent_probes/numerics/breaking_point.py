"""The level of a change at which recall has fallen to a share of the clean recall, and its interval."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from latent_probes.numerics.distances import Array
from latent_probes.numerics.intervals import normal_quantile
from latent_probes.numerics.rates import Clusters, pooled

#: Search is broken once recall has fallen to this share of the clean recall.
KEPT = 0.8
#: If this share of the clean recall goes between two levels, nothing tells where between them it went.
_STEEP_FALL = 0.5

CurveOutcome: TypeAlias = Literal["breaks", "never-breaks", "broken-at-first", "near-chance"]


@dataclass(frozen=True)
class BreakingPoint:
    outcome: CurveOutcome
    #: Interpolated, or the first level if search is broken there. None for the other two outcomes.
    level: float | None = None
    #: The mild and the harsh end of the 95% interval. None for an end that lies outside the ladder.
    earliest: float | None = None
    latest: float | None = None
    #: The first later level at which search is shown to hold again, as it may at a quarter turn.
    recovers_at: float | None = None


def breaking_point(
    levels: Sequence[float], hits: Array, clean: Array, clusters: Clusters, chance: float
) -> BreakingPoint:
    """Where recall first falls to `KEPT` times the clean recall, interpolated on a logarithmic scale of levels.

    `levels` run from mild to harsh. `hits` has a row for each level and a column for each query, and `clean` has the
    hits of the same queries unchanged. The interval's ends are where the two edges of a pointwise band first cross.
    """
    clean_recall = pooled(clean, clusters)
    if KEPT * clean_recall.value <= chance or clean_recall.interval()[0] <= chance:
        return BreakingPoint("near-chance")

    low, headroom, high = np.array([_headroom(row, clean, clusters) for row in hits]).T
    earliest, level, latest = (_first_crossing(levels, values) for values in (low, headroom, high))
    if level is None:
        return BreakingPoint("never-breaks", earliest=earliest)

    # Recall mostly falls in an S shape, which crosses later than a straight line between the same two levels.
    along_s_curve = _first_crossing(levels, _logit(KEPT + high / clean_recall.value) - _logit(np.array(KEPT)))
    if latest and along_s_curve:
        latest = max(latest, along_s_curve) if levels[0] < levels[-1] else min(latest, along_s_curve)
    broken = int(np.argmax(headroom <= 0))
    if broken and headroom[broken - 1] - headroom[broken] > _STEEP_FALL * clean_recall.value:
        earliest = _first_crossing(levels[:broken], low[:broken]) or levels[broken - 1]
        latest = levels[broken] if high[broken] <= 0 else latest
    recovers_at = next((levels[index] for index in range(broken, len(levels)) if low[index] > 0), None)
    outcome: CurveOutcome = "breaks" if broken else "broken-at-first"
    return BreakingPoint(outcome, level, earliest if low[0] > 0 else None, latest, recovers_at)


def _headroom(hits: Array, clean: Array, clusters: Clusters) -> tuple[float, float, float]:
    """How far recall lies above `KEPT` times the clean recall, between the two ends of its 95% interval.

    It is Wald's interval for the paired values, taken as if each group's queries moved together. As in Agresti and
    Coull's, made-up queries are added, so that a sample whose queries all did alike still has a spread: two that
    keep their hit, two that lose it, and half of one that gains a hit.
    """
    values = hits.astype(float) - KEPT * clean
    units = pooled(clean, Clusters(clusters.groups)).effective  # mutual neighbours are changed separately
    padded = np.append(values, [1 - KEPT, -KEPT, 1])
    weights = np.append(np.full(len(values), units / len(values)), [2, 2, 0.5])
    centre = float(np.average(padded, weights=weights))
    variance = float(np.average((padded - centre) ** 2, weights=weights))
    half_width = normal_quantile(0.05) * math.sqrt(variance / weights.sum())
    value = round(float(values.mean()), 9)  # so that a recall of exactly that share is broken on any machine
    return min(centre - half_width, value), value, max(centre + half_width, value)


def _logit(shares: Array) -> Array:
    shares = shares.clip(0.01, 0.99)
    return np.log(shares / (1 - shares))


def _first_crossing(levels: Sequence[float], values: Array) -> float | None:
    """The level at which the values first reach 0, or None if they stay above it."""
    if (values > 0).all():
        return None
    after = int(np.argmax(values <= 0))
    if after == 0:
        return levels[0]
    share = values[after - 1] / (values[after - 1] - values[after])
    return float(levels[after - 1] * (levels[after] / levels[after - 1]) ** share)
