"""Outdoor scenes by day and by night."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from PIL import Image, ImageDraw

from latent_probes.errors import ProbeError
from latent_probes.stimuli.sampler import Sampler
from latent_probes.stimuli.scenes import OUTLINE, RGB, SIDE

#: Sky colours as (day, night). The first pair is the study's.
SKIES: tuple[tuple[RGB, RGB], ...] = (
    ((200, 220, 240), (15, 20, 45)),
    ((160, 205, 245), (8, 12, 30)),
    ((222, 226, 230), (26, 26, 38)),
    ((240, 228, 205), (32, 18, 48)),
    ((185, 230, 232), (10, 30, 44)),
)
#: The y at which buildings and trees stand.
_BASE = 196
_LAMP: RGB = (255, 220, 100)


class _Painter:
    """Draws one layout. It makes the same random draws by day and by night, so only the light differs."""

    def __init__(self, image: Image.Image, scene: Landscape) -> None:
        self.pen = ImageDraw.Draw(image)
        self.night = scene.night
        self.is_study_layout = scene.layout == 0
        self.rng = Sampler("landscape", scene.kind, scene.layout)
        self.outline: RGB = (70, 70, 90) if scene.night else OUTLINE

    def lit(self, day: RGB, night: RGB | None = None) -> RGB:
        """The colour in this scene's light. By default the night's is a dark, bluish form of the day's."""
        if not self.night:
            return day
        return night or (day[0] // 5 + 6, day[1] // 5 + 8, day[2] // 5 + 20)

    def ground(self, top: int, day: RGB, night: RGB | None = None) -> None:
        self.pen.rectangle((0, top, SIDE, SIDE), self.lit(day, night))

    def slots(self, fewest: int, most: int) -> list[tuple[int, int]]:
        """Divide the width among a random number of objects, and return the centre and width of each."""
        count = self.rng.integer(fewest, most)
        width = 188 // count
        return [(18 + width * i + width // 2 + self.rng.integer(-3, 3), width) for i in range(count)]

    def city(self) -> None:
        self.ground(198, (170, 170, 175), (22, 22, 32))
        blocks = [(34, 100, 46), (96, 62, 46), (158, 89, 46)]
        if not self.is_study_layout:
            blocks = [(x - w // 2 + 4, self.rng.integer(36, 140), w - 8) for x, w in self.slots(2, 4)]
        for x, top, width in blocks:
            self.pen.rectangle((x, top, x + width, _BASE), self.lit((185, 185, 190), (45, 45, 65)), self.outline, 2)
            if self.night:
                for y in range(top + 10, 186, 16):
                    for left in range(x + 6, x + width - 11, 18):
                        self.pen.rectangle((left, y, left + 9, y + 7), _LAMP)

    def forest(self) -> None:
        self.ground(198, (170, 170, 175), (22, 22, 32))
        trees = [(48, 58, 32), (112, 58, 32), (176, 58, 32)]
        if not self.is_study_layout:
            trees = [(x, self.rng.integer(36, 120), w // 2) for x, w in self.slots(3, 6)]
        for x, top, half in trees:
            corners = [(x, top), (x - half, _BASE), (x + half, _BASE)]
            self.pen.polygon(corners, self.lit((60, 130, 70), (18, 38, 26)), self.outline)

    def mountains(self) -> None:
        for x, width in self.slots(2, 3):
            top, half = self.rng.integer(36, 110), width + self.rng.integer(-10, 10)
            self.pen.polygon([(x, top), (x - half, _BASE), (x + half, _BASE)], self.lit((125, 118, 125)), self.outline)
            snow, snow_half = top + (_BASE - top) // 4, half // 4
            self.pen.polygon([(x, top), (x - snow_half, snow), (x + snow_half, snow)], self.lit((250, 250, 252)))
        self.ground(_BASE - 8, (110, 155, 85))

    def coast(self) -> None:
        horizon = self.rng.integer(105, 145)
        self.ground(horizon, (50, 130, 190))
        self.ground(self.rng.integer(182, 200), (230, 210, 155))
        for x, _ in self.slots(1, 3):
            y, mast = horizon + self.rng.integer(6, 24), self.rng.integer(40, 70)
            hull = [(x - 24, y), (x + 24, y), (x + 14, y + 11), (x - 14, y + 11)]
            self.pen.polygon(hull, self.lit((150, 70, 45)), self.outline)
            self.pen.polygon(
                [(x - 8, y - 2), (x - 8, y - mast), (x + 20, y - 2)], self.lit((252, 252, 250)), self.outline
            )

    def village(self) -> None:
        self.ground(178, (115, 165, 85))
        for x, width in self.slots(2, 3):
            half, eaves = min(width // 2 - 7, 30), self.rng.integer(120, 150)
            self.pen.rectangle((x - half, eaves, x + half, 190), self.lit((238, 222, 190)), self.outline, 2)
            roof = [(x - half - 5, eaves), (x, eaves - self.rng.integer(22, 40)), (x + half + 5, eaves)]
            self.pen.polygon(roof, self.lit((180, 70, 50)), self.outline)
            self.pen.rectangle((x + 3, 166, x + 15, 189), self.lit((110, 70, 40)))
            self.pen.rectangle((x - 17, eaves + 10, x - 5, eaves + 22), self.lit((130, 170, 205), _LAMP))

    def desert(self) -> None:
        for x, width in self.slots(1, 2):
            self.pen.ellipse((x - width, self.rng.integer(125, 155), x + width, 270), self.lit((215, 175, 110)))
        self.ground(180, (232, 198, 132))
        green = self.lit((70, 140, 80))
        for x, _ in self.slots(1, 3):
            top = self.rng.integer(70, 125)
            self.pen.rounded_rectangle((x - 6, top, x + 6, _BASE), 6, green)
            for side in (-1, 1):
                elbow = top + self.rng.integer(30, 50)
                arm = [(x, elbow), (x + 18 * side, elbow), (x + 18 * side, elbow - 22)]
                self.pen.line(arm, green, 8, "curve")


_KINDS: dict[str, Callable[[_Painter], None]] = {
    "city": _Painter.city,
    "forest": _Painter.forest,
    "mountains": _Painter.mountains,
    "coast": _Painter.coast,
    "village": _Painter.village,
    "desert": _Painter.desert,
}
LANDSCAPES = tuple(_KINDS)


@dataclass(frozen=True)
class Landscape:
    """An outdoor scene by day or by night.

    `layout` seeds the arrangement and `sky` indexes `SKIES`. With both at 0, city and forest are the study's scenes.
    """

    kind: str = "city"
    night: bool = False
    layout: int = 0
    sky: int = 0
    private: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.kind not in _KINDS:
            raise ProbeError(f"Unknown landscape {self.kind!r}. Choose from {', '.join(_KINDS)}.")

    @property
    def name(self) -> str:
        return f"{self.kind} {'night' if self.night else 'day'}"

    def draw(self) -> Image.Image:
        image = Image.new("RGB", (SIDE, SIDE), SKIES[self.sky][self.night])
        _KINDS[self.kind](_Painter(image, self))
        return image
