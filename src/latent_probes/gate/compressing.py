"""What each compressed column costs against its whole vectors, and the smallest that stays within the tolerances."""

from __future__ import annotations

from latent_probes.encoders.compression import stored_bytes
from latent_probes.errors import IncomparableError
from latent_probes.gate.compare import Comparer
from latent_probes.gate.policy import Policy
from latent_probes.results.anchors import decode_anchors
from latent_probes.results.model import Compression, Results, Shift
from latent_probes.results.records import Comparison, FigureChange


def _past_its_tolerance(policy: Policy, comparison: Comparison, change: FigureChange) -> bool:
    """A figure counts by its value, significant or not: too few photos must not make a size look safe."""
    if change.kind != "figure":
        return change.ruling == "regressed"
    names = [change.name, "score"] if change is comparison.figures[0] else [change.name]
    return round(abs(change.new - change.old), 6) > policy.tolerance(comparison.probe, *names)


def _row(results: Results, name: str, comparer: Comparer) -> Compression:
    info = results.encoders[name]
    assert info.compressed is not None
    of, shifts = info.compressed.of, []
    pairs = [(results.get(new.probe, of), new) for new in results.results if new.encoder == name]
    whole = bool(pairs) and not any(gap.encoder == name and gap.status != "not-applicable" for gap in results.gaps)
    for old, new in pairs:
        try:
            comparison = comparer.compare(old, new) if old else None
        except IncomparableError:
            comparison = None
        whole &= comparison is not None
        shifts += [
            Shift(probe=new.probe, change=change, outside=change.harm > 0 and comparison.direction != "ignored")
            for change in (comparison.figures if comparison else [])
            if comparison and _past_its_tolerance(comparer.policy, comparison, change)
        ]
    return Compression(
        encoder=name,
        of=of,
        bytes=stored_bytes(decode_anchors(info).shape[1], info.compressed.method),
        whole_bytes=stored_bytes(decode_anchors(results.encoders[of]).shape[1]),
        shifts=shifts,
        within=not any(shift.outside for shift in shifts) if whole else None,
    )


def compression(results: Results) -> list[Compression]:
    """Its comparisons have a chance of a false alarm of their own, and are no part of the gate's."""
    ran = {name for name, info in results.encoders.items() if info.anchors}
    names = [name for name, info in results.encoders.items() if info.compressed and {name, info.compressed.of} <= ran]
    comparer = Comparer(
        Policy.model_validate(results.run.policy or {}), sum(r.encoder in names for r in results.results)
    )
    rows = [_row(results, name, comparer) for name in names]
    for of in {row.of for row in rows}:
        if fit := [row for row in rows if row.of == of and row.within]:
            min(fit, key=lambda row: (row.bytes, len(row.shifts))).smallest = True
    return rows
