"""The same shape, turned."""

import math
from dataclasses import dataclass, replace

import pytest

from latent_probes import Encoder, Grid, Probe, Twin
from latent_probes.data.twin_photos import PhotoPair
from latent_probes.measures import Invariance
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli import COLOURS, Sampler, Shape, samples, strategies
from latent_probes.stimuli.collages import Collage, Tile
from latent_probes.stimuli.scenes import BORDER, SIDE
from latent_probes.stimuli.trials import replayable

#: A turned circle has not changed, and a diamond is a turned square.
KINDS = ("square", "triangle", "cross", "star", "hexagon")


@replayable
@dataclass(frozen=True)
class Turned(Shape):
    degrees: int = 0

    @property
    def name(self) -> str:
        return f"{super().name} turned {self.degrees}°"

    def corners(self) -> list[tuple[float, float]]:
        upright = super().corners() or [(-1, -1), (1, -1), (1, 1), (-1, 1)]
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        # Rounded, so that the last digit of a machine's sine cannot move a pixel.
        return [(round(x * cos - y * sin, 6), round(x * sin + y * cos, 6)) for x, y in upright]


def rotation_grid(rng: Sampler) -> Grid:
    """Two shapes at two angles. A turn of 20° to 40° brings none of them back onto itself."""
    size, first = 2 * rng.integer(44, 62), rng.integer(0, 359)
    place = samples.position(rng, math.ceil(size * math.sqrt(2)) + 2)
    base = Turned("square", rng.choice(COLOURS), size, place, samples.background(rng), rng.integer(2, 5))
    angles = [first, (first + rng.integer(20, 40)) % 360]
    return Grid([replace(base, kind=kind, degrees=angle) for angle in angles] for kind in rng.pick(KINDS, 2))


@strategies.composite
def rotation_grids(draw: strategies.Draw) -> Grid:
    kinds, turn = draw(strategies.pairs(KINDS)), draw(strategies.sampled_from([30, 20, 40]))
    base = Turned(colour=draw(strategies.colours()), size=draw(strategies.sizes(smallest=88, largest=112)))
    return Grid([replace(base, kind=kind, degrees=angle) for angle in (0, turn)] for kind in kinds)


def turned_photos(rng: Sampler, photos: PhotoPair) -> Grid:
    """Upright and turned. They are cut to discs, so that no corner gives the angle away."""
    turn, canvas = rng.choice([-1, 1]) * rng.integer(20, 40), samples.background(rng)
    discs = ([Tile(photo, SIDE - 2 * BORDER, disc=True, degrees=angle) for angle in (0, turn)] for photo in photos)
    return Grid([Collage((disc,), canvas) for disc in row] for row in discs)


ROTATION = Probe(
    "rotation.invariance",
    "Is a turned shape nearer to itself than to another?",
    trial=rotation_grid,
    measure=Invariance(),
    search=rotation_grids,
    ability="recognise a shape that has turned",
    topic="Shape and position",
    attribute="the angle",
    twin=Twin(
        "Is a turned photo nearer to itself than to another?",
        trial=turned_photos,
        ability="recognise a subject that has turned",
    ),
)


@pytest.mark.probe(ROTATION)
def test_a_turned_shape_is_nearest_to_itself(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)


@pytest.mark.search
@pytest.mark.probe(ROTATION)
def test_no_simple_turn_fails(encoder: Encoder, probe: Recorder) -> None:
    assert probe.search(encoder).counterexample is None
