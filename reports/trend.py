"""The page that `latent-probes trend` writes: each figure over commits, in one file with no script."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from latent_probes.errors import ProbeError, listed, one_line
from latent_probes.reports import html, trend_plot
from latent_probes.results.formatting import old_and_new
from latent_probes.results.io import write_atomically
from latent_probes.results.trend import FigureTrend, Run, Trend

#: The style sheet has this many. Further series go into further plots.
_COLOURS = 6
_OUTCOMES = {"passed": "gate passes", "failed": "GATE FAILS", "error": "ERROR", "": "no gate"}
_VERDICTS = {"passed": "passes the gate", "failed": "fails the gate", "error": "has an error", "": "was not gated"}


@dataclass(frozen=True)
class _Card:
    figure: FigureTrend
    plot: trend_plot.Plot
    #: Each line's colour, name and latest value.
    legend: list[tuple[int, str, str]]


# The words


def opening(trend: Trend) -> list[str]:
    """What the page and the terminal say first."""
    runs, latest = trend.runs, trend.runs[-1]
    which = f"The latest of {len(runs)} runs" if len(runs) > 1 else "The only run"
    probes = f" on {listed(latest.failing, 3)}" if latest.failing else ""
    sentences = [f"{which}, {latest.name}, {_VERDICTS[latest.outcome]}{probes}.", *_largest_move(trend)]
    if failed := [run for run in runs[:-1] if run.outcome == "failed"]:
        sentences.append(f"Earlier, the gate failed at {_latest_first(failed)}.")
    if changed := [run for run in runs if run.changes]:
        sentences.append(
            f"The photos or trials changed at {_latest_first(changed)}. A step there may not be the model's doing."
        )
    if len(branches := dict.fromkeys(run.branch for run in runs if run.branch)) > 1:
        sentences.append(f"The runs are of several branches: {listed(branches, 3)}.")
    return sentences


def _latest_first(runs: list[Run]) -> str:
    return listed((run.name for run in reversed(runs)), 3)


def _largest_move(trend: Trend) -> list[str]:
    """The latest run's figure that is furthest from its first value on the same photos and trials."""
    moves, latest = [], len(trend.runs) - 1
    for figure in trend.figures:
        for series, points in figure.lines.items():
            start = max((position for position, point in points.items() if point.change), default=min(points))
            if latest in points and start != latest:
                of = f" of {series}" if len(trend.series) > 1 else ""
                subject = f"{figure.label} on {figure.probe}{of}"
                moves.append((points[start].value, points[latest].value, subject, trend.runs[start].name))
    if not moves:
        return []
    old, new, subject, since = max(moves, key=lambda move: abs(move[1] - move[0]))
    if f"{old:.3f}" == f"{new:.3f}":
        return []
    verb = "rose" if new > old else "fell"
    return [f"The largest move is in {subject}, which {verb} from {old_and_new(old, new)} since {since}."]


# The page


def render(trend: Trend) -> str:
    topics = defaultdict(list)
    for card in _cards(trend):
        topics[card.figure.topic].append(card)
    return html.template("trend.html").render(
        trend=trend, opening=opening(trend), topics=topics, outcomes=_OUTCOMES, frame=trend_plot, listed=listed
    )


def _cards(trend: Trend) -> Iterator[_Card]:
    """A series has the same colour in every plot."""
    numbers = {series: number for number, series in enumerate(trend.series)}
    for figure in trend.figures:
        plots: dict[int, dict[int, str]] = defaultdict(dict)
        for series in sorted(figure.lines, key=numbers.__getitem__):
            plot_number, colour = divmod(numbers[series], _COLOURS)
            plots[plot_number][colour] = series
        for by_colour in plots.values():
            lines = {colour: figure.lines[series] for colour, series in by_colour.items()}
            legend = []
            for colour, points in lines.items():
                last = max(points)
                when = "" if last == len(trend.runs) - 1 else f", last measured at {trend.runs[last].name}"
                legend.append((colour, by_colour[colour], trend_plot.value_text(points[last]) + when))
            yield _Card(figure, trend_plot.plot(trend.runs, lines), legend)


# The file


def require_replaceable(page: Path) -> None:
    """Fail unless the file is absent, or is a page as `write_page` wrote it."""
    try:
        content = page.read_bytes()
    except FileNotFoundError:
        return
    except OSError as error:
        raise ProbeError(f"Cannot write {page} ({one_line(error)}). Choose another -o.") from error
    if content != _with_digest(content.rpartition(b"<!--")[0]):
        raise ProbeError(
            f"{page} was not written by `latent-probes trend`, or has been edited since, and would be overwritten. "
            "Move it, or choose another -o."
        )


def write_page(trend: Trend, page: Path) -> None:
    write_atomically(page, _with_digest(render(trend).encode(errors="replace")))


def _with_digest(content: bytes) -> bytes:
    """The page records its own digest, so that it is still known as ours when it is copied without its folder."""
    return content + f"<!-- latent-probes trend, sha256 {hashlib.sha256(content).hexdigest()} -->\n".encode()
