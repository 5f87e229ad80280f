"""What each compressed column costs against its whole vectors, and the smallest that stays within the tolerances."""

from __future__ import annotations

import math
from collections.abc import Iterator

from latent_probes.encoders.compression import stored_bytes
from latent_probes.errors import IncomparableError
from latent_probes.gate.compare import compare
from latent_probes.gate.moves import figure_change
from latent_probes.gate.policy import Policy
from latent_probes.results.anchors import decode_anchors
from latent_probes.results.model import Compression, Results, Shift
from latent_probes.results.records import Comparison, FigureChange, ProbeResult


def _past_their_tolerance(policy: Policy, comparison: Comparison, result: ProbeResult) -> Iterator[FigureChange]:
    """A whole figure counts by its value, significant or not: too few photos must not make a size look safe.

    A class, a subgroup and the attribute's share count as they do in the gate. The margin does not count, since it
    depends on the number of dimensions.
    """
    for change in comparison.figures:
        is_past = round(abs(change.new - change.old), 6) > policy.tolerance(result, change.name)
        if is_past if change.kind == "figure" else change.ruling == "regressed":
            yield change
    if comparison.share:
        tolerance = policy.diagnostic_tolerance(comparison.probe, "share")
        share = figure_change("share", "attribute's share", comparison.share, "steady", tolerance, math.inf)
        if share.ruling == "regressed":
            yield share


def _compared(policy: Policy, old: ProbeResult | None, new: ProbeResult) -> Comparison | None:
    try:
        return compare(old, new, policy) if old else None
    except IncomparableError:
        return None


def _possible_loss(comparison: Comparison) -> float:
    """Even where no trial of n has changed, 3 in n may."""
    return round(min(1.0, max(-comparison.figures[0].interval[0], 3 / max(comparison.trials, 1))), 4)


def _row(results: Results, name: str, policy: Policy) -> Compression:
    info = results.encoders[name]
    assert info.compressed is not None
    of = info.compressed.of
    own = {result.probe: result for result in results.results if result.encoder == name}
    comparisons = [_compared(policy, results.get(probe, of), result) for probe, result in own.items()]
    lost = any(gap.encoder == name and gap.status != "not-applicable" for gap in results.gaps)
    is_known = bool(comparisons) and None not in comparisons and not lost
    shifts = [
        Shift(probe=comparison.probe, change=change, outside=change.harm > 0 and comparison.direction != "ignored")
        for comparison in filter(None, comparisons)
        for change in _past_their_tolerance(policy, comparison, own[comparison.probe])
    ]
    searches = {r.probe for r in results.results if r.gallery and r.gallery.plain}
    losses = [_possible_loss(c) for c in filter(None, comparisons) if c.probe in searches and c.figures]
    width = decode_anchors(results.encoders[of]).shape[1]
    return Compression(
        encoder=name,
        of=of,
        bytes=stored_bytes(width, info.compressed.method),
        whole_bytes=stored_bytes(width),
        shifts=shifts,
        within=not any(shift.outside for shift in shifts) if is_known else None,
        possible_loss=max(losses, default=0.0),
    )


def compression(results: Results) -> list[Compression]:
    """Its comparisons only inform, and are no part of the gate's."""
    ran = {name for name, info in results.encoders.items() if info.anchors}
    names = [name for name, info in results.encoders.items() if info.compressed and {name, info.compressed.of} <= ran]
    policy = Policy.model_validate(results.run.policy or {})
    rows = [_row(results, name, policy) for name in names]
    for of in {row.of for row in rows}:
        if fit := [row for row in rows if row.of == of and row.within]:
            min(fit, key=lambda row: (row.bytes, len(row.shifts))).smallest = True
    return rows
