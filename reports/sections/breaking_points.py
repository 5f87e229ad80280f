"""Breaking points: for each change, recall over its ladder, a picture at each level, and where search breaks."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from latent_probes.errors import listed
from latent_probes.numerics.breaking_point import KEPT
from latent_probes.reports.section import (
    Block,
    Card,
    Crossing,
    Grid,
    Items,
    LinePlot,
    LinePlots,
    Output,
    Priority,
    Section,
    Series,
    Strip,
    Text,
)
from latent_probes.reports.sections.measure_output import curve_points
from latent_probes.reports.selection import best_first, standalone, without_errors
from latent_probes.results.curves import breaking_curves, position_text
from latent_probes.results.results import Results
from latent_probes.results.schema import CurveResult

#: The terminal leaves any further breaking points to the matrix.
_MOST_TERMINAL_LINES = 4
#: Of a longer sweep, only some steps are shown.
_MOST_STEPS = 6


def section(results: Results) -> Section | None:
    sound = {(result.probe, result.encoder) for result in without_errors(results)}
    hidden = _hidden_steps(results)
    by_probe: dict[str, list[CurveResult]] = defaultdict(list)
    for (probe, encoder), curve in sorted(breaking_curves(results).items(), key=lambda item: item[0][0]):
        if (probe, encoder) in sound and encoder not in hidden:
            by_probe[probe].append(curve)
    if not by_probe:
        return None
    # In a gate, the reasons say where a breaking point has moved.
    leading = [] if results.comparison else _leading_curves(results, by_probe)
    others = [curve for curves in by_probe.values() for curve in curves if curve not in leading[:1]]
    lines = [f"{curve.probe} of {results.label(curve.encoder)}: {curve.summary}" for curve in others]
    blocks: list[Block] = [
        Items(lines, shown_in=Output.TEXT if len(lines) <= _MOST_TERMINAL_LINES else Output.MARKDOWN | Output.VERBOSE),
        Text(_definition(results, next(iter(by_probe))), quiet=True),
        Grid([_card(results, curves) for curves in by_probe.values()], shown_in=Output.PAGE),
    ]
    sentences = _findings(results, *leading) if leading else []
    return Section("breaking-points", "Breaking points", 42, blocks, opening={Priority.BREAKING_POINT: sentences})


def _definition(results: Results, probe: str) -> str:
    result = results.get(probe)
    queries = f"{result.gallery.queries:,} queries" if result and result.gallery else "queries"
    return (
        f"Search breaks at the level where recall@1 has fallen to {KEPT:.0%} of that of the same {queries} unchanged. "
        "Brackets are 95% intervals."
    )


def _hidden_steps(results: Results) -> set[str]:
    """Of a long sweep, all but its ends, the step to ship and the first that fails on each curve."""
    hidden = set()
    curve_probes = {probe for probe, _ in breaking_curves(results)}
    for sweep in results.sweeps:
        if len(sweep.steps) > _MOST_STEPS:
            first_failing = [step for probe, step in sweep.first_regressed.items() if probe in curve_probes]
            hidden |= set(sweep.steps[1:-1]) - {sweep.recommended, *first_failing}
    return hidden


def _leading_curves(results: Results, by_probe: dict[str, list[CurveResult]]) -> list[CurveResult]:
    """The curves of the encoder that does best on the first one. Those that break come first."""
    first_probe = next(iter(by_probe))
    whole_models = [r for r in results.results if r.probe == first_probe and r.encoder in standalone(results)]
    rivals = [result for result in results.ranked() if result.probe == first_probe] or whole_models
    if not rivals:
        return []
    encoder = best_first(rivals)[0].encoder
    own = [curve for curves in by_probe.values() for curve in curves if curve.encoder == encoder]
    return sorted(own, key=lambda curve: curve.breaking_point is None)


def _findings(results: Results, leading: CurveResult, *others: CurveResult) -> list[str]:
    """One breaking point in full, and the others in brief."""
    sentence = leading.summary
    if len(results.encoders) > 1:
        sentence = f"With {results.encoder_label(leading.encoder)}, {sentence[:1].lower()}{sentence[1:]}"
    breaking = [f"{position_text(c)} on {c.probe}" for c in others if c.breaking_point is not None]
    return [sentence, f"It also breaks at {listed(breaking, 3)}."] if breaking else [sentence]


def _card(results: Results, curves: list[CurveResult]) -> Card:
    probe = curves[0].probe
    named = [(results.label(curve.encoder), curve) for curve in curves]
    series = [_series(label, curve) for label, curve in named]
    for label, colour_of, curve in _baseline_curves(results, probe):
        series.append(replace(_series(label, curve), dashed=True, colour_of=colour_of))
        named.append((label, curve))
    levels = curves[0].levels
    plot = LinePlot(
        "",
        series,
        curves[0].level_label,
        curves[0].value_label,
        log_x=True,
        x_descends=levels[0] > levels[-1],
        y_range=(0, 1),
    )
    caption = "Recall@1 at each level, with its interval. A ring marks a breaking point."
    result = results.get(probe, curves[0].encoder)
    blocks: list[Block] = [LinePlots(f"curves-{probe}", caption, [plot], small=True)]
    blocks += [Strip.of(strip) for strip in (result.strips if result else [])]
    blocks.append(Items([f"{label} (clean {curve.clean or 0:.2f}): {curve.summary}" for label, curve in named]))
    return Card(blocks, title=probe, note=result.question if result else "")


def _baseline_curves(results: Results, probe: str) -> list[tuple[str, str, CurveResult]]:
    """The baseline's curves that were compared, each after its label and that of the first encoder that it gates."""
    stored = breaking_curves(results.baseline) if results.baseline else {}
    gates: dict[str, str] = {}
    for comparison in results.comparison:
        if comparison.probe == probe and (probe, comparison.against) in stored:
            gates.setdefault(comparison.against, results.label(comparison.encoder))
    return [
        ("baseline" if len(gates) == 1 else f"{name}, baseline", gated, stored[probe, name])
        for name, gated in gates.items()
    ]


def _series(label: str, curve: CurveResult) -> Series:
    crossing = None
    if curve.outcome == "breaks" and curve.breaking_point and curve.interval and curve.clean:
        crossing = Crossing(curve.breaking_point, KEPT * curve.clean, curve.interval)
    return Series(label, curve_points(curve), crossing=crossing)
