"""City by day : city at night :: forest by day : ?"""

import pytest

from latent_probes import Encoder, Tokenizer
from latent_probes.assertions import assert_retrieves
from latent_probes.probing.experiments import Study
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli.study import LIGHTING

pytestmark = pytest.mark.lighting


@pytest.mark.study
@pytest.mark.claim("lighting.clip")
def test_clip_stays_on_the_forest_by_day(clip: Encoder, study: Study) -> None:
    assert_retrieves(study.analogy(clip, LIGHTING), "forest day")


@pytest.mark.study
@pytest.mark.claim("lighting.dinov2")
def test_dinov2_retrieves_the_forest_at_night(dinov2: Encoder, study: Study) -> None:
    assert_retrieves(study.analogy(dinov2, LIGHTING), "forest night", score=0.801)


@pytest.mark.study
@pytest.mark.claim("lighting.vit")
def test_vit_lands_on_the_city_at_night(vit: Encoder, study: Study) -> None:
    assert_retrieves(study.analogy(vit, LIGHTING), "city night", score=0.363)


@pytest.mark.study
@pytest.mark.claim("lighting.var", known="unstable")
def test_var_lands_on_the_city_at_night(var: Tokenizer, study: Study) -> None:
    assert_retrieves(study.analogy(var, LIGHTING), "city night")


@pytest.mark.probe("lighting.transfer")
def test_night_carries_over_to_another_scene(encoder: Encoder, probe: Recorder) -> None:
    probe.measure(encoder)


@pytest.mark.search
@pytest.mark.probe("lighting.transfer")
def test_no_simple_lighting_analogy_fails(encoder: Encoder, probe: Recorder) -> None:
    probe.search(encoder)
