"""The tables, curves and picture strips that any measure returns beside its figures."""

from __future__ import annotations

from collections import defaultdict

from latent_probes.reports.section import Block, LinePlot, LinePlots, Output, Point, Section, Series, Strip, Table
from latent_probes.results.curves import breaking_curves
from latent_probes.results.results import Results
from latent_probes.results.schema import CurveResult

#: Of a longer table, the terminal and the Markdown show the start.
_FIRST_ROWS = 10


def section(results: Results) -> Section:
    by_probe: dict[str, list[Block]] = defaultdict(list)
    with_breaking_points = {probe for probe, _ in breaking_curves(results)}  # those have a section of their own
    for probe in dict.fromkeys(curve.probe for curve in results.curves if curve.probe not in with_breaking_points):
        by_probe[probe].append(_curves(results, probe))
    for result in results.results:
        cell = f"{result.probe} of {results.label(result.encoder)}"
        for table in result.tables:
            title = f"{cell}: {table.title}"
            by_probe[result.probe].append(Table(table.headings, table.rows, title, table.note, first_rows=_FIRST_ROWS))
        for number, example in enumerate([] if result.probe in with_breaking_points else result.strips):
            by_probe[result.probe].append(Strip.of(example, "" if number else cell, Output.PAGE))
    blocks = [block for probe in sorted(by_probe) for block in by_probe[probe]]
    return Section("measures", "Curves and tables", 70, blocks)


def _curves(results: Results, probe: str) -> LinePlots:
    """One plot with every encoder's curve, and the baseline's dashed."""
    curves = [curve for curve in results.curves if curve.probe == probe]
    series = [Series(results.label(curve.encoder), curve_points(curve)) for curve in curves]
    for curve in results.baseline.curves if results.baseline else []:
        if curve.probe == probe:
            label = results.label(curve.encoder)
            series.append(Series(f"{label}, baseline", curve_points(curve), dashed=True, colour_of=label))
    first, result = curves[0], results.get(probe)
    levels = [point.x for line in series for point in line.points]
    plot = LinePlot(probe, series, first.level_label, first.value_label, log_x=_is_geometric(levels))
    caption = result.question if result and result.question else f"The curves of {probe}."
    return LinePlots(f"curves-{probe}", caption, [plot])


def curve_points(curve: CurveResult) -> list[Point]:
    intervals = dict(zip(curve.levels, curve.intervals, strict=False))
    return [Point(level, value, intervals.get(level)) for level, value in zip(curve.levels, curve.values, strict=False)]


def _is_geometric(levels: list[float]) -> bool:
    """Whether the levels grow by factors rather than by steps, so that a log axis spaces them more evenly."""
    levels = sorted(set(levels))
    if len(levels) < 3 or levels[0] <= 0:
        return False
    return levels[-1] - levels[-2] > 1.5 * (levels[1] - levels[0])
