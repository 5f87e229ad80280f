"""The same photo in each quadrant of an empty canvas."""

from dataclasses import replace

import pytest

from latent_probes import Claim, Encoder, Grid, Probe, Tokenizer, Twin
from latent_probes.assertions import assert_distances
from latent_probes.data.twin_photos import PhotoPair
from latent_probes.experiments import Study
from latent_probes.measures import Invariance
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli import SHAPES, Sampler, Shape, samples, strategies
from latent_probes.stimuli.collages import Collage, Tile

pytestmark = pytest.mark.spatial


def spatial_grid(rng: Sampler) -> Grid:
    """Two shapes of one colour and size, each in two places that do not overlap."""
    base = samples.shape(rng, smallest=56, largest=84)
    places = samples.places_apart(rng, base.size)
    return Grid([replace(base, kind=kind, position=place) for place in places] for kind in rng.pick(SHAPES, 2))


@strategies.composite
def spatial_grids(draw: strategies.Draw) -> Grid:
    kinds = draw(strategies.pairs(SHAPES))
    base = Shape(colour=draw(strategies.colours()), size=draw(strategies.sizes(largest=88)))
    places = draw(strategies.pairs(strategies.corners(base.size)))
    return Grid([replace(base, kind=kind, position=place) for place in places] for kind in kinds)


def moved_photos(rng: Sampler, photos: PhotoPair) -> Grid:
    size, canvas = 2 * rng.integer(32, 42), samples.background(rng)
    places = samples.places_apart(rng, size)
    return Grid([Collage((Tile(photo, size, place),), canvas) for place in places] for photo in photos)


SPATIAL = Probe(
    "spatial.invariance",
    "Is a moved object nearer to itself than to another in its old place?",
    trial=spatial_grid,
    measure=Invariance(),
    search=spatial_grids,
    ability="recognise an object that has moved",
    topic="Shape and position",
    attribute="position",
    twin=Twin("Is a moved photo nearer to itself than to another in its old place?", trial=moved_photos),
)


@pytest.mark.probe(SPATIAL)
def test_a_moved_object_is_nearest_to_itself(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)


@pytest.mark.search
@pytest.mark.probe(SPATIAL)
def test_no_simple_move_fails(encoder: Encoder, probe: Recorder) -> None:
    assert probe.search(encoder).counterexample is None


NEAR = 0.05
CLIP = Claim(
    "spatial.clip",
    "CLIP ignores where an object is.",
    gist="ignores place",
    published={"cat": 0.031, "automobile": 0.024, "bird": 0.045},
    criterion=f"Each distance is under {NEAR}.",
)


@pytest.mark.study
@pytest.mark.claim(CLIP)
def test_clip_ignores_where_an_object_is(clip: Encoder, study: Study) -> None:
    assert max(study.quadrant_distances(clip).values()) < NEAR


DINOV2 = Claim(
    "spatial.dinov2",
    "DINOv2 keeps track of position.",
    gist="keeps place",
    published={"cat": 0.168, "automobile": 0.134, "bird": 0.083},
)


@pytest.mark.study
@pytest.mark.claim(DINOV2)
def test_dinov2_keeps_track_of_position(dinov2: Encoder, study: Study) -> None:
    assert_distances(study.quadrant_distances(dinov2), **DINOV2.published)


VIT = Claim(
    "spatial.vit",
    "ViT keeps track of position.",
    gist="keeps place",
    published={"cat": 0.170, "automobile": 0.125, "bird": 0.176},
)


@pytest.mark.study
@pytest.mark.claim(VIT)
def test_vit_keeps_track_of_position(vit: Encoder, study: Study) -> None:
    assert_distances(study.quadrant_distances(vit), **VIT.published)


CHANGED = 0.45
VAR = Claim(
    "spatial.var",
    "Token maps are tied to position.",
    gist="tied to place",
    published={"cat": 0.492, "automobile": 0.484, "bird": 0.500},
    criterion=f"Over {CHANGED} of the tokens change; the photo's old and new place hold 0.5 of them.",
)


@pytest.mark.study
@pytest.mark.claim(VAR)
def test_var_is_tied_to_position(var: Tokenizer, study: Study) -> None:
    assert min(study.quadrant_distances(var).values()) > CHANGED
