"""Patch features on the user's photos. Both probes run whenever there are photos, with or without labels."""

from abc import abstractmethod
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pytest
from PIL import Image, ImageOps

from latent_probes import Encoder, Probe
from latent_probes.common.parallel import chunks
from latent_probes.data.dataset import PhotoRecord
from latent_probes.data.manifest import Manifest
from latent_probes.data.twin_photos import SquareCrop, as_twin_trial, distinct_photos, restore_photos, shortlist
from latent_probes.errors import DataError, NotApplicableError
from latent_probes.measures.patches import BLANK, CropPair, PatchMatch, PatchPosition
from latent_probes.numerics.distances import Array
from latent_probes.numerics.patch_grid import WHOLE
from latent_probes.numerics.patch_matches import contrast, patch_centres, patch_size
from latent_probes.options.settings import Settings
from latent_probes.photo_loader import PhotoLoader
from latent_probes.probe import OwnData
from latent_probes.runner.measurement import baseline_manifest
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli import Sampler
from latent_probes.stimuli.scenes import SIDE
from latent_probes.stimuli.trials import Trial
from latent_probes.trial_sources import PhotoTrials, RestoredTrials

MATCH, POSITION = "patches.match", "patches.position"
#: Crops are cut from a photo's centre square at this size.
SQUARE = 288
#: The pixels between two crops, along each axis. That is more than the tolerance, and spans the widest usual patch, so
#: that the two grids are as often out of step for one patch size as for another.
SHIFTS = (32, 63)
#: In a photo with a shorter side, a patch would hold hardly one pixel of its own.
SMALLEST_SIDE = 32
#: How many photos are opened at a time to choose among: usually, and in a run on a sample of the gallery.
BATCH, BATCH_IF_SAMPLED = 1000, 64

Photos = tuple[SquareCrop, ...]


def centre_square(photo: SquareCrop) -> Array:
    image = photo.digests.image(photo.record.photo)
    return np.asarray(ImageOps.fit(image, (SQUARE, SQUARE), Image.Resampling.BICUBIC))


def has_detail(photo: SquareCrop) -> bool:
    """Whether 4 of the 8×8 cells of 16 pixels in the photo's middle, which any two crops share, are not blank."""

    def count_cells() -> Array:
        middle = slice(SQUARE // 2 - 64, SQUARE // 2 + 64)
        cells = contrast(centre_square(photo)[middle, middle], patch_centres(WHOLE, 8, 8), patch_size(WHOLE, 8, 8))
        return np.array([(cells >= BLANK).sum()])

    if min(photo.digests.summary(photo.record.photo).size) < SMALLEST_SIDE:
        return False
    return bool(photo.digests.cached(f"cells over {BLANK} at {SQUARE} {photo.photo_id}", count_cells)[0] >= 4)


@dataclass(frozen=True)
class Crop:
    photo: SquareCrop
    left: int
    top: int
    private: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return self.photo.name

    def draw(self) -> Image.Image:
        """The square is not cached, since the cache should hold no more of a photo than a thumbnail."""
        square = centre_square(self.photo)
        return Image.fromarray(square[self.top : self.top + SIDE, self.left : self.left + SIDE])


@dataclass
class Selection:
    """Pairs of unrelated photos, and the photos that found no partner."""

    pairs: list[Photos] = field(default_factory=list)
    unpaired: deque[SquareCrop] = field(default_factory=deque)
    #: How many could not be read.
    damaged: int = 0


class CropSampler:
    """The photos and crops of both probes. They share a trial's first crop, so three images serve both."""

    def __init__(self, settings: Settings, photos: PhotoLoader) -> None:
        self.settings, self.photos = settings, photos
        self.selections: dict[tuple[int, int], Selection] = {}

    def crops(self, photo: SquareCrop, seed: int) -> tuple[Crop, Crop]:
        """Two crops whose overlap is in the middle. They depend only on the seed and the photo's pixels."""
        rng = Sampler(seed, "patches", photo.photo_id)
        right, down = (rng.choice((-1, 1)) * rng.integer(*SHIFTS) for _ in range(2))
        left, top = (SQUARE - SIDE - right) // 2, (SQUARE - SIDE - down) // 2
        return Crop(photo, left, top), Crop(photo, left + right, top + down)

    def select(self, seed: int, count: int) -> Selection:
        """Up to `count` pairs, each of two classes if there are several. No photo, copy or group is used twice."""
        if (seed, count) not in self.selections:
            self.selections[seed, count] = self._select(seed, count)
        return self.selections[seed, count]

    def _select(self, seed: int, count: int) -> Selection:
        dataset, selection = self.photos.dataset(), Selection()
        records = shortlist(dataset, count=max(BATCH, 4 * count), seed=seed)

        def readable(batch: list[PhotoRecord]) -> list[PhotoRecord]:
            """A run on a sample of the gallery does not stop for a damaged photo outside it."""
            with suppress(DataError):
                dataset.digests.scan(record.photo for record in batch)
            sound = [record for record in batch if dataset.digests.is_scanned(record.photo)]
            selection.damaged += len(batch) - len(sound)
            return sound

        batches = map(readable, chunks(records, BATCH_IF_SAMPLED)) if self.settings.gallery else chunks(records, BATCH)
        has_classes = len({record.label for record in dataset.records}) > 1
        for photo in distinct_photos(dataset, batches, seed, has_detail):
            waiting = selection.unpaired
            if waiting and not (has_classes and photo.record.label == waiting[0].record.label):
                selection.pairs.append((waiting.popleft(), photo))
            else:
                waiting.append(photo)
            if len(selection.pairs) == count:
                break
        return selection


class CropTrials(PhotoTrials):
    """What the trials of both probes have in common."""

    takes_unlabelled = True
    #: Enough for a verdict on nine in ten scores that lie 0.1 from the bar, if the trials' standard deviation is 0.12.
    min_default_count = 48

    def __init__(self, sampler: CropSampler) -> None:
        self._sampler, self._photos = sampler, sampler.photos

    @abstractmethod
    def _fresh_trials(self, selection: Selection, seed: int, count: int) -> list[Trial]: ...

    def sample(self, seed: int, count: int) -> list[Trial]:
        selection = self._sampler.select(seed, count)
        if not (selection.pairs or selection.unpaired):
            raise NotApplicableError(f"your photos are blank in the middle, or under {SMALLEST_SIDE} pixels on a side")
        trials = self._fresh_trials(selection, seed, count)
        if not trials:
            raise NotApplicableError("it needs two photos with some detail, of different groups and classes")
        return trials

    def notes(self, seed: int, count: int) -> list[str]:
        damaged = self._sampler.selections.get((seed, count), Selection()).damaged
        own = [f"The patch probes left out photos that cannot be read: {damaged:,}."] if damaged else []
        return self._photos.dataset().notes + own

    def count_photos(self) -> int:
        return self._photos.count()


class OverlappingCrops(CropTrials):
    """A trial is two crops of one photo."""

    def _trial(self, photo: SquareCrop, seed: int, pairs: Sequence[Photos]) -> Trial:
        first, second = self._sampler.crops(photo, seed)
        shift = (second.left - first.left) / SIDE, (second.top - first.top) / SIDE
        partners = [pair[-1] for pair in pairs if pair and pair[0].photo_id == photo.photo_id]
        later = tuple(self._sampler.crops(other, seed)[0] for other in partners)
        return as_twin_trial((photo,), CropPair((first, second), ("", ""), shift=shift, later=later))

    def _fresh_trials(self, selection: Selection, seed: int, count: int) -> list[Trial]:
        """The first photo of each pair, and the others only if those run out."""
        photos = [pair[place] for place in (0, 1) for pair in selection.pairs] + list(selection.unpaired)
        return [self._trial(photo, seed, selection.pairs) for photo in photos[:count]]

    def restore(self, manifest: Manifest, seed: int) -> RestoredTrials:
        dataset, baseline = self._photos.dataset(manifest.rules), self._sampler.settings.baseline
        of_position = baseline_manifest(baseline.get(POSITION) if baseline else None, baseline)
        pairs = (
            [pair for pair in restore_photos(dataset, of_position, seed)[0] if len(pair) == 2] if of_position else []
        )
        trials, lost = restore_photos(dataset, manifest, seed)
        return [self._trial(photos[0], seed, pairs) if photos else None for photos in trials], lost


class UnrelatedCrops(CropTrials):
    """A trial is one crop of each of two photos."""

    def _trial(self, pair: Photos, seed: int) -> Trial:
        crops = tuple(self._sampler.crops(photo, seed)[0] for photo in pair)
        return as_twin_trial(pair, CropPair(crops, ("", "")))

    def _fresh_trials(self, selection: Selection, seed: int, count: int) -> list[Trial]:
        return [self._trial(pair, seed) for pair in selection.pairs]

    def restore(self, manifest: Manifest, seed: int) -> RestoredTrials:
        pairs, lost = restore_photos(self._photos.dataset(manifest.rules), manifest, seed)
        return [self._trial(pair, seed) if len(pair) == 2 else None for pair in pairs], lost


def patch_probes(settings: Settings, photos: PhotoLoader) -> list[Probe]:
    if settings.photos is None:
        return []
    sampler = CropSampler(settings, photos)
    return [
        Probe(
            MATCH,
            "Does a patch find its own place in another crop of the photo?",
            trial=OverlappingCrops(sampler),
            measure=PatchMatch(),
            ability="match patches between two crops of a photo",
        ),
        Probe(
            POSITION,
            "In an unrelated photo, is a patch's nearest away from its own place?",
            trial=UnrelatedCrops(sampler),
            measure=PatchPosition(),
            ability="match patches by their content rather than their place",
        ),
    ]


PATCHES = OwnData("patches", patch_probes)


@pytest.mark.probe(PATCHES)
def test_patches_match_by_content(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)
