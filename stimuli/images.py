"""Images as encoders get them: decoded as a viewer shows them, hashed once, and drawn only when needed."""

from __future__ import annotations

import hashlib
import io
import os
import struct
import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from latent_probes.common.parallel import parallel_map
from latent_probes.errors import DataError, one_line

#: A file with more pixels than this is refused before it is decoded.
MAX_PIXELS = 64_000_000
#: A photo with a longer short side is reduced to this, which bounds a batch's memory.
MAX_SHORT_SIDE = 1024
_HEIF = (".heic", ".heif", ".hif")
#: A larger file has its header checked before the rest is read.
_LARGE_FILE = 10**8
#: `warnings.catch_warnings` changes global state, and photos are opened in several threads.
_WARNINGS_LOCK = threading.Lock()


@cache
def image_suffixes() -> frozenset[str]:
    """The suffixes of image files. The first call registers the HEIC plugin, if it is installed."""
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    return frozenset({".jfif", *_HEIF, *Image.registered_extensions()})


def has_image_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in image_suffixes()  # noqa: PTH122


def pixel_digest(image: Image.Image) -> str:
    digest = hashlib.sha256(f"{image.mode}{image.size}".encode())
    digest.update(image.tobytes())
    return digest.hexdigest()[:32]


def is_as_viewed(image: Image.Image) -> bool:
    """Whether it is plain RGB, with no metadata left that `as_viewed` would have to apply."""
    return image.mode == "RGB" and not image.info and image.format is None


def as_viewed(image: Image.Image) -> Image.Image:
    """The image as a viewer shows it: upright 8-bit sRGB, with white behind anything transparent."""
    if is_as_viewed(image):
        return image
    profile, source_format = image.info.get("icc_profile"), image.format
    bits = getattr(image, "tag_v2", {}).get(258, (16,))[0]  # TIFF states its depth, which may be 12
    deep_colour = any(tile.args == "RGB;16B" for tile in getattr(image, "tile", []))
    image = ImageOps.exif_transpose(image)
    transparent_colour = image.info.get("transparency")
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image, bits, source_format)
    elif isinstance(transparent_colour, tuple) and (deep_colour or max(transparent_colour) > 255):
        # Pillow keeps the high byte of each sample, but all 16 bits of the transparent colour.
        image.info["transparency"] = tuple(value >> 8 for value in transparent_colour)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if profile:
        image = _to_srgb(image, profile)
    if image.mode == "RGB" and alpha is None:  # exif_transpose made a copy; a second would add 20% to the decode
        image.info = {}
        return image
    viewed = Image.new("RGB", image.size, "white")
    viewed.paste(image.convert("RGB"), mask=alpha)
    return viewed


def _to_eight_bits(image: Image.Image, bits: int, source_format: str | None) -> Image.Image:
    """Scale by the bit depth, never by the image's own range, which would erase its exposure."""
    values = np.asarray(image, dtype=np.float64)
    white = 1 if image.mode == "F" else 2 ** min(bits, 16) - 1
    if not (values.min() >= 0 and values.max() <= white):
        raise DataError(
            f"its {source_format or image.mode} values run from {values.min():g} to {values.max():g}, "
            f"outside 0 to {white}, so there is no one way to show it"
        )
    grey = Image.fromarray(np.rint(values * 255 / white).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    from PIL import ImageCms

    try:
        srgb = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")  # type: ignore[arg-type]
    except ImageCms.PyCMSError:  # viewers ignore a profile that is broken or does not fit
        converted = None
    return converted or image.convert("RGB")


@contextmanager
def opened(file: Path | bytes, name: str = "") -> Iterator[Image.Image]:
    """Open a file without decoding it. Any failure inside the block becomes a `DataError` that names the file."""
    name = name or str(file)
    too_large = f"{name} has over {MAX_PIXELS:,} pixels, the limit. Scale it down or remove it."
    image_suffixes()
    try:
        with _WARNINGS_LOCK, warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(io.BytesIO(file) if isinstance(file, bytes) else file)
        with image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise DataError(too_large) from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, DataError) as error:
        if name.lower().endswith(_HEIF) and ".heic" not in Image.registered_extensions():
            raise DataError(
                f"{name} is a HEIC photo, which needs the heic extra. Run: pip install pillow-heif"
            ) from error
        cause = str(error) if isinstance(error, DataError) else one_line(error)
        if isinstance(error, UnidentifiedImageError):
            cause = "it is damaged, or in an unknown format"
        raise DataError(
            f"{name} cannot be read as an image ({cause}). Convert it to PNG or JPEG, or remove it."
        ) from error


def read_image(file: Path | bytes, name: str = "") -> Image.Image:
    """Decode a file as a viewer shows it, reduced to `MAX_SHORT_SIDE`. Errors call it `name`."""
    with opened(file, name) as raw:
        image = as_viewed(raw)
    scale = MAX_SHORT_SIDE / min(image.size)
    if scale < 1:
        image = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.LANCZOS)
    return image


@dataclass(frozen=True)
class ImageHeader:
    """What an image's file says about itself. An image that comes from no file has at most a size."""

    #: Pillow's name for it, such as JPEG.
    format: str | None = None
    #: The width and height in the file, before a large photo is reduced or a JPEG is turned upright.
    size: tuple[int, int] | None = None
    #: A JPEG's quantisation tables, by their number. Each has 64 values.
    quantisation: Mapping[int, Sequence[int]] = field(default_factory=dict)
    #: EXIF tags by name, such as Model and ExposureTime, but never the GPS position. Many others are private too.
    exif: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, image: Image.Image) -> ImageHeader:
        tags: dict[int, Any] = {}
        with suppress(OSError, ValueError, TypeError, SyntaxError, struct.error):  # viewers ignore broken EXIF
            # The base class's method, since PNG's own decodes the pixels to look for EXIF behind them.
            exif = Image.Image.getexif(image)
            tags.update(exif)
            tags.update(exif.get_ifd(ExifTags.IFD.Exif))
        pointers = (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo, ExifTags.IFD.Interop)
        named = {
            ExifTags.TAGS[tag]: value for tag, value in tags.items() if tag in ExifTags.TAGS and tag not in pointers
        }
        return cls(image.format, image.size, getattr(image, "quantization", {}), named)


def read_header(file: Path | bytes, name: str = "") -> ImageHeader:
    with opened(file, name) as image:
        return ImageHeader.of(image)


class EncodedImage(ABC):
    """An image file's bytes, wherever they are kept. Calling it decodes them."""

    __slots__ = ()

    @property
    @abstractmethod
    def place(self) -> str:
        """Its name in error messages."""

    @abstractmethod
    def content(self) -> bytes: ...

    def __call__(self) -> Image.Image:
        return read_image(self.content(), self.place)

    def header(self) -> ImageHeader:
        return read_header(self.content(), self.place)


@dataclass(frozen=True, eq=False, slots=True)
class ImageBytes(EncodedImage):
    data: bytes
    where: str

    @property
    def place(self) -> str:
        return self.where

    def content(self) -> bytes:
        return self.data


@dataclass(frozen=True)
class Photo(EncodedImage):
    """One of the user's image files, read when it is drawn."""

    path: Path
    #: If given, `draw` calls this rather than decoding the file, so that a run can reuse what it has decoded.
    reader: Callable[[Photo], Image.Image] | None = field(default=None, compare=False, repr=False)
    private: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return f"{self.path.parent.name}/{self.path.name}".lstrip("/")

    @property
    def place(self) -> str:
        return str(self.path)

    def content(self) -> bytes:
        try:
            if self.path.stat().st_size > _LARGE_FILE:
                self.header()  # raises if it is no image, or has too many pixels
            return self.path.read_bytes()
        except OSError as error:
            raise DataError(f"Cannot read {self.path} ({error.strerror}). Restore it, or remove it.") from error

    def draw(self) -> Image.Image:
        return self.reader(self) if self.reader else read_image(self.path)

    def header(self) -> ImageHeader:
        return read_header(self.path)


@dataclass(frozen=True, eq=False, slots=True)
class LazyImage:
    """An item of a data set. Calling it lets the data set decode it."""

    decode: Callable[[], Image.Image]
    #: Returns the file that the item is decoded from, or None if that is not known.
    file: Callable[[], Path | bytes | None]

    def __call__(self) -> Image.Image:
        return self.decode()


@dataclass(frozen=True, eq=False, slots=True)
class Picture:
    """An image that has no file of its own: one in memory, or a function that gives it when it is drawn."""

    image: Image.Image | Callable[[], Image.Image]
    name: str = "image"
    private: bool = True

    def draw(self) -> Image.Image:
        return as_viewed(self.image() if callable(self.image) else self.image)

    def header(self) -> ImageHeader:
        if isinstance(self.image, Image.Image):
            return ImageHeader.of(self.image)
        if isinstance(self.image, EncodedImage):
            return self.image.header()
        file = self.image.file() if isinstance(self.image, LazyImage) else None
        return read_header(file, self.name) if file else ImageHeader()


Draw: TypeAlias = Callable[[], Image.Image]


class HashedImage(Image.Image):
    """An RGB image that carries its digest, and calls `draw` only when its pixels are first read.

    The digest holds only while `readonly` is set. Pillow copies the pixels and clears that before any edit in place.
    """

    _draw: Draw | None = None

    def __init__(self, draw: Draw, size: tuple[int, int], digest: str, control: bytes | None = None) -> None:
        super().__init__()
        self._mode, self._size, self._draw = "RGB", size, draw
        self.digest, self.control, self.readonly = digest, control, 1

    @property
    def is_drawn(self) -> bool:
        return self._draw is None

    def load(self) -> Any:
        draw = self._draw
        if draw:
            image = draw()
            image.load()
            self.im, self._draw = image.im, None
        return super().load()


def digest_of(image: Image.Image) -> str:
    """`pixel_digest`, without hashing an image that already carries it."""
    return image.digest if isinstance(image, HashedImage) and image.readonly else pixel_digest(image)


def control_pixels(image: Image.Image) -> bytes:
    """The image averaged down to 32×32, for the pixel control."""
    if isinstance(image, HashedImage) and image.readonly and image.control:
        return image.control
    return image.resize((32, 32), Image.Resampling.BOX).tobytes()


def draw_together(images: Iterable[Image.Image]) -> None:
    """Draw, on all cores, the images whose pixels have not been read yet."""
    parallel_map(HashedImage.load, [image for image in images if isinstance(image, HashedImage) and not image.is_drawn])


def with_digest(image: Image.Image) -> Image.Image:
    """The image as a `HashedImage`. One that `as_viewed` would still change is returned as it is."""
    if (isinstance(image, HashedImage) and image.readonly) or not is_as_viewed(image):
        return image
    hashed = HashedImage(lambda: image, image.size, digest_of(image))
    hashed.load()
    return hashed


class HashedImageCache:
    """Draws and hashes images by key.

    With `remember`, it keeps each key's digest, and a later request gives an image that is drawn only if its pixels are
    read. A key must then always stand for the same pixels.
    """

    def __init__(self, remember: bool = False) -> None:
        self._remember = remember
        self._known: dict[Hashable, tuple[tuple[int, int], str]] = {}

    def get(self, key: Hashable, draw: Draw) -> Image.Image:
        if key in self._known:
            return HashedImage(draw, *self._known[key])
        image = with_digest(draw())
        if self._remember and isinstance(image, HashedImage):
            self._known[key] = image.size, image.digest
        return image
