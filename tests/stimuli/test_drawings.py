"""Baselines hold a digest of each trial's pixels, so every Pillow that is allowed must draw the same ones."""

import hashlib

import pytest

from latent_probes.probe import built_in_probes

#: As release 0.2.0 drew them with Pillow 13.0. Pillow 11.0 and 11.1 outline polygons otherwise.
DRAWN = {
    "analogy.colour": "d49d12f2a618",
    "binding.colour": "0abb99b46c73",
    "clusters.by_class": "75a1fac81c22",
    "counting.equal_area": "55cda019c2db",
    "counting.transfer": "20618a06a5fd",
    "heatmap.confined": "d49d12f2a618",
    "hue.transfer": "6f966d203770",
    "lighting.transfer": "98b04a1bebfd",
    "rotation.invariance": "0e33e33ef667",
    "spatial.invariance": "aa8616ad0b55",
    "substitution.local": "d49d12f2a618",
    "text.binding": "338ec00b4b48",
    "text.colour": "c390e0543a17",
    "text.count": "6025bba9f2de",
    "text.position": "1bb59d1faa8f",
    "texture.shape": "8f3dd6865102",
    "word.invariance": "d8369bfd9fc9",
}


@pytest.mark.parametrize("probe", DRAWN)
def test_the_first_trials_keep_their_pixels(probe):
    trials = built_in_probes()[probe].sample(0, 12)
    pixels = b"".join(stimulus.draw().tobytes() for trial in trials for stimulus in trial.stimuli)
    assert hashlib.sha256(pixels).hexdigest()[:12] == DRAWN[probe]
