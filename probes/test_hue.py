"""The colour analogy, with each image's brightness drawn on its own."""

import colorsys
from dataclasses import replace

import pytest

from latent_probes import Encoder, Grid, Probe
from latent_probes.measures import Transfer
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli import SHAPES, Sampler, samples
from latent_probes.stimuli.scenes import RGB

pytestmark = pytest.mark.hue


def _tint(hue: float, luma: float) -> RGB:
    """The colour of this hue and Rec. 601 luma, at a chroma that stays in gamut for lumas of 75 to 180."""
    pure = colorsys.hsv_to_rgb(hue % 1, 1, 1)
    own = 0.299 * pure[0] + 0.587 * pure[1] + 0.114 * pure[2]
    red, green, blue = (round(luma + 84 * (channel - own)) for channel in pure)
    return red, green, blue


def hue_grid(rng: Sampler) -> Grid:
    """Three hues a quarter turn or more apart. Each image gets its own brightness, so grey says nothing.

    With two hues, grey alone guesses right about 40% of the time, which 12 trials often cannot tell from a pass.
    """
    base, first = samples.shape(rng), rng.uniform(0, 1)
    hues = [first + third / 3 + rng.uniform(-1 / 24, 1 / 24) for third in range(3)]
    return Grid(
        [replace(base, kind=kind, colour=_tint(hue, rng.uniform(75, 180))) for hue in hues]
        for kind in rng.pick(SHAPES, 2)
    )


HUE = Probe(
    "hue.transfer",
    "Does a hue change carry over when brightness tells nothing?",
    trial=hue_grid,
    measure=Transfer(),
    ability="follow hue apart from brightness",
    topic="Colour and light",
    attribute="hue",
)


@pytest.mark.probe(HUE)
def test_a_hue_change_carries_over_when_brightness_tells_nothing(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)
