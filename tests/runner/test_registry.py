"""A name that a release adds never takes one from a user."""

import json

import pytest

from latent_probes import Probe, evaluate
from latent_probes.measures import Transfer
from latent_probes.probes.test_analogy import colour_grid
from support import photos, toys
from support.project import changes, toy

OWN = """import pytest
from latent_probes.probes.test_analogy import colour_grid
{marker}
@pytest.mark.probe("{id}")
def test_mine(encoder, probe):
    "My question."
    probe.transfer(encoder, colour_grid)
"""
MODEL = (toy("thumbnails"), "--probe-search=0")


def accept_as_the_first_release(project):
    project.cli("accept", "probe-report/results.json", "base.json").expect(0)
    data = json.loads((project.path / "base.json").read_text())
    for row in data["results"]:
        for key in ("built_in", "test", "asked", "sequential", "ability", "attribute", "independent"):
            del row[key]
    project.write("base.json", json.dumps(data))


def test_an_own_probe_wins_and_keeps_its_baseline(project):
    mine = project.write("test_mine.py", OWN.format(marker="", id="rotation.invariance"))
    project.run("-m", "rotation", *MODEL, "--probe-trials=12").expect(0, "rotation.invariance is your own probe")
    assert [row["question"] for row in project.results()["results"]] == ["My question."]
    accept_as_the_first_release(project)
    project.run("-m", "rotation", *MODEL, "--probe-baseline=base.json").expect(0, "The gate passes")
    mine.unlink()
    project.run("-m", "rotation", *MODEL, "--probe-baseline=base.json").expect(1, "this run lacks it")


def test_so_does_a_pair(project):
    photos.pairs(project.path / "pairs", 24)
    chosen = ["-m", "word", "--probe-pairs=word=pairs", *MODEL]
    project.run(*chosen).expect(0, "word.invariance is your own probe")
    accept_as_the_first_release(project)
    project.run(*chosen, "--probe-baseline=base.json").expect(0)
    assert changes(project.results())["word.invariance", "thumbnails"] == "unchanged"
    assert all(row["markers"] == ["pairs"] for row in project.results()["results"])


def test_and_a_marker(project):
    project.write("pytest.ini", "[pytest]\nmarkers = texture: mine\n")
    project.write("test_mine.py", OWN.format(marker="@pytest.mark.texture", id="fabric.colour"))
    project.run("-m", "texture", *MODEL, "--probe-trials=2").expect(0, "The marker texture is your own")
    assert [row["probe"] for row in project.results()["results"]] == ["fabric.colour"]


@pytest.mark.parametrize("name", ["texture.shape", "hue.transfer"])
def test_and_a_value_given_to_evaluate(name):
    mine = Probe(name, "My question.", trial=colour_grid, measure=Transfer())
    results = evaluate(toys.colour_and_shape(), probes=[mine], trials=2)
    assert results.get(name).question == "My question." and "your own probe" in results.run.notes[0]
