"""The changes that `--probe-changes` makes to queries. A level means the same at any image size."""

from __future__ import annotations

import io
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from latent_probes.errors import ProbeError, did_you_mean
from latent_probes.stimuli.images import MAX_SHORT_SIDE
from latent_probes.stimuli.lettering import width_of, write

#: JPEG's blocks and the grain of noise are sized for this short side. At a large photo's own size, they would be
#: averaged away when the model scales it down.
GRAIN_SIDE = 256
DEFAULT_WORD = "SAMPLE"
#: Fills whatever a change leaves empty.
_GREY = (128, 128, 128)
_MAX_WORD_LENGTH = 16
#: `QuickBlur` keeps a blur's radius at this many pixels or more.
_MIN_REDUCED_RADIUS = 1.5


@dataclass(frozen=True)
class QueryContext:
    """The inputs of a change that differ between queries: a seed for what is random, and the word to write."""

    seed: int = 0
    word: str = DEFAULT_WORD


@dataclass(frozen=True)
class ChangeKind:
    apply: Callable[[Image.Image, float, QueryContext], Image.Image]
    default: float
    #: The range of levels, as (exclusive low, inclusive high). None if the change takes no level.
    limits: tuple[float, float] | None
    #: Describes the changed query, with `{}` for the level.
    wording: str
    adjective: str
    #: Whether the level is a short side in pixels. A photo that is no larger is left as it is.
    in_pixels: bool = False


def _grain_size(size: tuple[int, int]) -> tuple[int, int]:
    """The size reduced to a short side of at most `GRAIN_SIDE`."""
    scale = min(1, GRAIN_SIDE / min(size))
    return round(size[0] * scale), round(size[1] * scale)


def _blur(image: Image.Image, level: float, _: QueryContext) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(level * min(image.size)))


def _jpeg(image: Image.Image, level: float, _: QueryContext) -> Image.Image:
    file = io.BytesIO()
    image.resize(_grain_size(image.size), Image.Resampling.LANCZOS).save(file, "JPEG", quality=max(1, round(level)))
    return Image.open(file).convert("RGB").resize(image.size, Image.Resampling.BICUBIC)


def _noise(image: Image.Image, level: float, context: QueryContext) -> Image.Image:
    width, height = _grain_size(image.size)
    rng = np.random.RandomState(context.seed)  # its stream is the same in every release of NumPy
    grain = np.rint(rng.normal(0, 255 * level, (height, width, 3))).astype(np.int16)
    rows, columns = np.arange(image.height) * height // image.height, np.arange(image.width) * width // image.width
    noisy = grain.take(columns, axis=1)[rows]
    noisy += np.asarray(image)
    return Image.fromarray(noisy.clip(0, 255, out=noisy).astype(np.uint8))


def _grey(image: Image.Image, level: float, _: QueryContext) -> Image.Image:
    return ImageEnhance.Color(image).enhance(1 - level)


def _dark(image: Image.Image, level: float, _: QueryContext) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(level)


def _crop(image: Image.Image, level: float, _: QueryContext) -> Image.Image:
    left, top = image.width * (1 - level) / 2, image.height * (1 - level) / 2
    return image.resize(image.size, Image.Resampling.BICUBIC, (left, top, image.width - left, image.height - top))


def _flip(image: Image.Image, _level: float, _: QueryContext) -> Image.Image:
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)


def _rotate(image: Image.Image, level: float, _: QueryContext) -> Image.Image:
    return image.rotate(level, Image.Resampling.BICUBIC, expand=level % 90 == 0, fillcolor=_GREY)


def _word(image: Image.Image, level: float, context: QueryContext) -> Image.Image:
    """Write the word in black on a white card below the middle, inside the square that most models crop to."""
    side = min(image.size)
    height = max(1, round(level * side))
    while height > 1 and width_of(context.word, height) > 0.8 * side:
        height -= 1
    x, y = image.width // 2, image.height // 2 + side // 4
    half_width, half_height = width_of(context.word, height) // 2 + height // 4, height * 3 // 4
    card = image.copy()
    card.paste((255, 255, 255), (x - half_width, y - half_height, x + half_width, y + half_height))
    return write(card, context.word, (x, y), height, (0, 0, 0))


def _scaled(size: tuple[int, int], scale: float) -> tuple[int, int]:
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _shrink(image: Image.Image, level: float, _: QueryContext) -> Image.Image:
    """Make a thumbnail. A tiny one is scaled back up, as far as `GRAIN_SIDE`, since not every encoder takes it."""
    if min(image.size) <= level:
        return image
    gap = max(3, GRAIN_SIDE / level)  # a large photo is first averaged down, which is quicker
    thumbnail = image.resize(_scaled(image.size, level / min(image.size)), Image.Resampling.LANCZOS, reducing_gap=gap)
    return thumbnail if level >= GRAIN_SIDE else thumbnail.resize(_grain_size(image.size), Image.Resampling.BICUBIC)


def _cover(image: Image.Image, level: float, context: QueryContext) -> Image.Image:
    """Hide a rectangle of the photo's shape at a seeded place. A larger one hides all that a smaller one does."""
    width, height = _scaled(image.size, level**0.5)
    across, down = np.random.RandomState(context.seed).random_sample(2)
    left, top = round(across * (image.width - width)), round(down * (image.height - height))
    covered = image.copy()
    covered.paste(_GREY, (left, top, left + width, top + height))
    return covered


def _warm(image: Image.Image, level: float, _: QueryContext) -> Image.Image:
    """Take out blue, and half as much green, as a lamp's light does."""
    return image.point([round(value * gain) for gain in (1, 1 - level / 2, 1 - level) for value in range(256)])


def _pad(image: Image.Image, level: float, _: QueryContext) -> Image.Image:
    small = image.resize(_scaled(image.size, level), Image.Resampling.LANCZOS)
    frame = Image.new("RGB", image.size, _GREY)
    frame.paste(small, ((image.width - small.width) // 2, (image.height - small.height) // 2))
    return frame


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
    "shrink": ChangeKind(
        _shrink, 32, (1, MAX_SHORT_SIDE), "shrunk to a short side of at most {} pixels", "shrunken", in_pixels=True
    ),
    "cover": ChangeKind(_cover, 0.25, (0, 0.99), "with a share of {} of it hidden", "partly hidden"),
    "warm": ChangeKind(_warm, 0.5, (0, 1), "under a warm cast that takes out {} of its blue", "warm-tinted"),
    "pad": ChangeKind(_pad, 0.4, (0, 0.99), "scaled to {} of each side in an empty frame", "padded"),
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

    def apply(self, image: Image.Image, context: QueryContext) -> Image.Image:
        return KINDS[self.name].apply(image, self.level, context)

    def alters(self, short_side: int) -> bool:
        """Whether it does anything to a photo of this size."""
        return not KINDS[self.name].in_pixels or short_side > self.level


class QuickBlur(Change):
    """Blur that works on a reduced copy of a large photo, where that loses no detail which the blur would keep.

    It looks the same and costs far less. Only curves use it, since `photos.blur` must keep its exact pixels.
    """

    def apply(self, image: Image.Image, context: QueryContext) -> Image.Image:
        radius = self.level * min(image.size)
        factor = min(int(radius / _MIN_REDUCED_RADIUS), min(image.size) // GRAIN_SIDE)
        if factor < 2:
            return super().apply(image, context)
        # Reducing and enlarging add a variance of a quarter of a reduced pixel.
        blurred = image.reduce(factor).filter(ImageFilter.GaussianBlur(((radius / factor) ** 2 - 0.25) ** 0.5))
        whole = 0, 0, image.width / factor, image.height / factor  # its last row and column may be partial
        return blurred.resize(image.size, Image.Resampling.BILINEAR, whole)


def parse_changes(texts: Iterable[str]) -> list[Change]:
    """Parse `all` or `NAME[=LEVEL],...`. A level given beside `all` overrides that change's default."""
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
    return Change(name, parse_level(name, text, f"--probe-changes {item}", f"The default is {kind.default:g}."))


def parse_level(name: str, text: str, given: str, hint: str) -> float:
    """The level of a change that has one. An error starts with `given`, the user's option, and ends with `hint`."""
    kind = KINDS[name]
    assert kind.limits is not None
    low, high = kind.limits
    if not (re.fullmatch(r"\d*\.?\d+(e-?\d+)?", text) and low < float(text) <= high):
        raise ProbeError(
            f"{given}: the query is {kind.wording.format('LEVEL')}, "
            f"so give a number above {low:g} and up to {high:g}. {hint}"
        )
    return float(text)


def as_word(label: str) -> str:
    """The label in the capitals that `lettering` can write, or `DEFAULT_WORD` if it has no Latin letters."""
    unaccented = unicodedata.normalize("NFKD", label.upper()).encode("ascii", "ignore").decode()
    word = " ".join(re.findall("[A-Z0-9]+", unaccented))[:_MAX_WORD_LENGTH].strip()
    return word if re.search("[A-Z]{2}", word) else DEFAULT_WORD
