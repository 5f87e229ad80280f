"""timm and open_clip against their own outputs, and torchvision's data sets."""

import json
import re

import numpy as np
import pytest
import torch
import transformers as tf

from latent_probes import ProbeError, evaluate, load
from latent_probes.data.reading import read_dataset
from latent_probes.errors import NotApplicableError
from support import numbered, tiny
from support.hub import hub  # noqa: F401
from support.running import in_memory, stays_on_meta
from support.tiny import prefixed

timm = pytest.importorskip("timm", reason="run by tox -e torchvision")
open_clip = pytest.importorskip("open_clip", reason="run by tox -e torchvision")
torchvision = pytest.importorskip("torchvision", reason="run by tox -e torchvision")

pytestmark = pytest.mark.torchvision


TEXTS = ["a red circle", "two blue squares and a star"]


def timms_pixels(model, images, **changes):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | changes)
    return torch.stack([transform(image) for image in images])


def timms_own(model, images, **changes):
    model.reset_classifier(0)
    return tiny.unit(model.eval()(timms_pixels(model, images, **changes)))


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


@pytest.mark.parametrize(
    ("name", "trained_with", "arguments", "preprocessing"),
    [
        ("test_vit", {"img_size": 96}, "", {"input_size": (3, 96, 96)}),
        ("test_vit", {"init_values": 0.1}, "", {}),
        ("test_vit", {"global_pool": "avg"}, "", {}),
        ("test_vit", {"reg_tokens": 2, "num_heads": 4}, "(reg_tokens=2, num_heads=4)", {}),
        ("test_resnet", {}, "(img_size=96, mean=[0, 0, 0])", {"input_size": (3, 96, 96), "mean": (0, 0, 0)}),
    ],
)
def test_a_timm_model_is_built_as_it_was_trained(name, trained_with, arguments, preprocessing, tmp_path, images):
    model = tiny.trained(timm.create_model(name, **trained_with), 0.03)
    torch.save({"model": model.state_dict()}, file := tmp_path / "tuned.pth")
    expected = timms_own(model, images, **preprocessing)
    np.testing.assert_allclose(load(f"timm:{name}{arguments}+{file}").embed(images), expected, atol=1e-5)


@pytest.mark.parametrize("trained_with", [{"qk_norm": True}, {"pre_norm": True}, {"global_pool": "map"}, {"depth": 7}])
def test_weights_that_a_timm_base_has_no_place_for(trained_with, tmp_path, images):
    torch.save(timm.create_model("test_vit", **trained_with).state_dict(), tmp_path / "tuned.pth")
    with pytest.raises(ProbeError, match="no place for"):
        load(f"timm:test_vit+{tmp_path / 'tuned.pth'}").embed(images)


def test_a_dinov2_teacher_with_registers_and_chunked_blocks(tmp_path, images):
    name = "vit_small_patch14_reg4_dinov2"
    model = tiny.trained(timm.create_model(name, img_size=56, depth=4), 0.02)
    state = {
        re.sub(r"blocks\.(\d+)", lambda m: f"blocks.{int(m[1]) // 2}.{m[1]}", k): t
        for k, t in model.state_dict().items()
    }
    first = torch.randn(1, 1, 384)
    state |= {"pos_embed": torch.cat([first, state["pos_embed"]], 1), "cls_token": state["cls_token"] - first}
    state |= {"register_tokens": state.pop("reg_token"), "mask_token": torch.zeros(1, 384)}
    torch.save({"teacher": prefixed("backbone.", state)}, tmp_path / "teacher.pth")
    vectors = load(f"timm:{name}(depth=4)+{tmp_path / 'teacher.pth'}").embed(images)
    np.testing.assert_allclose(vectors, timms_own(model, images, input_size=(3, 56, 56)), atol=1e-5)


def test_a_torchvision_resnet_inside_a_sequential(tmp_path, images):
    import torchvision

    backbone = tiny.trained(torch.nn.Sequential(*list(torchvision.models.resnet18().children())[:-1]), 0.01)
    torch.save({"state_dict": prefixed("backbone.", backbone.state_dict())}, tmp_path / "simclr.ckpt")
    expected = tiny.unit(backbone(timms_pixels(timm.create_model("resnet18.tv_in1k"), images)))
    np.testing.assert_allclose(load(f"timm:resnet18.tv_in1k+{tmp_path}/simclr.ckpt").embed(images), expected, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["test_vit", "test_resnet", "test_convnext", "test_efficientnet", "swin_tiny_patch4_window7_224"]
)
def test_timms_blocks_are_its_own_intermediates(name, tmp_path, images):
    model = tiny.trained(timm.create_model(name), 0.01)
    torch.save(model.state_dict(), tmp_path / "w.pt")
    tokens = {"return_prefix_tokens": True} if "vit" in name else {}
    with torch.no_grad():
        states = model.forward_intermediates(timms_pixels(model, images), intermediates_only=True, **tokens)
    for encoder in (load(f"timm:{name}+{tmp_path / 'w.pt'}"), in_memory(model)):
        assert encoder.depth() == len(states)
        for view, state in zip(encoder.layers(range(1, len(states) + 1)).values(), states, strict=True):
            grid, vector = (state[0], state[1][:, 0]) if tokens else (state, state.mean(dim=(2, 3)))
            np.testing.assert_allclose(view.patches(images), grid.permute(0, 2, 3, 1), rtol=1e-3, atol=1e-3)
            np.testing.assert_allclose(view.embed(images), tiny.unit(vector), atol=1e-5)


def open_clip_folder(folder, seed=0, side=64, **text):
    """A saved model, and the model with its transform."""
    folder.mkdir()
    sizes = {"layers": 2, "width": 64}
    config = {
        "embed_dim": 24,
        "custom_text": bool(text),
        "vision_cfg": sizes | {"image_size": side, "patch_size": 16},
        "text_cfg": sizes | {"heads": 2, "context_length": 32} | text,
    }
    preprocessing = {"mean": [0.5] * 3, "std": [0.5] * 3, "resize_mode": "squash"}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config, "preprocess_cfg": preprocessing}))
    torch.manual_seed(seed)
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}")
    torch.save(model.state_dict(), folder / "open_clip_pytorch_model.bin")
    return model.eval(), transform


def open_clips_own(model, transform, images):
    return tiny.unit(model.encode_image(torch.stack([transform(image) for image in images])))


def open_clips_text(model):
    return tiny.unit(model.encode_text(open_clip.tokenize(TEXTS, model.context_length)))


@pytest.mark.parametrize(
    "spec",
    ["./m", "open_clip:m", "open_clip:local-dir:m", "open_clip:ViT-B-32/m/open_clip_pytorch_model.bin", "some/model"],
)
def test_an_open_clip_folder_brings_its_configuration(spec, hub, tmp_path, images, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    model, transform = open_clip_folder(tmp_path / "m")
    hub.repositories["some/model"] = tmp_path / "m"
    np.testing.assert_allclose(load(spec).embed(images), open_clips_own(model, transform, images), atol=1e-5)
    np.testing.assert_allclose(load(spec).embed_text(TEXTS), open_clips_text(model), atol=1e-5)


def test_each_library_gets_its_own_weights_from_one_repository(hub, tmp_path, images):  # noqa: F811
    model, transform = open_clip_folder(tmp_path / "m")
    hub.repositories["some/model"] = tiny.save(other := tiny.build("clip"), tmp_path / "m")
    np.testing.assert_allclose(load("some/model").embed(images), tiny.own_vectors("clip", other, images), atol=1e-5)
    for spec in ("open_clip:hf-hub:some/model", "hf-hub:some/model@main"):
        np.testing.assert_allclose(load(spec).embed(images), open_clips_own(model, transform, images), atol=1e-5)


@pytest.mark.parametrize("text", [{}, {"pool_type": "last", "no_causal_mask": True}])
def test_an_open_clip_checkpoint_at_another_size_with_and_without_its_text(text, tmp_path, images):
    base, _ = open_clip_folder(tmp_path / "base", **text)
    tuned, transform = open_clip_folder(tmp_path / "tuned", 1, 96, **text)
    torch.save({"state_dict": prefixed("module.", tuned.state_dict())}, tmp_path / "whole.pt")
    torch.save(tuned.visual.state_dict(), tmp_path / "visual.pt")
    for file, owner in [("whole.pt", tuned), ("visual.pt", base)]:
        encoder = load(f"{tmp_path / 'base'}+{tmp_path / file}")
        np.testing.assert_allclose(encoder.embed(images), open_clips_own(tuned, transform, images), atol=1e-5)
        np.testing.assert_allclose(encoder.embed_text(TEXTS), open_clips_text(owner), atol=1e-5)
        assert any("base's" in note for note in encoder.describe().notes) == (owner is base)


def test_open_clips_text_by_architecture_and_in_memory(tmp_path):
    torch.save((model := open_clip.create_model("ViT-S-32-alt").eval()).state_dict(), tmp_path / "w.pt")
    for encoder in (load(f"open_clip:ViT-S-32-alt/{tmp_path / 'w.pt'}"), in_memory(model)):
        np.testing.assert_allclose(encoder.embed_text(TEXTS), open_clips_text(model), atol=1e-5)
    with pytest.raises(NotApplicableError, match="mean readout is not in the text tower's space"):
        in_memory(model, readout="mean").embed_text(TEXTS)


def test_an_open_clip_model_with_a_transformers_tokenizer(tmp_path):
    model, _ = open_clip_folder(folder := tmp_path / "m", hf_tokenizer_name="some/tokenizer")
    with pytest.raises(NotApplicableError, match="no tokenizer files"):
        load(folder).embed_text(TEXTS)
    tiny.tokenizer(folder)
    expected = tiny.unit(model.encode_text(open_clip.get_tokenizer(f"local-dir:{folder}")(TEXTS)))
    np.testing.assert_allclose(load(folder).embed_text(TEXTS), expected, atol=1e-5)


SMALL = {"vision_cfg": {"layers": 1, "width": 64, "image_size": 32, "patch_size": 16}}


def test_a_hub_tokenizer_that_its_config_json_names_follows_the_models_length(hub, tmp_path):  # noqa: F811
    (folder := tmp_path / "bert").mkdir()
    (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "red", "circle"]))
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    (folder / "config.json").write_text('{"model_type": "bert"}')
    text = open_clip.get_model_config("ViT-L-14-CLIPA")["text_cfg"]
    hub.repositories[text["hf_tokenizer_name"]] = folder
    text |= {"layers": 1, "width": 32, "heads": 2, "vocab_size": 8, "context_length": 12}
    torch.save(
        (model := open_clip.create_model("ViT-L-14-CLIPA", **SMALL, text_cfg=text)).state_dict(), tmp_path / "w.pt"
    )
    tokenizer = open_clip.tokenizer.HFTokenizer(str(folder), 12, **text["tokenizer_kwargs"])
    spec = f"open_clip:ViT-L-14-CLIPA/{tmp_path / 'w.pt'}(vision_cfg={SMALL['vision_cfg']}, text_cfg={text})"
    for lost in ([], ["config.json"]):  # an earlier release did not download it
        for name in lost:
            next((tmp_path / "hub").glob(f"*/snapshots/*/{name}")).unlink()
        vectors = load(spec, cache=False).embed_text(TEXTS)
        np.testing.assert_allclose(vectors, tiny.unit(model.eval().encode_text(tokenizer(TEXTS))), atol=1e-5)


@pytest.mark.parametrize(
    "arguments",
    [
        "context_length=48",
        "force_context_length=48",
        "text_cfg={'layers': 2, 'width': 64, 'heads': 2, 'context_length': 48}",
    ],
)
def test_the_tokenizer_follows_a_changed_context_length(arguments, tmp_path):
    open_clip_folder(tmp_path / "base")
    longer = open_clip.create_model(f"local-dir:{tmp_path / 'base'}", load_weights=False, force_context_length=48)
    torch.save(longer.state_dict(), tmp_path / "long.pt")
    vectors = load(f"{tmp_path / 'base'}({arguments})+{tmp_path / 'long.pt'}").embed_text(TEXTS)
    np.testing.assert_allclose(vectors, open_clips_text(longer.eval()), atol=1e-5)


@pytest.mark.parametrize("spec", ["timm:test_vit", "timm:test_resnet", "open_clip:ViT-S-32-alt"])
def test_nothing_is_left_on_the_cpu(spec, images):
    assert "vector" in stays_on_meta(f"random:{spec}", images)


def test_timm_gives_token_norms_from_before_the_last_normalisation(images):
    model = timm.create_model("test_vit").eval()
    with torch.no_grad():
        (state,) = model.forward_intermediates(timms_pixels(model, images[:1]), 1, norm=False, intermediates_only=True)
    norms = in_memory(model).match_patches(*images[:2]).norms
    np.testing.assert_allclose(norms, state[0].norm(dim=0).flatten(), rtol=1e-3)


@pytest.mark.parametrize(("spec", "has_tokens"), [("timm:test_resnet", False), ("open_clip:ViT-S-32-alt", True)])
def test_only_a_transformer_gives_token_norms(spec, has_tokens, images):
    assert (load(f"random:{spec}").match_patches(*images[:2]).norms is not None) == has_tokens


@pytest.mark.parametrize("kind", ["dinov3_vit", "dinov3_convnext"])
def test_dinov3_with_its_own_processor(kind, tmp_path, images):
    sizes = tiny.VIT | {"num_register_tokens": 4} if "vit" in kind else {"hidden_sizes": [8] * 4, "depths": [1] * 4}
    (model := tiny.trained(tf.AutoModel.from_config(tf.AutoConfig.for_model(kind, **sizes)))).save_pretrained(tmp_path)
    settings = {"image_processor_type": "DINOv3ViTImageProcessorFast", "size": {"height": 64, "width": 64}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    expected = model(**tf.AutoImageProcessor.from_pretrained(tmp_path)(images, return_tensors="pt")).pooler_output
    np.testing.assert_allclose(load(tmp_path).embed(images), tiny.unit(expected), atol=1e-5)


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


def labels_by_number(dataset):
    return {entry.photo.draw().getpixel((0, 0))[1]: entry.label for entry in read_dataset(dataset).records}


def test_a_torchvision_data_set_gives_its_class_names_and_the_score_of_its_folder(tmp_path):
    root = tmp_path / "photos"
    labels = {number: ["owl", "cat", "dog"][number % 3] for number in range(30)}
    for number, label in labels.items():
        (root / label).mkdir(parents=True, exist_ok=True)
        numbered.photo(number).save(root / label / f"{number:02}.png")
    dataset = torchvision.datasets.ImageFolder(root)
    assert labels_by_number(dataset) == labels
    some = torch.utils.data.Subset(dataset, [29, 0, 11, 1])
    assert labels_by_number(some) == {27: "owl", 1: "cat", 5: "dog", 4: "cat"}
    runs = [evaluate("pixels", probes=["photos.retrieval"], photos=given) for given in (dataset, root)]
    assert runs[0].metrics() == pytest.approx(runs[1].metrics())

    turned = torchvision.datasets.ImageFolder(root, target_transform=lambda target: 2 - target)
    assert labels_by_number(turned) == {n: {"cat": "2", "dog": "1", "owl": "0"}[label] for n, label in labels.items()}
    with pytest.raises(ProbeError, match="without the model's preprocessing"):
        labels_by_number(torchvision.datasets.ImageFolder(root, torchvision.transforms.ToTensor()))


def test_coca_gives_the_vectors_of_its_own_encode_image_and_encode_text(tmp_path, images):
    config, text = open_clip.get_model_config("coca_ViT-B-32"), {"width": 32, "heads": 2, "layers": 1}
    config["vision_cfg"] |= {"image_size": 32, "layers": 1, "width": 32, "head_width": 16, "patch_size": 8}
    config |= {"embed_dim": 32} | {key: config[key] | text for key in ("text_cfg", "multimodal_cfg")}
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{tmp_path}")
    torch.save(model.eval().state_dict(), tmp_path / "open_clip_pytorch_model.bin")
    shown = [image.rotate(20) for image in images]  # the anchors' pass also asks for patches, and takes another path
    for encoder in (load(tmp_path), in_memory(model)):
        np.testing.assert_allclose(
            encoder.embed(images + shown), open_clips_own(model, transform, images + shown), atol=1e-5
        )
        np.testing.assert_allclose(encoder.embed_text(TEXTS), open_clips_text(model), atol=1e-5)


def test_quick_gelu_can_be_turned_off(tmp_path, images):
    model, transform = open_clip_folder(tmp_path / "m")
    config = json.loads((file := tmp_path / "m/open_clip_config.json").read_text())
    file.write_text(json.dumps(config | {"model_cfg": config["model_cfg"] | {"quick_gelu": True}}))
    vectors = load(f"{tmp_path}/m(quick_gelu=False)").embed(images)
    np.testing.assert_allclose(vectors, open_clips_own(model, transform, images), atol=1e-5)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_timm_model_inside_transformers_classifier_is_read_as_its_folder_is(name, tmp_path, images):
    settings = timm.create_model(name).pretrained_cfg | {"mean": (0.1, 0.2, 0.3), "crop_pct": 0.8}
    config = tf.TimmWrapperConfig(architecture=name, num_labels=3, pretrained_cfg=settings)
    (model := tiny.trained(tf.TimmWrapperForImageClassification(config))).save_pretrained(tmp_path)
    processor, saved = tf.TimmWrapperImageProcessor(pretrained_cfg=settings), load(tmp_path)
    features = model.timm_model.forward_features(processor(images).pixel_values)
    expected = tiny.unit(model.timm_model.forward_head(features, pre_logits=True))
    for encoder in (saved, in_memory(model.train()), in_memory(model, processor)):
        np.testing.assert_allclose(encoder.embed(images), expected, atol=1e-5)
        assert encoder.describe().preprocessing == saved.describe().preprocessing
