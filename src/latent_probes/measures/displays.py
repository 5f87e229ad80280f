"""What a measure can return beside its figures. The report shows these, and the gate ignores them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from PIL import Image

from latent_probes.numerics.breaking_point import CurveOutcome


@dataclass(frozen=True)
class Table:
    """Rows of text and numbers, with one cell for each heading."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str | float | None]]
    note: str = ""


@dataclass(frozen=True)
class Curve:
    """A value from 0 to 1 at each of several levels. A measure returns at most one."""

    levels: Sequence[float]
    values: Sequence[float]
    _: KW_ONLY
    #: The 95% interval of each value.
    intervals: Sequence[tuple[float, float]] = ()
    #: The names of the two axes.
    level_label: str = ""
    value_label: str = ""
    #: For a curve with a breaking point, whose levels run from mild to harsh: the value with nothing changed, and
    #: whether it "breaks", "never-breaks", is "broken-at-first" or starts "near-chance".
    clean: float | None = None
    outcome: CurveOutcome | None = None
    #: The level at which it breaks, and its 95% interval.
    breaking_point: float | None = None
    interval: tuple[float, float] | None = None
    #: What follows a level, such as "px", and the outcome in a sentence.
    unit: str = ""
    summary: str = ""


@dataclass(frozen=True)
class Tile:
    """One picture of a strip, under the heading `role`."""

    role: str
    #: What the picture is. It is published, so it must not name the user's file.
    label: str = ""
    #: Makes the picture. Without it, the label is all that is shown.
    draw: Callable[[], Image.Image] | None = None
    _: KW_ONLY
    #: A private picture is shown only under `--probe-show-photos`, and then with `private_label` if there is one.
    private: bool = True
    private_label: str = ""
    #: Makes a picture to show in place of a private one that may not be shown.
    public_draw: Callable[[], Image.Image] | None = None


@dataclass(frozen=True)
class Strip:
    """A captioned row of pictures."""

    caption: str
    tiles: Sequence[Tile]


Display: TypeAlias = Table | Curve | Strip
