"""The matrix as plain text. It needs no colour, and wraps its columns to the terminal's width."""

from __future__ import annotations

import os
import shlex
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from latent_probes.encoders.redaction import MASK, without_home
from latent_probes.reports import answer, compression, fix_advice, parity, photos, reindex_advice, twins, wording
from latent_probes.reports.gate_advice import drift_lines, margin_lines, ship_line
from latent_probes.reports.head_to_head import METHOD, lead_lines, level_line, standings, summary
from latent_probes.results.matrix import Cell, Section, sections, topics
from latent_probes.results.model import Results

_CELL, _WIDEST_ROW = 9, 30
#: The report has the rest.
_MOST_REASONS = 12
_MOST_DRIFTS = 5


@dataclass(frozen=True)
class Paths:
    """The user's files. Only the terminal names them, since reports are published."""

    results: Path | None = None
    baseline: Path | None = None
    #: By the flag that gives it.
    data: Mapping[str, Path] = field(default_factory=dict)
    #: By the encoder's name.
    specs: Mapping[str, str] = field(default_factory=dict)

    def put_into(self, text: str) -> str:
        def shown(path: Path) -> str:
            return shlex.quote(os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path))

        if self.results and self.baseline:
            text = text.replace("accept RESULTS BASELINE", f"accept {shown(self.results)} {shown(self.baseline)}")
        for flag, path in self.data.items():
            for stored in ("PATH", without_home(str(path))):
                text = text.replace(f" {shlex.quote(f'{flag}={stored}')} ", f" {shlex.quote(flag)}={shown(path)} ")
        return text


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def wrapped(lines: Iterable[str], width: int) -> list[str]:
    wrapper = textwrap.TextWrapper(width, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
    return [part for line in lines for part in wrapper.wrap(_printable(line))]


def _cell_lines(cell: Cell) -> list[str]:
    return [cell.heading, *cell.small_print]


def _within(texts: Iterable[str], width: int) -> list[str]:
    """No word is broken, so a column must be as wide as its longest."""
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    return [line for text in texts for line in wrapper.wrap(_printable(text))]


def _blocks(sizes: dict[str, int], room: int) -> list[dict[str, int]]:
    """The columns, in as many tables as it takes."""
    blocks: list[dict[str, int]] = [{}]
    for name, size in sizes.items():
        if blocks[-1] and sum(blocks[-1].values()) + size > room + 1:
            blocks.append({})
        blocks[-1][name] = size
    return blocks


def _band(label: str, first: int, cells: dict[str, list[str]], block: dict[str, int]) -> list[str]:
    """One row. An id that is too long for its column gets a line of its own."""
    alone = len(label := _printable(label)) >= first
    columns = [([] if alone else [label], first), *((_within(cells.get(n, []), s - 1), s) for n, s in block.items())]
    height = max(len(column) for column, _ in columns)
    lines = ["".join("".join(c[i : i + 1]).ljust(size) for c, size in columns).rstrip() for i in range(height)]
    return [label] * alone + lines


def _table(
    results: Results, parts: list[Section], width: int, show: Callable[[Cell], list[str]], least: int = _CELL
) -> list[str]:
    first = min(max(len(row) for part in parts for row in part.rows), _WIDEST_ROW) + 2
    sizes = {}
    for name in results.encoders:
        texts = [results.label(name), *(text for p in parts for c in p.cells if c.encoder == name for text in show(c))]
        sizes[name] = max(least, *(len(word) for text in texts for word in _printable(text).split())) + 2
    lines, cautions = list[str](), twins.cautions(results)
    for block in _blocks(sizes, width - first + 1):
        lines += _band("", first, {name: [results.label(name)] for name in block}, block)
        for part in parts:
            if rows := {row: cells for row, cells in part.rows.items() if cells.keys() & block.keys()}:
                lines.append(f"{part.title} ".ljust(min(first + sum(block.values()) - 2, width), "-"))
                for row, cells in rows.items():
                    lines += wrapped([part.question(row)], width)
                    lines += _band(row, first, {name: show(cell) for name, cell in cells.items()}, block)
                    lines += [f"  {line}" for line in wrapped([cautions.get(row, "")], width - 2)]
        lines.append("")
    return lines


def _opening(results: Results, width: int, paths: Paths) -> list[str]:
    opening = answer.opening(results)
    return [*wrapped(map(paths.put_into, [opening.headline, *opening.sentences]), width), ""]


def _offer(lines: list[str], width: int, paths: Paths) -> list[str]:
    """A sentence and its command, which is left whole to be copied."""
    if not lines:
        return []
    sentence, command = lines[0], paths.put_into(lines[1])
    if "=PATH" not in command:
        sentence = sentence.replace(", with your own PATH", "")
    if MASK in command:
        sentence = f"{sentence.removesuffix(':')}, after filling in each {MASK}:"
    return [*wrapped([sentence], width), f"    {_printable(command)}"]


def _ending(results: Results, width: int, most_reasons: int | None) -> list[str]:
    """The verdict comes last as well, since the end of the output is what stays on the screen."""
    lines = drift_lines(results)[:_MOST_DRIFTS] + parity.lines(results)[:_MOST_DRIFTS]
    if results.gate:
        reasons = results.gate.reasons
        lines += results.gate.notes + reasons[:most_reasons]
        if most_reasons and len(reasons) > most_reasons:
            lines.append(f"The report gives {len(reasons) - most_reasons} more reasons.")
    ship = [ship_line(results, sweep) for sweep in results.sweeps if sweep.recommended]
    return wrapped([*lines, answer.verdict(results) or "", *ship], width)


def changes(results: Results, width: int, paths: Paths) -> list[str]:
    """Each probe's change, with that of each of its figures and, on drawings, of its margin."""

    def show(cell: Cell) -> list[str]:
        if not (comparison := cell.comparison):
            return [cell.heading]
        moves = [f"{c.label} {c.new - c.old:+.3f}" for c in comparison.figures if c.kind == "figure"]
        if (margin := comparison.margin) and not (cell.result and cell.result.on_photos):
            moves.append(f"margin {margin.new - margin.old:+.3f}")
        return [cell.heading, *moves]

    table = _table(results, [Section("Changes", sections(results)[0].rows)], width, show, least=16)
    under = wrapped(margin_lines(results), width) + _offer(reindex_advice.command_lines(results), width, paths)
    return _opening(results, width, paths) + table + under + _ending(results, width, None)


def head_to_head(results: Results, width: int) -> list[str]:
    lines = [
        *wrapped(
            summary(results) or ["No two encoders share a probe, other than controls, so none can be ranked."], width
        ),
        "",
    ]
    for standing in standings(results):
        said = [*lead_lines(results, standing), level_line(results, standing)]
        lines += [*wrapped([standing.probe], width), *(f"  {line}" for line in wrapped(said, width - 2))]
    return [*lines, "", *wrapped([METHOD], width)]


def render(results: Results, width: int = 80, paths: Paths | None = None) -> list[str]:
    parts, notes, paths = topics(results), [], paths or Paths()
    if results.results:
        notes.append(f"{wording.sample_line(results)}. {wording.rule(results)}")
    if any(cell.word == "n/a" for part in parts for cell in part.cells):
        notes.append(wording.NOT_APPLICABLE)
    if results.extensions:
        notes.append(wording.EXTENSIONS)
    notes += photos.terminal_lines(results) + compression.lines(results) + wording.notes(results)
    if found := sum(search.counterexample is not None for search in results.searches):
        notes.append(f"{found} of {len(results.searches)} searches found a counterexample; the report replays each.")
    table = _table(results, parts, width, _cell_lines) if parts else []
    under = wrapped(notes, width) + _offer(fix_advice.command_lines(results, paths.specs), width, paths)
    under += _offer(reindex_advice.command_lines(results, paths.specs), width, paths)
    return _opening(results, width, paths) + table + under + _ending(results, width, _MOST_REASONS)
