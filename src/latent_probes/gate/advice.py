"""What to ship: the best step of a sweep, and the smallest compression that stays within the tolerances.

Neither affects whether the run passes.
"""

from __future__ import annotations

from latent_probes.encoders.views import stored_bytes
from latent_probes.errors import IncomparableError
from latent_probes.gate.compare import ROUNDING, compare, rule_on_figure, significant_sign
from latent_probes.gate.policy import Policy
from latent_probes.gate.ranking import TIED_SCORES
from latent_probes.gate.references import steps_of
from latent_probes.gate.selection import missing_from_merge
from latent_probes.results.anchors import decode_anchors
from latent_probes.results.results import Compression, CompressionEffect, Gain, Results, Sweep
from latent_probes.results.schema import Comparison, FigureChange, ProbeResult


def sweeps(results: Results) -> list[Sweep]:
    """For each sweep: where each probe first regressed, the steps that pass, and the step to ship."""
    names = dict.fromkeys(info.sweep for info in results.encoders.values())
    return [_sweep(results, name) for name in names if name]


def _sweep(results: Results, name: str) -> Sweep:
    steps, goal = steps_of(results.encoders, name), results.run.goal
    failing = _failing_encoders(results)
    passing = [step for step in steps if step not in failing and results.complete]
    sweep = Sweep(name=name, steps=steps, first_regressed=_first_regressed(results, steps), passing=passing, goal=goal)

    improved = _improved_on_goal(results, steps, passing)
    if improved and not results.run.is_saved(improved[0].encoder):
        sweep.best_unsaved = improved[0].encoder
    shippable = [comparison for comparison in improved if results.run.is_saved(comparison.encoder)]
    if shippable:
        best, *others = shippable
        beaten = {pair.worse for pair in results.ranking if (pair.probe, pair.better) == (goal, best.encoder)}
        sweep.recommended, sweep.gain = best.encoder, _gain(best)
        sweep.tied = [other.encoder for other in others if other.encoder not in beaten]
    return sweep


def _failing_encoders(results: Results) -> set[str]:
    """The encoders that would fail the gate if each were run alone."""
    failing = {name for name, info in results.encoders.items() if info.status != "ok"}
    failing |= {comparison.encoder for comparison in results.comparison if comparison.fails}
    failing |= {drift.encoder for drift in results.drift if drift.fails}
    failing |= results.faults().keys()
    failing |= {result.encoder for result in results.results if result.falls_short}
    failing |= {gap.encoder for gap in results.gaps if gap.required or gap.status == "error"}
    failing |= {gap.encoder for gap in missing_from_merge(results)}
    failing |= {claim.encoder for claim in results.extensions if claim.surprise or claim.error}
    failing |= {test.encoder for test in results.failed_tests if test.encoder}
    return failing


def _first_regressed(results: Results, steps: list[str]) -> dict[str, str | None]:
    regressed = {(c.probe, c.encoder) for c in results.comparison if c.fails and c.change in ("regressed", "shifted")}
    probes = dict.fromkeys(result.probe for result in results.results if result.encoder in steps)
    return {probe: next((step for step in steps if (probe, step) in regressed), None) for probe in probes}


def _improved_on_goal(results: Results, steps: list[str], passing: list[str]) -> list[Comparison]:
    """The comparisons of the passing steps that are significantly better on the goal, the best first."""
    goal = results.run.goal
    eligible = {result.encoder for result in results.ranked() if result.probe == goal and result.encoder in passing}
    on_goal = [c for c in results.comparison if c.probe == goal and c.encoder in steps]
    corrected = [_corrected_for_steps(results, c, len(on_goal)) for c in on_goal if c.encoder in eligible]

    def best_first(comparison: Comparison) -> tuple[list[float], int]:
        return [round(change.harm, 6) for change in _score_and_tiebreak(comparison)], steps.index(comparison.encoder)

    return sorted((comparison for comparison in corrected if _gain(comparison)), key=best_first)


def _corrected_for_steps(results: Results, comparison: Comparison, steps: int) -> Comparison:
    """The comparison with intervals that hold for all the steps at once, and so also for the best of them."""
    references = results.baseline if results.run.has_baseline else results
    old = references.get(comparison.probe, comparison.against) if references else None
    new = results.get(comparison.probe, comparison.encoder)
    if not (old and new and results.run.policy):  # releases before 0.3 stored corrected intervals, and no policy
        return comparison
    policy = Policy.model_validate(results.run.policy)
    return compare(old, new, policy, may_lack_figures=bool(comparison.excused_figures), looks=steps)


def _score_and_tiebreak(comparison: Comparison) -> list[FigureChange]:
    return [change for change in comparison.figures if change.kind == "figure"][:2]


def _gain(comparison: Comparison) -> Gain | None:
    """The significant gain in the score or, if the score is tied, in the second figure."""
    figures = _score_and_tiebreak(comparison)
    change = next((change for change in figures if significant_sign(change, ROUNDING)), None)
    if change is None or change.harm >= 0 or figures[0].harm > TIED_SCORES:
        return None
    return Gain(
        by="score" if change is figures[0] else change.name,
        label=change.label,
        difference=round(change.new - change.old, 6),
        interval=change.interval,
    )


def compression(results: Results) -> list[Compression]:
    """What each compressed column saves and costs. Each model's smallest within the tolerances is marked."""
    ran = {name for name, info in results.encoders.items() if info.anchors}
    names = [name for name, info in results.encoders.items() if info.compressed and {name, info.compressed.of} <= ran]
    policy = Policy.model_validate(results.run.policy or {})
    rows = [_compression_of(results, name, policy) for name in names]
    for model in {row.of for row in rows}:
        if acceptable := [row for row in rows if row.of == model and row.within]:
            min(acceptable, key=lambda row: (row.bytes, len(row.shifts))).smallest = True
    return rows


def _compression_of(results: Results, name: str, policy: Policy) -> Compression:
    compressed = results.encoders[name].compressed
    assert compressed is not None
    own_results = [result for result in results.results if result.encoder == name]
    has_gaps = any(gap.encoder == name and gap.status != "not-applicable" for gap in results.gaps)
    all_compared = bool(own_results) and not has_gaps
    plain_searches = {result.probe for result in results.results if result.gallery and result.gallery.plain}

    effects, possible_losses = [], []
    for result in own_results:
        comparison = _compare_if_possible(results.get(result.probe, compressed.of), result, policy)
        if comparison is None:
            all_compared = False
            continue
        for change in _changes_past_tolerance(comparison, result, policy):
            is_loss = change.harm > 0 and comparison.direction != "ignored"
            effects.append(CompressionEffect(probe=result.probe, change=change, outside=is_loss))
        if result.probe in plain_searches:
            possible_losses.append(_possible_loss(comparison))

    width = decode_anchors(results.encoders[compressed.of]).shape[1]
    return Compression(
        encoder=name,
        of=compressed.of,
        bytes=stored_bytes(width, compressed.method),
        whole_bytes=stored_bytes(width),
        shifts=effects,
        within=not any(effect.outside for effect in effects) if all_compared else None,
        possible_loss=max(possible_losses, default=0.0),
    )


def _compare_if_possible(old: ProbeResult | None, new: ProbeResult, policy: Policy) -> Comparison | None:
    try:
        return compare(old, new, policy) if old else None
    except IncomparableError:
        return None


def _changes_past_tolerance(comparison: Comparison, result: ProbeResult, policy: Policy) -> list[FigureChange]:
    """The changes that count against a compression.

    A figure counts whether or not its change is significant, since too few photos must not make a size look safe.
    Classes, subgroups and the share count as in the gate. The margin never counts: it depends on the dimensions.
    """
    changes = []
    for change in comparison.figures:
        if change.kind == "figure":
            counts = round(abs(change.new - change.old), 6) > policy.tolerance(result, change.name)
        else:
            counts = change.ruling == "regressed"
        if counts:
            changes.append(change)
    if comparison.share:
        tolerance = policy.diagnostic_tolerance(comparison.probe, "share")
        share = rule_on_figure("share", "attribute's share", comparison.share, "steady", tolerance)
        if share.ruling == "regressed":
            changes.append(share)
    return changes


def _possible_loss(comparison: Comparison) -> float:
    """The largest fall in the score that the trials cannot rule out. By the rule of three, it is at least 3/n."""
    largest_fall = -comparison.figures[0].interval[0]
    return round(min(1.0, max(largest_fall, 3 / max(comparison.trials, 1))), 4)
