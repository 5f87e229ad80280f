"""Yellow circle : blue circle :: yellow square : ?"""

import pytest

from latent_probes import Encoder, Tokenizer
from latent_probes.assertions import assert_retrieves
from latent_probes.probing.experiments import Study
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli.study import COLOUR

pytestmark = pytest.mark.analogy


@pytest.mark.study
@pytest.mark.claim("analogy.clip")
def test_clip_retrieves_the_blue_square(clip: Encoder, study: Study) -> None:
    assert_retrieves(study.analogy(clip, COLOUR), "blue square")


@pytest.mark.study
@pytest.mark.claim("analogy.dinov2")
def test_dinov2_stays_on_the_yellow_square(dinov2: Encoder, study: Study) -> None:
    assert_retrieves(study.analogy(dinov2, COLOUR), "yellow square", score=0.926)


@pytest.mark.study
@pytest.mark.claim("analogy.vit")
def test_vit_stays_on_the_yellow_square(vit: Encoder, study: Study) -> None:
    assert_retrieves(study.analogy(vit, COLOUR), "yellow square", score=0.848)


@pytest.mark.study
@pytest.mark.claim("analogy.var")
def test_var_reaches_the_blue_square(var: Tokenizer, study: Study) -> None:
    assert_retrieves(study.analogy(var, COLOUR), "blue square")


@pytest.mark.probe("analogy.colour")
def test_a_colour_change_carries_over_to_another_shape(encoder: Encoder, probe: Recorder) -> None:
    probe.measure(encoder)


@pytest.mark.search
@pytest.mark.probe("analogy.colour")
def test_no_simple_colour_analogy_fails(encoder: Encoder, probe: Recorder) -> None:
    probe.search(encoder)
