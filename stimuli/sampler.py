"""The seeded random source from which every scored trial is drawn."""

from __future__ import annotations

import random
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")

#: Raise this whenever a seed would give other trials or other scores. Baselines record it.
SAMPLER_VERSION = 1


class Sampler:
    """Random draws that depend only on the key that the sampler is created with.

    Everything is built on `random.random`, the one stream that Python keeps fixed across releases.
    """

    def __init__(self, *key: object) -> None:
        self._random = random.Random("/".join(map(str, key))).random

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self._random()

    def integer(self, low: int, high: int) -> int:
        """A whole number from `low` to `high`, both included."""
        return low + int((high - low + 1) * self._random())

    def choice(self, options: Iterable[T]) -> T:
        return self.pick(options, 1)[0]

    def pick(self, options: Iterable[T], count: int) -> list[T]:
        """`count` different options, in random order."""
        if isinstance(options, set | frozenset):
            raise TypeError("A set has no fixed order, so the draw would vary. Pass sorted(...) instead.")
        remaining = list(options)
        if count > len(remaining):
            raise ValueError(f"Cannot pick {count} of {len(remaining)} options.")
        return [remaining.pop(self.integer(0, len(remaining) - 1)) for _ in range(count)]
