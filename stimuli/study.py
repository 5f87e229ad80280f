"""Fixed images: the study's own stimuli (Levonyan, 2026), as measured from its figures, and the anchors.

Anchors are the images that every encoder embeds, so that two encoders' vectors can be compared without any probe.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
from PIL import Image

from latent_probes.numerics.distances import Array
from latent_probes.stimuli.landscapes import Landscape
from latent_probes.stimuli.scenes import SIDE, Dots, Shape
from latent_probes.stimuli.trials import Stimulus


@dataclass(frozen=True)
class Analogy:
    """A : B :: C : D, in the order of `pool`. Anything after D is a distractor."""

    experiment: str
    pool: tuple[Stimulus, ...]


YELLOW_CIRCLE, BLUE_CIRCLE = Shape("circle", "yellow"), Shape("circle", "blue")
YELLOW_SQUARE, BLUE_SQUARE = Shape("square", "yellow"), Shape("square", "blue")

COLOUR = Analogy("analogy", (YELLOW_CIRCLE, BLUE_CIRCLE, YELLOW_SQUARE, BLUE_SQUARE))
COUNTING = Analogy(
    "counting", tuple(Dots.row(*dots) for dots in [(1, "red"), (3, "red"), (1, "blue"), (3, "blue"), (2, "blue")])
)
LIGHTING = Analogy("lighting", tuple(Landscape(kind, night) for kind in ("city", "forest") for night in (False, True)))

#: Four unrelated images, which show whether an encoder has collapsed and how far its vectors have drifted.
ANCHORS: tuple[Stimulus, ...] = (YELLOW_CIRCLE, Dots.row(3, "blue"), Landscape("city", True), Landscape("forest"))

QUADRANTS = ("top left", "top right", "bottom left", "bottom right")


def enlarged(photo: Image.Image) -> Image.Image:
    return photo.resize((SIDE, SIDE), Image.Resampling.BICUBIC)


def in_quadrants(photo: Image.Image) -> list[Image.Image]:
    """The photo placed in each of `QUADRANTS`. It is enlarged and then halved, as in the study: one resize differs."""
    half = SIDE // 2
    tile = enlarged(photo).resize((half, half), Image.Resampling.BICUBIC)
    images = [Image.new("RGB", (SIDE, SIDE), (215, 215, 215)) for _ in QUADRANTS]
    for image, corner in zip(images, [(0, 0), (half, 0), (0, half), (half, half)], strict=True):
        image.paste(tile, corner)
    return images


_BALL_COLOURS = np.array(
    [(214, 48, 30), (244, 160, 24), (250, 222, 60), (70, 150, 40), (120, 66, 28), (236, 120, 110), (30, 70, 170)]
)


def _hashed(*numbers: Array | int) -> Array:
    """Hash integers, elementwise, to values from 0 to 255."""
    mixed: Array = np.array(17, np.int64)
    for number in numbers:
        mixed = (mixed * 40_503 + number + 1) % 65_521
        mixed = (mixed * mixed + 7 * mixed) % 65_521
    return np.asarray(mixed % 256)


@cache
def _still_life(width: int, height: int, seed: int) -> Array:
    """Shaded, patterned balls on a wooden board. Integer arithmetic gives the same pixels in any NumPy or Pillow."""
    y, x = np.indices((height, width), dtype=np.int64)
    grain = _hashed(x // 24, y // 2, seed) // 6 + _hashed(x, y) // 12
    pixels = np.array([150, 104, 56]) + (grain + 50 * y // height - 40)[..., None]
    for ball in range(14):
        centre_x, centre_y, size, colour = (int(_hashed(seed, ball, part)) for part in range(4))
        dx, dy, radius = x - centre_x * width // 255, y - centre_y * height // 255, 36 + size // 4
        inside = dx * dx + dy * dy < radius * radius
        dx, dy = dx[inside], dy[inside]
        light = 256 - 60 * ((dx + radius // 3) ** 2 + (dy + radius // 3) ** 2) // (radius * radius)
        stripes, checks = (dx + dy) // 3 % 2, (dx // 2 + dy // 2) % 2
        speckles = _hashed(dx // 2, dy // 2) // 200
        pattern = [stripes, speckles, checks, np.zeros_like(dx)][ball % 4]
        pixels[inside] = _BALL_COLOURS[colour % len(_BALL_COLOURS)] * (light - 70 * pattern)[:, None] // 256
    return pixels.clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class StillLife:
    """A photo-like anchor. It reveals what square, flat drawings hide: a crop, a resampling filter, a channel order."""

    name: str
    width: int
    height: int
    seed: int
    #: Whether the red and blue channels are swapped.
    swapped: bool = False
    #: Whether its values lie from 128 to 160, so that they stay in range under another model's normalisation.
    pale: bool = False
    private: ClassVar[bool] = False

    def draw(self) -> Image.Image:
        pixels = _still_life(self.width, self.height, self.seed)
        pixels = 128 + pixels // 8 if self.pale else pixels
        return Image.fromarray(pixels[..., ::-1] if self.swapped else pixels)


#: Results store these vectors by index, after those of `ANCHORS`. So only append to this, and change none.
SHAPED_ANCHORS = (
    StillLife("wide", 720, 480, 1),
    StillLife("wide, with red and blue swapped", 720, 480, 1, swapped=True),
    StillLife("tall", 400, 800, 2),
    StillLife("pale", 600, 400, 3, pale=True),
)
