"""What to call the move of one figure, of the whole or within a class or subgroup."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypeAlias

from latent_probes.gate.pairing import difference
from latent_probes.numerics.paired import Paired
from latent_probes.results.readings import Reading
from latent_probes.results.records import Difference, FigureChange

Better: TypeAlias = Literal["higher", "lower", "steady"]

#: With fewer trials, a fault on a third of all stimuli would go unseen more than 5% of the time.
FEWEST_TRIALS = 8
#: A class or subgroup with fewer trials is gated only as part of the whole.
FEWEST_IN_A_PART = 4
#: One model's figures and margins differ by far less than this between machines and batch sizes.
ROUNDING = 1e-3


def moved(change: Difference, tolerance: float) -> int:
    """1 or -1 if it rose or fell, significantly and by more than the tolerance; else 0."""
    low, high = change.interval
    if round(abs(change.new - change.old), 6) <= tolerance or low <= 0 <= high:
        return 0
    return 1 if low > 0 else -1


def figure_change(
    name: str, label: str, move: Difference, better: Better, tolerance: float, material: float
) -> FigureChange:
    """A harm past the tolerance that is not significant is a possible loss, and from `material` on is undecided."""
    change = FigureChange(name=name, label=label, better=better, old=move.old, new=move.new, interval=move.interval)
    if moved(move, tolerance):
        change.ruling = "regressed" if change.harm > 0 else "improved"
    elif moved(move, ROUNDING):
        change.ruling = "small loss" if change.harm > 0 else "small gain"
    elif round(change.harm, 6) > tolerance:
        change.ruling = "undecided" if change.harm >= material - ROUNDING else "possible loss"
    return change


def part_changes(
    score: Reading,
    kind: Literal["class", "subgroup"],
    parts: Mapping[str, Paired],
    better: Better,
    tolerance: float,
    alpha: float,
) -> list[FigureChange]:
    """Those that regressed, and the one that fell most. The parts in which anything moved divide `alpha`."""
    tested = [part for part in parts.values() if part.units >= FEWEST_IN_A_PART and (part.old != part.new).any()]
    changes = []
    for name, part in parts.items():
        reach = part.reach_among_few(alpha / max(len(tested), 1)) if part.units >= FEWEST_IN_A_PART else 2
        change = figure_change(score.name, score.label, difference(*part.means, reach, 1), better, tolerance, 2)
        changes.append(change.model_copy(update={"kind": kind, "part": name, "trials": len(part.old)}))
    changes.sort(key=lambda change: (-round(change.harm, 4), -change.trials))
    return [c for c in changes if c.ruling == "regressed" or (c is changes[0] and c.harm > ROUNDING)]
