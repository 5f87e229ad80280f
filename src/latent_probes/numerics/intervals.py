"""Every confidence interval's formula, and the verdict that follows from an interval.

Callers pass the number of independent units: trials, or groups of photos.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal, TypeAlias

import numpy as np

from latent_probes.numerics.distances import Array

Interval: TypeAlias = tuple[float, float]
Verdict: TypeAlias = Literal["pass", "fail", "inconclusive"]

#: A probe passes when its whole interval is above this rate.
BAR = 0.75
#: No more trials than this are ever suggested.
_MAX_SUGGESTED_TRIALS = 5000


def normal_quantile(alpha: float) -> float:
    """The z of a two-sided interval at level `alpha`."""
    return NormalDist().inv_cdf(1 - alpha / 2)


def student_quantile(degrees_of_freedom: float, alpha: float) -> float:
    """The t of a two-sided interval at level `alpha`."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 1 - alpha / 2))


_Z95 = normal_quantile(0.05)
_Z_POWER_80 = NormalDist().inv_cdf(0.8)


def rounded(pair: tuple[float, float]) -> tuple[float, float]:
    """An interval, or a value with its weight, to the six decimals that are stored."""
    return round(float(pair[0]), 6), round(float(pair[1]), 6)


def verdict(interval: Interval, bar: float = BAR) -> Verdict:
    """Pass if the whole interval is above the bar, fail if it is all below, and inconclusive otherwise."""
    if interval[0] > bar:
        return "pass"
    return "fail" if interval[1] < bar else "inconclusive"


# One rate, on a fixed number of trials


def wilson(rate: float, trials: float, alpha: float = 0.05) -> Interval:
    """Wilson's score interval. It is conservative where a trial can score between 0 and 1."""
    k = normal_quantile(alpha) ** 2 / trials
    centre = rate + k / 2
    half_width = math.sqrt(k * rate * (1 - rate) + k**2 / 4)
    return max(0.0, (centre - half_width) / (1 + k)), min(1.0, (centre + half_width) / (1 + k))


def trials_to_settle(rate: float, trials: int, bar: float = BAR) -> int | None:
    """The number of trials that gives a verdict with 80% power, if `rate` is the true rate.

    None if the rate is so near the bar that it would take thousands.
    """
    for count in range(trials + 1, _MAX_SUGGESTED_TRIALS):
        error = _Z_POWER_80 * math.sqrt(rate * (1 - rate) / count)
        if error >= abs(rate - bar):
            continue
        unlucky_rate = rate - math.copysign(error, rate - bar)
        if verdict(wilson(unlucky_rate, count), bar) != "inconclusive":
            return count
    return None


# The mean of a fixed number of graded trials, each of which scores a share of many questions


def graded_interval(rates: Sequence[float]) -> Interval:
    """A 95% interval that narrows as the trials agree, and still allows for a rare kind of trial that was not drawn.

    It is the Bayesian bootstrap of the mean, with one more trial that scores 0 for the lower end and 1 for the upper.
    On all-or-nothing trials it is Clopper and Pearson's interval.
    """
    values = np.asarray(rates, dtype=np.float64)
    count = np.array(len(values))
    return float(_graded_lower_bound(values, count)), 1 - float(_graded_lower_bound(1 - values, count))


def graded_trials_to_settle(rates: Sequence[float], bar: float) -> int | None:
    """The number of trials at which `graded_interval` would exclude the bar, if they went on like these.

    None if it would take thousands.
    """
    values = np.asarray(rates, dtype=np.float64)
    if values.mean() < bar:
        values, bar = 1 - values, 1 - bar
    counts = np.arange(len(values) + 1, _MAX_SUGGESTED_TRIALS)
    enough = counts[_graded_lower_bound(values, counts) > bar]
    return int(enough[0]) if enough.size else None


def _graded_lower_bound(rates: Array, counts: Array) -> Array:
    """The lower end for each of `counts` trials like these.

    A beta distribution from 0 to the best rate, with the bootstrap's mean and variance, stands in for resampling.
    """
    from scipy.special import betaincinv

    best = rates.max()
    if best == 0:
        return np.zeros(counts.shape)
    mean, mean_square = (np.mean((rates / best) ** power) * counts / (counts + 1) for power in (1, 2))
    variance = (mean_square - mean**2) / (counts + 2)
    size = mean * (1 - mean) / variance - 1
    return np.asarray(best * betaincinv(mean * size, (1 - mean) * size, 0.025))


# The difference of two rates. `numerics.paired` has the test for weighted means over the same trials.


def newcombe(first: float, first_interval: Interval, second: float, second_interval: Interval) -> Interval:
    """Newcombe's interval for `first - second`, two independent rates, from the Wilson interval of each."""
    below = math.hypot(first - first_interval[0], second_interval[1] - second)
    above = math.hypot(first_interval[1] - first, second - second_interval[0])
    return first - second - below, first - second + above


def bonett_price(lost: float, won: float, trials: float) -> Interval:
    """Bonett and Price's 95% interval for the fall in a rate over the same trials.

    `lost` and `won` are the proportions of trials that went from hit to miss, and from miss to hit.
    """
    down = (lost * trials + 1) / (trials + 2)
    up = (won * trials + 1) / (trials + 2)
    half_width = _Z95 * math.sqrt((down + up - (down - up) ** 2) / (trials + 2))
    return max(-1.0, down - up - half_width), min(1.0, down - up + half_width)


def unpaired_half_width(rates: tuple[float, float], weights: Array, inflation: float, alpha: float) -> float:
    """The half-width of Wald's interval for the difference of two independent, weighted rates.

    It takes every trial to be all or nothing, which gives the largest variance.
    """
    variance = sum(rate * (1 - rate) for rate in rates) * inflation * (weights**2).sum() / weights.sum() ** 2
    return normal_quantile(alpha) * math.sqrt(variance)


# One rate, where the run stops as soon as the verdict is settled

#: The fraction of its capital that each bettor stakes, and its share of the starting capital. Large stakes settle
#: clear cases early, and small ones keep the interval shrinking in long runs.
_STAKES = np.array([1, 2 / 3, 1 / 3, 1 / 9, 1 / 27])
_STARTING_CAPITAL = np.array([0.35, 0.25, 0.25, 0.1, 0.05])
_LOG_CAPITAL_TO_REJECT = np.log(40)


def sequential_interval(rates: Sequence[float]) -> Interval:
    """A 95% interval for the mean of the trials' rates that stays valid however often it is looked at.

    It is a confidence sequence by betting (Waudby-Smith and Ramdas, 2020). For each candidate mean, some bettors stake
    a constant fraction of their capital on every trial scoring above it, and others on below. If the candidate is the
    true mean the game is fair, so by Ville's inequality a side multiplies its capital by 40 at most 2.5% of the time.
    """
    values = np.sort(np.asarray(rates, dtype=np.float64))
    return _lower_bound(values), 1 - _lower_bound(1 - values)


def sequential_excludes(rates: Sequence[float], mean: float) -> bool:
    """Whether `mean` lies outside `sequential_interval`. This is much faster than finding the interval's ends."""
    values = np.sort(np.asarray(rates, dtype=np.float64))
    if not 0 < mean < 1:
        return bool((values != mean).any())
    return bool(_rejects(_log_capital(values, mean)) or _rejects(_log_capital(1 - values, 1 - mean)))


def sequential_trials_to_settle(rates: Sequence[float], bar: float) -> int | None:
    """The number of trials at which `sequential_interval` would exclude the bar, if they went on like these.

    None if it would take thousands.
    """
    values = np.asarray(rates, dtype=np.float64)
    log_capital = _log_capital(values, bar) if values.mean() > bar else _log_capital(1 - values, 1 - bar)
    counts = np.arange(len(values) + 1, _MAX_SUGGESTED_TRIALS)
    enough = counts[_rejects(counts[:, None] * log_capital / len(values))]
    return int(enough[0]) if enough.size else None


def _log_capital(rates: Array, mean: float) -> Array:
    """The logarithm of each bettor's capital after betting that the rates lie above `mean`."""
    with np.errstate(divide="ignore"):
        return np.log1p(_STAKES[:, None] * (rates / mean - 1)).sum(axis=1)


def _rejects(log_capital: Array) -> Array:
    """Whether the bettors, along the last axis, have together won enough to reject the candidate mean."""
    total = np.logaddexp.reduce(log_capital + np.log(_STARTING_CAPITAL), axis=-1)
    return np.asarray(total >= _LOG_CAPITAL_TO_REJECT)


def _lower_bound(rates: Array) -> float:
    """The highest mean that is rejected as too low, found by bisection."""
    low, high = 0.0, float(rates.mean())
    while high - low > 1e-8:
        middle = (low + high) / 2
        if _rejects(_log_capital(rates, middle)):
            low = middle
        else:
            high = middle
    return low
