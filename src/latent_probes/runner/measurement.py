"""From a cell's trials to its result. Drawn trials and gallery searches share this step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from latent_probes.data.manifest import Manifest
from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import digest
from latent_probes.gate.selection import marker_of
from latent_probes.numerics import intervals, rates
from latent_probes.numerics.intervals import rounded
from latent_probes.numerics.neighbours import EmbeddedSet
from latent_probes.probe import Probe, is_built_in_probe
from latent_probes.results.schema import (
    METRIC_NAMES,
    CurveResult,
    ImageKind,
    MetricValue,
    PartialResults,
    ProbeResult,
    SubsetRate,
    TrialValues,
    WeightedValue,
)


@dataclass(frozen=True)
class ImageSet:
    """The images that a probe ran on, so that two encoders' vectors of them can be compared."""

    #: Equal for probes that share their images.
    key: str
    kind: ImageKind
    embed: Callable[[Encoder], EmbeddedSet]


@dataclass(frozen=True)
class Measurement:
    """One encoder's result on one probe, with what is stored beside it or needed by later cells."""

    result: ProbeResult
    curves: list[CurveResult]
    images: ImageSet
    #: The user's photos that it ran on, and the ids of those that served as queries.
    manifest: Manifest | None
    query_ids: frozenset[str]
    data_notes: Sequence[str]

    def add_to(self, partial: PartialResults, manifests: dict[str, Manifest]) -> ProbeResult:
        """`manifests` are those stored so far. An equal one is stored in place of this measurement's own."""
        if manifest := self.manifest:
            key = digest(manifest.model_dump(exclude={"places"}))[:16]
            self.result.on_photos, self.result.photo_set = True, key
            partial.photo_sets[key] = manifests.setdefault(digest(key, manifest.places), manifest)
        partial.results.append(self.result)
        partial.curves += self.curves
        partial.data_notes += self.data_notes
        return self.result


def weighted_rate(parts: Iterable[WeightedValue], mutual: float = 0.0) -> rates.Rate:
    """The weighted mean of one value for each trial. `mutual` is the share of trials that succeed or fail in pairs."""
    values, weights = np.array(list(parts)).T
    return rates.pooled(values * weights, rates.Clusters(np.arange(len(values)), mutual), weights)


def class_rate(rate: rates.Rate) -> SubsetRate:
    return SubsetRate(rate=round(rate.value, 4), interval=rounded(rate.interval()), trials=rate.units)


def _rates_by_class(trials: Sequence[TrialValues], mutual: float) -> dict[str, SubsetRate]:
    parts = defaultdict(list)
    for trial in trials:
        for label, (value, weight) in trial.classes.items():
            if weight:
                parts[label].append((value, weight))
    return {label: class_rate(weighted_rate(parts[label], mutual)) for label in sorted(parts)}


def baseline_manifest(reference: ProbeResult | None, baseline: PartialResults | None) -> Manifest | None:
    """The photos on which the baseline's result was measured, if it lists them."""
    return baseline.photo_sets.get(reference.photo_set or "") if reference and baseline else None


def verdict_of(score: MetricValue) -> intervals.Verdict:
    """A score with an allowed loss is judged by that loss, and any other against its bar."""
    if score.loss and score.loss.allowed is not None:
        low, high = score.loss.interval
        return intervals.verdict((-high, -low), -score.loss.allowed)
    assert score.interval is not None and score.bar is not None
    return intervals.verdict(score.interval, score.bar)


def new_result(
    probe: Probe,
    column: str,
    figures: list[MetricValue],
    trials: list[TrialValues],
    *,
    controls: dict[str, float],
    facts: dict[str, float],
    mutual: float = 0.0,
) -> ProbeResult:
    """A result with the fields that every probe has. The first of `figures` is the score."""
    score, *others = figures
    assert score.interval is not None
    shares = [trial.share for trial in trials if trial.share is not None]
    metrics = {METRIC_NAMES.get(figure.name, figure.name): figure.value for figure in others}
    return ProbeResult(
        probe=probe.id,
        encoder=column,
        question=probe.question,
        ability=probe.ability,
        attribute=probe.attribute,
        topic=probe.heading,
        markers=list(probe.markers or [marker_of(probe.id)]),
        built_in=is_built_in_probe(probe),
        verdict=verdict_of(score),
        score=score.value,
        interval=score.interval,
        figures=figures,
        margin=round(fmean(trial.margin for trial in trials), 5),
        share=round(fmean(shares), 5) if shares else None,
        controls={name: round(value, 4) for name, value in controls.items()},
        metrics=metrics | {name: round(value, 6) for name, value in facts.items()},
        by_class=_rates_by_class(trials, mutual),
        tolerance=probe.measure.tolerance,
        trials=trials,
    )
