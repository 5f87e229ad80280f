"""One trial of each built-in probe, drawn from a `Sampler`. A change here needs a new `SAMPLER_VERSION`."""

from __future__ import annotations

import colorsys
import math
from dataclasses import replace

from latent_probes.stimuli.landscapes import LANDSCAPES, SKIES, Landscape
from latent_probes.stimuli.sampler import Sampler
from latent_probes.stimuli.scenes import BORDER, COLOURS, RGB, SHAPES, SIDE, Dots, Shape
from latent_probes.stimuli.trials import Episode, Grid


def background(rng: Sampler) -> RGB:
    """A pale, faintly tinted canvas."""
    grey = rng.integer(200, 245)
    return (grey + rng.integer(-8, 8), grey + rng.integer(-8, 8), grey + rng.integer(-8, 8))


def position(rng: Sampler, size: int) -> tuple[int, int]:
    """A centre that keeps an object of this size inside the usual crop."""
    low, high = BORDER + size // 2, SIDE - BORDER - 1 - size // 2
    return rng.integer(low, high), rng.integer(low, high)


def shape(rng: Sampler, *, smallest: int = 96, largest: int = 160) -> Shape:
    """A shape with every property drawn. Vary one of them with `dataclasses.replace`."""
    size = 2 * rng.integer(smallest // 2, largest // 2)
    kind, colour = rng.choice(SHAPES), rng.choice(COLOURS)
    return Shape(kind, colour, size, position(rng, size), background(rng), rng.integer(2, 5))


def colour_grid(rng: Sampler) -> Grid:
    base, colours = shape(rng, smallest=112), rng.pick(COLOURS, 2)
    return Grid([replace(base, kind=kind, colour=c) for c in colours] for kind in rng.pick(SHAPES, 2))


def _tint(hue: float, luma: float) -> RGB:
    """The colour of this hue and Rec. 601 luma, at a chroma that stays in gamut for lumas of 75 to 180."""
    pure = colorsys.hsv_to_rgb(hue % 1, 1, 1)
    own = 0.299 * pure[0] + 0.587 * pure[1] + 0.114 * pure[2]
    red, green, blue = (round(luma + 84 * (channel - own)) for channel in pure)
    return red, green, blue


def hue_grid(rng: Sampler) -> Grid:
    """Three hues a quarter turn or more apart. Each image gets its own brightness, so grey says nothing.

    With two hues, grey alone guesses right about 40% of the time, which 12 trials often cannot tell from a pass.
    """
    base, first = shape(rng), rng.uniform(0, 1)
    hues = [first + third / 3 + rng.uniform(-1 / 24, 1 / 24) for third in range(3)]
    return Grid(
        [replace(base, kind=kind, colour=_tint(hue, rng.uniform(75, 180))) for hue in hues]
        for kind in rng.pick(SHAPES, 2)
    )


def _scatter(rng: Sampler, radii: list[int]) -> tuple[tuple[int, int, int], ...]:
    """Place dots with clear space between them, starting again whenever one does not fit."""
    dots: list[tuple[int, int, int]] = []
    while len(dots) < len(radii):
        r = radii[len(dots)]
        x, y = position(rng, 2 * r)
        fits = all(math.hypot(x - u, y - v) >= r + s + 6 for u, v, s in dots)
        dots = [*dots, (x, y, r)] if fits else []
    return tuple(dots)


def counting_grid(rng: Sampler) -> Grid:
    """Three counts in a row, so every target has a neighbour. Both colours share each layout."""
    fewest, radius, canvas = rng.integer(1, 4), rng.integer(11, 19), background(rng)
    layouts = [_scatter(rng, [radius] * count) for count in range(fewest, fewest + 3)]
    return Grid([Dots(layout, colour, canvas) for layout in layouts] for colour in rng.pick(COLOURS, 2))


def equal_area_grid(rng: Sampler) -> Grid:
    """Each image draws its own layout, its own total area and its own split of that area."""
    fewest, canvas = rng.integer(1, 3), background(rng)

    def layout(count: int) -> tuple[tuple[int, int, int], ...]:
        area = 1500 * 4 ** rng.uniform(0, 1)
        parts = [rng.uniform(1, 2.5) for _ in range(count)]
        return _scatter(rng, [round(math.sqrt(area * part / sum(parts) / math.pi)) for part in parts])

    return Grid(
        [Dots(layout(count), colour, canvas, 2) for count in range(fewest, fewest + 3)]
        for colour in rng.pick(COLOURS, 2)
    )


def lighting_grid(rng: Sampler) -> Grid:
    layout, sky = rng.integer(1, 10**6), rng.integer(0, len(SKIES) - 1)
    return Grid([Landscape(kind, night, layout, sky) for night in (False, True)] for kind in rng.pick(LANDSCAPES, 2))


def spatial_grid(rng: Sampler) -> Grid:
    """Two shapes of one colour and size, each in two places that do not overlap."""
    base = shape(rng, smallest=56, largest=84)
    while True:
        here, there = position(rng, base.size), position(rng, base.size)
        if max(abs(here[0] - there[0]), abs(here[1] - there[1])) > base.size:
            break
    return Grid([replace(base, kind=kind, position=p) for p in (here, there)] for kind in rng.pick(SHAPES, 2))


def cluster_episode(rng: Sampler) -> Episode:
    """Three shapes in the same two colours, each with its own size and place."""
    colours, canvas = rng.pick(COLOURS, 2), background(rng)
    shapes = [
        replace(shape(rng, smallest=80, largest=144), kind=kind, colour=colour, background=canvas)
        for kind in rng.pick(SHAPES, 3)
        for colour in colours
    ]
    return Episode(tuple(shapes), tuple(s.kind for s in shapes))
