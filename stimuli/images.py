"""Reading image files as a viewer shows them."""

from __future__ import annotations

import hashlib
import io
import os
import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from latent_probes.errors import DataError, one_line

#: A file with more pixels is refused from its header.
MAX_PIXELS = 64_000_000
#: A photo with a longer short side is reduced to this, which bounds a batch's memory.
MAX_SHORT_SIDE = 1024
_HEIF = (".heic", ".heif", ".hif")
#: A larger file has its header checked before the rest is read.
_LARGE_FILE = 10**8
#: The filters of `warnings` are the whole process's.
_WARNINGS_LOCK = threading.Lock()


@cache
def _image_suffixes() -> frozenset[str]:
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    return frozenset({".jfif", *_HEIF, *Image.registered_extensions()})


def has_image_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in _image_suffixes()  # noqa: PTH122


def pixel_digest(image: Image.Image) -> str:
    digest = hashlib.sha256(f"{image.mode}{image.size}".encode())
    digest.update(image.tobytes())
    return digest.hexdigest()[:32]


def is_as_viewed(image: Image.Image) -> bool:
    return image.mode == "RGB" and not image.info and image.format is None


def as_viewed(image: Image.Image) -> Image.Image:
    """Upright 8-bit sRGB, with white behind anything transparent."""
    if is_as_viewed(image):
        return image
    profile, source_format = image.info.get("icc_profile"), image.format
    bits = getattr(image, "tag_v2", {}).get(258, (16,))[0]  # TIFF states its depth, which may be 12
    deep_colour = any(tile.args == "RGB;16B" for tile in getattr(image, "tile", []))
    image = ImageOps.exif_transpose(image)
    clear = image.info.get("transparency")
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image, bits, source_format)
    elif isinstance(clear, tuple) and (deep_colour or max(clear) > 255):
        # Pillow keeps the high byte of each sample, but all 16 bits of the transparent colour.
        image.info["transparency"] = tuple(value >> 8 for value in clear)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if profile:
        image = _to_srgb(image, profile)
    if image.mode == "RGB" and alpha is None:  # it is a copy already, and another would cost a fifth of a decode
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
    """The file with only its header read. Any failure inside the block is reported with the file's name."""
    name = name or str(file)
    too_large = f"{name} has over {MAX_PIXELS:,} pixels, the limit. Scale it down or remove it."
    _image_suffixes()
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
    with opened(file, name) as raw:
        image = as_viewed(raw)
    scale = MAX_SHORT_SIDE / min(image.size)
    if scale < 1:
        image = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.LANCZOS)
    return image


class EncodedImage(ABC):
    """An image file's bytes, wherever they are kept. Calling it decodes them."""

    __slots__ = ()

    @property
    @abstractmethod
    def place(self) -> str:
        """What an error calls it."""

    @abstractmethod
    def content(self) -> bytes: ...

    def __call__(self) -> Image.Image:
        return read_image(self.content(), self.place)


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
    #: Draws it in place of `read_image`, from what a run knows of it already.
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
            with opened(self.path) if self.path.stat().st_size > _LARGE_FILE else nullcontext():
                return self.path.read_bytes()
        except OSError as error:
            raise DataError(f"Cannot read {self.path} ({error.strerror}). Restore it, or remove it.") from error

    def draw(self) -> Image.Image:
        return self.reader(self) if self.reader else read_image(self.path)


@dataclass(frozen=True, eq=False, slots=True)
class Picture:
    """An image that has no file of its own: one in memory, or a function that gives it when it is drawn."""

    image: Image.Image | Callable[[], Image.Image]
    name: str = "image"
    private: bool = True

    def draw(self) -> Image.Image:
        return as_viewed(self.image() if callable(self.image) else self.image)
