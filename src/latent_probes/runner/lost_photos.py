"""Gating on the photos that remain, when some of the baseline's were removed, edited or relabelled."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
from natsort import natsorted

from latent_probes.data.dataset import PhotoRecord
from latent_probes.data.gallery import Gallery
from latent_probes.data.manifest import Manifest, photo_id
from latent_probes.encoders.cache import digest
from latent_probes.measures.gallery import GalleryMeasure
from latent_probes.numerics.retrieval import Ranking, rankings_without_lost_photos
from latent_probes.results.schema import LostPhotos, StoredRanking
from latent_probes.stimuli.changes import Change

# Why the remaining photos could not be compared.
TOO_MANY = "The gate goes on only if at most a tenth are lost"
NO_TRIAL_LEFT = "None of its trials is whole"
NO_RANKINGS = "A baseline from before release 0.4 cannot be scored again on the rest"
NEEDS_VECTORS = "The measure reads vectors, which a baseline does not hold, so it cannot be scored again on the rest"
_PLACES_SHOWN = 5


def lost_photos(manifest: Manifest, lost: Collection[str], of: int) -> LostPhotos | None:
    if not lost:
        return None
    places = natsorted({manifest.place(photo) for photo in lost})[:_PLACES_SHOWN]
    return LostPhotos(count=len(lost), of=of, places=places, obstacle=TOO_MANY if 10 * len(lost) > of else "")


def lost_from_gallery(recorded: Manifest, remaining: Manifest) -> LostPhotos | None:
    lost = (recorded.photos.keys() - remaining.photos.keys()) | (recorded.queries.keys() - remaining.queries.keys())
    return lost_photos(recorded, lost, len(recorded.photos | recorded.queries))


def _conditions(gallery: Gallery, measure: GalleryMeasure, query: PhotoRecord, change: Change | None) -> str:
    """`change` tells apart the searches of a measure that makes several."""
    conditions = measure.conditions(gallery, query)
    return digest([*conditions, change.name, change.level] if change else conditions)[:8]


def stored_rankings(
    rankings: Sequence[Ranking], gallery: Gallery, measure: GalleryMeasure, change: Change | None = None
) -> list[StoredRanking]:
    """The rankings with photos numbered in the order of their ids, which the files' names and order do not affect."""
    numbers = np.argsort(np.argsort([photo_id(record.photo, gallery.digests) for record in gallery.photos]))
    stored = [
        StoredRanking(
            query=photo_id(query.photo, gallery.digests),
            terms=_conditions(gallery, measure, query, change),
            matches=numbers[ranking.matches].tolist(),
            rivals=numbers[ranking.rivals].tolist(),
            ahead=ranking.ahead.tolist(),
        )
        for query, ranking in zip(gallery.queries, rankings, strict=True)
    ]
    return sorted(stored, key=lambda ranking: ranking.query)


def remaining_rankings(
    stored: Sequence[StoredRanking],
    recorded: Manifest,
    gallery: Gallery,
    measure: GalleryMeasure,
    change: Change | None = None,
) -> list[Ranking] | None:
    """The baseline's rankings for this gallery's queries, without the lost photos.

    None if the baseline measured those queries under other conditions, such as another level of blur.
    """
    by_query = {(ranking.query, ranking.terms): ranking for ranking in stored}
    queries = [
        (photo_id(query.photo, gallery.digests), _conditions(gallery, measure, query, change))
        for query in gallery.queries
    ]
    old_photos = sorted(recorded.photos)
    in_range = all(photo < len(old_photos) for ranking in stored for photo in ranking.matches + ranking.rivals)
    if not (in_range and by_query.keys() >= set(queries)):
        return None
    indices = {photo_id(record.photo, gallery.digests): index for index, record in enumerate(gallery.photos)}
    rankings = [
        Ranking(*(np.array(part, dtype=int) for part in (one.matches, one.rivals, one.ahead)))
        for one in map(by_query.__getitem__, queries)
    ]
    # Without labels, each photo is a class of its own, and no query's answer is among those that were lost.
    old_labels = [recorded.photos[photo] or photo for photo in old_photos]
    index_now = np.array([indices.get(photo, -1) for photo in old_photos])
    return rankings_without_lost_photos(
        rankings, [recorded.queries[query] for query, _ in queries], old_labels, index_now
    )
