"""Checks on what goes into an encoder and what comes out of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np
from PIL import Image

from latent_probes.encoders.base import Images
from latent_probes.errors import EncoderError, NotApplicableError, ProbeError
from latent_probes.numerics.distances import Array, euclidean, unit
from latent_probes.stimuli.images import as_viewed

#: A model has collapsed if the unit vectors of unrelated images all lie this close (a cosine of 0.99995).
COLLAPSED = 0.01
#: The same for photos, which can be far more alike. Below this distance, a float32 cosine can no longer rank them.
_COLLAPSED_ON_PHOTOS = 1e-3
#: The steps in which one anchor image fades into the next, to see how whole-number vectors change.
_FADE_STEPS = 16


def valid_images(images: Images) -> list[Image.Image]:
    """The images as a viewer shows them. Anything but a non-empty list of Pillow images is refused."""
    image_list = list(images) if isinstance(images, Iterable) else []
    if not image_list or not all(isinstance(image, Image.Image) for image in image_list):
        raise ProbeError("An encoder takes a non-empty list of Pillow images, such as [Image.open(path)].")
    return [as_viewed(image) for image in image_list]


def spread(vectors: Array) -> float:
    """The largest distance between any two of the vectors, after normalising them."""
    return float(euclidean(unit(vectors), unit(vectors)).max())


def require_finite(spec: str, values: Array) -> None:
    if not np.isfinite(values).all():
        raise EncoderError(
            f"{spec} gives non-finite output (NaN or infinity). Check its weights, "
            "and use --probe-dtype float32 if it ran in half precision."
        )


def require_width(spec: str, expected: int, width: int) -> None:
    if width != expected:
        raise EncoderError(
            f"{spec} changes the width of its vectors, from {expected} numbers to {width}. Return one width for every "
            "image, of whatever size. If the model has a fingerprint, change that whenever the model changes."
        )


def require_distinct(spec: str, vectors: Array) -> None:
    """Refuse a model that gives the same unit vector for every photo of a gallery."""
    if len(vectors) > 1 and np.linalg.norm(np.ptp(vectors, axis=0)) < _COLLAPSED_ON_PHOTOS:
        raise EncoderError(
            f"{spec} has collapsed on your photos: it gives one vector for all {len(vectors)}. Check how it "
            "preprocesses images of their size, and that it returns no default vector after an error."
        )


def require_spread(spec: str, anchors: Array) -> None:
    """Refuse a model that has collapsed. `anchors` are its vectors for a few fixed, unrelated images."""
    require_finite(spec, anchors)
    widest = spread(anchors)
    if widest < COLLAPSED:
        raise EncoderError(
            f"{spec} has collapsed: unrelated images lie at most {widest:.2g} apart, under the floor of "
            f"{COLLAPSED}. Check the weights and the readout."
        )


def require_text_space(readout: str, text_readout: str) -> None:
    """Text vectors can only be compared with the image readout that was trained against them."""
    if readout != text_readout:
        raise NotApplicableError(f"its {readout} readout is not in the text tower's space, as {text_readout} is")


def _top_bytes(vectors: Array) -> Array | None:
    """The highest byte of each number, or None unless they are whole numbers that fill their bytes or words.

    Bytes may arrive in any dtype, as from JSON. Wider words are recognised only in an integer dtype.
    """
    values = vectors.astype(np.float64)
    low, high = values.min(), values.max()
    are_bytes = (low >= 0 and high <= 255) or (low >= -128 and high <= 127)
    if (values % 1).any() or not (are_bytes or vectors.dtype.kind in "iu"):
        return None
    top = values if are_bytes else values // 256.0 ** (vectors.itemsize - 1)
    return top if np.abs(top).max() >= 64 else None


def require_unpacked(spec: str, anchors: Images, vectors: Array, embed: Callable[[Images], Array]) -> None:
    """Refuse binary codes that are packed into integers, as by `np.packbits`, since a cosine misreads them.

    `vectors` are the raw vectors of the `anchors`, and `embed` gives those of other images. As one image fades into
    another, a quantity changes by small steps. A code flips any of its bits, and 3 of the 8 are worth 32, 64 or 128.
    If it flips many at once, most steps are large.
    """
    if _top_bytes(vectors) is None:
        return
    fading = [Image.blend(*pair, step / _FADE_STEPS) for pair in pairwise(anchors) for step in range(_FADE_STEPS)]
    top = _top_bytes(embed(fading))
    if top is None or np.gcd.reduce(np.diff(np.unique(top)).astype(int)) != 1:  # coarse levels, such as 0 and 255
        return
    steps = np.abs(np.diff(top, axis=0))
    steps = steps[steps > 0]
    if np.isin(steps, [32, 64, 128]).sum() > 0.1 * len(steps) or (steps >= 32).sum() > 0.6 * len(steps):
        raise EncoderError(
            f"{spec} gives whole numbers that change as packed bits do, and a cosine would misread those. In a py: "
            "factory, return np.unpackbits(codes.view(np.uint8), axis=1) * 2.0 - 1, or probe the float model with "
            "--probe-compress binary. If they really are quantities, return them divided by 256."
        )
