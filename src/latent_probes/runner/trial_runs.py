"""Asking a probe's trials one by one, until its rule says to stop."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from latent_probes.common.photo_rules import PhotoRules
from latent_probes.common.progress import progress_bar
from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import digest
from latent_probes.errors import DataError, ProbeError
from latent_probes.measures.figure import require_distinct
from latent_probes.measures.measure import Scored
from latent_probes.options.settings import Settings
from latent_probes.probe import FromFiles, Probe
from latent_probes.results.readings import LostPhotos, Reading, TrialValues
from latent_probes.results.records import Findings, ProbeResult
from latent_probes.runner.evidence import Evidence
from latent_probes.runner.image_sets import of_trials
from latent_probes.runner.lineup import LineUp
from latent_probes.runner.lost_photos import NO_TRIAL_LEFT, lost_photos
from latent_probes.runner.sheet import Sheet, pooled, recorded_roster, rounded
from latent_probes.runner.stopping import Stopping, stopping_for
from latent_probes.runner.supply import Supply
from latent_probes.stimuli.rosters import MARK_LENGTH, Roster
from latent_probes.stimuli.stills import digest_of
from latent_probes.stimuli.subjects import Derived
from latent_probes.stimuli.trials import Captioned, Episode, Trial, is_scene

#: Controls that need other trials take them from a block of this many, whatever the sample's size.
BLOCK = 12


def _fingerprint(trial: Trial, pixels: list[str]) -> str:
    """A digest of all that the answer depends on: the pixels, and which images belong together."""
    if isinstance(trial, Captioned):
        return digest(pixels, trial.wordings)[:16]
    structure = [trial.labels, trial.groups or ()] if isinstance(trial, Episode) else []
    return digest(pixels, [[s.index(x) for x in s] for s in structure])[:16]


@dataclass(frozen=True)
class _Answered:
    trial: Trial
    scored: Scored
    values: TrialValues
    #: The digests of the user's own images in it, and the labels of those that have one.
    photos: list[str]
    labels: Sequence[str]


def photos_of(trial: Trial, pixels: list[str]) -> tuple[list[str], Sequence[str]]:
    """For a twin, the photos that its images were made from, since those are what a later run can find."""
    if isinstance(first := trial.stimuli[0], Derived):
        return [source.mark for source in first.sources], [source.entry.label for source in first.sources]
    photos = [one for one, stimulus in zip(pixels, trial.stimuli, strict=True) if stimulus.private]
    return photos, trial.labels if isinstance(trial, Episode) else ()


def _independent(answered: list[_Answered]) -> int | None:
    """The trials that the sample is worth, if some share a photo: one in k trials counts 1/k in each."""
    uses = Counter(photo for one in answered for photo in set(one.photos))
    if max(uses.values(), default=1) == 1:
        return None
    worth = sum(fmean(1 / uses[photo] for photo in set(one.photos)) if one.photos else 1 for one in answered)
    return max(1, int(worth + 1e-6))


def _answer(
    probe: Probe,
    encoder: Encoder,
    name: str,
    supply: Supply,
    first: Sequence[Trial | None],
    stopping: Stopping,
    evidence: Evidence,
) -> tuple[list[_Answered], int]:
    """The distinct trials up to the stop, and how many were asked for."""
    if not (sizes := [len(trial.stimuli) for trial in first if trial]):
        raise DataError(f"{probe.id} has too little data for one trial. Add more images or groups.")
    answered: list[_Answered] = []
    seen: set[str] = set()
    with progress_bar(f"{name[:24]} {probe.id}", sum(sizes)) as progress:
        for indices, some in supply.rounds(probe, encoder, first, stopping):
            progress.total += len(indices) * sizes[0] if indices.start else 0
            for shown in some:
                trial, images = shown.trial, shown.images
                progress.update(len(images))
                pixels = [digest_of(image) for image in images]
                if (fingerprint := _fingerprint(trial, pixels)) in seen:
                    continue  # a repeat is no new evidence, and would narrow the interval all the same
                seen.add(fingerprint)
                scored = probe.measure.score(encoder, trial, images)
                scored.controls |= supply.controls(probe, shown)
                values = TrialValues(
                    index=shown.index,
                    digest=fingerprint,
                    label=evidence.label(trial),
                    rate=round(scored.rate, 6),
                    margin=round(fmean(scored.margins), 5) + 0.0,
                    share=None if scored.share is None else round(scored.share, 5),
                    figures={figure.name: rounded(figure.over()) for figure in scored.figures},
                    classes={label: rounded((rate, 1)) for label, rate in _class_rates(scored).items()},
                )
                answered.append(_Answered(trial, scored, values, *photos_of(trial, pixels)))
                if len(answered) % BLOCK == 0:
                    probe.measure.finish_block([one.scored for one in answered[-BLOCK:]])
            if _independent(answered) or stopping.settled([one.scored.rate for one in answered]):
                break
    probe.measure.finish_block([one.scored for one in answered[len(answered) // BLOCK * BLOCK :]])
    return answered, indices.stop


def _by_key(rows: list[dict[str, float]]) -> dict[str, list[float]]:
    columns = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            columns[name].append(value)
    return columns


def _class_rates(scored: Scored) -> dict[str, float]:
    hits = _by_key([{label: float(m > 0)} for label, m in zip(scored.classes, scored.margins, strict=False)])
    return {label: fmean(values) for label, values in hits.items()}


def _notes(distinct: int, asked: int, independent: int | None) -> list[str]:
    if independent:
        return [f"Its {distinct} trials share photos, so they count as only {independent} independent trials."]
    if distinct < asked:
        return [f"There was data for only {distinct} independent trials of the {asked} asked for."]
    return []


def _other_figures(probe: Probe, answered: list[_Answered]) -> list[Reading]:
    figures = answered[0].scored.figures
    require_distinct(figures, ["score"])
    if any(one.values.figures.keys() != answered[0].values.figures.keys() for one in answered):
        raise ProbeError(f"The trials of {probe.id} give different figures. Have its measure give each in every trial.")
    figures = [figure for figure in figures if any(one.values.figures[figure.name][1] for one in answered)]
    rates = [pooled(one.values.figures[figure.name] for one in answered) for figure in figures]
    return [
        Reading(
            name=f.name, label=f.label, direction=f.direction, value=round(r.value, 6), interval=rounded(r.interval())
        )
        for f, r in zip(figures, rates, strict=True)
    ]


def _roster(answered: list[_Answered], total: int, rules: PhotoRules) -> Roster:
    """A trial that was left out stands as an empty one, so that the others keep their indices."""
    trials: list[list[str]] = [[] for _ in range(answered[-1].values.index + 1)]
    labels: dict[str, str] = {}
    for one in answered:
        trials[one.values.index] = marks = [photo[:MARK_LENGTH] for photo in one.photos]
        labels |= dict(zip(marks, one.labels, strict=False))
    return Roster(total, dict(sorted(labels.items())), trials=trials, rules=rules)


class TrialRuns:
    """`old` is the result that a cell will be compared with."""

    def __init__(self, settings: Settings, lineup: LineUp, supply: Supply) -> None:
        self._settings, self._lineup, self._supply = settings, lineup, supply

    def _first(
        self, probe: Probe, old: ProbeResult | None, count: int
    ) -> tuple[Sequence[Trial | None], Roster | None, LostPhotos | None]:
        """The trials to start with; the baseline's photos, if the trials are on those; and what it has lost of them.

        Trials share no photo, so leaving out those that have lost one, as None, favours neither side.
        """
        roster, seed, lost = recorded_roster(old, self._settings.baseline), self._settings.seed, None
        again = probe.trial.again if isinstance(probe.trial, FromFiles) else None
        if old and roster and again and count <= (old.asked or 0):
            trials, missing = again(roster, seed)
            lost = lost_photos(roster, missing, roster.total)
            if any(trials[:count]) and not (lost and lost.obstacle):
                return trials[:count], replace(roster, total=roster.total - len(missing)), lost
            if lost:
                lost.obstacle = lost.obstacle or NO_TRIAL_LEFT
        if callable(probe.trial):
            return [self._supply.trial(probe, index) for index in range(count)], None, None
        return probe.sample(seed, count), None, lost

    def check(self, probe: Probe, old: ProbeResult | None) -> None:
        self._supply.expect(probe, stopping := stopping_for(probe, self._settings, old))
        if isinstance(probe.trial, FromFiles):
            self._supply.read(probe, self._first(probe, old, stopping.least)[0])

    def ask(self, probe: Probe, name: str, old: ProbeResult | None, evidence: Evidence, found: Findings) -> Sheet:
        seed, stopping = self._settings.seed, stopping_for(probe, self._settings, old)
        first, recorded, lost = self._first(probe, old, stopping.least)
        answered, asked = _answer(probe, self._lineup.get(name), name, self._supply, first, stopping, evidence)
        rates, independent = [one.scored.rate for one in answered], _independent(answered)
        interval, bar = rounded(stopping.interval(rates, independent)), probe.measure.bar
        score = Reading(name="score", label="score", value=round(fmean(rates), 6), interval=interval, bar=bar)
        hardest = min(answered, key=lambda one: round(min(one.scored.margins), 4))
        particulars: dict[str, object] = {
            "sequential": stopping.sequential and independent is None,
            "asked": asked,
            "independent": independent,
            "grows_with": "trials" if callable(probe.trial) else None,
            "drawn": bool(probe.twin) or all(is_scene(image) for one in answered for image in one.trial.stimuli),
            "twin_of": probe.drawing.id if probe.drawing else None,
            "notes": [] if lost else _notes(len(answered), asked, independent),
            "example": evidence.example(hardest.trial, hardest.scored, f"Trial {hardest.values.index}. "),
        }
        roster = None
        if isinstance(probe.trial, FromFiles):
            found.data_notes += probe.trial.notes(seed=seed, count=stopping.least) if probe.trial.notes else []
            total = probe.trial.total()
            rules = recorded.rules if recorded else self._settings.photo_rules
            roster = _roster(answered, recorded.total if recorded else total, rules)
            particulars["new_photos"] = max(0, total - roster.total)
            particulars["lost_photos"] = lost
            particulars["gallery_photos"] = probe.trial.in_gallery([one.trial for one in answered])
            particulars["grows_with"] = "photo_trials" if len(answered) == asked != probe.trial.most else None
        controls = _by_key([one.scored.controls for one in answered])
        return Sheet(
            figures=[score, *_other_figures(probe, answered)],
            trials=[one.values for one in answered],
            trials_to_settle=stopping.trials_to_settle(rates, bar) if interval[0] <= bar <= interval[1] else None,
            controls={key: fmean(controls[key]) for key in sorted(controls)},
            roster=roster,
            images=of_trials(probe.id, [one.trial for one in answered]),
            asked_photos=frozenset(photo[:MARK_LENGTH] for one in answered for photo in one.photos),
            particulars=particulars,
        )
