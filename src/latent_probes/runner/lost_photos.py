"""Gating on the photos that remain, when some of the baseline's were removed, edited or relabelled."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
from natsort import natsorted

from latent_probes.encoders.cache import digest
from latent_probes.measures.whole_gallery import GalleryMeasure
from latent_probes.numerics.rankings import Ranking, without_lost
from latent_probes.results.readings import LostPhotos, StoredRanking
from latent_probes.stimuli.albums import Entry
from latent_probes.stimuli.galleries import Gallery
from latent_probes.stimuli.rosters import Roster, mark

TOO_MANY = "The gate goes on only if at most a tenth are lost"
NO_TRIAL_LEFT = "None of its trials is whole"
NO_RANKINGS = "A baseline from before release 0.4 cannot be scored again on the rest"
NEEDS_VECTORS = "The measure reads vectors, which a baseline does not hold, so it cannot be scored again on the rest"
_PLACES_SHOWN = 5


def lost_photos(roster: Roster, lost: Collection[str], of: int) -> LostPhotos | None:
    if not lost:
        return None
    places = natsorted({roster.place(photo) for photo in lost})[:_PLACES_SHOWN]
    return LostPhotos(count=len(lost), of=of, places=places, obstacle=TOO_MANY if 10 * len(lost) > of else "")


def lost_from_gallery(recorded: Roster, remaining: Roster) -> LostPhotos | None:
    lost = (recorded.photos.keys() - remaining.photos.keys()) | (recorded.queries.keys() - remaining.queries.keys())
    return lost_photos(recorded, lost, len(recorded.photos | recorded.queries))


def _terms(gallery: Gallery, measure: GalleryMeasure, query: Entry) -> str:
    return digest(measure.terms(gallery, query))[:8]


def stored_rankings(rankings: Sequence[Ranking], gallery: Gallery, measure: GalleryMeasure) -> list[StoredRanking]:
    """In terms of the photos' digests, so that they do not depend on the names or the order of files."""
    numbers = np.argsort(np.argsort([mark(entry.photo, gallery.digests) for entry in gallery.photos]))
    stored = [
        StoredRanking(
            query=mark(query.photo, gallery.digests),
            terms=_terms(gallery, measure, query),
            matches=numbers[ranking.matches].tolist(),
            rivals=numbers[ranking.rivals].tolist(),
            ahead=ranking.ahead.tolist(),
        )
        for query, ranking in zip(gallery.queries, rankings, strict=True)
    ]
    return sorted(stored, key=lambda ranking: ranking.query)


def remaining_rankings(
    stored: Sequence[StoredRanking], recorded: Roster, gallery: Gallery, measure: GalleryMeasure
) -> list[Ranking] | None:
    """The baseline's rankings for this gallery's queries. None if it asked them otherwise, as at another level."""
    by_query = {(ranking.query, ranking.terms): ranking for ranking in stored}
    asked = [(mark(query.photo, gallery.digests), _terms(gallery, measure, query)) for query in gallery.queries]
    old_photos = sorted(recorded.photos)
    in_range = all(photo < len(old_photos) for ranking in stored for photo in ranking.matches + ranking.rivals)
    if not (in_range and by_query.keys() >= set(asked)):
        return None
    indices = {mark(entry.photo, gallery.digests): index for index, entry in enumerate(gallery.photos)}
    rankings = [
        Ranking(*(np.array(part, dtype=int) for part in (one.matches, one.rivals, one.ahead)))
        for one in map(by_query.__getitem__, asked)
    ]
    # Without labels, each photo is a class of its own, and no query's answer is among those that were lost.
    old_labels = [recorded.photos[photo] or photo for photo in old_photos]
    index_now = np.array([indices.get(photo, -1) for photo in old_photos])
    return without_lost(rankings, [recorded.queries[query] for query, _ in asked], old_labels, index_now)
