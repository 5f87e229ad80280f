"""One probe's data as `fix` sees it: independent items, some to fit on and some to prove on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from latent_probes.numerics.whitening import Lesson, LinearMap
from latent_probes.probe import Probe
from latent_probes.results.readings import Weighted

FOLDS = 5


@dataclass(frozen=True, eq=False)
class Item:
    """A trial, or a group of photos."""

    #: The marks of its images, and of their groups' other photos. Items that share one stay on the same side.
    ties: frozenset[str]
    #: The marks of the user's photos in it.
    photos: frozenset[str]
    #: Whether it asks anything. A photo that is only searched does not.
    asks: bool = True


@dataclass(frozen=True)
class Marked:
    """How one item did."""

    #: On each of the exercise's figures.
    figures: list[Weighted]
    #: The score of a guess that knows nothing of the answer.
    blind: float


class Exercise(ABC):
    probe: Probe
    #: The name and label of its score, and of the figure that breaks a tie in it.
    figures: list[tuple[str, str]]
    #: What ties between the items multiply each figure's variance by.
    inflations: list[float]
    #: What may be fitted on, and what is proved on. Where they overlap, each fold is proved by a map without it.
    practice: list[Item]
    folds: list[list[Item]]

    @property
    def cross_validated(self) -> bool:
        return len(self.folds) > 1

    @abstractmethod
    def lesson(self, items: Sequence[Item]) -> Lesson: ...

    @abstractmethod
    def rehearse(self, fix: LinearMap, asked: Sequence[Item], known: Sequence[Item]) -> float | None:
        """How well some items of the practice do, with nothing in sight but them and the `known` ones."""

    @abstractmethod
    def mark(self, fix: LinearMap | None, items: Sequence[Item]) -> list[Marked]:
        """How some items of the folds do, exactly as a run would ask them."""


def dealt(items: Sequence[Item]) -> list[list[Item]]:
    return [list(items[start::FOLDS]) for start in range(min(FOLDS, len(items)))]
