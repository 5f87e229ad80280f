"""Made-up photos, and toy encoders that have or lack one ability on scenes made of them."""

import numpy as np
from PIL import Image
from scipy import ndimage

from support.toys import OUTLINE, _angle, _mask, _unit, count_of, joined

SIZES = [(64, 64), (96, 54), (40, 120), (301, 233)]


def made_up_photo(seed):
    """Patches of colour that are lighter at the top, in one of several shapes."""
    rng = np.random.default_rng(seed)
    patches = rng.uniform(-35, 35, (5, 5, 1)) + rng.uniform(-12, 12, (5, 5, 3)) + rng.uniform(85, 135, 3)
    width, height = SIZES[seed % len(SIZES)]
    smooth = Image.fromarray(patches.astype(np.uint8)).resize((width, height), Image.Resampling.BILINEAR)
    sky = np.clip((height / 2 - np.arange(height)) / min(width, height), -0.5, 0.5)[:, None, None] * 70
    return Image.fromarray(np.clip(np.asarray(smooth) + sky, 0, 255).astype(np.uint8))


def album(root, count=32, classes=4, first=0):
    """Class folders, or with no classes one flat folder."""
    for seed in range(first, first + count):
        folder = root / f"class{seed % classes}" if classes else root
        folder.mkdir(parents=True, exist_ok=True)
        made_up_photo(seed).save(folder / f"secret{seed}.png")
    return root


def _pattern(image):
    """Where it is light and dark, in coarse steps, whatever its colour and exposure."""
    grey = np.asarray(image.convert("L").convert("F").resize((6, 6), Image.Resampling.BOX))
    return _unit(np.sign(grey - np.median(grey)) + 0.1)


def _chroma(image):
    mean = np.asarray(image.reduce(8), float).mean(axis=(0, 1))
    return _unit(mean - mean.mean() + 1e-3)


def _boxes(image):
    return ndimage.find_objects(ndimage.label(ndimage.binary_fill_holes(_mask(image)))[0])


def _middle_colour(pixels):
    height, width = pixels.shape[:2]
    return _unit(pixels[height // 4 : -height // 4, width // 4 : -width // 4].mean(axis=(0, 1)) - 110.5)


def _subject(image):
    return _middle_colour(np.asarray(image)[_boxes(image)[0]])


def sees_tints():
    return joined(_chroma, _pattern)


def sees_patterns_only():
    return joined(_pattern)


def sees_darkness():
    return joined(lambda image: _angle(np.log(np.asarray(image.reduce(8)).mean()) / 6), _pattern)


def _amount(measure):
    return joined(lambda image: _angle(np.log(measure(image)) / 20), _subject)


def counts_copies():
    return _amount(count_of)


def measures_ink():
    return _amount(lambda image: _mask(image).sum())


def measures_outlines():
    return _amount(lambda image: sum(np.diff(_mask(image), axis=axis).sum() for axis in (0, 1)))


def measures_one_copy():
    return _amount(lambda image: _mask(image).sum() / count_of(image))


def ignores_place():
    return joined(_subject)


def sees_mean_colour():
    return joined(lambda image: np.asarray(image.reduce(8), float).mean(axis=(0, 1)) - 127.5)


def sees_which_way_is_up():
    """The direction in which the middle of the scene gets lighter."""

    def direction(image):
        grey = np.asarray(image.convert("L").convert("F").reduce(8))
        y, x = np.indices(grey.shape) - 13.5
        rim = (np.hypot(x, y) < 11) * (grey - grey[np.hypot(x, y) < 11].mean())
        return _unit([(rim * x).sum(), (rim * y).sum(), 1e-3])

    return joined(direction)


def reads_labels():
    return joined(lambda image: (np.asarray(image) == OUTLINE).all(axis=-1).sum(axis=0) + 1e-3)


def _framed(image):
    pixels = np.asarray(image)
    return [(_unit(pixels[box][0, 0] - 128.5), _middle_colour(pixels[box])) for box in _boxes(image)]


def binds_frames():
    return joined(lambda image: sum(np.kron(frame, subject) for frame, subject in _framed(image)))


def bags_frames():
    return joined(lambda image: sum(np.concatenate(both) for both in _framed(image)))
