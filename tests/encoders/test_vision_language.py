"""A vision-language model is read where its language model takes the image in."""

import numpy as np
import pytest
import torch
import transformers as tf

from latent_probes import ProbeError, load
from support import tiny
from support.running import in_memory, opened, stays_on_meta

IMAGE_TOKEN = 9
LANGUAGE = tiny.TEXT | {"num_key_value_heads": 2, "head_dim": 16}
ROTARY = {"rope_scaling": {"type": "mrope", "mrope_section": [2, 3, 3]}}
QWEN = {"depth": 2, "num_heads": 2, "patch_size": 8, "hidden_size": 32}
CLIP, SIGLIP = (
    tiny.VIT | {"model_type": f"{name}_vision_model", "vision_use_head": False} for name in ("clip", "siglip")
)
TILES = [[64, 128], [128, 64]]

#: model_type: (its configuration, the side of its grid of tokens)
MODELS = {
    "llava": ({"vision_config": CLIP}, 8),
    "llava_next": ({"vision_config": CLIP, "image_grid_pinpoints": TILES}, None),
    "vipllava": ({"vision_config": CLIP, "vision_feature_layers": [-2, -1]}, 8),
    "paligemma": ({"vision_config": SIGLIP, "projection_dim": 32, "hidden_size": 32}, 8),
    "gemma3": ({"vision_config": SIGLIP, "mm_tokens_per_image": 16}, 4),
    "qwen2_vl": ({"vision_config": QWEN | {"embed_dim": 32}, "text_config": LANGUAGE | ROTARY}, 4),
    "qwen2_5_vl": (
        {
            "vision_config": QWEN | {"out_hidden_size": 32, "intermediate_size": 32, "window_size": 32},
            "text_config": LANGUAGE | ROTARY,
        },
        4,
    ),
}


def saved(name, folder, settings=None):
    torch.manual_seed(0)
    config = tf.AutoConfig.for_model(name, **{"text_config": dict(LANGUAGE)} | (settings or MODELS[name][0]))
    config.image_token_id = IMAGE_TOKEN
    model, processor = tiny.trained(tf.AutoModelForImageTextToText.from_config(config)), tiny.processor()
    if name.startswith("qwen"):
        processor = tiny.pillow_processor("Qwen2VL")(patch_size=8, min_pixels=32 * 32, max_pixels=65 * 65)
    elif name == "llava_next":
        sizes = {"size": {"shortest_edge": 64}, "crop_size": {"height": 64, "width": 64}}
        processor = tiny.pillow_processor("LlavaNext")(**sizes, image_grid_pinpoints=TILES)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


class Seen(Exception):
    pass


@torch.no_grad()
def given_to_the_language_model(model, processor, image):
    """Its input at the image's places, in a real forward pass."""

    def stop(_, __, keywords):
        raise Seen(keywords["inputs_embeds"][0])

    inputs = dict(processor(images=[image], return_tensors="pt"))
    count = len(tiny.features(model.model.get_image_features(**inputs))[0])
    positions = {"position_ids": torch.arange(count).expand(3, 1, -1)} if "image_grid_thw" in inputs else {}
    with model.model.language_model.register_forward_pre_hook(stop, with_kwargs=True), pytest.raises(Seen) as seen:
        model(input_ids=torch.full((1, count), IMAGE_TOKEN), **inputs, **positions)
    return seen.value.args[0]


def expected(model, processor, images):
    return tiny.unit(torch.stack([given_to_the_language_model(model, processor, i).mean(dim=0) for i in images]))


@pytest.mark.parametrize("name", tiny.quick_only(MODELS, "llava", "gemma3", "qwen2_vl"))
def test_the_vector_is_the_mean_of_what_the_language_model_is_given(name, tmp_path, images):
    model, processor = saved(name, tmp_path / "m")
    mixed = [*images[:2], images[2].resize((100, 200)), images[3].resize((200, 100))]
    for encoder in (in_memory(model, processor), load(tmp_path / "m")):
        np.testing.assert_allclose(encoder.embed(mixed), expected(model, processor, mixed), atol=1e-5)
        assert encoder.describe().readout == "llm-input"
    assert not any("language" in key or "lm_head" in key for key, _ in encoder.engine.backend.model.named_parameters())
    if side := MODELS[name][1]:
        assert encoder.patches(images).shape == (5, side, side, 32)
    else:
        assert "patches" not in encoder.describe().outputs


def test_the_language_model_is_never_built(tmp_path, monkeypatch):
    saved("llava", tmp_path / "m")
    monkeypatch.delattr("transformers.models.llama.modeling_llama.LlamaDecoderLayer")
    assert load(tmp_path / "m").describe().readout == "llm-input"


@pytest.mark.integration
def test_a_tuned_projector_and_an_adapter_are_read(tmp_path, images):
    model, processor = saved("llava", tmp_path / "m")
    tiny.lora(model, r".*\.(q_proj|linear_1)").save_pretrained(tmp_path / "adapter")
    vectors = load(f"{tmp_path / 'm'}+{tmp_path / 'adapter'}").embed(images)
    np.testing.assert_allclose(vectors, expected(model, processor, images), atol=1e-5)

    model, _ = saved("llava", tmp_path / "again")
    tiny.trained(model.model.multi_modal_projector)
    torch.save({"state_dict": tiny.prefixed("net.", model.state_dict())}, tmp_path / "last.ckpt")
    vectors = load(f"{tmp_path / 'm'}+{tmp_path / 'last.ckpt'}").embed(images)
    np.testing.assert_allclose(vectors, expected(model, processor, images), atol=1e-5)


@pytest.mark.integration
def test_an_adapter_on_the_language_model_alone_is_noted(tmp_path):
    tiny.lora(saved("llava", tmp_path / "m")[0], r".*language_model.*q_proj").save_pretrained(tmp_path / "adapter")
    assert "adapter changes nothing" in load(f"{tmp_path / 'm'}+{tmp_path / 'adapter'}").describe().notes[0]


def test_a_baseline_of_the_image_tower_keeps_its_readout(tmp_path, images):
    model, processor = saved("llava", tmp_path / "m")
    tower = tiny.unit(model.model.vision_tower(tiny.pixels(images)).pooler_output)
    for options in ({"recorded_readout": "pooled"}, {"readout": "pooled"}):
        for encoder in (opened(tmp_path / "m", **options), in_memory(model, processor, **options)):
            np.testing.assert_allclose(encoder.embed(images), tower, atol=1e-5)
    other = tiny.save(tiny.build("dinov2"), tmp_path / "dinov2")
    assert opened(other, recorded_readout="mean").describe().readout == "cls"


def test_another_kind_is_refused_by_name(tmp_path, images):
    saved("idefics3", tmp_path / "m", {"vision_config": tiny.VIT})
    with pytest.raises(ProbeError, match=r"idefics3 model.*--probe-readout mean"):
        load(tmp_path / "m").embed(images)
    assert load(tmp_path / "m", readout="mean").embed(images).shape == (5, 32)


def test_qwens_tower_cannot_be_read_alone(tmp_path, images):
    saved("qwen2_vl", tmp_path / "m")
    with pytest.raises(ProbeError, match="qwen2_vl model, which has no image tower"):
        load(tmp_path / "m", readout="mean").embed(images)


@pytest.mark.parametrize("name", ["llava", "paligemma"])
def test_nothing_is_left_on_the_cpu(name, tmp_path, images):
    saved(name, tmp_path / "m")
    assert stays_on_meta(tmp_path / "m", images) == {"vector", "patches"}


def test_qwen_takes_a_number_of_pixels_and_no_image_size(tmp_path, images):
    saved("qwen2_vl", tmp_path)
    assert load(f"{tmp_path}(max_pixels={100 * 100})").patches(images[:1]).shape[1:3] == (6, 6)
    with pytest.raises(ProbeError, match="max_pixels instead"):
        load(f"{tmp_path}(image_size=96)").embed(images)
