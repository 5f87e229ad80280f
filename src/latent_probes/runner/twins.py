"""`--probe-twins`: a drawn probe's question, as a probe on the user's photos."""

from __future__ import annotations

from dataclasses import dataclass

from latent_probes.data.manifest import Manifest
from latent_probes.data.twin_photos import PhotoPair, as_twin_trial, restore_photos, twin_pairs
from latent_probes.gate.selection import marker_of
from latent_probes.photo_loader import PhotoLoader
from latent_probes.probe import TWIN_MARKER, TWIN_SUFFIX, Probe
from latent_probes.stimuli.sampler import Sampler
from latent_probes.stimuli.trials import Trial
from latent_probes.trial_sources import PhotoTrials, RestoredTrials


@dataclass(frozen=True)
class _TwinTrials(PhotoTrials):
    """Each trial is made from two photos that no other trial uses."""

    drawing: Probe
    photos: PhotoLoader

    def _trial(self, pair: PhotoPair, seed: int, index: int) -> Trial:
        assert self.drawing.twin is not None
        made = self.drawing.twin.trial(Sampler(seed, self.drawing.id + TWIN_SUFFIX, index), pair)
        return as_twin_trial(pair, self.drawing.measure.as_trial(made))

    def sample(self, seed: int, count: int) -> list[Trial]:
        pairs = twin_pairs(self.photos.dataset(), count=count, seed=seed)
        return [self._trial(pair, seed, index) for index, pair in enumerate(pairs)]

    def restore(self, manifest: Manifest, seed: int) -> RestoredTrials:
        pairs, lost = restore_photos(self.photos.dataset(manifest.rules), manifest, seed)
        trials = [self._trial(pair, seed, index) if len(pair) == 2 else None for index, pair in enumerate(pairs)]
        return trials, lost

    def notes(self, seed: int, count: int) -> list[str]:
        return self.photos.dataset().notes

    def count_photos(self) -> int:
        return self.photos.count()


def twin_probe(drawing: Probe, photos: PhotoLoader) -> Probe:
    twin = drawing.twin
    assert twin is not None
    return Probe(
        drawing.id + TWIN_SUFFIX,
        twin.question or drawing.question,
        trial=_TwinTrials(drawing, photos),
        measure=drawing.measure,
        ability=twin.ability or drawing.ability,
        attribute=drawing.attribute,
        markers=(*(drawing.markers or [marker_of(drawing.id + TWIN_SUFFIX)]), "photos", TWIN_MARKER),
        drawing=drawing,
    )
