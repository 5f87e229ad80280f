"""Fitting, choosing the strength and proving, each on data of its own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np

from latent_probes.errors import DataError
from latent_probes.fixing.exercise import Exercise, Item, Marked
from latent_probes.fixing.ledger import Line
from latent_probes.gate.compare import ALPHA
from latent_probes.gate.moves import FEWEST_TRIALS, moved
from latent_probes.gate.pairing import difference
from latent_probes.gate.ranking import SMALLEST_LEAD
from latent_probes.numerics.paired import Paired
from latent_probes.numerics.whitening import Fit, LinearMap
from latent_probes.results.readings import Weighted
from latent_probes.results.records import Difference

#: A stronger map must do this much better in rehearsal than a gentler one, since it costs more elsewhere.
_WORTH_IT = 0.005
Material = dict[Exercise, list[Item]]


def _ties(items: Iterable[Item]) -> frozenset[str]:
    return frozenset().union(*(item.ties for item in items))


def _without(material: Material, ties: frozenset[str]) -> Material:
    return {one: [item for item in items if ties.isdisjoint(item.ties)] for one, items in material.items()}


def _fit(material: Material) -> Fit:
    if starved := [exercise.probe.id for exercise, items in material.items() if not items]:
        raise DataError(
            f"{starved[0]} has nothing to fit on that is not also needed to prove the fix. Add photos or groups, or "
            "give its trials more variety."
        )
    return Fit([exercise.lesson(items) for exercise, items in material.items()])


def _learn(material: Material) -> LinearMap:
    """A third of what asks is set aside to choose the strength. The map is then fitted on all of it."""
    asked = {exercise: [item for item in items if item.asks][2::3] for exercise, items in material.items()}
    known = _without(material, _ties(item for items in asked.values() for item in items))
    best, chosen = -np.inf, None
    for fix in _fit(known).maps():
        scores = [one.rehearse(fix, asked[one], known[one]) for one in material if asked[one]]
        score = fmean([score for score in scores if score is not None] or [0])
        if score > best + _WORTH_IT:
            best, chosen = score, fix.strength
    assert chosen is not None
    return _fit(material).at(chosen)


def _change(rows: Sequence[tuple[Weighted, Weighted]], inflation: float, alpha: float) -> Difference:
    old, old_weights, new, new_weights = np.array([(*old, *new) for old, new in rows]).T
    paired = Paired(old, new, old_weights, new_weights, inflation)
    return difference(*paired.means, max(paired.reach(alpha), paired.least_reach(alpha)), 1)


class Proof:
    """`fitted` are the exercises that the map is for, and `others` those on which its cost is wanted."""

    def __init__(self, fitted: Sequence[Exercise], others: Sequence[Exercise]) -> None:
        for exercise in fitted:
            if (count := sum(map(len, exercise.folds))) < FEWEST_TRIALS:
                raise DataError(
                    f"{exercise.probe.id} has {count} independent trials to prove a fix on, and it takes "
                    f"{FEWEST_TRIALS}. Add photos, groups or trials."
                )
        self._fitted, self._others = fitted, others
        reserved = _ties(item for one in fitted if not one.cross_validated for item in one.folds[0])
        self._material = _without({exercise: exercise.practice for exercise in fitted}, reserved)
        self._maps: dict[frozenset[Item], LinearMap] = {}
        #: The map to export, and the user's photos that it was fitted on.
        self.fix = self._blind_to([])
        self.photos = frozenset().union(*(item.photos for items in self._material.values() for item in items))

    def _blind_to(self, held_out: Sequence[Item]) -> LinearMap:
        material = _without(self._material, _ties(held_out))
        if (key := frozenset(item for items in material.values() for item in items)) not in self._maps:
            self._maps[key] = _learn(material)
        return self._maps[key]

    def lines(self) -> list[Line]:
        """The fitted probes share one chance of a false gain. Each other probe's interval is a plain 95%."""
        alpha = ALPHA / sum(len(exercise.figures) for exercise in self._fitted)
        fitted = [line for exercise in self._fitted for line in self._lines(exercise, True, alpha)]
        return fitted + [line for exercise in self._others for line in self._lines(exercise, False, ALPHA)]

    def _lines(self, exercise: Exercise, fitted: bool, alpha: float) -> list[Line]:
        items = [item for fold in exercise.folds for item in fold]
        before = exercise.mark(None, items)
        after = [marked for fold in exercise.folds for marked in exercise.mark(self._blind_to(fold), fold)]
        informed = self._beats_guessing(after, exercise.inflations[0], alpha)
        lines = []
        for place, (name, label) in enumerate(exercise.figures):
            rows = [(old.figures[place], new.figures[place]) for old, new in zip(before, after, strict=True)]
            change = _change(rows, exercise.inflations[place], alpha)
            outcome = {1: "gain" if informed else "guess", 0: "level", -1: "loss"}[moved(change, SMALLEST_LEAD)]
            lines.append(
                Line(
                    probe=exercise.probe.id,
                    figure=name,
                    label=label,
                    before=change.old,
                    after=change.new,
                    interval=change.interval,
                    trials=len(items),
                    outcome=outcome,  # type: ignore[arg-type]
                    fitted=fitted,
                    on_photos=any(item.photos for item in items),
                    cross_validated=any(self._blind_to(fold) is not self.fix for fold in exercise.folds),
                )
            )
        return lines

    @staticmethod
    def _beats_guessing(after: Sequence[Marked], inflation: float, alpha: float) -> bool:
        """A map can lift a score that was worse than a guess up to one, with no information at all."""
        rows = [((marked.blind, marked.figures[0][1]), marked.figures[0]) for marked in after]
        return _change(rows, inflation, alpha).interval[0] > 0
