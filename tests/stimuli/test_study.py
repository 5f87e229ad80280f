"""The study's own stimuli."""

import numpy as np
import pytest
from PIL import Image

from latent_probes.stimuli import study

SCENES = study.COLOUR.pool + study.COUNTING.pool + study.LIGHTING.pool


@pytest.mark.parametrize("scene", SCENES, ids=lambda scene: scene.name)
def test_the_studys_stimuli_pixel_for_pixel(scene, reference):
    expected = Image.open(reference / "study/stimuli" / f"{scene.name.replace(' ', '-')}.png").convert("RGB")
    assert np.array_equal(scene.draw(), expected)
