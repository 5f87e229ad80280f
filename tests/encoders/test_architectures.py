"""A tiny model of each of transformers' vision architectures gives the library's own vector, or is refused by name."""

import numpy as np
import pytest
import torch
import transformers as tf

from latent_probes import ProbeError, load
from latent_probes.errors import NotApplicableError
from support import tiny
from support.project import ROOT
from support.tiny import STAGES, TEXT, VIT


def first_token(model, pixels):
    return model(pixels).last_hidden_state[:, 0]


def pooled(model, pixels):
    return model(pixels).pooler_output


def projected(model, pixels):
    return tiny.features(model.get_image_features(pixel_values=pixels))


def mean_token(model, pixels):
    return model(pixels).last_hidden_state.mean(dim=1)


def mean_cell(model, pixels):
    return model(pixels).last_hidden_state.mean(dim=(2, 3))


DUAL = {"vision_config": VIT, "text_config": TEXT, "projection_dim": 24}
FOUR = {"hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4}
SWIN = {"image_size": 64, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}
PYRAMID = FOUR | {"num_attention_heads": [1] * 4, "image_size": 64}
NARROW = {
    "width_coefficient": 0.25,
    "depth_coefficient": 0.25,
    "hidden_dim": 320,
    "initializer_range": 0.3,
    "image_size": 64,
}

#: model_type: (its configuration, the library's own vector or None for a refusal, the side of its grid of patches)
TABLE = {
    "aimv2": (DUAL, projected, 8),
    "aimv2_vision_model": (VIT, pooled, 8),
    "altclip": (DUAL | {"text_config": TEXT | {"project_dim": 32}}, projected, 8),
    "beit": (VIT, pooled, 8),
    "bit": (STAGES | {"embedding_size": 8, "num_groups": 2, "hidden_sizes": [32, 64]}, pooled, 8),
    "blip": (DUAL, projected, 8),
    "chinese_clip": (DUAL, projected, 8),
    "clip": (DUAL, projected, 8),
    "clip_vision_model": (VIT, pooled, 8),
    "convnext": (STAGES | {"num_stages": 2}, pooled, 8),
    "convnextv2": (STAGES | {"num_stages": 2}, pooled, 8),
    "cvt": ({"embed_dim": [8, 12, 12], "depth": [1, 2, 3]}, lambda model, x: model(x).cls_token_value, 4),
    "data2vec-vision": (VIT, first_token, 8),
    "deit": (VIT, first_token, 8),
    "dinov2": (VIT, pooled, 8),
    "dinov2_with_registers": (VIT, pooled, 8),
    "dinov3_convnext": (FOUR, pooled, 2),
    "dinov3_vit": (VIT | {"num_register_tokens": 4}, pooled, 8),
    "donut-swin": (SWIN, pooled, 8),
    "efficientnet": (NARROW, pooled, 2),
    "flava": ({"image_config": VIT, "text_config": TEXT, "multimodal_config": tiny.LAYERS, "hidden_size": 32}, None, 0),
    "focalnet": ({"image_size": 64, "embed_dim": 8, "depths": [1] * 4}, pooled, 2),
    "glpn": (PYRAMID, mean_cell, 2),
    "groupvit": (DUAL | {"vision_config": VIT | {"num_hidden_layers": 3, "depths": [1, 1, 1]}}, projected, None),
    "hiera": ({"embed_dim": 8, "depths": [1] * 4, "image_size": [64, 64]}, pooled, None),
    "ijepa": (VIT, mean_token, 8),
    "imagegpt": ({"n_embd": 8, "n_layer": 1, "n_head": 1}, None, 0),
    "levit": ({"image_size": 64, "hidden_sizes": [16, 32, 48], "depths": [1] * 3}, pooled, 1),
    "metaclip_2": (DUAL, projected, 8),
    "mobilenet_v1": ({"depth_multiplier": 0.25}, pooled, 2),
    "mobilenet_v2": ({"depth_multiplier": 0.25}, pooled, 2),
    "mobilevit": ({"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7}, pooled, 2),
    "mobilevitv2": ({"width_multiplier": 0.25}, pooled, 2),
    "owlvit": (DUAL | {"projection_dim": 32}, projected, 8),
    "pixio": (VIT, pooled, 8),
    "poolformer": (FOUR, mean_cell, 2),
    "pvt": (PYRAMID, first_token, None),
    "pvt_v2": (PYRAMID, mean_cell, 2),
    "regnet": (STAGES | {"embedding_size": 8, "groups_width": 8}, pooled, 8),
    "resnet": (STAGES | {"embedding_size": 8}, pooled, 8),
    "segformer": (PYRAMID, mean_cell, 2),
    "siglip": (DUAL, projected, 8),
    "siglip_vision_model": (VIT, pooled, 8),
    "swiftformer": ({"embed_dims": [8, 8, 16, 16], "depths": [1] * 4}, mean_cell, 2),
    "swin": (SWIN, pooled, 8),
    "swin2sr": ({"embed_dim": 8, "depths": [1], "num_heads": [1]}, None, 0),
    "swinv2": (SWIN, pooled, 8),
    "vit": (VIT, first_token, 8),
    "vit_mae": (VIT | {"mask_ratio": 0.0}, first_token, 8),
    "vit_msn": (VIT, first_token, 8),
    "vitdet": (VIT, mean_cell, 8),
    "yolos": (VIT | {"image_size": [64, 64]}, first_token, None),
}
WITHOUT_BLOCKS = {"groupvit", "pvt", "yolos"}
#: Their `hidden_states` start with the first block's output, and the others' with its input.
WITHOUT_A_STEM = {"cvt", "glpn", "poolformer", "pvt_v2", "segformer"} | {name for name in TABLE if "mobile" in name}


def built(name, images):
    if name not in tf.CONFIG_MAPPING:
        pytest.skip(f"transformers {tf.__version__} has no {name}")
    torch.manual_seed(0)
    model = tiny.trained(tf.AutoModel.from_config(tf.AutoConfig.for_model(name, **TABLE[name][0])))
    if norms := [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]:
        for norm in norms:  # without statistics, the signal fades to nothing on its way through
            norm.momentum = 1.0
        model.train()(tiny.pixels([image.rotate(angle) for image in images for angle in (0, 30, 140, 250)]))
    return model.eval()


@pytest.mark.parametrize("name", tiny.quick_only(TABLE, "convnext", "cvt", "imagegpt", "swin", "vit_mae", "yolos"))
@torch.no_grad()
def test_the_vector_and_the_blocks_are_the_librarys_own(name, tmp_path, images):
    model, (_, own, side), pixels = built(name, images), TABLE[name], tiny.pixels(images)
    folder = tiny.save(model, tmp_path / "m")
    if own is None:
        with pytest.raises(ProbeError, match=name):
            load(folder).embed(images)
        return
    encoder = load(folder, batch_size=len(images))
    np.testing.assert_allclose(encoder.embed(images), tiny.unit(own(model, pixels)), atol=1e-5)
    if side is None:
        assert "patches" not in encoder.describe().outputs
    else:
        assert encoder.patches(images).shape[1:3] == (side, side)

    if name in WITHOUT_BLOCKS:
        with pytest.raises(NotApplicableError):
            encoder.depth()
        return
    tower = getattr(model, "vision_model", model)
    if name.startswith("siglip"):  # in transformers 4 only this class reports them, and the last after its norm
        tower = tf.SiglipVisionModel.from_pretrained(folder)
        getattr(tower, "vision_model", tower).post_layernorm = torch.nn.Identity()
    states = tower(pixels, output_hidden_states=True).hidden_states[0 if name in WITHOUT_A_STEM else 1 :]
    assert encoder.depth() == len(states)
    for view, state in zip(encoder.layers(range(1, len(states) + 1)).values(), states, strict=True):
        if view.describe().readout.endswith("cls"):
            expected = state[:, 0]
        elif state.ndim == 4:
            expected = state.mean(dim=(2, 3))
        else:
            expected = state[:, -64:].mean(dim=1) if "patch_size" in TABLE[name][0] else state.mean(dim=1)
        np.testing.assert_allclose(view.embed(images), tiny.unit(expected), atol=1e-5)


def test_the_docs_list_them():
    text = (ROOT / "docs/reference/models.md").read_text()
    assert [name for name in TABLE if f"`{name}`" not in text] == []
