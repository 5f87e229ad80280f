"""`Section`, one part of a report, and the blocks that it is made of.

All of it is plain data, and all text is plain text: each renderer escapes it. A block with nothing in it is left out,
so a section need not check for that.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Flag, IntEnum, auto
from typing import Any, TypeAlias

from latent_probes.results.matrix import RowGroup, Tone
from latent_probes.results.schema import Example


class Output(Flag):
    """Where a section or a block is shown."""

    TERMINAL = auto()
    MARKDOWN = auto()
    PAGE = auto()
    #: The terminal with -v, which also shows all that `TERMINAL` does.
    VERBOSE = auto()
    TEXT = TERMINAL | MARKDOWN
    DETAIL = VERBOSE | PAGE
    ALL = TEXT | DETAIL


class Priority(IntEnum):
    """Where a sentence stands in the report's opening. Lower comes first, and any number in between will do.

    The opening has eight lines, so keep a sentence within two. One that finds no room goes under the matrix if it is
    before `FINDINGS`, and otherwise to the page and -v. From `DETAILS` on, it always goes there.
    """

    VERDICT = 10
    STEP_TO_SHIP = 20
    CAUSE = 30
    WARNINGS = 50
    CHANGES = 60
    #: How well the user's photos are searched.
    ANSWER = 64
    #: The scan's costliest finding. It gets its room before all but the verdict and its cause.
    SCAN = 66
    BREAKING_POINT = 67
    PATCHES = 68
    FINDINGS = 70
    DETAILS = 80


class Urgency(IntEnum):
    """Which next step ends the opening: the lowest. The page and -v give the others."""

    REMEDY = 10
    CHECK_INDEX = 20
    #: Following up a finding, as by confirming or fixing it.
    FOLLOW_UP = 30
    USUAL = 40
    OPTIONAL = 50


@dataclass(frozen=True)
class Section:
    """One part of a report."""

    #: Its anchor on the page.
    id: str
    #: Without a title it is a note on the matrix, and the page and the Markdown put it straight under that.
    title: str
    #: Sections are sorted by this. The matrix is 0.
    order: int
    blocks: Sequence[Block] = ()
    _: KW_ONLY
    #: Sentences for the report's opening, by their `Priority`. The first sentence of all is the headline.
    opening: Mapping[int, Sequence[str]] = field(default_factory=dict)
    #: What to do next, by its `Urgency`.
    next_steps: Mapping[int, Command] = field(default_factory=dict)
    #: Blocks that the page shows beside the opening.
    illustration: Sequence[Block] = ()
    #: Where its blocks are shown. The opening is the same everywhere.
    shown_in: Output = Output.ALL

    def blocks_for(self, output: Output) -> list[Block]:
        return visible(self.blocks, output) if self.shown_in & output else []

    @property
    def files(self) -> dict[str, Figure | Table]:
        """Its figures, and its tables that are written as CSV, by their path in the report folder."""
        blocks = walk(visible([*self.illustration, *self.blocks], Output.ALL))
        return {block.file: block for block in blocks if isinstance(block, Figure | Table) and block.file}


@dataclass(frozen=True, kw_only=True)
class Block:
    shown_in: Output = Output.ALL

    @property
    def is_empty(self) -> bool:
        return False


# Text and tables


@dataclass(frozen=True)
class Heading(Block):
    text: str
    #: Follows the text in small print.
    note: str = ""


@dataclass(frozen=True)
class Text(Block):
    """A paragraph."""

    text: str
    #: Whether it is small print.
    quiet: bool = False
    bold: bool = False
    #: An anchor on the page.
    link: str = ""

    @property
    def is_empty(self) -> bool:
        return not self.text


@dataclass(frozen=True)
class Items(Block):
    """A list."""

    lines: Sequence[str]
    quiet: bool = False

    @property
    def is_empty(self) -> bool:
        return not self.lines


@dataclass(frozen=True)
class Command(Block):
    """A shell command to copy. It is never wrapped, and the terminal puts the user's real paths into it."""

    intro: str
    #: Empty for a next step that is only advice.
    line: str
    #: Which encoder each --probe-model names, by how its value starts: "old=", or "" for a bare SPEC. Stored SPECs
    #: have their private parts hidden, and with this the terminal can show the real ones.
    models: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Styled:
    """Text with emphasis, for a table's cell. Only the page shows more than the text and the note."""

    text: str
    #: Follows the text in small print, as an interval does.
    note: str = ""
    bold: bool = False
    #: An anchor on the page.
    link: str = ""
    #: Makes it a coloured badge, like a cell of the matrix.
    tone: Tone | None = None


#: A list is a cell of several lines.
TableCell: TypeAlias = str | int | float | Styled | list[Styled] | None


def cell_lines(cell: TableCell) -> list[Styled]:
    """Any cell as lines of text."""
    if cell is None:
        return []
    if isinstance(cell, list):
        return cell
    if isinstance(cell, Styled):
        return [cell]
    if isinstance(cell, float):
        return [Styled(f"{cell:.2g}" if 0 < abs(cell) < 0.001 else f"{cell:.3f}")]
    return [Styled(str(cell))]


def cell_text(cell: TableCell) -> str:
    return "; ".join(f"{line.text} {line.note}".strip() for line in cell_lines(cell))


@dataclass(frozen=True)
class Table(Block):
    """Without headings, it is a compact list of names and values."""

    headings: Sequence[str]
    rows: Sequence[Sequence[TableCell]]
    title: str = ""
    #: Small print under it.
    note: str = ""
    #: If set, the whole table is also written to the report folder as NAME.csv.
    csv: str = ""
    #: The terminal and the Markdown show only this many rows.
    first_rows: int | None = None
    #: An anchor on the page for each row.
    row_anchors: Sequence[str] = ()

    @property
    def is_empty(self) -> bool:
        return not self.rows

    @property
    def file(self) -> str:
        return f"{file_stem(self.csv)}.csv" if self.csv else ""


# Pictures


@dataclass(frozen=True)
class Picture:
    #: A key of `results.pictures`. Without one, the frame holds the placeholder.
    key: str | None
    title: str = ""
    label: str = ""
    #: None leaves out the frame, as for a caption that is compared with images.
    placeholder: str | None = "not shown"
    #: Marks it as a right or a wrong answer.
    tone: Tone | None = None


@dataclass(frozen=True)
class Strip(Block):
    """A row of pictures. The terminal and the Markdown give only their labels."""

    pictures: Sequence[Picture]
    title: str = ""
    caption: str = ""
    #: Signs between the pictures, such as arrows, which then take the place of their labels.
    joined_by: Sequence[str] = ()

    @property
    def is_empty(self) -> bool:
        return not self.pictures

    @classmethod
    def of(cls, example: Example, title: str = "", shown_in: Output = Output.ALL) -> Strip:
        """The strip of a stored example. An analogy's roles read "A : B :: C : ?"."""
        signs = {"A": " :", "B": " ::", "C": " : ?"} if len(example.panels) > 3 else {}
        pictures = [
            Picture(p.picture, p.role + signs.get(p.role, ""), p.label, None if p.words else "not shown")
            for p in example.panels
        ]
        return cls(pictures, title, example.caption, shown_in=shown_in)


# Figures


@dataclass(frozen=True)
class Figure(Block):
    """A block that is drawn as an image, for the page and for figures/NAME.png."""

    name: str
    caption: str

    @property
    def title(self) -> str:
        """The word that starts its caption: "Curves" for the name "curves-blur"."""
        return self.name.partition("-")[0].capitalize()

    @property
    def file(self) -> str:
        return f"figures/{file_stem(self.name)}.png"


@dataclass(frozen=True)
class Point:
    x: float
    #: None leaves a gap in the line.
    y: float | None
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Crossing:
    """Where a line crosses a threshold of its own, with the interval of that x value."""

    x: float
    y: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Series:
    label: str
    points: Sequence[Point]
    dashed: bool = False
    #: The label of the series whose colour it takes, as a baseline takes its encoder's.
    colour_of: str = ""
    crossing: Crossing | None = None


@dataclass(frozen=True)
class Mark:
    """A marked x value: a dotted line, or a green band."""

    x: float
    label: str
    band: bool = False


@dataclass(frozen=True)
class LinePlot:
    title: str
    series: Sequence[Series]
    x_label: str = ""
    y_label: str = ""
    log_x: bool = False
    #: Names for x values that are not numbers to the reader, such as the steps of a sweep.
    x_names: Mapping[float, str] = field(default_factory=dict)
    marks: Sequence[Mark] = ()
    #: A y value to rule a line at, such as the bar for a pass.
    threshold: float | None = None
    x_descends: bool = False
    #: By default, the y axis fits the points.
    y_range: tuple[float, float] | None = None

    @property
    def ticks(self) -> dict[float, str]:
        """Each x value that has a point, in order, with its name."""
        values = sorted({point.x for series in self.series for point in series.points})
        return {x: self.x_names.get(x, f"{x:g}") for x in values}


@dataclass(frozen=True)
class LinePlots(Figure):
    """Small plots with one legend. The terminal and the Markdown give each as a table."""

    plots: Sequence[LinePlot]
    #: Whether it is one plot with no title, as narrow as a card.
    small: bool = False

    @property
    def is_empty(self) -> bool:
        return not self.plots


@dataclass(frozen=True)
class DotPlot(Figure):
    """Scores from 0 to 1 with their intervals: a row for each name, and a colour for each series."""

    #: By series and then by row: the score, the two ends of its interval, and its bar.
    scores: Mapping[str, Mapping[str, tuple[float, float, float, float]]]


@dataclass(frozen=True)
class StudyFigure(Figure):
    """One of the study's figures, which `study_figures.py` draws by its name."""

    #: Each encoder's label, and the data of its `PlotData`.
    panels: Sequence[tuple[str, dict[str, Any]]]
    #: `results.pictures`, whose keys the data holds.
    pictures: Mapping[str, str] = field(repr=False)


# The matrix, and blocks that hold blocks


@dataclass(frozen=True)
class Matrix(Block):
    #: The label of each encoder's column.
    columns: Mapping[str, str]
    groups: Sequence[RowGroup]
    #: By row: a warning under its question, and on the page a few pictures of one of its trials.
    cautions: Mapping[str, str] = field(default_factory=dict)
    thumbnails: Mapping[str, Sequence[Picture]] = field(default_factory=dict)

    @property
    def is_empty(self) -> bool:
        return not self.groups


@dataclass(frozen=True)
class Container(Block):
    blocks: Sequence[Block]

    @property
    def is_empty(self) -> bool:
        return not self.blocks


@dataclass(frozen=True, kw_only=True)
class Details(Container):
    """Blocks that the page folds away under their title."""

    title: str


@dataclass(frozen=True, kw_only=True)
class Card(Container):
    """Blocks in a frame."""

    title: str
    note: str = ""
    badge: Styled | None = None
    anchor: str = ""


@dataclass(frozen=True, kw_only=True)
class Grid(Container):
    """Cards, side by side as far as the page has room."""

    wide: bool = False


def visible(blocks: Iterable[Block], output: Output) -> list[Block]:
    """The blocks that this output shows, at any depth, without the empty ones."""
    shown = [block for block in blocks if block.shown_in & output]
    shown = [replace(b, blocks=visible(b.blocks, output)) if isinstance(b, Container) else b for b in shown]
    return [block for block in shown if not block.is_empty]


def walk(blocks: Iterable[Block]) -> Iterator[Block]:
    """Each block, followed by those that it holds."""
    for block in blocks:
        yield block
        if isinstance(block, Container):
            yield from walk(block.blocks)


def notes_first(sections: Iterable[Section]) -> list[Section]:
    """The order for an output with headings, where a section without one must follow the matrix."""
    return sorted(sections, key=lambda section: (section.order > 0, bool(section.title)))


def file_stem(name: str) -> str:
    """A name that is safe on any file system. One that had to change gets a digest, so that two never collide."""
    stem = re.sub(r"[^a-z0-9._-]+", "-", name.lower()).strip(".-")[:60]
    if stem == name:
        return stem
    return f"{stem or 'file'}-{hashlib.sha256(ascii(name).encode()).hexdigest()[:6]}"
