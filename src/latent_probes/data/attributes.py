"""What is measured of every photo, from its pixels and its header, for the scan and for `--probe-by`."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from latent_probes.data.tables import heading_key
from latent_probes.stimuli.images import ImageHeader

#: Contrast and sharpness are measured at this short side, which is about what an encoder sees.
_MEASURED_SIDE = 224
#: The luminance table in Annex K of the JPEG standard, which libjpeg scales by the quality.
_STANDARD_TABLE = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
)
_SCALES = [5000 // quality if quality < 50 else 200 - 2 * quality for quality in range(1, 101)]
#: The sum of libjpeg's luminance table at each quality from 1 to 100.
_TABLE_SUMS = np.array([((_STANDARD_TABLE * scale + 50) // 100).clip(1, 255).sum() for scale in _SCALES])
MAX_CAMERA_LENGTH = 48
NO_CAMERA, NOT_JPEG = "unknown", "not JPEG"

#: The edges of the bins of `--probe-by`. They are fixed, so that a photo's bin never depends on the other photos.
#: Baselines hold the bins' names, so a change here, or in how an attribute is measured, makes them incomparable.
_BIN_EDGES: dict[str, Sequence[float]] = {
    "jpeg_quality": (20, 40, 60, 80, 90),
    "aspect": (0.6, 0.9, 1.1, 1.4, 1.7),
    "resolution": (32, 64, 128, 256, 512, 1024, 2048),
    "brightness": (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9),
    "sharpness": (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2),
    "contrast": (0.05, 0.1, 0.2, 0.4, 0.6, 0.8),
    "warmth": (-0.4, -0.2, -0.05, 0.05, 0.2, 0.4),
    "saturation": (0.05, 0.2, 0.4, 0.6, 0.8),
}


class Attributes(NamedTuple):
    """Causes come before their usual effects, since the scan names the first of two that fit equally well."""

    #: EXIF's Model, which is the only EXIF text that is kept.
    camera: str
    #: The libjpeg quality that is nearest to the file's own. NaN if it is not a JPEG.
    jpeg_quality: float
    #: Width over height, and the short side in pixels.
    aspect: float
    resolution: float
    #: The mean of the luma, from 0 to 1.
    brightness: float
    #: The deviation of the luma's Laplacian over that of the luma, which neither exposure nor contrast changes.
    sharpness: float
    #: The deviation of the luma over its mean, which exposure does not change.
    contrast: float
    #: (R − B) / (R + B), and the mean of max − min of the channels over the mean of max.
    warmth: float
    saturation: float

    @classmethod
    def of(cls, image: Image.Image, colours: bytes, header: ImageHeader) -> Attributes:
        """`image` is the photo as viewed, and `colours` its RGB bytes at a small size."""
        grey, scale = image.convert("L"), _MEASURED_SIDE / min(image.size)
        if scale < 1:
            grey = grey.resize((round(grey.width * scale), round(grey.height * scale)), Image.Resampling.BOX)
        luma = np.asarray(grey, np.int16)
        laplacian = 4 * luma[1:-1, 1:-1] - luma[2:, 1:-1] - luma[:-2, 1:-1] - luma[1:-1, 2:] - luma[1:-1, :-2]
        mean, deviation = luma.mean(), luma.std()
        channels = np.frombuffer(colours, np.uint8).reshape(-1, 3).T.copy()
        (red, _, blue), highest, lowest = channels.mean(axis=1), channels.max(axis=0), channels.min(axis=0)
        numbers = {
            "jpeg_quality": _jpeg_quality(header),
            "aspect": image.width / image.height,
            "resolution": min(header.size or image.size),
            "brightness": mean / 255,
            "sharpness": laplacian.std() / max(deviation, 1) if laplacian.size else 0,
            "contrast": deviation / max(mean, 1),
            "warmth": (red - blue) / max(red + blue, 1),
            "saturation": (highest - lowest).mean() / max(highest.mean(), 1),
        }
        return cls(_camera(header), **{name: round(float(number), 3) for name, number in numbers.items()})

    def bin(self, name: str) -> str:
        """The name of the photo's subgroup under `--probe-by NAME`."""
        value = getattr(self, name)
        if name not in _BIN_EDGES:
            return str(value)
        if math.isnan(value):
            return NOT_JPEG
        edges = _BIN_EDGES[name]
        above = bisect_right(edges, value)
        if above == 0:
            return f"under {edges[0]:g}"
        return f"{edges[-1]:g} or more" if above == len(edges) else f"{edges[above - 1]:g} to {edges[above]:g}"


_BY_HEADING_KEY = {heading_key(name): name for name in Attributes._fields}


def attribute_named(heading: str) -> str | None:
    """The attribute that a heading or a value of `--probe-by` spells, if any."""
    return _BY_HEADING_KEY.get(heading_key(heading))


def _jpeg_quality(header: ImageHeader) -> float:
    if 0 not in header.quantisation:
        return math.nan
    return float(1 + np.abs(_TABLE_SUMS - sum(header.quantisation[0])).argmin())


def _camera(header: ImageHeader) -> str:
    """Cameras pad the model with NULs, behind which other text may lie."""
    model = header.exif.get("Model")
    words = model.partition("\0")[0].split() if isinstance(model, str) else []
    return "".join(filter(str.isprintable, " ".join(words)))[:MAX_CAMERA_LENGTH] or NO_CAMERA
