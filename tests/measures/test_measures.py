from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from latent_probes.encoders.pixels import Pixels
from latent_probes.errors import NotApplicableError
from latent_probes.measures import Confinement
from latent_probes.numerics import grids, neighbours, patch_grid
from latent_probes.numerics.distances import margin, share
from latent_probes.numerics.tokens import TokenSet, learn_rule, mode_pool
from latent_probes.probe import built_in_probes


def test_margin_and_share_have_no_scale_and_a_tie_is_a_miss():
    assert margin(1, 3) == pytest.approx(margin(0.01, 0.03)) == 0.5
    assert margin(0, 0) == margin(0.5, 0.5 + 1e-7) == share(0, 0) == 0
    assert share(1, 3) == 0.25
    assert not any(contest.hit for contest in grids.retrievals(np.zeros((4, 4))))


def test_a_grid_asks_every_direction():
    assert grids.analogies(2) == [(0, 1, 2, 3), (1, 0, 3, 2), (2, 3, 0, 1), (3, 2, 1, 0)]
    assert len(set(grids.analogies(3))) == 12


def test_a_mask_goes_through_the_crop():
    mask = np.zeros((8, 8))
    mask[2:4, 2:5] = 1
    assert patch_grid.coverage(mask, patch_grid.WHOLE, 2, 2).tolist() == [[0.25, 0.125], [0, 0]]
    cropped = patch_grid.coverage(mask, (0.25, 0.25, 0.75, 0.75), 2, 2)
    assert cropped.tolist() == [[1, 0.5], [0, 0]]
    assert patch_grid.mean_heat(np.array([[8, 4], [1, 3]]), patch_grid.regions(cropped)) == patch_grid.Heat(8, 4, 2)


def test_a_photo_of_the_same_group_is_no_neighbour():
    places, labels = np.array([0, 0.1, 9, 1, 1.1]), ["a", "a", "a", "b", "b"]
    distances = np.abs(places[:, None] - places)
    assert neighbours.nearest_neighbours(distances, labels)[0].hit
    assert not neighbours.nearest_neighbours(distances, labels, ["p", "p", "q", "r", "s"])[0].hit


def test_the_rule_takes_the_commonest_token_and_reports_its_coverage():
    a, b, c = [[1, 1], [1, 2]], [[5, 5], [6, 7]], [[2, 1], [3, 3]]
    assert learn_rule(np.array(a), np.array(b)) == {1: 5, 2: 7}
    tokens = TokenSet([np.array([a, b, c])], np.arange(8.0)[:, None])
    assert (tokens.substitute(0, 1, 2).tolist(), tokens.coverage(0, 2)) == ([7, 5, 3, 3], 0.5)
    assert tokens.code_distances(tokens.flat[:1], tokens.flat).tolist() == [[0, 4.5, 1]]
    assert mode_pool(np.array([a, b]), 1).ravel().tolist() == [1, 5]


class CoarsePatches(Pixels):
    """Each patch is its own mean colour, after the centre crop of a ResNet."""

    def __init__(self, side):
        self.side = side

    def patches(self, images):
        cropped = [image.crop((14, 14, 210, 210)).resize((self.side,) * 2, Image.Resampling.BOX) for image in images]
        return np.array(cropped, np.float32)

    def describe(self):
        return replace(super().describe(), window=(0.0625, 0.0625, 0.9375, 0.9375))


def test_a_shape_that_touches_every_patch_loses_its_own_question_and_not_the_probe():
    trials = built_in_probes()["heatmap.confined"].sample(0, 128)

    def margins(side, trial):
        return Confinement().score(CoarsePatches(side), trial, [shape.draw() for shape in trial.stimuli]).margins

    answers = [margins(7, trial) for trial in trials]
    assert {len(answer) for answer in answers} == {1, 2}
    assert min(map(min, answers)) > 0
    with pytest.raises(NotApplicableError, match="all of them touch the object"):
        margins(1, trials[0])
