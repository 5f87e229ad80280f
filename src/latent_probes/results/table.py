"""Results as flat rows, for the DataFrame and the CSV."""

from __future__ import annotations

from typing import Any

from latent_probes.results.earlier import METRIC_NAMES
from latent_probes.results.readings import Reading
from latent_probes.results.records import Findings

_CONTROLS = ["chance", "pixels", "do_nothing", "without_inputs", "coverage", "codebook_distance"]
_METRICS = ["recall_at_5", "mean_average_precision", "loss"]
_COLUMNS = [
    *["probe", "encoder", "verdict", "score", "low", "high", "trials", "margin", "share"],
    *_CONTROLS,
    *["change", "stand_in", "note"],
    *_METRICS,
]


def _column(figure: Reading) -> str:
    name = METRIC_NAMES.get(figure.name, figure.name)
    return f"figure_{name}" if name in ["kind", *_COLUMNS] and name not in _METRICS else name


def columns_of(results: Findings) -> list[str]:
    """The usual ones, and then one for each further figure."""
    return list(dict.fromkeys([*_COLUMNS, *(_column(figure) for r in results.results for figure in r.figures[1:])]))


def flat_metrics(results: Findings, encoder: str | None) -> dict[str, float]:
    models = [name for name, info in results.encoders.items() if not info.rests_on]
    bare = encoder or (models[0] if len(models) == 1 else None)
    broken = {(gap.probe, gap.encoder) for gap in results.gaps if gap.status == "error"}
    numbers: dict[str, float] = {}
    for result in results.results:
        if encoder in (None, result.encoder) and (result.probe, result.encoder) not in broken:
            key = result.probe if result.encoder == bare else f"{result.encoder}/{result.probe}"
            numbers |= {key: result.score} | {f"{key}/{figure.name}": figure.value for figure in result.figures[1:]}
    return numbers


def probe_rows(results: Findings) -> list[dict[str, Any]]:
    changes = {(c.probe, c.encoder): c.change for c in results.comparison}
    rows: list[dict[str, Any]] = [
        r.model_dump(include={"probe", "encoder", "verdict", "score", "margin", "share"})
        | {"low": r.interval[0], "high": r.interval[1], "trials": len(r.trials), "note": " ".join(r.notes)}
        | {name: r.controls.get(name) for name in _CONTROLS}
        | {name: r.metrics.get(name) for name in _METRICS}
        | {_column(figure): figure.value for figure in r.figures[1:]}
        for r in results.results
    ]
    cells = {(row["probe"], row["encoder"]): row for row in rows}
    for gap in results.gaps:  # a score beside an error must not show as a pass
        if not gap.search or gap.status == "error":
            cell = cells.setdefault((gap.probe, gap.encoder), {"probe": gap.probe, "encoder": gap.encoder})
            cell |= {"verdict": gap.status, "note": gap.reason}
    for comparison in results.comparison:
        if comparison.change == "incomparable":
            cells[comparison.probe, comparison.encoder] |= {"verdict": "error", "note": comparison.reason}
        elif comparison.word == "possible loss":
            cell = cells[comparison.probe, comparison.encoder]
            cell["note"] = f"{comparison.reason}. {cell['note']}".strip()
    rows = list(cells.values())
    for row in rows:
        row["change"] = changes.get((row["probe"], row["encoder"]))
        row["stand_in"] = results.encoders[row["encoder"]].stand_in
    return rows
