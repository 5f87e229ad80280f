"""Model folders as other programs leave them."""

import json
from importlib.util import find_spec

import numpy as np
import pytest
import transformers as tf
from safetensors.torch import save_file

from latent_probes import ProbeError, load
from support import tiny


def configure(folder, name="config.json", **changes):
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))


@pytest.mark.parametrize("saved_as", [["FSDPCLIPModel"], ["MyFineTune"], None])
@pytest.mark.parametrize("name", tiny.quick_only(["clip", "siglip", "vit"], "clip"))
def test_an_unknown_class_name_leaves_the_readout_as_it_is(name, saved_as, tmp_path, images):
    configure(folder := tiny.save(model := tiny.build(name), tmp_path / "m"), architectures=saved_as)
    np.testing.assert_allclose(load(folder).embed(images), tiny.own_vectors(name, model, images), atol=1e-5)


def test_a_clip_tower_of_an_unknown_class_keeps_its_projection(tmp_path, images):
    model = tiny.trained(tf.CLIPVisionModelWithProjection(tf.CLIPVisionConfig(**tiny.VIT, projection_dim=24)))
    configure(folder := tiny.save(model, tmp_path / "m"), architectures=["Mine"])
    np.testing.assert_allclose(
        load(folder).embed(images), tiny.unit(model(tiny.pixels(images)).image_embeds), atol=1e-5
    )


def test_an_unknown_layout_is_read_only_as_the_user_says(tmp_path, images, monkeypatch):
    model = tiny.trained(tf.ViTMSNModel(tf.ViTMSNConfig(**tiny.VIT)))
    monkeypatch.setattr("latent_probes.encoders.architectures.LAYOUTS", {})
    with pytest.raises(ProbeError, match=r"vit_msn model.*--probe-readout cls"):
        load(tiny.save(model, tmp_path / "m")).embed(images)
    expected = tiny.unit(model(tiny.pixels(images)).last_hidden_state[:, 0])
    np.testing.assert_allclose(load(tmp_path / "m", readout="cls").embed(images), expected, atol=1e-5)
    encoder = load(tiny.save(model := tiny.build("beit"), tmp_path / "pools"))
    np.testing.assert_allclose(encoder.embed(images), tiny.own_vectors("beit", model, images), atol=1e-5)
    assert "patches" not in encoder.describe().outputs


def test_data2vecs_trained_pooler_is_read(tmp_path, images):
    model = tiny.trained(tf.Data2VecVisionForImageClassification(tf.Data2VecVisionConfig(**tiny.VIT)))
    expected = tiny.own_vectors("beit", model, images)
    np.testing.assert_allclose(load(tiny.save(model, tmp_path / "m")).embed(images), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["vit", "clip"])
def test_a_processor_for_larger_images_interpolates_the_positions(name, tmp_path, images):
    folder = tiny.save(model := tiny.build(name), tmp_path / "m")
    tiny.processor(96).save_pretrained(folder)
    tower = model.vit if name == "vit" else model.vision_model
    expected = tower(tiny.pixels(images, 96), interpolate_pos_encoding=True).last_hidden_state[:, 0]
    np.testing.assert_allclose(load(folder, readout="cls").embed(images), tiny.unit(expected), atol=1e-5)


@pytest.mark.parametrize("name", ["dinov2", "resnet"])
def test_an_image_size_can_be_given_where_the_weights_allow_any(name, tmp_path, images):
    folder = tiny.save(model := tiny.build(name), tmp_path / "m")
    vectors = load(f"{folder}(image_size=96)").embed(images)
    np.testing.assert_allclose(vectors, tiny.own_vectors(name, model, images, 96), atol=1e-5)


def test_a_task_head_may_be_named_like_a_part_of_the_encoder(tmp_path, images):
    model = tiny.trained(tf.BeitForMaskedImageModeling(tf.BeitConfig(**tiny.VIT, vocab_size=8)))  # it has a layernorm
    vectors = load(tiny.save(model, tmp_path / "m"), readout="cls").embed(images)
    np.testing.assert_allclose(vectors, tiny.own_vectors("vit", model, images), atol=1e-5)


@pytest.mark.skipif(find_spec("torchvision") is not None, reason="torchvision is installed")
def test_a_processor_that_needs_torchvision_says_how_to_install_it(tmp_path, images):
    tf.DINOv3ViTModel(tf.DINOv3ViTConfig(**tiny.VIT)).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"image_processor_type": "DINOv3ViTImageProcessorFast"}')
    with pytest.raises(ProbeError, match="Run: pip install torchvision"):
        load(tmp_path).embed(images)


def test_a_sentence_transformers_folder(tmp_path, images):
    base = tiny.save(tiny.build("clip", 1), tmp_path / "base")
    tiny.save(model := tiny.build("clip"), tmp_path / "st/0_CLIPModel")
    modules = [{"path": "0_CLIPModel", "type": "models.CLIPModel"}, {"path": "1", "type": "models.Normalize"}]
    (tmp_path / "st/modules.json").write_text(json.dumps(modules))
    for spec in (tmp_path / "st", f"{base}+{tmp_path / 'st'}"):
        np.testing.assert_allclose(load(spec).embed(images), tiny.own_vectors("clip", model, images), atol=1e-5)
    (tmp_path / "st/modules.json").write_text(json.dumps([*modules, {"path": "2", "type": "models.Dense"}]))
    with pytest.raises(ProbeError, match=r"through models\.Dense"):
        load(tmp_path / "st")


def test_the_settings_of_a_sentence_transformers_folder_apply(tmp_path, images):
    base = tiny.save(tiny.build("clip", 1), tmp_path / "base")
    folder = tiny.save(model := tiny.build("clip"), tmp_path / "st")
    tiny.tokenizer(base), tiny.tokenizer(folder)
    (folder / "modules.json").write_text(json.dumps([{"path": "", "type": "modules.Transformer"}]))
    text = load(folder).embed_text(["a red star"])[:, :8]
    assert load(folder).embed(images).shape == (5, 24)  # and these are now in the cache

    settings = {"truncate_dim": 8, "prompts": {"query": "a red "}, "default_prompt_name": "query"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))
    processing = {"processing_kwargs": {"image": {"do_normalize": False}}}
    (folder / "sentence_bert_config.json").write_text(json.dumps(processing))
    pixels = tiny.processor()(images=images, do_normalize=False, return_tensors="pt").pixel_values
    expected = tiny.unit(tiny.features(model.get_image_features(pixel_values=pixels))[:, :8])
    for encoder in (load(folder), load(f"{base}+{folder}")):
        np.testing.assert_allclose(encoder.embed(images), expected, atol=1e-5)
        np.testing.assert_allclose(encoder.embed_text(["star"]), text / np.linalg.norm(text), atol=1e-5)
    configure(folder, "config_sentence_transformers.json", truncate_dim="8")
    with pytest.raises(ProbeError, match="truncate_dim of '8'"):
        load(folder)


def test_naflex_takes_a_number_of_patches_and_no_image_size(tmp_path, images):
    model = tiny.trained(tf.Siglip2VisionModel(tf.Siglip2VisionConfig(**tiny.LAYERS, patch_size=8, num_patches=16)))
    model.save_pretrained(tmp_path)
    (processor := tiny.pillow_processor("Siglip2")(patch_size=8, max_num_patches=16)).save_pretrained(tmp_path)
    expected = model(*processor(images=images, max_num_patches=64, return_tensors="pt").values()).pooler_output
    np.testing.assert_allclose(load(f"{tmp_path}(max_num_patches=64)").embed(images), tiny.unit(expected), atol=1e-5)
    with pytest.raises(ProbeError, match="Give max_num_patches instead"):
        load(f"{tmp_path}(image_size=64)").embed(images)


@pytest.mark.parametrize(
    ("name", "argument", "phrase"),
    [
        ("resnet", "max_num_patches=64", "Give image_size instead"),
        ("resnet", "image_size=[96, 96]", "one whole number"),
        ("resnet", "dtype=float16", "--probe-dtype"),
        ("mae", "mask_ratio=0.5", "every patch is read"),
    ],
)
def test_an_argument_that_would_change_nothing_is_refused(name, argument, phrase, tmp_path, images):
    with pytest.raises(ProbeError, match=phrase):
        load(f"{tiny.save(tiny.build(name), tmp_path / 'm')}({argument})").embed(images)


@pytest.mark.parametrize("named_by", ["config", "index"])
def test_the_key_covers_weights_under_another_name(named_by, tmp_path, images):
    folder = tiny.save(model := tiny.build("dinov2"), tmp_path / "m")
    if named_by == "config":
        configure(folder, transformers_weights="ema.safetensors")
    else:
        (folder / "model.safetensors").unlink()
        index = {"metadata": {}, "weight_map": dict.fromkeys(model.state_dict(), "ema.safetensors")}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    for model in (tiny.build("dinov2", 1), tiny.build("dinov2", 2)):
        save_file(model.state_dict(), folder / "ema.safetensors")
        np.testing.assert_allclose(load(folder).embed(images), tiny.own_vectors("dinov2", model, images), atol=1e-5)


@pytest.mark.parametrize("file", ["shared/own.py", "m/helpers/blocks.py", "m/means.npy"])
def test_the_key_covers_what_a_models_own_code_may_read(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    configure(tiny.save(tiny.build("dinov2"), tmp_path / "m"), auto_map={"AutoModel": "shared--own.Model"})
    for name in ("shared/own.py", file):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("1")
    before = load("./m", trust_remote_code=True).engine.key
    assert load("./m", trust_remote_code=True).engine.key == before
    (tmp_path / file).write_text("2")
    assert load("./m", trust_remote_code=True).engine.key != before
