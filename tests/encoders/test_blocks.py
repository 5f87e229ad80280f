"""A model's blocks as encoders. `test_architectures` compares each architecture's with the library's."""

import numpy as np
import pytest
import torch

from latent_probes import ProbeError, load
from latent_probes.errors import NotApplicableError
from support import tiny
from support.running import in_memory


@pytest.fixture
def folder(tmp_path):
    return tiny.save(tiny.build("dinov2"), tmp_path / "m")


@pytest.mark.parametrize(("name", "leading"), [("dinov2", 1), ("registers", 5), ("clip", 1)])
@pytest.mark.parametrize("readout", [None, "mean"])
@torch.no_grad()
def test_vectors_and_patches_are_the_hidden_states(name, leading, readout, tmp_path, images):
    folder = tiny.save(model := tiny.build(name), tmp_path / "m")
    states = getattr(model, "vision_model", model)(tiny.pixels(images), output_hidden_states=True).hidden_states
    for encoder in (load(folder, readout=readout), in_memory(model, tiny.processor(), readout=readout)):
        for block, view in encoder.layers([1, 2]).items():
            patches = states[block][:, leading:]
            expected = patches.mean(dim=1) if readout else states[block][:, 0]
            np.testing.assert_allclose(view.embed(images), tiny.unit(expected), atol=1e-5)
            np.testing.assert_allclose(view.patches(images), patches.unflatten(1, (8, 8)), atol=1e-4)
            assert view.describe().readout == f"block {block} {readout or 'cls'}"
            assert view.fingerprint == encoder.fingerprint


def test_all_blocks_cost_the_forward_passes_of_one_readout(folder, images):
    def passes(encoders):
        for encoder in encoders:
            encoder.embed(images)
            encoder.prefetch([images[0].rotate(9)], patches=True)
            encoder.patches([images[0].rotate(9)])
        return [encoder.forward_passes for encoder in encoders]

    [alone], parent = passes([single := load(folder, cache=False)]), load(folder, cache=False)
    first, second, anchors = passes([*parent.layers(range(1, parent.depth() + 1)).values(), parent])
    assert (first + anchors, second, anchors) == (alone, 0, 4)
    np.testing.assert_allclose(parent.embed(images), single.embed(images), atol=1e-6)
    assert parent.describe() == single.describe()


def test_the_parents_pass_serves_its_blocks_and_a_second_run_loads_nothing(folder, images):
    views = (parent := load(folder)).layers([2])
    parent.embed(images)
    expected = views[2].embed(images)
    assert views[2].forward_passes == 0
    warm = load(folder)
    assert warm.depth() == 2 and np.array_equal(warm.layers([2])[2].embed(images), expected)
    assert not warm.engine.is_loaded


def test_each_block_remembers_for_itself(folder):
    encoders = [parent := load(folder), *parent.layers([1, 2]).values()]
    assert [encoder.remember(lambda n=n: n, "search") for n, encoder in enumerate(encoders)] == [0, 1, 2]


def test_blocks_that_are_not_there(folder):
    for block in (0, 3, -1):
        with pytest.raises(ProbeError, match="Choose from 1 to 2"):
            load(folder).layers([1, block])
    for spec in ("pixels", "var", "py:support.toys:thumbnails"):
        with pytest.raises(NotApplicableError, match="blocks cannot be read"):
            load(spec).depth()
