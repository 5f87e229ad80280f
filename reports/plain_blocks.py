"""Any block in terms of the few that text can show. The terminal and the Markdown share this."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias

from latent_probes.reports.section import (
    Block,
    Card,
    Command,
    Details,
    Figure,
    Heading,
    Items,
    LinePlot,
    LinePlots,
    Matrix,
    Point,
    Strip,
    Table,
    Text,
    cell_text,
    walk,
)
from latent_probes.results.formatting import span

PlainBlock: TypeAlias = Heading | Text | Items | Command | Table | Matrix


def plain_blocks(blocks: Iterable[Block]) -> Iterator[PlainBlock]:
    """Containers are unfolded, a line plot becomes a table, and a strip becomes its labels."""
    for block in walk(blocks):
        if isinstance(block, Heading | Text | Items | Command | Matrix):
            yield block
        elif isinstance(block, Table):
            yield from _table(block)
        elif isinstance(block, LinePlots):
            for plot in block.plots:
                yield from _table(_plot_as_table(plot))
        elif isinstance(block, Figure):
            yield Text(f"{block.file}: {block.caption}")
        elif isinstance(block, Strip):
            yield _strip_as_text(block)
        elif isinstance(block, Card):
            yield Heading(block.title, f"{block.note} {cell_text(block.badge)}".strip())
        elif isinstance(block, Details):
            yield Heading(block.title)


def _table(table: Table) -> Iterator[PlainBlock]:
    """Its title, its first rows with as many cells in each, and its note."""
    width = max(len(row) for row in [table.headings, *table.rows])
    headings = [*table.headings, *[""] * (width - len(table.headings))]
    rows = [[*row, *[""] * (width - len(row))] for row in table.rows[: table.first_rows]]
    if table.title:
        yield Heading(table.title)
    yield replace(table, headings=headings, rows=rows)
    if len(rows) < len(table.rows):
        yield Text(f"{table.file or 'The page'} has all {len(table.rows):,} rows.")
    if table.note:
        yield Text(table.note)


def _point_text(point: Point | None) -> str:
    if point is None or point.y is None:
        return ""
    return f"{point.y:.2f} ({span(point.interval)})" if point.interval else f"{point.y:.2f}"


def _plot_as_table(plot: LinePlot) -> Table:
    by_x = [{point.x: point for point in series.points} for series in plot.series]
    rows = [[name, *(_point_text(points.get(x)) for points in by_x)] for x, name in plot.ticks.items()]
    title = f"{plot.title}: {plot.y_label}" if plot.y_label else plot.title
    marks = " ".join(f"{mark.label}: {plot.x_names.get(mark.x, f'{mark.x:g}')}." for mark in plot.marks)
    return Table([plot.x_label, *(series.label for series in plot.series)], rows, title, marks)


def _strip_as_text(strip: Strip) -> Text:
    labels = "; ".join(f"{picture.title} {picture.label}".strip() for picture in strip.pictures)
    start = f"{strip.title}: " if strip.title else ""
    return Text(f"{start}{labels}. {strip.caption}".strip())
