"""The study's own stimuli (Levonyan, 2026), as measured from its figures."""

from __future__ import annotations

from dataclasses import dataclass

from PIL import Image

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

#: Four unrelated images. They show whether an encoder has collapsed, and how far its vectors have drifted.
ANCHORS: tuple[Stimulus, ...] = (YELLOW_CIRCLE, Dots.row(3, "blue"), Landscape("city", True), Landscape("forest"))

QUADRANTS = ("top left", "top right", "bottom left", "bottom right")


def enlarged(photo: Image.Image) -> Image.Image:
    return photo.resize((SIDE, SIDE), Image.Resampling.BICUBIC)


def in_quadrants(photo: Image.Image) -> list[Image.Image]:
    """The photo in each of `QUADRANTS`. The study enlarges it first and then halves it, which matters."""
    half = SIDE // 2
    tile = enlarged(photo).resize((half, half), Image.Resampling.BICUBIC)
    images = [Image.new("RGB", (SIDE, SIDE), (215, 215, 215)) for _ in QUADRANTS]
    for image, corner in zip(images, [(0, 0), (half, 0), (0, half), (half, half)], strict=True):
        image.paste(tile, corner)
    return images
