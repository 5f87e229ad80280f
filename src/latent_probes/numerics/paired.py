"""The difference between two weighted means over the same units, and how far chance could have moved it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np

from latent_probes.numerics.distances import Array

#: No difference of two rates or margins is larger.
WIDEST = 2.0


def _student(freedom: Array | float, alpha: float) -> Array:
    from scipy.special import stdtrit

    return np.asarray(stdtrit(freedom, 1 - alpha / 2))


@dataclass(frozen=True)
class Paired:
    """Each array has one entry for each unit."""

    old: Array
    new: Array
    old_weights: Array
    new_weights: Array
    #: What ties between the units multiply the variance by.
    inflation: float = 1.0
    #: How many independent units they amount to, if fewer.
    independent: int | None = None

    @cached_property
    def _shares(self) -> tuple[Array, Array]:
        return self.old_weights / self.old_weights.sum(), self.new_weights / self.new_weights.sum()

    @property
    def means(self) -> tuple[float, float]:
        return float(self._shares[0] @ self.old), float(self._shares[1] @ self.new)

    @property
    def units(self) -> int:
        return min(len(self.old), self.independent or len(self.old))

    def _error(self) -> float:
        """The standard error. A heavy unit pulls the mean toward itself, so its residual is scaled back up."""
        (old, new), (before, after) = self._shares, self.means
        residuals = new * (self.new - after) - old * (self.old - before)
        variance = float((residuals**2 / np.maximum(1 - (old + new) / 2, 1e-9)).sum())
        return math.sqrt(variance * self.inflation * len(self.old) / self.units)

    def reach(self, alpha: float) -> float:
        """Half of Student's interval. A few heavy units leave few degrees of freedom (Satterthwaite)."""
        squares = (self._shares[0] + self._shares[1]) ** 2
        if self.units < 2 or np.count_nonzero(squares) < 2:
            return 2 * WIDEST
        freedom = min(self.units, squares.sum() ** 2 / (squares**2).sum()) - 1
        return float(_student(max(freedom, 1), alpha)) * self._error()

    def least_reach(self, alpha: float) -> float:
        """Rates are coarse, so every unit may differ alike. This is the reach if one of them had not."""
        ones, gap = np.ones(len(self.old)), self.means[1] - self.means[0]
        return Paired(0 * ones, gap * (np.arange(len(ones)) > 0), ones, ones).reach(alpha)

    def reach_among_few(self, alpha: float) -> float:
        """The same for a few rates, which may well all move alike and so show no spread.

        The variance is the one that they would have if both sides were equally good. A unit that two such sides
        answer independently then has a variance of at most a half.
        """
        (old, new), middle = self._shares, sum(self.means) / 2
        seen = ((new * (self.new - middle) - old * (self.old - middle)) ** 2).sum()
        most = (old**2 + new**2).sum() / 4
        variance = min(seen, most) * self.inflation * len(self.old) / self.units
        return NormalDist().inv_cdf(1 - alpha / 2) * math.sqrt(variance)


def unpaired_reach(means: tuple[float, float], weights: Array, inflation: float, alpha: float) -> float:
    """For two rates whose units are not known apart: as if each unit were all or nothing, and the sides unrelated."""
    variance = sum(mean * (1 - mean) for mean in means) * inflation * (weights**2).sum() / weights.sum() ** 2
    return NormalDist().inv_cdf(1 - alpha / 2) * math.sqrt(variance)
