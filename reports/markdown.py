"""`summary.md`: the report as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from latent_probes.reports.plain_blocks import PlainBlock, plain_blocks
from latent_probes.reports.section import (
    Command,
    Heading,
    Items,
    Matrix,
    Output,
    Section,
    Table,
    cell_text,
    notes_first,
)
from latent_probes.reports.sections import all_sections
from latent_probes.reports.summary import Summary, opening
from latent_probes.results.matrix import Cell, RowGroup
from latent_probes.results.results import Results

#: GitHub shows more columns than this only by scrolling, so a wider matrix is cut into several tables.
_MOST_COLUMNS = 8
_MARKUP = re.compile(
    r"""
    [\\`*\[\]<>|&~$\#!]
    | (?<![A-Za-z])@ | @(?!\d{1,3}(?![\w-]|\.\w))  # a mention or an address, but not "recall@1"
    | (?<![^\W_])_ | _(?![^\W_])              # an underscore at either end of a word
    | :(?=\S) | (?<=www)\.                    # an emoji's name, or an address
    | ^(?!--\w)[-+=] | (?:(?<=^\d)|(?<=^\d\d))[.)](?=[ ])  # the start of a list
    """,
    re.VERBOSE,
)


def escape(text: str) -> str:
    """Text on one line, with character references in place of whatever could be markup, a link or a mention."""
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", " ".join(text.split()))


def render(results: Results, sections: Sequence[Section] | None = None) -> str:
    """`sections` saves building them again."""
    sections = sections or all_sections(results)
    summary = opening(results, sections)
    screen = summary.first_screen(lambda sentences: _opening(summary, sentences))
    paragraphs = ["\n".join(_opening(summary, screen.above_matrix))]
    for section in notes_first(sections):
        blocks = section.blocks_for(Output.MARKDOWN)
        if blocks and section.title and section.order:  # the matrix has a heading for each topic
            paragraphs.append(f"### {escape(section.title)}")
        for block in plain_blocks(blocks):
            paragraphs += _paragraphs(block)
        if section.id == "matrix":
            paragraphs.append(_list(summary.reasons + screen.below_matrix + summary.notes))
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _opening(summary: Summary, sentences: list[str]) -> list[str]:
    """A heading, and a list that ends with the next step."""
    heading, *items = map(escape, summary.paragraphs(sentences))
    lines = [f"## latent-probes: {heading}", *(f"- {item}" for item in items)]
    if step := summary.next_step:
        ticks = _backticks(step.line, 1)
        lines.append(f"- {escape(step.intro)}")
        lines += [f"  {ticks} {' '.join(step.line.splitlines())} {ticks}"] if step.line else []
    return lines


def _paragraphs(block: PlainBlock) -> list[str]:
    if isinstance(block, Matrix):
        return [paragraph for group in block.groups for paragraph in _matrix_group(block, group)]
    if isinstance(block, Table):
        rows = [[escape(cell_text(cell)) for cell in row] for row in block.rows]
        return [_table([escape(heading) for heading in block.headings], rows)]
    if isinstance(block, Command):
        fence = _backticks(block.line, 3)
        return [escape(block.intro), f"{fence}sh\n{block.line}\n{fence}"]
    if isinstance(block, Items):
        return [_list(block.lines)]
    if isinstance(block, Heading):
        return [f"#### {escape(f'{block.text} {block.note}')}"]
    return [escape(block.text)]


def _list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escape(line)}" for line in lines)


def _backticks(code: str, least: int) -> str:
    """More than any run of them in the code, so that the code cannot close them."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", code))])


def _table(headings: list[str], rows: list[list[str]]) -> str:
    """The cells must be escaped already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def _matrix_group(matrix: Matrix, group: RowGroup) -> list[str]:
    paragraphs = [f"### {escape(group.title)}"]
    present = [name for name in matrix.columns if any(name in cells for cells in group.rows.values())]
    for start in range(0, len(present), _MOST_COLUMNS):
        names = present[start : start + _MOST_COLUMNS]
        rows = []
        for row, cells in group.rows.items():
            question = group.question(row)
            heading = f"{question} ({row})" if question else row
            rows.append([escape(f"{heading} {matrix.cautions.get(row, '')}"), *(_cell(cells.get(n)) for n in names)])
        paragraphs.append(_table(["", *(escape(matrix.columns[name]) for name in names)], rows))
    return paragraphs


def _cell(cell: Cell | None) -> str:
    if cell is None:
        return ""
    heading = escape(cell.heading)
    if cell.tone in ("good", "broken") or cell.fails_run:
        heading = f"**{heading}**"
    return f"{heading} ({escape(', '.join(cell.small_print))})" if cell.small_print else heading
