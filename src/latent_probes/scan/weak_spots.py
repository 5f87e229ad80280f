"""Weak spots: the kinds of photo on which search does worse than on others of the same class."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from latent_probes.numerics.distances import Array
from latent_probes.numerics.intervals import normal_quantile
from latent_probes.scan.estimates import ALPHA_GAINS, ALPHA_WEAK_SPOTS, Estimate
from latent_probes.scan.sample import Sample, Variable, centred, first_of_the_best

#: A subset, and the rest of its classes, must each have queries of this many groups.
_MIN_GROUPS = 5
#: Numbers fall into two clusters if one cut explains this share of their variance. For uniform ones it is 0.75.
_TWO_CLUSTERS = 0.8


@dataclass(frozen=True)
class Subset:
    """Some of the sample's photos, chosen by a variable alone."""

    variable: Variable
    members: Array
    #: A quarter of each class, one side of `cut`, or one category.
    kind: Literal["quarter", "cluster", "category"]
    is_low: bool = False
    cut: float = math.nan


@dataclass(frozen=True)
class WeakSpot:
    subset: Subset
    #: The mAP of the subset's queries, and of the rest. Both weigh each class alike.
    precision: float
    rest: float
    #: The mAP that the whole search would gain if the subset did as well as the rest, as queries and as answers.
    cost: Estimate
    #: The z of its rank test, and the z that it had to exceed.
    evidence: float
    threshold: float


def significant_weak_spots(sample: Sample, variables: Sequence[Variable]) -> list[WeakSpot]:
    """For each variable that has any, its clearest weak spot.

    A subset may rank low in closeness and cost nothing, so the costs of those that rank low are tested as a family too.
    """
    subsets = [[one for one in _subsets(variable, sample) if _is_testable(one, sample)] for variable in variables]
    subsets = [of_variable for of_variable in subsets if of_variable]
    test, found = _RankTest(sample), []
    for of_variable in subsets:
        threshold = normal_quantile(2 * ALPHA_WEAK_SPOTS / len(subsets) / len(of_variable) / len(test.shortfalls))
        evidence, clearest = max(((test.z(one.members), one) for one in of_variable), key=lambda pair: pair[0])
        if evidence > threshold:
            found.append(_measure(clearest, sample, evidence, threshold))
    return [spot for spot in found if spot.cost.is_costly(ALPHA_GAINS / len(found))]


def distinct(spots: Sequence[WeakSpot], sample: Sample, causes: Sequence[Variable]) -> list[WeakSpot]:
    """The spots that are still weak after adjusting for the `causes`, and for each other, the clearest first."""
    kept: list[WeakSpot] = []
    test, remaining = _RankTest(sample), list(spots)
    while remaining:
        spot = remaining.pop(first_of_the_best([spot.evidence for spot in remaining]))
        columns = [variable.design() for variable in causes]
        for earlier in kept:
            columns += [earlier.subset.variable.design(), earlier.subset.members[:, None]]
        if not columns or test.z(spot.subset.members, np.hstack(columns)) > spot.threshold:
            kept.append(spot)
    return kept


def _subsets(variable: Variable, sample: Sample) -> Iterator[Subset]:
    values = variable.values
    if not variable.is_numeric:
        counts = np.bincount(values[sample.queries])
        for category in np.flatnonzero(counts >= _MIN_GROUPS):
            yield Subset(variable, values == category, "category")
        return
    percentiles = _percentiles_in_class(values, sample.strata)
    yield Subset(variable, percentiles <= 0.25, "quarter", is_low=True)
    yield Subset(variable, percentiles >= 0.75, "quarter")
    if (cut := _cut_between_clusters(values)) is not None:
        yield Subset(variable, values < cut, "cluster", is_low=True, cut=cut)
        yield Subset(variable, values > cut, "cluster", cut=cut)


def _percentiles(values: Array) -> Array:
    """Mid-ranks from 0 to 1, so that equal values have 0.5 throughout."""
    ordered = np.sort(values)
    return np.asarray(
        (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / (2 * len(values))
    )


def _percentiles_in_class(values: Array, labels: Array) -> Array:
    """A missing value has 0.5."""
    percentiles = np.full(len(values), 0.5)
    for label in np.unique(labels):
        rows = np.flatnonzero((labels == label) & ~np.isnan(values))
        percentiles[rows] = _percentiles(values[rows])
    return percentiles


def _cut_between_clusters(values: Array) -> float | None:
    """Otsu's threshold, on the numbers or their logarithms, if they fall into two clusters."""
    ordered = np.sort(values[~np.isnan(values)])
    below = np.arange(1, len(ordered))
    best_share, cut = _TWO_CLUSTERS, None
    for scaled in [ordered, np.log(ordered)] if ordered[0] > 0 else [ordered]:
        deviations = scaled - scaled.mean()
        between = np.cumsum(deviations)[:-1] ** 2 * len(ordered) / (below * below[::-1])
        share = between.max() / (deviations @ deviations)
        if share > best_share:
            best_share, cut = share, float(ordered[between.argmax() :][:2].mean())
    return cut


def _is_testable(subset: Subset, sample: Sample) -> bool:
    contrast = centred(subset.members[sample.queries].astype(float), sample.labels[sample.queries])
    groups = sample.groups[sample.queries]
    return all(len(np.unique(groups[side])) >= _MIN_GROUPS for side in (contrast > 0, contrast < 0))


def _measure(subset: Subset, sample: Sample, evidence: float, threshold: float) -> WeakSpot:
    """The cost comes from a regression of the contributions within strata, and its error is cluster-robust."""
    strata, cells, units = sample.strata, sample.cells, sample.units
    contrast, shortfall = centred(np.column_stack([subset.members, -sample.contributions]), strata).T
    information = np.bincount(units, contrast**2)
    total, count = information.sum(), int((contrast > 0).sum())
    gap = float(contrast @ shortfall / total)
    cost = Estimate(count * gap, math.inf, 1)
    if information.max() <= total / 2:
        scores = contrast * (shortfall - gap * contrast)
        if not sample.has_many_classes:  # a group's errors look too small, since its class's mean was fitted to them
            scores /= np.sqrt(np.maximum(1 - np.bincount(cells)[cells] / np.bincount(strata)[strata], 1e-6))
        variance = (np.bincount(units, scores) ** 2 / (1 - information / total)).sum()
        cost = Estimate(count * gap, count * math.sqrt(variance) / total, total**2 / (information @ information) - 1)
    weights = [(sign * contrast[sample.queries]).clip(0) for sign in (1, -1)]
    precision, rest = (float(np.average(sample.precisions, weights=side)) for side in weights)
    return WeakSpot(subset, precision, rest, cost, evidence, threshold)


class _RankTest:
    """Whether some photos score low for their classes: Hodges and Lehmann's aligned rank test, extended to groups.

    There are two scores. Closeness falls with any loss of detail, even before a search misses, so it needs fewer
    photos. Contribution also shows a move towards a similar class.
    """

    def __init__(self, sample: Sample) -> None:
        self._labels, self._cells = sample.strata, sample.cells
        first_rows = np.unique(self._cells, return_index=True)[1]
        self._cell_labels, self._cell_groups = self._labels[first_rows], sample.groups[first_rows]
        aligned = centred(np.column_stack([sample.closeness, sample.contributions]), self._labels)
        self.shortfalls = [0.5 - _percentiles(scores) for scores in aligned.T.round(7)]

    def z(self, members: Array, covariates: Array | None = None) -> float:
        return max(self._z(members, shortfalls, covariates) for shortfalls in self.shortfalls)

    def _z(self, members: Array, shortfalls: Array, covariates: Array | None) -> float:
        cells, cell_labels = self._cells, self._cell_labels
        both = centred(np.column_stack([members, shortfalls]), self._labels)
        if covariates is not None:
            design = centred(covariates.astype(float), self._labels)
            both -= design @ np.linalg.lstsq(design, both, rcond=1e-8)[0]
        contrast, shortfall = both.T

        # The variance if whole cells were shuffled within a class, and if photos were shuffled within a cell.
        sizes = np.bincount(cells)
        cell_means = centred(np.bincount(cells, shortfall) / sizes, cell_labels)
        spread = np.bincount(cell_labels, cell_means**2) / np.maximum(np.bincount(cell_labels) - 1, 1)
        between = np.bincount(cells, contrast) ** 2 @ spread[cell_labels]
        contrast_squares, shortfall_squares = (np.bincount(cells, one**2) for one in centred(both, cells).T)
        within = contrast_squares @ (shortfall_squares / np.maximum(sizes - 1, 1))
        # The cells of a group that spans classes may go together.
        scores = np.bincount(cells, contrast * shortfall)
        covariance = (np.bincount(self._cell_groups, scores) ** 2).sum() - scores @ scores
        return float(scores.sum() / math.sqrt(between + within + max(covariance, 0) + 1e-6))
