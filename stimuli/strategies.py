"""Hypothesis strategies for finding counterexamples. They never estimate a rate.

They are coarse, so that shrinking keeps meeting the same images, and they shrink toward the study's scenes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from hypothesis import strategies as st

from latent_probes.stimuli.landscapes import LANDSCAPES, SKIES, Landscape
from latent_probes.stimuli.scenes import BORDER, COLOURS, SHAPES, SIDE, Dots, Shape
from latent_probes.stimuli.trials import Grid

T = TypeVar("T")


def shapes() -> st.SearchStrategy[str]:
    return st.sampled_from(SHAPES)


def colours() -> st.SearchStrategy[str]:
    return st.sampled_from(list(COLOURS))


def sizes(*, smallest: int = 64, largest: int = 160) -> st.SearchStrategy[int]:
    """Widths in steps of 24 pixels, nearest to the study's 136 first."""
    steps = [size for size in range(16, SIDE - 2 * BORDER, 24) if smallest <= size <= largest]
    return st.sampled_from(sorted(steps, key=lambda size: abs(size - Shape.size)))


def _corners(size: int) -> list[tuple[int, int]]:
    low, high = BORDER + size // 2, SIDE - BORDER - 1 - size // 2
    return [(low, low), (high, low), (low, high), (high, high)]


def positions(*, size: int = Shape.size) -> st.SearchStrategy[tuple[int, int]]:
    """The centre, or as far into a corner as an object of this size goes inside the usual crop."""
    return st.sampled_from([Shape.position, *_corners(size)])


@st.composite
def pairs(draw: st.DrawFn, options: Sequence[T]) -> tuple[T, T]:
    """Two different options, shrinking to the first two."""
    first = draw(st.sampled_from(options))
    return first, draw(st.sampled_from([option for option in options if option != first]))


@st.composite
def objects(draw: st.DrawFn, *, smallest: int = 64, largest: int = 160) -> Shape:
    size = draw(sizes(smallest=smallest, largest=largest))
    return Shape(draw(shapes()), draw(colours()), size, draw(positions(size=size)))


@st.composite
def colour_grids(draw: st.DrawFn) -> Grid:
    kinds, both = draw(pairs(SHAPES)), draw(pairs(list(COLOURS)))
    size = draw(sizes(smallest=88))
    place = draw(positions(size=size))
    return Grid([Shape(kind, colour, size, place) for colour in both] for kind in kinds)


@st.composite
def counting_grids(draw: st.DrawFn) -> Grid:
    both = draw(pairs(["red", "blue", *(c for c in COLOURS if c not in ("red", "blue"))]))
    fewest, y = draw(st.integers(1, 3)), draw(st.sampled_from([112, 56, 168]))
    radius = draw(st.sampled_from([18, 12] if fewest < 3 else [12]))  # five wider dots would touch
    return Grid([Dots.row(n, colour, radius=radius, y=y) for n in range(fewest, fewest + 3)] for colour in both)


@st.composite
def lighting_grids(draw: st.DrawFn) -> Grid:
    kinds, layout, sky = (draw(pairs(LANDSCAPES)), draw(st.integers(0, 2)), draw(st.integers(0, len(SKIES) - 1)))
    return Grid([Landscape(kind, night, layout, sky) for night in (False, True)] for kind in kinds)


@st.composite
def spatial_grids(draw: st.DrawFn) -> Grid:
    kinds = draw(pairs(SHAPES))
    base = Shape(colour=draw(colours()), size=draw(sizes(largest=88)))
    places = draw(pairs(_corners(base.size)))
    return Grid([replace(base, kind=kind, position=place) for place in places] for kind in kinds)
