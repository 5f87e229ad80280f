"""From judged rows to the run's one verdict. It needs no baseline, so it also serves merged and older results."""

from __future__ import annotations

from collections import defaultdict

from latent_probes.encoders.base import CUSTOM
from latent_probes.errors import listed
from latent_probes.gate.compressing import compression
from latent_probes.gate.drift import SAME_INDEX
from latent_probes.gate.ranking import probe_leads, ranking
from latent_probes.gate.reindexing import reindexing
from latent_probes.gate.sweeps import sweeps
from latent_probes.results.merge import put_in_order
from latent_probes.results.model import GateVerdict, Results
from latent_probes.results.phrases import (
    NOTHING_MEASURED,
    comparison_line,
    fault_line,
    new_photos_line,
    span,
    verdict_line,
)
from latent_probes.results.records import Findings


def nothing_compared(results: Results) -> str:
    if against := results.run.against:
        return f"No probe has a result of both {against} and another encoder, so nothing was compared. Select one."
    return (
        "The baseline and the results share no probe, so nothing was compared. Run the baseline's probes, or set the "
        "baseline aside."
    )


def _once_each(found: Findings, causes: list[tuple[str, str, str]]) -> list[str]:
    """One line for all the probes of an encoder that fail for one cause."""
    probes: dict[tuple[str, str], list[str]] = defaultdict(list)
    for probe, name, cause in causes:
        probes[name, cause].append(probe)
    return [f"{', '.join(some)} of {found.label(name)}{cause}" for (name, cause), some in probes.items()]


def row_reasons(found: Findings) -> list[str]:
    """What the baseline and the required rates hold against these rows. Errors are told apart from these."""
    errors = {(gap.probe, gap.encoder) for gap in found.gaps if gap.status == "error" and not gap.search}
    failing = [c for c in found.comparison if c.fails and (c.trials or (c.probe, c.encoder) not in errors)]
    reasons = [fault_line(found, row) for row in found.faults().values()]
    reasons += _once_each(found, [(c.probe, c.encoder, f": {comparison_line(c)}") for c in failing])
    reasons += [f"{found.label(d.encoder)} has drifted from {d.against}: {d.reason}" for d in found.drift if d.fails]
    reasons += [
        f"{r.probe} of {found.label(r.encoder)} is required to pass, and its verdict is {verdict_line(r)}"
        if r.must_pass_by_loss
        else f"{r.probe} of {found.label(r.encoder)} is required to be above {r.required:g}, and scores {r.score:.2f} "
        f"(95% interval {span(r.interval)}, {len(r.trials)} trials)"
        for r in found.results
        if r.falls_short
    ]
    absent = [gap for gap in found.gaps if gap.required and gap.status != "error"]
    causes = [(gap.probe, gap.encoder, f" is required, and gave no result: {gap.reason}") for gap in absent]
    return reasons + _once_each(found, causes)


def _errors(results: Results) -> list[str]:
    """Each cause once, with what it spoilt."""
    broken = {name: info for name, info in results.encoders.items() if info.status == "error"}
    causes: dict[str, list[str]] = defaultdict(list)
    for name, info in broken.items():
        causes[info.reason or ""].append(results.label(name))
    spoilt = [(gap.probe, gap.encoder, gap.reason) for gap in results.gaps if gap.status == "error"]
    spoilt += [(c.claim, c.encoder, c.reason or "") for c in results.claims + results.extensions if c.error]
    for row, name, reason in spoilt:
        if name not in broken or broken[name].reason != reason:
            causes[reason].append(f"{row} of {results.label(name)}")
    return [f"Error in {listed(dict.fromkeys(places), 4)}: {reason}" for reason, places in causes.items()]


def _run_reasons(results: Results) -> list[str]:
    claims, reasons = results.claims + results.extensions, []
    if not results.complete:
        reasons.append("The results are incomplete: the run stopped early. Run it to its end.")
    if missing := results.run.encoders_missing:
        reasons.append(f"The baseline has {listed(missing, 12)}, which these results lack. Merge every job's results.")
    reasons += [
        f"The claim {claim.claim} of {results.label(claim.encoder)} is {claim.status}, which is a surprise."
        for claim in claims
        if claim.surprise
    ]
    reasons += [f"The test {test.test} failed. pytest's output says why." for test in results.failed_tests]
    if not (results.results or results.searches or any(claim.status != "not-run" for claim in claims)):
        reasons.append(NOTHING_MEASURED)
    elif _is_set_against(results) and not results.comparison:
        reasons.append(nothing_compared(results))
    return reasons


def _planned(results: Results) -> list[str]:
    return [probe for job in results.jobs for probes in job.cells.values() for probe in probes]


def _is_set_against(results: Results) -> bool:
    return bool((results.run.has_baseline or results.run.against) and _planned(results))


def _cells(results: Results, cells: list[tuple[str, str]]) -> str:
    """The cells by probe, with their encoders unless that is all of them."""
    encoders: dict[str, list[str]] = defaultdict(list)
    for probe, name in cells:
        encoders[probe].append(results.label(name))
    whole = len(results.encoders)
    named = [probe if len(names) == whole else f"{probe} (of {listed(names)})" for probe, names in encoders.items()]
    return ", ".join(sorted(named))


def _not_set_against(results: Results, against: str, uncompared: list[tuple[str, str]]) -> list[str]:
    models = {name: info.block.of if info.block else name for name, info in results.encoders.items()}
    cells = [(probe, name) for probe, name in uncompared if models[name] != against]
    gated = {comparison.encoder for comparison in results.comparison}
    controls = dict.fromkeys(name for _, name in cells if results.encoders[name].control and name not in gated)
    notes = (
        [f"Controls are there for scale, and are not gated: {listed(map(results.label, controls))}."]
        if controls
        else []
    )
    if unmatched := [(probe, name) for probe, name in cells if name not in controls]:
        notes.append(f"Not gated, since {against} has no such result: {_cells(results, unmatched)}.")
    return notes


def _new_photos(results: Results) -> list[str]:
    return [
        f"The gate ran {listed(probes, 4)} on the baseline's photos: {new_photos_line(count)}. To gate on all, record "
        "the baseline's checkpoint again with --probe-save-baseline."
        for count, probes in results.new_photos().items()
    ]


def _too_few_to_gate_on(results: Results) -> list[str]:
    """`--probe-trials auto` stops once the verdict is settled, which says nothing of what a gate needs."""
    olds = results.baseline.results if results.baseline else []
    compared = {(comparison.probe, comparison.against) for comparison in results.comparison}
    counts = [len(old.trials) for old in olds if old.sequential and (old.probe, old.encoder) in compared]
    remedy = "To catch a fall of 0.1, record it with --probe-save-baseline."
    return [f"The baseline has as few as {min(counts)} trials, which show only large falls. {remedy}"] if counts else []


def _undiagnosed(results: Results) -> list[str]:
    """A baseline's model cannot be run with a fault, so some faults of a deployment go unnamed."""
    shipped = {name for name, info in results.encoders.items() if info.export or info.readout == CUSTOM}
    olds = results.baseline.encoders if results.baseline else {}
    names = [
        results.label(row.encoder)
        for row in results.parity
        if row.encoder in shipped and not row.cause and (row.lowest_cosine or 0) < SAME_INDEX
        if (old := olds.get(row.against)) and old.readout != CUSTOM and not old.export
    ]
    advice = "If it was meant to match, run both with --probe-against before you re-index: that finds more faults."
    return [f"No known fault explains why {listed(names)} differs from the baseline. {advice}"] if names else []


def _notes(results: Results) -> list[str]:
    notes = []
    if required := [(gap.probe, gap.encoder) for gap in results.left_out if gap.required]:
        notes.append(f"Required, but not selected in this run: {_cells(results, required)}.")
    if left_out := [(gap.probe, gap.encoder) for gap in results.left_out if not gap.required]:
        notes.append(f"Left out on purpose, and not gated: {_cells(results, left_out)}.")
    if encoders := results.run.encoders_left_out:
        notes.append(f"The baseline's encoders that this job left out: {', '.join(encoders)}.")
    fewer: dict[tuple[int, int], list[tuple[str, str]]] = defaultdict(list)
    for comparison in results.comparison:
        if 0 < comparison.trials < comparison.baseline_trials:
            fewer[comparison.trials, comparison.baseline_trials].append((comparison.probe, comparison.encoder))
    notes += [
        f"Only {ran} of the baseline's {held} trials were compared for {_cells(results, cells)}. A run with the "
        "baseline, and without a number of trials, compares them all."
        for (ran, held), cells in fewer.items()
    ]
    compared = {(comparison.probe, comparison.encoder) for comparison in results.comparison}
    new = [(r.probe, r.encoder) for r in results.results if (r.probe, r.encoder) not in compared]
    new = [(probe, name) for probe, name in new if not results.encoders[name].compressed]
    if results.run.has_baseline and new:
        notes.append(f"Not in the baseline, so not gated: {_cells(results, new)}.")
    notes += _not_set_against(results, results.run.against, new) if results.run.against else []
    notes += _too_few_to_gate_on(results) + _new_photos(results) + _undiagnosed(results)
    if results.run.has_baseline and not _planned(results):
        notes.append("No probe was selected, so the baseline was not applied.")
    return notes


def conclude(results: Results) -> Results:
    """Fill in all that follows from the rows."""
    put_in_order(results)
    reasons = [*_errors(results), *row_reasons(results), *_run_reasons(results)]
    required = any(r.required is not None for r in results.results) or any(gap.required for gap in results.gaps)
    gated = required or bool(results.comparison) or _is_set_against(results)
    results.gate = GateVerdict(passed=not reasons, reasons=reasons, gated=gated, notes=_notes(results))
    results.ranking, results.probe_leads = ranking(results), probe_leads(results)
    results.reindexing = reindexing(results)
    results.sweeps, results.compression = sweeps(results), compression(results)
    return results
