"""What a sweep comes to: where each probe first regressed, and the step to ship."""

from __future__ import annotations

from latent_probes.gate.compare import compare
from latent_probes.gate.moves import ROUNDING, moved
from latent_probes.gate.policy import Policy
from latent_probes.gate.ranking import TIED_SCORES
from latent_probes.gate.references import steps_of
from latent_probes.results.model import Gain, Results, Sweep
from latent_probes.results.records import Comparison, FigureChange, Findings


def _failing(results: Results) -> set[str]:
    """The encoders that would not pass the gate on their own."""
    failing = {name for name, info in results.encoders.items() if info.status != "ok"}
    failing |= {comparison.encoder for comparison in results.comparison if comparison.fails}
    failing |= {drift.encoder for drift in results.drift if drift.fails} | results.faults().keys()
    failing |= {result.encoder for result in results.results if result.falls_short}
    failing |= {gap.encoder for gap in results.gaps if gap.required or gap.status == "error"}
    failing |= {claim.encoder for claim in results.extensions if claim.surprise or claim.error}
    return failing | {test.encoder for test in results.failed_tests if test.encoder}


def _deciding(comparison: Comparison) -> list[FigureChange]:
    """The score, and the figure that breaks a tie in it."""
    return [change for change in comparison.figures if change.kind == "figure"][:2]


def _as_best_of(results: Results, comparison: Comparison, steps: int) -> Comparison:
    """The comparison with intervals that hold for all the steps at once, and so for the one that is picked."""
    old = (results.baseline if results.run.has_baseline else results) or Findings()
    before, after = old.get(comparison.probe, comparison.against), results.get(comparison.probe, comparison.encoder)
    if not (before and after and results.run.policy):  # releases before 0.3 stored such intervals, and no policy
        return comparison
    return compare(before, after, Policy.model_validate(results.run.policy), looks=steps)


def _gain(comparison: Comparison) -> Gain | None:
    figures = _deciding(comparison)
    for change in figures:
        if moved(change, ROUNDING):
            by, rise = "score" if change is figures[0] else change.name, round(change.new - change.old, 6)
            gain = Gain(by=by, label=change.label, difference=rise, interval=change.interval)
            return gain if change.harm < 0 and figures[0].harm <= TIED_SCORES else None
    return None


def _sweep(results: Results, name: str, failing: set[str]) -> Sweep:
    steps, goal = steps_of(results.encoders, name), results.run.goal
    bad = {(c.probe, c.encoder) for c in results.comparison if c.fails and c.change in ("regressed", "shifted")}
    probes = dict.fromkeys(result.probe for result in results.results if result.encoder in steps)
    passing = [step for step in steps if step not in failing and results.complete]
    rivals = {result.encoder for result in results.ranked() if result.probe == goal}.intersection(passing)
    on_goal = [c for c in results.comparison if c.probe == goal and c.encoder in steps]
    candidates = [_as_best_of(results, c, len(on_goal)) for c in on_goal if c.encoder in rivals]
    better = [c for c in candidates if _gain(c)]
    better.sort(key=lambda c: ([round(change.harm, 6) for change in _deciding(c)], steps.index(c.encoder)))
    unsaved = better[0].encoder if better and not results.run.is_saved(better[0].encoder) else None
    better = [c for c in better if results.run.is_saved(c.encoder)]
    best = better[0] if better else None
    beaten = {lead.worse for lead in results.ranking if best and (lead.probe, lead.better) == (goal, best.encoder)}
    return Sweep(
        name=name,
        steps=steps,
        first_regressed={probe: next((step for step in steps if (probe, step) in bad), None) for probe in probes},
        passing=passing,
        goal=goal,
        recommended=best.encoder if best else None,
        gain=_gain(best) if best else None,
        tied=[c.encoder for c in better[1:] if c.encoder not in beaten],
        best_unsaved=unsaved,
    )


def sweeps(results: Results) -> list[Sweep]:
    names = dict.fromkeys(info.sweep for info in results.encoders.values())
    return [_sweep(results, name, _failing(results)) for name in names if name]
