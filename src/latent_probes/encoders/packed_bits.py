"""Whether a model's whole numbers could be binary codes packed into words, which a cosine would misread."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from PIL import Image

from latent_probes.numerics.distances import Array

#: Fewer changed bytes than this say too little about the size of their steps.
_ENOUGH_CHANGES = 12


def dimmed(image: Image.Image) -> Image.Image:
    return image.point(lambda value: value * 15 // 16)


def may_be_packed(vectors: Array, of_dimmed: Callable[[], Array]) -> bool:
    """`vectors` are as the model gave them. `of_dimmed` gives those of the same images, `dimmed`.

    Packed bits reach the top of their word. Bytes may come in any type, as from JSON, but a wider word has its own.
    """
    values = vectors.astype(np.float64)
    low, high = values.min(), values.max()
    are_bytes = (low >= 0 and high <= 255) or (low >= -128 and high <= 127)
    bits = 8 if are_bytes else 8 * vectors.itemsize
    if (values % 1).any() or max(high, -low) < 2 ** (bits - 2):
        return False
    if not are_bytes:
        return vectors.dtype.kind in "iu"
    # A small change of the image moves a quantity a little, but flips any bit of a code: a top three in 3 cases of 8.
    steps = np.abs(of_dimmed() - values)
    changed = np.count_nonzero(steps)
    return bool(changed < _ENOUGH_CHANGES or np.count_nonzero(steps >= 32) > changed / 10)
