"""The probes that `--probe-photos` adds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import pytest

from latent_probes import Encoder, Probe
from latent_probes.data.dataset import PhotoDataset
from latent_probes.data.episodes import Episodes, cut_episodes, restore_episodes
from latent_probes.data.manifest import Manifest
from latent_probes.data.splits import queries_and_gallery
from latent_probes.measures import NearestNeighbour
from latent_probes.measures.confounding import Robustness
from latent_probes.measures.retrieval import ChangedRetrieval, OldGallery, Retrieval
from latent_probes.measures.zero_shot import ZeroShot
from latent_probes.options.settings import Settings
from latent_probes.photo_loader import PhotoLoader
from latent_probes.probe import FromGallery, OwnData
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli.trials import Episode, Trial
from latent_probes.trial_sources import PhotoTrials, RestoredTrials


class ClassEpisodes(PhotoTrials):
    """Small, disjoint sets of labelled photos."""

    def __init__(self, settings: Settings, photos: PhotoLoader) -> None:
        self._baseline, self._photos = settings.baseline, photos
        self._cut: dict[tuple[int, int], Episodes] = {}

    @cached_property
    def _held_out(self) -> PhotoDataset:
        """A split data set gives only its queries, since a model may have been trained on its gallery."""
        dataset = self._photos.labelled_dataset()
        old = self._baseline.get("photos.by_class") if self._baseline else None
        if old and old.photo_set is None:  # this baseline does not list its photos, and was cut from all of them
            return dataset
        queries, others, _ = queries_and_gallery(dataset)
        name = f"the queries of {dataset.name}" if queries else dataset.name
        return replace(dataset, name=name, records=queries or others)

    def _episodes(self, seed: int, count: int) -> Episodes:
        if (seed, count) not in self._cut:
            self._cut[seed, count] = cut_episodes(self._held_out, count=count, seed=seed)
        return self._cut[seed, count]

    def sample(self, seed: int, count: int) -> list[Episode]:
        return self._episodes(seed, count).trials

    def restore(self, manifest: Manifest, seed: int) -> RestoredTrials:
        return restore_episodes(self._photos.dataset(manifest.rules), manifest, seed)

    def notes(self, seed: int, count: int) -> list[str]:
        own = [f"photos.by_class: {note}" for note in self._episodes(seed, count).notes]
        return self._photos.dataset().notes + own

    def count_photos(self) -> int:
        return self._photos.count()

    def count_gallery_photos(self, trials: Sequence[Trial]) -> int:
        queries, others, _ = queries_and_gallery(self._photos.dataset())
        held_out = {record.photo for record in queries or others}
        return sum(photo not in held_out for trial in trials for photo in trial.stimuli)


def photo_probes(settings: Settings, photos: PhotoLoader) -> list[Probe]:
    if settings.photos is None:
        return []
    labelled = FromGallery(photos.labelled_gallery)
    probes = [
        Probe(
            "photos.by_class",
            "Do a photo's nearest neighbours share its class?",
            trial=ClassEpisodes(settings, photos),
            measure=NearestNeighbour(),
            ability="group your photos by class",
        ),
        Probe(
            "photos.retrieval",
            "Is a photo's nearest in the whole gallery of its own class?",
            trial=labelled,
            measure=Retrieval(),
            ability="find a match for your photos in the whole gallery",
        ),
        Probe(
            "photos.old_gallery",
            "Does a query find a match in the gallery that the run's first checkpoint of this width indexed?",
            trial=labelled,
            measure=OldGallery(),
            ability="search the first checkpoint's index",
        ),
        Probe(
            "photos.zero_shot",
            f"Does a photo choose its own label in the caption “{settings.prompt}”?",
            trial=labelled,
            measure=ZeroShot(settings.prompt),
            ability="name your photos' classes from captions",
            markers=("photos", "text"),
        ),
    ]
    probes += [
        Probe(
            f"photos.{change.name}",
            f"Does a query {change.wording} find a match in the clean gallery?",
            trial=FromGallery(photos.gallery),
            measure=ChangedRetrieval(change),
            ability=f"search with a {change.adjective} query",
        )
        for change in settings.changes
    ]
    return probes + [
        Probe(
            f"confounder.{column}",
            f"Do a photo's neighbours follow its label rather than its {column}?",
            trial=FromGallery(photos.gallery),
            measure=Robustness(column),
            ability=f"put a photo's label above its {column}",
            markers=("photos",),
        )
        for column in settings.by
    ]


def without_a_second_checkpoint(settings: Settings) -> list[str]:
    return ["photos.old_gallery"] if settings.photos and len(settings.checkpoints) < 2 else []


PHOTOS = OwnData("photos", photo_probes, disabled=without_a_second_checkpoint, on_request=("photos.by_class",))


@pytest.mark.photos
@pytest.mark.probe(PHOTOS)
def test_nearest_neighbours_share_the_class(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)
