"""The trials that the built-in probes sample."""

import numpy as np
import pytest
from scipy import ndimage

from latent_probes.encoders.cache import digest
from latent_probes.probe import built_in_probes
from latent_probes.stimuli.images import pixel_digest
from latent_probes.stimuli.sampler import SAMPLER_VERSION
from latent_probes.stimuli.trials import grid_from_json, grid_to_json

BUILT_IN = built_in_probes()


#: The drawn probes of the first release, and those that came later.
FIRST = ["analogy.colour", "hue.transfer", "counting.transfer", "counting.equal_area", "lighting.transfer"]
FIRST += ["spatial.invariance", "heatmap.confined", "clusters.by_class", "substitution.local"]
LATER = ["texture.shape", "word.invariance", "rotation.invariance", "binding.colour"]
LATER += ["text.colour", "text.count", "text.binding", "text.position"]


def ink_of(scene):
    bands = zip(scene.draw().split(), scene.background, strict=True)
    return np.logical_or.reduce([np.asarray(band) != level for band, level in bands])


def test_the_sample_changes_only_with_its_version():
    first = [BUILT_IN[name] for name in FIRST]
    pixels = [[pixel_digest(s.draw()) for t in probe.sample(0, 3) for s in t.stimuli] for probe in first]
    assert (SAMPLER_VERSION, digest(pixels)) == (1, "ccabed9fe15d40142ee4586459bbbb92")


def test_the_later_probes_samples_change_only_with_the_version_too():
    trials = [trial for name in LATER for trial in BUILT_IN[name].sample(0, 3)]
    drawn = [([pixel_digest(s.draw()) for s in t.stimuli], getattr(t, "wordings", None)) for t in trials]
    assert (SAMPLER_VERSION, digest(drawn)) == (1, "0d29e5a37bbba5867192d3cc6f3fa206")


@pytest.mark.parametrize("name", LATER)
def test_drawings_stay_inside_the_crop(name):
    for scene in (scene for trial in BUILT_IN[name].sample(0, 48) for scene in trial.stimuli):
        ink = ink_of(scene)
        assert ink[14:-14, 14:-14].sum() == ink.sum() > 0


@pytest.mark.parametrize("probe", BUILT_IN.values(), ids=BUILT_IN)
def test_trials_differ_and_hold_no_image_twice(probe):
    trials = probe.sample(0, 48)
    assert len(set(trials)) == 48
    assert all(len({pixel_digest(s.draw()) for s in trial.stimuli}) == len(trial.stimuli) for trial in trials)


@pytest.mark.parametrize("name", ["counting.transfer", "counting.equal_area"])
def test_dots_never_touch_or_leave_the_crop(name):
    for scene in (scene for trial in BUILT_IN[name].sample(0, 48) for scene in trial.stimuli):
        ink = ink_of(scene)
        assert ndimage.label(ink)[1] == len(scene.dots) and ink[14:-14, 14:-14].sum() == ink.sum()


@pytest.mark.parametrize("name", ["hue.transfer", "counting.equal_area", "lighting.transfer", *LATER[:4]])
def test_a_grid_survives_being_saved(name):
    (grid,) = BUILT_IN[name].sample(0, 1)
    assert grid_from_json(grid_to_json(grid)) == grid
