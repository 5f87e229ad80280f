"""Drawing `LinePlots` and `DotPlot` blocks with matplotlib."""

from __future__ import annotations

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from latent_probes.reports.section import DotPlot, LinePlot, LinePlots, Series

#: Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9")
BLUE, GREEN, ORANGE, GREY = PALETTE[0], PALETTE[2], PALETTE[4], "#b8bcc2"
_MARKERS = "osD^vPX"
_MOST_NUMBERED_TICKS, _MOST_NAMED_TICKS = 12, 6
_LEGEND_COLUMNS = 3
_LONGEST_HALF_WIDTH_LABEL = 18


def short_title(label: str) -> str:
    """At most two lines."""
    return textwrap.fill(label, 28, max_lines=2)


def _style(number: int) -> dict[str, Any]:
    """There is one more marker than there are colours, so two series differ even where their colours repeat."""
    return {"color": PALETTE[number % len(PALETTE)], "marker": _MARKERS[number % len(_MARKERS)]}


def dot_plot(block: DotPlot) -> Figure:
    rows = sorted({row for scores in block.scores.values() for row in scores})
    count = len(block.scores)
    figure = Figure((7, 1.1 + len(rows) * (0.14 + 0.07 * count)), layout="constrained")
    axes = figure.add_subplot()
    for row in range(0, len(rows), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f5f6f8", linewidth=0)
    handles = []
    for number, scores in enumerate(block.scores.values()):
        style, offset_in_row = _style(number), 0.8 * ((number + 0.5) / count - 0.5)
        y = np.array([rows.index(row) for row in scores]) + offset_in_row
        score, low, high, bar = np.array(list(scores.values())).T
        axes.vlines(bar, y - 0.4 / count, y + 0.4 / count, color="black", linewidth=0.8)
        axes.hlines(y, low, high, color=style["color"], alpha=0.45, linewidth=1.5)
        handles += axes.plot(score, y, linestyle="none", markersize=4.5, **style)
    axes.set_yticks(range(len(rows)), [textwrap.shorten(row, 32, placeholder="") or row[:32] for row in rows])
    axes.set(xlim=(-0.02, 1.02), ylim=(len(rows) - 0.5, -0.5), xlabel="score")
    labels = [short_title(label) for label in block.scores]
    figure.legend(handles, labels, loc="outside upper center", ncols=min(count, 4), frameon=False)
    return figure


def line_plots(block: LinePlots) -> Figure:
    """Up to three plots to a row. A series has the same colour in all of them."""
    every_series = [series for plot in block.plots for series in plot.series]
    colours = list(dict.fromkeys(series.colour_of or series.label for series in every_series))
    labels = {series.label for series in every_series} | {mark.label for plot in block.plots for mark in plot.marks}
    if block.small:
        legend_columns = 2 if max(map(len, labels)) <= _LONGEST_HALF_WIDTH_LABEL else 1
        figure, every_axes = _small(legend_rows=math.ceil(len(labels) / legend_columns))
    else:
        legend_columns = _LEGEND_COLUMNS
        figure, every_axes = _grid(len(block.plots), legend_rows=math.ceil(len(labels) / legend_columns))
    legend: dict[str, Any] = {}
    for axes, plot in zip(every_axes, block.plots, strict=True):
        for series in plot.series:
            legend[series.label] = _draw_series(axes, series, _style(colours.index(series.colour_of or series.label)))
        for mark in plot.marks:
            if mark.band:
                legend[mark.label] = axes.axvline(mark.x, color=GREEN, linewidth=6, alpha=0.3)
            else:
                legend[mark.label] = axes.axvline(mark.x, color="black", linestyle=":")
        _label_axes(axes, plot)
    names = [textwrap.shorten(label, 30, placeholder="") or label[:30] for label in legend]
    figure.legend(list(legend.values()), names, loc="lower center", ncols=legend_columns, frameon=False)
    return figure


def _grid(count: int, legend_rows: int) -> tuple[Figure, list[Any]]:
    """Laid out by hand, in inches: a training run draws this at each step, and a layout engine trebles the time."""
    columns = min(count, 3)
    rows = math.ceil(count / columns)
    legend_height = 0.2 * legend_rows
    width, height = 3.8 * max(columns, 1.5), 2.7 * rows + 0.2 + legend_height
    figure = Figure((width, height))
    grid = figure.add_gridspec(
        rows,
        columns,
        wspace=0.2,
        hspace=0.85,
        left=0.7 / width,
        right=1 - 0.2 / width,
        top=1 - 0.6 / height,
        bottom=(0.85 + legend_height) / height,
    )
    return figure, [figure.add_subplot(grid[number]) for number in range(count)]


def _small(legend_rows: int) -> tuple[Figure, list[Any]]:
    """One plot with no room for a title."""
    width, plot_height, below = 3.8, 1.8, 0.62 + 0.2 * legend_rows
    height = below + plot_height + 0.1
    figure = Figure((width, height))
    return figure, [figure.add_axes((0.6 / width, below / height, 1 - 0.75 / width, plot_height / height))]


def _draw_series(axes: Any, series: Series, style: dict[str, Any]) -> Any:
    """Returns its line, for the legend."""
    points = sorted(series.points, key=lambda point: point.x)
    x = [point.x for point in points]
    if any(point.interval for point in points):
        low, high = np.array([point.interval or (np.nan, np.nan) for point in points]).T
        axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)
    if crossing := series.crossing:
        axes.hlines(crossing.y, *crossing.interval, color=style["color"], linewidth=1)
        axes.plot(crossing.x, crossing.y, "o", color=style["color"], markerfacecolor="white", markersize=6, zorder=3)
    y = [np.nan if point.y is None else point.y for point in points]
    line_style = {"linestyle": "--", "markersize": 3} if series.dashed else {"linestyle": "-", "markersize": 4}
    return axes.plot(x, y, **style, **line_style)[0]


def _label_axes(axes: Any, plot: LinePlot) -> None:
    if plot.threshold is not None:
        axes.axhline(plot.threshold, color=GREY, linewidth=0.8, zorder=1)
    if plot.log_x:
        axes.set_xscale("log")
        axes.minorticks_off()
    if plot.x_descends:
        axes.invert_xaxis()
    if plot.y_range:
        axes.set_ylim(plot.y_range[0] - 0.03, plot.y_range[1] + 0.03)
    ticks = plot.ticks
    most = _MOST_NAMED_TICKS if plot.x_names else _MOST_NUMBERED_TICKS
    shown = list(ticks)[:: math.ceil(len(ticks) / most) or 1]
    slant = {"rotation": 30, "ha": "right"} if plot.x_names else {}
    axes.set_xticks(shown, [textwrap.fill(ticks[x], 16) for x in shown], **slant)
    axes.locator_params("y", nbins=4)
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
    # A fixed height spares matplotlib from measuring the axes to place the title.
    axes.set_title("\n".join(short_title(line) for line in plot.title.splitlines()), y=1)
