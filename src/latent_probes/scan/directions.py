"""The directions along which the photos of one class differ, each fitted again without every fold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from latent_probes.numerics.distances import Array
from latent_probes.scan.estimates import ALPHA_NAMES, Estimate
from latent_probes.scan.sample import Sample, Variable, centred, effective_count, first_of_the_best, joined

#: With fewer classes than this, groups of photos are held out instead.
_CLASSES_TO_HOLD_OUT = 8
_CLASS_FOLDS = 5
#: A variable names a direction if it explains this share of the held-out variance along it.
_EXPLAINS_WELL = 0.5
#: From this share on, a further direction belongs to the variable too.
_EXPLAINS_PARTLY = 0.25
_MAX_NAMED, _MAX_UNNAMED = 6, 4
#: The principal components that are fitted. Those after `_MAX_UNNAMED` show how much an ordinary direction varies.
_COMPONENTS = 16
#: An unnamed direction must have this many times the variance of those, or it is only one of many like it.
_STANDS_OUT = 1.5
#: Two components have one cause if one predicts this share of the other's variance, beyond chance.
_DEPENDS = 0.1
_POWER_ITERATIONS = 8


@dataclass(frozen=True)
class Folds:
    """Each photo of the sample is held out in one fold."""

    numbers: Array
    #: Whether whole classes are held out. If not, each of two folds has half of every class's groups.
    by_class: bool

    @classmethod
    def of(cls, sample: Sample) -> Folds:
        sets = sample.class_sets
        if effective_count(sets) >= _CLASSES_TO_HOLD_OUT:
            largest_first = np.argsort(-np.bincount(sets), kind="stable")
            return cls(np.argsort(largest_first)[sets] % _CLASS_FOLDS, by_class=True)
        _, first_rows, groups = np.unique(sample.groups, return_index=True, return_inverse=True)
        class_by_class = np.argsort(sample.labels[first_rows], kind="stable")
        return cls(np.argsort(class_by_class)[groups] % 2, by_class=False)

    @property
    def held_out(self) -> list[Array]:
        return [self.numbers == fold for fold in range(self.numbers.max() + 1)]


@dataclass(frozen=True)
class Candidate:
    """One or more directions that may be a distraction."""

    #: For each fold, orthonormal rows that were fitted without it.
    axes: list[Array]
    #: Each photo's position along the main direction.
    positions: Array
    #: The variable that explains it, and others that would have.
    variable: Variable | None = None
    alike: Sequence[Variable] = ()


@dataclass(frozen=True)
class _Regression:
    """The directions in which a variable moves the vectors within a class."""

    variable: Variable
    axes: list[Array] = field(default_factory=list)
    #: On held-out photos: the share of the variance along the main direction that it explains, and the sum of squares
    #: that it explains along all of them.
    share: float = 0.0
    explained: float = 0.0


def candidates(sample: Sample, variables: Sequence[Variable], folds: Folds) -> list[Candidate]:
    """First the directions that a variable explains, and then the main ones of what is left.

    Each is taken out before the next is fitted, so that one cause gives one candidate.
    """
    residuals = _Residuals(sample, folds)
    found: list[Candidate] = []
    alpha = ALPHA_NAMES / max(1, len(variables))
    fits = [fit for variable in variables if (fit := residuals.regression(variable, alpha)).share >= _EXPLAINS_PARTLY]
    while len(found) < _MAX_NAMED and (good := [fit for fit in fits if fit.share >= _EXPLAINS_WELL]):
        best = good[first_of_the_best([fit.explained for fit in good])]
        residuals.take_out(best.axes)
        fits = [residuals.regression(fit.variable, alpha) for fit in fits if fit is not best]
        still_good = [fit.variable for fit in fits if fit.share >= _EXPLAINS_WELL]
        alike = [fit.variable for fit in good if fit is not best and fit.variable not in still_good]
        found.append(Candidate(best.axes, sample.vectors @ best.axes[0][0], best.variable, alike))
    return found + residuals.principal_directions()


class _Residuals:
    """Each vector less the mean of its class in its fold."""

    def __init__(self, sample: Sample, folds: Folds) -> None:
        self._sample, self._held_out = sample, folds.held_out
        self._cells = sample.labels * len(self._held_out) + folds.numbers
        self._rows = centred(sample.vectors, self._cells).astype(np.float32)
        #: For each fold, the axes that have been taken out.
        self._taken = [self._rows[:0] for _ in self._held_out]

    def take_out(self, axes: Sequence[Array]) -> None:
        self._taken = [np.vstack(pair) for pair in zip(self._taken, axes, strict=True)]

    @property
    def _room(self) -> int:
        """How many more axes may be taken out. Half of the dimensions always stay."""
        return int(self._rows.shape[1] // 2 - len(self._taken[0]))

    def regression(self, variable: Variable, alpha: float) -> _Regression:
        """Reduced-rank regression of the residuals on the variable. Held-out photos decide the rank."""
        design = centred(variable.design(), self._cells).astype(np.float32)
        rank = min(design.shape[1], self._room)
        if rank < 1:
            return _Regression(variable)
        products = [design[rows].T @ self._rows[rows] for rows in self._held_out]
        predicted, actual = np.zeros((2, len(design), rank))
        axes = []
        for rows, product, taken in zip(self._held_out, products, self._taken, strict=True):
            whiten = _inverse_root(design[~rows])
            effects = _without(whiten @ (sum(products) - product), taken)
            mixes, sizes, directions = np.linalg.svd(effects, full_matrices=False)
            axes.append(directions[:rank].astype(np.float32))
            predicted[rows] = design[rows] @ whiten @ (mixes * sizes)[:, :rank]
            actual[rows] = self._rows[rows] @ axes[-1].T

        agreement = predicted * actual
        explained = agreement.sum(axis=0).clip(0) ** 2 / ((predicted**2).sum(axis=0) + 1e-12)
        shares = explained / ((actual**2).sum(axis=0) + 1e-9)
        # Each fold is fitted on the others, so every pair of photos counts twice.
        if not Estimate.of_mean(agreement[:, 0], self._sample.groups, inflation=2).is_positive(alpha):
            return _Regression(variable)
        kept = int(np.cumprod(shares >= _EXPLAINS_PARTLY).sum())
        return _Regression(variable, [one[:kept] for one in axes], float(shares[0]), float(explained[:kept].sum()))

    def principal_directions(self) -> list[Candidate]:
        """The first principal components that stand out. Those that are functions of each other are joined."""
        from scipy.optimize import linear_sum_assignment

        count = min(_MAX_UNNAMED, self._room)
        if count < 1:
            return []
        overall = _principal_axes(self._rows, self._taken[0])[:count]
        count = len(overall)
        axes, variances = [], np.zeros(count + 1)
        for rows, taken in zip(self._held_out, self._taken, strict=True):
            fitted = _principal_axes(self._rows[~rows], taken)
            if len(fitted) <= count:
                return []
            # Components of nearly equal variance change places from fold to fold.
            _, matches = linear_sum_assignment(np.abs(overall @ fitted[:count].T), maximize=True)
            axes.append(fitted[matches])
            held_out = ((self._rows[rows] @ fitted.T) ** 2).sum(axis=0)
            variances += [*held_out[matches], np.median(held_out[count:])]

        standing_out = np.flatnonzero(variances[:-1] > _STANDS_OUT * variances[-1] + 1e-9)
        positions = self._rows @ overall.T
        return [
            Candidate([one[members] for one in axes], positions[:, members[0]])
            for members in self._dependent_sets(positions, standing_out)
        ]

    def _dependent_sets(self, positions: Array, components: Array) -> list[Array]:
        """A cause with three values, or with a curved effect, spans components of which one predicts another."""
        if not len(components):
            return []
        pairs = [(one, one) for one in components]
        for one in components:
            design = centred(Variable("", positions[:, one], is_numeric=True).design(), self._cells)
            others = centred(positions[:, components], self._cells)
            explained = ((_inverse_root(design) @ design.T @ others) ** 2).sum(axis=0)
            needed = (_DEPENDS + design.shape[1] / len(design)) * (others**2).sum(axis=0)
            pairs += [(one, other) for other in components[explained > needed]]
        sets = joined(*np.array(pairs).T)[: len(components)]
        return [components[sets == number] for number in np.unique(sets)]


def _without(rows: Array, axes: Array) -> Array:
    return np.asarray(rows - (rows @ axes.T) @ axes)


def _inverse_root(design: Array) -> Array:
    """The symmetric matrix that makes the design's columns orthonormal, ignoring those that do not vary."""
    variances, axes = np.linalg.eigh(design.T.astype(float) @ design)
    varies = variances > 1e-6
    return np.asarray((axes[:, varies] / np.sqrt(variances[varies])) @ axes[:, varies].T)


def _principal_axes(rows: Array, taken: Array) -> Array:
    """The first principal axes that are orthogonal to `taken`, by subspace iteration, which is linear in the size."""
    count = min(_COMPONENTS, rows.shape[1] - len(taken), len(rows))
    start = np.random.RandomState(0).normal(size=(count, rows.shape[1]))  # NumPy's frozen stream
    axes = _without(start.astype(np.float32), taken)
    for _ in range(_POWER_ITERATIONS):
        axes = np.linalg.qr(_without((rows @ axes.T).T @ rows, taken).T)[0].T
    return np.asarray(np.linalg.svd(rows @ axes.T, full_matrices=False)[2] @ axes)
