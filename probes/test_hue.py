"""The colour analogy, with each image's brightness drawn on its own."""

import pytest

from latent_probes import Encoder
from latent_probes.session.recorder import Recorder

pytestmark = pytest.mark.hue


@pytest.mark.probe("hue.transfer")
def test_a_hue_change_carries_over_when_brightness_tells_nothing(encoder: Encoder, probe: Recorder) -> None:
    probe.measure(encoder)
