"""The probes that `--probe-photos` and `--probe-pairs` add."""

from functools import cache, partial

import pytest

from latent_probes import Encoder, Probe
from latent_probes.measures import Invariance, NearestNeighbour, Transfer
from latent_probes.measures.confounding import Robustness
from latent_probes.measures.retrieval import ChangedRetrieval, OldGallery, Retrieval
from latent_probes.measures.zero_shot import ZeroShot
from latent_probes.options.settings import Settings
from latent_probes.probe import FromFiles, FromGallery, OwnData
from latent_probes.runner.own_photos import OwnPhotos
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli.copies import Copies
from latent_probes.stimuli.digests import Digests
from latent_probes.stimuli.galleries import pair_gallery
from latent_probes.stimuli.pairs import count_paired, pair_grids, pair_grids_again


def photo_probes(settings: Settings) -> list[Probe]:
    if settings.photos is None:
        return []
    photos = OwnPhotos.of(settings)
    labelled = FromGallery(photos.labelled_gallery)
    probes = [
        Probe(
            "photos.by_class",
            "Do a photo's nearest neighbours share its class?",
            trial=FromFiles(
                photos.episodes, photos.episode_notes, photos.episodes_again, photos.count, photos.in_gallery
            ),
            measure=NearestNeighbour(),
            ability="group your photos by class",
        ),
        Probe(
            "photos.retrieval",
            "Is a photo's nearest in the whole gallery of its own class?",
            trial=labelled,
            measure=Retrieval(sliced_by=settings.by),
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


PHOTOS = OwnData("photos", photo_probes, idle=without_a_second_checkpoint, on_request=("photos.by_class",))


@pytest.mark.photos
@pytest.mark.probe(PHOTOS)
def test_nearest_neighbours_share_the_class(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)


def pair_probes(settings: Settings) -> list[Probe]:
    probes, digests, rules = [], Digests(settings.cache.open()), settings.photo_rules
    for name, source in settings.pairs.items():
        grids = FromFiles(
            cache(partial(pair_grids, source, copies=Copies(digests, rules.copies == "near"))),
            again=partial(pair_grids_again, source, digests),
            total=partial(count_paired, source),
        )
        gallery = partial(pair_gallery, source, size=settings.gallery, seed=settings.seed, digests=digests, rules=rules)
        probes += [
            Probe(
                f"{name}.retrieval",
                "Does an image after the change find its match among all those before it?",
                trial=FromGallery(cache(gallery)),
                measure=ChangedRetrieval(),
                ability=f"search the whole gallery after the change “{name}”",
                markers=("pairs",),
            ),
            Probe(
                f"{name}.transfer",
                "Does the change carry over from one subject to another?",
                trial=grids,
                measure=Transfer(),
                ability=f"carry the change “{name}” over to another subject",
                attribute=name,
                markers=("pairs",),
            ),
            Probe(
                f"{name}.invariance",
                "Is a changed subject nearer to itself than to another subject?",
                trial=grids,
                measure=Invariance(),
                ability=f"recognise a subject after the change “{name}”",
                attribute=name,
                markers=("pairs",),
            ),
        ]
    return probes


PAIRS = OwnData("pairs", pair_probes)


@pytest.mark.pairs
@pytest.mark.probe(PAIRS)
def test_the_change_carries_over_or_is_ignored(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)
