"""From the answers of a gallery's queries to a sheet. A trial is one query, or all the queries of one group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latent_probes.encoders.cache import digest
from latent_probes.measures.figure import Figure
from latent_probes.measures.whole_gallery import Answers, Contests, GalleryMeasure
from latent_probes.numerics import rates, stats
from latent_probes.numerics.distances import Array
from latent_probes.numerics.ranks import members
from latent_probes.results.pictures import add_picture
from latent_probes.results.readings import Loss, Reading, TrialValues
from latent_probes.results.records import Example, GalleryInfo, Panel, ProbeResult, RescoredBaseline, WorstSlice
from latent_probes.runner.evidence import Evidence
from latent_probes.runner.sheet import Sheet, class_rate, rounded, verdict_of
from latent_probes.stimuli.albums import Entry
from latent_probes.stimuli.changes import Change
from latent_probes.stimuli.galleries import MOST_QUERIES, Gallery
from latent_probes.stimuli.rosters import marks
from latent_probes.stimuli.tables import folded

MISSES_SHOWN = 5


def _fingerprints(gallery: Gallery, measure: GalleryMeasure) -> list[str]:
    """For each query, a digest of all that its answer depends on. The names and order of files are no part of it."""
    sides = gallery.photos, gallery.queries
    photos, queries = (sorted(side, key=lambda entry: gallery.digests.of(entry.photo)) for side in sides)
    entries = photos + queries
    labels = rates.group_numbers([entry.label if gallery.labelled else entry.key for entry in entries]).tolist()
    groups = rates.group_numbers([entry.group for entry in entries]).tolist()
    pixels = [gallery.digests.of(entry.photo) for entry in entries]
    whole = digest(len(photos), pixels, labels, groups, [measure.terms(gallery, entry) for entry in entries])
    return [digest(whole, gallery.digests.of(query.photo)) for query in gallery.queries]


def _queries_by_group(gallery: Gallery, measure: GalleryMeasure, contests: Contests) -> list[tuple[str, Array]]:
    """Each group's digest and queries, in the order of their digests. Queries with no contest come last, apart."""
    fingerprints, units = _fingerprints(gallery, measure), []
    for contested in (True, False):
        some = []
        for group in members(gallery.key.query_groups).values():
            queries = sorted(group[np.isnan(contests.margins[group]) != contested], key=fingerprints.__getitem__)
            if queries:
                some.append((digest([fingerprints[query] for query in queries])[:16], np.array(queries)))
        units += sorted(some, key=lambda unit: unit[0])
    return units


@dataclass(frozen=True)
class _Marking:
    gallery: Gallery
    figures: Sequence[Figure]
    contests: Contests

    def trial(self, index: int, fingerprint: str, queries: Array) -> TrialValues:
        """Where its queries have no weight, their contests give the rate."""
        in_order, margins = np.sort(queries), np.nan_to_num(self.contests.margins)
        label = self.gallery.queries[in_order[0]].row
        if len(queries) > 1:
            missed = [self.gallery.queries[query].row for query in in_order[margins[in_order] <= 0]]
            label = f"the group of {label}" + (f", with misses at {', '.join(missed)}" if missed else "")
        rate, weight = rounded(self.figures[0].over(queries))
        return TrialValues(
            index=index,
            digest=fingerprint,
            label=label,
            rate=rate if weight else round(float(np.mean(margins[queries] > 0)), 6),
            weight=weight,
            margin=round(float(margins[queries].mean()), 5) + 0.0,
        )

    def whole_trial(self, index: int, fingerprint: str, queries: Array) -> TrialValues:
        trial, (score, *others) = self.trial(index, fingerprint, queries), self.figures
        trial.figures = {figure.name: rounded(figure.over(queries)) for figure in others}
        if self.gallery.labelled:
            classes = members([self.gallery.queries[query].label for query in queries])
            trial.classes = {label: rounded(score.over(queries[places])) for label, places in classes.items()}
        return trial

    def slice_trials(self, columns: Sequence[str], units: list[tuple[str, Array]]) -> dict[str, list[TrialValues]]:
        slices = defaultdict(list)
        for index, (fingerprint, queries) in enumerate(units):
            for column in columns:
                values = [folded(self.gallery.queries[query].values[column]) for query in queries]
                for value, places in members(values).items():
                    slices[f"{folded(column)} = {value}"].append(self.trial(index, fingerprint, queries[places]))
        return dict(sorted(slices.items()))


def _reading(figure: Figure, units: rates.Units) -> tuple[Reading, rates.Rate]:
    rate = rates.pooled(figure.values * figure.weights, units, figure.weights)
    reading = Reading(
        name=figure.name,
        label=figure.label,
        value=round(rate.value, 6),
        interval=rounded(rate.interval()),
        direction=figure.direction,
        inflation=round(units.inflation(figure.nearest_only), 4),
    )
    if reference := figure.reference:
        lost, before = rates.paired_loss(reference.values, figure.values, units), float(np.mean(reference.values))
        reading.loss = Loss(
            conditions=reference.conditions,
            before=round(before, 6),
            value=round(lost.value, 6),
            interval=rounded(lost.interval),
            allowed=None if reference.allowed_loss is None else round(reference.allowed_loss, 6),
        )
    return reading, rate


def _metrics(answers: Answers, score: Reading) -> dict[str, float]:
    if not (score.loss and (reference := answers.figures[0].reference)):
        return answers.facts
    low, high = score.loss.interval
    return answers.facts | {
        reference.name: score.loss.before,
        "loss": score.loss.value,
        "loss_low": low,
        "loss_high": high,
    }


def _subgroups(score: Figure, units: rates.Units, gallery: Gallery, columns: Sequence[str]) -> dict[str, object]:
    slices, worst, hits = {}, {}, score.values * score.weights
    for column in columns:
        values = [query.values[column] for query in gallery.queries]
        by_value = rates.by_value(hits, units, values, score.weights)
        slices[column] = {value: class_rate(rate) for value, rate in by_value.items()}
        if len(by_value) > 1:
            value, gap = rates.worst_gap(hits, units, values, score.weights)
            worst[column] = WorstSlice(value=value, gap=round(gap.value, 4), interval=rounded(gap.interval))
    return {"slices": slices, "worst_slices": worst}


def _trials_to_settle(rate: rates.Rate, bar: float) -> int | None:
    needed = stats.trials_to_settle(rate.value, int(rate.effective), bar)
    return needed and round(needed * rate.units / rate.effective)


def _panel(role: str, shown: Entry | str, evidence: Evidence, gallery: Gallery, change: Change | None = None) -> Panel:
    if isinstance(shown, str):
        return Panel(role=role, label=shown, words=True)
    label = shown.row if shown.row.startswith(f"{shown.label} ") or not shown.label else f"{shown.row}, {shown.label}"
    if not evidence.show_private:
        return Panel(role=role, label=label)
    image = change.apply(shown.photo.draw(), gallery.particulars(shown)) if change else shown.photo.draw()
    named = label if shown.photo.name == shown.row else f"{shown.photo.name} ({label})"
    return Panel(role=role, label=named, picture=add_picture(evidence.pictures, image))


def _hardest(gallery: Gallery, change: Change | None, contests: Contests, evidence: Evidence) -> list[Example]:
    """The worst misses, or the narrowest hit if there is none."""
    order = np.argsort(contests.margins.round(4), kind="stable")
    examples = []
    for query in [query for query in order[:MISSES_SHOWN] if contests.margins[query] <= 0] or order[:1]:
        margin = contests.margins[query]
        outcome = "A hit" if margin > 0 else "A miss" if margin else "A tie, which counts as a miss"
        panels = [
            _panel("query", gallery.queries[query], evidence, gallery, change),
            _panel(contests.roles[0], contests.targets[query], evidence, gallery),
            _panel(contests.roles[1], contests.rivals[query], evidence, gallery),
        ]
        examples.append(Example(caption=f"{outcome} (margin {margin:+.3f}).", panels=panels))
    return examples


def rescored_baseline(
    old: ProbeResult,
    figures: Sequence[Figure],
    contests: Contests,
    gallery: Gallery,
    measure: GalleryMeasure,
    columns: Sequence[str],
) -> RescoredBaseline:
    """The baseline's figures in the trials of this run, whose `contests` decide what those are."""
    groups, marking = _queries_by_group(gallery, measure, contests), _Marking(gallery, figures, contests)
    return RescoredBaseline(
        of=old.identity,
        figures=[_reading(figure, contests.units)[0] for figure in figures],
        trials=[marking.whole_trial(index, *group) for index, group in enumerate(groups)],
        slice_trials=marking.slice_trials(columns, groups),
    )


def gallery_sheet(
    answers: Answers,
    contests: Contests,
    gallery: Gallery,
    measure: GalleryMeasure,
    limit: int | None,
    evidence: Evidence,
) -> Sheet:
    units, columns, first = contests.units, answers.sliced_by or (), answers.figures[0]
    score, rate = _reading(first, units)
    notes, trials_to_settle = [], None
    if score.loss and score.loss.allowed is not None:
        score.bar = round(score.loss.before - score.loss.allowed, 6)
    else:
        score.bar = first.bar or rates.bar_over(answers.controls.get("chance", 0), measure.bar)
        trials_to_settle = _trials_to_settle(rate, score.bar) if verdict_of(score) == "inconclusive" else None
        if not first.bar and score.bar > measure.bar:
            chance = answers.controls["chance"]
            notes.append(f"Chance is {chance:.2f}, so the verdict's bar is raised to {score.bar:.2f}.")
    groups, marking = _queries_by_group(gallery, measure, contests), _Marking(gallery, answers.figures, contests)
    example, *misses = _hardest(gallery, measure.change, contests, evidence)
    info = GalleryInfo(
        limit=limit,
        labelled=gallery.labelled,
        photos=len(gallery.photos),
        queries=len(gallery.queries),
        sampled_from=gallery.sampled_from,
        copies=sum(map(len, gallery.copies.values())),
        leaked=gallery.leaked,
        overlap=round(units.overlap, 4),
        mutual=round(units.mutual, 4),
        indexed_by=answers.indexed_by,
        plain=answers.plain,
    )
    is_cut_short = (
        limit is not None
        and limit < MOST_QUERIES
        and (gallery.sampled_from is not None or limit == len(gallery.roster.queries) < gallery.roster.total)
    )
    return Sheet(
        figures=[score, *(_reading(figure, units)[0] for figure in answers.figures[1:])],
        trials=[marking.whole_trial(index, *group) for index, group in enumerate(groups)],
        trials_to_settle=trials_to_settle,
        controls=answers.controls,
        mutual=units.mutual,
        roster=gallery.roster,
        asked_photos=frozenset(marks(gallery.queries, gallery.digests)),
        particulars={
            "asked": len(groups),
            "grows_with": "gallery" if is_cut_short else None,
            "detail": answers.detail,
            "metrics": _metrics(answers, score),
            "gallery": info,
            "slice_trials": marking.slice_trials(columns, groups),
            "notes": notes,
            "example": example,
            "misses": misses,
        }
        | _subgroups(first, units, gallery, columns),
    )
