"""Distractions: the directions without which search gains mAP, on photos that they were not fitted on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latent_probes.numerics.distances import Array
from latent_probes.numerics.retrieval import cosine_rows
from latent_probes.scan.contributions import ranks_of
from latent_probes.scan.directions import Candidate, Folds, candidates
from latent_probes.scan.estimates import ALPHA_GAINS, Estimate
from latent_probes.scan.sample import Sample, Variable

MAX_QUERIES = 500


@dataclass(frozen=True)
class Index:
    """The whole gallery, with its classes and groups numbered like the sample's."""

    vectors: Array
    labels: Array
    groups: Array
    #: Whether the queries are among its photos.
    has_queries: bool


@dataclass(frozen=True)
class Distraction:
    candidate: Candidate
    cost: Estimate


def find_distractions(sample: Sample, index: Index, variables: Sequence[Variable]) -> list[Distraction]:
    folds = Folds.of(sample)
    tested = candidates(sample, variables, folds)
    if not tested:
        return []
    queries, gains = _gains(sample, index, folds, tested)
    if not len(queries):
        return []
    inflation = 1.0
    if not sample.has_many_classes:
        # The queries of a class share their right answers, and a query may be one of those as well.
        inflation = 4.0 if index.has_queries else 2.0
    costs = [Estimate.of_mean(gain, sample.units[queries], inflation) for gain in gains.T]
    return [one for one in map(Distraction, tested, costs) if one.cost.is_costly(ALPHA_GAINS / len(tested))]


def _gains(sample: Sample, index: Index, folds: Folds, tested: Sequence[Candidate]) -> tuple[Array, Array]:
    """The queries that could be measured, and the average precision that each gains without each candidate."""
    asked = np.arange(min(len(sample.precisions), MAX_QUERIES))
    measured, gains = [], []
    for fold, held_out in enumerate(folds.held_out):
        queries = asked[held_out[asked]]
        # Held-out classes have no right answer that was fitted on. Held-out groups would, so those are left out.
        searched = np.full(len(index.labels), True)
        if not folds.by_class:
            searched = ~np.isin(index.groups, sample.groups[~held_out])
        removals = [_Removal(candidate.axes[fold], index.vectors) for candidate in tested]
        for query, cosines in zip(queries, cosine_rows(sample.vectors[queries], index.vectors), strict=True):
            allowed = searched & (index.groups != sample.groups[query])
            same_class = index.labels == sample.labels[query]
            right, wrong = np.flatnonzero(allowed & same_class), np.flatnonzero(allowed & ~same_class)
            if len(right) and len(wrong):
                changed = [removal.cosines(sample.vectors[query], cosines) for removal in removals]
                before, *after = (_average_precision(row[right], row[wrong]) for row in [cosines, *changed])
                measured.append(query)
                gains.append(np.subtract(after, before))
    return np.array(measured), np.array(gains)


class _Removal:
    """The cosines after some axes are projected out, as a low-rank update of the cosines before."""

    def __init__(self, axes: Array, gallery: Array) -> None:
        self._axes, self._along = axes, axes @ gallery.T
        self._lengths = _remaining_length(self._along)

    def cosines(self, query: Array, before: Array) -> Array:
        along = self._axes @ query
        return np.asarray((before - along @ self._along) / (self._lengths * _remaining_length(along)))


def _remaining_length(along: Array) -> Array:
    return np.asarray(np.sqrt(np.maximum(1 - (along**2).sum(axis=0), 1e-6)))


def _average_precision(right: Array, wrong: Array) -> float:
    return float(np.mean(np.arange(1, len(right) + 1) / ranks_of(right, wrong)))
