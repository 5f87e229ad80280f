"""Toy encoders, each built to have or to lack one ability. They see nothing but pixels.

Each public function is a factory for `py:support.toys:NAME`.
"""

import colorsys
import zlib

import numpy as np
from PIL import Image

OUTLINE = (40, 40, 40)
REC_601, REC_709, CHANNEL_MEAN = (0.299, 0.587, 0.114), (0.2126, 0.7152, 0.0722), (1 / 3, 1 / 3, 1 / 3)


def _unit(values):
    values = np.asarray(values, float).ravel()
    return values / (np.linalg.norm(values) or 1)


def _angle(turns):
    return np.array([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)])


def _mask(image):
    pixels = np.asarray(image)
    return (pixels != pixels[0, 0]).any(axis=-1)


def _fill(image):
    """The commonest colour that is neither the canvas nor the outline."""
    counted = sorted(image.getcolors(256), reverse=True)
    return next((c for _, c in counted if c not in (image.getpixel((0, 0)), OUTLINE)), OUTLINE)


def _thumbnail(mask):
    return _unit(np.asarray(Image.fromarray(mask.astype("f4")).resize((12, 12), Image.Resampling.BOX)) - 0.6)


def _noise(key, size):
    return np.random.default_rng(zlib.crc32(key)).standard_normal(size)


def shape_of(image):
    """The silhouette, whatever its size and place."""
    mask = _mask(image)
    rows, columns = np.nonzero(mask)
    return _thumbnail(mask[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1])


def layout_of(image):
    return _thumbnail(_mask(image))


def colour_of(image):
    return _unit(np.array(_fill(image)) - 128.5)


def hue_of(image):
    return _angle(colorsys.rgb_to_hsv(*_fill(image))[0])


def count_of(image):
    from scipy import ndimage

    return ndimage.label(_mask(image))[1]


def night_of(image):
    return _angle(0.25 * (sum(image.getpixel((0, 0))) < 300))


def joined(*parts):
    """An encoder with one block for each attribute, so that C + B - A is exact."""
    return lambda images: np.array([np.concatenate([part(image) for part in parts]) for image in images])


def _amount(measure):
    """A magnitude on a log scale, as a direction. Beside it is the colour."""
    return joined(lambda image: _angle(np.log(measure(image)) / 20), colour_of)


def colour_and_shape():
    return joined(colour_of, shape_of)


def hue_and_shape():
    return joined(hue_of, shape_of)


def shape_only():
    return joined(shape_of)


def colour_only():
    return joined(colour_of)


def layout_only():
    return joined(layout_of)


def grey(weights):
    return joined(lambda image: _angle(np.dot(_fill(image), weights) / 600), shape_of)


def counter():
    return _amount(count_of)


def area_only():
    return _amount(lambda image: _mask(image).sum())


def perimeter_only():
    def perimeter(image):
        mask = _mask(image)
        return np.diff(mask, axis=0).sum() + np.diff(mask, axis=1).sum()

    return _amount(perimeter)


def dot_size_only():
    return _amount(lambda image: _mask(image).sum() / count_of(image))


def light_and_layout():
    return joined(night_of, layout_of)


def noise():
    return Patchwise(joined(lambda image: _noise(image.tobytes(), 32)), lambda i: _noise(i.tobytes(), (14, 14, 4)))


def constant():
    return Patchwise(lambda images: np.ones((len(images), 8)), lambda image: np.ones((14, 14, 4)))


def blind_spot(kind, region):
    """It cannot see the colour of one shape whose centre is in one region."""
    from latent_probes.stimuli import SHAPES, Shape

    known = {name: shape_of(Shape(name).draw()) for name in SHAPES}

    def colour(image):
        y, x = (axis.min() / 2 + axis.max() / 2 for axis in np.nonzero(_mask(image)))
        silhouette = shape_of(image)
        blind = max(known, key=lambda name: known[name] @ silhouette) == kind and region(x, y)
        return _unit([1, 1, 1]) if blind else colour_of(image)

    return joined(colour, shape_of)


class Patchwise:
    def __init__(self, embed, patches):
        self.embed = embed
        self.patches = lambda images: np.array([patches(image) for image in images])


def _cells(image):
    return np.asarray(image.resize((14, 14), Image.Resampling.BOX), float)


def local_patches():
    return Patchwise(colour_and_shape(), _cells)


def leaky_patches():
    """Every patch also holds the object's colour, as if attention had spread it."""
    return Patchwise(colour_and_shape(), lambda image: _cells(image) / 10 + _fill(image))


class Palette:
    """A tokenizer whose codes are 512 colours. `sample` gives the 16×16 colours of an image."""

    codebook = np.indices((8, 8, 8)).reshape(3, -1).T + 1.0

    def __init__(self, sample):
        self.sample = sample

    def tokens(self, images):
        return [np.array([(self.sample(image) // 32).astype(int) @ [64, 8, 1] for image in images])]


def _centres(image):
    return np.asarray(image.resize((16, 16), Image.Resampling.NEAREST))


def local_tokenizer():
    return Palette(_centres)


def leaky_tokenizer():
    """The object's colour tints the tokens of the background."""
    return Palette(lambda image: _centres(image) / 2 + np.array(_fill(image)) / 2)


def colour_blind_tokenizer():
    return Palette(lambda image: 255 * (_centres(image) != image.getpixel((0, 0))).any(-1, keepdims=True).repeat(3, -1))


def noise_tokenizer():
    return Palette(lambda image: (_noise(image.tobytes(), (16, 16, 3)) * 1000) % 256)


def constant_tokenizer():
    return Palette(lambda image: np.zeros((16, 16, 3)))


def thumbnails():
    """Works on any picture, photos included."""
    return joined(lambda image: np.asarray(image.resize((4, 4), Image.Resampling.BOX), float).ravel() - 127.5)
