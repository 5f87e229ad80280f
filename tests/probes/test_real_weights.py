"""Trained weights from the hub."""

import os
import shutil
from functools import cache

import numpy as np
import pytest
import torch
import transformers as tf

from latent_probes import load
from latent_probes.stimuli import study
from support import needs, tiny
from support.project import ROOT, Project
from support.running import run_here

pytestmark = pytest.mark.weights

IMAGES = [scene.draw() for scene in study.COLOUR.pool[1:] + study.LIGHTING.pool[:2]]
RETRIEVALS = {
    "analogy.dinov2": (0.926, "yellow square"),
    "counting.dinov2": (0.978, "3 blue"),
    "lighting.dinov2": (0.801, "forest night"),
    "analogy.vit": (0.848, "yellow square"),
    "counting.vit": (0.900, "2 blue"),
    "lighting.vit": (0.363, "city night"),
}
DISTANCES = {"spatial.dinov2": (0.168, 0.134, 0.083), "spatial.vit": (0.170, 0.125, 0.176)}


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """A claim's result by its id. Each model runs once, when it is first asked about."""
    markers, photos = "analogy or counting or lighting or heatmap", []
    if folder := os.environ.get("LATENT_PROBES_CIFAR"):
        markers, photos = f"{markers} or spatial", [f"--probe-cifar={folder}"]

    @cache
    def of(model):
        """On the default line-up, in which a model that cannot be downloaded is no error."""
        project = Project(tmp_path_factory.mktemp(model))
        outcome = run_here(project, "-m", f"study and ({markers})", "-k", f"test_{model}", *photos)
        if absent := [e["reason"] for e in project.results()["encoders"].values() if e["status"] == "unavailable"]:
            needs.lacking(absent[0])
        outcome.expect(0)
        return {claim["claim"]: claim for claim in project.results()["claims"]}

    return lambda name: of(name.partition(".")[2])[name]


@pytest.mark.integration
@pytest.mark.parametrize("name", RETRIEVALS)
def test_the_studys_analogies(drawn, name):
    score, retrieved = RETRIEVALS[name]
    assert drawn(name)["measured"] == {"score": pytest.approx(score, abs=0.002), "retrieved": retrieved}


@pytest.mark.integration
def test_a_refuted_claim_is_shown_as_such_with_its_figures(drawn):
    dinov2, vit = (drawn(f"heatmap.{name}") for name in ("dinov2", "vit"))
    assert (dinov2["status"], vit["status"]) == ("refuted", "confirmed")
    assert dinov2["measured"]["background"] / dinov2["measured"]["interior"] == pytest.approx(0.47, abs=0.01)
    assert vit["measured"]["background"] / vit["measured"]["interior"] == pytest.approx(0.81, abs=0.01)


@pytest.mark.integration
@pytest.mark.parametrize("name", DISTANCES)
def test_the_studys_spatial_figures(name, drawn, cifar):
    found = drawn(name)["measured"]
    assert [found[photo] for photo in ("cat", "automobile", "bird")] == pytest.approx(DISTANCES[name], abs=0.002)


@cache
@torch.no_grad()
def own_output(name, family):
    """Of the study's images, from the files that `load` has downloaded."""
    processor = tiny.pillow_processor(family).from_pretrained(name, local_files_only=True)
    model = tf.AutoModel.from_pretrained(name, local_files_only=True)
    return model(**processor(images=IMAGES, return_tensors="pt"), output_hidden_states=True)


@pytest.mark.parametrize(
    ("name", "family"),
    [pytest.param("microsoft/resnet-50", "ConvNext", marks=pytest.mark.integration), ("facebook/dinov2-small", "Bit")],
)
def test_vectors_are_the_librarys_own(name, family):
    np.testing.assert_allclose(load(name).embed(IMAGES), tiny.unit(own_output(name, family).pooler_output), atol=1e-5)


@pytest.mark.integration
def test_siglips_text_vectors_are_the_librarys_own():
    name, texts = "google/siglip-base-patch16-224", ["a red circle", "Two blue squares, side by side!"]
    vectors = load("siglip").embed_text(texts)
    tokenizer = tf.AutoTokenizer.from_pretrained(name, local_files_only=True)
    model = tf.AutoModel.from_pretrained(name, local_files_only=True)
    with torch.no_grad():
        expected = model.get_text_features(**tokenizer(texts, padding="max_length", return_tensors="pt"))
    np.testing.assert_allclose(vectors, tiny.unit(tiny.features(expected)), atol=1e-5)


def test_dinov2s_blocks_are_the_librarys_own():
    name = "facebook/dinov2-small"
    for block, view in load(name).layers(range(1, 13)).items():
        expected = own_output(name, "Bit").hidden_states[block][:, 0]
        np.testing.assert_allclose(view.embed(IMAGES), tiny.unit(expected), atol=1e-5)


@pytest.mark.integration
def test_the_example_as_it_ships(project):
    shutil.copytree(ROOT / "examples/own-probe", project.path, dirs_exist_ok=True)
    run_here(project, "-k", "size", "--probe-search=4", "--probe-trials=6").expect(0, "size.invariance")
    assert project.results("bias-report")["encoders"]["model"]["spec"] == "facebook/dinov2-small"
