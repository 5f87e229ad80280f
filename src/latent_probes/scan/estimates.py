"""The scan's estimates, and how its one 5% chance of a false finding is shared among its tests."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from latent_probes.numerics.distances import Array
from latent_probes.numerics.intervals import Interval, student_quantile
from latent_probes.scan.sample import effective_count

#: These add up to 0.05. Each is divided again among the tests of its kind. A weak spot or a group that passes its own
#: test must also have a cost, at `ALPHA_GAINS`.
ALPHA_GAINS, ALPHA_WEAK_SPOTS, ALPHA_NAMES, ALPHA_GROUPS = 0.025, 0.02, 0.003, 0.002
#: A smaller cost in mAP is not reported, however sure it is.
MIN_COST = 0.005


@dataclass(frozen=True)
class Estimate:
    value: float
    standard_error: float
    degrees_of_freedom: float

    @classmethod
    def of_mean(cls, values: Array, units: Array, inflation: float = 1.0) -> Estimate:
        """The mean, with a cluster-robust error. `inflation` multiplies the variance."""
        count = effective_count(units)
        if count < 2:
            return cls(float(values.mean()), math.inf, 1)
        sums = np.bincount(units, values - values.mean())
        leverages = np.bincount(units) / len(units)
        variance = inflation * (sums**2 / (1 - leverages)).sum() / len(units) ** 2
        return cls(float(values.mean()), math.sqrt(variance), count - 1)

    def is_positive(self, alpha: float) -> bool:
        """A one-sided t-test."""
        return self.value > student_quantile(self.degrees_of_freedom, 2 * alpha) * self.standard_error

    def is_costly(self, alpha: float) -> bool:
        """Whether it is worth reporting as a cost in mAP."""
        return self.value >= MIN_COST and self.is_positive(alpha)

    @property
    def interval(self) -> Interval:
        half_width = student_quantile(self.degrees_of_freedom, 0.05) * self.standard_error
        return self.value - half_width, self.value + half_width
