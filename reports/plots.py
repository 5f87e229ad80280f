"""The plots of scores: encoders side by side, and a probe over the steps of a sweep or the blocks of a model."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from latent_probes.numerics.stats import BAR
from latent_probes.reports.figure_parts import BLUE, GREY, ORANGE, PALETTE, Open, Panels, title

_MARKERS = "osD^vP"


def profiles(panels: Panels, _: Open) -> Figure:
    probes = sorted({probe for _, scores in panels for probe in scores})
    figure = Figure((7, 1.1 + len(probes) * (0.14 + 0.07 * len(panels))), layout="constrained")
    axes = figure.add_subplot()
    for row in range(0, len(probes), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f5f6f8", linewidth=0)
    axes.axvline(BAR, color="black", linestyle=":", linewidth=1)
    lines = []
    for i, (_label, scores) in enumerate(panels):
        rows = np.array([probes.index(probe) for probe in scores]) + 0.8 * ((i + 0.5) / len(panels) - 0.5)
        score, low, high = np.array(list(scores.values())).T
        axes.hlines(rows, low, high, color=PALETTE[i], alpha=0.45, linewidth=1.5)
        lines += axes.plot(score, rows, _MARKERS[i], color=PALETTE[i], markersize=4.5)
    axes.set_yticks(range(len(probes)), [textwrap.shorten(probe, 32, placeholder="") or probe[:32] for probe in probes])
    axes.set(xlim=(-0.02, 1.02), ylim=(len(probes) - 0.5, -0.5), xlabel="score")
    names = [title(label) for label, _ in panels]
    figure.legend(lines, names, loc="outside upper center", ncols=min(len(panels), 4), frameon=False)
    return figure


def _grid(panels: Panels) -> tuple[Figure, list[Any]]:
    """Laid out by hand, in inches: a training run draws this at each step, and a layout engine trebles the time."""
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    width, height = 3.8 * max(columns, 1.5), 2.7 * rows + 0.4
    margins = {"left": 0.7 / width, "right": 1 - 0.2 / width, "top": 1 - 0.6 / height, "bottom": 1.05 / height}
    figure = Figure((width, height))
    places = figure.add_gridspec(rows, columns, wspace=0.2, hspace=0.85, **margins)
    every_axes = [figure.add_subplot(places[i]) for i in range(len(panels))]
    for axes in every_axes:
        axes.locator_params("y", nbins=4)
    return figure, every_axes


def _score_and_margin(axes: Any, places: Any, points: list[Any]) -> list[Any]:
    score, low, high, margin = np.array([point or [np.nan] * 4 for point in points]).T
    axes.fill_between(places, low, high, color=BLUE, alpha=0.15, linewidth=0)
    axes.axhline(BAR, color=GREY, linewidth=0.8)
    lines = axes.plot(places, score, "o-", color=BLUE, label="score", markersize=4)
    return [*lines, *axes.plot(places, margin, "s--", color=ORANGE, label="margin", markersize=3)]


def sweep(panels: Panels, _: Open) -> Figure:
    figure, every_axes = _grid(panels)
    for axes, (label, data) in zip(every_axes, panels, strict=True):
        steps = data["steps"]
        lines = _score_and_margin(axes, range(len(steps)), data["points"])
        if data["first"]:
            axes.axvline(steps.index(data["first"]), color="black", linestyle=":")
        if data["ship"]:
            axes.axvline(steps.index(data["ship"]), color=PALETTE[2], linewidth=6, alpha=0.3)
        every = -(-len(steps) // 6)
        labels = [textwrap.fill(step, 16) for step in steps[::every]]
        axes.set_xticks(range(0, len(steps), every), labels, rotation=30, ha="right")
        axes.set_title(
            title(label) + (f"\nfirst fails the gate at {title(data['first'])}" if data["first"] else ""), y=1
        )
    figure.legend(handles=lines, loc="lower center", ncols=2, frameon=False)
    return figure


def depth(panels: Panels, _: Open) -> Figure:
    figure, every_axes = _grid(panels)
    for axes, (label, data) in zip(every_axes, panels, strict=True):
        blocks = data["blocks"]
        lines = _score_and_margin(axes, blocks, data["points"])
        usual = np.nan if data["usual"] is None else data["usual"]
        lines.append(axes.axhline(usual, color="black", linestyle=":", label="the usual readout's score"))
        axes.set_xticks(blocks[:: -(-len(blocks) // 12)])
        axes.set(title=title(label), xlabel="block")
    figure.legend(handles=lines, loc="lower center", ncols=3, frameon=False)
    return figure
