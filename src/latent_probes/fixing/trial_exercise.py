"""The exercise of a probe that asks its trials one by one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from latent_probes.common.progress import progress_bar
from latent_probes.encoders.base import Encoder, Images, require_finite
from latent_probes.encoders.views import MappedEncoder
from latent_probes.fixing.exercise import Exercise, Item, Marked, dealt
from latent_probes.measures.measure import Scored
from latent_probes.numerics.distances import Array, unit
from latent_probes.numerics.whitening import Lesson, LinearMap
from latent_probes.options.settings import Settings
from latent_probes.probe import FromFiles, Probe
from latent_probes.runner.trial_runs import photos_of
from latent_probes.stimuli.images import pixel_digest
from latent_probes.stimuli.rosters import MARK_LENGTH
from latent_probes.stimuli.subjects import Derived
from latent_probes.stimuli.trials import Trial

#: Drawn trials to fit on and choose the strength with; trials to prove on; and the most that are cut from files.
PRACTICE_TRIALS, PROOF_TRIALS, MOST_FROM_FILES = 48, 48, 120


class _Known(MappedEncoder):
    """Gives one trial's vectors, which are known already. Its texts and patches are the mapped encoder's."""

    def __init__(self, base: Encoder, fix: LinearMap | None, vectors: Array) -> None:
        super().__init__(base, fix or np.asarray, spec=base.spec, key="fix")
        self._vectors = vectors

    def embed(self, images: Images) -> Array:
        return self._vectors


class _Undrawn(Sequence[Any]):
    """A trial's images, drawn only if a measure looks at them."""

    def __init__(self, trial: Trial) -> None:
        self._stimuli = trial.stimuli

    def __len__(self) -> int:
        return len(self._stimuli)

    def __getitem__(self, place: Any) -> Any:
        chosen = self._stimuli[place]
        return [stimulus.draw() for stimulus in chosen] if isinstance(place, slice) else chosen.draw()


@dataclass(frozen=True)
class _Embedded:
    trial: Trial
    vectors: Array


def _independent(items: Sequence[Item]) -> list[Item]:
    taken, spent = [], set[str]()
    for item in items:
        if spent.isdisjoint(item.ties):
            taken.append(item)
            spent |= item.ties
    return taken


class TrialExercise(Exercise):
    def __init__(
        self, probe: Probe, encoder: Encoder, settings: Settings, fitted: bool, kin: Callable[[str], frozenset[str]]
    ) -> None:
        """`kin` gives the marks of a photo's whole group."""
        self.probe, self.figures, self.inflations = probe, [("score", "score")], [1.0]
        self._encoder, self._kin, self._embedded = encoder, kin, dict[Item, _Embedded]()
        if callable(probe.trial):
            count = settings.trials if "trials" in settings.counted else PROOF_TRIALS
            stream = f"fix {settings.seed}"  # no run has a seed that is not a number
            self.folds = [_independent(self._items(probe.sample(settings.seed, count)))]
            self.practice = self._items([probe.draw(stream, index) for index in range(PRACTICE_TRIALS * fitted)])
        else:
            limited = isinstance(probe.trial, FromFiles) and ("photo_trials" in settings.counted or not fitted)
            self.practice = self._items(
                probe.sample(settings.seed, settings.photo_trials if limited else MOST_FROM_FILES)
            )
            self.folds = dealt(_independent(self.practice))

    def _items(self, trials: Sequence[Trial]) -> list[Item]:
        items = []
        with progress_bar(f"fix {self.probe.id}", sum(len(trial.stimuli) for trial in trials)) as progress:
            for trial in trials:
                images = [stimulus.draw() for stimulus in trial.stimuli]
                self._encoder.prefetch(images, patches=self.probe.measure.needs_patches)
                require_finite(self._encoder.spec, vectors := self._encoder.embed(images))
                marks = [pixel_digest(image)[:MARK_LENGTH] for image in images]
                photos = frozenset(photos_of(trial, marks)[0])
                sources = first.sources if isinstance(first := trial.stimuli[0], Derived) else ()
                groups = {f"group {source.entry.group}" for source in sources}
                items.append(item := Item(photos.union(marks, groups, *map(self._kin, photos)), photos))
                self._embedded[item] = _Embedded(trial, unit(vectors).astype(np.float32))
                progress.update(len(images))
        return items

    def lesson(self, items: Sequence[Item]) -> Lesson:
        lessons = [self.probe.measure.lesson(self._embedded[item].vectors) for item in items]
        return Lesson(
            np.concatenate([lesson.points for lesson in lessons]),
            shrink=[np.concatenate(kind) for kind in zip(*(lesson.shrink for lesson in lessons), strict=True)],
            stretch=[np.concatenate(kind) for kind in zip(*(lesson.stretch for lesson in lessons), strict=True)],
        )

    def _scored(self, fix: LinearMap | None, trial: Trial, vectors: Array) -> Scored:
        return self.probe.measure.score(_Known(self._encoder, fix, vectors), trial, _Undrawn(trial))

    def rehearse(self, fix: LinearMap, asked: Sequence[Item], known: Sequence[Item]) -> float:
        every = [self._embedded[item] for item in asked]
        return fmean(self._scored(fix, one.trial, fix(one.vectors)).rate for one in every)

    def mark(self, fix: LinearMap | None, items: Sequence[Item]) -> list[Marked]:
        marked = []
        for one in (self._embedded[item] for item in items):
            vectors = fix(one.vectors) if fix else one.vectors
            scored = self._scored(fix, one.trial, vectors)
            blind = [self._scored(fix, one.trial, decoy).rate for decoy in self.probe.measure.decoys(vectors)]
            marked.append(Marked([(scored.rate, 1)], fmean(blind) if blind else scored.controls.get("chance", 0)))
        return marked
