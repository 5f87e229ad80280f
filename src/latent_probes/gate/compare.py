"""One probe on two checkpoints: the same trials, compared in pairs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

from latent_probes.errors import IncomparableError
from latent_probes.gate.policy import Direction, Policy
from latent_probes.numerics.stats import mean_interval, trials_to_narrow
from latent_probes.results.records import Comparison, Difference, Outcome, ProbeResult, TrialValues

#: The chance of any false alarm in a whole run.
ALPHA = 0.05
#: A change of margin this large must be excluded before a probe counts as unchanged.
MATERIAL = 0.1
#: A change of score this large is never called unchanged, significant or not.
MATERIAL_SCORE = 0.2
#: With fewer trials, a fault on a third of all stimuli would go unseen more than 5% of the time.
FEWEST_TRIALS = 8
#: A subgroup with fewer trials is gated only as part of the whole.
FEWEST_IN_A_SLICE = 4
#: Margins of one model differ by far less than this between machines and batch sizes.
ROUNDING = 1e-3

_UNWANTED = {"higher": [-1], "lower": [1], "steady": [-1, 1], "ignored": [-1]}


@dataclass(frozen=True)
class PairedTrials:
    pairs: list[tuple[TrialValues, TrialValues]]
    #: How many independent trials they amount to.
    units: int
    #: Where photos search each other, the shares that tie their trials together. See `GalleryInfo`.
    mutual: float = 0.0
    overlap: float = 0.0

    @classmethod
    def of(cls, pairs: list[tuple[TrialValues, TrialValues]], *results: ProbeResult) -> PairedTrials:
        units = min([len(pairs), *(r.independent for r in results if r.independent is not None)])
        galleries = [result.gallery for result in results if result.gallery]
        if not galleries:
            return cls(pairs, units)
        return cls(pairs, units, max(g.mutual for g in galleries), max(g.overlap for g in galleries))

    def widening(self, field: Literal["rate", "margin", "share"]) -> float:
        """Mutual neighbours miss together. A photo that is searched too moves three margins on average: its own,
        and those of which it is the target or the rival."""
        return math.sqrt(1 + (self.mutual if field == "rate" else 2 * self.overlap))

    def values(self, field: Literal["rate", "margin", "share"]) -> list[tuple[float, float]]:
        both = [(getattr(old, field), getattr(new, field)) for old, new in self.pairs]
        return [pair for pair in both if None not in pair]

    def moves(self, field: Literal["rate", "margin", "share"]) -> list[float]:
        return [new - old for old, new in self.values(field)]

    def difference(self, field: Literal["rate", "margin", "share"], alpha: float) -> Difference:
        old, new = (round(fmean(side), 6) for side in zip(*self.values(field), strict=True))
        low, high = mean_interval(self.moves(field), alpha, self.units, self.widening(field))
        return Difference(old=old, new=new, interval=(round(low, 6), round(high, 6)))


class Ruling(NamedTuple):
    change: Outcome
    reason: str = ""
    trials_to_settle: int | None = None


def moved(difference: Difference, tolerance: float) -> int:
    """1 or -1 if it rose or fell, significantly and by more than the tolerance; else 0."""
    low, high = difference.interval
    if abs(difference.new - difference.old) <= tolerance or low <= 0 <= high:
        return 0
    return 1 if low > 0 else -1


def _paired(old: ProbeResult, new: ProbeResult) -> PairedTrials:
    before, after = ({trial.index: trial for trial in result.trials} for result in (old, new))
    pairs = [(trial, after[index]) for index, trial in before.items() if index in after]
    dropped = any(index < (new.asked or 0) for index in before.keys() - after.keys())
    differ = not pairs or dropped or any(a.digest != b.digest for a, b in pairs)
    if differ and new.gallery:
        raise IncomparableError(
            f"{new.probe} ran on other images than the baseline did, or asked otherwise: the photos, their labels, "
            "groups or columns, --probe-gallery, a change's level or the prompt has changed. Restore it, or run the "
            "baseline's checkpoint again and accept that."
        )
    if differ:
        raise IncomparableError(
            f"{new.probe} ran on other images than the baseline did: the data, the probe or Pillow's drawing has "
            "changed. Restore it, or run the baseline's checkpoint again and accept that."
        )
    return PairedTrials.of(pairs, old, new)


def _paired_slices(old: ProbeResult, new: ProbeResult) -> dict[str, PairedTrials]:
    """The baseline's subgroups that are large enough to test."""
    slices = {}
    for name, before in old.slice_trials.items():
        after = new.slice_trials.get(name, [])
        if [trial.index for trial in before] != [trial.index for trial in after]:
            raise IncomparableError(
                f"The baseline gates {new.probe} for {name}, and this run has other photos there, or none. Give "
                f"--probe-by {' --probe-by '.join(old.slices)} with the same values, or accept a new baseline."
            )
        if len(before) >= FEWEST_IN_A_SLICE:
            slices[name] = PairedTrials.of(list(zip(before, after, strict=True)))
    return slices


def _most_changed(trials: PairedTrials) -> list[str]:
    largest = sorted(trials.pairs, key=lambda pair: -abs(pair[1].margin - pair[0].margin))[:3]
    return [
        f"trial {new.index} ({new.label}): {old.margin:+.3f} to {new.margin:+.3f}"
        for old, new in largest
        if abs(old.margin - new.margin) >= ROUNDING
    ]


@dataclass(frozen=True)
class Comparer:
    policy: Policy
    #: The number of cells that the run compares. They share its chance of a false alarm.
    cells: int

    def alpha(self, probe: str) -> float:
        """Each side of an interval takes half of this. The share alarms on both; margin and score on the unwanted."""
        return ALPHA / (max(self.cells, 1) * (1 + len(_UNWANTED[self.policy.direction(probe)])))

    def compare(self, old: ProbeResult, new: ProbeResult, same_weights: bool = False) -> Comparison:
        trials, slices, direction = _paired(old, new), _paired_slices(old, new), self._direction(old, new)
        score, margin = (trials.difference(field, self.alpha(new.probe)) for field in ("rate", "margin"))
        share = trials.difference("share", self.alpha(new.probe)) if trials.values("share") else None
        if same_weights and max(map(abs, trials.moves("margin") + trials.moves("rate"))) < ROUNDING:
            ruling = Ruling("unchanged")
        else:
            ruling = self._rule(new.probe, trials, score, margin, share)
            if ruling.change != "regressed":
                ruling = self._rule_on_slices(new.probe, slices) or ruling
        allowed = direction == "ignored" or (ruling.change == "undecided" and self.policy.allow_undecided)
        wanted = {1, -1}.difference(_UNWANTED[direction])
        gained = {moved(score, ROUNDING), moved(margin, ROUNDING)} - {0}
        return Comparison(
            probe=new.probe,
            encoder=new.encoder,
            against=old.encoder,
            change=ruling.change,
            fails=ruling.change in ("regressed", "shifted", "undecided") and not allowed,
            reason=ruling.reason,
            direction=direction,
            small_gain=ruling.change == "unchanged" and bool(gained) and gained <= wanted,
            trials=len(trials.pairs),
            baseline_trials=len(old.trials),
            trials_to_settle=ruling.trials_to_settle,
            scores=(score.old, score.new),
            score=score,
            margin=margin,
            share=share,
            most_changed=_most_changed(trials),
        )

    def _direction(self, old: ProbeResult, new: ProbeResult) -> Direction:
        """A sweep's step that needs a new index is no worse for that, unless the user names the probe."""
        in_a_sweep = new.gallery and new.gallery.indexed_by and old.encoder != new.encoder
        return self.policy.directions.get(new.probe, "ignored") if in_a_sweep else self.policy.direction(new.probe)

    def _rule_on_slices(self, probe: str, slices: dict[str, PairedTrials]) -> Ruling | None:
        """A probe with slices has no share, so they divide the share's chance of a false alarm between them."""
        tolerance, unwanted = self.policy.tolerance(probe), _UNWANTED[self.policy.direction(probe)]
        for name, trials in slices.items():
            alpha = self.alpha(probe) / (len(slices) * len(unwanted))
            score, margin = (trials.difference(field, alpha) for field in ("rate", "margin"))
            if moved(score, tolerance) in unwanted or moved(margin, tolerance) in unwanted:
                moves = (
                    f"from {score.old:.2f} to {score.new:.2f}, and the margin from {margin.old:.3f} to {margin.new:.3f}"
                )
                return Ruling("regressed", f"for {name}, the score went {moves}")
        return None

    def _rule(
        self, probe: str, trials: PairedTrials, score: Difference, margin: Difference, share: Difference | None
    ) -> Ruling:
        tolerance, unwanted = self.policy.tolerance(probe), _UNWANTED[self.policy.direction(probe)]
        for name, difference in [("margin", margin), ("score", score)]:
            if (way := moved(difference, tolerance)) in unwanted:
                return Ruling("regressed", f"the {name} {'rose' if way > 0 else 'fell'} by more than {tolerance:g}")
        if share and (way := moved(share, tolerance)):
            verb, weight = ("rose", "more") if way > 0 else ("fell", "less")
            reason = f"the attribute's share {verb} by more than {tolerance:g}, so it weighs {weight} in the vector"
            return Ruling("shifted", reason)
        material = max(MATERIAL, tolerance)
        low, high = margin.interval
        if any((high if sign > 0 else -low) > material for sign in unwanted) or trials.units < FEWEST_TRIALS:
            adverse = max(sign * (margin.new - margin.old) for sign in unwanted)
            room = max(material - adverse, adverse if adverse > tolerance else 0)
            return self._undecided(probe, trials, "margin", room, f"cannot exclude a change of {material:g}")
        adverse = max(sign * (score.new - score.old) for sign in unwanted)
        if adverse >= MATERIAL_SCORE - ROUNDING and adverse > tolerance:
            return self._undecided(probe, trials, "rate", adverse, "cannot tell the change of score from chance")
        return Ruling("improved" if moved(margin, tolerance) or moved(score, tolerance) else "unchanged")

    def _undecided(
        self, probe: str, trials: PairedTrials, field: Literal["rate", "margin"], room: float, doubt: str
    ) -> Ruling:
        narrow = trials_to_narrow(trials.moves(field), self.alpha(probe), room / trials.widening(field))
        needed = max(narrow or 0, FEWEST_TRIALS) if narrow or len(trials.pairs) < 2 else None
        advice = f"about {needed} trials" if needed else "thousands of trials"
        counted = "trials" if trials.units == len(trials.pairs) else "independent trials"
        return Ruling("undecided", f"{trials.units} {counted} {doubt}; {advice} on both sides would settle it", needed)
