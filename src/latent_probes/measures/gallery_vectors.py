"""A gallery's vectors. Only the photos that an encoder has not cached are decoded, a few batches at a time."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from PIL import Image

from latent_probes.common.progress import ahead, chunks, progress_bar
from latent_probes.encoders.base import Encoder, require_distinct, require_finite, require_width
from latent_probes.encoders.cache import digest
from latent_probes.encoders.compression import CompressedEncoder
from latent_probes.encoders.pixels import Pixels
from latent_probes.encoders.views import BlockView, View
from latent_probes.numerics.distances import Array, unit
from latent_probes.stimuli.albums import Entry
from latent_probes.stimuli.changes import Change
from latent_probes.stimuli.galleries import Gallery
from latent_probes.stimuli.images import as_viewed
from latent_probes.stimuli.stills import Draw, draw_together

#: The pixel control's vectors take 12 kB each, so a larger gallery goes without it.
MOST_FOR_PIXELS = 20_000
#: The encoders whose vectors are kept: the one at work, the last, and the one that made the old gallery.
_KEPT = 3


@dataclass(frozen=True)
class Vectors:
    photos: Array
    #: Under None, the queries as they are.
    queries: dict[Change | None, Array]


class _Filling:
    """One encoder's vectors, written into place as they come."""

    def __init__(self, encoder: Encoder, gallery: Gallery) -> None:
        self.encoder = encoder
        self._photos = {entry.photo: row for row, entry in enumerate(gallery.photos)}
        self._queries = {entry.photo: row for row, entry in enumerate(gallery.queries)}
        self._arrays: dict[Change | str | None, Array] = {}

    def add(self, entries: list[Entry], images: list[Image.Image], change: Change | None) -> None:
        vectors = self.encoder.embed(images)
        require_finite(self.encoder.spec, vectors)
        for earlier in self._arrays.values():
            require_width(self.encoder.spec, earlier.shape[1], vectors.shape[1])
        sides = {change: self._queries} if change else {"photos": self._photos, None: self._queries}
        for side, rows in sides.items():
            if side not in self._arrays:
                self._arrays[side] = np.empty((len(rows), vectors.shape[1]), dtype=np.float32)
            for entry, vector in zip(entries, unit(vectors), strict=True):
                if entry.photo in rows:
                    self._arrays[side][rows[entry.photo]] = vector

    def finished(self) -> Vectors:
        queries = {side: array for side, array in self._arrays.items() if not isinstance(side, str)}
        return Vectors(self._arrays["photos"], queries)


def _underlying(encoder: Encoder) -> Encoder:
    return _underlying(encoder.base) if isinstance(encoder, View) else encoder


def _embed(encoders: list[Encoder], gallery: Gallery, changes: list[Change]) -> list[Vectors]:
    fillings, model = [_Filling(encoder, gallery) for encoder in encoders], encoders[0]
    entries = list({entry.photo: entry for entry in gallery.queries + gallery.photos}.values())
    asking = {entry.photo for entry in gallery.queries}
    steps: list[tuple[list[Entry], Change | None]] = []
    for some in chunks(entries, min(model.batch_size * (1 if model.fills_batches else 3), 128)):
        queries = [entry for entry in some if entry.photo in asking]
        steps += [(some, None), *((queries, change) for change in changes if queries)]
    clean: dict[Entry, Image.Image] = {}

    def changed(entry: Entry, change: Change) -> tuple[str, Draw]:
        image, particulars = clean[entry], gallery.particulars(entry)
        key = digest(gallery.digests.of(entry.photo), change.name, change.level, particulars.seed, particulars.word)
        return key, lambda: as_viewed(change.apply(image, particulars))

    def made(step: tuple[list[Entry], Change | None]) -> list[Image.Image]:
        some, change = step
        if change:
            images: list[Image.Image] = [*gallery.digests.derived([changed(entry, change) for entry in some])]
        else:
            images = [gallery.digests.image(entry.photo) for entry in some]
            clean.clear()
            clean.update(zip(some, images, strict=True))
        draw_together(needed := _underlying(model).uncached(images))
        if model.fills_batches and needed:
            model.prepare_early(needed)
        return images

    with progress_bar(f"{model.spec[-24:]} your photos", sum(len(some) for some, _ in steps)) as progress:
        for (some, change), images in zip(steps, ahead(made, steps), strict=True):
            for filling in fillings:
                filling.add(some, images, change)
            progress.update(len(images))
    return [filling.finished() for filling in fillings]


class GalleryVectors:
    """What a run has embedded, so that the probes on one gallery share a single pass over it."""

    def __init__(self) -> None:
        self._pixels: dict[Gallery, Vectors] = {}
        self._changes: dict[Gallery, list[Change]] = defaultdict(list)
        self._recent: dict[Gallery, list[tuple[Encoder, Vectors]]] = defaultdict(list)

    def expect(self, gallery: Gallery, change: Change) -> None:
        """Make this change too, in the pass that embeds the gallery."""
        if change not in self._changes[gallery]:
            self._changes[gallery].append(change)
            self._recent.pop(gallery, None)
            if gallery in self._pixels and change not in self._pixels[gallery].queries:
                del self._pixels[gallery]

    def of(self, encoder: Encoder, gallery: Gallery) -> Vectors:
        recent = self._recent[gallery]
        vectors = next((vectors for known, vectors in recent if known is encoder), None)
        recent[:] = [pair for pair in recent if pair[0] is not encoder][1 - _KEPT :]
        if vectors is None:
            wants_control = gallery not in self._pixels and len(gallery.photos) <= MOST_FOR_PIXELS
            encoders = [encoder, Pixels()] if wants_control else [encoder]
            vectors, *control = _embed(encoders, gallery, self._changes[gallery])
            if not isinstance(encoder, BlockView | CompressedEncoder):  # these may lose everything in a sound model
                require_distinct(encoder.spec, vectors.photos)
            if control:
                self._pixels[gallery] = control[0]
        recent.append((encoder, vectors))
        return vectors

    def of_pixels(self, gallery: Gallery) -> Vectors | None:
        """They are made beside the first encoder's."""
        return self._pixels.get(gallery)
