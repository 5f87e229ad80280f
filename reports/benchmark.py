"""`benchmark.json`: every figure, in the `customBiggerIsBetter` form of github-action-benchmark."""

from __future__ import annotations

import itertools
import json
from typing import Any

from latent_probes.results.formatting import span
from latent_probes.results.results import Results
from latent_probes.results.tracked import TrackedFigure, sole_model, tracked_figures

BENCHMARK = "benchmark.json"
#: The action writes names and units into a Markdown table, and escapes nothing.
_MARKUP = str.maketrans(dict.fromkeys("`|<>[]\r\n", "_"))


def render(results: Results) -> str:
    """A cell that the gate could not compare is left out, since the action would compare it with the last commit's."""
    incomparable = {(row.probe, row.encoder) for row in results.comparison if row.change == "incomparable"}
    model = sole_model(results)
    entries: dict[str, dict[str, Any]] = {}
    for tracked in sorted(tracked_figures(results), key=lambda one: (one.result.encoder, one.result.probe)):
        if (tracked.result.probe, tracked.result.encoder) not in incomparable:
            name = _name(results, tracked, model)
            numbered = (f"{name} ({number})" for number in itertools.count(2))
            name = next(free for free in itertools.chain([name], numbered) if free not in entries)
            entries[name] = {"name": name, **_measurement(results, tracked)}
    return json.dumps(list(entries.values()), indent=1) + "\n"


def _name(results: Results, tracked: TrackedFigure, sole: str | None) -> str:
    """The action follows a figure by its name, so that leaves out the name of a sole model."""
    column = tracked.view.removeprefix(":") if tracked.model == sole else results.label(tracked.result.encoder)
    name = f"{column}/{tracked.name}" if column else tracked.name
    return (f"1 - {name}" if tracked.lower_is_better else name).translate(_MARKUP)


def _measurement(results: Results, tracked: TrackedFigure) -> dict[str, Any]:
    """Where lower is better, it is of one minus the figure."""
    unit, value, interval = tracked.figure.label, tracked.figure.value, tracked.figure.interval
    if tracked.lower_is_better:
        unit, value, interval = f"1 - {unit}", 1 - value, interval and (1 - interval[1], 1 - interval[0])
    return {
        "unit": unit.translate(_MARKUP),
        "value": round(value, 6),
        **({"range": span(interval, ".3f")} if interval else {}),
        "extra": f"{results.label(tracked.result.encoder)}, {len(tracked.result.trials)} trials",
    }
