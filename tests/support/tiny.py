"""Small models of real architectures, with random weights."""

import zlib

import numpy as np
import torch
import transformers as tf
from PIL import Image

_LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
_VIT = _LAYERS | {"image_size": 64, "patch_size": 8}
_TEXT = _LAYERS | {"vocab_size": 50, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
_STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}


def _first(model, pixels):
    return model.base_model(pixels).last_hidden_state[:, 0]


def _pooled(model, pixels):
    return model.base_model(pixels).pooler_output.flatten(1)


def _features(model, pixels):
    return model.get_image_features(pixel_values=pixels).pooler_output


def _unmasked(model, pixels):
    model.config.mask_ratio = 0.0
    return _first(model, pixels)


#: name: (how to build it, transformers' own vector, the side of its patch grid)
ARCHITECTURES = {
    "vit": (lambda: tf.ViTForImageClassification(tf.ViTConfig(**_VIT, hidden_dropout_prob=0.3)), _first, 8),
    "deit": (lambda: tf.DeiTModel(tf.DeiTConfig(**_VIT)), _first, 8),
    "dinov2": (lambda: tf.Dinov2Model(tf.Dinov2Config(**_VIT)), _first, 8),
    "registers": (lambda: tf.Dinov2WithRegistersModel(tf.Dinov2WithRegistersConfig(**_VIT)), _first, 8),
    "beit": (lambda: tf.BeitModel(tf.BeitConfig(**_VIT)), _pooled, 8),
    "mae": (lambda: tf.ViTMAEModel(tf.ViTMAEConfig(**_VIT)), _unmasked, 8),
    "clip": (
        lambda: tf.CLIPModel(tf.CLIPConfig(vision_config=_VIT, text_config=_TEXT, projection_dim=24)),
        _features,
        8,
    ),
    "siglip": (lambda: tf.SiglipModel(tf.SiglipConfig(vision_config=_VIT, text_config=_TEXT)), _features, 8),
    "swin": (
        lambda: tf.SwinModel(tf.SwinConfig(image_size=64, embed_dim=8, depths=[1, 1], num_heads=[1, 2], window_size=4)),
        _pooled,
        8,
    ),
    "resnet": (lambda: tf.ResNetForImageClassification(tf.ResNetConfig(embedding_size=8, **_STAGES)), _pooled, 8),
    "convnext": (lambda: tf.ConvNextModel(tf.ConvNextConfig(num_stages=2, **_STAGES)), _pooled, 8),
}


def processor():
    """Resizes to 72 and crops to 64."""
    return tf.BitImageProcessorPil(size={"shortest_edge": 72}, crop_size={"height": 64, "width": 64})


def build(name, seed=0):
    torch.manual_seed(seed)
    model = ARCHITECTURES[name][0]().eval()
    with torch.no_grad():  # the usual small initial weights would leave the output almost blind to its input
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) * 0.1
    return model


def save(model, folder, **options):
    model.save_pretrained(folder, **options)
    processor().save_pretrained(folder)
    return folder


def pixels(images):
    return processor()(images=images, return_tensors="pt")["pixel_values"]


def unit(vectors):
    return torch.nn.functional.normalize(vectors.detach().flatten(1), dim=1).numpy()


def own_vectors(name, model, images):
    with torch.no_grad():
        return unit(ARCHITECTURES[name][1](model, pixels(images)))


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
