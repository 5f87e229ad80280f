"""Drawn objects: one shape, two, or some dots, on a plain canvas. Pillow draws them without anti-aliasing."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from PIL import Image, ImageDraw

from latent_probes.errors import ProbeError

RGB: TypeAlias = tuple[int, int, int]
Colour: TypeAlias = str | RGB

#: The width and height of every drawn scene, in pixels.
SIDE = 224
#: Generated objects stay this far from the edge, which the usual resize to 256 and crop to 224 cuts off.
BORDER = 16
CANVAS: RGB = (245, 245, 245)
OUTLINE: RGB = (40, 40, 40)

#: The study's three colours come first, because strategies shrink toward the front.
COLOURS: dict[str, RGB] = {
    "yellow": (250, 210, 10),
    "blue": (30, 100, 210),
    "red": (210, 40, 40),
    "green": (40, 160, 70),
    "purple": (130, 60, 180),
    "orange": (245, 130, 30),
    "cyan": (40, 190, 205),
    "pink": (240, 120, 180),
}


def _star(points: int, inner: float) -> list[tuple[float, float]]:
    radii = [1.0, inner] * points
    angles = [math.pi * i / points for i in range(2 * points)]
    return [(r * math.sin(a), -r * math.cos(a)) for r, a in zip(radii, angles, strict=True)]


_ARM = 0.4
#: Each polygon's vertices, in a box from -1 to 1.
_POLYGONS: dict[str, list[tuple[float, float]]] = {
    "triangle": [(0, -1), (1, 1), (-1, 1)],
    "diamond": [(0, -1), (1, 0), (0, 1), (-1, 0)],
    "cross": [
        *[(-_ARM, -1), (_ARM, -1), (_ARM, -_ARM), (1, -_ARM), (1, _ARM), (_ARM, _ARM)],
        *[(_ARM, 1), (-_ARM, 1), (-_ARM, _ARM), (-1, _ARM), (-1, -_ARM), (-_ARM, -_ARM)],
    ],
    "star": _star(5, 0.52),
    "hexagon": _star(3, 1.0),
}
SHAPES = ("circle", "square", *_POLYGONS)


def rgb(colour: Colour) -> RGB:
    if not isinstance(colour, str):
        return colour
    if colour not in COLOURS:
        raise ProbeError(f"Unknown colour {colour!r}. Give (r, g, b) or one of {', '.join(COLOURS)}.")
    return COLOURS[colour]


def colour_name(colour: Colour) -> str:
    return colour if isinstance(colour, str) else "#{:02x}{:02x}{:02x}".format(*colour)


@dataclass(frozen=True)
class Shape:
    """One outlined shape, `size` pixels wide, centred on `position`. The defaults are the study's."""

    kind: str = "circle"
    colour: Colour = "yellow"
    size: int = 136
    position: tuple[int, int] = (112, 112)
    background: RGB = CANVAS
    outline: int = 4
    private: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.kind not in SHAPES:
            raise ProbeError(f"Unknown shape {self.kind!r}. Choose from {', '.join(SHAPES)}.")

    @property
    def name(self) -> str:
        size = "" if self.size == Shape.size else f" {self.size} px"
        place = "" if self.position == Shape.position else " at {},{}".format(*self.position)
        return f"{colour_name(self.colour)} {self.kind}{size}{place}"

    def draw(self) -> Image.Image:
        return self.paint(Image.new("RGB", (SIDE, SIDE), self.background), rgb(self.colour), OUTLINE)

    def mask(self) -> Image.Image:
        """White where the object is, outline included."""
        return self.paint(Image.new("L", (SIDE, SIDE)), 255, 255)

    def corners(self) -> list[tuple[float, float]] | None:
        """Its vertices in a box from -1 to 1. None for the circle and the square, which Pillow draws itself."""
        return _POLYGONS.get(self.kind)

    def paint(self, image: Image.Image, fill: RGB | int, line: RGB | int) -> Image.Image:
        pen = ImageDraw.Draw(image)
        (x, y), half = self.position, self.size // 2
        if corners := self.corners():
            pen.polygon([(x + round(u * half), y + round(v * half)) for u, v in corners], fill, line, self.outline)
        else:
            paint = pen.ellipse if self.kind == "circle" else pen.rectangle
            paint((x - half, y - half, x + half, y + half), fill, line, self.outline)
        return image


@dataclass(frozen=True)
class TwoShapes:
    """Two outlined shapes, each with its own kind, colour, place and size."""

    kinds: tuple[str, ...] = ("circle", "square")
    colours: tuple[Colour, ...] = ("yellow", "blue")
    positions: tuple[tuple[int, int], ...] = ((64, 112), (160, 112))
    sizes: tuple[int, ...] = (64, 64)
    background: RGB = CANVAS
    private: ClassVar[bool] = False

    @property
    def shapes(self) -> list[Shape]:
        parts = zip(self.kinds, self.colours, self.sizes, self.positions, strict=True)
        return [Shape(kind, colour, size, position, self.background, 3) for kind, colour, size, position in parts]

    @property
    def name(self) -> str:
        return " and ".join("{} {} at {},{}".format(colour_name(s.colour), s.kind, *s.position) for s in self.shapes)

    def draw(self) -> Image.Image:
        image = Image.new("RGB", (SIDE, SIDE), self.background)
        for shape in self.shapes:
            shape.paint(image, rgb(shape.colour), OUTLINE)
        return image


@dataclass(frozen=True)
class Dots:
    """Outlined discs of one colour, each given as (x, y, radius)."""

    dots: tuple[tuple[int, int, int], ...]
    colour: Colour = "red"
    background: RGB = CANVAS
    outline: int = 3
    private: ClassVar[bool] = False

    @classmethod
    def row(cls, count: int, colour: Colour, *, radius: int = 18, y: int = 112) -> Dots:
        """Evenly spaced dots, as the study lays them out."""
        return cls(tuple((SIDE // (count + 1) * i, y, radius) for i in range(1, count + 1)), colour)

    @property
    def name(self) -> str:
        return f"{len(self.dots)} {colour_name(self.colour)}"

    def draw(self) -> Image.Image:
        image = Image.new("RGB", (SIDE, SIDE), self.background)
        pen = ImageDraw.Draw(image)
        for x, y, r in self.dots:
            pen.ellipse((x - r, y - r, x + r, y + r), rgb(self.colour), OUTLINE, self.outline)
        return image
