import json
import shlex

import pytest
from hypothesis import find, given, settings

from latent_probes import evaluate
from latent_probes.probes.test_analogy import colour_grids
from latent_probes.probes.test_lighting import lighting_grids
from latent_probes.stimuli import strategies, study
from latent_probes.stimuli.scenes import BORDER, SIDE
from support import toys
from support.project import toy

#: The budget that the docs state for a fault on one shape in one corner.
BUDGET = 400


def search(model, probe, budget, seed=0):
    return evaluate(model, probes=[probe], trials=1, search=budget, seed=seed).searches[0]


@pytest.mark.parametrize("seed", range(5))
def test_it_finds_one_shape_in_one_corner_and_shrinks_to_it(seed):
    found = search(toys.blind_spot("star", lambda x, y: x > 120 and y > 120), "analogy.colour", BUDGET, seed)
    assert found.images <= BUDGET
    assert {panel.label for panel in found.counterexample.panels} == {
        f"{colour} {kind} at 139,139" for colour in ("yellow", "blue") for kind in ("circle", "star")
    }


@pytest.mark.parametrize(
    ("probe", "able", "unable"),
    [
        ("analogy.colour", toys.colour_and_shape, toys.shape_only),
        ("counting.transfer", toys.counter, toys.colour_only),
        ("lighting.transfer", toys.light_and_layout, toys.layout_only),
        ("spatial.invariance", toys.shape_only, toys.layout_only),
        ("texture.shape", toys.shape_only, toys.texture_only),
        ("word.invariance", toys.ignores_words, toys.reads_words),
        ("rotation.invariance", toys.turnproof, toys.edge_directions),
        ("binding.colour", toys.bound_features, toys.bag_of_features),
    ],
)
def test_each_search_keeps_its_budget_and_finds_only_real_failures(probe, able, unable):
    clean = search(able(), probe, 40)
    assert clean.counterexample is None and 20 < clean.images <= 40
    assert search(unable(), probe, 40).counterexample is not None


def test_strategies_shrink_to_the_studys_scenes():
    quick = settings(database=None)
    assert find(colour_grids(), bool, settings=quick).stimuli == study.COLOUR.pool
    assert find(lighting_grids(), bool, settings=quick).stimuli == study.LIGHTING.pool


@settings(database=None, deadline=None)
@given(strategies.objects())
def test_generated_objects_stay_inside_the_usual_crop(shape):
    left, top, right, bottom = shape.mask().getbbox()
    assert min(left, top) >= BORDER and max(right, bottom) <= SIDE - BORDER


def test_a_probes_own_scenes_and_measure_are_replayed(project):
    project.run("-m", "binding or rotation", toy("bag_of_features"), "--probe-trials=1").expect(0)
    for search in project.results()["searches"]:
        project.cli(*shlex.split(search["counterexample"]["replay"])[1:]).expect(1, "bag_of_features: image:")


def test_the_saved_command_replays_the_counterexample(project):
    project.run("-m", "analogy", toy("shape_only"), "-v").expect(0, "1 of 1 searches found a counterexample")
    _, *words = shlex.split(project.results()["results"][0]["counterexample"]["replay"])
    project.cli(*words).expect(1, "yellow circle : blue circle :: yellow square : ?", "expected blue square")
    project.cli(*words[:-1], toy("colour_and_shape")).expect(0, "The target was retrieved")
    project.cli("replay", "transfer", json.dumps([[1]]), words[-1]).expect(2, "not a saved grid")
    assert not (project.path / ".hypothesis" / "examples").exists()
