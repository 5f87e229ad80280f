"""Small models of real architectures, with random weights."""

import copy
import json
import string
import zlib
from functools import cache

import numpy as np
import pytest
import torch
import transformers as tf
from PIL import Image

LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
VIT = LAYERS | {"image_size": 64, "patch_size": 8}
TEXT = LAYERS | {"vocab_size": 60, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}


def _first(model, pixels):
    return model.base_model(pixels).last_hidden_state[:, 0]


def _pooled(model, pixels):
    return model.base_model(pixels).pooler_output.flatten(1)


def features(output):
    """transformers 4 gives the features themselves, and 5 an object that holds them."""
    return getattr(output, "pooler_output", output)


def _features(model, pixels):
    return features(model.get_image_features(pixel_values=pixels))


def _unmasked(model, pixels):
    model.config.mask_ratio = 0.0
    return _first(model, pixels)


#: name: (how to build it, transformers' own vector, the side of its patch grid)
ARCHITECTURES = {
    "vit": (lambda: tf.ViTForImageClassification(tf.ViTConfig(**VIT, hidden_dropout_prob=0.3)), _first, 8),
    "deit": (lambda: tf.DeiTModel(tf.DeiTConfig(**VIT)), _first, 8),
    "dinov2": (lambda: tf.Dinov2Model(tf.Dinov2Config(**VIT)), _first, 8),
    "registers": (lambda: tf.Dinov2WithRegistersModel(tf.Dinov2WithRegistersConfig(**VIT)), _first, 8),
    "beit": (lambda: tf.BeitModel(tf.BeitConfig(**VIT)), _pooled, 8),
    "mae": (lambda: tf.ViTMAEModel(tf.ViTMAEConfig(**VIT)), _unmasked, 8),
    "clip": (
        lambda: tf.CLIPModel(tf.CLIPConfig(vision_config=VIT, text_config=TEXT, projection_dim=24)),
        _features,
        8,
    ),
    "siglip": (lambda: tf.SiglipModel(tf.SiglipConfig(vision_config=VIT, text_config=TEXT)), _features, 8),
    "swin": (
        lambda: tf.SwinModel(tf.SwinConfig(image_size=64, embed_dim=8, depths=[1, 1], num_heads=[1, 2], window_size=4)),
        _pooled,
        8,
    ),
    "resnet": (lambda: tf.ResNetForImageClassification(tf.ResNetConfig(embedding_size=8, **STAGES)), _pooled, 8),
    "convnext": (lambda: tf.ConvNextModel(tf.ConvNextConfig(num_stages=2, **STAGES)), _pooled, 8),
}


def pillow_processor(family):
    """Until transformers 5.4, the plain name is the Pillow one."""
    return getattr(tf, f"{family}ImageProcessorPil", None) or getattr(tf, f"{family}ImageProcessor")


def processor(side=64):
    """Resizes to 72 and crops to 64, or in that proportion."""
    return pillow_processor("Bit")(size={"shortest_edge": side * 9 // 8}, crop_size={"height": side, "width": side})


def tokenizer(folder, letters=string.ascii_lowercase):
    """Saves a CLIP tokenizer that spells each word out, and gives it."""
    tokens = ["!", "<|startoftext|>", "<|endoftext|>", *letters, *(f"{letter}</w>" for letter in letters)]
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "CLIPTokenizer"}))
    return tf.AutoTokenizer.from_pretrained(folder)


@cache
def _built(name, seed):
    torch.manual_seed(seed)
    return trained(ARCHITECTURES[name][0]()), torch.get_rng_state()


def build(name, seed=0):
    """A new copy of a seeded model. torch's random state is left as building the model leaves it."""
    model, random_state = _built(name, seed)
    torch.set_rng_state(random_state)
    return copy.deepcopy(model)


def quick_only(names, *quick):
    """Parameters for a test: those in `quick` run in the quick suite, and the rest with the integration tests."""
    return [name if name in quick else pytest.param(name, marks=pytest.mark.integration) for name in names]


def trained(model, by=0.1):
    """Add noise to every weight, as a stand-in for training."""
    model.eval()
    with torch.no_grad():  # the usual small initial weights would leave the output almost blind to its input
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * by
    return model


def save(model, folder, **options):
    model.save_pretrained(folder, **options)
    processor().save_pretrained(folder)
    return folder


def pixels(images, side=64):
    return processor(side)(images=images, return_tensors="pt")["pixel_values"]


def unit(vectors):
    return torch.nn.functional.normalize(vectors.detach().flatten(1), dim=1).numpy()


def own_vectors(name, model, images, side=64):
    """The unit vectors that transformers itself gives."""
    with torch.no_grad():
        return unit(ARCHITECTURES[name][1](model, pixels(images, side)))


def prefixed(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


def lora(model, layers=r".*\.(q_proj|v_proj|query|value)", **settings):
    import peft

    config = peft.LoraConfig(**{"r": 2, "target_modules": layers, "init_lora_weights": False} | settings)
    return peft.get_peft_model(model, config).eval()


@cache
def var_weights(width=32):
    """Synthetic weights for VAR's tokenizer, each seeded by its key."""
    from latent_probes.encoders.backends.var_network import VarVae

    with torch.device("meta"):
        shapes = {key: tuple(tensor.shape) for key, tensor in VarVae(width).state_dict().items()}
    state = {}
    for key, shape in shapes.items():
        x = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
        if len(shape) == 4:
            x /= np.sqrt(np.prod(shape[1:]))
        elif key.endswith("ema_vocab_hit_SV"):
            x *= 0
        elif key.endswith("embedding.weight"):
            x *= 0.25
        else:
            x = 0.1 * x + key.endswith("weight")
        state[key] = torch.from_numpy(x.astype(np.float32))
    return state


def var_image():
    y, x = np.indices((256, 256))
    values = np.stack([x, y, x * y % 256], axis=-1).astype(np.uint8)
    values[64:160, 96:192] = (30, 100, 210)
    return Image.fromarray(values)


def vq_model(**options):
    from diffusers import VQModel

    torch.manual_seed(0)
    model = VQModel(
        down_block_types=["DownEncoderBlock2D"] * 5,
        up_block_types=["UpDecoderBlock2D"] * 5,
        norm_num_groups=2,
        num_vq_embeddings=256,
        latent_channels=4,
        **{"block_out_channels": [4, 4, 8, 8, 8]} | options,
    )
    torch.nn.init.normal_(model.quantize.embedding.weight, std=0.3)
    return model.eval()
