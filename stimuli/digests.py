"""The digests of the user's photos. A photo is decoded once, and not at all if an earlier run saw its bytes."""

from __future__ import annotations

import hashlib
import struct
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np
from PIL import Image, features

from latent_probes.common.parallel import cores, parallel_map
from latent_probes.common.progress import chunks, progress_bar
from latent_probes.errors import DataError
from latent_probes.numerics.distances import Array
from latent_probes.stimuli import images
from latent_probes.stimuli.images import EncodedImage, Photo, Picture, pixel_digest
from latent_probes.stimuli.parquet import StoredImage, fetch_together
from latent_probes.stimuli.stills import Draw, Still, control_pixels

AnyPhoto: TypeAlias = Photo | Picture

#: Decoded photos are held for the encoders up to this many bytes. A small one counts as `_LEAST_BYTES`.
MOST_HELD_BYTES, _LEAST_BYTES = 10**9, 250_000
#: The images whose 3 kB for the pixel control stay in memory.
_MOST_CONTROLS = 30_000
THUMBNAIL_SIDE = 16
_HEADER = struct.Struct(f"<16sII{3 * THUMBNAIL_SIDE**2}s")


class Store(Protocol):
    """The embedding cache. It may be used again after it is closed."""

    def get(self, key: str) -> Array | None: ...

    def put(self, entries: Mapping[str, Array]) -> None: ...

    def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class ImageSummary:
    """All that a run needs of an image whose vectors are cached."""

    digest: str
    size: tuple[int, int]
    #: RGB bytes at 16×16, by which near copies are found, and at 32×32 for the pixel control.
    thumbnail: bytes
    control: bytes | None

    @classmethod
    def of(cls, image: Image.Image) -> ImageSummary:
        thumbnail = image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
        return cls(pixel_digest(image), image.size, thumbnail.tobytes(), control_pixels(image))

    @classmethod
    def unpacked(cls, stored: Array) -> ImageSummary:
        digest, width, height, thumbnail = _HEADER.unpack_from(data := stored.tobytes())
        return cls(digest.hex(), (width, height), thumbnail, data[_HEADER.size :])

    def packed(self) -> Array:
        header = _HEADER.pack(bytes.fromhex(self.digest), *self.size, self.thumbnail)
        return np.frombuffer(header + (self.control or b""), np.uint8)

    def still(self, draw: Draw) -> Still:
        return Still(draw, self.size, self.digest, self.control)


@cache
def _version() -> str:
    """A digest of the code and the libraries that turn bytes into pixels. It is part of every key."""
    images.has_image_suffix("")  # registers the HEIC plugin, if there is one
    libraries = [features.version(name) for name in ("pil", "jpg", "libjpeg_turbo", "littlecms2")]
    libraries += [getattr(sys.modules.get("pillow_heif"), "__version__", None), np.__version__]
    code = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(repr((libraries, code)).encode()).hexdigest()[:16]


def _encoded(photo: AnyPhoto) -> EncodedImage | None:
    source = photo if isinstance(photo, Photo) else photo.image
    return source if isinstance(source, EncodedImage) else None


def _content_key(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@dataclass(frozen=True)
class _Read:
    summary: ImageSummary
    #: The key of the bytes that it came from, if it came from bytes, and the image, if it had to be decoded.
    content_key: str | None = None
    image: Image.Image | None = None


class Digests:
    """What is known of each photo that has been opened. Without a `store`, nothing outlasts the run."""

    def __init__(self, store: Store | None = None) -> None:
        self._store, self._store_lock = store, threading.Lock()
        #: A data set of the user's may not be safe to read from two threads.
        self._data_set_lock = threading.Lock()
        self._summaries: dict[AnyPhoto, ImageSummary] = {}
        self._content_keys: dict[AnyPhoto, str | None] = {}
        self._held: dict[str, Image.Image] = {}
        self._held_bytes = 0

    def of(self, photo: AnyPhoto) -> str:
        """The digest of its pixels, by which baselines know it."""
        return self.summary(photo).digest

    def knows(self, photo: AnyPhoto) -> bool:
        return photo in self._summaries

    def summary(self, photo: AnyPhoto) -> ImageSummary:
        if photo not in self._summaries:
            self.scan([photo])
        return self._summaries[photo]

    def scan(self, photos: Iterable[AnyPhoto]) -> None:
        """Open these on all cores. One error names every photo that cannot be read."""
        new = [photo for photo in dict.fromkeys(photos) if photo not in self._summaries]
        fetch_together(source for source in map(_encoded, new) if isinstance(source, StoredImage))
        damaged: list[DataError] = []
        with progress_bar("reading your photos", len(new), "photo") as progress, self._saving() as save:
            for some in chunks(new, max(32, 4 * cores())):
                in_threads = all(map(_encoded, some))
                reads = parallel_map(self._read, some) if in_threads else [self._read(photo) for photo in some]
                damaged += [read for read in reads if isinstance(read, DataError)]
                sound = {photo: read for photo, read in zip(some, reads, strict=True) if isinstance(read, _Read)}
                save({r.content_key: r.summary.packed() for r in sound.values() if r.content_key and r.image})
                for photo, read in sound.items():
                    self._keep(photo, read)
                progress.update(len(some))
        if len(damaged) == 1:
            raise damaged[0]
        if damaged:
            raise DataError("\n".join([f"{len(damaged):,} photos cannot be read.", *map(str, damaged)]))

    def image(self, photo: AnyPhoto) -> Still:
        """It is decoded only if its pixels are read."""
        return self.summary(photo).still(partial(self._pixels, photo))

    def bound(self, photo: AnyPhoto) -> AnyPhoto:
        """For a trial: a file whose `draw` gives `image`."""
        return replace(photo, reader=self.image) if isinstance(photo, Photo) else photo

    def derived(self, draws: Sequence[tuple[str, Draw]]) -> list[Still]:
        """Images that are made from photos, each with a key that covers all that it depends on.

        One that was made in an earlier run is made again only if its pixels are read.
        """
        fresh: dict[str, Array] = {}

        def one(keyed: tuple[str, Draw]) -> Still:
            key, draw = keyed
            if (stored := self._stored(key)) is not None:
                return ImageSummary.unpacked(stored).still(draw)
            summary = ImageSummary.of(image := draw())
            fresh[key] = summary.packed()
            return summary.still(lambda: image)

        with self._saving() as save:
            made = parallel_map(one, draws)
            save(fresh)
        return made

    def remember(self, key: str, compute: Callable[[], Array]) -> Array:
        """Something else that is worked out from photos, whose digests must be in `key`."""
        with self._saving() as save:
            if (found := self._stored(key)) is None:
                save({key: (found := compute())})
        return found

    def _read(self, photo: AnyPhoto) -> _Read | DataError:
        try:
            if (source := _encoded(photo)) is None:
                return _Read(ImageSummary.of(image := photo.draw()), None, image)
            key = _content_key(content := source.content())
            if (stored := self._stored(key)) is not None:
                return _Read(ImageSummary.unpacked(stored), key)
            return _Read(ImageSummary.of(image := images.read_image(content, source.place)), key, image)
        except DataError as error:
            return DataError(str(error))  # without its traceback, which holds the file's bytes

    def _keep(self, photo: AnyPhoto, read: _Read) -> None:
        has_room = len(self._summaries) < _MOST_CONTROLS
        self._summaries[photo] = read.summary if has_room else replace(read.summary, control=None)
        self._content_keys[photo] = read.content_key
        if read.image:
            self._hold(read.summary.digest, read.image)

    def _hold(self, digest: str, image: Image.Image) -> None:
        """Every encoder reads the photos in one order, so making room for later ones would only lose them all."""
        size = max(4 * image.width * image.height, _LEAST_BYTES)
        if digest not in self._held and self._held_bytes + size <= MOST_HELD_BYTES:
            self._held[digest] = image
            self._held_bytes += size

    def _pixels(self, photo: AnyPhoto) -> Image.Image:
        """They must be those of its digest, or the cache would file one photo's vector under another's."""
        if (held := self._held.get(digest := self.of(photo))) is not None:
            return held
        if source := _encoded(photo):
            image = images.read_image(content := source.content(), source.place)
            is_the_same = _content_key(content) == self._content_keys[photo]
        else:
            with self._data_set_lock:
                image = photo.draw()
            is_the_same = False
        if not is_the_same and pixel_digest(image) != digest:
            raise DataError(
                f"{source.place if source else photo.name} changed while it was being probed. "
                "Run again once the photos stay as they are."
            )
        self._hold(digest, image)
        return image

    def _stored(self, key: str) -> Array | None:
        with self._store_lock:
            return self._store.get(f"photo {_version()}/{key}") if self._store else None

    @contextmanager
    def _saving(self) -> Iterator[Callable[[Mapping[str, Array]], None]]:
        def save(entries: Mapping[str, Array]) -> None:
            with self._store_lock:
                if self._store and entries:
                    self._store.put({f"photo {_version()}/{key}": array for key, array in entries.items()})

        try:
            yield save
        finally:
            with self._store_lock:
                if self._store:
                    self._store.close()
