"""Training a map, choosing its strength, and proving it on data that it saw neither as a query nor as an answer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean

import numpy as np

from latent_probes.errors import DataError
from latent_probes.fixing.result import Line, Outcome
from latent_probes.fixing.tasks import Candidate, FixTask, Item, Scores, Split, ties_of
from latent_probes.fixing.text import Captions
from latent_probes.gate.compare import ALPHA
from latent_probes.gate.moves import FEWEST_TRIALS, moved
from latent_probes.gate.pairing import difference
from latent_probes.gate.ranking import SMALLEST_LEAD
from latent_probes.numerics.distances import Array
from latent_probes.numerics.paired import Paired
from latent_probes.numerics.whitening import Fit, Strength
from latent_probes.results.records import Difference

#: A stronger map must do this much better in validation than a gentler one, since it costs more elsewhere.
_WORTH_IT = 0.005
_NOTHING = Split([])
_REMEDY = "Add photos or groups, or give its trials more variety."


def _pooled(scores: Sequence[Scores]) -> Array:
    """(items, figures + 1, 2) of values and weights. An item that several splits scored counts once."""
    by_item = defaultdict(list)
    for one in scores:
        for item, values in one.values.items():
            by_item[item].append(values)
    pooled = []
    for rows in map(np.array, by_item.values()):
        weights = rows[..., 1]
        mean = (rows[..., 0] * weights).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-12)
        pooled.append(np.stack([mean, weights.mean(axis=0)], axis=1))
    return np.array(pooled)


def _change(old: Array, new: Array, inflation: float, alpha: float) -> Difference:
    """Each side has a value and a weight for each item."""
    paired = Paired(old[:, 0], new[:, 0], old[:, 1], new[:, 1], inflation)
    return difference(*paired.means, max(paired.reach(alpha), paired.least_reach(alpha)), 1)


class CrossValidation:
    """One map for the `fitted` tasks, and its effect on any task's held-out items."""

    def __init__(self, fitted: Sequence[FixTask], captions: Captions | None = None) -> None:
        self._fitted, self._captions = fitted, captions
        self._reserved = ties_of(item for task in fitted for item in task.reserved)
        self._fit_on = lru_cache(maxsize=8)(self._fit)  # a fit of wide vectors is large
        if (whole := self._train(_NOTHING)) is None:
            starved = next(task for task, items in zip(fitted, self._left(_NOTHING), strict=True) if not items)
            raise DataError(
                f"{starved.probe.id} has nothing to fit on that is not also needed to prove the fix. {_REMEDY}"
            )
        self._strengths = whole.strengths
        self._validated = [self._validate(task) for task in fitted]
        #: The strength and the map to export, and the user's photos that it was trained on.
        self.strength = self._best_strength(_NOTHING)
        self.final = self._candidate(whole, self.strength, _NOTHING)
        self.photos = frozenset(photo for items in self._left(_NOTHING) for item in items for photo in item.photos)

    def _left(self, split: Split) -> tuple[tuple[Item, ...], ...]:
        """Each fitted task's training items that share nothing with the split."""
        barred = self._reserved | split.ties
        return tuple(tuple(item for item in task.train if barred.isdisjoint(item.ties)) for task in self._fitted)

    def _fit(self, items: tuple[tuple[Item, ...], ...]) -> Fit:
        return Fit([task.lesson(some) for task, some in zip(self._fitted, items, strict=True)])

    def _train(self, held_out: Split) -> Fit | None:
        """None if that leaves some task nothing to train on."""
        return self._fit_on(items) if all(items := self._left(held_out)) else None

    def _candidate(self, fit: Fit, strength: Strength, held_out: Split) -> Candidate:
        return Candidate(fit.at(strength), self._captions.mean(without=held_out.classes) if self._captions else None)

    def _validate(self, task: FixTask) -> dict[Split, list[float]]:
        """The score of every strength on each validation split."""
        validated = {}
        for split in task.validation_splits:
            if fit := self._train(split):
                candidates = (self._candidate(fit, strength, split) for strength in self._strengths)
                if scores := task.validate(candidates, split):
                    validated[split] = scores
        return validated

    def _best_strength(self, held_out: Split) -> Strength:
        """Chosen on the validation splits that share nothing with `held_out`.

        Another probe on the same photos may have no such split. It then votes with all of its own, since a strength
        that ignored it would not be the one that is exported.
        """
        by_task = []
        for validated in filter(None, self._validated):
            apart = [scores for split, scores in validated.items() if split.ties.isdisjoint(held_out.ties)]
            by_task.append(np.mean(apart or list(validated.values()), axis=0))
        scores, best = np.mean(by_task, axis=0) if by_task else [], 0
        for place, score in enumerate(scores):
            if score > scores[best] + _WORTH_IT:
                best = place
        return self._strengths[best]

    def has_trained_on(self, split: Split) -> bool:
        return self._left(split) != self._left(_NOTHING)

    def proof(self, task: FixTask) -> list[Line]:
        """A fitted task's figures. No split is scored by a map, or under a strength, that it had a part in."""
        lines = self._lines(task, [(split, self._best_strength(split)) for split in task.test_splits], proving=True)
        if not lines:
            raise DataError(
                f"{task.probe.id} has too few independent trials to prove a fix on: it takes {FEWEST_TRIALS}, held "
                f"out together with their right answers. {_REMEDY}"
            )
        return lines

    def effect(self, task: FixTask, splits: Sequence[Split]) -> list[Line]:
        """The figures at the exported strength. There are none if the splits have too few items to score."""
        return self._lines(task, [(split, self.strength) for split in splits], proving=False)

    def _lines(self, task: FixTask, splits: Sequence[tuple[Split, Strength]], *, proving: bool) -> list[Line]:
        """The figures of a proof share one chance of a false gain. Any other interval is a plain 95%."""
        before, after = [], []
        for split, strength in splits:
            if split.items and (fit := self._train(split)) and (plain := task.test(None, split)):
                before.append(plain)
                after.append(task.test(self._candidate(fit, strength, split), split) or plain)
        if len(old := _pooled(before)) < (FEWEST_TRIALS if task in self._fitted else 1):
            return []
        new, figures = _pooled(after), before[0].figures
        inflations = [fmean(one.figures[place].inflation for one in before) for place in range(len(figures))]
        alpha = ALPHA / (len(self._fitted) * len(figures)) if proving else ALPHA
        # A map can lift a score that was worse than a guess up to one, with no information at all.
        informed = _change(new[:, -1], new[:, 0], inflations[0], alpha).interval[0] > 0
        outcomes: dict[int, Outcome] = {1: "gain" if informed else "guess", 0: "level", -1: "loss"}
        cross_validated = any(self.has_trained_on(split) for split, _ in splits)
        lines = []
        for place, figure in enumerate(figures):
            change = _change(old[:, place], new[:, place], inflations[place], alpha)
            lines.append(
                Line(
                    probe=task.probe.id,
                    figure=figure.name,
                    label=figure.label,
                    before=change.old,
                    after=change.new,
                    interval=change.interval,
                    trials=len(old),
                    outcome=outcomes[figure.sign * moved(change, SMALLEST_LEAD)],
                    fitted=task in self._fitted,
                    on_photos=task.on_photos,
                    cross_validated=cross_validated,
                )
            )
        return lines
