"""Photos whose colour tells the place, and toy encoders with patches."""

from itertools import product

import numpy as np
from PIL import Image


def ramp_photo(number, size=(288, 288)):
    """In its centre square, one channel rises across and another down. There are 24 ways, which look unlike."""
    (width, height), side = size, min(size)
    y, x = np.indices((height, width))
    x, y = (((along - (length - side) / 2) * 255 / side).clip(0, 255) for along, length in [(x, width), (y, height)])
    across, down, swap, roll = list(product((x, 255 - x), (y, 255 - y), (1, -1), range(3)))[number]
    pixels = np.stack([*[across, down][::swap], np.full_like(x, 255)], axis=-1)
    return Image.fromarray(np.roll(pixels, roll, axis=-1).astype(np.uint8))


def ramps(root, count, classes=0, size=(288, 288)):
    for number in range(count):
        folder = root / f"class{number % classes}" if classes else root
        folder.mkdir(parents=True, exist_ok=True)
        ramp_photo(number, size).save(folder / f"secret{number}.png")
    return root


class Colours:
    """A patch is its mean colour, so it follows the content. `images` counts those whose patches were read."""

    def __init__(self, grid=14):
        self.grid, self.images = grid, 0

    def embed(self, images):
        return [np.asarray(image.resize((4, 4), Image.Resampling.BOX), float).ravel() - 127.5 for image in images]

    def patches(self, images):
        self.images += len(images)
        small = [image.resize((self.grid, self.grid), Image.Resampling.BOX) for image in images]
        return np.array([np.asarray(image) for image in small]) - 127.5


class Places(Colours):
    """A patch is its place, whatever the image."""

    def patches(self, images):
        return np.tile(np.eye(self.grid**2).reshape(self.grid, self.grid, -1), (len(images), 1, 1, 1))


def own_pixels(grid, crop):
    """A ViT whose patches are their own 2×2 pixels, and a processor that squashes, or crops to about 3/4."""
    import torch
    import transformers as tf

    from support import tiny

    side = 2 * grid
    config = tf.ViTConfig(
        hidden_size=12, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4, image_size=side, patch_size=2
    )
    model = tf.ViTModel(config, add_pooling_layer=False).eval()
    model.layernorm = torch.nn.Identity()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
        model.embeddings.patch_embeddings.projection.weight.copy_(torch.eye(12).reshape(12, 3, 2, 2))
    resized, square = round(side * 4 / 3 / 2) * 2, {"height": side, "width": side}
    sizes = {"size": {"shortest_edge": resized}, "crop_size": square} if crop else {"size": square}
    return model, tiny.pillow_processor("Bit" if crop else "ViT")(image_mean=[0.5] * 3, image_std=[0.5] * 3, **sizes)
