"""Decoding and hashing the user's photos. Each is decoded once, or not at all if an earlier run saw its bytes."""

from __future__ import annotations

import hashlib
import json
import struct
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np
from PIL import Image, features

from latent_probes.common.parallel import chunks, cores, parallel_map
from latent_probes.common.progress import progress_bar
from latent_probes.data.attributes import Attributes
from latent_probes.data.parquet import StoredImage, prefetch
from latent_probes.errors import DataError
from latent_probes.numerics.distances import Array
from latent_probes.stimuli import images
from latent_probes.stimuli.images import (
    Draw,
    EncodedImage,
    HashedImage,
    ImageHeader,
    Photo,
    Picture,
    control_pixels,
    pixel_digest,
)

AnyPhoto: TypeAlias = Photo | Picture

#: Decoded photos are kept in memory for the encoders up to this many bytes. Each counts as at least `_MIN_HELD_BYTES`.
MAX_HELD_BYTES, _MIN_HELD_BYTES = 10**9, 250_000
#: How many photos keep their 3 kB of `control` pixels in memory.
_MAX_CONTROLS = 30_000
THUMBNAIL_SIDE = 16
#: A packed `ImageSummary` starts with its digest, width, height, thumbnail and the length of its attributes as JSON.
#: Those follow, and the rest is its control pixels.
_SUMMARY_START = struct.Struct(f"<16sII{3 * THUMBNAIL_SIDE**2}sI")


class Store(Protocol):
    """The embedding cache. It reopens by itself if it is used after `close`."""

    def get(self, key: str) -> Array | None: ...

    def put(self, entries: Mapping[str, Array]) -> None: ...

    def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class ImageSummary:
    """All that a run needs to know about an image whose vectors are cached."""

    digest: str
    size: tuple[int, int]
    #: RGB bytes at 16×16, for finding near copies.
    thumbnail: bytes
    #: RGB bytes at 32×32, for the pixel control. None if they were dropped to save memory.
    control: bytes | None
    #: None for an image that was made from a photo.
    attributes: Attributes | None = None

    @classmethod
    def of_photo(cls, image: Image.Image, read_header: Callable[[], ImageHeader]) -> ImageSummary:
        summary, header = cls.of(image), ImageHeader()
        with suppress(DataError):  # a data set may decode files that Pillow cannot open
            header = read_header()
        return replace(summary, attributes=Attributes.of(image, summary.control or b"", header))

    @classmethod
    def of(cls, image: Image.Image) -> ImageSummary:
        thumbnail = image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
        return cls(pixel_digest(image), image.size, thumbnail.tobytes(), control_pixels(image))

    @classmethod
    def unpack(cls, packed: Array) -> ImageSummary:
        data = packed.tobytes()
        digest, width, height, thumbnail, length = _SUMMARY_START.unpack_from(data)
        rest = data[_SUMMARY_START.size :]
        values = json.loads(rest[:length])
        return cls(digest.hex(), (width, height), thumbnail, rest[length:], values and Attributes(*values))

    def pack(self) -> Array:
        attributes = json.dumps(self.attributes).encode()
        start = _SUMMARY_START.pack(bytes.fromhex(self.digest), *self.size, self.thumbnail, len(attributes))
        return np.frombuffer(start + attributes + (self.control or b""), np.uint8)

    def lazy_image(self, draw: Draw) -> HashedImage:
        """The image that this summarises. `draw` is called only if its pixels are read."""
        return HashedImage(draw, self.size, self.digest, self.control)


@cache
def _version() -> str:
    """A digest of the libraries and the code that decode, crop and change photos. It is part of every cache key."""
    images.image_suffixes()  # imports the HEIC plugin, if it is installed
    libraries = [features.version(name) for name in ("pil", "jpg", "libjpeg_turbo", "littlecms2")]
    libraries += [getattr(sys.modules.get("pillow_heif"), "__version__", None), np.__version__]
    packages = [Path(__file__).parent, Path(images.__file__).parent]
    code = [file.read_bytes() for package in packages for file in sorted(package.glob("*.py"))]
    return hashlib.sha256(repr((libraries, code)).encode()).hexdigest()[:16]


def _encoded(photo: AnyPhoto) -> EncodedImage | None:
    """The photo's file or bytes. None for an image in memory or an item of a data set."""
    source = photo if isinstance(photo, Photo) else photo.image
    return source if isinstance(source, EncodedImage) else None


def _content_key(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@dataclass(frozen=True)
class _Scanned:
    summary: ImageSummary
    #: The hash of its encoded bytes, if it has any.
    content_key: str | None = None
    #: None if the summary came from the cache.
    image: Image.Image | None = None


class Digests:
    """The summaries of the photos that have been scanned. With a `store`, they are also cached between runs."""

    def __init__(self, store: Store | None = None) -> None:
        self._store, self._store_lock = store, threading.Lock()
        #: A user's data set may not be safe to read from two threads.
        self._dataset_lock = threading.Lock()
        self._summaries: dict[AnyPhoto, ImageSummary] = {}
        self._content_keys: dict[AnyPhoto, str | None] = {}
        #: Decoded photos, by digest.
        self._held: dict[str, Image.Image] = {}
        self._held_bytes = 0

    def of(self, photo: AnyPhoto) -> str:
        """The digest of the photo's pixels, by which baselines identify it."""
        return self.summary(photo).digest

    def attributes(self, photo: AnyPhoto) -> Attributes:
        attributes = self.summary(photo).attributes
        assert attributes is not None
        return attributes

    def is_scanned(self, photo: AnyPhoto) -> bool:
        return photo in self._summaries

    def summary(self, photo: AnyPhoto) -> ImageSummary:
        if photo not in self._summaries:
            self.scan([photo])
        return self._summaries[photo]

    def scan(self, photos: Iterable[AnyPhoto]) -> None:
        """Summarise the photos, on all cores. A single error names every photo that cannot be read."""
        new = [photo for photo in dict.fromkeys(photos) if photo not in self._summaries]
        prefetch(source for source in map(_encoded, new) if isinstance(source, StoredImage))
        errors: list[DataError] = []
        with progress_bar("reading your photos", len(new), "photo") as progress, self._closing_store():
            for batch in chunks(new, max(32, 4 * cores())):
                errors += self._scan_batch(batch)
                progress.update(len(batch))
        if len(errors) == 1:
            raise errors[0]
        if errors:
            raise DataError("\n".join([f"{len(errors):,} photos cannot be read.", *map(str, errors)]))

    def image(self, photo: AnyPhoto) -> HashedImage:
        """The photo as an image that is decoded only if its pixels are read."""
        return self.summary(photo).lazy_image(partial(self._pixels, photo))

    def attach(self, photo: AnyPhoto) -> AnyPhoto:
        """The photo as a trial's stimulus. A file's `draw` then goes through `image`, and so decodes nothing twice."""
        return replace(photo, reader=self.image) if isinstance(photo, Photo) else photo

    def derived(self, draws: Sequence[tuple[str, Draw]]) -> list[HashedImage]:
        """Images made from photos, such as blurred queries, each given with a cache key that covers all its inputs.

        One that an earlier run made is drawn again only if its pixels are read.
        """
        new_summaries: dict[str, Array] = {}

        def make(key_and_draw: tuple[str, Draw]) -> HashedImage:
            key, draw = key_and_draw
            if (packed := self._load(key)) is not None:
                return ImageSummary.unpack(packed).lazy_image(draw)
            image = draw()
            summary = ImageSummary.of(image)
            new_summaries[key] = summary.pack()
            return summary.lazy_image(lambda: image)

        with self._closing_store():
            made = parallel_map(make, draws)
            self._save(new_summaries)
        return made

    def cached(self, key: str, compute: Callable[[], Array]) -> Array:
        """Compute an array from photos, or load it from the cache. `key` must include the photos' digests."""
        with self._closing_store():
            array = self._load(key)
            if array is None:
                array = compute()
                self._save({key: array})
        return array

    def _scan_batch(self, batch: Sequence[AnyPhoto]) -> list[DataError]:
        is_thread_safe = all(map(_encoded, batch))
        results = parallel_map(self._scan_one, batch) if is_thread_safe else [self._scan_one(photo) for photo in batch]
        errors, new_summaries = [], {}
        for photo, result in zip(batch, results, strict=True):
            if isinstance(result, DataError):
                errors.append(result)
                continue
            self._keep(photo, result)
            if result.content_key and result.image:
                new_summaries[result.content_key] = result.summary.pack()
        self._save(new_summaries)
        return errors

    def _scan_one(self, photo: AnyPhoto) -> _Scanned | DataError:
        try:
            source = _encoded(photo)
            if source is None:
                image = photo.draw()
                return _Scanned(ImageSummary.of_photo(image, photo.header), None, image)
            content = source.content()
            key = _content_key(content)
            if (packed := self._load(key)) is not None:
                return _Scanned(ImageSummary.unpack(packed), key)
            image = images.read_image(content, source.place)
            return _Scanned(ImageSummary.of_photo(image, partial(images.read_header, content)), key, image)
        except DataError as error:
            return DataError(str(error))  # without its traceback, which keeps the file's bytes alive

    def _keep(self, photo: AnyPhoto, scanned: _Scanned) -> None:
        has_room = len(self._summaries) < _MAX_CONTROLS
        self._summaries[photo] = scanned.summary if has_room else replace(scanned.summary, control=None)
        self._content_keys[photo] = scanned.content_key
        if scanned.image:
            self._hold(scanned.summary.digest, scanned.image)

    def _hold(self, digest: str, image: Image.Image) -> None:
        """Keep a decoded photo if it fits. None is evicted: encoders read in one order, so an LRU would never hit."""
        size = max(4 * image.width * image.height, _MIN_HELD_BYTES)
        if digest not in self._held and self._held_bytes + size <= MAX_HELD_BYTES:
            self._held[digest] = image
            self._held_bytes += size

    def _pixels(self, photo: AnyPhoto) -> Image.Image:
        """Decode a scanned photo. It must not have changed, or its vector would be cached under the wrong digest."""
        digest = self.of(photo)
        if digest in self._held:
            return self._held[digest]
        if source := _encoded(photo):
            content = source.content()
            image = images.read_image(content, source.place)
            has_same_bytes = _content_key(content) == self._content_keys[photo]
        else:
            with self._dataset_lock:
                image = photo.draw()
            has_same_bytes = False
        if not has_same_bytes and pixel_digest(image) != digest:
            raise DataError(
                f"{source.place if source else photo.name} changed while it was being probed. "
                "Run again once the photos stay as they are."
            )
        self._hold(digest, image)
        return image

    def _load(self, key: str) -> Array | None:
        with self._store_lock:
            return self._store.get(f"photo {_version()}/{key}") if self._store else None

    def _save(self, arrays: Mapping[str, Array]) -> None:
        with self._store_lock:
            if self._store and arrays:
                self._store.put({f"photo {_version()}/{key}": array for key, array in arrays.items()})

    @contextmanager
    def _closing_store(self) -> Iterator[None]:
        try:
            yield
        finally:
            with self._store_lock:
                if self._store:
                    self._store.close()
