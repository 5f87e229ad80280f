"""Measuring a probe trial by trial, until its stopping rule is met."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from latent_probes.common.parallel import chunks
from latent_probes.common.photo_rules import PhotoRules
from latent_probes.common.progress import progress_bar
from latent_probes.data.manifest import PHOTO_ID_LENGTH, Manifest
from latent_probes.data.twin_photos import TwinImage
from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import digest
from latent_probes.errors import DataError, ProbeError
from latent_probes.measures.figure import require_distinct
from latent_probes.measures.measure import Scored
from latent_probes.numerics.distances import Array, unit
from latent_probes.numerics.intervals import rounded
from latent_probes.numerics.neighbours import EmbeddedSet
from latent_probes.options.settings import Settings
from latent_probes.probe import Probe
from latent_probes.results.schema import LostPhotos, MetricValue, ProbeResult, TrialValues
from latent_probes.runner.encoder_pool import EncoderPool
from latent_probes.runner.eval_cache import TrialCache
from latent_probes.runner.examples import ExampleBuilder
from latent_probes.runner.lost_photos import NO_TRIAL_LEFT, lost_photos
from latent_probes.runner.measurement import ImageSet, Measurement, baseline_manifest, new_result, weighted_rate
from latent_probes.runner.stopping import Stopping, stopping_for
from latent_probes.runner.trial_loader import TrialLoader
from latent_probes.stimuli.images import digest_of
from latent_probes.stimuli.trials import Captioned, Episode, Trial, is_scene

#: Controls that need other trials take them from a block of this many, whatever the sample's size.
BLOCK = 12


@dataclass(frozen=True)
class _FirstRound:
    """The trials that a cell starts with. None stands for a trial of the baseline's that has lost a photo."""

    trials: Sequence[Trial | None]
    #: The baseline's photos, if the trials are on those.
    manifest: Manifest | None = None
    lost: LostPhotos | None = None


@dataclass(frozen=True)
class _ScoredTrial:
    trial: Trial
    scored: Scored
    values: TrialValues
    #: The digests of the user's photos in it, and their labels if they have any.
    photos: list[str]
    labels: Sequence[str]


class TrialRunner:
    """In each method, `reference` is the result that the cell will be compared with."""

    def __init__(self, settings: Settings, pool: EncoderPool, cache: TrialCache) -> None:
        self._settings, self._pool, self._loader = settings, pool, TrialLoader(settings.seed, cache)

    def close(self) -> None:
        self._loader.close()

    def check(self, probe: Probe, reference: ProbeResult | None) -> None:
        """Raise if one of the user's images cannot be read."""
        stopping = stopping_for(probe, self._settings, reference)
        self._loader.expect(probe, stopping)
        if not probe.source.on_photos:
            return
        for index, trial in enumerate(self._first_round(probe, reference, stopping.least).trials):
            if trial and not self._loader.cache.get(probe, index):
                for stimulus in trial.stimuli:
                    stimulus.draw()

    def measure(
        self, probe: Probe, column: str, reference: ProbeResult | None, examples: ExampleBuilder
    ) -> Measurement:
        stopping, source = stopping_for(probe, self._settings, reference), probe.source
        first = self._first_round(probe, reference, stopping.least)
        done, asked = self._score_trials(probe, column, first.trials, stopping, examples)
        result = _summarise(probe, column, done, stopping)
        result.asked = asked
        result.notes = [] if first.lost else _sample_notes(len(done), asked, result.independent)
        hardest = min(done, key=lambda one: round(probe.measure.ease(one.scored), 4))
        result.example = examples.from_trial(hardest.trial, hardest.scored, f"Trial {hardest.values.index}. ")
        curves = examples.attach(result, probe.measure.displays([one.scored for one in done]))

        trials, manifest = [one.trial for one in done], None
        is_exhausted = source.on_photos and (len(done) < asked or asked == source.size)
        result.grows_with = None if is_exhausted else source.count_option
        if source.on_photos:
            total = first.manifest.total if first.manifest else source.count_photos()
            manifest = _manifest(done, total, first.manifest.rules if first.manifest else self._settings.photo_rules)
            lost = first.lost.count if first.lost else 0  # they may only have been relabelled
            result.new_photos = max(0, source.count_photos() - total - lost)
            result.lost_photos = first.lost
            result.gallery_photos = source.count_gallery_photos(trials)
        photo_ids = frozenset(photo[:PHOTO_ID_LENGTH] for one in done for photo in one.photos)
        return Measurement(
            result,
            curves,
            _image_set(probe.id, trials),
            manifest,
            query_ids=frozenset() if probe.measure.only_matches_patches else photo_ids,
            data_notes=source.notes(self._settings.seed, stopping.least),
        )

    def _first_round(self, probe: Probe, reference: ProbeResult | None, count: int) -> _FirstRound:
        """The baseline's trials if enough of its photos remain, and otherwise a fresh sample.

        Trials share no photo, so dropping those that have lost one favours neither model.
        """
        seed, source = self._settings.seed, probe.source
        if not source.on_photos:
            return _FirstRound(self._loader.sample(probe, count))
        manifest, lost = baseline_manifest(reference, self._settings.baseline), None
        if reference and manifest and count <= (reference.asked or 0) and (restored := source.restore(manifest, seed)):
            trials, missing = restored
            lost = lost_photos(manifest, missing, manifest.total)
            if any(trials[:count]) and not (lost and lost.obstacle):
                remaining = manifest.model_copy(update={"total": manifest.total - len(missing)})
                return _FirstRound(trials[:count], remaining, lost)
            if lost:
                lost.obstacle = lost.obstacle or NO_TRIAL_LEFT
        return _FirstRound(source.sample(seed, count), lost=lost)

    def _score_trials(
        self, probe: Probe, column: str, first: Sequence[Trial | None], stopping: Stopping, examples: ExampleBuilder
    ) -> tuple[list[_ScoredTrial], int]:
        """The distinct trials up to the stop, and how many were asked for."""
        sizes = [len(trial.stimuli) for trial in first if trial]
        if not sizes:
            raise DataError(f"{probe.id} has too little data for one trial. Add more images or groups.")
        encoder = self._pool.get(column)
        done: list[_ScoredTrial] = []
        seen: set[str] = set()
        with progress_bar(f"{column[:24]} {probe.id}", sum(sizes)) as progress:
            for indices, loaded_trials in self._loader.rounds(probe, encoder, first, stopping):
                if indices.start:
                    progress.total += len(indices) * sizes[0]
                for loaded in loaded_trials:
                    progress.update(len(loaded.images))
                    trial, digests = loaded.cached.trial, [digest_of(image) for image in loaded.images]
                    fingerprint = _fingerprint(trial, digests)
                    if fingerprint in seen:  # a repeat is no new evidence, but would narrow the interval
                        continue
                    seen.add(fingerprint)
                    scored = probe.measure.score(encoder, trial, loaded.images)
                    scored.controls |= loaded.controls(probe)
                    values = _trial_values(loaded.index, fingerprint, examples.trial_label(trial), scored)
                    done.append(_ScoredTrial(trial, scored, values, *photos_of(trial, digests)))
                    if len(done) % BLOCK == 0:
                        probe.measure.finish_block([one.scored for one in done[-BLOCK:]])
                if _effective_trials(done) or stopping.settled([one.scored.rate for one in done]):
                    break
        probe.measure.finish_block([one.scored for one in done[len(done) // BLOCK * BLOCK :]])
        return done, indices.stop


def photos_of(trial: Trial, digests: list[str]) -> tuple[list[str], Sequence[str]]:
    """The digests and labels of the user's photos in a trial. Those of a twin or crop are its source photos."""
    if isinstance(first := trial.stimuli[0], TwinImage):
        return [source.photo_id for source in first.sources], [source.record.label for source in first.sources]
    photos = [one for one, stimulus in zip(digests, trial.stimuli, strict=True) if stimulus.private]
    return photos, trial.labels if isinstance(trial, Episode) else ()


def _fingerprint(trial: Trial, digests: list[str]) -> str:
    """A digest of all that a trial's score depends on: the pixels, and which images belong together."""
    if isinstance(trial, Captioned):
        return digest(digests, trial.wordings)[:16]
    partitions = [trial.labels, trial.groups or ()] if isinstance(trial, Episode) else []
    return digest(digests, [[names.index(name) for name in names] for names in partitions])[:16]


def _means(pairs: Iterable[tuple[str, float]]) -> dict[str, float]:
    values = defaultdict(list)
    for name, value in pairs:
        values[name].append(value)
    return {name: fmean(of_name) for name, of_name in values.items()}


def _trial_values(index: int, fingerprint: str, label: str, scored: Scored) -> TrialValues:
    hits = ((name, float(margin > 0)) for name, margin in zip(scored.classes, scored.margins, strict=False))
    return TrialValues(
        index=index,
        digest=fingerprint,
        label=label,
        rate=round(scored.rate, 6),
        margin=round(fmean(scored.margins), 5) + 0.0,  # never -0.0
        share=None if scored.share is None else round(scored.share, 5),
        figures={figure.name: rounded(figure.over()) for figure in scored.figures},
        classes={name: rounded((rate, 1)) for name, rate in _means(hits).items()},
    )


def _effective_trials(done: list[_ScoredTrial]) -> int | None:
    """The effective sample size, or None if no trials share a photo. A photo in k trials counts 1/k in each."""
    uses = Counter(photo for one in done for photo in set(one.photos))
    if max(uses.values(), default=1) == 1:
        return None
    size = sum(fmean(1 / uses[photo] for photo in set(one.photos)) if one.photos else 1 for one in done)
    return max(1, int(size + 1e-6))


def _summarise(probe: Probe, column: str, done: list[_ScoredTrial], stopping: Stopping) -> ProbeResult:
    rates, independent = [one.scored.rate for one in done], _effective_trials(done)
    controls = dict(sorted(_means(item for one in done for item in one.scored.controls.items()).items()))
    bar = probe.measure.bar_for(controls)
    interval = rounded(stopping.interval(rates, independent))
    score = MetricValue(name="score", label="score", value=round(fmean(rates), 6), interval=interval, bar=bar)
    result = new_result(
        probe,
        column,
        [score, *_other_figures(probe, done)],
        [one.values for one in done],
        controls=controls,
        facts=_means(item for one in done for item in one.scored.facts.items()),
    )
    result.sequential = stopping.sequential and independent is None
    result.independent = independent
    result.drawn = bool(probe.twin) or all(is_scene(stimulus) for one in done for stimulus in one.trial.stimuli)
    result.twin_of = probe.drawing.id if probe.drawing else None
    if result.verdict == "inconclusive":
        result.trials_to_settle = stopping.trials_to_settle(rates, bar)
    return result


def _other_figures(probe: Probe, done: list[_ScoredTrial]) -> list[MetricValue]:
    """The measure's figures beside the score. One that has no weight in any trial is left out."""
    require_distinct(done[0].scored.figures, ["score"])
    if any(one.values.figures.keys() != done[0].values.figures.keys() for one in done):
        raise ProbeError(f"The trials of {probe.id} give different figures. Have its measure give each in every trial.")
    values = []
    for figure in done[0].scored.figures:
        parts = [one.values.figures[figure.name] for one in done]
        if any(weight for _, weight in parts):
            rate = weighted_rate(parts)
            values.append(
                MetricValue(
                    name=figure.name,
                    label=figure.label,
                    direction=figure.direction,
                    value=round(rate.value, 6),
                    interval=rounded(rate.interval()),
                )
            )
    return values


def _sample_notes(distinct: int, asked: int, independent: int | None) -> list[str]:
    if independent:
        return [f"Its {distinct} trials share photos, so they count as only {independent} independent trials."]
    if distinct < asked:
        return [f"There was data for only {distinct} independent trials of the {asked} asked for."]
    return []


def _manifest(done: list[_ScoredTrial], total: int, rules: PhotoRules) -> Manifest:
    """A dropped trial is listed with no photos, so that the others keep their indices."""
    trials: list[list[str]] = [[] for _ in range(done[-1].values.index + 1)]
    labels: dict[str, str] = {}
    for one in done:
        ids = trials[one.values.index] = [photo[:PHOTO_ID_LENGTH] for photo in one.photos]
        labels |= dict(zip(ids, one.labels, strict=False))
    return Manifest.of_trials(total, labels, trials, rules)


def _image_set(probe_id: str, trials: Iterable[Trial]) -> ImageSet:
    """The images are not kept. They are drawn again if needed, and their vectors come from the cache."""
    stimuli = [stimulus for trial in trials for stimulus in trial.stimuli]

    def embed(encoder: Encoder) -> EmbeddedSet:
        vectors: dict[str, Array] = {}
        for batch in chunks(stimuli, 32):
            images = {digest_of(image): image for image in (stimulus.draw() for stimulus in batch)}
            vectors.update(zip(images, unit(encoder.embed(list(images.values()))), strict=True))
        every_row = np.arange(len(vectors))
        return EmbeddedSet(np.array(list(vectors.values()), np.float32), every_row, every_row)

    return ImageSet(probe_id, "photos" if any(stimulus.private for stimulus in stimuli) else "drawings", embed)
