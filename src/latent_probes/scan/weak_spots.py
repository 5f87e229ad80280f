"""Weak spots: the kinds of query that have a lower average precision than others of the same class."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from latent_probes.numerics.distances import Array
from latent_probes.numerics.intervals import normal_quantile
from latent_probes.scan.estimates import ALPHA_WEAK_SPOTS, MIN_COST, Estimate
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
    #: The subset's mAP, and how far that lies below the rest's. Both weigh each class alike.
    precision: float
    gap: Estimate
    #: The mAP that the whole search would gain if the subset did as well as the rest.
    cost: Estimate
    #: The z of its rank test, and the z that it had to exceed.
    evidence: float
    threshold: float


def significant_weak_spots(sample: Sample, variables: Sequence[Variable]) -> list[WeakSpot]:
    """For each variable that has any, its clearest weak spot."""
    subsets = [[one for one in _subsets(variable, sample) if _is_testable(one, sample)] for variable in variables]
    subsets = [of_variable for of_variable in subsets if of_variable]
    test, found = _RankTest(sample), []
    for of_variable in subsets:
        threshold = normal_quantile(2 * ALPHA_WEAK_SPOTS / len(subsets) / len(of_variable))
        evidence = [(subset, test.z(subset.members)) for subset in of_variable]
        spots = [_measure(subset, sample, z, threshold) for subset, z in evidence if z > threshold]
        if spots := [spot for spot in spots if spot.cost.value >= MIN_COST and spot.gap.interval[0] > 0]:
            found.append(max(spots, key=lambda spot: spot.evidence))
    return found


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


def _percentiles_in_class(values: Array, labels: Array) -> Array:
    """Mid-ranks from 0 to 1, so that a class with one value has 0.5 throughout. So has a missing value."""
    percentiles = np.full(len(values), 0.5)
    for label in np.unique(labels):
        rows = np.flatnonzero((labels == label) & ~np.isnan(values))
        ordered = np.sort(values[rows])
        ranks = ordered.searchsorted(values[rows], "left") + ordered.searchsorted(values[rows], "right")
        percentiles[rows] = ranks / (2 * len(rows))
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
    """The gap is that of a regression with a fixed effect for each class, and its error is cluster-robust."""
    labels, units = sample.labels[sample.queries], sample.units
    precisions = sample.precisions[sample.queries]
    contrast, shortfall = centred(np.column_stack([subset.members[sample.queries], -precisions]), labels).T
    information = np.bincount(units, contrast**2)
    total = information.sum()
    value = float(contrast @ shortfall / total)
    gap = Estimate(value, math.inf, 1)
    if information.max() <= total / 2:
        scores = contrast * (shortfall - value * contrast)
        if not sample.has_many_classes:  # a group's errors look too small, since its class's mean was fitted to them
            cells = _cells(sample)[sample.queries]
            scores /= np.sqrt(np.maximum(1 - np.bincount(cells)[cells] / np.bincount(labels)[labels], 1e-6))
        variance = (np.bincount(units, scores) ** 2 / (1 - information / total)).sum()
        gap = Estimate(value, math.sqrt(variance) / total, total**2 / (information @ information) - 1)
    compared = contrast > 0
    precision = float(np.average(precisions[compared], weights=contrast[compared]))
    return WeakSpot(subset, precision, gap, gap.times(float(compared.mean())), evidence, threshold)


def _cells(sample: Sample) -> Array:
    """Number the photos by their stratum and group together."""
    return np.unique(sample.strata * (sample.groups.max() + 1) + sample.groups, return_inverse=True)[1]


class _RankTest:
    """Whether some photos rank low in their classes by average precision: van Elteren's test, extended to groups.

    Ranks give hard and easy classes the same spread, and are not skewed as average precisions are. The gallery's
    photos in the sample take part as queries, since a class often has too few real ones to compare.
    """

    def __init__(self, sample: Sample) -> None:
        self._labels, self._cells = sample.strata, _cells(sample)
        first_rows = np.unique(self._cells, return_index=True)[1]
        self._cell_labels, self._cell_groups = self._labels[first_rows], sample.groups[first_rows]
        self._shortfalls = 0.5 - _percentiles_in_class(sample.precisions.round(6), self._labels)

    def z(self, members: Array, covariates: Array | None = None) -> float:
        cells, cell_labels = self._cells, self._cell_labels
        both = centred(np.column_stack([members, self._shortfalls]), self._labels)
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
