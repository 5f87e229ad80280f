"""Scenes made of photos, for twins: one photo edited, or several on a canvas. Every machine gives the same pixels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from PIL import Image, ImageDraw, ImageOps

from latent_probes.stimuli.scenes import CANVAS, RGB, SIDE, rgb
from latent_probes.stimuli.trials import Stimulus

#: The width of a tile's frame, in pixels.
FRAME = 10


@dataclass(frozen=True)
class Retouched:
    """A photo with one change made to it."""

    photo: Stimulus
    #: Describes the change. It follows the photo's name.
    wording: str
    change: Callable[[Image.Image], Image.Image]
    private: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return f"{self.photo.name} {self.wording}"

    def draw(self) -> Image.Image:
        return self.change(self.photo.draw())


@dataclass(frozen=True)
class Tile:
    """A square photo, scaled to `size`, with its centre at `position`."""

    photo: Stimulus
    size: int
    position: tuple[int, int] = (SIDE // 2, SIDE // 2)
    #: Whether to cut it to a disc, so that its outline does not give its rotation away.
    disc: bool = False
    degrees: int = 0
    #: The colour of its frame, if it has one. `size` includes the frame.
    frame: str | None = None

    @property
    def name(self) -> str:
        rotation = f" turned {self.degrees}°" if self.degrees else ""
        frame = f" framed in {self.frame}" if self.frame else ""
        return f"{self.photo.name}{rotation}{frame}"

    def paste_on(self, canvas: Image.Image) -> None:
        side = self.size - 2 * FRAME if self.frame else self.size
        # Interpolated rotation rounds differently across machines, so rotate by nearest pixel at twice the size.
        large = self.photo.draw().resize((2 * side, 2 * side), Image.Resampling.BICUBIC)
        tile = large.rotate(self.degrees, Image.Resampling.NEAREST).reduce(2)
        if self.frame:
            tile = ImageOps.expand(tile, FRAME, rgb(self.frame))
        mask = Image.new("L", tile.size, 0 if self.disc else 255)
        ImageDraw.Draw(mask).ellipse((1, 1, self.size - 2, self.size - 2), 255)
        canvas.paste(tile, (self.position[0] - self.size // 2, self.position[1] - self.size // 2), mask)


@dataclass(frozen=True)
class Collage:
    """Tiles on a plain canvas."""

    tiles: tuple[Tile, ...]
    background: RGB = CANVAS
    private: ClassVar[bool] = True

    @property
    def name(self) -> str:
        names = list(dict.fromkeys(tile.name for tile in self.tiles))
        return f"{len(self.tiles)} of {names[0]}" if len(names) < len(self.tiles) else " and ".join(names)

    def draw(self) -> Image.Image:
        canvas = Image.new("RGB", (SIDE, SIDE), self.background)
        for tile in self.tiles:
            tile.paste_on(canvas)
        return canvas
