"""The task of a probe that asks its trials one by one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from latent_probes.common.progress import progress_bar
from latent_probes.encoders.base import Encoder, Images, require_finite
from latent_probes.encoders.views import MappedEncoder
from latent_probes.fixing.tasks import Candidate, FigureInfo, FixTask, Item, Scores, Split, folds, ties_of
from latent_probes.measures.measure import Scored
from latent_probes.numerics.distances import Array, unit
from latent_probes.numerics.whitening import Lesson
from latent_probes.options.settings import Settings
from latent_probes.probe import FromFiles, Probe
from latent_probes.results.readings import Weighted
from latent_probes.runner.trial_runs import photos_of
from latent_probes.stimuli.rosters import MARK_LENGTH
from latent_probes.stimuli.stills import digest_of
from latent_probes.stimuli.subjects import Derived
from latent_probes.stimuli.trials import Trial

#: Drawn trials to fit on and choose the strength with; trials to prove on; and the most that are cut from files.
TRAINING_TRIALS, TEST_TRIALS, MOST_FROM_FILES = 48, 48, 120


class _Known(MappedEncoder):
    """Gives one trial's vectors, which are known already. Its texts and patches are the base's."""

    def __init__(self, base: Encoder, vectors: Array) -> None:
        super().__init__(base, np.asarray, spec=base.spec, key="known")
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


class TrialTask(FixTask):
    def __init__(
        self,
        probe: Probe,
        encoder: Encoder,
        settings: Settings,
        fitted: bool,
        group_of: Callable[[str], frozenset[str]],
    ) -> None:
        """`group_of` gives the ids of a photo's whole group."""
        self.probe, self._encoder, self._group_of = probe, encoder, group_of
        self._embedded: dict[Item, _Embedded] = {}
        if callable(probe.trial):
            count = settings.trials if "trials" in settings.counted else TEST_TRIALS
            stream = f"fix {settings.seed}"  # no run has a seed that is not a number
            self.reserved = _independent(self._items(probe.sample(settings.seed, count)))
            drawn = self._items([probe.draw(stream, index) for index in range(TRAINING_TRIALS * fitted)])
            tested = ties_of(self.reserved)
            self.train = [item for item in drawn if tested.isdisjoint(item.ties)]
            self.validation_splits = [Split(fold) for fold in folds(self.train)]
            self.test_splits = [Split(self.reserved)]
        else:
            limited = isinstance(probe.trial, FromFiles) and ("photo_trials" in settings.counted or not fitted)
            self.train = self._items(probe.sample(settings.seed, settings.photo_trials if limited else MOST_FROM_FILES))
            self.reserved = []
            self.validation_splits = self.test_splits = [Split(fold) for fold in folds(_independent(self.train))]
        self.on_photos = any(item.photos for item in self._embedded)

    def _items(self, trials: Sequence[Trial]) -> list[Item]:
        items = []
        with progress_bar(f"fix {self.probe.id}", sum(len(trial.stimuli) for trial in trials)) as progress:
            for trial in trials:
                images = [stimulus.draw() for stimulus in trial.stimuli]
                self._encoder.prefetch(images, patches=self.probe.measure.needs_patches)
                require_finite(self._encoder.spec, vectors := self._encoder.embed(images))
                marks = [digest_of(image)[:MARK_LENGTH] for image in images]
                photos = frozenset(photos_of(trial, marks)[0])
                sources = first.sources if isinstance(first := trial.stimuli[0], Derived) else ()
                groups = {f"group {source.entry.group}" for source in sources}
                items.append(item := Item(photos.union(marks, groups, *map(self._group_of, photos)), photos))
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

    def _scored(self, candidate: Candidate | None, trial: Trial, vectors: Array) -> Scored:
        encoder = candidate.on(self._encoder) if candidate else self._encoder
        return self.probe.measure.score(_Known(encoder, vectors), trial, _Undrawn(trial))

    def validate(self, candidates: Iterable[Candidate], split: Split) -> list[float] | None:
        if not (trials := [self._embedded[item] for item in split.items]):
            return None
        return [
            fmean(self._scored(candidate, one.trial, candidate.map(one.vectors)).rate for one in trials)
            for candidate in candidates
        ]

    def test(self, candidate: Candidate | None, split: Split) -> Scores:
        values: dict[Item, list[Weighted]] = {}
        for item in split.items:
            one = self._embedded[item]
            vectors = candidate.map(one.vectors) if candidate else one.vectors
            scored = self._scored(candidate, one.trial, vectors)
            blind = [self._scored(candidate, one.trial, decoy).rate for decoy in self.probe.measure.decoys(vectors)]
            values[item] = [(scored.rate, 1), (fmean(blind) if blind else scored.controls.get("chance", 0), 1)]
        return Scores([FigureInfo("score", "score")], values)
