"""A gallery's vectors. Only the photos that an encoder has not cached are decoded, a few batches at a time."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from PIL import Image

from latent_probes.common.parallel import chunks, map_ahead
from latent_probes.common.progress import progress_bar
from latent_probes.data.dataset import PhotoRecord
from latent_probes.data.digests import AnyPhoto
from latent_probes.data.gallery import Gallery
from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import digest
from latent_probes.encoders.checks import require_distinct, require_finite, require_width
from latent_probes.encoders.pixels import Pixels
from latent_probes.encoders.views import BlockView, CompressedEncoder, View
from latent_probes.numerics.distances import Array, unit
from latent_probes.stimuli.changes import Change
from latent_probes.stimuli.images import Draw, as_viewed, draw_together

#: The pixel control's vectors take 12 kB each, so a larger gallery goes without it.
MOST_FOR_PIXELS = 20_000
#: How many encoders' vectors stay in memory: the current one, the previous one, and the one of the old gallery.
_KEPT = 3


@dataclass(frozen=True)
class Vectors:
    """Unit vectors, in the order of the gallery's photos and queries."""

    photos: Array
    #: By the change that was made to them. None is the queries as they are.
    queries: dict[Change | None, Array]


#: For each gallery of one pass, the changes to make to its queries. The galleries differ only in their queries.
_Wanted: TypeAlias = dict[Gallery, list[Change]]


class _VectorsBuilder:
    """Collects one encoder's vectors, batch by batch."""

    def __init__(self, encoder: Encoder, wanted: _Wanted) -> None:
        self._encoder, self._wanted = encoder, wanted
        self._photo_rows = _rows(next(iter(wanted)).photos)
        self._query_rows = {gallery: _rows(gallery.queries) for gallery in wanted}
        self.vectors: dict[Gallery, Vectors] = {}

    def add(self, records: list[PhotoRecord], images: list[Image.Image], change: Change | None) -> None:
        vectors = self._encoder.embed(images)
        require_finite(self._encoder.spec, vectors)
        if not self.vectors:
            self._allocate(vectors.shape[1])
        photos = next(iter(self.vectors.values())).photos
        require_width(self._encoder.spec, photos.shape[1], vectors.shape[1])
        targets = [(photos, self._photo_rows)] if change is None else []
        for gallery, rows in self._query_rows.items():
            if change in self.vectors[gallery].queries:
                targets.append((self.vectors[gallery].queries[change], rows))
        for record, vector in zip(records, unit(vectors), strict=True):
            for array, rows in targets:
                if record.photo in rows:
                    array[rows[record.photo]] = vector

    def _allocate(self, width: int) -> None:
        photos = np.empty((len(self._photo_rows), width), dtype=np.float32)
        for gallery, changes in self._wanted.items():
            shape = len(self._query_rows[gallery]), width
            self.vectors[gallery] = Vectors(photos, {one: np.empty(shape, np.float32) for one in [None, *changes]})


def _rows(records: list[PhotoRecord]) -> dict[AnyPhoto, int]:
    return {record.photo: row for row, record in enumerate(records)}


def _underlying(encoder: Encoder) -> Encoder:
    return _underlying(encoder.base) if isinstance(encoder, View) else encoder


def _steps(wanted: _Wanted, batch_size: int) -> list[tuple[list[PhotoRecord], Change | None]]:
    """Batches of clean photos, each followed by its queries under each change, so that a photo is decoded once."""
    queries_under: dict[Change, set[AnyPhoto]] = defaultdict(set)
    for gallery, changes in wanted.items():
        for change in changes:
            queries_under[change].update(query.photo for query in gallery.queries)
    # A sample's queries come first, so that their batches are full.
    galleries = sorted(wanted, key=lambda gallery: len(gallery.queries))
    records = [*(query for gallery in galleries for query in gallery.queries), *galleries[0].photos]
    steps: list[tuple[list[PhotoRecord], Change | None]] = []
    for batch in chunks(list({record.photo: record for record in records}.values()), batch_size):
        steps.append((batch, None))
        for change, photos in queries_under.items():
            if queries := [record for record in batch if record.photo in photos]:
                steps.append((queries, change))
    return steps


def _embed(encoders: list[Encoder], wanted: _Wanted) -> list[dict[Gallery, Vectors]]:
    """One pass over the photos, for all the encoders."""
    builders, model = [_VectorsBuilder(encoder, wanted) for encoder in encoders], encoders[0]
    gallery = next(iter(wanted))
    steps = _steps(wanted, min(model.batch_size * (1 if model.has_large_batches else 3), 128))
    clean_batch: dict[PhotoRecord, Image.Image] = {}

    def changed(record: PhotoRecord, change: Change) -> tuple[str, Draw]:
        image, context = clean_batch[record], gallery.query_context(record)
        key = digest(gallery.digests.of(record.photo), repr(change), context.seed, context.word)
        return key, lambda: as_viewed(change.apply(image, context))

    def load(step: tuple[list[PhotoRecord], Change | None]) -> list[Image.Image]:
        batch, change = step
        if change:
            images: list[Image.Image] = [*gallery.digests.derived([changed(record, change) for record in batch])]
        else:
            images = [gallery.digests.image(record.photo) for record in batch]
            clean_batch.clear()
            clean_batch.update(zip(batch, images, strict=True))
        uncached = _underlying(model).uncached(images)
        draw_together(uncached)
        if model.has_large_batches and uncached:
            model.preprocess_ahead(uncached)
        return images

    with progress_bar(f"{model.spec[-24:]} your photos", sum(len(batch) for batch, _ in steps)) as progress:
        for (batch, change), images in zip(steps, map_ahead(load, steps), strict=True):
            for builder in builders:
                builder.add(batch, images, change)
            progress.update(len(images))
    return [builder.vectors for builder in builders]


@dataclass
class _Pass:
    """One pass over a list of photos: the queries to embed in it, and the vectors, which are dropped if those grow."""

    wanted: _Wanted = field(default_factory=dict)
    pixels: dict[Gallery, Vectors] = field(default_factory=dict)
    recent: list[tuple[Encoder, dict[Gallery, Vectors]]] = field(default_factory=list)


class GalleryVectors:
    """What a run has embedded, so that the probes on one gallery share a single pass over it.

    A gallery with a sample of another's queries holds the very same list of photos, and shares that pass too.
    """

    def __init__(self) -> None:
        self._passes: dict[int, _Pass] = defaultdict(_Pass)

    def expect(self, gallery: Gallery, *changes: Change) -> None:
        """Include the gallery's queries in the pass over its photos, as they are and under each change."""
        shared = self._passes[id(gallery.photos)]  # `wanted` keeps the list alive, so its id is never reused
        wanted = list(dict.fromkeys([*shared.wanted.get(gallery, []), *changes]))
        if wanted != shared.wanted.get(gallery):
            shared.wanted[gallery], shared.pixels, shared.recent = wanted, {}, []

    def of(self, encoder: Encoder, gallery: Gallery) -> Vectors:
        self.expect(gallery)
        shared = self._passes[id(gallery.photos)]
        vectors = next((vectors for known, vectors in shared.recent if known is encoder), None)
        shared.recent = [pair for pair in shared.recent if pair[0] is not encoder][1 - _KEPT :]
        if vectors is None:
            wants_control = not shared.pixels and len(gallery.photos) <= MOST_FOR_PIXELS
            vectors, *control = _embed([encoder, Pixels()] if wants_control else [encoder], shared.wanted)
            if not isinstance(encoder, BlockView | CompressedEncoder):  # these can collapse even in a sound model
                require_distinct(encoder.spec, vectors[gallery].photos)
            if control:
                shared.pixels = control[0]
        shared.recent.append((encoder, vectors))
        return vectors[gallery]

    def of_pixels(self, gallery: Gallery) -> Vectors | None:
        """The pixel control's vectors, which are computed in the first encoder's pass."""
        return self._passes[id(gallery.photos)].pixels.get(gallery)
