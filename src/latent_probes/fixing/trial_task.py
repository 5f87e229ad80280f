"""The `FixTask` of a probe that is scored trial by trial. Each trial is an item."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from latent_probes.common.progress import progress_bar
from latent_probes.data.manifest import PHOTO_ID_LENGTH
from latent_probes.data.twin_photos import TwinImage
from latent_probes.encoders.base import Encoder, Images
from latent_probes.encoders.checks import require_finite
from latent_probes.encoders.views import MappedEncoder
from latent_probes.fixing.tasks import Candidate, FigureInfo, FixTask, Item, Scores, Split, folds, keys_of
from latent_probes.measures.measure import Scored
from latent_probes.numerics.distances import Array, unit
from latent_probes.numerics.whitening import Lesson
from latent_probes.options.settings import Settings
from latent_probes.probe import Probe
from latent_probes.results.schema import WeightedValue
from latent_probes.runner.trials import photos_of
from latent_probes.stimuli.images import digest_of
from latent_probes.stimuli.trials import Trial
from latent_probes.trial_sources import DrawnTrials

#: For a drawn probe: the trials on which the map is fitted and its strength chosen, and those on which it is tested.
TRAINING_TRIALS = 48
TEST_TRIALS = 48
#: For a probe on the user's files, whose trials are cross-validated.
MAX_TRIALS_FROM_FILES = 120


class _FixedVectors(MappedEncoder):
    """An encoder that returns one trial's precomputed vectors. Text and patches come from the base encoder."""

    def __init__(self, base: Encoder, vectors: Array) -> None:
        super().__init__(base, np.asarray, spec=base.spec, key="known")
        self._vectors = vectors

    def embed(self, images: Images) -> Array:
        return self._vectors


class _LazyImages(Sequence[Any]):
    """A trial's images, drawn only if a measure looks at them."""

    def __init__(self, trial: Trial) -> None:
        self._stimuli = trial.stimuli

    def __len__(self) -> int:
        return len(self._stimuli)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._stimuli[index]
        return [stimulus.draw() for stimulus in chosen] if isinstance(index, slice) else chosen.draw()


@dataclass(frozen=True)
class _EmbeddedTrial:
    trial: Trial
    vectors: Array


def _independent(items: Sequence[Item]) -> list[Item]:
    """The items that share no key with an earlier one that is kept."""
    taken, used_keys = [], set[str]()
    for item in items:
        if used_keys.isdisjoint(item.keys):
            taken.append(item)
            used_keys |= item.keys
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
        """`fitted` is false if only the map's cost is measured. `group_of` gives the ids of a photo's whole group."""
        self.probe, self._encoder, self._group_of = probe, encoder, group_of
        self._embedded: dict[Item, _EmbeddedTrial] = {}
        if isinstance(probe.source, DrawnTrials):
            count = settings.trials if "trials" in settings.counted else TEST_TRIALS
            stream = f"fix {settings.seed}"  # a run's seed is a number, so no run draws these trials
            self.reserved = _independent(self._items(probe.sample(settings.seed, count)))
            drawn = self._items([probe.draw(stream, index) for index in range(TRAINING_TRIALS if fitted else 0)])
            tested = keys_of(self.reserved)
            self.train = [item for item in drawn if tested.isdisjoint(item.keys)]
            self.validation_splits = [Split(fold) for fold in folds(self.train)]
            self.test_splits = [Split(self.reserved)]
        else:
            limited = probe.source.on_photos and ("photo_trials" in settings.counted or not fitted)
            self.train = self._items(
                probe.sample(settings.seed, settings.photo_trials if limited else MAX_TRIALS_FROM_FILES)
            )
            self.reserved = []
            self.validation_splits = self.test_splits = [Split(fold) for fold in folds(_independent(self.train))]
        self.on_photos = any(item.photos for item in self._embedded)

    def _items(self, trials: Sequence[Trial]) -> list[Item]:
        """Embed the trials, and return an item for each."""
        items = []
        with progress_bar(f"fix {self.probe.id}", sum(len(trial.stimuli) for trial in trials)) as progress:
            for trial in trials:
                images = [stimulus.draw() for stimulus in trial.stimuli]
                self._encoder.prefetch(images, patches=self.probe.measure.needs_patches)
                vectors = self._encoder.embed(images)
                require_finite(self._encoder.spec, vectors)
                image_ids = [digest_of(image)[:PHOTO_ID_LENGTH] for image in images]
                photos = frozenset(photos_of(trial, image_ids)[0])
                first = trial.stimuli[0]
                sources = first.sources if isinstance(first, TwinImage) else ()
                groups = {f"group {source.record.group}" for source in sources}
                item = Item(keys=photos.union(image_ids, groups, *map(self._group_of, photos)), photos=photos)
                items.append(item)
                self._embedded[item] = _EmbeddedTrial(trial, unit(vectors).astype(np.float32))
                progress.update(len(images))
        return items

    def lesson(self, items: Sequence[Item]) -> Lesson:
        lessons = [self.probe.measure.lesson(self._embedded[item].vectors) for item in items]
        return Lesson(
            np.concatenate([lesson.points for lesson in lessons]),
            shrink=[np.concatenate(kind) for kind in zip(*(lesson.shrink for lesson in lessons), strict=True)],
            stretch=[np.concatenate(kind) for kind in zip(*(lesson.stretch for lesson in lessons), strict=True)],
        )

    def _score(self, candidate: Candidate | None, trial: Trial, vectors: Array) -> Scored:
        encoder = candidate.applied_to(self._encoder) if candidate else self._encoder
        return self.probe.measure.score(_FixedVectors(encoder, vectors), trial, _LazyImages(trial))

    def validate(self, candidates: Iterable[Candidate], split: Split) -> list[float] | None:
        if not (trials := [self._embedded[item] for item in split.items]):
            return None
        return [
            fmean(self._score(candidate, embedded.trial, candidate.map(embedded.vectors)).rate for embedded in trials)
            for candidate in candidates
        ]

    def test(self, candidate: Candidate | None, split: Split) -> Scores:
        values: dict[Item, list[WeightedValue]] = {}
        for item in split.items:
            embedded = self._embedded[item]
            vectors = candidate.map(embedded.vectors) if candidate else embedded.vectors
            scored = self._score(candidate, embedded.trial, vectors)
            control_rates = [
                self._score(candidate, embedded.trial, control).rate
                for control in self.probe.measure.shuffled_controls(vectors)
            ]
            chance = fmean(control_rates) if control_rates else scored.controls.get("chance", 0)
            values[item] = [(scored.rate, 1), (chance, 1)]
        return Scores([FigureInfo("score", "score")], values)
