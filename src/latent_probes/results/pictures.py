"""The thumbnails in `results.pictures`: PNG files in base64, each stored once under a digest of its pixels."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping

from PIL import Image

from latent_probes.stimuli.images import pixel_digest

_LONGEST_SIDE = 128


def add_picture(pictures: dict[str, str], image: Image.Image) -> str:
    """Store a thumbnail of the image, and return its key."""
    key = pixel_digest(image)[:16]
    if key not in pictures:
        small, file = image.copy(), io.BytesIO()
        small.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Image.Resampling.BOX)
        small.save(file, "PNG")
        pictures[key] = base64.b64encode(file.getvalue()).decode()
    return key


def open_picture(pictures: Mapping[str, str], key: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(pictures[key])), formats=["PNG"]).convert("RGB")
