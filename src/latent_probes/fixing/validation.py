"""Fitting a map, choosing its strength, and testing it on data that it saw neither as queries nor in the gallery."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean

import numpy as np

from latent_probes.common.limits import MIN_TRIALS
from latent_probes.errors import DataError
from latent_probes.fixing.result import FigureChange, Outcome
from latent_probes.fixing.tasks import Candidate, Captions, FixTask, Item, Scores, Split, keys_of
from latent_probes.gate.compare import ALPHA, significant_sign
from latent_probes.gate.ranking import MIN_LEAD
from latent_probes.numerics.distances import Array
from latent_probes.numerics.paired import PairedSamples, paired_test
from latent_probes.numerics.whitening import Fit, Strength
from latent_probes.results.schema import Difference

#: A stronger map must beat a weaker one by this much in validation, since it does more harm on other probes.
_MIN_VALIDATION_GAIN = 0.005
_NO_HOLDOUT = Split([])
_REMEDY = "Add photos or groups, or give its trials more variety."


def _per_item(scores: Sequence[Scores]) -> Array:
    """Values and weights, of shape (items, figures + 1, 2). An item that several splits scored gets its mean."""
    by_item = defaultdict(list)
    for split_scores in scores:
        for item, values in split_scores.values.items():
            by_item[item].append(values)
    pooled = []
    for rows in map(np.array, by_item.values()):
        weights = rows[..., 1]
        mean = (rows[..., 0] * weights).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-12)
        pooled.append(np.stack([mean, weights.mean(axis=0)], axis=1))
    return np.array(pooled)


def _paired_difference(old: Array, new: Array, inflation: float, alpha: float) -> Difference:
    """The paired test of two weighted means. Each array has a row of (value, weight) for each item."""
    paired = PairedSamples(old[:, 0], new[:, 0], old[:, 1], new[:, 1], inflation)
    return Difference.of(paired_test(paired, alpha, "conservative"))


class CrossValidation:
    """Fits one map for all the `fitted` tasks, and measures its effect on any task's held-out items."""

    def __init__(self, fitted: Sequence[FixTask], captions: Captions | None) -> None:
        self._fitted, self._captions = fitted, captions
        self._reserved = keys_of(item for task in fitted for item in task.reserved)
        self._fit_on = lru_cache(maxsize=8)(self._fit)  # bounded, since a fit of wide vectors is large
        training_items = self._training_items(_NO_HOLDOUT)
        for task, items in zip(fitted, training_items, strict=True):
            if not items:
                raise DataError(
                    f"{task.probe.id} has nothing to fit on that is not also needed to prove the fix. {_REMEDY}"
                )
        full_fit = self._fit_on(training_items)
        self._strengths = full_fit.strengths
        self._validation_scores = [self._validate(task) for task in fitted]
        #: The strength and the map to export, and the user's photos that it was trained on.
        self.strength = self._best_strength(_NO_HOLDOUT)
        self.final = self._candidate(full_fit, self.strength, _NO_HOLDOUT)
        self.photos = frozenset(photo for items in training_items for item in items for photo in item.photos)

    def _training_items(self, split: Split) -> tuple[tuple[Item, ...], ...]:
        """Each fitted task's training items that share nothing with the split."""
        excluded = self._reserved | split.keys
        return tuple(tuple(item for item in task.train if excluded.isdisjoint(item.keys)) for task in self._fitted)

    def _fit(self, items: tuple[tuple[Item, ...], ...]) -> Fit:
        return Fit([task.lesson(some) for task, some in zip(self._fitted, items, strict=True)])

    def _fit_without(self, held_out: Split) -> Fit | None:
        """Fit on everything but the split. None if that leaves some task nothing to train on."""
        items = self._training_items(held_out)
        return self._fit_on(items) if all(items) else None

    def _candidate(self, fit: Fit, strength: Strength, held_out: Split) -> Candidate:
        return Candidate(fit.at(strength), self._captions.mean(without=held_out.classes) if self._captions else None)

    def _validate(self, task: FixTask) -> dict[Split, list[float]]:
        """The score of every strength on each validation split."""
        validated = {}
        for split in task.validation_splits:
            if fit := self._fit_without(split):
                candidates = (self._candidate(fit, strength, split) for strength in self._strengths)
                if scores := task.validate(candidates, split):
                    validated[split] = scores
        return validated

    def _best_strength(self, held_out: Split) -> Strength:
        """The strength that scores best on the validation splits that share nothing with `held_out`.

        Another probe on the same photos may have no such split. All its splits then count, since the exported strength
        takes that probe into account too.
        """
        by_task = []
        for validated in filter(None, self._validation_scores):
            disjoint = [scores for split, scores in validated.items() if split.keys.isdisjoint(held_out.keys)]
            by_task.append(np.mean(disjoint or list(validated.values()), axis=0))
        scores, best = np.mean(by_task, axis=0) if by_task else [], 0
        for index, score in enumerate(scores):
            if score > scores[best] + _MIN_VALIDATION_GAIN:
                best = index
        return self._strengths[best]

    def has_trained_on(self, split: Split) -> bool:
        return self._training_items(split) != self._training_items(_NO_HOLDOUT)

    def test(self, task: FixTask) -> list[FigureChange]:
        """A fitted task's held-out figures. Each split's map is fitted, and its strength chosen, without that split."""
        splits = [(split, self._best_strength(split)) for split in task.test_splits]
        changes = self._changes(task, splits, corrected=True)
        if not changes:
            raise DataError(
                f"{task.probe.id} has too few independent trials to prove a fix on: it takes {MIN_TRIALS}, held "
                f"out together with their right answers. {_REMEDY}"
            )
        return changes

    def effect(self, task: FixTask, splits: Sequence[Split]) -> list[FigureChange]:
        """A task's figures on these splits, at the exported strength. Empty if the splits have too few items."""
        return self._changes(task, [(split, self.strength) for split in splits], corrected=False)

    def _changes(
        self, task: FixTask, splits: Sequence[tuple[Split, Strength]], *, corrected: bool
    ) -> list[FigureChange]:
        """Each figure before and after the map. Intervals are 95%, Bonferroni-corrected if `corrected`."""
        before, after = [], []
        for split, strength in splits:
            if split.items and (fit := self._fit_without(split)) and (unmapped := task.test(None, split)):
                before.append(unmapped)
                after.append(task.test(self._candidate(fit, strength, split), split) or unmapped)
        old = _per_item(before)
        if len(old) < (MIN_TRIALS if task in self._fitted else 1):
            return []
        new, figures = _per_item(after), before[0].figures
        inflations = [
            fmean(split_scores.figures[index].inflation for split_scores in before) for index in range(len(figures))
        ]
        alpha = ALPHA / (len(self._fitted) * len(figures)) if corrected else ALPHA
        # A map can raise a score from below chance to chance by destroying information, which is no gain.
        beats_chance = _paired_difference(new[:, -1], new[:, 0], inflations[0], alpha).interval[0] > 0
        outcomes: dict[int, Outcome] = {1: "gain" if beats_chance else "guess", 0: "level", -1: "loss"}
        cross_validated = any(self.has_trained_on(split) for split, _ in splits)
        changes = []
        for index, figure in enumerate(figures):
            change = _paired_difference(old[:, index], new[:, index], inflations[index], alpha)
            changes.append(
                FigureChange(
                    probe=task.probe.id,
                    figure=figure.name,
                    label=figure.label,
                    before=change.old,
                    after=change.new,
                    interval=change.interval,
                    trials=len(old),
                    outcome=outcomes[figure.sign * significant_sign(change, MIN_LEAD)],
                    fitted=task in self._fitted,
                    on_photos=task.on_photos,
                    cross_validated=cross_validated,
                )
            )
        return changes
