"""What a baseline remembers of the values that were accepted before, so that small losses cannot add up unseen."""

from __future__ import annotations

from latent_probes.results.phrases import old_and_new
from latent_probes.results.records import Findings, ProbeResult

#: A smaller fall would not show in three decimals. A margin is named only from the usual tolerance on.
_VISIBLE, _VISIBLE_MARGIN = 0.0005, 0.02


def _values(result: ProbeResult) -> dict[str, float]:
    values = {figure.name: figure.value for figure in result.figures}
    return values if result.on_photos else values | {"margin": result.margin}


def _same_trials(old: ProbeResult, new: ProbeResult) -> bool:
    return [trial.digest for trial in old.trials] == [trial.digest for trial in new.trials]


def accepted_range(old: ProbeResult | None, new: ProbeResult) -> dict[str, tuple[float, float]]:
    """Values on other trials do not compare, so the memory then starts afresh."""
    earlier = (
        {name: (value, value) for name, value in _values(old).items()} | old.accepted
        if old and _same_trials(old, new)
        else {}
    )
    seen = {name: (value, *earlier.get(name, ())) for name, value in _values(new).items()}
    return {name: (min(values), max(values)) for name, values in seen.items()}


def _falls(old: ProbeResult, new: ProbeResult) -> list[str]:
    falls = []
    for figure in new.figures:
        sign, before = 1 if figure.direction == "higher" else -1, old.figure(figure.name)
        if before and sign * (before.value - figure.value) >= _VISIBLE:
            ends = old.accepted.get(figure.name, (before.value,))
            best = max(ends) if sign > 0 else min(ends)
            history = f", from a best accepted {best:.3f}" if best != before.value and _same_trials(old, new) else ""
            falls.append(f"{figure.label} {old_and_new(before.value, figure.value)}{history}")
    parts = [(f"class {label}", rate, new.by_class.get(label)) for label, rate in old.by_class.items()]
    for column, values in old.slices.items():
        parts += [
            (f"{column} = {value}", rate, new.slices.get(column, {}).get(value)) for value, rate in values.items()
        ]
    moves = [
        (before.rate - after.rate, before.trials, name, before.rate, after.rate)
        for name, before, after in parts
        if after
    ]
    if moves and (worst := max(moves))[0] >= _VISIBLE:
        falls.append(
            f"most of all {worst[2]}, {old_and_new(*worst[3:])}" if falls else f"{worst[2]} {old_and_new(*worst[3:])}"
        )
    if not new.on_photos and old.margin - new.margin > _VISIBLE_MARGIN:
        falls.append(f"margin {old_and_new(old.margin, new.margin)}")
    return falls


def got_worse(old: Findings, new: Findings) -> list[str]:
    """A line for each cell in which something that is shown fell, significantly or not."""
    lines = []
    for result in new.results:
        if (before := old.get(result.probe, result.encoder)) and (falls := _falls(before, result)):
            caveat = "" if _same_trials(before, result) else " (on other trials)"
            lines.append(f"{result.probe} of {result.encoder} got worse{caveat}: {'; '.join(falls)}.")
    return lines
