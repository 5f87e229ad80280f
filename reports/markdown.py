"""`summary.md`."""

from __future__ import annotations

import re

from latent_probes.reports import (
    answer,
    compression,
    fix_advice,
    head_to_head,
    parity,
    photos,
    reindex_advice,
    twins,
    wording,
)
from latent_probes.reports.abilities import standalone
from latent_probes.results.matrix import Cell, topics
from latent_probes.results.model import Results

#: GitHub shows more columns than this only by scrolling, so wider matrices are cut into several tables.
_COLUMNS = 8


def escape(text: str) -> str:
    """Character references, which no Markdown dialect reads as markup, a cell's end, a link or a mention."""
    markup = r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]|(?:(?<=^\d)|(?<=^\d\d))[.)](?= )"
    return re.sub(markup, lambda match: f"&#{ord(match[0])};", " ".join(text.split()))


def _cell(cell: Cell | None) -> str:
    if cell is None:
        return ""
    heading = f"**{cell.heading}**" if cell.tone in ("good", "broken") or cell.flag.isupper() else cell.heading
    return f"{heading} ({escape(', '.join(cell.small_print))})" if cell.small_print else heading


def _head_to_head(results: Results) -> list[str]:
    rows = []
    for standing in head_to_head.standings(results) if len(standalone(results)) > 1 else []:
        rows.append(f"- {escape(standing.probe)}: {escape(' '.join(head_to_head.lines(results, standing)))}")
    return ["### Head to head", "", *rows, ""] if rows else []


def _table(title: str, headings: list[str], rows: list[list[str]]) -> list[str]:
    table = [headings, ["---"] * len(headings), *([escape(text) for text in row] for row in rows)]
    return [f"### {title}", "", *(f"| {' | '.join(row)} |" for row in table), ""] if rows else []


def render(results: Results) -> str:
    opening, cautions = answer.opening(results), twins.cautions(results)
    lines = [f"## latent-probes: {escape(opening.headline)}", "", *(f"{escape(s)}\n" for s in opening.sentences)]
    if results.gate and (reasons := results.gate.reasons):
        lines += ["### Why it fails", "", *(f"- {escape(line)}" for line in reasons), ""]
    for section in topics(results):
        lines += [f"### {section.title}", ""]
        present = [name for name in results.encoders if any(name in row for row in section.rows.values())]
        for start in range(0, len(present), _COLUMNS):
            names = present[start : start + _COLUMNS]
            table = [["", *(escape(results.label(name)) for name in names)], ["---"] * (len(names) + 1)]
            table += [[escape(row), *(_cell(cells.get(name)) for name in names)] for row, cells in section.rows.items()]
            for row, line in zip(section.rows, table[2:], strict=True):
                line[0] = f"{escape(question)} ({line[0]})" if (question := section.question(row)) else line[0]
                line[0] += f" {escape(cautions[row])}" if row in cautions else ""
            lines += [*(f"| {' | '.join(row)} |" for row in table), ""]
    lines += _table("Parity", parity.HEADINGS, parity.table(results))
    lines += _table("Compression", compression.HEADINGS, compression.table(results))
    notes = [f"{wording.sample_line(results)}. {wording.rule(results)}", *(results.gate.notes if results.gate else [])]
    notes += photos.terminal_lines(results) + wording.notes(results)
    notes += [" ".join(offer) for advice in (fix_advice, reindex_advice) if (offer := advice.command_lines(results))]
    return "\n".join([*lines, *(f"- {escape(note)}" for note in notes), "", *_head_to_head(results)])
