"""One probe on two checkpoints: what its figures did, and the ruling on that."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from latent_probes.gate.moves import FEWEST_TRIALS, ROUNDING, Better, figure_change, moved, part_changes
from latent_probes.gate.pairing import Pairing, difference
from latent_probes.gate.policy import Direction, Policy
from latent_probes.numerics.paired import Paired
from latent_probes.results.phrases import move_line
from latent_probes.results.readings import Reading
from latent_probes.results.records import Comparison, Creep, Difference, FigureChange, Outcome, ProbeResult

#: The chance of any false alarm in a whole run.
ALPHA = 0.05
#: On drawings, a change of margin this large must be excluded before a probe counts as unchanged.
MATERIAL_MARGIN = 0.1
#: A figure that falls this far is never called unchanged, significant or not: on drawings, and from 200 queries on.
MATERIAL_FALL, MATERIAL_FALL_OF_MANY, MANY_QUERIES = 0.2, 0.1, 200


class Ruling(NamedTuple):
    change: Outcome
    reason: str = ""
    trials_to_settle: int | None = None


@dataclass(frozen=True)
class Comparer:
    policy: Policy
    #: The number of cells that the run compares. They share its chance of a false alarm.
    cells: int

    def compare(self, old: ProbeResult, new: ProbeResult, same_weights: bool = False, goal: bool = False) -> Comparison:
        """With `goal`, the probe is what a sweep is meant to improve, so its share is meant to move."""
        self.policy.require_figures(new.probe, [figure.name for figure in new.figures])
        case = _Compared(Pairing.of_gate(old, new), self.policy, self._direction(old, new), self.cells)
        ruling = Ruling("unchanged") if same_weights and case.is_still() else case.rule(goal)
        excused = {"undecided": self.policy.allow_undecided, "shifted": goal}.get(ruling.change, False)
        small = {change.ruling for change in case.judged}
        score = case.figures[0]
        return Comparison(
            probe=new.probe,
            encoder=new.encoder,
            against=old.encoder,
            change=ruling.change,
            fails=ruling.change not in ("unchanged", "improved") and not excused and case.direction != "ignored",
            reason=ruling.reason,
            direction=case.direction,
            small_gain=ruling.change == "unchanged" and "small gain" in small and "small loss" not in small,
            small_loss=ruling.change in ("unchanged", "improved") and "small loss" in small,
            trials=len(case.pairing.pairs),
            baseline_trials=len(old.trials),
            trials_to_settle=ruling.trials_to_settle,
            scores=(score.old, score.new),
            score=Difference(old=score.old, new=score.new, interval=score.interval),
            margin=case.margin,
            share=case.share,
            figures=case.figures + case.parts,
            creep=case.creep(),
            notes=case.notes(),
            most_changed=case.most_changed(),
        )

    def _direction(self, old: ProbeResult, new: ProbeResult) -> Direction:
        """A checkpoint that needs a new index is no worse for that, unless the user names the probe."""
        visits = new.gallery and new.gallery.indexed_by and old.encoder != new.encoder
        return self.policy.directions.get(new.probe, "ignored") if visits else self.policy.direction(new.probe)


@dataclass
class _Compared:
    pairing: Pairing
    policy: Policy
    direction: Direction
    cells: int
    new: ProbeResult = field(init=False)

    def __post_init__(self) -> None:
        self.new = self.pairing.new

    def _better(self, figure: Reading | None = None) -> Better:
        if self.direction == "steady":
            return "steady"
        return "lower" if (self.direction == "lower") != bool(figure and figure.direction == "lower") else "higher"

    def _tolerance(self, *names: str) -> float:
        return self.policy.tolerance(self.new.probe, *names)

    def _names(self, figure: Reading) -> list[str]:
        return [figure.name, "score"] if figure is self.new.figures[0] else [figure.name]

    @cached_property
    def _parts(self) -> dict[Literal["class", "subgroup"], dict[str, Paired]]:
        return {"class": self.pairing.classes(), "subgroup": self.pairing.subgroups()}

    @cached_property
    def alpha(self) -> float:
        """Each side of an interval takes half of this. The share alarms on both sides, and the rest on the unwanted.

        The classes count as one test between them, and so do the subgroups.
        """
        sides = 2 if self.direction == "steady" else 1
        tests = len(self.pairing.figures) + sum(map(bool, self._parts.values())) + (not self.new.on_photos)
        one_sided = max(sides * tests + 2 * (self.new.share is not None), 2 * sides + 2)
        return 2 * ALPHA / (max(self.cells, 1) * one_sided)

    @property
    def _material(self) -> float:
        """Among fewer queries, equally good checkpoints often differ by 0.1."""
        queries = self.new.gallery.queries if self.new.gallery else 1
        return min(MATERIAL_FALL, MATERIAL_FALL_OF_MANY * max(1, MANY_QUERIES / queries))

    @cached_property
    def figures(self) -> list[FigureChange]:
        return [
            figure_change(
                figure.name,
                figure.label,
                self.pairing.change_of(figure.name, self.alpha),
                self._better(figure),
                self._tolerance(*self._names(figure)),
                self._material,
            )
            for figure in self.pairing.figures
        ]

    @cached_property
    def parts(self) -> list[FigureChange]:
        score = self.new.figures[0]
        return [
            change
            for kind, parts in self._parts.items()
            for change in part_changes(
                score, kind, parts, self._better(), self._tolerance(kind, *self._names(score)), self.alpha
            )
        ]

    def _diagnostic(self, name: Literal["margin", "share"]) -> Difference | None:
        paired = self.pairing.diagnostic(name)
        return difference(*paired.means, paired.reach(self.alpha)) if paired else None

    @cached_property
    def margin(self) -> Difference | None:
        return self._diagnostic("margin")

    @cached_property
    def share(self) -> Difference | None:
        return self._diagnostic("share")

    @cached_property
    def _margin_change(self) -> FigureChange:
        assert self.margin is not None
        return figure_change("margin", "margin", self.margin, self._better(), self._tolerance("margin"), math.inf)

    @property
    def _margin_counts(self) -> bool:
        """It warns early on drawings, where scores sit at 0 or 1. It never overrules a significant gain in score."""
        return not self.new.on_photos and self.figures[0].ruling not in ("improved", "small gain")

    @property
    def judged(self) -> list[FigureChange]:
        return [*self.figures, self._margin_change] if self._margin_counts else self.figures

    def is_still(self) -> bool:
        moves = [move for old, new in self.pairing.pairs for move in (new.margin - old.margin, new.rate - old.rate)]
        return all(abs(move) < ROUNDING for move in moves + [figure.new - figure.old for figure in self.figures])

    def rule(self, goal: bool) -> Ruling:
        worst_first = sorted(self.parts, key=lambda part: -part.harm)
        if regressed := [change for change in self.judged + worst_first if change.ruling == "regressed"]:
            more = f"; and {len(regressed) - 8} more" if len(regressed) > 8 else ""
            return Ruling("regressed", "; ".join(map(move_line, regressed[:8])) + more)
        shift, doubt = self._shift(), self._doubt()
        rulings = {change.ruling for change in self.judged}
        slipped = any(f.harm > self._tolerance(f.name) for f in self.figures) or self.figures[0].ruling == "small loss"
        gain = Ruling("improved") if "improved" in rulings and not slipped else None
        in_order = [doubt, gain, shift] if goal else [shift, doubt, gain]
        return next(filter(None, in_order), Ruling("unchanged"))

    def _shift(self) -> Ruling | None:
        if not (self.share and (way := moved(self.share, tolerance := self._tolerance("share")))):
            return None
        verb, weight = ("rose", "more") if way > 0 else ("fell", "less")
        return Ruling(
            "shifted", f"the attribute's share {verb} by more than {tolerance:g}, so it weighs {weight} in the vector"
        )

    def _doubt(self) -> Ruling | None:
        margin, tolerance = self._margin_change, self._tolerance("margin")
        material = max(MATERIAL_MARGIN, tolerance)
        few, (low, high) = self.pairing.units < FEWEST_TRIALS, margin.interval
        worst = {"higher": -low, "lower": high, "steady": max(-low, high)}[margin.better]
        if self._margin_counts and (worst > material or few):
            room = max(material - margin.harm, margin.harm if margin.harm > tolerance else 0)
            return self._undecided(self.pairing.diagnostic("margin"), room, f"cannot exclude a change of {material:g}")
        for change in self.figures:
            if change.ruling == "undecided":
                doubt = f"cannot tell from chance that {move_line(change)}"
                return self._undecided(self.pairing.figure(change.name), change.harm, doubt)
        if few:
            return Ruling(
                "undecided", f"{self.pairing.units} trials are too few to tell; it takes {FEWEST_TRIALS}", FEWEST_TRIALS
            )
        return None

    def _undecided(self, paired: Paired | None, room: float, doubt: str) -> Ruling:
        pairs, units = len(self.pairing.pairs), self.pairing.units
        said = f"{units} {'trials' if units == pairs else 'independent trials'} {doubt}"
        if paired is None:
            return Ruling("undecided", f"{said}; the baseline holds only its mean, so accept its checkpoint again")
        narrow = paired.units_to_narrow(self.alpha, room)
        needed = max(narrow or 0, FEWEST_TRIALS) if narrow or pairs < 2 else None
        advice = f"about {needed} trials" if needed else "thousands of trials"
        return Ruling("undecided", f"{said}; {advice} on both sides would settle it", needed)

    def creep(self) -> list[Creep]:
        """Only where an earlier accepted value was better than the baseline's own, and on all of its trials."""
        old, found = self.pairing.old, []
        for change in self.judged if len(self.pairing.pairs) == len(old.trials) else []:
            low, high = old.accepted.get(change.name, (change.old, change.old))
            ends = {"higher": [high], "lower": [low], "steady": [low, high]}[change.better]
            best = max(ends, key=lambda end: abs(end - change.new))
            harm = change.model_copy(update={"old": best}).harm
            names = [change.name, "score"] if change is self.figures[0] else [change.name]
            if harm > self._tolerance(*names) + 1e-6 and abs(best - change.old) > 1e-5:
                found.append(Creep(label=change.label, best=best, new=change.new))
        return found

    def notes(self) -> list[str]:
        if self._margin_counts or self._margin_change.ruling != "regressed":
            return []
        why = "A margin alone does not count on photos" if self.new.on_photos else "The gain in score outweighs that"
        return [f"The {move_line(self._margin_change)}. {why}."]

    def most_changed(self) -> list[str]:
        """On photos, the trials that lost most of the score. On drawings, those whose margin moved most."""
        pairs = self.pairing.pairs
        if not self.new.on_photos:
            largest = sorted(pairs, key=lambda pair: -abs(pair[1].margin - pair[0].margin))[:3]
            moves = [
                (new, f"{old.margin:+.3f} to {new.margin:+.3f}")
                for old, new in largest
                if abs(old.margin - new.margin) >= ROUNDING
            ]
        else:
            largest = sorted(pairs, key=lambda pair: (pair[1].rate - pair[0].rate) * (pair[1].weight or 1))[:3]
            moves = [(new, f"{old.rate:.2f} to {new.rate:.2f}") for old, new in largest if new.rate < old.rate]
        return [f"trial {trial.index} ({trial.label}): {move}" for trial, move in moves]
