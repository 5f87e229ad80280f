"""Intervals and verdicts. The trial is the independent unit throughout."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import Literal, TypeAlias

Verdict: TypeAlias = Literal["pass", "fail", "inconclusive"]

#: A probe passes when its whole interval is above this rate.
BAR = 0.75
_Z95 = NormalDist().inv_cdf(0.975)
_Z80 = NormalDist().inv_cdf(0.8)
_MOST_TRIALS = 5000


def wilson(rate: float, trials: int) -> tuple[float, float]:
    """The 95% Wilson interval. It is conservative for trials that score between 0 and 1."""
    k = _Z95**2 / trials
    centre, reach = rate + k / 2, math.sqrt(k * rate * (1 - rate) + k**2 / 4)
    return max(0.0, (centre - reach) / (1 + k)), min(1.0, (centre + reach) / (1 + k))


def verdict(interval: tuple[float, float], bar: float = BAR) -> Verdict:
    if interval[0] > bar:
        return "pass"
    return "fail" if interval[1] < bar else "inconclusive"


def trials_to_settle(rate: float, trials: int, bar: float = BAR) -> int | None:
    """The trials that give a verdict four times in five if `rate` is the true one. None if too near the bar."""
    for n in range(trials + 1, _MOST_TRIALS):
        luck = _Z80 * math.sqrt(rate * (1 - rate) / n)
        if luck < abs(rate - bar) and verdict(wilson(rate - math.copysign(luck, rate - bar), n), bar) != "inconclusive":
            return n
    return None
