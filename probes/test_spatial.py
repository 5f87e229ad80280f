"""The same photo in each quadrant of an empty canvas."""

import pytest

from latent_probes import Encoder, Tokenizer
from latent_probes.assertions import assert_distances
from latent_probes.probing.experiments import Study
from latent_probes.session.recorder import Recorder

pytestmark = pytest.mark.spatial


@pytest.mark.study
@pytest.mark.claim("spatial.clip")
def test_clip_ignores_where_an_object_is(clip: Encoder, study: Study) -> None:
    assert max(study.quadrant_distances(clip).values()) < 0.05


@pytest.mark.study
@pytest.mark.claim("spatial.dinov2")
def test_dinov2_keeps_track_of_position(dinov2: Encoder, study: Study) -> None:
    assert_distances(study.quadrant_distances(dinov2), cat=0.168, automobile=0.134, bird=0.083)


@pytest.mark.study
@pytest.mark.claim("spatial.vit")
def test_vit_keeps_track_of_position(vit: Encoder, study: Study) -> None:
    assert_distances(study.quadrant_distances(vit), cat=0.170, automobile=0.125, bird=0.176)


@pytest.mark.study
@pytest.mark.claim("spatial.var")
def test_var_is_tied_to_position(var: Tokenizer, study: Study) -> None:
    assert min(study.quadrant_distances(var).values()) > 0.45


@pytest.mark.probe("spatial.invariance")
def test_a_moved_object_is_nearest_to_itself(encoder: Encoder, probe: Recorder) -> None:
    probe.measure(encoder)


@pytest.mark.search
@pytest.mark.probe("spatial.invariance")
def test_no_simple_move_fails(encoder: Encoder, probe: Recorder) -> None:
    probe.search(encoder)
