"""Results as flat rows, for the DataFrame and the CSV, and as flat numbers, for a training log."""

from __future__ import annotations

from typing import Any

from latent_probes.results.schema import METRIC_NAMES, MetricValue, PartialResults, ProbeResult

_CONTROLS = ["chance", "pixels", "do_nothing", "without_inputs", "coverage", "codebook_distance"]
_METRICS = ["recall_at_5", "mean_average_precision", "loss"]
_COLUMNS = [
    *["probe", "encoder", "verdict", "score", "low", "high", "trials", "margin", "share"],
    *_CONTROLS,
    *["change", "stand_in", "note"],
    *_METRICS,
]


def _column(figure: MetricValue) -> str:
    """The column of a figure other than the score. It gets a prefix if its name is that of another column."""
    name = METRIC_NAMES.get(figure.name, figure.name)
    return f"figure_{name}" if name in ["kind", *_COLUMNS] and name not in _METRICS else name


def columns_of(results: PartialResults) -> list[str]:
    """The columns of `probe_rows`: the fixed ones, and then one for each further figure."""
    further = [_column(figure) for result in results.results for figure in result.figures[1:]]
    return list(dict.fromkeys([*_COLUMNS, *further]))


def flat_metrics(results: PartialResults, encoder: str | None) -> dict[str, float]:
    """Each figure by its key, as `Results.metrics` describes. A cell with an error is left out."""
    models = [name for name, info in results.encoders.items() if not info.parent]
    unprefixed = encoder or (models[0] if len(models) == 1 else None)
    numbers: dict[str, float] = {}
    for result in results.sound_results():
        if encoder in (None, result.encoder):
            key = result.probe if result.encoder == unprefixed else f"{result.encoder}/{result.probe}"
            numbers[key] = result.score
            for figure in result.figures[1:]:
                numbers[f"{key}/{figure.name}"] = figure.value
    return numbers


def probe_rows(results: PartialResults) -> list[dict[str, Any]]:
    """One row for each probe and encoder, with those that gave no result. A row may lack some columns."""
    rows = {(result.probe, result.encoder): _row(result) for result in results.results}
    for gap in results.gaps:
        if not gap.search or gap.status == "error":  # a score beside an error must not show as a pass
            row = rows.setdefault((gap.probe, gap.encoder), {"probe": gap.probe, "encoder": gap.encoder})
            row.update(verdict=gap.status, note=gap.reason)
    for comparison in results.comparison:
        cell = (comparison.probe, comparison.encoder)
        if comparison.change == "incomparable":
            rows[cell].update(verdict="error", note=comparison.reason)
        elif comparison.word == "possible loss":
            rows[cell]["note"] = f"{comparison.reason}. {rows[cell]['note']}".strip()
    changes = {(comparison.probe, comparison.encoder): comparison.change for comparison in results.comparison}
    for (probe, encoder), row in rows.items():
        row.update(change=changes.get((probe, encoder)), stand_in=results.encoders[encoder].stand_in)
    return list(rows.values())


def _row(result: ProbeResult) -> dict[str, Any]:
    return {
        **result.model_dump(include={"probe", "encoder", "verdict", "score", "margin", "share"}),
        "low": result.interval[0],
        "high": result.interval[1],
        "trials": len(result.trials),
        "note": " ".join(result.notes),
        **{name: result.controls.get(name) for name in _CONTROLS},
        **{name: result.metrics.get(name) for name in _METRICS},
        **{_column(figure): figure.value for figure in result.figures[1:]},
    }
