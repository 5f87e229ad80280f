"""The report as plain text, wrapped to the terminal's width and with no colour."""

from __future__ import annotations

import os
import shlex
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

from latent_probes.encoders.redaction import MASK, without_home
from latent_probes.reports.plain_blocks import plain_blocks
from latent_probes.reports.section import (
    Block,
    Command,
    Heading,
    Items,
    Matrix,
    Output,
    Section,
    Table,
    cell_lines,
    cell_text,
)
from latent_probes.reports.sections import all_sections
from latent_probes.reports.sections import head_to_head as ranking
from latent_probes.reports.sections.notes import doubts
from latent_probes.reports.sections.twins import cautions
from latent_probes.reports.summary import COLUMNS, Summary, opening
from latent_probes.results.matrix import Cell, RowGroup, probe_group
from latent_probes.results.publishing import with_model
from latent_probes.results.results import Results

#: A cell is not wrapped to less than the first, which holds an interval.
_NARROWEST_CELL, _WIDEST_ID = 12, 30
#: The spaces between two columns.
_GUTTER = 2
#: The page, the Markdown and -v have the rest.
_MOST_REASONS = 5


@dataclass(frozen=True)
class Paths:
    """The user's real paths and SPECs. Only the terminal shows them, since reports are published."""

    results: Path | None = None
    baseline: Path | None = None
    #: By the flag that gives it.
    data: Mapping[str, Path] = field(default_factory=dict)
    #: By the encoder's name.
    specs: Mapping[str, str] = field(default_factory=dict)

    def fill_in(self, text: str) -> str:
        """Replace the placeholders RESULTS, BASELINE and PATH in a command."""
        if self.results:
            baseline = _quoted(self.baseline) if self.baseline else "BASELINE"
            text = text.replace("accept RESULTS BASELINE", f"accept {_quoted(self.results)} {baseline}")
            text = text.replace("rank RESULTS", f"rank {_quoted(self.results)}")
        for flag, path in self.data.items():
            for stored in ("PATH", without_home(str(path))):
                text = text.replace(f" {shlex.quote(f'{flag}={stored}')} ", f" {shlex.quote(flag)}={_quoted(path)} ")
        return text

    def command_line(self, command: Command) -> str:
        def real_model(stored: str) -> str:
            for start, encoder in command.models.items():
                if stored.startswith(start) and encoder in self.specs:
                    return start + self.specs[encoder]
            return stored

        return self.fill_in(with_model(command.line, real_model) if command.models else command.line)


def _quoted(path: Path) -> str:
    return shlex.quote(os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path))


def render(
    results: Results,
    width: int = 80,
    paths: Paths | None = None,
    *,
    verbose: bool = False,
    printed: Collection[str] = (),
    saved: Sequence[str] = (),
) -> list[str]:
    """The lines that end a run.

    `printed` are the notes on the photos that the run began with, and `saved` the lines that say where its files are.
    """
    if repeated := [note for note in results.data_notes if note in printed]:
        notes = [note for note in results.data_notes if note not in printed]
        if doubts(repeated):
            notes.append("Check the notes on how your photos were read, at the top of this output.")
        results = results.model_copy(update={"data_notes": notes})
    sections = all_sections(results)
    return _report(opening(results, sections), sections, [], width, paths or Paths(), verbose, saved)


def changes(results: Results, width: int, paths: Paths, *, verbose: bool = False) -> list[str]:
    """The output of `compare`: a report whose matrix gives how each figure moved."""
    sections = all_sections(results)
    columns = {name: results.label(name) for name in results.encoders}
    matrix = Matrix(columns, [RowGroup("Changes", probe_group(results).rows)], cautions(results))
    shown = [section for section in sections if section.id in ("changes", "notes", "parity")]
    return _report(opening(results, sections), shown, _matrix(matrix, width, _change_text), width, paths, verbose, ())


def head_to_head(results: Results, width: int) -> list[str]:
    """The output of `rank`: which encoder to choose, and every lead on every probe."""
    advice = ranking.advice(results) or ["No two encoders share a probe, other than controls, so none can be ranked."]
    lines = [*wrapped(advice, width), ""]
    for standing in ranking.standings(results):
        lines += wrapped([standing.probe], width) + _indented(ranking.standing_lines(results, standing), width)
    return [*lines, "", *wrapped([ranking.METHOD], width)]


def wrapped(lines: Iterable[str], width: int) -> list[str]:
    """Wrap each line with a hanging indent. No word is broken."""
    wrapper = textwrap.TextWrapper(width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    return [part for line in lines for part in wrapper.wrap(_printable(line))]


def _printable(text: str) -> str:
    """Control characters become spaces, so that a name cannot move the cursor or set a colour."""
    return "".join(character if character.isprintable() else " " for character in text)


def _indented(lines: Iterable[str], width: int) -> list[str]:
    return [f"  {line}" for line in wrapped(lines, width - 2)]


def _section(section: Section, width: int, paths: Paths, verbose: bool) -> list[str]:
    """With -v there are enough sections to need their titles."""
    blocks = section.blocks_for(Output.TERMINAL | Output.VERBOSE if verbose else Output.TERMINAL)
    if verbose and blocks and section.title and section.order:
        blocks.insert(0, Heading(section.title))
    return _blocks(blocks, width, paths)


def _report(
    summary: Summary,
    sections: Sequence[Section],
    matrix: list[str],
    width: int,
    paths: Paths,
    verbose: bool,
    saved: Sequence[str],
) -> list[str]:
    """The opening, the matrix and the other sections, what the opening had no room for, and last the verdict."""
    screen = summary.first_screen(lambda sentences: _opening(summary, sentences, COLUMNS, paths))
    parts = [_opening(summary, screen.above_matrix, width, paths), matrix]
    parts += [_section(section, width, paths, verbose) for section in sections]
    if verbose:
        parts.append(wrapped(screen.details, width) + _blocks(summary.other_steps, width, paths))
    reasons = summary.reasons[: None if verbose else _MOST_REASONS]
    if left_out := len(summary.reasons) - len(reasons):
        reasons.append(f"The report and -v give {left_out} more {'reason' if left_out == 1 else 'reasons'}.")
    parts.append(wrapped(screen.below_matrix + summary.notes + reasons, width))
    parts.append([*([] if verbose else ["Add -v for the details."]), *saved, *wrapped(summary.closing, width)])
    return _spaced(parts)


def _spaced(parts: Iterable[list[str]]) -> list[str]:
    """The lines of all the parts, with one blank line between two parts."""
    texts = ["\n".join(part).strip("\n") for part in parts]
    return "\n\n".join(filter(None, texts)).split("\n")


def _opening(summary: Summary, sentences: list[str], width: int, paths: Paths) -> list[str]:
    next_step = _command(summary.next_step, width, paths) if summary.next_step else []
    return wrapped(summary.paragraphs(sentences), width) + next_step


def _blocks(blocks: Iterable[Block], width: int, paths: Paths) -> list[str]:
    lines = []
    for block in plain_blocks(blocks):
        if isinstance(block, Matrix):
            lines += _matrix(block, width, _cell_text)
        elif isinstance(block, Table):
            lines += _table(block, width)
        elif isinstance(block, Command):
            lines += _command(block, width, paths)
        elif isinstance(block, Items):
            lines += wrapped(block.lines, width)
        elif isinstance(block, Heading):
            lines += ["", *wrapped([f"{block.text} {block.note}"], width)]
        else:
            lines += wrapped([block.text], width)
    return lines


def _command(command: Command, width: int, paths: Paths) -> list[str]:
    intro, line = command.intro, paths.command_line(command)
    if "=PATH" not in line:
        intro = intro.replace(", with your own PATH", "")
    if MASK in line:
        intro = f"{intro.removesuffix(':')}, after filling in each {MASK}:"
    return [*wrapped([intro], width), *([f"  {_printable(line)}"] if line else [])]


# Tables


def _longest_word(texts: Iterable[str]) -> int:
    return max((len(word) for text in texts for word in _printable(text).split()), default=0)


def _row(cells: Sequence[Sequence[str]], widths: Sequence[int]) -> list[str]:
    """The lines of one row of a table. Each cell is a list of texts, which are wrapped to its column's width."""
    columns = []
    for texts, width in zip(cells, widths, strict=True):
        wrapper = textwrap.TextWrapper(max(width, 1), break_long_words=False, break_on_hyphens=False)
        columns.append([line for text in texts for line in wrapper.wrap(_printable(text))])
    return [
        "".join(text.ljust(width + _GUTTER) for text, width in zip(line, widths, strict=True)).rstrip()
        for line in zip_longest(*columns, fillvalue="")
    ]


def _table(table: Table, width: int) -> list[str]:
    """The widest columns are narrowed until it fits, but none to less than its longest word."""
    rows = [
        [[cell_text(line) for line in cell_lines(cell)] or [""] for cell in row]
        for row in [table.headings, *table.rows]
    ]
    columns = [[text for cell in column for text in cell] for column in zip(*rows, strict=True)]
    narrowest = [_longest_word(column) for column in columns]
    widths = [max(least, min(width, max(map(len, column)))) for least, column in zip(narrowest, columns, strict=True)]
    while sum(widths) + _GUTTER * (len(widths) - 1) > width and widths != narrowest:
        widest = max((i for i, least in enumerate(narrowest) if widths[i] > least), key=widths.__getitem__)
        widths[widest] -= 1
    return [line for row in rows for line in _row(row, widths)]


def _cell_text(cell: Cell) -> list[str]:
    return [cell.heading, *cell.small_print]


def _change_text(cell: Cell) -> list[str]:
    """The change, with that of each figure and, on drawings, of the margin."""
    comparison = cell.comparison
    if comparison is None:
        return [cell.heading]
    lines = [
        f"{change.label} {change.new - change.old:+.3f}" for change in comparison.figures if change.kind == "figure"
    ]
    if comparison.margin and not (cell.result and cell.result.on_photos):
        lines.append(f"margin {comparison.margin.new - comparison.margin.old:+.3f}")
    return [cell.heading, *lines]


def _split_columns(widths: dict[str, int], room: int) -> list[dict[str, int]]:
    """The columns, in as many tables as it takes for each to fit."""
    tables: list[dict[str, int]] = [{}]
    used = 0
    for name, width in widths.items():
        if tables[-1] and used + width > room:
            tables.append({})
            used = 0
        tables[-1][name] = width
        used += width + _GUTTER
    return tables


def _matrix(matrix: Matrix, width: int, cell_text: Callable[[Cell], list[str]]) -> list[str]:
    """Each row's id has a column if there is room for that, and otherwise follows the row's question."""
    id_width = min(max(len(row) for group in matrix.groups for row in group.rows), _WIDEST_ID)
    texts = {name: [label] for name, label in matrix.columns.items()}
    for group in matrix.groups:
        for cell in group.cells:
            texts[cell.encoder] += cell_text(cell)
    share = max(_NARROWEST_CELL, (width - id_width) // len(texts) - _GUTTER)
    column_widths = {
        name: max(_longest_word(column), min(share, max(map(len, column)))) for name, column in texts.items()
    }
    if id_width + sum(column_widths.values()) + _GUTTER * len(texts) > width:
        id_width = 0

    lines = []
    for columns in _split_columns(column_widths, width - id_width - _GUTTER):
        widths = [id_width, *columns.values()]
        table_width = min(sum(widths) + _GUTTER * len(columns), width)
        lines += _row([[], *([matrix.columns[name]] for name in columns)], widths)
        for group in matrix.groups:
            rows = {row: cells for row, cells in group.rows.items() if cells.keys() & columns.keys()}
            if rows:
                lines.append(f"{_printable(group.title)} ".ljust(table_width, "-"))
            for row, cells in rows.items():
                id_fits, question = len(row) <= id_width, group.question(row)
                lines += wrapped([question if id_fits else f"{question} ({row})" if question else row], width)
                shown = [cell_text(cells[name]) if name in cells else [] for name in columns]
                lines += _row([[row] if id_fits else [], *shown], widths)
                lines += _indented([matrix.cautions.get(row, "")], width)
        lines.append("")
    return lines
