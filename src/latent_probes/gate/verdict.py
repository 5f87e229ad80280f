"""The run's verdict, from rows that have been judged: the reasons why it fails, and notes on what was not gated.

This needs no baseline, so it also serves merged results and files that hold no verdict.
"""

from __future__ import annotations

import os
from collections import defaultdict
from typing import TypeAlias

from latent_probes.common.limits import MIN_TRIALS
from latent_probes.errors import listed
from latent_probes.gate.advice import compression, sweeps
from latent_probes.gate.ranking import probe_leads, ranking
from latent_probes.gate.selection import missing_from_merge
from latent_probes.gate.vectors import SAME_INDEX, reindexing
from latent_probes.results.formatting import (
    NOTHING_MEASURED,
    comparison_line,
    fault_line,
    new_photos_line,
    span,
    verdict_line,
)
from latent_probes.results.io import read_file
from latent_probes.results.merge import put_in_order
from latent_probes.results.results import GateVerdict, Results
from latent_probes.results.schema import Comparison, PartialResults, ProbeResult

#: A probe and an encoder.
Cell: TypeAlias = tuple[str, str]

_INCOMPLETE = "INCOMPLETE: the run stopped early, so these results cannot serve as a baseline. Run it again."


def conclude(results: Results) -> Results:
    """Sort the rows and add the verdict, the ranking and the advice, in place."""
    put_in_order(results)
    reasons = [] if results.complete else [_INCOMPLETE]
    reasons += [*_error_reasons(results), *row_reasons(results), *_run_reasons(results)]
    has_required = any(r.required is not None for r in results.results) or any(gap.required for gap in results.gaps)
    gated = has_required or bool(results.comparison) or _expects_comparison(results)
    results.gate = GateVerdict(passed=not reasons, reasons=reasons, gated=gated, notes=_notes(results))
    results.ranking = ranking(results)
    results.probe_leads = probe_leads(results)
    results.reindexing = reindexing(results)
    results.sweeps = sweeps(results)
    results.compression = compression(results)
    return results


def read_results(path: str | os.PathLike[str]) -> Results:
    """Open a `results.json` or a baseline, from any release. If the file holds no verdict, one is worked out."""
    results = read_file(path)
    if results.gate is None:
        concluded = conclude(results.model_copy(deep=True))
        results.gate, results.ranking = concluded.gate, concluded.ranking
    return results


def _has_planned_probes(results: Results) -> bool:
    return any(probes for job in results.jobs for probes in job.cells.values())


def _expects_comparison(results: Results) -> bool:
    return bool(results.run.has_baseline or results.run.against) and _has_planned_probes(results)


# The reasons why a run fails


def _error_reasons(results: Results) -> list[str]:
    """One line for each distinct error, with the encoders, probes and claims that raised it."""
    broken = {name: info for name, info in results.encoders.items() if info.status == "error"}
    places: dict[str, list[str]] = defaultdict(list)
    for name, info in broken.items():
        places[info.reason or ""].append(results.label(name))
    errors = [(gap.probe, gap.encoder, gap.reason) for gap in results.gaps if gap.status == "error"]
    errors += [(c.claim, c.encoder, c.reason or "") for c in results.claims + results.extensions if c.error]
    for row, name, reason in errors:
        if name not in broken or broken[name].reason != reason:
            places[reason].append(f"{row} of {results.label(name)}")
    return [f"Error in {listed(dict.fromkeys(where), 4)}: {reason}" for reason, where in places.items()]


def row_reasons(results: PartialResults) -> list[str]:
    """A line for each wiring fault, failed comparison, drift and unmet requirement. Errors are left out."""
    errors = {(gap.probe, gap.encoder) for gap in results.gaps if gap.status == "error" and not gap.search}
    failing = [c for c in results.comparison if c.fails and (c.trials or (c.probe, c.encoder) not in errors)]
    missing = [gap for gap in results.gaps if gap.required and gap.status != "error"]

    reasons = [fault_line(results, row) for row in results.faults().values()]
    drawn = {result.probe for result in results.results if result.drawn}
    failing.sort(key=lambda comparison: _importance(results, comparison))
    reasons += _group_by_cause(
        results, [(c.probe, c.encoder, f" {comparison_line(c, c.probe in drawn)}.") for c in failing]
    )
    for drift in results.drift:
        if drift.fails:
            reasons.append(f"{results.label(drift.encoder)} has drifted from {drift.against}: {drift.reason}.")
    reasons += [_unmet_requirement(results, result) for result in results.results if result.falls_short]
    reasons += _group_by_cause(
        results, [(gap.probe, gap.encoder, f" is required, and gave no result: {gap.reason}") for gap in missing]
    )
    return reasons


def _importance(results: PartialResults, comparison: Comparison) -> tuple[bool, bool, float]:
    """Sorts regressions first, and among those the plain search and then the largest. A report opens on the first."""
    result = results.get(comparison.probe, comparison.encoder)
    is_plain_search = bool(result and result.gallery and result.gallery.plain)
    harm = max((change.harm for change in comparison.figures if change.kind == "figure"), default=0)
    return comparison.change != "regressed", not is_plain_search, -round(harm, 4)


def _group_by_cause(results: PartialResults, failures: list[tuple[str, str, str]]) -> list[str]:
    """From (probe, encoder, end of the sentence), one line for all of an encoder's probes that have the same end."""
    grouped: dict[tuple[str, str], list[str]] = defaultdict(list)
    for probe, name, cause in failures:
        grouped[name, cause].append(probe)
    return [f"{', '.join(probes)} of {results.label(name)}{cause}" for (name, cause), probes in grouped.items()]


def _unmet_requirement(results: PartialResults, result: ProbeResult) -> str:
    cell = f"{result.probe} of {results.label(result.encoder)}"
    if result.must_pass_by_loss:
        return f"{cell} is required to pass, and its verdict is {verdict_line(result)}."
    return (
        f"{cell} is required to be above {result.required:g}, and scores {result.score:.2f} "
        f"(95% interval {span(result.interval)}, {len(result.trials)} trials)."
    )


def _run_reasons(results: Results) -> list[str]:
    """The reasons that belong to no probe's cell."""
    claims = results.claims + results.extensions
    reasons = []
    if results.run.merged and (missing := results.run.encoders_left_out):
        reasons.append(f"The baseline has {listed(missing, 12)}, which these results lack. Merge every job's results.")
    if cells := [(gap.probe, gap.encoder) for gap in missing_from_merge(results)]:
        reasons.append(
            f"No job ran {_list_cells(results, cells)}. Merge every job's results, or run the jobs with "
            "--probe-direction PROBE=ignored for a probe that none is meant to run."
        )
    reasons += [
        f"The claim {claim.claim} of {results.label(claim.encoder)} is {claim.status}, which is a surprise."
        for claim in claims
        if claim.surprise
    ]
    reasons += [f"The test {test.test} failed. pytest's output says why." for test in results.failed_tests]
    if not (results.results or results.searches or any(claim.status != "not-run" for claim in claims)):
        reasons.append(NOTHING_MEASURED)
    elif _expects_comparison(results) and (not results.comparison or _wholly_excused(results)):
        reasons.append(nothing_compared(results))
    return reasons


def _wholly_excused(results: Results) -> list[str]:
    """The servers and exports that were excused from some probes, and compared on none."""
    compared = {comparison.encoder for comparison in results.comparison if comparison.direction != "ignored"}
    return [gap.encoder for gap in results.gaps if gap.excused and gap.encoder not in compared]


def nothing_compared(results: Results) -> str:
    if excused := _wholly_excused(results):
        return f"{excused[0]} lacks the patches or text that these probes need, so it was not compared. Select others."
    if against := results.run.against:
        return f"No probe has a result of both {against} and another encoder, so nothing was compared. Select one."
    return (
        "The baseline and the results share no probe, so nothing was compared. Run the baseline's probes, or set the "
        "baseline aside."
    )


# Notes on what the gate did not cover


def _notes(results: Results) -> list[str]:
    notes = [
        *_left_out_notes(results),
        *_excused_notes(results),
        *_small_sample_notes(results),
        *_partly_compared_notes(results),
        *_uncompared_notes(results),
        *_small_baseline_notes(results),
        *_new_photos_notes(results),
        *_undiagnosed_notes(results),
    ]
    if results.run.has_baseline and not _has_planned_probes(results):
        notes.append("No probe was selected, so the baseline was not applied.")
    return notes


def _list_cells(results: Results, cells: list[Cell]) -> str:
    """The cells' probes, each with its encoders unless it has them all."""
    encoders: dict[str, list[str]] = defaultdict(list)
    for probe, name in cells:
        encoders[probe].append(results.label(name))
    items = [
        probe if len(names) == len(results.encoders) else f"{probe} (of {listed(names)})"
        for probe, names in encoders.items()
    ]
    return ", ".join(sorted(items))


def _left_out_notes(results: Results) -> list[str]:
    missing = missing_from_merge(results)
    left_out = [gap for gap in results.left_out if gap not in missing]
    notes = []
    if required := [(gap.probe, gap.encoder) for gap in left_out if gap.required]:
        notes.append(f"Required, but not selected in this run: {_list_cells(results, required)}.")
    if optional := [(gap.probe, gap.encoder) for gap in left_out if not gap.required]:
        notes.append(f"Left out on purpose, and not gated: {_list_cells(results, optional)}.")
    if not results.run.merged and (encoders := results.run.encoders_left_out):
        notes.append(f"The baseline's encoders that this job left out: {', '.join(encoders)}.")
    return notes


def _excused_notes(results: Results) -> list[str]:
    excused: dict[str, list[str]] = defaultdict(list)
    for gap in results.gaps:
        if gap.excused:
            excused[gap.encoder].append(gap.probe)
    for comparison in results.comparison:
        for figure in comparison.excused_figures:
            excused[comparison.encoder].append(f"the {figure} of {comparison.probe}")
    return [
        f"Not gated, since {results.label(name)} is {results.encoders[name].deployed_as} and lacks the patches or text "
        f"that they need: {', '.join(names)}."
        for name, names in excused.items()
    ]


def _small_sample_notes(results: Results) -> list[str]:
    probes = sorted({c.probe for c in results.comparison if c.small_sample and not c.fails})
    if not probes:
        return []
    return [f"Your photos give under {MIN_TRIALS} trials of {', '.join(probes)}, so only a large fall there fails."]


def _partly_compared_notes(results: Results) -> list[str]:
    by_counts: dict[tuple[int, int], list[Cell]] = defaultdict(list)
    for comparison in results.comparison:
        result = results.get(comparison.probe, comparison.encoder)
        only_lost_photos = result and result.lost_photos and (result.asked or 0) >= comparison.baseline_trials
        if 0 < comparison.trials < comparison.baseline_trials and not only_lost_photos:
            by_counts[comparison.trials, comparison.baseline_trials].append((comparison.probe, comparison.encoder))
    return [
        f"Only {compared} of the baseline's {total} trials were compared for {_list_cells(results, cells)}. A run with "
        "the baseline, and without a number of trials, compares them all."
        for (compared, total), cells in by_counts.items()
    ]


def _uncompared_notes(results: Results) -> list[str]:
    """The results that had nothing to be compared with, in the baseline or in the `--probe-against` column."""
    compared = {(comparison.probe, comparison.encoder) for comparison in results.comparison}
    uncompared = [
        (result.probe, result.encoder)
        for result in results.results
        if (result.probe, result.encoder) not in compared and not results.encoders[result.encoder].compressed
    ]
    notes = []
    if results.run.has_baseline and uncompared:
        notes.append(f"Not in the baseline, so not gated: {_list_cells(results, uncompared)}.")
    against = results.run.against
    if not against:
        return notes

    cells = [(probe, name) for probe, name in uncompared if (results.encoders[name].parent or name) != against]
    gated = {name for _, name in compared}
    controls = dict.fromkeys(name for _, name in cells if results.encoders[name].control and name not in gated)
    if controls:
        notes.append(f"Controls are there for scale, and are not gated: {listed(map(results.label, controls))}.")
    if unmatched := [(probe, name) for probe, name in cells if name not in controls]:
        notes.append(f"Not gated, since {against} has no such result: {_list_cells(results, unmatched)}.")
    return notes


def _small_baseline_notes(results: Results) -> list[str]:
    """`--probe-trials auto` stops as soon as pass or fail is settled, which may be too few trials to gate on."""
    if results.baseline is None:
        return []
    compared = {(comparison.probe, comparison.against) for comparison in results.comparison}
    counts = [len(r.trials) for r in results.baseline.results if r.sequential and (r.probe, r.encoder) in compared]
    if not counts:
        return []
    return [
        f"The baseline has as few as {min(counts)} trials, which show only large falls. "
        "To catch a fall of 0.1, record it with --probe-save-baseline."
    ]


def _new_photos_notes(results: Results) -> list[str]:
    return [
        f"The gate ran {listed(probes, 4)} on the baseline's photos: {new_photos_line(count)}. To gate on all, record "
        "the baseline's checkpoint again with --probe-save-baseline."
        for count, probes in results.new_photos().items()
    ]


def _undiagnosed_notes(results: Results) -> list[str]:
    """Some wiring faults are found only by running the old model too, which a baseline does not allow."""
    if results.baseline is None:
        return []
    names = []
    for row in results.parity:
        old = results.baseline.encoders.get(row.against)
        is_unexplained = not row.cause and (row.lowest_cosine or 0) < SAME_INDEX
        if old and is_unexplained and results.encoders[row.encoder].may_be_miswired(old):
            names.append(results.label(row.encoder))
    if not names:
        return []
    return [
        f"No known fault explains why {listed(names)} differs from the baseline. "
        "If it was meant to match, run both with --probe-against before you re-index: that finds more faults."
    ]
