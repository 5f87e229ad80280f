"""City by day : city at night :: forest by day : ?"""

import pytest
from PIL import Image

from latent_probes import Claim, Encoder, Grid, Probe, Tokenizer, Twin
from latent_probes.assertions import assert_published_answer, assert_published_answer_and_score
from latent_probes.data.twin_photos import PhotoPair
from latent_probes.experiments import Study
from latent_probes.measures import Transfer
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli import LANDSCAPES, Landscape, Sampler, strategies
from latent_probes.stimuli.collages import Retouched
from latent_probes.stimuli.landscapes import SKIES
from latent_probes.stimuli.study import LIGHTING

pytestmark = pytest.mark.lighting


def lighting_grid(rng: Sampler) -> Grid:
    layout, sky = rng.integer(1, 10**6), rng.integer(0, len(SKIES) - 1)
    return Grid([Landscape(kind, night, layout, sky) for night in (False, True)] for kind in rng.pick(LANDSCAPES, 2))


@strategies.composite
def lighting_grids(draw: strategies.Draw) -> Grid:
    kinds, layout, sky = (
        draw(strategies.pairs(LANDSCAPES)),
        draw(strategies.sampled_from(range(3))),
        draw(strategies.sampled_from(range(len(SKIES)))),
    )
    return Grid([Landscape(kind, night, layout, sky) for night in (False, True)] for kind in kinds)


def darkened_photos(rng: Sampler, photos: PhotoPair) -> Grid:
    percent = rng.integer(20, 35)

    def darkened(image: Image.Image) -> Image.Image:
        return image.point(lambda value: value * percent // 100)

    return Grid([photo, Retouched(photo, "darkened", darkened)] for photo in photos)


NIGHT = Probe(
    "lighting.transfer",
    "Does night carry over from one scene to another?",
    trial=lighting_grid,
    measure=Transfer(),
    search=lighting_grids,
    ability="carry night over to another scene",
    topic="Colour and light",
    attribute="lighting",
    twin=Twin(
        "Does darkness carry over from one photo to another?",
        trial=darkened_photos,
        ability="carry darkness over to another subject",
    ),
)


@pytest.mark.probe(NIGHT)
def test_night_carries_over_to_another_scene(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)


@pytest.mark.search
@pytest.mark.probe(NIGHT)
def test_no_simple_lighting_analogy_fails(encoder: Encoder, probe: Recorder) -> None:
    assert probe.search(encoder).counterexample is None


CLIP = Claim(
    "lighting.clip",
    "CLIP stays on the forest by day.",
    gist="misses it",
    published={"score": 0.762, "retrieved": "forest day"},
)


@pytest.mark.study
@pytest.mark.claim(CLIP)
def test_clip_stays_on_the_forest_by_day(clip: Encoder, study: Study) -> None:
    assert_published_answer(study.analogy(clip, LIGHTING), CLIP)


DINOV2 = Claim(
    "lighting.dinov2",
    "DINOv2 retrieves the forest at night.",
    gist="solves it",
    published={"score": 0.801, "retrieved": "forest night"},
)


@pytest.mark.study
@pytest.mark.claim(DINOV2)
def test_dinov2_retrieves_the_forest_at_night(dinov2: Encoder, study: Study) -> None:
    assert_published_answer_and_score(study.analogy(dinov2, LIGHTING), DINOV2)


VIT = Claim(
    "lighting.vit",
    "ViT lands on the city at night.",
    gist="misses it",
    published={"score": 0.363, "retrieved": "city night"},
)


@pytest.mark.study
@pytest.mark.claim(VIT)
def test_vit_lands_on_the_city_at_night(vit: Encoder, study: Study) -> None:
    assert_published_answer_and_score(study.analogy(vit, LIGHTING), VIT)


VAR = Claim(
    "lighting.var",
    "Token substitution lands on the city at night.",
    gist="misses it",
    published={"score": 0.703, "retrieved": "city night"},
    known="unstable",
)


@pytest.mark.study
@pytest.mark.claim(VAR)
def test_var_lands_on_the_city_at_night(var: Tokenizer, study: Study) -> None:
    assert_published_answer(study.analogy(var, LIGHTING), VAR)
