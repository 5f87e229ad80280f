"""Pairing the trials of two results of one probe: for each figure, for each class and for each subgroup."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from latent_probes.common.limits import MIN_TRIALS
from latent_probes.data.tables import folded
from latent_probes.errors import IncomparableError
from latent_probes.numerics.intervals import unpaired_half_width
from latent_probes.numerics.paired import Change, Method, PairedSamples, paired_test
from latent_probes.results.formatting import lost_photos_line
from latent_probes.results.schema import Difference, MetricValue, ProbeResult, TrialValues, WeightedValue

TrialPair: TypeAlias = tuple[TrialValues, TrialValues]
ValuePair: TypeAlias = tuple[WeightedValue, WeightedValue]

_OR_RECORD = "or record the baseline's checkpoint again with --probe-save-baseline."


@dataclass(frozen=True)
class Pairing:
    """Two results, and the trials that they ran on the same images."""

    old: ProbeResult
    new: ProbeResult
    pairs: list[TrialPair]
    #: Whether `old` was scored again without some lost photos. It then has figures, but no margins.
    rescored: bool = False

    @classmethod
    def for_gate(cls, old: ProbeResult, new: ProbeResult, may_lack_figures: bool = False) -> Pairing:
        """Pair the trials by index. Raise `IncomparableError` unless the run repeated the baseline's trials.

        The run may have asked for fewer trials, and may lack those whose photos were lost.
        """
        needed = old.figures[:1] if may_lack_figures else old.figures
        if lost_figures := [figure.name for figure in needed if not new.figure(figure.name)]:
            raise IncomparableError(
                f"The baseline gates the figure {lost_figures[0]} of {new.probe}, and this run lacks it. "
                f"Restore it, {_OR_RECORD}"
            )
        rescored = new.rescored_baseline
        if rescored and rescored.of != old.identity:
            rescored = None
        if rescored:
            fields = {"figures": rescored.figures, "trials": rescored.trials, "slice_trials": rescored.slice_trials}
            old = old.model_copy(update=fields | {"accepted": {}})

        new_trials = {trial.index: trial for trial in new.trials}
        pairs = [(trial, new_trials[trial.index]) for trial in old.trials if trial.index in new_trials]
        lacks_trials = any(trial.index < (new.asked or 0) and trial.index not in new_trials for trial in old.trials)
        may_lack_trials = new.lost_photos and not new.lost_photos.obstacle and not new.gallery
        images_differ = any(before.digest != after.digest for before, after in pairs)
        if not pairs or images_differ or (lacks_trials and not may_lack_trials):
            raise IncomparableError(_why_unpaired(old, new))
        return cls(old, new, pairs, rescored=rescored is not None)

    @classmethod
    def on_shared_trials(cls, first: ProbeResult, second: ProbeResult) -> Pairing:
        """Pair the trials that have the same images, and ignore the rest."""
        by_digest = {trial.digest: trial for trial in first.trials}
        pairs = [(by_digest[trial.digest], trial) for trial in second.trials if trial.digest in by_digest]
        return cls(first, second, pairs)

    @property
    def independent_trials(self) -> int:
        """The number of pairs, or less where trials share photos."""
        limits = [result.independent for result in (self.old, self.new) if result.independent is not None]
        return min([len(self.pairs), *limits])

    @property
    def is_short_of_photos(self) -> bool:
        """Whether it is a patch probe for which the photos give too few trials, though most are the baseline's.

        The patch probes run unasked, so their few trials must not fail a gate that the photos are enough for.
        """
        new = self.new
        ran_out = "patches" in new.markers and new.on_photos and not new.gallery and new.grows_with is None
        return ran_out and len(new.trials) < MIN_TRIALS and 2 * len(self.pairs) >= len(self.old.trials)

    @property
    def figures(self) -> list[MetricValue]:
        """The new result's figures that the old one has too."""
        return [figure for figure in self.new.figures if self.old.figure(figure.name)]

    def difference(self, name: str, alpha: float, method: Method = "student") -> Difference:
        """The change in a figure, with its interval."""
        old, new = self.old.figure(name), self.new.figure(name)
        assert old and new
        shown = old.value, new.value
        inflation = max(old.inflation, new.inflation)
        samples = self._samples(self._figure_values(name), inflation)
        if samples is None:  # only the mean is stored, as for mAP in release 0.2
            weights = np.array([weight for _, (_, weight) in _scores(self.pairs)])
            return Difference.of(Change.within(*shown, unpaired_half_width(shown, weights, inflation, alpha)))
        # A gallery's trials are all compared, so the gate can judge the very figures that are shown.
        return Difference.of(paired_test(samples, alpha, method, means=shown if self.new.gallery else None))

    def diagnostic(self, name: Literal["margin", "share"], alpha: float) -> Difference | None:
        """The change in the mean margin or share. None where the trials do not have it."""
        if self.rescored:
            return None
        values = [(getattr(old, name), getattr(new, name)) for old, new in self.pairs]
        weighted = [((old, 1), (new, 1)) for old, new in values if old is not None and new is not None]
        samples = self._samples(weighted, inflation=max(figure.inflation for figure in self.new.figures))
        return Difference.of(paired_test(samples, alpha, limit=2.0)) if samples else None  # margins span -1 to 1

    def classes(self) -> dict[str, PairedSamples]:
        """The score within each class, under its name in the new run.

        Classes are matched by their position in a trial, so they may have been renamed.
        """
        values = defaultdict(list)
        for (old, new), scores in zip(self.pairs, _scores(self.pairs), strict=True):
            if old.classes and new.classes:
                for before, (label, after) in zip(old.classes.values(), new.classes.items(), strict=False):
                    values[label].append((before, after))
                continue
            labels = list(old.classes or new.classes)  # release 0.2 did not store a trial's classes
            if len(labels) == 1:
                values[labels[0]].append(scores)
        return self._samples_by_name(values)

    def subgroups(self) -> dict[str, PairedSamples]:
        """The score within each of the baseline's subgroups, under the name "COLUMN = VALUE"."""
        display_names = {
            f"{folded(column)} = {folded(value)}": f"{column} = {value}"
            for column, rates in self.new.slices.items()
            for value in rates
        }
        values = {}
        for name, old_trials in self.old.slice_trials.items():
            new_trials = self.new.slice_trials.get(name, [])
            if [trial.index for trial in old_trials] != [trial.index for trial in new_trials]:
                raise IncomparableError(
                    f"The baseline gates {self.new.probe} for {name}, and this run has other photos there, "
                    f"or none. Give --probe-by {' --probe-by '.join(self.old.slices)} with the same values, "
                    "or accept a new baseline."
                )
            values[display_names.get(name, name)] = _scores(zip(old_trials, new_trials, strict=True))
        return self._samples_by_name(values)

    def _figure_values(self, name: str) -> list[ValuePair]:
        if name == self.new.figures[0].name == self.old.figures[0].name:
            return _scores(self.pairs)
        return [
            (old.figures[name], new.figures[name])
            for old, new in self.pairs
            if name in old.figures and name in new.figures
        ]

    def _samples(self, values: Iterable[ValuePair], inflation: float) -> PairedSamples | None:
        """None if there are no values, or if all of one side's weights are 0."""
        rows = [(*old, *new) for old, new in values]
        old_values, old_weights, new_values, new_weights = np.array(rows).reshape(-1, 4).T
        if not (old_weights.any() and new_weights.any()):
            return None
        independent = max(1, len(rows) * self.independent_trials // len(self.pairs))
        return PairedSamples(old_values, new_values, old_weights, new_weights, inflation, independent)

    def _samples_by_name(self, values: dict[str, list[ValuePair]]) -> dict[str, PairedSamples]:
        by_name = {name: self._samples(values[name], self.new.figures[0].inflation) for name in sorted(values)}
        return {name: samples for name, samples in by_name.items() if samples}


def _scores(pairs: Iterable[TrialPair]) -> list[ValuePair]:
    return [((old.rate, _weight(old, new)), (new.rate, _weight(new, old))) for old, new in pairs]


def _weight(trial: TrialValues, partner: TrialValues) -> float:
    """Release 0.2 stored no weights, so a trial without one takes that of the trial that it is paired with."""
    if trial.weight is not None:
        return trial.weight
    return 1 if partner.weight is None else partner.weight


def _why_unpaired(old: ProbeResult, new: ProbeResult) -> str:
    lost = new.lost_photos
    if lost and lost.obstacle:
        return f"{lost_photos_line(lost)}. {lost.obstacle}. Restore them, {_OR_RECORD}"
    if old.gallery and new.gallery and old.gallery.max_queries not in (None, new.gallery.max_queries):
        return (
            f"The baseline ran {new.probe} on {old.gallery.queries:,} queries, and this run on "
            f"{new.gallery.queries:,}. Give --probe-curve-queries {old.gallery.max_queries}, {_OR_RECORD}"
        )
    start = f"{new.probe} ran on other images than the baseline did"
    if not new.on_photos:
        return f"{start}: the data, the probe or Pillow's drawing has changed. Restore it, {_OR_RECORD}"
    settings = "columns, --probe-gallery, a change's level or the prompt" if new.gallery else "the groups"
    if old.photo_set is None:
        return (
            f"{start}. A baseline from before release 0.3 does not list its photos, so it cannot tell which of them, "
            f"their labels or {settings} changed. Restore them, {_OR_RECORD}"
        )
    if lost or old.photo_set == new.photo_set:
        return f"{new.probe} was asked otherwise than in the baseline: {settings} changed. Restore that, {_OR_RECORD}"
    return (
        f"{start}: the photos, their labels or {settings} changed. A run with --probe-baseline takes the baseline's "
        f"photos, and goes on if up to a tenth are lost. Otherwise restore what changed, {_OR_RECORD}"
    )
