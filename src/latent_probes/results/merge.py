"""Adding up the findings of tests, and merging the results of separate jobs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any

from latent_probes.encoders.redaction import MASK
from latent_probes.errors import IncomparableError, ProbeError
from latent_probes.results.anchors import vectors_differ
from latent_probes.results.model import Results
from latent_probes.results.records import ClaimResult, EncoderInfo, Findings, ProbeResult

#: What identifies a row of each list.
_KEYS: dict[str, Callable[[Any], tuple[object, ...]]] = {
    "claims": lambda row: (row.claim, row.encoder),
    "extensions": lambda row: (row.claim, row.encoder),
    "results": lambda row: (row.probe, row.encoder),
    "searches": lambda row: (row.probe, row.encoder),
    "gaps": lambda row: (row.probe, row.encoder, row.search),
    "left_out": lambda row: (row.probe, row.encoder),
    "comparison": lambda row: (row.probe, row.encoder),
    "drift": lambda row: (row.encoder,),
    "parity": lambda row: (row.encoder,),
    "agreements": lambda row: (row.encoder, row.image_set),
    "exhibits": lambda row: (row.figure, row.encoder),
}
#: Margins of one model differ by far less than this between machines and batch sizes.
_SAME_MARGIN = 1e-3


def _weight(row: Any) -> tuple[bool, bool, int]:
    """Of two rows for one cell, a failure outweighs a pass, anything outweighs "not run", and more trials fewer."""
    failed = any(getattr(row, sign, False) for sign in ("fails", "falls_short", "surprise", "error", "cause"))
    status, trials = getattr(row, "status", None), getattr(row, "trials", 0)
    failed = failed or status == "error" or (status is not None and getattr(row, "required", False))
    return failed, status != "not-run", trials if isinstance(trials, int) else len(trials)


def absorb(total: Findings, more: Findings) -> None:
    for name, key in _KEYS.items():
        if added := getattr(more, name):
            rows = {key(row): row for row in getattr(total, name)}
            for row in added:
                rows[key(row)] = max(rows.get(key(row), row), row, key=_weight)
            setattr(total, name, list(rows.values()))
    for name, info in more.encoders.items():
        total.encoders[name] = _combined(total.encoders[name], info) if name in total.encoders else info
    total.failed_tests += [test for test in more.failed_tests if test not in total.failed_tests]
    total.data_notes = list(dict.fromkeys(total.data_notes + more.data_notes))
    total.pictures |= more.pictures
    total.photo_sets |= more.photo_sets


def _combined(first: EncoderInfo, second: EncoderInfo) -> EncoderInfo:
    fullest = max(first, second, key=lambda info: info.readout is not None)
    worst = min(first, second, key=lambda info: ["error", "ok", "unavailable"].index(info.status))
    counts = {name: getattr(first, name) + getattr(second, name) for name in ("forward_passes", "cache_hits")}
    return fullest.model_copy(update={"status": worst.status, "reason": worst.reason, **counts})


def put_in_order(results: Findings) -> None:
    """Order the rows in a way that does not depend on the run's, and drop the gaps that a result has filled."""
    order = list(results.encoders)
    for name, key in _KEYS.items():
        getattr(results, name).sort(key=lambda row, key=key: (order.index(row.encoder), key(row)))
    results.data_notes = sorted(set(results.data_notes))
    results.failed_tests.sort(key=lambda test: test.test)
    found = {(s.probe, s.encoder): s.counterexample for s in results.searches}
    for result in results.results:
        result.counterexample = found.get((result.probe, result.encoder), result.counterexample)
    measured = {(r.probe, r.encoder, False) for r in results.results} | {(*cell, True) for cell in found}
    results.gaps = [g for g in results.gaps if g.status == "error" or _KEYS["gaps"](g) not in measured]
    planned = measured | {_KEYS["gaps"](gap) for gap in results.gaps}
    results.left_out = [gap for gap in results.left_out if _KEYS["gaps"](gap) not in planned]


def merge(parts: Mapping[str, Results]) -> Results:
    """Join the rows of several jobs, given by file name. They must agree wherever they overlap."""
    files = list(parts)
    total = parts[files[0]].model_copy(deep=True)
    run = total.run
    for index, file in enumerate(files[1:], 1):
        part = parts[file]
        for earlier in files[:index]:
            if conflict := _conflict(parts[earlier], part):
                raise IncomparableError(
                    f"{earlier} and {file} conflict: {conflict}. Merge jobs of one run, and give each model its "
                    "own name with --probe-model NAME=SPEC."
                )
        run.jobs = [*total.jobs, *part.jobs]
        absorb(total, part)
        total.complete &= part.complete
        run.probe_tests += part.run.probe_tests
        run.deselected = [probe for probe in run.deselected if probe in part.run.deselected]
        run.notes = list(dict.fromkeys(run.notes + part.run.notes))
        run.device = ", ".join(dict.fromkeys([*run.device.split(", "), part.run.device]))
        run.has_baseline |= part.run.has_baseline
        run.goal = run.goal or part.run.goal
    if not total.encoders:
        raise ProbeError(f"{', '.join(files)} holds no results. Give the results.json of a run.")
    run.encoders_left_out, run.encoders_missing = [], _run_by_no_job(list(parts.values()), total)
    return total


def side_by_side(parts: Mapping[str, Results]) -> Results:
    """The probe results of separate runs. Different models of one name are told apart by their file's."""
    pairs = list(combinations(parts.values(), 2))
    clashing = {name for one, other in pairs for name in one.encoders if difference_of(one, other, name)}
    renamed = {}
    for file, part in parts.items():
        names = {name: f"{name} ({file})" if name in clashing else name for name in part.encoders}
        renamed[file] = Results(
            complete=part.complete,
            run=part.run,
            encoders={names[name]: info for name, info in part.encoders.items()},
            results=[row.model_copy(update={"encoder": names[row.encoder]}) for row in part.results],
            gaps=[row.model_copy(update={"encoder": names[row.encoder]}) for row in part.gaps],
        )
    total = merge(renamed)
    put_in_order(total)
    return total


def _run_by_no_job(parts: list[Results], total: Results) -> list[str]:
    """The baseline's encoders that one job left to the others, and that none of them ran."""
    expected = [name for part in parts for name in [*(part.run.encoders_left_out or []), *part.run.encoders_missing]]
    present = total.encoders.keys() | {comparison.against for comparison in total.comparison}
    return [name for name in dict.fromkeys(expected) if name not in present]


def _conflict(first: Results, second: Results) -> str | None:
    for setting in ("seed", "sampler"):
        if (one := getattr(first.run, setting)) != (other := getattr(second.run, setting)):
            return f"{setting} {one} against {other}"
    for name in first.encoders:
        if difference := difference_of(first, second, name):
            return difference
    earlier = {(c.claim, c.encoder): c for c in first.claims + first.extensions}
    for claim in second.claims + second.extensions:
        if not _same_claim(earlier.get((claim.claim, claim.encoder), claim), claim):
            return f"the claim {claim.claim} of {claim.encoder} has another outcome"
    return None


def difference_of(first: Findings, second: Findings, name: str) -> str | None:
    """How two jobs' encoders of one name differ, if both have one."""
    if name not in second.encoders:
        return None
    infos = first.encoders[name], second.encoders[name]
    identity = "fingerprint" if all(info.fingerprint for info in infos) else "spec"
    for field in (identity, "readout", "dtype"):
        if len({getattr(info, field) for info in infos} - {None}) > 1:
            return f"the encoder {name} differs in its {field}"
    if MASK in infos[0].spec and vectors_differ(*infos):  # the SPECs may differ in what is hidden
        return f"the encoder {name} differs in its vectors"
    for result in second.results:
        if result.encoder == name and (twin := first.get(result.probe, name)) and not _same_trials(twin, result):
            return f"{result.probe} of {name} has other trial values"
    return None


def _same_trials(first: ProbeResult, second: ProbeResult) -> bool:
    """As far as both go: one job may have drawn more trials than the other."""
    return all(
        (a.digest, a.rate) == (b.digest, b.rate) and abs(a.margin - b.margin) < _SAME_MARGIN
        for a, b in zip(first.trials, second.trials, strict=False)
    )


def _same_claim(first: ClaimResult, second: ClaimResult) -> bool:
    return first.status == second.status or "not-run" in (first.status, second.status)
