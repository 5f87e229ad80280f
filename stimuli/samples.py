"""Random shapes, positions and backgrounds, drawn from a `Sampler`. A change here needs a new `SAMPLER_VERSION`."""

from __future__ import annotations

import math

from latent_probes.errors import ProbeError
from latent_probes.stimuli.sampler import Sampler
from latent_probes.stimuli.scenes import BORDER, COLOURS, RGB, SHAPES, SIDE, Shape

#: The largest size at which two objects fit in the usual crop without overlapping.
LARGEST_APART = 92


def background(rng: Sampler) -> RGB:
    """A pale, faintly tinted canvas."""
    grey = rng.integer(200, 245)
    return (grey + rng.integer(-8, 8), grey + rng.integer(-8, 8), grey + rng.integer(-8, 8))


def position(rng: Sampler, size: int) -> tuple[int, int]:
    """A centre that keeps an object of this size inside the usual crop."""
    low, high = BORDER + size // 2, SIDE - BORDER - 1 - size // 2
    return rng.integer(low, high), rng.integer(low, high)


def shape(rng: Sampler, *, smallest: int = 96, largest: int = 160) -> Shape:
    """A shape with every property random. Vary one of them with `dataclasses.replace`."""
    size = 2 * rng.integer(smallest // 2, largest // 2)
    kind, colour = rng.choice(SHAPES), rng.choice(COLOURS)
    return Shape(kind, colour, size, position(rng, size), background(rng), rng.integer(2, 5))


def places_apart(rng: Sampler, size: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Two centres at which objects of this size do not overlap."""
    if size > LARGEST_APART:
        raise ProbeError(f"Two objects of {size} pixels cannot lie apart. Use a size of at most {LARGEST_APART}.")
    while True:
        here, there = position(rng, size), position(rng, size)
        if max(abs(here[0] - there[0]), abs(here[1] - there[1])) > size:
            return here, there


def scatter(rng: Sampler, radii: list[int]) -> tuple[tuple[int, int, int], ...]:
    """Place dots, as (x, y, radius), with clear space between them. It starts over whenever one does not fit."""
    dots: list[tuple[int, int, int]] = []
    while len(dots) < len(radii):
        radius = radii[len(dots)]
        x, y = position(rng, 2 * radius)
        if all(math.hypot(x - dot_x, y - dot_y) >= radius + dot_radius + 6 for dot_x, dot_y, dot_radius in dots):
            dots.append((x, y, radius))
        else:
            dots.clear()
    return tuple(dots)
