"""The paired test: the difference between two weighted means over the same trials, with its interval."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from latent_probes.numerics.distances import Array
from latent_probes.numerics.intervals import Interval, normal_quantile, student_quantile

Method: TypeAlias = Literal["student", "conservative", "null variance"]


@dataclass(frozen=True)
class PairedSamples:
    """Two encoders' values on the same trials. Each array has one entry for each trial."""

    old: Array
    new: Array
    old_weights: Array
    new_weights: Array
    #: Variance inflation factor for correlated trials.
    inflation: float = 1.0
    #: The number of independent trials, if it is less than the number of trials.
    independent: int | None = None

    @cached_property
    def normalised_weights(self) -> tuple[Array, Array]:
        return self.old_weights / self.old_weights.sum(), self.new_weights / self.new_weights.sum()

    @property
    def means(self) -> tuple[float, float]:
        old_weights, new_weights = self.normalised_weights
        return float(old_weights @ self.old), float(new_weights @ self.new)

    @property
    def independent_trials(self) -> int:
        return min(len(self.old), self.independent or len(self.old))


class Change(NamedTuple):
    """Two means and the interval of `new - old`, rounded as they are stored."""

    old: float
    new: float
    interval: Interval

    @classmethod
    def within(cls, old: float, new: float, half_width: float, limit: float = 1.0) -> Change:
        """The interval is clipped to ±`limit`, the largest difference that is possible."""
        low = max(new - old - half_width, -limit)
        high = min(new - old + half_width, limit)
        return cls(round(old, 6), round(new, 6), (round(low, 6), round(high, 6)))

    def widened(self, min_half_width: float, limit: float) -> Change:
        rise = self.new - self.old
        half_width = max(rise - self.interval[0], self.interval[1] - rise, min_half_width)
        return Change.within(self.old, self.new, half_width, limit)


def paired_test(
    samples: PairedSamples,
    alpha: float,
    method: Method = "student",
    *,
    means: tuple[float, float] | None = None,
    limit: float = 1.0,
) -> Change:
    """The change from the old mean to the new one, with a two-sided interval at level `alpha`.

    Rates are coarse, so all trials may move by the same amount and show no variance. The methods differ in that case:

    - "student" is the paired t interval, whose width is then 0.
    - "conservative" is at least as wide as if one trial had not moved. Use it to claim that a model is better.
    - "null variance" takes the variance under the hypothesis that both sides are equally good. Use it for the few
      trials of one class or subgroup.

    `means` replaces the samples' own means, where the exact ones are known. `limit` is the largest possible difference.
    """
    old, new = means or samples.means
    if method == "null variance":
        return Change.within(old, new, _null_half_width(samples, alpha), limit)
    change = Change.within(old, new, _student_half_width(samples, alpha), limit)
    if method == "conservative":
        return change.widened(_student_half_width(_with_one_unmoved(samples), alpha), limit)
    return change


def _student_half_width(samples: PairedSamples, alpha: float) -> float:
    """The degrees of freedom are Satterthwaite's, so a few heavy trials count as few trials."""
    old_weights, new_weights = samples.normalised_weights
    squares = (old_weights + new_weights) ** 2
    if samples.independent_trials < 2 or np.count_nonzero(squares) < 2:
        return math.inf
    degrees_of_freedom = min(samples.independent_trials, squares.sum() ** 2 / (squares**2).sum()) - 1
    return student_quantile(max(degrees_of_freedom, 1), alpha) * _standard_error(samples)


def _standard_error(samples: PairedSamples) -> float:
    """A heavy trial pulls the mean toward itself, so its squared residual is divided by 1 - its leverage (HC2)."""
    old_weights, new_weights = samples.normalised_weights
    old_mean, new_mean = samples.means
    residuals = new_weights * (samples.new - new_mean) - old_weights * (samples.old - old_mean)
    leverage = (old_weights + new_weights) / 2
    variance = float((residuals**2 / np.maximum(1 - leverage, 1e-9)).sum())
    return math.sqrt(_inflated(variance, samples))


def _null_half_width(samples: PairedSamples, alpha: float) -> float:
    """If two equally good sides answer a trial independently, the variance of their difference is at most a half."""
    old_weights, new_weights = samples.normalised_weights
    common_mean = sum(samples.means) / 2
    residuals = new_weights * (samples.new - common_mean) - old_weights * (samples.old - common_mean)
    max_variance = (old_weights**2 + new_weights**2).sum() / 4
    variance = min((residuals**2).sum(), max_variance)
    return normal_quantile(alpha) * math.sqrt(_inflated(variance, samples))


def _inflated(variance: float, samples: PairedSamples) -> float:
    return variance * samples.inflation * len(samples.old) / samples.independent_trials


def _with_one_unmoved(samples: PairedSamples) -> PairedSamples:
    """As many trials of equal weight, of which all but one move by the samples' mean difference."""
    count = len(samples.old)
    old_mean, new_mean = samples.means
    moves = np.full(count, new_mean - old_mean)
    moves[0] = 0
    return PairedSamples(np.zeros(count), moves, np.ones(count), np.ones(count))
