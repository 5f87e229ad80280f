"""Combining results: those of a run's tests, of a run's separate jobs, and of unrelated runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any

from latent_probes.encoders.redaction import MASK
from latent_probes.errors import IncomparableError, ProbeError
from latent_probes.results.anchors import vectors_differ
from latent_probes.results.results import Results, RunInfo
from latent_probes.results.schema import EncoderInfo, PartialResults, ProbeResult

#: For each list of rows, the key that identifies a row. `curves` is apart, since a curve goes with its result.
_ROW_KEYS: dict[str, Callable[[Any], tuple[object, ...]]] = {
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


def absorb(total: PartialResults, more: PartialResults) -> None:
    """Add the rows of `more` to `total`, in place. Of two rows with one key, that of higher `_precedence` is kept."""
    for field, key_of in _ROW_KEYS.items():
        if not getattr(more, field):
            continue
        rows = {key_of(row): row for row in getattr(total, field)}
        for row in getattr(more, field):
            key = key_of(row)
            if key not in rows or _precedence(row) > _precedence(rows[key]):
                rows[key] = row
        setattr(total, field, list(rows.values()))
    _absorb_curves(total, more)
    _absorb_scans(total, more)
    for name, info in more.encoders.items():
        total.encoders[name] = _combine_encoder(total.encoders[name], info) if name in total.encoders else info
    total.failed_tests += [test for test in more.failed_tests if test not in total.failed_tests]
    total.data_notes = list(dict.fromkeys(total.data_notes + more.data_notes))
    total.pictures |= more.pictures
    total.photo_sets |= more.photo_sets


def _precedence(row: Any) -> tuple[bool, bool, int]:
    """A failure beats a pass, any other status beats "not run", and more trials beat fewer, in any kind of row."""
    status = getattr(row, "status", None)
    failed = any(getattr(row, flag, False) for flag in ("fails", "falls_short", "surprise", "error", "cause"))
    is_required_gap = status is not None and getattr(row, "required", False)
    trials = getattr(row, "trials", 0)
    trial_count = trials if isinstance(trials, int) else len(trials)
    return failed or status == "error" or is_required_gap, status != "not-run", trial_count


def _absorb_curves(total: PartialResults, more: PartialResults) -> None:
    """Where both have a curve, keep the one that was measured with the result that `total` now holds."""
    curves = {curve.key: curve for curve in total.curves}
    for curve in more.curves:
        cell = curve.probe, curve.encoder
        if curve.key not in curves or total.get(*cell) is more.get(*cell):
            curves[curve.key] = curve
    total.curves = list(curves.values())


def _absorb_scans(total: PartialResults, more: PartialResults) -> None:
    """An encoder's findings are taken together, from the first of its scans."""
    scanned = {summary.encoder for summary in total.scans}
    total.scans = total.scans + [summary for summary in more.scans if summary.encoder not in scanned]
    total.scan = total.scan + [finding for finding in more.scan if finding.encoder not in scanned]


def _combine_encoder(first: EncoderInfo, second: EncoderInfo) -> EncoderInfo:
    """The details of whichever was loaded, with the sum of their counts. An error in either is kept."""
    loaded = max(first, second, key=lambda info: info.readout is not None)
    decisive = min(first, second, key=lambda info: ["error", "ok", "unavailable"].index(info.status))
    return loaded.model_copy(
        update={
            "status": decisive.status,
            "reason": decisive.reason,
            "forward_passes": first.forward_passes + second.forward_passes,
            "cache_hits": first.cache_hits + second.cache_hits,
        }
    )


def put_in_order(results: PartialResults) -> None:
    """Make the rows independent of the order in which tests ran, in place.

    It sorts them, attaches each counterexample to its result, and drops the gaps that a result has since filled.
    """
    columns = list(results.encoders)
    for field, key_of in _ROW_KEYS.items():
        getattr(results, field).sort(key=lambda row, key_of=key_of: (columns.index(row.encoder), key_of(row)))
    results.curves.sort(key=lambda curve: (columns.index(curve.encoder), curve.key))
    results.scans.sort(key=lambda summary: columns.index(summary.encoder))
    results.scan.sort(key=lambda finding: (-finding.cost, columns.index(finding.encoder)))
    results.data_notes = sorted(set(results.data_notes))
    results.failed_tests.sort(key=lambda test: test.test)

    counterexamples = {(search.probe, search.encoder): search.counterexample for search in results.searches}
    for result in results.results:
        result.counterexample = counterexamples.get((result.probe, result.encoder), result.counterexample)

    gap_key = _ROW_KEYS["gaps"]
    filled = {(result.probe, result.encoder, False) for result in results.results}
    filled |= {(search.probe, search.encoder, True) for search in results.searches}
    results.gaps = [gap for gap in results.gaps if gap.status == "error" or gap_key(gap) not in filled]
    attempted = filled | {gap_key(gap) for gap in results.gaps}
    results.left_out = [gap for gap in results.left_out if gap_key(gap) not in attempted]


def merge(parts: Mapping[str, Results]) -> Results:
    """Join the rows of several jobs, given by file name. Raise `IncomparableError` if two of them disagree."""
    for (file, part), (other_file, other) in combinations(parts.items(), 2):
        if conflict := _conflict(part, other):
            raise IncomparableError(
                f"{file} and {other_file} conflict: {conflict}. Merge jobs of one run, and give each model its "
                "own name with --probe-model NAME=SPEC."
            )
    first, *others = parts.values()
    total = first.model_copy(deep=True)
    run = total.run
    for part in others:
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
        raise ProbeError(f"{', '.join(parts)} holds no results. Give the results.json of a run.")
    run.merged, run.encoders_left_out = True, _run_by_no_job(list(parts.values()), total)
    _merge_origins(run, [part.run for part in parts.values()])
    return total


def _merge_origins(total: RunInfo, runs: list[RunInfo]) -> None:
    """Keep the earliest start, and the commit and the branch unless two jobs name different ones."""
    commits = sorted({commit for run in runs for commit in (run.commit, *run.merged_commits) if commit})
    branches = {run.branch for run in runs if run.branch or run.merged_commits}
    total.started = min((run.started for run in runs if run.started), default="")
    total.commit, total.merged_commits = (commits[0], []) if len(commits) == 1 else (None, commits)
    total.branch = branches.pop() if len(branches) == 1 else None


def side_by_side(parts: Mapping[str, Results]) -> Results:
    """The results, curves and gaps of unrelated runs, to rank. A name that two models share gets the file's too."""
    pairs = list(combinations(parts.values(), 2))
    clashing = {name for first, second in pairs for name in first.encoders if difference_of(first, second, name)}
    renamed = {}
    for file, part in parts.items():
        names = {name: f"{name} ({file})" if name in clashing else name for name in part.encoders}
        renamed[file] = Results(
            complete=part.complete,
            run=part.run,
            encoders={names[name]: info for name, info in part.encoders.items()},
            results=[row.model_copy(update={"encoder": names[row.encoder]}) for row in part.results],
            curves=[row.model_copy(update={"encoder": names[row.encoder]}) for row in part.curves],
            gaps=[row.model_copy(update={"encoder": names[row.encoder]}) for row in part.gaps],
        )
    total = merge(renamed)
    put_in_order(total)
    return total


def _run_by_no_job(parts: list[Results], total: Results) -> list[str]:
    """The baseline's encoders that one job left to the others, and that none of them ran."""
    present = total.encoders.keys() | {comparison.against for comparison in total.comparison}
    left_out = dict.fromkeys(name for part in parts for name in part.run.encoders_left_out or [])
    return [name for name in left_out if name not in present]


def _conflict(first: Results, second: Results) -> str | None:
    """Why two jobs cannot be parts of one run, or None if they can."""
    if first.run.seed != second.run.seed:
        return f"seed {first.run.seed} against {second.run.seed}"
    if first.run.sampler != second.run.sampler:
        return f"sampler {first.run.sampler} against {second.run.sampler}"
    for name in first.encoders:
        if difference := difference_of(first, second, name):
            return difference
    statuses = {(claim.claim, claim.encoder): claim.status for claim in first.claims + first.extensions}
    for claim in second.claims + second.extensions:
        status = statuses.get((claim.claim, claim.encoder), "not-run")
        if status != claim.status and "not-run" not in (status, claim.status):
            return f"the claim {claim.claim} of {claim.encoder} has another outcome"
    return None


def difference_of(first: PartialResults, second: PartialResults, name: str) -> str | None:
    """What shows that the encoders called `name` in two results are different models. None if nothing does."""
    if name not in second.encoders:
        return None
    first_info, second_info = first.encoders[name], second.encoders[name]
    identity = "fingerprint" if first_info.fingerprint and second_info.fingerprint else "spec"
    for field in (identity, "readout", "dtype"):
        values = getattr(first_info, field), getattr(second_info, field)
        if None not in values and values[0] != values[1]:
            return f"the encoder {name} differs in its {field}"
    if MASK in first_info.spec and vectors_differ(first_info, second_info):  # the SPECs may differ in what is masked
        return f"the encoder {name} differs in its vectors"
    for result in second.results:
        counterpart = first.get(result.probe, name) if result.encoder == name else None
        if counterpart and not _same_trials(counterpart, result):
            return f"{result.probe} of {name} has other trial values"
    return None


def _same_trials(first: ProbeResult, second: ProbeResult) -> bool:
    """Whether the trials that both have are equal. One job may have run more trials than the other."""
    return all(
        (a.digest, a.rate) == (b.digest, b.rate) and abs(a.margin - b.margin) < _SAME_MARGIN
        for a, b in zip(first.trials, second.trials, strict=False)
    )
