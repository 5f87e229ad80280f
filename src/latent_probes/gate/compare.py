"""The ruling on one probe of one checkpoint. It depends on the two results and the policy, and on nothing else."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from latent_probes.gate.moves import FEWEST_TRIALS, ROUNDING, Better, figure_change, moved, part_changes
from latent_probes.gate.pairing import Pairing, difference
from latent_probes.gate.policy import DIAGNOSTIC_TOLERANCES, Direction, Policy
from latent_probes.numerics.paired import Paired
from latent_probes.results.phrases import move_line, span
from latent_probes.results.readings import Reading
from latent_probes.results.records import Comparison, Creep, Difference, FigureChange, Outcome, ProbeResult

#: The chance of a false alarm that a whole run aims to stay under.
ALPHA = 0.05
#: The part of it that each probe gets. It is fixed, so that no ruling depends on what else ran. A run has one plain
#: search, a few other searches and a dozen or more other probes. The tests of a search are conservative.
ALPHA_PLAIN_SEARCH, ALPHA_OTHER_SEARCH, ALPHA_OTHER_PROBE = 0.025, 0.01, 0.003
#: A margin or share that moves by less than this is not worth a note.
_NOTED_MOVE = 0.01
_MOST_REASONS = 8


def compare(
    old: ProbeResult,
    new: ProbeResult,
    policy: Policy,
    *,
    same_weights: bool = False,
    goal: bool = False,
    looks: int = 1,
) -> Comparison:
    """Rule on the change from `old` to `new`.

    With `goal`, the probe is what a sweep is meant to improve, so its share may shift. `looks` divides the chance of
    a false alarm, for a caller that acts on the most extreme of so many comparisons.
    """
    policy.require_figures(new.probe, [figure.name for figure in new.figures])
    test = _PairedTest(Pairing.of_gate(old, new), policy, _direction(policy, old, new), looks)
    found = {} if same_weights and test.is_identical() else test.outcomes()
    excused = {"improved": True, "undecided": policy.allow_undecided, "shifted": goal}
    failing = [outcome for outcome in found if not excused.get(outcome)]
    change: Outcome = next(iter(failing or found), "unchanged")
    rulings, score = {figure.ruling for figure in test.figures}, test.figures[0]
    return Comparison(
        probe=new.probe,
        encoder=new.encoder,
        against=old.encoder,
        change=change,
        fails=bool(failing) and test.direction != "ignored",
        reason=found.get(change) or test.possible_losses(),
        direction=test.direction,
        small_gain=change == "unchanged" and "small gain" in rulings and "small loss" not in rulings,
        small_loss=change in ("unchanged", "improved") and "small loss" in rulings,
        trials=len(test.pairing.pairs),
        baseline_trials=len(test.pairing.old.trials),
        scores=(score.old, score.new),
        score=Difference(old=score.old, new=score.new, interval=score.interval),
        margin=test.margin,
        share=test.share,
        figures=test.figures + test.parts,
        creep=test.creep(),
        notes=[] if change in ("regressed", "shifted") else test.notes(),
        most_changed=test.most_changed(),
    )


def _direction(policy: Policy, old: ProbeResult, new: ProbeResult) -> Direction:
    """A checkpoint that needs a new index is no worse for that, unless the user names the probe."""
    searches_old_index = new.gallery and new.gallery.indexed_by and old.encoder != new.encoder
    return policy.directions.get(new.probe, "ignored") if searches_old_index else policy.direction(new.probe)


def _material_fall(questions: int) -> float:
    """The fall that never passes, significant or not: 0.2 up to 100 trials or queries, and 0.1 from 200 on."""
    return min(0.2, max(0.1, 20 / questions))


@dataclass
class _PairedTest:
    pairing: Pairing
    policy: Policy
    direction: Direction
    looks: int

    @property
    def new(self) -> ProbeResult:
        return self.pairing.new

    def _better(self, figure: Reading | None = None) -> Better:
        if self.direction == "steady":
            return "steady"
        return "lower" if (self.direction == "lower") != bool(figure and figure.direction == "lower") else "higher"

    def _tolerance(self, *names: str) -> float:
        if names[0] in DIAGNOSTIC_TOLERANCES:
            return self.policy.diagnostic_tolerance(self.new.probe, names[0])
        return self.policy.tolerance(self.new, *names)

    @cached_property
    def _parts(self) -> dict[Literal["class", "subgroup"], dict[str, Paired]]:
        return {"class": self.pairing.classes(), "subgroup": self.pairing.subgroups()}

    @cached_property
    def alpha(self) -> float:
        """The two-sided level of each interval. The probe's own is divided over its figures (Bonferroni).

        The classes count as one figure between them, and so do the subgroups.
        """
        gallery = self.new.gallery
        level = ALPHA_OTHER_PROBE if gallery is None else ALPHA_PLAIN_SEARCH if gallery.plain else ALPHA_OTHER_SEARCH
        tests = len(self.pairing.figures) + sum(map(bool, self._parts.values()))
        failing_sides = 2 if self.direction == "steady" else 1
        return 2 * level / (tests * failing_sides * self.looks)

    @cached_property
    def figures(self) -> list[FigureChange]:
        material = _material_fall(self.new.gallery.queries if self.new.gallery else len(self.pairing.pairs))
        changes = [
            figure_change(
                figure.name,
                figure.label,
                self.pairing.change_of(figure.name, self.alpha),
                self._better(figure),
                self._tolerance(figure.name),
                material,
            )
            for figure in self.pairing.figures
        ]
        for change in changes:
            if self.new.gallery_photos and change.ruling in ("improved", "small gain"):
                change.ruling = "level"  # it may only have memorised them
        return changes

    @cached_property
    def parts(self) -> list[FigureChange]:
        score = self.new.figures[0]
        return [
            change
            for kind, parts in self._parts.items()
            for change in part_changes(
                score, kind, parts, self._better(), self._tolerance(kind, score.name), self.alpha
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
    def _margin_change(self) -> FigureChange | None:
        if self.margin is None:
            return None
        return figure_change("margin", "margin", self.margin, self._better(), self._tolerance("margin"), math.inf)

    @property
    def _judged(self) -> list[FigureChange]:
        """The figures, and the margin where the user named it, or on drawings whose score has not risen."""
        is_named = self.policy.named_tolerance(self.new.probe, "margin") is not None
        by_default = not self.new.on_photos and self.figures[0].ruling not in ("improved", "small gain")
        margin = self._margin_change
        return [*self.figures, margin] if margin and (is_named or by_default) else self.figures

    def is_identical(self) -> bool:
        moves = [move for old, new in self.pairing.pairs for move in (new.margin - old.margin, new.rate - old.rate)]
        return all(abs(move) < ROUNDING for move in moves + [figure.new - figure.old for figure in self.figures])

    def outcomes(self) -> dict[Outcome, str]:
        """Each outcome that applies, with its reason, the gravest first."""
        found: dict[Outcome, str] = {}
        worst_first = sorted(self.parts, key=lambda part: -part.harm)
        if regressed := [change for change in self._judged + worst_first if change.ruling == "regressed"]:
            more = f"; and {len(regressed) - _MOST_REASONS} more" if len(regressed) > _MOST_REASONS else ""
            found["regressed"] = "; ".join(map(move_line, regressed[:_MOST_REASONS])) + more
        if self.share and (way := moved(self.share, tolerance := self._tolerance("share"))):
            verb, weight = ("rose", "more") if way > 0 else ("fell", "less")
            found["shifted"] = (
                f"the attribute's share {verb} by more than {tolerance:g}, so it weighs {weight} in the vector"
            )
        if self.pairing.units < FEWEST_TRIALS:
            found["undecided"] = f"{self.pairing.units} trials are too few to tell; it takes {FEWEST_TRIALS}"
        elif undecided := [change for change in self.figures if change.ruling == "undecided"]:
            found["undecided"] = f"{move_line(undecided[0])}, and {self.pairing.units} trials cannot rule out chance"
        has_slipped = any(figure.harm > self._tolerance(figure.name) for figure in self.figures)
        has_slipped |= self.figures[0].ruling == "small loss"
        if any(change.ruling == "improved" for change in self._judged) and not has_slipped:
            found["improved"] = ""
        return found

    def possible_losses(self) -> str:
        return "; ".join(
            f"{move_line(change)} ({span(change.interval, '+.2f')}), which may be chance"
            for change in self.figures
            if change.ruling == "possible loss"
        )

    def creep(self) -> list[Creep]:
        """Only where an earlier accepted value was better than the baseline's own, and on all of its trials."""
        old, found = self.pairing.old, []
        for change in self._judged if len(self.pairing.pairs) == len(old.trials) else []:
            low, high = old.accepted.get(change.name, (change.old, change.old))
            ends = {"higher": [high], "lower": [low], "steady": [low, high]}[change.better]
            best = max(ends, key=lambda end: abs(end - change.new))
            harm = change.model_copy(update={"old": best}).harm
            if harm > self._tolerance(change.name) + 1e-6 and abs(best - change.old) > 1e-5:
                found.append(Creep(label=change.label, best=best, new=change.new))
        return found

    def notes(self) -> list[str]:
        """The significant moves of the margin and the share that did not count."""
        moves = [self._margin_change] if self._margin_change else []
        moves += [figure_change("share", "share", self.share, "steady", 0, math.inf)] if self.share else []
        return [move_line(move) for move in moves if move.harm > 0 and moved(move, _NOTED_MOVE)]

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
