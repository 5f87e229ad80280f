"""Yellow circle : blue circle :: yellow square : ?"""

from dataclasses import replace
from functools import partial

import pytest
from PIL import Image, ImageOps

from latent_probes import Claim, Encoder, Grid, Probe, Tokenizer, Twin
from latent_probes.assertions import assert_published_answer, assert_published_answer_and_score
from latent_probes.data.twin_photos import PhotoPair
from latent_probes.experiments import Study
from latent_probes.measures import Transfer
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli import COLOURS, SHAPES, Sampler, Shape, samples, strategies
from latent_probes.stimuli.collages import Retouched
from latent_probes.stimuli.study import COLOUR

pytestmark = pytest.mark.analogy


def colour_grid(rng: Sampler) -> Grid:
    base, colours = samples.shape(rng, smallest=112), rng.pick(COLOURS, 2)
    return Grid([replace(base, kind=kind, colour=c) for c in colours] for kind in rng.pick(SHAPES, 2))


@strategies.composite
def colour_grids(draw: strategies.Draw) -> Grid:
    kinds, both = draw(strategies.pairs(SHAPES)), draw(strategies.pairs(list(COLOURS)))
    size = draw(strategies.sizes(smallest=88))
    place = draw(strategies.positions(size=size))
    return Grid([Shape(kind, colour, size, place) for colour in both] for kind in kinds)


def tinted(colour: str, image: Image.Image) -> Image.Image:
    """Each pixel takes the colour and keeps its brightness, as in a toned print."""
    brightness = Image.new("RGB", (1, 1), COLOURS[colour]).convert("L").tobytes()[0]
    return ImageOps.colorize(image.convert("L"), "black", "white", COLOURS[colour], midpoint=brightness)


def tinted_photos(rng: Sampler, photos: PhotoPair) -> Grid:
    colours = rng.pick(COLOURS, 2)
    return Grid([Retouched(photo, f"in {c}", partial(tinted, c)) for c in colours] for photo in photos)


COLOUR_ANALOGY = Probe(
    "analogy.colour",
    "Does a colour change carry over to another shape?",
    trial=colour_grid,
    measure=Transfer(),
    search=colour_grids,
    ability="carry a colour change over to another shape",
    topic="Colour and light",
    attribute="colour",
    keep_patches=True,
    showcase=COLOUR,
    twin=Twin(
        "Does a change of tint carry over to another photo?",
        trial=tinted_photos,
        ability="carry a change of tint over to another subject",
    ),
)


@pytest.mark.probe(COLOUR_ANALOGY)
def test_a_colour_change_carries_over_to_another_shape(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)


@pytest.mark.search
@pytest.mark.probe(COLOUR_ANALOGY)
def test_no_simple_colour_analogy_fails(encoder: Encoder, probe: Recorder) -> None:
    assert probe.search(encoder).counterexample is None


CLIP = Claim(
    "analogy.clip",
    "CLIP retrieves the blue square.",
    gist="solves it",
    published={"score": 0.969, "retrieved": "blue square"},
)


@pytest.mark.study
@pytest.mark.claim(CLIP)
def test_clip_retrieves_the_blue_square(clip: Encoder, study: Study) -> None:
    assert_published_answer(study.analogy(clip, COLOUR), CLIP)


DINOV2 = Claim(
    "analogy.dinov2",
    "DINOv2 stays on the yellow square.",
    gist="misses it",
    published={"score": 0.926, "retrieved": "yellow square"},
)


@pytest.mark.study
@pytest.mark.claim(DINOV2)
def test_dinov2_stays_on_the_yellow_square(dinov2: Encoder, study: Study) -> None:
    assert_published_answer_and_score(study.analogy(dinov2, COLOUR), DINOV2)


VIT = Claim(
    "analogy.vit",
    "ViT stays on the yellow square.",
    gist="misses it",
    published={"score": 0.848, "retrieved": "yellow square"},
)


@pytest.mark.study
@pytest.mark.claim(VIT)
def test_vit_stays_on_the_yellow_square(vit: Encoder, study: Study) -> None:
    assert_published_answer_and_score(study.analogy(vit, COLOUR), VIT)


VAR = Claim(
    "analogy.var",
    "Token substitution reaches the blue square.",
    gist="solves it",
    published={"score": 0.996, "retrieved": "blue square"},
)


@pytest.mark.study
@pytest.mark.claim(VAR)
def test_var_reaches_the_blue_square(var: Tokenizer, study: Study) -> None:
    assert_published_answer(study.analogy(var, COLOUR), VAR)
