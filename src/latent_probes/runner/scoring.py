"""Running a probe's sample through an encoder, for a score, an interval, a verdict and controls."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from PIL import Image

from latent_probes.common.progress import ahead, chunks, progress_bar
from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import digest
from latent_probes.errors import DataError
from latent_probes.gate.demands import word_of
from latent_probes.measures.measure import Scored
from latent_probes.numerics import stats
from latent_probes.probe import Probe
from latent_probes.results.records import ClassRate, ProbeResult, TrialValues
from latent_probes.runner.evidence import Evidence
from latent_probes.runner.stopping import Stopping
from latent_probes.stimuli.images import pixel_digest
from latent_probes.stimuli.trials import Captioned, Episode, Trial

#: Controls that need other trials take them from a block of this many, whatever the sample's size.
BLOCK = 12


def _drawn(probe: Probe, encoder: Encoder, trials: Sequence[Trial]) -> Iterator[tuple[Trial, list[Image.Image]]]:
    """Each trial with its images, which have been through the model in full batches."""

    def draw(some: list[Trial]) -> list[tuple[Trial, list[Image.Image]]]:
        return [(trial, [stimulus.draw() for stimulus in trial.stimuli]) for trial in some]

    together = -(-3 * encoder.batch_size // max(len(trials[0].stimuli), 1))
    patches = probe.keep_patches or probe.measure.needs_patches
    for drawn in ahead(draw, chunks(list(trials), together)):
        encoder.prefetch([image for _, images in drawn for image in images], patches=patches)
        yield from drawn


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
    #: The digests of the user's own images in it.
    photos: set[str]


def _independent(answered: list[_Answered]) -> int | None:
    """The trials that the sample is worth, if some share a photo: one in k trials counts 1/k in each."""
    uses = Counter(photo for one in answered for photo in one.photos)
    if max(uses.values(), default=1) == 1:
        return None
    worth = sum(fmean(1 / uses[photo] for photo in one.photos) if one.photos else 1 for one in answered)
    return max(1, int(worth + 1e-6))


def _answer(
    probe: Probe, encoder: Encoder, name: str, seed: int, stopping: Stopping, evidence: Evidence
) -> tuple[list[_Answered], int]:
    """The distinct trials up to the stop, and how many were asked for."""
    answered: list[_Answered] = []
    seen: set[str] = set()
    with progress_bar(f"{name[:24]} {probe.id}", 0) as progress:
        for indices in stopping.rounds():
            trials = [probe.draw(seed, k) for k in indices] if indices.start else probe.sample(seed, indices.stop)
            if not trials:
                raise DataError(f"{probe.id} has too little data for one trial. Add more images or groups.")
            progress.total += sum(len(trial.stimuli) for trial in trials)
            for index, (trial, images) in enumerate(_drawn(probe, encoder, trials), indices.start):
                progress.update(len(images))
                pixels = [pixel_digest(image) for image in images]
                if (fingerprint := _fingerprint(trial, pixels)) in seen:
                    continue  # a repeat is no new evidence, and would narrow the interval all the same
                seen.add(fingerprint)
                scored = probe.measure.score(encoder, trial, images)
                scored.controls |= probe.measure.controls(trial, images)
                values = TrialValues(
                    index=index,
                    digest=fingerprint,
                    label=evidence.label(trial),
                    rate=round(scored.rate, 6),
                    margin=round(fmean(scored.margins), 5) + 0.0,
                    share=None if scored.share is None else round(scored.share, 5),
                )
                photos = {one for one, stimulus in zip(pixels, trial.stimuli, strict=True) if stimulus.private}
                answered.append(_Answered(trial, scored, values, photos))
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
    return dict(sorted(columns.items()))


def _class_rates(scored: Scored) -> dict[str, float]:
    hits = _by_key([{label: float(m > 0)} for label, m in zip(scored.classes, scored.margins, strict=False)])
    return {label: fmean(values) for label, values in hits.items()}


def _rounded(interval: tuple[float, float]) -> tuple[float, float]:
    return round(interval[0], 6), round(interval[1], 6)


def _notes(distinct: int, asked: int, independent: int | None) -> list[str]:
    if independent:
        return [f"Its {distinct} trials share photos, so they count as only {independent} independent trials."]
    if distinct < asked:
        return [f"There was data for only {distinct} independent trials of the {asked} asked for."]
    return []


def score(
    probe: Probe, encoder: Encoder, name: str, *, seed: int, stopping: Stopping, evidence: Evidence
) -> ProbeResult:
    probe.measure.check(encoder)
    answered, asked = _answer(probe, encoder, name, seed, stopping, evidence)
    every, independent = [one.scored for one in answered], _independent(answered)
    rates = [scored.rate for scored in every]
    interval = stopping.interval(rates, independent)
    verdict = stats.verdict(interval)
    hardest = min(answered, key=lambda one: round(min(one.scored.margins), 4))
    shares = [scored.share for scored in every if scored.share is not None]
    return ProbeResult(
        probe=probe.id,
        encoder=name,
        question=probe.question,
        ability=probe.ability,
        attribute=probe.attribute,
        markers=list(probe.markers or [word_of(probe.id)]),
        sequential=stopping.sequential and independent is None,
        asked=asked,
        independent=independent,
        verdict=verdict,
        score=round(fmean(rates), 6),
        interval=_rounded(interval),
        trials_to_settle=stopping.trials_to_settle(rates) if verdict == "inconclusive" else None,
        margin=round(fmean(one.values.margin for one in answered), 5),
        share=round(fmean(shares), 5) if shares else None,
        controls={key: round(fmean(rates), 4) for key, rates in _by_key([s.controls for s in every]).items()},
        by_class={
            label: ClassRate(rate=round(fmean(r), 4), interval=_rounded(stats.wilson(fmean(r), len(r))), trials=len(r))
            for label, r in _by_key([_class_rates(scored) for scored in every]).items()
        },
        notes=_notes(len(answered), asked, independent),
        trials=[one.values for one in answered],
        example=evidence.example(hardest.trial, hardest.scored, f"Trial {hardest.values.index}. "),
    )
