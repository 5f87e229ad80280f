"""What a probe's trials give beside its score: ungated facts, and a bar that is set from chance."""

from __future__ import annotations

from latent_probes.numerics.intervals import BAR
from latent_probes.reports.section import Output, Priority, Section, Table, TableCell
from latent_probes.reports.sections.encoders import only_encoder, who_can
from latent_probes.reports.selection import without_errors
from latent_probes.results.results import Results
from latent_probes.results.schema import METRIC_NAMES, ProbeResult

_MOST_TEXT_ROWS = 8


def section(results: Results) -> Section | None:
    by_trials = [result for result in results.results if not result.gallery]
    probes = {result.probe for result in by_trials if _facts(result) or has_bar_from_chance(result)}
    rows = sorted((result for result in by_trials if result.probe in probes), key=lambda result: result.probe)
    if not rows:
        return None
    of_models = [result for result in rows if not (results.encoders[result.encoder].block or _is_repeat(result, rows))]
    tables = [_table(results, of_models, Output.TEXT), _table(results, rows, Output.PAGE)]
    return Section("facts", "Beside the scores", 65, tables, opening={Priority.PATCHES: _patch_failure(results)})


def _patch_failure(results: Results) -> list[str]:
    """The only encoder's failing patch probe. Matching by place comes first, since it also spoils the matches."""
    name = only_encoder(results)
    own = [result for result in without_errors(results) if result.encoder == name and "patches" in result.markers]
    failing = [result for result in own if result.verdict == "fail"]
    return [who_can(results, failing[-1:])] if failing else []


def has_bar_from_chance(result: ProbeResult) -> bool:
    return result.bar != BAR and "chance" in result.controls


def _is_repeat(result: ProbeResult, rows: list[ProbeResult]) -> bool:
    """Whether it has the usual bar, and its facts stand in a row of that encoder which has a bar to show."""
    with_bar = [row for row in rows if row.encoder == result.encoder and has_bar_from_chance(row)]
    return not has_bar_from_chance(result) and any(_facts(result).items() <= _facts(row).items() for row in with_bar)


def _facts(result: ProbeResult) -> dict[str, float]:
    """`metrics` holds the figures too."""
    figures = {METRIC_NAMES.get(figure.name, figure.name) for figure in result.figures}
    return {name: value for name, value in result.metrics.items() if name not in figures}


def _table(results: Results, shown: list[ProbeResult], output: Output) -> Table:
    names = list(dict.fromkeys(name for result in shown for name in _facts(result)))
    rows: list[list[TableCell]] = []
    for result in shown:
        scores = (result.score, result.controls.get("chance"), result.bar)
        cells = [None if score is None else f"{score:.2f}" for score in scores]
        rows.append([result.probe, results.label(result.encoder), *cells, *map(_facts(result).get, names)])
    labels = [name.replace("_", " ").capitalize() for name in names]
    note = "Each of these is judged against the bar in its row." + " Only the score is gated." * bool(names)
    headings = ["Probe", "Encoder", "Score", "Chance", "Bar", *labels]
    return Table(headings, rows, note=note, first_rows=_MOST_TEXT_ROWS, shown_in=output)
