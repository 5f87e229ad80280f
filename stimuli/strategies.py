"""Hypothesis strategies for the counterexample search. Scores never come from them.

They have few values, so that shrinking reuses images that are already embedded, and shrink toward the study's scenes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar

from latent_probes.stimuli.scenes import BORDER, COLOURS, SHAPES, SIDE, Shape

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

T = TypeVar("T")
P = ParamSpec("P")


class Draw(Protocol):
    def __call__(self, strategy: SearchStrategy[T]) -> T: ...


def composite(build: Callable[Concatenate[Draw, P], T]) -> Callable[P, SearchStrategy[T]]:
    """Hypothesis's `composite`, but imported on first use, since a run whose counterexamples are cached needs none."""

    @wraps(build)
    def strategy(*args: Any, **kwargs: Any) -> SearchStrategy[T]:
        from hypothesis import strategies

        return strategies.composite(build)(*args, **kwargs)  # type: ignore[arg-type]

    return strategy


def sampled_from(options: Sequence[T]) -> SearchStrategy[T]:
    from hypothesis import strategies

    return strategies.sampled_from(options)


def shapes() -> SearchStrategy[str]:
    return sampled_from(SHAPES)


def colours() -> SearchStrategy[str]:
    return sampled_from(list(COLOURS))


def sizes(*, smallest: int = 64, largest: int = 160) -> SearchStrategy[int]:
    """Widths in steps of 24 pixels, nearest to the study's 136 first."""
    steps = [size for size in range(16, SIDE - 2 * BORDER, 24) if smallest <= size <= largest]
    return sampled_from(sorted(steps, key=lambda size: abs(size - Shape.size)))


def corners(size: int) -> list[tuple[int, int]]:
    """The centres at which an object of this size touches each corner of the usual crop."""
    low, high = BORDER + size // 2, SIDE - BORDER - 1 - size // 2
    return [(low, low), (high, low), (low, high), (high, high)]


def positions(*, size: int = Shape.size) -> SearchStrategy[tuple[int, int]]:
    """The centre of the canvas, or one of the `corners`."""
    return sampled_from([Shape.position, *corners(size)])


@composite
def pairs(draw: Draw, options: Sequence[T]) -> tuple[T, T]:
    """Two different options, shrinking to the first two."""
    first = draw(sampled_from(options))
    return first, draw(sampled_from([option for option in options if option != first]))


@composite
def objects(draw: Draw, *, smallest: int = 64, largest: int = 160) -> Shape:
    size = draw(sizes(smallest=smallest, largest=largest))
    return Shape(draw(shapes()), draw(colours()), size, draw(positions(size=size)))
