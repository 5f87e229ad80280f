"""The geometry of one plot of a trend, which `templates/trend.html` writes as SVG.

A hundred such plots take less time than one drawn by Matplotlib.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from latent_probes.results.formatting import span
from latent_probes.results.trend import Run, TrendPoint

WIDTH, HEIGHT = 360, 170
#: The edges of the area that holds the data.
LEFT, RIGHT, TOP, BOTTOM = 32, 356, 12, 150
_X_LABELS, _LABEL_LENGTH = 4, 11
#: Only the latest runs get a tooltip, since with more the points overlap.
_TOOLTIPS = 100


@dataclass(frozen=True)
class Line:
    colour: int
    #: SVG paths: the values, their intervals, a dot at each, and a dot at each that failed the gate.
    path: str
    band: str
    dots: str
    failures: str
    #: x, y and the text.
    tooltips: list[tuple[float, float, str]]


@dataclass(frozen=True)
class Plot:
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    #: SVG paths: a stripe behind each run that failed the gate, and a rule before each change of photos or trials.
    failed: str
    changed: str


def value_text(point: TrendPoint) -> str:
    return f"{point.value:.3f} ({span(point.interval)})" if point.interval else f"{point.value:.3f}"


def plot(runs: Sequence[Run], lines: Mapping[int, Mapping[int, TrendPoint]]) -> Plot:
    """`lines` has the points by colour, and then by the run's position."""
    ticks = _y_ticks(point for points in lines.values() for point in points.values())
    axes = _Axes(len(runs), ticks[0], ticks[-1])
    failed = [position for position, run in enumerate(runs) if run.outcome == "failed"]
    changed = sorted({position for points in lines.values() for position, point in points.items() if point.change})
    labelled = sorted({round(step * (len(runs) - 1) / (_X_LABELS - 1)) for step in range(_X_LABELS)})
    stripe = min(axes.step, 14)
    return Plot(
        [_line(colour, points, runs, axes) for colour, points in lines.items()],
        [(axes.x(position), runs[position].name[-_LABEL_LENGTH:]) for position in labelled],
        [(axes.y(tick), f"{tick:.2f}") for tick in ticks],
        "".join(f"M{axes.x(at) - stripe / 2:.1f} {TOP}V{BOTTOM}h{stripe:.2f}V{TOP}z" for at in failed),
        "".join(f"M{axes.x(position - 0.5)} 2V{BOTTOM}" for position in changed),
    )


@dataclass(frozen=True)
class _Axes:
    runs: int
    low: float
    high: float

    @property
    def step(self) -> float:
        return (RIGHT - LEFT) / self.runs

    def x(self, position: float) -> float:
        return round(LEFT + (position + 0.5) * self.step, 1)

    def y(self, value: float) -> float:
        return round(BOTTOM - (value - self.low) / (self.high - self.low) * (BOTTOM - TOP), 1)


def _y_ticks(points: Iterable[TrendPoint]) -> list[float]:
    """Round values that span the points and their intervals."""
    values = [value for point in points for value in (point.value, *(point.interval or ()))]
    low, high = max(min(values), 0), min(max(values), 1)
    step = next(step for step in (0.02, 0.05, 0.1, 0.25) if high - low <= 4 * step)
    last = max(math.ceil(round(high / step, 6)), 1)
    first = min(math.floor(round(low / step, 6)), last - 1)
    return [number * step for number in range(first, last + 1)]


def _line(colour: int, points: Mapping[int, TrendPoint], runs: Sequence[Run], axes: _Axes) -> Line:
    places = {position: (axes.x(position), axes.y(point.value)) for position, point in points.items()}
    written = {position: f"{x} {y}" for position, (x, y) in places.items()}
    intervals = {position: point.interval for position, point in points.items() if point.interval}
    band = ""
    for stretch in _consecutive(intervals):
        ends = [(at, intervals[at][0]) for at in stretch] + [(at, intervals[at][1]) for at in reversed(stretch)]
        band += "M" + " ".join(f"{axes.x(at)} {axes.y(end)}" for at, end in ends) + "z"
    stretches = _consecutive(points)
    dotted = list(points) if len(runs) <= _TOOLTIPS else [stretch[0] for stretch in stretches if len(stretch) == 1]
    return Line(
        colour,
        "".join("M" + " ".join(written[position] for position in stretch) for stretch in stretches),
        band,
        "".join(f"M{written[position]}h0" for position in dotted),
        "".join(f"M{written[position]}h0" for position, point in points.items() if point.fails),
        [(*places[at], f"{runs[at].name}: {value_text(points[at])}") for at in list(points)[-_TOOLTIPS:]],
    )


def _consecutive(positions: Iterable[int]) -> list[list[int]]:
    """Rising positions, split wherever one is missing."""
    groups = itertools.groupby(enumerate(positions), key=lambda pair: pair[1] - pair[0])
    return [[position for _, position in group] for _, group in groups]
