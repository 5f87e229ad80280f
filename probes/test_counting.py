"""One red circle : three red circles :: one blue circle : ?"""

import pytest

from latent_probes import Encoder, Tokenizer
from latent_probes.assertions import assert_retrieves
from latent_probes.probing.experiments import Study
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli.study import COUNTING

pytestmark = pytest.mark.counting


@pytest.mark.study
@pytest.mark.claim("counting.clip")
def test_clip_retrieves_three_blue_circles(clip: Encoder, study: Study) -> None:
    assert_retrieves(study.analogy(clip, COUNTING), "3 blue")


@pytest.mark.study
@pytest.mark.claim("counting.dinov2")
def test_dinov2_retrieves_three_blue_circles(dinov2: Encoder, study: Study) -> None:
    assert_retrieves(study.analogy(dinov2, COUNTING), "3 blue", score=0.978)


@pytest.mark.study
@pytest.mark.claim("counting.vit")
def test_vit_reaches_only_two_blue_circles(vit: Encoder, study: Study) -> None:
    assert_retrieves(study.analogy(vit, COUNTING), "2 blue", score=0.900)


@pytest.mark.study
@pytest.mark.claim("counting.var")
def test_var_fails_counting(var: Tokenizer, study: Study) -> None:
    assert_retrieves(study.analogy(var, COUNTING), "1 blue", score=0.906)


@pytest.mark.probe("counting.transfer")
def test_a_change_of_count_carries_over_to_another_colour(encoder: Encoder, probe: Recorder) -> None:
    probe.measure(encoder)


@pytest.mark.probe("counting.equal_area")
def test_it_counts_when_ink_tells_nothing(encoder: Encoder, probe: Recorder) -> None:
    probe.measure(encoder)


@pytest.mark.search
@pytest.mark.probe("counting.transfer")
def test_no_simple_counting_analogy_fails(encoder: Encoder, probe: Recorder) -> None:
    probe.search(encoder)
