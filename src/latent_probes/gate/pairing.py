"""Two cells' trials set side by side: for each figure, for each class and for each subgroup."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from latent_probes.errors import IncomparableError
from latent_probes.numerics.paired import WIDEST, Paired, unpaired_reach
from latent_probes.results.readings import Reading, TrialValues, Weighted
from latent_probes.results.records import Difference, ProbeResult
from latent_probes.stimuli.tables import folded

Pairs: TypeAlias = list[tuple[TrialValues, TrialValues]]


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

    @classmethod
    def of_gate(cls, old: ProbeResult, new: ProbeResult) -> Pairing:
        """Every trial of the baseline that the run asked for must be there, on the same images."""
        before, after = ({trial.index: trial for trial in result.trials} for result in (old, new))
        pairs = [(trial, after[index]) for index, trial in before.items() if index in after]
        dropped = any(index < (new.asked or 0) for index in before.keys() - after.keys())
        if not pairs or dropped or any(a.digest != b.digest for a, b in pairs):
            raise IncomparableError(f"{new.probe} ran on other images than the baseline did{_causes(old, new)}")
        if lost := [figure.name for figure in old.figures if not new.figure(figure.name)]:
            raise IncomparableError(
                f"The baseline gates the figure {lost[0]} of {new.probe}, and this run lacks it. Restore it, "
                "or run the baseline's checkpoint again and accept that."
            )
        return cls(old, new, pairs)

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


def _causes(old: ProbeResult, new: ProbeResult) -> str:
    again = "or run the baseline's checkpoint again and accept that."
    if not new.on_photos:
        return f": the data, the probe or Pillow's drawing has changed. Restore it, {again}"
    otherwise = (
        "labels, groups or columns, --probe-gallery, a change's level or the prompt"
        if new.gallery
        else "labels or groups"
    )
    if old.photo_set is None:
        return (
            f", or asked otherwise. Photos were added, removed, renamed or edited, or their {otherwise} changed. This "
            f"baseline is from before release 0.3 and does not list its photos. Restore them, {again}"
        )
    if old.photo_set == new.photo_set:
        return f", or asked otherwise: the photos are the same, but not their {otherwise}. Restore that, {again}"
    return (
        f", or asked otherwise. A photo of the baseline was removed or edited, or the {otherwise} changed. "
        f"Restore that, {again} If photos were only added or renamed, run with --probe-baseline, which then takes "
        "the baseline's."
    )
