"""Whether one probe regressed between two checkpoints. That depends only on its two results and the policy."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

from latent_probes.common.limits import MIN_TRIALS
from latent_probes.gate.pairing import Pairing
from latent_probes.gate.policy import DIAGNOSTIC_TOLERANCES, Direction, Policy
from latent_probes.numerics.paired import Change, PairedSamples, paired_test
from latent_probes.results.formatting import move_line
from latent_probes.results.schema import (
    Better,
    Comparison,
    CumulativeLoss,
    Difference,
    FigureChange,
    MetricValue,
    Outcome,
    ProbeResult,
)

SubsetKind: TypeAlias = Literal["class", "subgroup"]

#: The false alarm rate that a whole run aims to stay under.
ALPHA = 0.05
#: The part of `ALPHA` that each probe gets. It is fixed, so that no ruling depends on what else ran. A run has one
#: plain search, a few other searches and a dozen or more other probes. The tests of a search are conservative.
ALPHA_PLAIN_SEARCH = 0.025
ALPHA_OTHER_SEARCH = 0.01
ALPHA_OTHER_PROBE = 0.003
#: A class or subgroup with fewer trials is gated only as part of the whole.
MIN_SUBSET_TRIALS = 4
#: One model's figures and margins differ by far less than this between machines and batch sizes.
ROUNDING = 1e-3
#: A margin or share that moves by less than this is not worth a note.
_MIN_NOTED_CHANGE = 0.01
_MAX_REASONS = 8
_MAX_TRIALS_NAMED = 3


def compare(
    old: ProbeResult,
    new: ProbeResult,
    policy: Policy,
    *,
    same_weights: bool = False,
    goal: bool = False,
    may_lack_figures: bool = False,
    looks: int = 1,
) -> Comparison:
    """Rule on the change from `old` to `new`. Raise `IncomparableError` if their trials cannot be paired.

    With `same_weights`, identical results are unchanged however few their trials. With `goal`, the probe is the one
    that a sweep is meant to improve, so its share may shift. With `may_lack_figures`, only the score must be there.
    `looks` is a Bonferroni correction, for a caller that acts on the most extreme of that many comparisons.
    """
    policy.require_figures(new.probe, [figure.name for figure in old.figures + new.figures])
    changes = _Changes(Pairing.for_gate(old, new, may_lack_figures), policy, _direction(policy, old, new), looks)
    is_same_model = same_weights and changes.is_identical()
    reasons = {} if is_same_model else changes.outcomes()
    excused = {"improved": True, "undecided": policy.allow_undecided, "shifted": goal}
    failing = [outcome for outcome in reasons if not excused.get(outcome)]
    outcome: Outcome = next(iter(failing or reasons), "unchanged")
    rulings = {figure.ruling for figure in changes.figures}
    score = changes.figures[0]
    return Comparison(
        probe=new.probe,
        encoder=new.encoder,
        against=old.encoder,
        change=outcome,
        fails=bool(failing) and changes.direction != "ignored",
        reason=reasons.get(outcome) or changes.possible_losses(),
        direction=changes.direction,
        small_gain=outcome == "unchanged" and "small gain" in rulings and "small loss" not in rulings,
        small_loss=outcome in ("unchanged", "improved") and "small loss" in rulings,
        small_sample=changes.pairing.is_short_of_photos and not is_same_model,
        excused_figures=[figure.label for figure in old.figures if not new.figure(figure.name)],
        trials=len(changes.pairing.pairs),
        baseline_trials=len(changes.pairing.old.trials),
        scores=(score.old, score.new),
        score=Difference(old=score.old, new=score.new, interval=score.interval),
        margin=changes.margin,
        share=changes.share,
        figures=changes.figures + changes.subsets,
        creep=changes.cumulative_losses(),
        notes=[] if outcome in ("regressed", "shifted") else changes.notes(),
        most_changed=_most_changed_trials(changes.pairing),
    )


def significant_sign(change: Difference, tolerance: float) -> int:
    """1 if it rose significantly and by more than the tolerance, -1 if it fell so, and otherwise 0."""
    low, high = change.interval
    if round(abs(change.new - change.old), 6) <= tolerance or low <= 0 <= high:
        return 0
    return 1 if low > 0 else -1


def rule_on_figure(
    name: str, label: str, difference: Difference, better: Better, tolerance: float, undecided_from: float = math.inf
) -> FigureChange:
    """Give one figure's change its ruling.

    A loss past the tolerance that is not significant is a "possible loss", or "undecided" from `undecided_from` on.
    """
    change = FigureChange(
        name=name, label=label, better=better, old=difference.old, new=difference.new, interval=difference.interval
    )
    if significant_sign(change, tolerance):
        change.ruling = "regressed" if change.harm > 0 else "improved"
    elif significant_sign(change, ROUNDING):
        change.ruling = "small loss" if change.harm > 0 else "small gain"
    elif round(change.harm, 6) > tolerance:
        change.ruling = "undecided" if change.harm >= undecided_from - ROUNDING else "possible loss"
    return change


def too_few_trials(trials: int) -> str:
    return f"{trials} trials are too few to tell; it takes {MIN_TRIALS}"


def _direction(policy: Policy, old: ProbeResult, new: ProbeResult) -> Direction:
    """A search of another checkpoint's index is ignored unless the user names it: re-indexing is no regression."""
    if new.gallery and new.gallery.indexed_by and old.encoder != new.encoder:
        return policy.directions.get(new.probe, "ignored")
    return policy.direction(new.probe)


def _fall_that_never_passes(questions: int) -> float:
    """The fall that fails even if it is not significant: 0.2 up to 100 trials or queries, and 0.1 from 200 on."""
    return min(0.2, max(0.1, 20 / questions))


@dataclass
class _Changes:
    """The changes in one probe's figures, classes, subgroups, margin and share, each with its ruling."""

    pairing: Pairing
    policy: Policy
    direction: Direction
    looks: int

    @property
    def new(self) -> ProbeResult:
        return self.pairing.new

    def _better(self, figure: MetricValue | None = None) -> Better:
        """The direction that the user wants, reversed for a figure that is better when it is lower."""
        if self.direction == "steady":
            return "steady"
        wants_lower = self.direction == "lower"
        if figure and figure.direction == "lower":
            wants_lower = not wants_lower
        return "lower" if wants_lower else "higher"

    def _tolerance(self, *names: str) -> float:
        if names[0] in DIAGNOSTIC_TOLERANCES:
            return self.policy.diagnostic_tolerance(self.new.probe, names[0])
        return self.policy.tolerance(self.new, *names)

    @cached_property
    def _subset_samples(self) -> dict[SubsetKind, dict[str, PairedSamples]]:
        return {"class": self.pairing.classes(), "subgroup": self.pairing.subgroups()}

    @cached_property
    def alpha(self) -> float:
        """The two-sided level of each interval: the probe's alpha with a Bonferroni correction for its figures.

        All the classes count as one figure, and so do all the subgroups.
        """
        if self.new.gallery is None:
            probe_alpha = ALPHA_OTHER_PROBE
        else:
            probe_alpha = ALPHA_PLAIN_SEARCH if self.new.gallery.plain else ALPHA_OTHER_SEARCH
        tests = len(self.pairing.figures) + sum(1 for subsets in self._subset_samples.values() if subsets)
        failing_sides = 2 if self.direction == "steady" else 1
        return 2 * probe_alpha / (tests * failing_sides * self.looks)

    @cached_property
    def figures(self) -> list[FigureChange]:
        questions = self.new.gallery.queries if self.new.gallery else len(self.pairing.pairs)
        changes = []
        for figure in self.pairing.figures:
            change = rule_on_figure(
                figure.name,
                figure.label,
                self.pairing.difference(figure.name, self.alpha),
                self._better(figure),
                self._tolerance(figure.name),
                undecided_from=_fall_that_never_passes(questions),
            )
            if (self.new.gallery_photos or self.new.fitted_queries) and change.ruling in ("improved", "small gain"):
                change.ruling = "level"  # the model, or its fix, may only have memorised these photos
            changes.append(change)
        return changes

    @cached_property
    def subsets(self) -> list[FigureChange]:
        """The classes and subgroups that regressed, and the class and the subgroup that fell most."""
        return [change for kind, samples in self._subset_samples.items() for change in self._rule_on(kind, samples)]

    def _rule_on(self, kind: SubsetKind, subsets: Mapping[str, PairedSamples]) -> list[FigureChange]:
        """The Bonferroni correction counts only the subsets that are large enough and in which something changed."""
        score = self.new.figures[0]
        testable = {name for name, samples in subsets.items() if samples.independent_trials >= MIN_SUBSET_TRIALS}
        tests = sum(1 for name in testable if (subsets[name].old != subsets[name].new).any())
        tolerance = self._tolerance(kind, score.name)
        changes = []
        for name, samples in subsets.items():
            if name in testable:
                tested = paired_test(samples, self.alpha / max(tests, 1), "null variance")
            else:
                tested = Change.within(*samples.means, half_width=math.inf)
            change = rule_on_figure(score.name, score.label, Difference.of(tested), self._better(), tolerance)
            changes.append(change.model_copy(update={"kind": kind, "part": name, "trials": len(samples.old)}))
        changes.sort(key=lambda change: (-round(change.harm, 4), -change.trials))
        return [
            change
            for position, change in enumerate(changes)
            if change.ruling == "regressed" or (position == 0 and change.harm > ROUNDING)
        ]

    @cached_property
    def margin(self) -> Difference | None:
        return self.pairing.diagnostic("margin", self.alpha)

    @cached_property
    def share(self) -> Difference | None:
        return self.pairing.diagnostic("share", self.alpha)

    @cached_property
    def _margin_change(self) -> FigureChange | None:
        if self.margin is None:
            return None
        return rule_on_figure("margin", "margin", self.margin, self._better(), self._tolerance("margin"))

    @property
    def _gated(self) -> list[FigureChange]:
        """The figures, and the margin if it is gated.

        It is gated if the user gave it a tolerance, and otherwise only off photos and where the score has not risen.
        """
        has_tolerance = self.policy.named_tolerance(self.new.probe, "margin") is not None
        by_default = not self.new.on_photos and self.figures[0].ruling not in ("improved", "small gain")
        if self._margin_change and (has_tolerance or by_default):
            return [*self.figures, self._margin_change]
        return self.figures

    def is_identical(self) -> bool:
        """Whether every trial and every figure is the same, up to rounding."""
        differences = [figure.new - figure.old for figure in self.figures]
        for old, new in self.pairing.pairs:
            differences += [new.margin - old.margin, new.rate - old.rate]
        return all(abs(difference) < ROUNDING for difference in differences)

    def outcomes(self) -> dict[Outcome, str]:
        """Each outcome that applies, with its reason, the most serious first."""
        reasons: dict[Outcome, str] = {}
        if reason := self._why_regressed():
            reasons["regressed"] = reason
        if reason := self._why_shifted():
            reasons["shifted"] = reason
        if reason := self._why_undecided():
            reasons["undecided"] = reason
        if self._has_improved():
            reasons["improved"] = ""
        return reasons

    def _why_regressed(self) -> str:
        worst_subsets_first = sorted(self.subsets, key=lambda change: -change.harm)
        regressed = [change for change in self._gated + worst_subsets_first if change.ruling == "regressed"]
        lines = [move_line(change) for change in regressed[:_MAX_REASONS]]
        if len(regressed) > _MAX_REASONS:
            lines.append(f"and {len(regressed) - _MAX_REASONS} more")
        return "; ".join(lines)

    def _why_shifted(self) -> str:
        sign = significant_sign(self.share, self._tolerance("share")) if self.share else 0
        if not (self.share and sign):
            return ""
        verb, weight = ("rose", "more") if sign > 0 else ("fell", "less")
        return (
            f"the weight of {self._attribute} in the vectors {verb} from {self.share.old:.2f} to {self.share.new:.2f}, "
            f"so a search will go {weight} by it"
        )

    @property
    def _attribute(self) -> str:
        return self.new.attribute or "the attribute"

    def _why_undecided(self) -> str:
        trials = self.pairing.independent_trials
        if trials < MIN_TRIALS and not self.pairing.is_short_of_photos:
            return too_few_trials(trials)
        for change in self.figures:
            if change.ruling == "undecided":
                return f"{move_line(change, interval=True)}, and {trials} trials cannot rule out chance"
        return ""

    def _has_improved(self) -> bool:
        """Whether something improved, with no significant loss in the score and no figure past its tolerance."""
        if self.figures[0].ruling == "small loss" or self.pairing.is_short_of_photos:
            return False
        if any(figure.harm > self._tolerance(figure.name) for figure in self.figures):
            return False
        return any(change.ruling == "improved" for change in self._gated)

    def possible_losses(self) -> str:
        return "; ".join(
            f"{move_line(change, interval=True)}, which may be chance"
            for change in self.figures
            if change.ruling == "possible loss"
        )

    def cumulative_losses(self) -> list[CumulativeLoss]:
        """The figures that are past their tolerance from a value accepted before the baseline's present one."""
        old = self.pairing.old
        if len(self.pairing.pairs) != len(old.trials):  # the accepted values are over all the baseline's trials
            return []
        losses = []
        for change in self._gated:
            lowest, highest = old.accepted.get(change.name, (change.old, change.old))
            if change.better == "steady":
                best = highest if abs(highest - change.new) > abs(lowest - change.new) else lowest
            else:
                best = highest if change.better == "higher" else lowest
            harm = change.model_copy(update={"old": best}).harm
            if harm > self._tolerance(change.name) + 1e-6 and abs(best - change.old) > 1e-5:
                losses.append(CumulativeLoss(label=change.label, best=best, new=change.new))
        return losses

    def notes(self) -> list[str]:
        """A line for each significant, unwanted change of the margin or the share."""
        changes = []
        if self._margin_change:
            changes.append(self._margin_change)
        if self.share:
            changes.append(
                rule_on_figure("share", f"the weight of {self._attribute}", self.share, "steady", tolerance=0)
            )
        return [move_line(c) for c in changes if c.harm > 0 and significant_sign(c, _MIN_NOTED_CHANGE)]


def _most_changed_trials(pairing: Pairing) -> list[str]:
    """On photos, the trials that cost the score most. Otherwise, those whose margin changed most."""
    if pairing.new.on_photos:
        pairs = sorted(pairing.pairs, key=lambda pair: (pair[1].rate - pair[0].rate) * (pair[1].weight or 1))
        return [
            f"trial {new.index} ({new.label}): {old.rate:.2f} to {new.rate:.2f}"
            for old, new in pairs[:_MAX_TRIALS_NAMED]
            if new.rate < old.rate
        ]
    pairs = sorted(pairing.pairs, key=lambda pair: -abs(pair[1].margin - pair[0].margin))
    return [
        f"trial {new.index} ({new.label}): margin {old.margin:+.3f} to {new.margin:+.3f}"
        for old, new in pairs[:_MAX_TRIALS_NAMED]
        if abs(old.margin - new.margin) >= ROUNDING
    ]
