"""The usual ways to turn an image into a model's input, among which a deployment may have picked the wrong one."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageOps

from latent_probes.numerics.distances import Array

BICUBIC, BILINEAR, LANCZOS = "a bicubic filter", "a bilinear filter", "a Lanczos filter"
_PILLOWS = {
    BICUBIC: Image.Resampling.BICUBIC,
    BILINEAR: Image.Resampling.BILINEAR,
    LANCZOS: Image.Resampling.LANCZOS,
    "a box filter": Image.Resampling.BOX,
    "the nearest pixel": Image.Resampling.NEAREST,
}
#: OpenCV's and torch's own, which look at the nearest few pixels however far the image shrinks.
_ALIASED = {
    "a bilinear filter without antialiasing": Image.Resampling.BILINEAR,
    "a bicubic filter without antialiasing": Image.Resampling.BICUBIC,
    "the nearest pixel above and to the left": Image.Resampling.NEAREST,
}
FILTERS = (*_PILLOWS, *_ALIASED)

#: The mean and the deviation of each channel, on a scale from 0 to 1.
NORMALISATIONS = {
    "ImageNet's mean and deviation": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "a mean and deviation of 0.5": ((0.5,) * 3, (0.5,) * 3),
    "CLIP's mean and deviation": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    "values from 0 to 1, with no mean or deviation": ((0.0,) * 3, (1.0,) * 3),
}


def resized(image: Image.Image, size: tuple[int, int], by: str) -> Image.Image:
    if by in _PILLOWS:
        return image.resize(size, _PILLOWS[by])
    across, down = image.width / size[0], image.height / size[1]
    shift = 0.499 if _ALIASED[by] == Image.Resampling.NEAREST else 0
    matrix = (across, 0, -shift * across, 0, down, -shift * down)
    return image.transform(size, Image.Transform.AFFINE, matrix, _ALIASED[by])


def fitted(image: Image.Image, size: tuple[int, int], share: float | None, by: str) -> Image.Image:
    """Cropped to the central `share` of its short side. With None, it is squashed whole."""
    if share is None:
        return resized(image, size, by)
    scale = round(max(size) / share) / min(image.size)
    large = resized(image, (int(image.width * scale + 1e-6), int(image.height * scale + 1e-6)), by)
    left, top = (large.width - size[0]) // 2, (large.height - size[1]) // 2
    return large.crop((left, top, left + size[0], top + size[1]))


def letterboxed(image: Image.Image, size: tuple[int, int], colour: str) -> Image.Image:
    return ImageOps.pad(image, size, Image.Resampling.BICUBIC, colour)


def with_margin(image: Image.Image, share: float | None) -> Image.Image:
    """Widened, so that a crop of the central `share` gives the image back."""
    margin = round(image.width * (1 / (share or 1) - 1) / 2)
    return Image.fromarray(np.pad(np.asarray(image), [(margin, margin), (margin, margin), (0, 0)], "edge"))


def values_of(image: Image.Image) -> Array:
    """(height, width, 3), from 0 to 1."""
    return np.asarray(image, np.float32) / 255


def renormalised(image: Image.Image, own: str, other: str) -> Image.Image | None:
    """What gives under the `own` normalisation what the image gives under the `other`. None if no image does."""
    (mean, deviation), (other_mean, other_deviation) = NORMALISATIONS[own], NORMALISATIONS[other]
    values = np.rint(255 * ((values_of(image) - other_mean) / other_deviation * deviation + mean))
    return Image.fromarray(values.astype(np.uint8)) if values.min() >= 0 and values.max() <= 255 else None
