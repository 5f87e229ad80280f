"""Photos whose colour tells the place, and toy encoders with patches."""

import hashlib
import json
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from support import searchers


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


def smooth_noise(seed):
    """A photo in which no two places look alike."""
    noise = np.random.default_rng(seed).integers(0, 256, (7, 7, 3), np.uint8)
    return Image.fromarray(noise).resize((48, 48), Image.Resampling.BICUBIC)


class Neighbourhoods(Colours):
    """A patch is the colours in and around it, mixed with so much of its place, and with noise of that seed."""

    def __init__(self, grid=14, place=0.0, seed=0):
        super().__init__(grid)
        self.place, self.seed = place, seed

    def patches(self, images):
        grid = self.grid
        fine = [np.asarray(image.resize((2 * grid, 2 * grid), Image.Resampling.BOX), float) - 127.5 for image in images]
        padded = np.pad(fine, [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
        windows = np.lib.stride_tricks.sliding_window_view(padded, (4, 4), axis=(1, 2))[:, ::2, ::2]
        content = windows.reshape(len(images), grid, grid, -1)
        content = content + np.random.default_rng(self.seed).normal(0, 1, content.shape[1:])
        content /= np.linalg.norm(content, axis=-1, keepdims=True)
        return np.concatenate([content, self.place * Places(grid).patches(images)], axis=-1)


def blind_below(brightness, spread=0.0, seed=0):
    """It guesses once a photo keeps less than this share of its brightness. `spread` varies that, in octaves."""
    sees, guesses = searchers.sound(), searchers.guessing()

    def vector(image):
        luck = hashlib.md5(image.tobytes()).digest()[0] / 128 - 1
        is_blind = np.asarray(image).mean() / 113 < brightness * 2 ** (spread * luck)
        noise = np.random.default_rng([seed, int(128 * luck) + 128]).normal(0, 0.003, 16) if seed else 0
        return (guesses if is_blind else sees)([image])[0] + noise

    return lambda batch: np.array([vector(image) for image in batch])


def checkpoint(family, fault=None, **arguments):
    """A toy for "curve" or "patches". One with the fault "error" gives NaN for every image but the drawings."""
    toy = (blind_below if family == "curve" else Neighbourhoods)(**arguments)
    if fault == "error" and family == "curve":
        return lambda batch: toy(batch) * np.array([[np.nan if image.width == 64 else 1] for image in batch])
    if fault == "error":
        sound = toy.patches
        toy.patches = lambda batch: sound(batch) * (np.nan if len(batch[0].getcolors(2**16)) > 10_000 else 1)
    return toy.embed if fault == "lost" and family == "patches" else toy


def saved_checkpoint():
    return checkpoint(**json.loads(Path("checkpoint.json").read_text()))


def _shift_between(first, second):
    """The (down, right) at which the middle of the first crop reappears in the second."""
    for down, right in np.argwhere((second[127:0:-1, 127:0:-1] == first[64, 64]).all(axis=-1)):
        if np.array_equal(first[64:160, 64:160], second[127 - down :, 127 - right :][:96, :96]):
            return np.array([down - 63, right - 63])
    raise AssertionError("The crops do not overlap.")


def plain_rate(crops, tokens, *, overlapping, border=0):
    """A patch trial's rate in plain NumPy, from two crops and their (2, patches, d) tokens. Places are in pixels."""
    first, second = map(np.asarray, crops)
    grid = round(tokens.shape[1] ** 0.5)
    side = (224 - 2 * border) / grid
    centres = border + side * (np.indices((grid, grid)).reshape(2, -1).T + 0.5)
    within = side * ((0.5 + np.outer(range(grid**2), [0.5698402910, 0.7548776662])) % 1 - 0.5)
    places = centres - _shift_between(first, second) if overlapping else centres + within
    half = max(side / 2, 7)
    boxes = np.rint(np.hstack([centres - half, centres + half])).astype(int)
    asked = np.array([first[t:b, left:r].std(axis=(0, 1)).max() >= 2 for t, left, b, r in boxes])
    asked &= ((places >= border) & (places <= 224 - border)).all(axis=1)
    one, other = tokens / np.linalg.norm(tokens, axis=-1, keepdims=True)
    there = (np.abs(centres[(one @ other.T).argmax(axis=1)] - places) <= 24).all(axis=1)
    return (there == overlapping)[asked].mean()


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
