"""The images that a probe ran on, for setting two encoders' vectors of them side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from latent_probes.common.progress import chunks
from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import digest
from latent_probes.measures.gallery_vectors import GalleryVectors
from latent_probes.numerics.agreement import Embedded
from latent_probes.numerics.distances import Array, unit
from latent_probes.results.records import ImageKind
from latent_probes.stimuli.galleries import Gallery
from latent_probes.stimuli.stills import digest_of
from latent_probes.stimuli.trials import Trial


@dataclass(frozen=True)
class ImageSet:
    #: The same for probes that share their images.
    key: str
    kind: ImageKind
    embed: Callable[[Encoder], Embedded]


def of_gallery(gallery: Gallery, store: GalleryVectors) -> ImageSet:
    """Its photos and queries as they are."""

    def embed(encoder: Encoder) -> Embedded:
        places = {entry.photo: place for place, entry in enumerate(gallery.photos)}
        apart = [row for row, entry in enumerate(gallery.queries) if entry.photo not in places]
        places |= {gallery.queries[row].photo: place for place, row in enumerate(apart, len(gallery.photos))}
        queries, pool = np.array([places[entry.photo] for entry in gallery.queries]), np.arange(len(gallery.photos))
        found = store.of(encoder, gallery)
        return Embedded(np.vstack([found.photos, found.queries[None][apart]]) if apart else found.photos, queries, pool)

    return ImageSet(digest([gallery.digests.of(entry.photo) for entry in gallery.photos])[:16], "gallery", embed)


def of_trials(probe: str, trials: Iterable[Trial]) -> ImageSet:
    """They are drawn again, and their vectors come from the cache."""
    stimuli = [stimulus for trial in trials for stimulus in trial.stimuli]

    def embed(encoder: Encoder) -> Embedded:
        rows: dict[str, Array] = {}
        for some in chunks(stimuli, 32):
            images = {digest_of(image): image for image in (stimulus.draw() for stimulus in some)}
            rows.update(zip(images, unit(encoder.embed(list(images.values()))), strict=True))
        places = np.arange(len(rows))
        return Embedded(np.array(list(rows.values()), np.float32), places, places)

    return ImageSet(probe, "photos" if any(stimulus.private for stimulus in stimuli) else "drawings", embed)
