"""From the answers of a gallery's queries to a result. A trial is one query, or all the queries of one group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from latent_probes.encoders.cache import digest
from latent_probes.gate.demands import word_of
from latent_probes.measures.whole_gallery import Answers, GalleryMeasure
from latent_probes.numerics import rates, stats
from latent_probes.numerics.distances import Array
from latent_probes.numerics.ranks import members
from latent_probes.probe import Probe
from latent_probes.results.pictures import add_picture
from latent_probes.results.records import ClassRate, Example, GalleryInfo, Panel, ProbeResult, TrialValues, WorstSlice
from latent_probes.runner.evidence import Evidence
from latent_probes.stimuli.albums import Entry
from latent_probes.stimuli.changes import Change
from latent_probes.stimuli.galleries import Gallery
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


def _queries_by_group(gallery: Gallery, measure: GalleryMeasure, answers: Answers) -> dict[str, Array]:
    """Each group's queries that can be asked, by the group's digest and in that order."""
    fingerprints = _fingerprints(gallery, measure)
    units = [queries[~np.isnan(answers.margins[queries])] for queries in members(gallery.key.query_groups).values()]
    by_digest = {digest(sorted(fingerprints[q] for q in queries))[:16]: queries for queries in units if len(queries)}
    return {fingerprint: by_digest[fingerprint] for fingerprint in sorted(by_digest)}


def _trial(gallery: Gallery, answers: Answers, index: int, fingerprint: str, queries: Array) -> TrialValues:
    """Where none of the queries' nearest neighbours counts, the first that does gives the rate."""
    asked, margins = answers.asked[queries].sum(), answers.margins[queries]
    rate = answers.hits[queries].sum() / asked if asked else np.mean(margins > 0)
    label = gallery.queries[queries[0]].row
    if len(queries) > 1:
        missed = [gallery.queries[query].row for query in queries[margins <= 0]]
        label = f"the group of {label}" + (f", with misses at {', '.join(missed)}" if missed else "")
    margin = round(float(margins.mean()), 5) + 0.0
    return TrialValues(index=index, digest=fingerprint, label=label, rate=round(float(rate), 6), margin=margin)


def _slice_trials(gallery: Gallery, answers: Answers, units: dict[str, Array]) -> dict[str, list[TrialValues]]:
    slices = defaultdict(list)
    for index, (fingerprint, queries) in enumerate(units.items()):
        for column in answers.sliced_by:
            for value, places in members([folded(gallery.queries[q].values[column]) for q in queries]).items():
                slices[f"{folded(column)} = {value}"].append(
                    _trial(gallery, answers, index, fingerprint, queries[places])
                )
    return dict(sorted(slices.items()))


def _rounded(interval: tuple[float, float]) -> tuple[float, float]:
    return round(interval[0], 6), round(interval[1], 6)


def _by_value(answers: Answers, values: Sequence[str]) -> dict[str, ClassRate]:
    return {
        value: ClassRate(rate=round(rate.value, 4), interval=_rounded(rate.interval()), trials=rate.units)
        for value, rate in rates.by_value(answers.hits, answers.units, values, answers.asked).items()
    }


def _worst(answers: Answers, values: Sequence[str]) -> WorstSlice:
    value, gap = rates.worst_gap(answers.hits, answers.units, values)
    return WorstSlice(value=value, gap=round(gap.value, 4), interval=_rounded(gap.interval))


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


def _hardest(gallery: Gallery, change: Change | None, answers: Answers, evidence: Evidence) -> list[Example]:
    """The worst misses, or the narrowest hit if there is none."""
    order = np.argsort(answers.margins.round(4), kind="stable")
    examples = []
    for query in [query for query in order[:MISSES_SHOWN] if answers.margins[query] <= 0] or order[:1]:
        margin = answers.margins[query]
        outcome = "A hit" if margin > 0 else "A miss" if margin else "A tie, which counts as a miss"
        panels = [
            _panel("query", gallery.queries[query], evidence, gallery, change),
            _panel(answers.roles[0], answers.targets[query], evidence, gallery),
            _panel(answers.roles[1], answers.rivals[query], evidence, gallery),
        ]
        examples.append(Example(caption=f"{outcome} (margin {margin:+.3f}).", panels=panels))
    return examples


def score_gallery(
    probe: Probe, answers: Answers, gallery: Gallery, measure: GalleryMeasure, name: str, limit: int, evidence: Evidence
) -> ProbeResult:
    rate, bar = rates.pooled(answers.hits, answers.units, answers.asked), rates.bar_over(answers.controls["chance"])
    verdict, units = stats.verdict(rate.interval(), bar), _queries_by_group(gallery, measure, answers)
    trials = [_trial(gallery, answers, index, *unit) for index, unit in enumerate(units.items())]
    columns = {column: [query.values[column] for query in gallery.queries] for column in answers.sliced_by}
    example, *misses = _hardest(gallery, measure.change, answers, evidence)
    notes = []
    if bar > stats.BAR:
        notes.append(f"Chance is {answers.controls['chance']:.2f}, so the verdict's bar is raised to {bar:.2f}.")
    return ProbeResult(
        probe=probe.id,
        encoder=name,
        question=probe.question,
        ability=probe.ability,
        markers=list(probe.markers or [word_of(probe.id)]),
        asked=len(trials),
        verdict=verdict,
        score=round(rate.value, 6),
        interval=_rounded(rate.interval()),
        trials_to_settle=_trials_to_settle(rate, bar) if verdict == "inconclusive" else None,
        margin=round(float(np.mean([trial.margin for trial in trials])), 5),
        controls={key: round(value, 4) for key, value in answers.controls.items()},
        metrics={key: round(value, 6) for key, value in answers.metrics.items()},
        by_class=_by_value(answers, [query.label for query in gallery.queries]) if gallery.labelled else {},
        slices={column: _by_value(answers, values) for column, values in columns.items()},
        worst_slices={c: _worst(answers, values) for c, values in columns.items() if len(set(values)) > 1},
        slice_trials=_slice_trials(gallery, answers, units),
        gallery=GalleryInfo(
            limit=limit,
            labelled=gallery.labelled,
            photos=len(gallery.photos),
            queries=len(gallery.queries),
            overlap=round(answers.units.overlap, 4),
            mutual=round(answers.units.mutual, 4),
            indexed_by=answers.indexed_by,
        ),
        notes=notes,
        trials=trials,
        example=example,
        misses=misses,
    )
