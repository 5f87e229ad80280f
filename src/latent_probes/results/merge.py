"""Adding up the findings of tests, and merging the results of separate jobs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from latent_probes.errors import IncomparableError, ProbeError
from latent_probes.results.model import ClaimResult, EncoderInfo, Findings, ProbeResult, Results, Sweep

#: What identifies a row of each list.
_KEYS: dict[str, Callable[[Any], tuple[object, ...]]] = {
    "claims": lambda row: (row.claim, row.encoder),
    "extensions": lambda row: (row.claim, row.encoder),
    "results": lambda row: (row.probe, row.encoder),
    "searches": lambda row: (row.probe, row.encoder),
    "gaps": lambda row: (row.probe, row.encoder, row.search),
    "comparison": lambda row: (row.probe, row.encoder),
    "drift": lambda row: (row.encoder,),
    "exhibits": lambda row: (row.figure, row.encoder),
}
#: Margins of one model differ by far less than this between machines and batch sizes.
_SAME_MARGIN = 1e-3


def _weight(row: Any) -> tuple[bool, ...]:
    """Of two rows for one cell, a failure outweighs a pass, and anything outweighs "not run"."""
    failed = any(getattr(row, sign, False) for sign in ("fails", "falls_short", "surprise", "error"))
    return failed, getattr(row, "status", None) != "not-run"


def absorb(total: Findings, more: Findings) -> None:
    for name, key in _KEYS.items():
        if added := getattr(more, name):
            rows = {key(row): row for row in getattr(total, name)}
            for row in added:
                rows[key(row)] = max(rows.get(key(row), row), row, key=_weight)
            setattr(total, name, list(rows.values()))
    for name, info in more.encoders.items():
        total.encoders[name] = _combined(total.encoders[name], info) if name in total.encoders else info
    total.pictures |= more.pictures


def _combined(first: EncoderInfo, second: EncoderInfo) -> EncoderInfo:
    fullest = max(first, second, key=lambda info: info.readout is not None)
    worst = min(first, second, key=lambda info: ["error", "ok", "unavailable"].index(info.status))
    counts = {name: getattr(first, name) + getattr(second, name) for name in ("forward_passes", "cache_hits")}
    return fullest.model_copy(update={"status": worst.status, "reason": worst.reason, **counts})


def finish(results: Results) -> Results:
    """Fill in what follows from the rows, and put them in an order that does not depend on the run's."""
    order = list(results.encoders)
    for name, key in _KEYS.items():
        getattr(results, name).sort(key=lambda row, key=key: (order.index(row.encoder), key(row)))
    found = {(s.probe, s.encoder): s.counterexample for s in results.searches}
    for result in results.results:
        result.counterexample = found.get((result.probe, result.encoder), result.counterexample)
    measured = {(r.probe, r.encoder, False) for r in results.results} | {(*cell, True) for cell in found}
    results.gaps = [g for g in results.gaps if g.status == "error" or _KEYS["gaps"](g) not in measured]
    results.sweeps = [_sweep(results, n) for n in dict.fromkeys(e.sweep for e in results.encoders.values()) if n]
    return results


def _sweep(results: Results, name: str) -> Sweep:
    from natsort import natsorted

    steps = natsorted(step for step, info in results.encoders.items() if info.sweep == name)
    bad = {(c.probe, c.encoder) for c in results.comparison if c.fails and c.change != "undecided"}
    probes = dict.fromkeys(r.probe for r in results.results if r.encoder in steps)
    first = {probe: next((step for step in steps if (probe, step) in bad), None) for probe in probes}
    return Sweep(name=name, steps=steps, first_regressed=first)


def merge(parts: Mapping[str, Results]) -> Results:
    """Join the results of several jobs, given by file name. They must agree wherever they overlap."""
    files = list(parts)
    total = parts[files[0]].model_copy(deep=True)
    for index, file in enumerate(files[1:], 1):
        part = parts[file]
        for earlier in files[:index]:
            if conflict := _conflict(parts[earlier], part):
                raise IncomparableError(
                    f"{earlier} and {file} conflict: {conflict}. Merge jobs of one run, and give each model its "
                    "own name with --probe-model NAME=SPEC."
                )
        absorb(total, part)
        total.complete &= part.complete
        total.run.probe_tests += part.run.probe_tests
        total.run.deselected = [probe for probe in total.run.deselected if probe in part.run.deselected]
        total.run.notes = list(dict.fromkeys(total.run.notes + part.run.notes))
        total.run.device = ", ".join(dict.fromkeys([*total.run.device.split(", "), part.run.device]))
    if not total.encoders:
        raise ProbeError(f"{', '.join(files)} holds no results. Give the results.json of a run.")
    return finish(total)


def _conflict(first: Results, second: Results) -> str | None:
    for setting in ("seed", "sampler", "trials"):
        if (one := getattr(first.run, setting)) != (other := getattr(second.run, setting)):
            return f"{setting} {one} against {other}"
    for name in first.encoders.keys() & second.encoders.keys():
        infos = first.encoders[name], second.encoders[name]
        identity = "fingerprint" if all(info.fingerprint for info in infos) else "spec"
        for field in (identity, "readout", "dtype"):
            if len({getattr(info, field) for info in infos} - {None}) > 1:
                return f"the encoder {name} differs in its {field}"
    for result in second.results:
        if (twin := first.get(result.probe, result.encoder)) and not _same_trials(twin, result):
            return f"{result.probe} of {result.encoder} has other trial values"
    earlier = {(c.claim, c.encoder): c for c in first.claims + first.extensions}
    for claim in second.claims + second.extensions:
        if not _same_claim(earlier.get((claim.claim, claim.encoder), claim), claim):
            return f"the claim {claim.claim} of {claim.encoder} has another outcome"
    return None


def _same_trials(first: ProbeResult, second: ProbeResult) -> bool:
    return len(first.trials) == len(second.trials) and all(
        (a.digest, a.rate) == (b.digest, b.rate) and abs(a.margin - b.margin) < _SAME_MARGIN
        for a, b in zip(first.trials, second.trials, strict=True)
    )


def _same_claim(first: ClaimResult, second: ClaimResult) -> bool:
    return first.status == second.status or "not-run" in (first.status, second.status)
