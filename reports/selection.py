"""Which encoders and results a report's sentences speak of."""

from __future__ import annotations

from latent_probes.results.results import Results
from latent_probes.results.schema import ProbeResult


def has_failed(results: Results) -> bool:
    return bool(results.gate and not results.gate.passed)


def standalone(results: Results) -> list[str]:
    """The encoders that are not a step of a sweep, a block of a model or a compressed form."""
    return [name for name, info in results.encoders.items() if info.sweep is None and info.parent is None]


def measured(results: Results) -> list[str]:
    """The standalone encoders that have a result."""
    scored = {result.encoder for result in results.results}
    return [name for name in standalone(results) if name in scored]


def without_controls(results: Results, names: list[str]) -> list[str]:
    return [name for name in names if not results.encoders[name].control]


def without_errors(results: Results) -> list[ProbeResult]:
    """The results whose test did not also end in an error."""
    errors = {(gap.probe, gap.encoder) for gap in results.gaps if gap.status == "error"}
    return [result for result in results.results if (result.probe, result.encoder) not in errors]


def valid_results(results: Results) -> list[ProbeResult]:
    """The results that the matrix shows with a verdict: no error, and none that the gate could not compare."""
    incomparable = {(c.probe, c.encoder) for c in results.comparison if c.change == "incomparable"}
    return [result for result in without_errors(results) if (result.probe, result.encoder) not in incomparable]


def is_plain_search(result: ProbeResult | None) -> bool:
    """Whether it is the search of the user's gallery with unchanged queries."""
    return bool(result and result.gallery and result.gallery.plain)


def searches_another_index(result: ProbeResult | None) -> bool:
    """Whether the gallery's vectors were made by another encoder than the queries'."""
    return bool(result and result.gallery and result.gallery.indexed_by)


def best_first(row: list[ProbeResult]) -> list[ProbeResult]:
    """By score, and where scores tie by the second figure."""
    return sorted(row, key=lambda result: [-figure.value for figure in result.figures[:2]])
