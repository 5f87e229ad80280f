"""A probe's data as `fix` uses it: independent items, and splits that hold some of them out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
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
from latent_probes.results.schema import WeightedValue

FOLDS = 5


@dataclass(frozen=True, eq=False, slots=True)
class Item:
    """The unit that is held out: a trial, or a group of photos."""

    #: The ids of its images, their copies and their groups. Items that share a key are never split between sides.
    keys: frozenset[str]
    #: The ids of the user's photos that a map sees when it is trained on this item.
    photos: frozenset[str]


def keys_of(items: Iterable[Item]) -> frozenset[str]:
    return frozenset(key for item in items for key in item.keys)


@dataclass(frozen=True, eq=False)
class Split:
    """Items that are held out together, and scored under a map that was trained without them."""

    items: list[Item]
    #: Whether their queries search the whole gallery. Otherwise they search only the held-out photos.
    whole_gallery: bool = False
    #: The classes that are held out whole, if that is how the items were chosen.
    classes: frozenset[str] = frozenset()

    @cached_property
    def keys(self) -> frozenset[str]:
        return keys_of(self.items)


def folds(items: Sequence[Item]) -> list[list[Item]]:
    """Deal the items round-robin into folds, so that a list sorted by class gives stratified folds."""
    return [list(items[start::FOLDS]) for start in range(FOLDS)]


@dataclass(frozen=True)
class Captions:
    """The unit text vector of each label's caption."""

    labels: list[str]
    vectors: Array

    def mean(self, without: Collection[str] = ()) -> Array:
        """The mean vector, leaving out the labels in `without` unless that would leave none."""
        kept = [label not in without for label in self.labels]
        vectors = self.vectors[kept] if any(kept) else self.vectors
        return np.asarray(vectors.mean(axis=0), np.float32)


@dataclass(frozen=True)
class Candidate:
    """A map to score. It is fitted on images, so text vectors are centred on a mean of their own, `text_mean`."""

    map: LinearMap
    text_mean: Array | None = None

    def _centred(self, texts: Array) -> Array:
        if self.text_mean is None:
            raise NotApplicableError("the fixed model gives no text vectors")
        return np.asarray(texts - self.text_mean + self.map.mean)  # the map subtracts its own mean

    def applied_to(self, encoder: Encoder) -> Encoder:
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
    """The figures of one split's items."""

    figures: list[FigureInfo]
    #: For each item that could be scored: its value on each figure, then the chance level of the first figure.
    values: dict[Item, list[WeightedValue]]


class FixTask(ABC):
    """One probe's items, and how to fit a map on some and score it on others."""

    probe: Probe
    on_photos: bool
    train: list[Item]
    #: Items that are kept for testing: no map is trained on anything that shares a key with them.
    reserved: list[Item]
    #: The splits on which the map's strength is chosen.
    validation_splits: list[Split]
    #: The splits that decide whether there is a gain. They may be the validation splits.
    test_splits: list[Split]
    #: Retrieval only: held-out queries that search the gallery on which the map was trained.
    query_splits: Sequence[Split] = ()
    #: Retrieval only: held-out classes.
    class_splits: Sequence[Split] = ()
    #: Retrieval only: all queries and the whole gallery, as in a run. For a map that saw none of those photos.
    full_split: Split | None = None

    @abstractmethod
    def lesson(self, items: Sequence[Item]) -> Lesson:
        """The differences between vectors that a map should shrink or stretch, from some items of `train`."""

    @abstractmethod
    def validate(self, candidates: Iterable[Candidate], split: Split) -> list[float] | None:
        """One number for each candidate, where higher is better. None if the split is too small to score."""

    @abstractmethod
    def test(self, candidate: Candidate | None, split: Split) -> Scores | None:
        """Every figure, under a candidate or with no map. None if the split is too small to score."""
