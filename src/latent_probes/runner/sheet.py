"""From a measure's trials to a result. Drawn trials and galleries differ in how they are asked, and in nothing here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from latent_probes.encoders.cache import digest
from latent_probes.gate.demands import word_of
from latent_probes.numerics import rates, stats
from latent_probes.probe import Probe
from latent_probes.results.earlier import METRIC_NAMES
from latent_probes.results.readings import PhotoSet, Reading, TrialValues, Weighted
from latent_probes.results.records import ClassRate, Findings, ProbeResult
from latent_probes.runner.image_sets import ImageSet
from latent_probes.stimuli.rosters import Roster


@dataclass(frozen=True)
class Sheet:
    """One encoder's answers to one probe."""

    #: The score first.
    figures: list[Reading]
    trials: list[TrialValues]
    #: The trials that would likely settle an inconclusive verdict.
    trials_to_settle: int | None
    controls: dict[str, float]
    #: The share of trials that hit or miss together with another.
    mutual: float = 0.0
    #: The user's photos that it ran on.
    roster: Roster | None = None
    #: The marks of the user's photos that asked a question.
    asked_photos: frozenset[str] = frozenset()
    #: For setting another encoder's vectors beside this one's.
    images: ImageSet | None = None
    #: What only this way of asking can tell, as fields of `ProbeResult`.
    particulars: dict[str, Any] = field(default_factory=dict)


def rounded(pair: tuple[float, float]) -> tuple[float, float]:
    return round(float(pair[0]), 6), round(float(pair[1]), 6)


def pooled(parts: Iterable[Weighted], mutual: float = 0.0) -> rates.Rate:
    """The weighted mean of independent units."""
    values, weights = np.array(list(parts)).T
    return rates.pooled(values * weights, rates.Units(np.arange(len(values)), mutual), weights)


def class_rate(rate: rates.Rate) -> ClassRate:
    return ClassRate(rate=round(rate.value, 4), interval=rounded(rate.interval()), trials=rate.units)


def _by_class(trials: Sequence[TrialValues], mutual: float) -> dict[str, ClassRate]:
    parts = defaultdict(list)
    for trial in trials:
        for label, part in trial.classes.items():
            if part[1]:
                parts[label].append(part)
    return {label: class_rate(pooled(parts[label], mutual)) for label in sorted(parts)}


#: The evaluations of a training run share one record of a large gallery, so that memory does not grow with them.
_PHOTO_SETS: WeakValueDictionary[str, PhotoSet] = WeakValueDictionary()


def _photo_set(roster: Roster, found: Findings) -> str:
    fields = vars(roster) | {"rules": asdict(roster.rules)}
    key = digest({name: value for name, value in fields.items() if name != "places"})[:16]
    found.photo_sets[key] = _PHOTO_SETS.setdefault(digest(key, roster.places), PhotoSet.model_validate(fields))
    return key


def recorded_roster(old: ProbeResult | None, baseline: Findings | None) -> Roster | None:
    if not (stored := baseline.photo_sets.get(old.photo_set or "") if old and baseline else None):
        return None
    fields = {name: getattr(stored, name) for name in PhotoSet.model_fields if name != "rules"}
    return Roster(**fields, rules=stored.photo_rules)


def verdict_of(score: Reading) -> stats.Verdict:
    """A changed query is judged by what it loses, and everything else against its bar."""
    if score.loss and score.loss.allowed is not None:
        low, high = score.loss.interval
        return stats.verdict((-high, -low), -score.loss.allowed)
    assert score.interval is not None and score.bar is not None
    return stats.verdict(score.interval, score.bar)


def summarise(probe: Probe, name: str, sheet: Sheet, found: Findings) -> ProbeResult:
    score, *others = sheet.figures
    assert score.interval is not None
    verdict, particulars = verdict_of(score), dict(sheet.particulars)
    shares = [trial.share for trial in sheet.trials if trial.share is not None]
    metrics = {METRIC_NAMES.get(figure.name, figure.name): figure.value for figure in others}
    return ProbeResult(
        probe=probe.id,
        encoder=name,
        question=probe.question,
        ability=probe.ability,
        attribute=probe.attribute,
        markers=list(probe.markers or [word_of(probe.id)]),
        verdict=verdict,
        score=score.value,
        interval=score.interval,
        figures=sheet.figures,
        trials_to_settle=sheet.trials_to_settle if verdict == "inconclusive" else None,
        margin=round(fmean(trial.margin for trial in sheet.trials), 5),
        share=round(fmean(shares), 5) if shares else None,
        controls={key: round(value, 4) for key, value in sheet.controls.items()},
        metrics=metrics | {key: round(value, 6) for key, value in particulars.pop("metrics", {}).items()},
        by_class=_by_class(sheet.trials, sheet.mutual),
        on_photos=sheet.roster is not None,
        photo_set=_photo_set(sheet.roster, found) if sheet.roster else None,
        tolerance=probe.measure.tolerance,
        trials=sheet.trials,
        **particulars,
    )
