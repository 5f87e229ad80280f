"""The matrix as plain text. It needs no colour, and wraps its columns to the terminal's width."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable

from latent_probes.reports import answer, compression, fix_advice, parity, photos, twins, wording
from latent_probes.reports.gate_advice import drift_lines, margin_lines
from latent_probes.reports.head_to_head import METHOD, lead_line, level_line, standings, summary
from latent_probes.results.matrix import Cell, Section, sections
from latent_probes.results.model import Results

_CELL = 10
_WIDEST, _WIDEST_ROW = 22, 30
#: The report has the rest.
_MOST_REASONS = 12
_MOST_DRIFTS = 5


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def wrapped(lines: Iterable[str], width: int) -> list[str]:
    wrapper = textwrap.TextWrapper(width, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
    return [part for line in lines for part in wrapper.wrap(_printable(line))]


def _cell_lines(cell: Cell) -> list[str]:
    return [line.replace("inconclusive", "inc.") for line in (cell.heading, *cell.small_print)]


def _table(
    results: Results, parts: list[Section], width: int, show: Callable[[Cell], list[str]], least: int = _CELL
) -> list[str]:
    first = min(max(len(name) for part in parts for name in [part.title, *part.rows]) + 2, _WIDEST_ROW + 2)
    blocks: list[dict[str, int]] = [{}]
    for name in results.encoders:
        size = max(least, min(len(name), _WIDEST)) + 1
        if blocks[-1] and first + sum(blocks[-1].values()) + size > width + 1:
            blocks.append({})
        blocks[-1][name] = size

    def band(label: str, cells: dict[str, list[str]], block: dict[str, int]) -> list[str]:
        columns = [(textwrap.wrap(_printable(label), first - 1), first)]
        for name, size in block.items():
            texts = [_printable(text) for text in cells.get(name, [])]
            columns.append(([line for t in texts for line in textwrap.wrap(t, size - 1, break_on_hyphens=False)], size))
        height = max(len(column) for column, _ in columns)
        return ["".join("".join(c[i : i + 1]).ljust(size) for c, size in columns).rstrip() for i in range(height)]

    lines: list[str] = []
    cautions = twins.cautions(results)
    for block in blocks:
        lines += band("", {name: [results.label(name)] for name in block}, block)
        for part in parts:
            if rows := {row: cells for row, cells in part.rows.items() if cells.keys() & block.keys()}:
                lines.append(f"{part.title} ".ljust(first + sum(block.values()) - 1, "-"))
                for row, cells in rows.items():
                    lines += band(row, {name: show(cell) for name, cell in cells.items()}, block)
                    lines += [f"  {line}" for line in wrapped([cautions.get(row, "")], width - 2)]
        lines.append("")
    return lines


def _opening(results: Results, width: int) -> list[str]:
    opening = answer.opening(results)
    return [*wrapped([opening.headline, *opening.sentences], width), ""]


def _ending(results: Results, width: int, most_reasons: int | None) -> list[str]:
    """The verdict comes last as well, since the end of the output is what stays on the screen."""
    lines = drift_lines(results)[:_MOST_DRIFTS] + parity.lines(results)[:_MOST_DRIFTS]
    if results.gate:
        reasons = results.gate.reasons
        lines += results.gate.notes + reasons[:most_reasons]
        if most_reasons and len(reasons) > most_reasons:
            lines.append(f"The report gives {len(reasons) - most_reasons} more reasons.")
    ship = [f"Ship {sweep.recommended}." for sweep in results.sweeps if sweep.recommended]
    return wrapped([*lines, answer.verdict(results) or "", *ship], width)


def changes(results: Results, width: int) -> list[str]:
    """Each probe's change, with that of each of its figures and, on drawings, of its margin."""

    def show(cell: Cell) -> list[str]:
        if not (comparison := cell.comparison):
            return [cell.heading]
        moves = [f"{c.label} {c.new - c.old:+.3f}" for c in comparison.figures if c.kind == "figure"]
        if (margin := comparison.margin) and not (cell.result and cell.result.on_photos):
            moves.append(f"margin {margin.new - margin.old:+.3f}")
        return [cell.heading, *moves]

    table = _table(results, [Section("Changes", sections(results)[0].rows)], width, show, least=16)
    return _opening(results, width) + table + wrapped(margin_lines(results), width) + _ending(results, width, None)


def head_to_head(results: Results, width: int) -> list[str]:
    lines = [
        *wrapped(
            summary(results) or ["No two encoders share a probe, other than controls, so none can be ranked."], width
        ),
        "",
    ]
    for standing in standings(results):
        said = [*(lead_line(results, lead) for lead in standing.leads), level_line(results, standing)]
        lines += [*wrapped([standing.probe], width), *(f"  {line}" for line in wrapped(said, width - 2))]
    return [*lines, "", *wrapped([METHOD], width)]


def render(results: Results, width: int = 80) -> list[str]:
    parts, notes = sections(results), []
    if results.results:
        notes.append(f"{wording.sample_line(results)}. {wording.RULE[:-1]} (inc.).")
    if results.extensions:
        notes.append(wording.EXTENSIONS)
    notes += photos.terminal_lines(results) + compression.lines(results) + wording.notes(results)
    if found := sum(search.counterexample is not None for search in results.searches):
        notes.append(f"{found} of {len(results.searches)} searches found a counterexample; the report replays each.")
    table = _table(results, parts, width, _cell_lines) if parts else []
    offer = fix_advice.command_lines(results)
    under = wrapped(notes + offer[:1], width) + [
        f"    {_printable(command)}" for command in offer[1:]
    ]  # left whole, to be copied
    return _opening(results, width) + table + under + _ending(results, width, _MOST_REASONS)
