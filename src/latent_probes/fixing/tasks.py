"""One probe's data as `fix` sees it: independent items, and the ways to hold some of them out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.views import MappedEncoder
from latent_probes.errors import NotApplicableError
from latent_probes.numerics.distances import Array
from latent_probes.numerics.whitening import Lesson, LinearMap
from latent_probes.probe import Probe
from latent_probes.results.readings import Weighted

FOLDS = 5


@dataclass(frozen=True, eq=False, slots=True)
class Item:
    """A trial, or a group of photos."""

    #: The ids of its images, and of their groups' other photos. Items that share one stay on the same side.
    ties: frozenset[str]
    #: The ids of the user's photos that a map sees when it is trained on this item.
    photos: frozenset[str]


def ties_of(items: Iterable[Item]) -> frozenset[str]:
    return frozenset(tie for item in items for tie in item.ties)


@dataclass(frozen=True, eq=False)
class Split:
    """Items that are held out together, and scored under a map that was trained without them."""

    items: list[Item]
    #: Whether their queries search the whole gallery. Otherwise they search only the held-out photos.
    whole_gallery: bool = False
    #: The classes that are held out whole, if that is how the items were chosen.
    classes: frozenset[str] = frozenset()

    @cached_property
    def ties(self) -> frozenset[str]:
        return ties_of(self.items)


def folds(items: Sequence[Item]) -> list[list[Item]]:
    """Neighbours in the list go to neighbouring folds."""
    return [list(items[start::FOLDS]) for start in range(FOLDS)]


@dataclass(frozen=True)
class Candidate:
    """A map to score, with the mean that text is centred on, where there is text."""

    map: LinearMap
    text_mean: Array | None = None

    def _centred(self, texts: Array) -> Array:
        if self.text_mean is None:
            raise NotApplicableError("the fixed model gives no text vectors")
        return np.asarray(texts - self.text_mean + self.map.mean)  # the map then takes its own mean off again

    def on(self, encoder: Encoder) -> Encoder:
        return MappedEncoder(encoder, self.map, spec=encoder.spec, key="fix", prepare_text=self._centred)


class FigureInfo(NamedTuple):
    name: str
    label: str
    #: 1 if higher is better, and -1 if lower is.
    sign: int = 1
    #: Variance inflation factor for correlated items.
    inflation: float = 1.0


@dataclass(frozen=True)
class Scores:
    """How the items of one split did."""

    figures: list[FigureInfo]
    #: For each item that could be scored, its value on each figure, and last that of a blind guess on the first.
    values: dict[Item, list[Weighted]]


class FixTask(ABC):
    probe: Probe
    on_photos: bool
    #: What a map may be trained on, and what no map may be trained on.
    train: list[Item]
    reserved: list[Item]
    #: The splits that choose the strength, and those that prove the map. They may be the same.
    validation_splits: list[Split]
    test_splits: list[Split]
    #: For a search: new queries in the gallery that the map was trained on, and classes that it never saw.
    query_splits: Sequence[Split] = ()
    class_splits: Sequence[Split] = ()
    #: For a search: the probe exactly as a run asks it, which suits a map that saw none of its photos.
    whole: Split | None = None

    @abstractmethod
    def lesson(self, items: Sequence[Item]) -> Lesson:
        """What a map is fitted on, from some of `train`."""

    @abstractmethod
    def validate(self, candidates: Iterable[Candidate], split: Split) -> list[float] | None:
        """One number for each candidate, where higher is better. None if the split is too small to score."""

    @abstractmethod
    def test(self, candidate: Candidate | None, split: Split) -> Scores | None:
        """Every figure, under a candidate or with no map. None if the split is too small to score."""
