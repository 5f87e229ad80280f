"""Two cells' trials set side by side: for each figure, for each class and for each subgroup."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from latent_probes.errors import IncomparableError
from latent_probes.numerics.paired import WIDEST, Paired, unpaired_reach
from latent_probes.results.phrases import lost_photos_line
from latent_probes.results.readings import Reading, TrialValues, Weighted
from latent_probes.results.records import Difference, ProbeResult
from latent_probes.stimuli.tables import folded

Pairs: TypeAlias = list[tuple[TrialValues, TrialValues]]

_OR_RECORD = "or record the baseline's checkpoint again with --probe-save-baseline."


def difference(old: float, new: float, reach: float, widest: float = WIDEST) -> Difference:
    interval = round(max(new - old - reach, -widest), 6), round(min(new - old + reach, widest), 6)
    return Difference(old=round(old, 6), new=round(new, 6), interval=interval)


def _scores(pairs: Pairs) -> list[tuple[Weighted, Weighted]]:
    """A trial of release 0.2 has no weight, and takes that of its twin."""

    def weighted(trial: TrialValues, twin: TrialValues) -> Weighted:
        return trial.rate, next((weight for weight in (trial.weight, twin.weight) if weight is not None), 1)

    return [(weighted(old, new), weighted(new, old)) for old, new in pairs]


@dataclass(frozen=True)
class Pairing:
    old: ProbeResult
    new: ProbeResult
    pairs: Pairs
    #: Whether `old` was scored again on the photos that remain. That gives figures, but no margins.
    rescored: bool = False

    @classmethod
    def of_gate(cls, old: ProbeResult, new: ProbeResult) -> Pairing:
        """Every trial of the baseline that the run asked for must be there on the same images, but for lost photos."""
        if lost := [figure.name for figure in old.figures if not new.figure(figure.name)]:
            raise IncomparableError(
                f"The baseline gates the figure {lost[0]} of {new.probe}, and this run lacks it. "
                f"Restore it, {_OR_RECORD}"
            )
        rescored = new.rescored_baseline if new.rescored_baseline and new.rescored_baseline.of == old.identity else None
        if rescored:
            fields = {"figures": rescored.figures, "trials": rescored.trials, "slice_trials": rescored.slice_trials}
            old = old.model_copy(update=fields | {"accepted": {}})
        before, after = ({trial.index: trial for trial in result.trials} for result in (old, new))
        pairs = [(trial, after[index]) for index, trial in before.items() if index in after]
        may_drop = new.lost_photos and not new.lost_photos.obstacle and not new.gallery
        dropped = not may_drop and any(index < (new.asked or 0) for index in before.keys() - after.keys())
        if not pairs or dropped or any(a.digest != b.digest for a, b in pairs):
            raise IncomparableError(_why_unpaired(old, new))
        return cls(old, new, pairs, rescored is not None)

    @classmethod
    def of_shared(cls, first: ProbeResult, second: ProbeResult) -> Pairing:
        by_images = {trial.digest: trial for trial in first.trials}
        return cls(first, second, [(by_images[t.digest], t) for t in second.trials if t.digest in by_images])

    @property
    def units(self) -> int:
        """How many independent trials the pairs amount to."""
        return min([len(self.pairs), *(r.independent for r in (self.old, self.new) if r.independent is not None)])

    @property
    def figures(self) -> list[Reading]:
        """Those that both sides have."""
        return [figure for figure in self.new.figures if self.old.figure(figure.name)]

    def _inflation(self, name: str) -> float:
        return max(figure.inflation for r in (self.old, self.new) for figure in r.figures if figure.name == name)

    def _paired(self, rows: Iterable[tuple[Weighted, Weighted]], inflation: float = 1.0) -> Paired | None:
        """None where a side has no weight."""
        table = np.array([(old[0], new[0], old[1], new[1]) for old, new in rows]).reshape(-1, 4).T
        if not (table[2].any() and table[3].any()):
            return None
        units = max(1, table.shape[1] * self.units // len(self.pairs))
        return Paired(table[0], table[1], table[2], table[3], inflation, units)

    def figure(self, name: str) -> Paired | None:
        """None where a side holds only the figure's mean, as release 0.2 does for mAP."""
        if name == self.new.figures[0].name == self.old.figures[0].name:
            return self._paired(_scores(self.pairs), self._inflation(name))
        held = [(old, new) for old, new in self.pairs if name in old.figures and name in new.figures]
        return self._paired([(old.figures[name], new.figures[name]) for old, new in held], self._inflation(name))

    def change_of(self, name: str, alpha: float) -> Difference:
        """A gallery is compared whole, so its figures are the very ones that are shown."""
        paired, old, new = self.figure(name), self.old.figure(name), self.new.figure(name)
        assert old and new
        if paired is None:
            weights = np.array([new[1] for _, new in _scores(self.pairs)])
            reach = unpaired_reach((old.value, new.value), weights, self._inflation(name), alpha)
            return difference(old.value, new.value, reach, 1)
        before, after = (old.value, new.value) if self.new.gallery else paired.means
        return difference(before, after, paired.reach(alpha), 1)

    def diagnostic(self, field: Literal["margin", "share"]) -> Paired | None:
        if self.rescored:
            return None
        both = [(getattr(old, field), getattr(new, field)) for old, new in self.pairs]
        inflation = max(figure.inflation for figure in self.new.figures)
        return self._paired([((old, 1), (new, 1)) for old, new in both if None not in (old, new)], inflation)

    def classes(self) -> dict[str, Paired]:
        """By their names in the new run. A class is known by its place in a trial, so it may have been renamed."""
        rows = defaultdict(list)
        for (old, new), scores in zip(self.pairs, _scores(self.pairs), strict=True):
            if old.classes and new.classes:
                for before, (label, after) in zip(old.classes.values(), new.classes.items(), strict=False):
                    rows[label].append((before, after))
            elif len(labels := old.classes or new.classes) == 1:  # release 0.2 did not store a trial's classes
                rows[next(iter(labels))].append(scores)
        return self._parts(rows)

    def subgroups(self) -> dict[str, Paired]:
        """The baseline's, each as COLUMN = VALUE."""
        spelt = {
            f"{folded(column)} = {folded(value)}": f"{column} = {value}"
            for column, values in self.new.slices.items()
            for value in values
        }
        rows = {}
        for name, before in self.old.slice_trials.items():
            after = self.new.slice_trials.get(name, [])
            if [trial.index for trial in before] != [trial.index for trial in after]:
                raise IncomparableError(
                    f"The baseline gates {self.new.probe} for {name}, and this run has other photos there, "
                    f"or none. Give --probe-by {' --probe-by '.join(self.old.slices)} with the same values, "
                    "or accept a new baseline."
                )
            rows[spelt.get(name, name)] = _scores(list(zip(before, after, strict=True)))
        return self._parts(rows)

    def _parts(self, rows: dict[str, list[tuple[Weighted, Weighted]]]) -> dict[str, Paired]:
        inflation = self.new.figures[0].inflation
        return {name: paired for name in sorted(rows) if (paired := self._paired(rows[name], inflation))}


def _why_unpaired(old: ProbeResult, new: ProbeResult) -> str:
    if (lost := new.lost_photos) and lost.obstacle:
        return f"{lost_photos_line(lost)}. {lost.obstacle}. Restore them, {_OR_RECORD}"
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
