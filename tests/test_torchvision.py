"""timm and open_clip against their own outputs."""

import numpy as np
import pytest
import torch

from latent_probes import ProbeError, evaluate, load
from support import tiny

timm = pytest.importorskip("timm", reason="run by tox -e torchvision")
open_clip = pytest.importorskip("open_clip", reason="run by tox -e torchvision")

pytestmark = pytest.mark.torchvision


def timms_own(model, images):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    model.reset_classifier(0)
    return tiny.unit(model.eval()(torch.stack([transform(image) for image in images])))


@pytest.mark.weights
@pytest.mark.parametrize("spec", ["timm:resnet18.a1_in1k", "timm:timm/resnet18.a1_in1k", "timm/resnet18.a1_in1k"])
def test_real_resnet18(spec, images):
    expected = timms_own(timm.create_model("resnet18.a1_in1k", pretrained=True), images)
    np.testing.assert_allclose(load(spec).embed(images), expected, atol=1e-5)
    assert load(spec).patches(images).shape == (5, 7, 7, 512)


@pytest.mark.parametrize(
    ("name", "side"), [("test_vit", 10), ("test_convnext", 5), ("swin_tiny_patch4_window7_224", 7)]
)
def test_a_state_dict_on_a_timm_base(name, side, tmp_path, images):
    model = timm.create_model(name, num_classes=3)
    torch.save({"state_dict": {f"module.{k}": v for k, v in model.state_dict().items()}}, tmp_path / "tuned.pt")
    encoder = load(f"timm:{name}+{tmp_path / 'tuned.pt'}")
    assert encoder.patches(images).shape[:3] == (5, side, side)
    np.testing.assert_allclose(encoder.embed(images), timms_own(model, images), atol=1e-5)


@pytest.mark.parametrize(("spec", "quick"), [("open_clip:ViT-B-32/openai+", True), ("open_clip:ViT-B-32/", False)])
def test_open_clip_inherits_quick_gelu_from_its_tag(spec, quick, tmp_path, images):
    model, _, transform = open_clip.create_model_and_transforms("ViT-B-32", force_quick_gelu=quick)
    torch.save(
        {key: t for key, t in model.state_dict().items() if "transformer.res" not in key[:15]}, tmp_path / "w.pt"
    )
    encoder = load(f"{spec}{tmp_path / 'w.pt'}")
    expected = tiny.unit(model.eval().encode_image(torch.stack([transform(image) for image in images])))
    np.testing.assert_allclose(encoder.embed(images), expected, atol=1e-5)
    assert encoder.patches(images).shape == (5, 7, 7, 768)


def test_models_in_memory():
    for model in (timm.create_model("test_vit"), open_clip.create_model("ViT-S-32")):
        results = evaluate(model.train(), probes=["heatmap.confined"], trials=2)
        assert len(results.results[0].trials) == 2 and model.training


def test_torchvision_does_not_change_transformers_preprocessing(tmp_path, images):
    encoder = load(tiny.save(model := tiny.build("vit"), tmp_path / "m"))
    np.testing.assert_allclose(encoder.embed(images), tiny.own_vectors("vit", model, images), atol=1e-5)
    assert encoder.describe().preprocessing.startswith("BitImageProcessorPil")


@pytest.mark.parametrize(
    ("spec", "phrase"),
    [
        ("timm:resnet81", "timm has no model 'resnet81'"),
        ("open_clip:ViT-B32/openai", "Did you mean 'ViT-B-32'"),
        ("open_clip:ViT-B-32", "needs a tag"),
        ("open_clip:ViT-B-32/opnai", "neither a file nor a tag"),
    ],
)
def test_a_mistyped_name(spec, phrase):
    with pytest.raises(ProbeError, match=phrase):
        load(spec)
