"""The changes that are made to queries. Each level means the same at any size of image."""

from __future__ import annotations

import io
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from latent_probes.errors import ProbeError, did_you_mean
from latent_probes.stimuli.lettering import width_of, write

#: JPEG's blocks and the grain of noise are sized for this short side. At a large photo's own size, they would be
#: averaged away when the model scales it down.
GRAIN_SIDE = 256
PLAIN_WORD = "SAMPLE"
_LONGEST_WORD = 16


@dataclass(frozen=True)
class Particulars:
    """What a change needs that differs from one query to the next."""

    seed: int = 0
    word: str = PLAIN_WORD


@dataclass(frozen=True)
class ChangeKind:
    alter: Callable[[Image.Image, float, Particulars], Image.Image]
    default: float
    #: A level lies above the first and not above the second. None if there is no level.
    limits: tuple[float, float] | None
    #: How the query looks, with `{}` for the level.
    wording: str
    adjective: str


def _at_grain(size: tuple[int, int]) -> tuple[int, int]:
    scale = min(1, GRAIN_SIDE / min(size))
    return round(size[0] * scale), round(size[1] * scale)


def _blur(image: Image.Image, level: float, _: Particulars) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(level * min(image.size)))


def _jpeg(image: Image.Image, level: float, _: Particulars) -> Image.Image:
    file = io.BytesIO()
    image.resize(_at_grain(image.size), Image.Resampling.LANCZOS).save(file, "JPEG", quality=max(1, round(level)))
    return Image.open(file).convert("RGB").resize(image.size, Image.Resampling.BICUBIC)


def _noise(image: Image.Image, level: float, particulars: Particulars) -> Image.Image:
    width, height = _at_grain(image.size)
    grain = np.random.RandomState(particulars.seed).normal(0, 255 * level, (height, width, 3))  # NumPy's frozen stream
    rows, columns = np.arange(image.height) * height // image.height, np.arange(image.width) * width // image.width
    return Image.fromarray(np.rint(np.asarray(image) + grain[rows][:, columns]).clip(0, 255).astype(np.uint8))


def _grey(image: Image.Image, level: float, _: Particulars) -> Image.Image:
    return ImageEnhance.Color(image).enhance(1 - level)


def _dark(image: Image.Image, level: float, _: Particulars) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(level)


def _crop(image: Image.Image, level: float, _: Particulars) -> Image.Image:
    left, top = image.width * (1 - level) / 2, image.height * (1 - level) / 2
    return image.resize(image.size, Image.Resampling.BICUBIC, (left, top, image.width - left, image.height - top))


def _flip(image: Image.Image, _level: float, _: Particulars) -> Image.Image:
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def _rotate(image: Image.Image, level: float, _: Particulars) -> Image.Image:
    return image.rotate(level, Image.Resampling.BICUBIC, expand=level % 90 == 0, fillcolor=(128, 128, 128))


def _word(image: Image.Image, level: float, particulars: Particulars) -> Image.Image:
    """Black on a white card below the middle, inside the square that most models crop to."""
    side = min(image.size)
    height = max(1, round(level * side))
    while height > 1 and width_of(particulars.word, height) > 0.8 * side:
        height -= 1
    x, y = image.width // 2, image.height // 2 + side // 4
    across, down = width_of(particulars.word, height) // 2 + height // 4, height * 3 // 4
    card = image.copy()
    card.paste((255, 255, 255), (x - across, y - down, x + across, y + down))
    return write(card, particulars.word, (x, y), height, (0, 0, 0))


KINDS = {
    "blur": ChangeKind(_blur, 0.02, (0, 0.5), "blurred by a radius of {} of its short side", "blurred"),
    "jpeg": ChangeKind(_jpeg, 10, (0, 100), "compressed to JPEG quality {}", "compressed"),
    "noise": ChangeKind(_noise, 0.1, (0, 1), "under noise of {} of the range from black to white", "noisy"),
    "grey": ChangeKind(_grey, 1, (0, 1), "with a share of {} of its colour taken out", "grey"),
    "dark": ChangeKind(_dark, 0.25, (0, 0.99), "darkened to {} of its brightness", "dark"),
    "crop": ChangeKind(_crop, 0.6, (0, 0.99), "cropped to the middle {} of each side", "cropped"),
    "flip": ChangeKind(_flip, 1, None, "mirrored left to right", "mirrored"),
    "rotate": ChangeKind(_rotate, 30, (0, 359), "turned anticlockwise by {} degrees", "turned"),
    "word": ChangeKind(_word, 0.12, (0, 0.3), "with a word on it, up to {} of its short side high", "written-on"),
}


@dataclass(frozen=True)
class Change:
    name: str
    level: float

    @property
    def wording(self) -> str:
        return KINDS[self.name].wording.format(f"{self.level:g}")

    @property
    def adjective(self) -> str:
        return KINDS[self.name].adjective

    @property
    def as_option(self) -> str:
        return self.name if self.level == KINDS[self.name].default else f"{self.name}={self.level:g}"

    def apply(self, image: Image.Image, particulars: Particulars) -> Image.Image:
        return KINDS[self.name].alter(image, self.level, particulars)


def parse_changes(texts: Iterable[str]) -> list[Change]:
    """From `all` or `NAME[=LEVEL],...`. A level given beside `all` overrides that change's default."""
    items = [item.strip().lower() for text in texts for item in text.split(",") if item.strip()]
    levels: dict[str, float] = {}
    for item in items:
        if item != "all":
            change = _parse_change(item)
            if levels.setdefault(change.name, change.level) != change.level:
                raise ProbeError(f"--probe-changes gives {change.name} two levels. Keep one for each run.")
    wanted = [name for name in KINDS if name in levels or "all" in items]
    return [Change(name, float(levels.get(name, KINDS[name].default))) for name in wanted]


def _parse_change(item: str) -> Change:
    name, equals, text = (part.strip() for part in item.partition("="))
    if name not in KINDS:
        hint = did_you_mean(name, KINDS)
        raise ProbeError(f"--probe-changes does not know {name!r}.{hint} Give all, or any of {', '.join(KINDS)}.")
    kind = KINDS[name]
    if not equals:
        return Change(name, kind.default)
    if kind.limits is None:
        raise ProbeError(f"--probe-changes {item}: {name} has no level. Give {name} alone.")
    low, high = kind.limits
    if not (re.fullmatch(r"\d*\.?\d+(e-?\d+)?", text) and low < float(text) <= high):
        raise ProbeError(
            f"--probe-changes {item}: the query is {kind.wording.format('LEVEL')}, "
            f"so give a number above {low:g} and up to {high:g}. The default is {kind.default:g}."
        )
    return Change(name, float(text))


def as_word(label: str) -> str:
    """The label as it can be written, or the plain word if it has no Latin letters."""
    unaccented = unicodedata.normalize("NFKD", label.upper()).encode("ascii", "ignore").decode()
    word = " ".join(re.findall("[A-Z0-9]+", unaccented))[:_LONGEST_WORD].strip()
    return word if re.search("[A-Z]{2}", word) else PLAIN_WORD
