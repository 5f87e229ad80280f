"""The probes that `--probe-photos` and `--probe-pairs` add."""

import pytest

from latent_probes import Encoder
from latent_probes.session.recorder import Recorder


@pytest.mark.photos
@pytest.mark.probe(own_data="photos")
def test_nearest_neighbours_share_the_class(encoder: Encoder, probe: Recorder) -> None:
    probe.measure(encoder)


@pytest.mark.pairs
@pytest.mark.probe(own_data="pairs")
def test_the_change_carries_over_or_is_ignored(encoder: Encoder, probe: Recorder) -> None:
    probe.measure(encoder)
