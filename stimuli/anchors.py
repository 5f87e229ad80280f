"""Anchors that show what square, flat drawings hide: a crop, a filter, the order of the channels.

They are made by whole-number arithmetic, so every release of Pillow and NumPy gives the same pixels.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
from PIL import Image

from latent_probes.numerics.distances import Array

_COLOURS = np.array(
    [(214, 48, 30), (244, 160, 24), (250, 222, 60), (70, 150, 40), (120, 66, 28), (236, 120, 110), (30, 70, 170)]
)


def _scrambled(*numbers: Array | int) -> Array:
    """From 0 to 255 for each place, with no pattern to it."""
    mixed: Array = np.array(17, np.int64)
    for number in numbers:
        mixed = (mixed * 40_503 + number + 1) % 65_521
        mixed = (mixed * mixed + 7 * mixed) % 65_521
    return np.asarray(mixed % 256)


@cache
def _still_life(width: int, height: int, seed: int) -> Array:
    """Lit and patterned balls, out to the edges, on a grained board."""
    y, x = np.indices((height, width), dtype=np.int64)
    grain = _scrambled(x // 24, y // 2, seed) // 6 + _scrambled(x, y) // 12
    pixels = np.array([150, 104, 56]) + (grain + 50 * y // height - 40)[..., None]
    for ball in range(14):
        across, down, size, colour = (int(_scrambled(seed, ball, part)) for part in range(4))
        dx, dy, radius = x - across * width // 255, y - down * height // 255, 36 + size // 4
        inside = dx * dx + dy * dy < radius * radius
        dx, dy = dx[inside], dy[inside]
        light = 256 - 60 * ((dx + radius // 3) ** 2 + (dy + radius // 3) ** 2) // (radius * radius)
        marks = [(dx + dy) // 3 % 2, _scrambled(dx // 2, dy // 2) // 200, (dx // 2 + dy // 2) % 2, 0 * dx][ball % 4]
        pixels[inside] = _COLOURS[colour % len(_COLOURS)] * (light - 70 * marks)[:, None] // 256
    return pixels.clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class StillLife:
    name: str
    width: int
    height: int
    seed: int
    #: Whether red and blue change places.
    swapped: bool = False
    #: Whether it keeps to values from 128 to 160, which stay in range when one normalisation is traded for another.
    pale: bool = False
    private: ClassVar[bool] = False

    def draw(self) -> Image.Image:
        pixels = _still_life(self.width, self.height, self.seed)
        pixels = 128 + pixels // 8 if self.pale else pixels
        return Image.fromarray(pixels[..., ::-1] if self.swapped else pixels)


#: Results store their vectors after those of the study's four `ANCHORS`, by place. So add to the end, and change none.
SHAPED_ANCHORS = (
    StillLife("wide", 720, 480, 1),
    StillLife("wide, with red and blue swapped", 720, 480, 1, swapped=True),
    StillLife("tall", 400, 800, 2),
    StillLife("pale", 600, 400, 3, pale=True),
)
