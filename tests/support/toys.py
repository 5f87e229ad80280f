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
    red, green, blue = (np.asarray(band) for band in image.split())
    return (red != red[0, 0]) | (green != green[0, 0]) | (blue != blue[0, 0])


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
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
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


def texture_only():
    """How often a pixel inside the object differs from its neighbour, in several directions."""

    def changes(image):
        dark, inside = (np.asarray(image) == OUTLINE).all(axis=-1), _mask(image)
        steps = [(0, 4), (4, 0), (4, 4), (4, -4), (0, 7), (7, 0), (8, 8)]
        pairs = [(dark != np.roll(dark, s, (0, 1)))[inside & np.roll(inside, s, (0, 1))] for s in steps]
        return np.array([pair.mean() for pair in pairs]) - 0.3

    return joined(changes)


def _objects(image):
    """The colour and the cropped silhouette of each separate patch of ink, from left to right."""
    from scipy import ndimage

    labels, _ = ndimage.label(_mask(image))
    for number, box in enumerate(ndimage.find_objects(labels), 1):
        inside = labels[box] == number
        yield np.median(np.asarray(image)[box][inside], axis=0), inside, box


def _coloured(image):
    return [found for found in _objects(image) if np.ptp(found[0]) > 60] or list(_objects(image))


def ignores_words():
    return joined(lambda image: sum(_thumbnail(inside) for _, inside, _ in _coloured(image)))


def reads_words():
    """It sees only the letters, which are the ink that has no colour."""

    def letters(image):
        grey = [inside for colour, inside, _ in _objects(image) if np.ptp(colour) <= 60]
        return sum(map(_thumbnail, grey)) if grey else shape_of(image)

    return joined(letters)


def turnproof():
    """How the ink is spread over distances from its centre."""

    def rings(image):
        y, x = np.nonzero(_mask(image))
        radii = np.hypot(y - y.mean(), x - x.mean()) / np.sqrt(len(x))
        return np.histogram(radii, 16, (0.2, 1.0))[0] / len(x) + 1e-3

    return joined(rings)


def edge_directions():
    """The main direction of the edges, whatever they enclose."""

    def direction(image):
        from scipy import ndimage

        dy, dx = np.gradient(ndimage.gaussian_filter(_mask(image).astype(float), 2))
        turns = np.histogram(np.arctan2(dy, dx), 24, (-np.pi, np.pi), weights=np.hypot(dy, dx))[0]
        return turns - turns.mean()

    return joined(direction)


def bound_features():
    return joined(lambda image: sum(np.kron(_unit(c - 128.5), _thumbnail(s)) for c, s, _ in _objects(image)))


def bag_of_features():
    """It knows which colours and which shapes are there, but not which go together."""
    return joined(
        lambda image: sum(_unit(colour - 128.5) for colour, _, _ in _objects(image)),
        lambda image: sum(_thumbnail(inside) for _, inside, _ in _objects(image)),
    )


def colour_histogram():
    """How many pixels have each colour, which tells a red square and a blue star from the reverse by area alone."""

    def histogram(image):
        codes = (np.asarray(image) // 64).astype(int) @ [16, 4, 1]
        return np.bincount(codes.ravel(), minlength=64)

    return joined(histogram)


class Describer:
    """It puts a drawing into words, and embeds words as a bag of their runs of up to `run`."""

    def __init__(self, run=5, hears=lambda word: True):
        from latent_probes.stimuli import COLOURS, SHAPES, Shape

        self.run, self.hears, self.colours = run, hears, COLOURS
        self.kinds = {kind: shape_of(Shape(kind, size=68).draw()) for kind in SHAPES}

    def _name(self, colour, inside):
        name = min(self.colours, key=lambda name: np.abs(self.colours[name] - colour).sum())
        return f"{name} {max(self.kinds, key=lambda kind: self.kinds[kind] @ _thumbnail(inside))}"

    def _phrases(self, image):
        found = [
            (self._name(c, inside), [axis.start + axis.stop for axis in box]) for c, inside, box in _objects(image)
        ]
        number = ["one", "two", "three", "four", "five"][min(len(found), 5) - 1]
        phrases = [f"{number} {found[0][0]}s", *(name for name, _ in found[:2])]
        if len(found) == 2:
            for (one, here), (other, there) in (found, found[::-1]):
                down, across = np.subtract(there, here)
                relation = ("above", "below") if abs(down) > abs(across) else ("left", "right")
                phrases.append(f"{one} {relation[int(max(down, across, key=abs) < 0)]} {other}")
        return phrases

    def __call__(self, images):
        return np.array([self.embed_text(self._phrases(image)).sum(axis=0) for image in images])

    def embed_text(self, texts):
        def bag(text):
            words = [word for word in text.replace(",", "").split() if word not in ("a", "an", "to", "the", "of")]
            words = [word for word in words if self.hears(word)]
            runs = [words[i : i + n] for n in range(1, self.run + 1) for i in range(len(words) - n + 1)]
            return sum(_noise(" ".join(run).encode(), 4096) for run in sorted(runs))

        return np.array([bag(text) for text in texts])


def describer():
    return Describer()


def bag_of_words():
    return Describer(run=1)


def deaf_to_colours_and_numbers():
    from latent_probes.stimuli import COLOURS

    return Describer(hears=lambda word: word not in (*COLOURS, "two", "three", "four", "five"))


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


def thumbnails_in_bgr():
    return lambda images: thumbnails()([Image.merge("RGB", image.split()[::-1]) for image in images])
