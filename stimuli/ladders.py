"""The levels at which `--probe-curves` runs each change, from mild to harsh, and the words for them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from latent_probes.errors import ProbeError, did_you_mean
from latent_probes.stimuli.changes import KINDS, Change, QuickBlur, parse_level

MAX_LEVELS = 16
_FLAG = "--probe-curves"


@dataclass(frozen=True)
class Scale:
    """How a change's levels are spaced and spoken of."""

    #: The default ladder. A baseline gates only on the same levels, so changing them breaks users' baselines.
    levels: tuple[float, ...]
    #: What the level is, for a plot's axis.
    label: str
    #: The end of "Search holds until ...", with `{}` for the level.
    wording: str
    #: Follows a level where there is no room for a sentence.
    unit: str = ""
    #: Makes the change from its name and a level.
    make: type[Change] = Change


# fmt: off
SCALES = {
    "blur": Scale((0.005, 0.01, 0.02, 0.04, 0.08), "blur radius, as a share of the short side",
                  "the blur's radius is {} of the short side", make=QuickBlur),
    "jpeg": Scale((50, 25, 12, 6, 3, 1), "JPEG quality", "the JPEG quality is {}"),
    "noise": Scale((0.05, 0.1, 0.2, 0.4, 0.8), "noise, as a share of the range",
                   "the noise is {} of the range from black to white"),
    "grey": Scale((0.12, 0.25, 0.5, 1), "share of colour taken out", "photos lose {} of their colour"),
    "dark": Scale((0.25, 0.12, 0.06, 0.03, 0.015, 0.006), "share of brightness kept",
                  "photos keep {} of their brightness"),
    "crop": Scale((0.8, 0.4, 0.2, 0.1, 0.05), "share of each side kept", "a crop keeps {} of each side"),
    "rotate": Scale((5, 10, 20, 45, 90, 180), "angle in degrees", "photos are turned by {} degrees", "°"),
    "word": Scale((0.04, 0.08, 0.15, 0.3), "letter height, as a share of the short side",
                  "a word's height is up to {} of the short side"),
    "shrink": Scale((128, 64, 32, 16, 8), "short side in pixels", "photos are {} pixels", "px"),
    "cover": Scale((0.05, 0.1, 0.2, 0.4, 0.8), "share of the photo hidden", "{} of the photo is hidden"),
    "warm": Scale((0.12, 0.25, 0.5, 1), "share of blue taken out", "a warm cast takes out {} of the blue"),
    "pad": Scale((0.8, 0.4, 0.2, 0.1, 0.05), "share of each side of the frame filled",
                 "the photo fills {} of each side of its frame"),
}
# fmt: on


@dataclass(frozen=True)
class Ladder:
    """One change at several levels, from mild to harsh."""

    name: str
    levels: tuple[float, ...]

    @property
    def scale(self) -> Scale:
        return SCALES[self.name]

    @property
    def changes(self) -> list[Change]:
        return [self.scale.make(self.name, level) for level in self.levels]

    def in_effect(self, short_side: int) -> Ladder:
        """The levels in effect on a photo of this size. One in pixels is capped at that size."""
        return Ladder(self.name, tuple(one.level if one.alters(short_side) else short_side for one in self.changes))


def parse_ladders(texts: Iterable[str]) -> list[Ladder]:
    """Parse `all`, or names that may each have their own levels: `blur,shrink=96,48,24,dark`."""
    ladders: dict[str, Ladder] = {}
    items = _items(texts)
    for name, levels in items:
        if name == "all" and not levels:
            continue
        ladder = _ladder(name, levels)
        if ladders.setdefault(name, ladder) != ladder:
            raise ProbeError(f"{_FLAG} gives {name} two ladders. Keep one for each run.")
    wants_all = ("all", []) in items
    return [ladders.get(name) or _ladder(name, []) for name in SCALES if wants_all or name in ladders]


def _items(texts: Iterable[str]) -> list[tuple[str, list[str]]]:
    """Each name with the texts of its levels. A part that does not start with a letter is one more level."""
    items: list[tuple[str, list[str]]] = []
    for part in (part.strip().lower() for text in texts for part in text.split(",") if part.strip()):
        if not part[0].isalpha() and items and items[-1][1]:
            items[-1][1].append(part)
        else:
            name, equals, level = (piece.strip() for piece in part.partition("="))
            items.append((name, [level] if equals else []))
    return items


def _ladder(name: str, texts: list[str]) -> Ladder:
    remedy = f"Give all, or any of {', '.join(SCALES)}. Your own levels go as in shrink=96,48,24."
    if name == "all":
        raise ProbeError(f"{_FLAG} all takes no levels, since each change has its own unit. {remedy}")
    if name in KINDS and name not in SCALES:
        raise ProbeError(f"{_FLAG} {name}: {name} has no level, so it has no curve. Give it to --probe-changes.")
    if name not in SCALES:
        raise ProbeError(f"{_FLAG} does not know {name!r}.{did_you_mean(name, SCALES)} {remedy}")

    default = SCALES[name].levels
    example = f"The default is {name}={','.join(f'{level:g}' for level in default)}."
    levels = {parse_level(name, text, f"{_FLAG} {name}={text}", example) for text in texts}
    if texts and not 2 <= len(levels) <= MAX_LEVELS:
        raise ProbeError(f"{_FLAG} {name} needs 2 to {MAX_LEVELS} different levels, not {len(levels)}. {example}")
    lower_is_harsher = default[0] > default[-1]
    return Ladder(name, tuple(sorted(levels or map(float, default), reverse=lower_is_harsher)))
