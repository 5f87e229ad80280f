"""Thumbnails, stored once each under a digest of their pixels."""

from __future__ import annotations

import base64
import io

from PIL import Image

from latent_probes.stimuli.images import pixel_digest

_SIDE = 128


def add_picture(pictures: dict[str, str], image: Image.Image) -> str:
    key = pixel_digest(image)[:16]
    if key not in pictures:
        small, file = image.copy(), io.BytesIO()
        small.thumbnail((_SIDE, _SIDE), Image.Resampling.BOX)
        small.save(file, "PNG")
        pictures[key] = base64.b64encode(file.getvalue()).decode()
    return key


def open_picture(pictures: dict[str, str], key: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(pictures[key])), formats=["PNG"]).convert("RGB")
