"""Sweeps over a training run's checkpoints: the step to ship, where the gate first failed, and each probe's curve."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from latent_probes.errors import listed
from latent_probes.numerics.intervals import BAR
from latent_probes.reports.section import LinePlot, LinePlots, Mark, Output, Point, Priority, Section, Series
from latent_probes.reports.sections.changes import largest_falls, smaller_losses
from latent_probes.results.formatting import span
from latent_probes.results.results import Results, Sweep
from latent_probes.results.schema import ProbeResult

_CAPTION = (
    "Each probe's score, with its 95% interval, and its margin over the steps of a sweep. A green band marks the step "
    "to ship."
)


def section(results: Results) -> Section | None:
    if not results.sweeps:
        return None
    opening: dict[int, list[str]] = defaultdict(list)
    plots = []
    for sweep in results.sweeps:
        shipped = [step_to_ship(results, sweep) or ""]
        opening[Priority.STEP_TO_SHIP] += _recommendation(results, sweep) + _gate_outcome(results, sweep)
        opening[Priority.CHANGES] += smaller_losses(results, shipped)
        opening[Priority.DETAILS] += largest_falls(results, shipped)
        goal_first = sorted(sweep.first_regressed, key=lambda probe: (probe != sweep.goal, probe))
        plots += [_plot(results, sweep, probe) for probe in goal_first]
    blocks = [LinePlots("sweep", _CAPTION, plots)]
    return Section("sweep", "Sweep", 10, blocks, opening=opening, shown_in=Output.PAGE)


def step_to_ship(results: Results, sweep: Sweep) -> str | None:
    """The recommended step or, for a sweep with no goal, the last that passes and has a checkpoint."""
    if sweep.recommended or sweep.goal is not None:
        return sweep.recommended
    saved = [step for step in sweep.passing if results.run.is_saved(step)]
    return saved[-1] if saved else None


def ship_line(results: Results, sweep: Sweep) -> str:
    """For a sweep that has a recommended step."""
    return f"Ship {_with_path(results, sweep.recommended or '')}."


def _with_path(results: Results, step: str) -> str:
    path = (results.run.checkpoints or {}).get(step)
    return f"{step}, saved as {path}" if path else step


def _recommendation(results: Results, sweep: Sweep) -> list[str]:
    goal = results.probe_label(sweep.goal or "")
    step = "saved step" if sweep.best_unsaved else "step"
    gain = sweep.gain
    if sweep.recommended and gain:
        against = next(c.against for c in results.comparison if c.encoder == sweep.recommended)
        sentences = [
            ship_line(results, sweep),
            f"It is the best {step} on {goal} among those that pass the gate: "
            f"{gain.difference:+.3f} in {gain.label or gain.by} against {against} "
            f"({span(gain.interval, '+.3f')}).",
        ]
        if sweep.tied:
            sentences[-1] += f" It is tied with {listed(sweep.tied, 3)}, as far as the trials tell."
    elif sweep.goal:
        sentences = [f"No {step} is shown to be better on {goal} and to pass the gate."]
    else:
        return []
    if sweep.best_unsaved:
        sentences.append(
            f"{sweep.best_unsaved} was the best, but has no checkpoint: it was deleted, or never saved. To keep the "
            "best, save at every evaluation, and raise save_total_limit or save_top_k."
        )
    return sentences


def _gate_outcome(results: Results, sweep: Sweep) -> list[str]:
    """How many steps fail the gate, and why."""
    failing_steps = [step for step in sweep.steps if step not in sweep.passing]
    failures = [c for c in results.comparison if c.fails and c.encoder in failing_steps]
    first_failures = [c for c in failures if sweep.first_regressed.get(c.probe) == c.encoder]
    first_failures.sort(key=lambda c: (sweep.steps.index(c.encoder), c.probe))

    outcome = "every step passes the gate"
    if failing_steps:
        verb = "fails" if len(failing_steps) == 1 else "fail"
        outcome = f"{len(failing_steps)} of {len(sweep.steps)} steps {verb} the gate"
    if first_failures:
        causes = [f"{results.probe_label(c.probe)} first {c.change} at {c.encoder}" for c in first_failures]
        outcome += f": {listed(causes, 2)}"
    sentences = [f"In the sweep {sweep.name}, {outcome}."]

    shown_worse = {c.encoder for c in failures if c.change != "undecided"}
    if undecided := [c for c in failures if c.encoder not in shown_worse]:
        sentences.append(f"{len({c.encoder for c in undecided})} of them fail only as undecided.")
    shipped = step_to_ship(results, sweep)
    if shipped and sweep.goal is None:
        sentences.append(
            f"The last {'step' if shipped == sweep.passing[-1] else 'saved step'} to pass is "
            f"{_with_path(results, shipped)}. To be told the best, name a probe with --probe-goal."
        )
    return sentences


def score_and_margin(by_x: Mapping[int, ProbeResult | None]) -> list[Series]:
    """Two lines through one probe's results. A missing result leaves a gap."""
    scores = [Point(x, result.score, result.interval) if result else Point(x, None) for x, result in by_x.items()]
    margins = [Point(x, result.margin if result else None) for x, result in by_x.items()]
    return [Series("score", scores), Series("margin", margins, dashed=True)]


def _plot(results: Results, sweep: Sweep, probe: str) -> LinePlot:
    title = f"{sweep.name}: {probe}" if len(results.sweeps) > 1 else probe
    marks = []
    if first_failing := sweep.first_regressed[probe]:
        title += f"\nfirst fails at {first_failing}"
        marks.append(Mark(sweep.steps.index(first_failing), "first fails the gate"))
    if sweep.recommended:
        marks.append(Mark(sweep.steps.index(sweep.recommended), "the step to ship", band=True))
    series = score_and_margin({x: results.get(probe, step) for x, step in enumerate(sweep.steps)})
    first = results.get(probe)
    bar = first.bar if first else BAR
    return LinePlot(title, series, x_names=dict(enumerate(sweep.steps)), marks=marks, threshold=bar)
