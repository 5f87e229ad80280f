"""Which colour belongs to which shape: a drawn version of the attribution test of Yuksekgonul et al. (2022)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import pytest
from PIL import Image

from latent_probes import Encoder, Grid, Probe, Twin
from latent_probes.data.twin_photos import PhotoPair
from latent_probes.measures import Matching
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli import COLOURS, SHAPES, Sampler, Shape, TwoShapes, samples, strategies
from latent_probes.stimuli.collages import Collage, Tile
from latent_probes.stimuli.scenes import SIDE

SIZES = range(40, 86, 2)
#: The least and the most pixels of colour in a shape. Every kind has sizes that span them.
AREAS = (1300, 2000)


@cache
def coloured_pixels(kind: str, size: int) -> int:
    painted = Shape(kind, size=size, outline=3).paint(Image.new("L", (SIDE, SIDE)), 255, 1)
    return painted.histogram()[255]


def size_for(kind: str, area: int) -> int:
    return min(SIZES, key=lambda size: abs(coloured_pixels(kind, size) - area))


def rebound(layouts: Sequence[TwoShapes]) -> Grid:
    """One row for each way to deal out the colours. The right and the wrong answer then share their layout."""
    return Grid([layouts, [replace(layout, colours=layout.colours[::-1]) for layout in layouts]])


def binding_grid(rng: Sampler) -> Grid:
    """Each shape of each layout draws its own area, or the amount of each colour would give the answer away."""
    kinds, colours, canvas = tuple(rng.pick(SHAPES, 2)), tuple(rng.pick(COLOURS, 2)), samples.background(rng)

    def layout() -> TwoShapes:
        sizes = tuple(size_for(kind, rng.integer(*AREAS)) for kind in kinds)
        return TwoShapes(kinds, colours, samples.places_apart(rng, max(sizes) + 6), sizes, canvas)

    return rebound([layout(), layout()])


@strategies.composite
def binding_grids(draw: strategies.Draw) -> Grid:
    kinds, colours = draw(strategies.pairs(SHAPES)), draw(strategies.pairs(list(COLOURS)))
    first = TwoShapes(kinds, colours, sizes=tuple(map(size_for, kinds, AREAS)))
    places = draw(strategies.pairs(strategies.corners(SIZES[-1])))
    return rebound([first, TwoShapes(kinds, colours, places, tuple(map(size_for, kinds, AREAS[::-1])))])


def framed_photos(rng: Sampler, photos: PhotoPair) -> Grid:
    """The colours are frames. Tints would mix with each photo's tones, and a histogram would tell the answer."""
    colours, canvas = rng.pick(COLOURS, 2), samples.background(rng)

    def layout() -> list[Tile]:
        sizes = [2 * rng.integer(34, 44) for _ in photos]
        return list(map(Tile, photos, sizes, samples.places_apart(rng, max(sizes) + 2)))

    def framed(tiles: list[Tile], frames: list[str]) -> Collage:
        return Collage(tuple(replace(tile, frame=frame) for tile, frame in zip(tiles, frames, strict=True)), canvas)

    layouts = [layout(), layout()]
    return Grid([framed(tiles, frames) for tiles in layouts] for frames in (colours, colours[::-1]))


BINDING = Probe(
    "binding.colour",
    "Does it tell a red circle and a blue square from a blue circle and a red square, wherever they stand?",
    trial=binding_grid,
    measure=Matching(),
    search=binding_grids,
    ability="tell which colour belongs to which object",
    topic="Colour and light",
    attribute="the layout",
    twin=Twin("Does it tell which of two photos has the red frame and which the blue?", trial=framed_photos),
)


@pytest.mark.probe(BINDING)
def test_each_colour_stays_with_its_shape(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)


@pytest.mark.search
@pytest.mark.probe(BINDING)
def test_no_simple_pair_loses_its_colours(encoder: Encoder, probe: Recorder) -> None:
    assert probe.search(encoder).counterexample is None
