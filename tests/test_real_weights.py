"""Trained weights from the hub."""

import shutil

import numpy as np
import pytest
import torch
import transformers as tf

from latent_probes import load
from support import needs, tiny
from support.project import ROOT, Project

pytestmark = pytest.mark.weights

RETRIEVALS = {
    "analogy.dinov2": (0.926, "yellow square"),
    "counting.dinov2": (0.978, "3 blue"),
    "lighting.dinov2": (0.801, "forest night"),
    "analogy.vit": (0.848, "yellow square"),
    "counting.vit": (0.900, "2 blue"),
    "lighting.vit": (0.363, "city night"),
}
DISTANCES = {"spatial.dinov2": (0.168, 0.134, 0.083), "spatial.vit": (0.170, 0.125, 0.176)}


def claims(project, markers, *more):
    """Run on the default line-up, in which a model that cannot be downloaded is no error."""
    outcome = project.online().run("-m", f"study and ({markers})", "-k", "test_dinov2 or test_vit", *more)
    if absent := [e["reason"] for e in project.results()["encoders"].values() if e["status"] == "unavailable"]:
        needs.lacking(absent[0])
    outcome.expect(0)
    return {claim["claim"]: claim for claim in project.results()["claims"]}


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    return claims(Project(tmp_path_factory.mktemp("drawn")), "analogy or counting or lighting or heatmap")


@pytest.mark.parametrize("name", RETRIEVALS)
def test_the_studys_analogies(drawn, name):
    score, retrieved = RETRIEVALS[name]
    assert drawn[name]["measured"] == {"score": pytest.approx(score, abs=0.002), "retrieved": retrieved}


def test_a_refuted_claim_is_shown_as_such_with_its_figures(drawn):
    dinov2, vit = (drawn[f"heatmap.{name}"] for name in ("dinov2", "vit"))
    assert (dinov2["status"], vit["status"]) == ("refuted", "confirmed")
    assert dinov2["measured"]["background"] / dinov2["measured"]["interior"] == pytest.approx(0.47, abs=0.01)
    assert vit["measured"]["background"] / vit["measured"]["interior"] == pytest.approx(0.81, abs=0.01)


def test_the_studys_spatial_figures(project, cifar):
    found = claims(project, "spatial", f"--probe-cifar={cifar}")
    for name, distances in DISTANCES.items():
        measured = [found[name]["measured"][photo] for photo in ("cat", "automobile", "bird")]
        assert measured == pytest.approx(distances, abs=0.002)


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "facebook/dinov2-small"])
def test_vectors_are_the_librarys_own(name, images):
    inputs = tf.AutoImageProcessor.from_pretrained(name, backend="pil")(images=images, return_tensors="pt")
    with torch.no_grad():
        expected = tiny.unit(tf.AutoModel.from_pretrained(name)(**inputs).pooler_output)
    np.testing.assert_allclose(load(name).embed(images), expected, atol=1e-5)


def test_the_example_as_it_ships(project):
    shutil.copytree(ROOT / "examples/own-probe", project.path, dirs_exist_ok=True)
    project.online().run("-k", "size", "--probe-search=8").expect(0, "size.invariance")
    assert project.results("bias-report")["encoders"]["model"]["spec"] == "facebook/dinov2-small"
