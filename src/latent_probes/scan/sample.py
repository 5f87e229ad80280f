"""The photos that the scan reads, the variables that describe them, and which of them are independent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latent_probes.numerics.distances import Array

#: With this many classes, errors are estimated between classes. With fewer, that would cost too much power.
_CLASSES_AS_UNITS = 20
#: A number enters a regression as a piecewise linear function, with knots at these quantiles.
_KNOTS = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 1)
#: The rarer categories of a column share one indicator.
MAX_CATEGORIES = 48
#: Of variables that fit within this factor of the best, the first is named.
_TIE = 0.97


@dataclass(frozen=True, eq=False)
class Variable:
    """An attribute or a column, with a value for each photo of the sample."""

    name: str
    #: Numbers, with NaN for a missing one, or else category numbers from 0.
    values: Array
    is_numeric: bool
    is_attribute: bool = False
    #: What each category of an attribute stands for. A column's values may be personal, and are not kept.
    categories: Sequence[float | str] = ()

    def design(self) -> Array:
        """Its columns in a regression."""
        if not self.is_numeric:
            counts = np.bincount(self.values)
            common = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
            return np.asarray(self.values[:, None] == common, dtype=float)
        missing = np.isnan(self.values)
        knots = np.unique(np.quantile(self.values[~missing], _KNOTS))
        hats = [np.interp(self.values, knots, peak) for peak in np.eye(len(knots))]
        return np.column_stack([*np.nan_to_num(hats), missing])


@dataclass(frozen=True, eq=False)
class Sample:
    """All the queries, followed by some other photos of their classes. Classes and groups are numbered from 0."""

    vectors: Array
    labels: Array
    groups: Array
    #: The average precision of each query.
    precisions: Array
    #: Each photo's mean cosine with its matches, less that with the whole gallery. 0 if it has no match.
    closeness: Array
    #: What each photo adds to the search's mAP, as a query and as an answer, for all the photos that it stands for.
    contributions: Array

    @property
    def queries(self) -> slice:
        return slice(len(self.precisions))

    @cached_property
    def strata(self) -> Array:
        """Numbers that are equal for photos of one class that are both queries, or both not."""
        return np.asarray(2 * self.labels + (np.arange(len(self.labels)) < len(self.precisions)))

    @cached_property
    def cells(self) -> Array:
        """Numbers that are equal for photos of one stratum and one group."""
        return np.unique(self.strata * (self.groups.max() + 1) + self.groups, return_inverse=True)[1]

    @cached_property
    def class_sets(self) -> Array:
        """Each photo's class, with the classes that share a group joined, so that two sets share nothing."""
        return joined(self.labels, self.groups)

    @property
    def has_many_classes(self) -> bool:
        return effective_count(self.class_sets[self.queries]) >= _CLASSES_AS_UNITS

    @property
    def units(self) -> Array:
        """Each photo's independent unit: its set of classes or, if those are few, its group."""
        return self.class_sets if self.has_many_classes else self.groups


def joined(first: Array, second: Array) -> Array:
    """The finest partition that keeps together the rows that share a number in either array."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size = first.max() + second.max() + 2
    edges = coo_array((np.ones(len(first)), (first, first.max() + 1 + second)), shape=(size, size))
    return np.asarray(connected_components(edges, directed=False)[1][first])


def effective_count(units: Array) -> float:
    """Kish's effective number of units: fewer than there are, if some are much larger than others."""
    sizes = np.bincount(units)
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def centred(values: Array, labels: Array) -> Array:
    """Each row less the mean of the rows that have its label."""
    _, numbers, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    sums = np.add.reduceat(values[np.argsort(labels)], np.cumsum(sizes) - sizes, dtype=float)
    return np.asarray(values - (sums.T / sizes).T[numbers])


def first_of_the_best(fits: list[float]) -> int:
    """The index of the first fit that is about as good as the best, so that the variables' order settles a tie."""
    return next(index for index, fit in enumerate(fits) if fit >= _TIE * max(fits))
