"""Drawing the study's figures with matplotlib. `CAPTIONS` in sections/study.py says what each one shows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from PIL import Image

from latent_probes.reports.plots import BLUE, GREY, ORANGE, PALETTE, short_title
from latent_probes.reports.section import StudyFigure
from latent_probes.results.pictures import open_picture

#: Each encoder's label and data.
Panels: TypeAlias = Sequence[tuple[str, dict[str, Any]]]
#: Opens a picture of the results by its key.
OpenPicture: TypeAlias = Callable[[str], Image.Image]


def draw(block: StudyFigure) -> Figure:
    return _FIGURES[block.name](block.panels, partial(open_picture, block.pictures))


def _show(axes: Any, image: Any, heading: str, **options: Any) -> Any:
    """Draw an image in a grey frame, under a heading."""
    axes.set(xticks=[], yticks=[])
    axes.set_title(heading, fontsize=9)
    axes.spines[:].set(visible=True, color=GREY)
    return axes.imshow(image, **options)


def analogy(panels: Panels, picture: OpenPicture) -> Figure:
    first = panels[0][1]
    names, keys = first["names"], first["pictures"]
    figure = Figure((max(7, 2.4 * len(panels)), 5.6), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=[1, 2.1])[:, 0]
    roles = ["A", "B", "C", "target", "distractor"]
    for axes, role, name, key in zip(top.subplots(1, len(names)), roles, names, keys, strict=False):
        _show(axes, picture(key), f"{role}: {name}")
    grid = bottom.subplots(2, len(panels), squeeze=False)
    for (label, data), above, below in zip(panels, *grid, strict=True):
        retrieved = data["retrieved"].split(" or ")
        right = retrieved == [names[3]]
        outcome = f"{'right' if right else 'wrong'}: {retrieved[0]}"
        if len(retrieved) > 1:
            outcome = "a tie"
        _show(above, picture(keys[names.index(retrieved[0])]), f"{short_title(label)}\n{outcome}")
        highlight = BLUE if right else ORANGE
        colours = [highlight if name in retrieved else GREY for name in names]
        below.bar_label(below.barh(names, data["similarities"], color=colours), fmt="%.3f", padding=2, fontsize=8)
        below.set(xlim=(min(0, *data["similarities"]), 1.35), xticks=[0, 0.5, 1], xlabel="similarity to prediction")
        below.invert_yaxis()
    return figure


def heatmap(panels: Panels, picture: OpenPicture) -> Figure:
    figure = Figure((max(4, 2.7 * len(panels)), 5.2), layout="constrained")
    for (label, data), above, below in zip(panels, *figure.subplots(2, len(panels), squeeze=False), strict=True):
        left, top, right, bottom = data["window"]
        means, extreme = data["means"], np.abs(data["alignment"]).max() or 1
        leak = "no heat"
        if means["interior"]:
            leak = f"background ÷ interior {means['background'] / means['interior']:.2f}"
        layers = [
            (above, data["heat"], 0, {"cmap": "magma", "vmin": 0}, f"{short_title(label)}\n{leak}", "white"),
            (below, data["alignment"], 2, {"cmap": "RdBu_r", "vmin": -extreme, "vmax": extreme}, "alignment", "black"),
        ]
        for axes, values, image, colours, heading, line in layers:
            figure.colorbar(_show(axes, values, heading, extent=(left, right, bottom, top), **colours), shrink=0.7)
            # The object's outline is where the blue channel crosses half way.
            blue = np.asarray(picture(data["pictures"][image]))[..., 2]
            across = np.linspace(0, 1, len(blue))
            axes.contour(across, across, blue, [128], colors=line, linewidths=0.8)
            axes.set(xlim=(left, right), ylim=(bottom, top))
    return figure


def spatial(panels: Panels, picture: OpenPicture) -> Figure:
    first = panels[0][1]
    photos, short = list(first["matrices"]), ["TL", "TR", "BL", "BR"]
    figure = Figure((max(7, 2.3 * len(panels)), 7), layout="constrained")
    top, middle, bottom = figure.subfigures(3, 1, squeeze=False, height_ratios=[1, 1.5, 1.5])[:, 0]
    for axes, name, key in zip(top.subplots(1, 4), first["quadrants"], first["pictures"], strict=True):
        _show(axes, picture(key), name)
    bars, width = middle.subplots(), 0.8 / len(panels)
    highest = max(np.max(matrix) for _, data in panels for matrix in data["matrices"].values())
    matrix_axes = bottom.subplots(1, len(panels), squeeze=False)[0]
    for i, (label, data) in enumerate(panels):
        axes = matrix_axes[i]
        means = [np.sum(data["matrices"][photo]) / 12 for photo in photos]  # over the 12 cells off the diagonal
        drawn = bars.bar(
            np.arange(3) + (i + 0.5) * width - 0.4, means, width, label=short_title(label), color=PALETTE[i]
        )
        bars.bar_label(drawn, fmt="%.3f", fontsize=8, padding=2, bbox={"color": "white", "pad": 0.5})
        matrix = np.array(data["matrices"][photos[0]])
        _show(axes, matrix, f"{short_title(label)}: {photos[0]}", cmap="Blues", vmin=0, vmax=highest)
        axes.set(xticks=range(4), yticks=range(4), xticklabels=short, yticklabels=short)
        for (row, column), value in np.ndenumerate(matrix):
            colour = "white" if value > 0.6 * highest else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour)
    bars.axhline(0.05, color="black", linestyle="--", linewidth=0.8, label="the study's 0.05 line")
    bars.set(xticks=range(3), xticklabels=photos, ylabel="mean distance")
    bars.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _spread_out(points: Any, gap: float = 0.095) -> Any:
    """Scale to the unit square, and nudge apart thumbnails that would cover each other."""
    points = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-9)
    for _ in range(200):
        offsets = points[:, None] - points[None]
        distances = np.abs(offsets).max(axis=-1, keepdims=True)
        push = (offsets / np.maximum(distances, 1e-9) * np.maximum(gap - distances, 0)).sum(axis=1)
        points = (points + 0.3 * push).clip(0, 1)
    return points


def clusters(panels: Panels, picture: OpenPicture) -> Figure:
    tokenizers = [(label, data) for label, data in panels if "histograms" in data]
    count = len(panels) + len(tokenizers)
    columns = min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure((4 * columns, 4.3 * rows + 0.3), layout="constrained")
    free_axes = iter(figure.add_subplot(rows, columns, i + 1) for i in range(count))
    colours = dict(zip(dict.fromkeys(panels[0][1]["labels"]), PALETTE, strict=False))
    for (label, data), axes in zip(panels, free_axes, strict=False):
        points = _spread_out(np.array(data["points"]))
        for point, name, key in zip(points, data["labels"], data["pictures"], strict=True):
            thumbnail = OffsetImage(np.asarray(picture(key)), zoom=0.6)
            axes.add_artist(AnnotationBbox(thumbnail, point, pad=0.06, bboxprops={"edgecolor": colours[name], "lw": 2}))
        heading = f"{short_title(label)}\n{data['neighbours']:.0%} of nearest neighbours share the class"
        axes.set(xlim=(-0.07, 1.07), ylim=(-0.07, 1.07), xticks=[], yticks=[])
        axes.set_title(heading, fontsize=9)
        axes.spines[:].set(visible=True, color=GREY)
    for (label, data), axes in zip(tokenizers, free_axes, strict=False):
        figure.colorbar(
            axes.imshow(data["histograms"], cmap="Blues", aspect="auto"), label="share of the photo's tokens"
        )
        size = len(data["labels"]) // len(colours)
        axes.set_yticks([size * i + (size - 1) / 2 for i in range(len(colours))], list(colours))
        axes.set_xticks(range(len(data["codes"])), data["codes"], rotation=90, fontsize=7)
        axes.set(title=f"{short_title(label)}\ntoken histograms, one row a photo", xlabel="code")
        for i in range(1, len(colours)):
            axes.axhline(size * i - 0.5, color="black", linewidth=0.6)
    handles = [Line2D([], [], color=colour, linewidth=5, label=name) for name, colour in colours.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(colours), frameon=False)
    return figure


# The figures that only a tokenizer has


def _coloured(tokens: Any) -> Any:
    """One colour for each code. Beyond twenty codes, the colours repeat."""
    return colormaps["tab20"](np.asarray(tokens) % 20)


def _figure_with_rows(panels: Panels, width: float, height: float) -> tuple[Figure, list[tuple[Any, dict[str, Any]]]]:
    """A figure with one titled row for each tokenizer."""
    figure = Figure((width, height * len(panels)), layout="constrained")
    subfigures = figure.subfigures(len(panels), 1, squeeze=False)[:, 0]
    for subfigure, (label, _) in zip(subfigures, panels, strict=True):
        subfigure.suptitle(label, fontweight="bold")
    return figure, [(subfigure, data) for subfigure, (_, data) in zip(subfigures, panels, strict=True)]


def substitution(panels: Panels, picture: OpenPicture) -> Figure:
    figure, subfigures = _figure_with_rows(panels, 9, 4.1)
    for subfigure, data in subfigures:
        above, below = subfigure.subplots(2, 5)
        for i, role in enumerate(["A", "B", "C", "target"]):
            _show(above[i], picture(data["pictures"][i]), role)
            _show(below[i], _coloured(data["maps"][i]), f"tokens of {role}")
        wrong = np.array(data["guess"]) != np.array(data["maps"][3])
        _show(above[4], wrong, f"misses in black\n{data['match']:.1%} of tokens match", cmap="Greys", vmin=0, vmax=1)
        _show(below[4], _coloured(data["guess"]), "C after the rule")
    return figure


def pyramid(panels: Panels, _: OpenPicture) -> Figure:
    longest = max(len(data["before"]) for _, data in panels)
    figure, subfigures = _figure_with_rows(panels, max(8, 1.25 * longest), 4)
    for subfigure, data in subfigures:
        subfigure.supxlabel(f"{data['outside']:.0%} of the tokens outside the object change", fontsize=9)
        for row, moment in zip(
            subfigure.subplots(2, len(data["before"]), squeeze=False), ["before", "after"], strict=True
        ):
            for axes, tokens in zip(row, data[moment], strict=True):
                _show(axes, _coloured(tokens), f"{len(tokens)}×{len(tokens)} {moment}")
    return figure


def trap(panels: Panels, picture: OpenPicture) -> Figure:
    longest = max(len(data["pictures"]) for _, data in panels)
    figure, subfigures = _figure_with_rows(panels, 10, 2.3 if longest <= 7 else 4.4)
    for subfigure, data in subfigures:
        headings = ["yellow square", "blue square"]
        for scale, inside, outside in zip(data["scales"], data["inside"], data["outside"], strict=True):
            headings.append(f"{scale}×{scale} swapped\nin {inside:.3f}, out {outside:.3f}")
        rows = 1 if len(headings) <= 7 else 2
        for i, (key, heading) in enumerate(zip(data["pictures"], headings, strict=True)):
            _show(subfigure.add_subplot(rows, math.ceil(len(headings) / rows), i + 1), picture(key), heading)
    return figure


_FIGURES: dict[str, Callable[[Panels, OpenPicture], Figure]] = {
    "analogy": analogy,
    "counting": analogy,
    "lighting": analogy,
    "heatmap": heatmap,
    "spatial": spatial,
    "clusters": clusters,
    "substitution": substitution,
    "pyramid": pyramid,
    "trap": trap,
}
