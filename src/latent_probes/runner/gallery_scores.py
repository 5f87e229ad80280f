"""From the values of a gallery's queries to a result. A trial is one query, or all the queries of one group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from latent_probes.data.dataset import PhotoRecord
from latent_probes.data.gallery import MAX_QUERIES, Gallery
from latent_probes.data.tables import folded
from latent_probes.encoders.cache import digest
from latent_probes.measures.displays import Strip, Tile
from latent_probes.measures.figure import Figure
from latent_probes.measures.gallery import Answers, GalleryMeasure, Triplets
from latent_probes.numerics import intervals, rates
from latent_probes.numerics.distances import Array
from latent_probes.numerics.intervals import rounded
from latent_probes.numerics.retrieval import indices_by_key
from latent_probes.probe import Probe
from latent_probes.results.schema import (
    GalleryInfo,
    Loss,
    MetricValue,
    ProbeResult,
    RescoredBaseline,
    TrialValues,
    WorstSlice,
)
from latent_probes.runner.measurement import class_rate, new_result
from latent_probes.stimuli.changes import Change

MISSES_SHOWN = 5


@dataclass(frozen=True)
class _Group:
    """The queries of one trial."""

    index: int
    fingerprint: str
    queries: Array


@dataclass(frozen=True)
class GalleryScorer:
    gallery: Gallery
    measure: GalleryMeasure
    triplets: Triplets
    #: The columns of the user's table by whose values the score is broken down.
    sliced_by: Sequence[str]

    def result(self, probe: Probe, column: str, answers: Answers, limit: int | None) -> ProbeResult:
        """`limit` is the value of `--probe-gallery` that the gallery was sampled with."""
        first, clusters = answers.figures[0], self.triplets.clusters
        score, *others = map(self._metric_value, answers.figures)
        chance, notes = answers.controls.get("chance", 0), []
        is_judged_by_loss = score.loss is not None and score.loss.allowed is not None
        if score.loss and score.loss.allowed is not None:
            score.bar = round(score.loss.before - score.loss.allowed, 6)
        else:
            score.bar = first.bar or rates.bar_above_chance(chance, self.measure.bar)
            if not first.bar and score.bar > self.measure.bar:
                notes.append(f"Chance is {chance:.2f}, so the verdict's bar is raised to {score.bar:.2f}.")

        trials, facts = self._trials(answers.figures), answers.facts | _loss_facts(first, score)
        result = new_result(
            probe, column, [score, *others], trials, controls=answers.controls, facts=facts, mutual=clusters.mutual
        )
        result.asked, result.detail, result.notes = len(trials), answers.detail, notes
        result.gallery = self._gallery_info(answers, limit)
        if self.measure.max_queries and self.measure.max_queries < len(self.gallery.manifest.queries):
            result.grows_with = "curve_queries"
        elif self._is_sample(limit):
            result.grows_with = "gallery"
        if result.verdict == "inconclusive" and not is_judged_by_loss:
            result.trials_to_settle = _trials_to_settle(self._rate(first), score.bar)
        self._add_slices(result, first)
        return result

    def rescored_baseline(self, reference: ProbeResult, figures: Sequence[Figure]) -> RescoredBaseline:
        """The baseline's figures, grouped into this run's trials so that the two can be paired."""
        return RescoredBaseline(
            of=reference.identity,
            figures=[self._metric_value(figure) for figure in figures],
            trials=self._trials(figures),
            slice_trials=self._slice_trials(figures[0]),
        )

    def worst_misses(self) -> list[Strip]:
        """If no query misses, the narrowest hit."""
        triplets = self.triplets
        order = np.argsort(triplets.margins.round(4), kind="stable")
        misses = [query for query in order[:MISSES_SHOWN] if triplets.margins[query] <= 0]
        strips = []
        for query in misses or order[:1]:
            margin = triplets.margins[query]
            outcome = "A hit" if margin > 0 else "A miss" if margin else "A tie, which counts as a miss"
            tiles = [
                self._tile("query", self.gallery.queries[query], triplets.change),
                self._tile(triplets.roles[0], triplets.positives[query]),
                self._tile(triplets.roles[1], triplets.negatives[query]),
            ]
            strips.append(Strip(f"{outcome} (margin {margin:+.3f}).", tiles))
        return strips

    def _tile(self, role: str, shown: PhotoRecord | str, change: Change | None = None) -> Tile:
        if isinstance(shown, str):
            return Tile(role, shown)

        def draw() -> Image.Image:
            image = shown.photo.draw()
            return change.apply(image, self.gallery.query_context(shown)) if change else image

        label = shown.row
        if shown.label and not shown.row.startswith(f"{shown.label} "):
            label += f", {shown.label}"
        named = label if shown.photo.name == shown.row else f"{shown.photo.name} ({label})"
        return Tile(role, label, draw, private_label=named)

    def _rate(self, figure: Figure) -> rates.Rate:
        return rates.pooled(figure.values * figure.weights, self.triplets.clusters, figure.weights)

    def _metric_value(self, figure: Figure) -> MetricValue:
        rate, clusters = self._rate(figure), self.triplets.clusters
        value = MetricValue(
            name=figure.name,
            label=figure.label,
            value=round(rate.value, 6),
            interval=rounded(rate.interval()),
            direction=figure.direction,
            inflation=round(clusters.inflation(figure.nearest_only), 4),
        )
        if control := figure.control:
            loss = rates.paired_loss(control.values, figure.values, clusters)
            value.loss = Loss(
                conditions=control.conditions,
                before=round(float(np.mean(control.values)), 6),
                value=round(loss.value, 6),
                interval=rounded(loss.interval),
                allowed=None if control.allowed_loss is None else round(control.allowed_loss, 6),
            )
        return value

    def _fingerprints(self) -> list[str]:
        """For each query, a digest of all that its answer depends on, which the files' names and order do not."""
        gallery, pixels_of = self.gallery, self.gallery.digests.of
        photos = sorted(gallery.photos, key=lambda record: pixels_of(record.photo))
        records = photos + sorted(gallery.queries, key=lambda record: pixels_of(record.photo))
        whole = digest(
            len(photos),
            [pixels_of(record.photo) for record in records],
            rates.group_numbers([record.label if gallery.labelled else record.key for record in records]).tolist(),
            rates.group_numbers([record.group for record in records]).tolist(),
            [self.measure.conditions(gallery, record) for record in records],
        )
        return [digest(whole, pixels_of(query.photo)) for query in gallery.queries]

    @cached_property
    def _groups(self) -> list[_Group]:
        """In the order of their fingerprints. Queries with no triplet form separate groups, which come last."""
        fingerprints, has_triplet = self._fingerprints(), ~np.isnan(self.triplets.margins)
        groups: list[tuple[bool, str, list[int]]] = []
        for group in indices_by_key(self.gallery.key.query_groups).values():
            for comes_last, queries in [(False, group[has_triplet[group]]), (True, group[~has_triplet[group]])]:
                if in_order := sorted(queries, key=fingerprints.__getitem__):
                    groups.append((comes_last, digest([fingerprints[query] for query in in_order])[:16], in_order))
        groups.sort(key=lambda group: group[:2])
        return [_Group(index, key, np.array(queries)) for index, (_, key, queries) in enumerate(groups)]

    def _trial(self, group: _Group, queries: Array, score: Figure) -> TrialValues:
        """The score of some queries of a group. If they have no weight in it, their triplets give the rate."""
        in_order = np.sort(queries)
        margins = np.nan_to_num(self.triplets.margins[queries])
        label = self.gallery.queries[in_order[0]].row
        if len(queries) > 1:
            label = f"the group of {label}"
            if missed := [self.gallery.queries[query].row for query in np.sort(queries[margins <= 0])]:
                label += f", with misses at {', '.join(missed)}"
        rate, weight = rounded(score.over(queries))
        return TrialValues(
            index=group.index,
            digest=group.fingerprint,
            label=label,
            rate=rate if weight else round(float(np.mean(margins > 0)), 6),
            weight=weight,
            margin=round(float(margins.mean()), 5) + 0.0,  # never -0.0
        )

    def _trials(self, figures: Sequence[Figure]) -> list[TrialValues]:
        score, *others = figures
        trials = []
        for group in self._groups:
            trial = self._trial(group, group.queries, score)
            trial.figures = {figure.name: rounded(figure.over(group.queries)) for figure in others}
            if self.gallery.labelled:
                classes = indices_by_key([self.gallery.queries[query].label for query in group.queries])
                trial.classes = {label: rounded(score.over(group.queries[rows])) for label, rows in classes.items()}
            trials.append(trial)
        return trials

    def _slice_trials(self, score: Figure) -> dict[str, list[TrialValues]]:
        """Under "COLUMN = VALUE", each trial's queries that have that value."""
        slices = defaultdict(list)
        for group in self._groups:
            for column in self.sliced_by:
                values = [folded(self.gallery.queries[query].value(column)) for query in group.queries]
                for value, rows in indices_by_key(values).items():
                    slices[f"{folded(column)} = {value}"].append(self._trial(group, group.queries[rows], score))
        return dict(sorted(slices.items()))

    def _add_slices(self, result: ProbeResult, score: Figure) -> None:
        hits, clusters = score.values * score.weights, self.triplets.clusters
        result.slice_trials = self._slice_trials(score)
        for column in self.sliced_by:
            values = [query.value(column) for query in self.gallery.queries]
            by_value = rates.by_value(hits, clusters, values, score.weights)
            result.slices[column] = {value: class_rate(rate) for value, rate in by_value.items()}
            if len(by_value) > 1:
                worst, gap = rates.worst_gap(hits, clusters, values, score.weights)
                result.worst_slices[column] = WorstSlice(
                    value=worst, gap=round(gap.value, 4), interval=rounded(gap.interval)
                )

    def _gallery_info(self, answers: Answers, limit: int | None) -> GalleryInfo:
        gallery, clusters = self.gallery, self.triplets.clusters
        return GalleryInfo(
            limit=limit,
            labelled=gallery.labelled,
            photos=len(gallery.photos),
            queries=len(gallery.queries),
            max_queries=self.measure.max_queries,
            sampled_from=gallery.sampled_from,
            copies=sum(map(len, gallery.copies.values())),
            leaked=gallery.leaked,
            overlap=round(clusters.overlap, 4),
            mutual=round(clusters.mutual, 4),
            indexed_by=answers.indexed_by,
            plain=answers.plain,
        )

    def _is_sample(self, limit: int | None) -> bool:
        """Whether a larger `--probe-gallery` would give more queries."""
        if limit is None or limit >= MAX_QUERIES:
            return False
        manifest = self.gallery.manifest
        return self.gallery.sampled_from is not None or limit == len(manifest.queries) < manifest.total


def _loss_facts(figure: Figure, value: MetricValue) -> dict[str, float]:
    """The score's loss against its control, under the keys that `metrics` has for it."""
    if not (value.loss and figure.control):
        return {}
    low, high = value.loss.interval
    return {figure.control.name: value.loss.before, "loss": value.loss.value, "loss_low": low, "loss_high": high}


def _trials_to_settle(rate: rates.Rate, bar: float) -> int | None:
    needed = intervals.trials_to_settle(rate.value, int(rate.effective), bar)
    return needed and round(needed * rate.units / rate.effective)
