"""Finding resized and recompressed copies from the pixels.

Candidates come from the lowest DCT coefficients of a thumbnail, which are what pHash is made of. They are kept as
numbers, and with colour: as bits they are unstable on plain grounds, and blind to a product's colour. Each candidate
must then agree in its thumbnail, and at last in its detail.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from latent_probes.common.progress import chunks
from latent_probes.numerics.distances import Array
from latent_probes.stimuli.digests import THUMBNAIL_SIDE, AnyPhoto, Digests, ImageSummary

#: A smaller or flatter image has too little structure to tell a copy from a lookalike. It has only exact copies.
_LEAST_SIDE, _LEAST_CONTRAST = 24, 1
#: Each photo is compared with at most this many others, whose features lie within this share of its contrast.
_CANDIDATES, _RADIUS = 12, 0.15
#: How far thumbnails may differ, in levels of 255: in one cell, as a root mean square, and as a share of the contrast.
_MOST_IN_A_CELL, _MOST_RMS, _MOST_OF_CONTRAST = 14, 3, 0.15
#: Detail is compared in cells of at least 4 pixels, since JPEG changes smaller ones freely.
_DETAIL_SIDE, _DETAIL_CELL = 128, 4
#: How far it may differ: in one cell's brightness, and in the mean colour of what stands out from the ground.
_MOST_IN_DETAIL, _MOST_IN_SHADE, _STANDS_OUT = 24, 5, 16


def _thumbnails(summaries: Sequence[ImageSummary]) -> Array:
    values = np.frombuffer(b"".join(summary.thumbnail for summary in summaries), np.uint8)
    return values.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3).astype(np.float64)


def _contrast(thumbnails: Array) -> Array:
    return np.sqrt(thumbnails.var(axis=(1, 2)).mean(axis=1))


def _features(thumbnails: Array) -> Array:
    """4×4 coefficients of brightness, less the mean, and 2×2 of two colour differences, as shares of the contrast."""
    from scipy.fft import dctn

    low = dctn(thumbnails, axes=(1, 2), norm="ortho")[:, :4, :4]
    brightness = low.mean(axis=3).reshape(len(low), -1)[:, 1:]
    colour = (low[:, :2, :2, ::2] - low[:, :2, :2, 1:2]).reshape(len(low), -1) / 4
    return np.hstack([brightness, colour]) / (THUMBNAIL_SIDE * _contrast(thumbnails)[:, None])


def _candidates(summaries: list[ImageSummary]) -> Iterator[tuple[int, list[int]]]:
    """For each image that has some, the earlier ones that may be its original, the nearest first."""
    from scipy.spatial import KDTree

    large = [index for index, summary in enumerate(summaries) if min(summary.size) >= _LEAST_SIDE]
    indices, features = list[int](), []
    for some in chunks(large, 1000):
        thumbnails = _thumbnails([summaries[index] for index in some])
        has_structure = _contrast(thumbnails) >= _LEAST_CONTRAST
        indices += np.array(some)[has_structure].tolist()
        features += [_features(thumbnails[has_structure])] if has_structure.any() else []
    if len(indices) < 2:
        return
    # A copy is far nearer than any other photo, so an approximate search finds it, and is quick among lookalikes too.
    points = np.vstack(features)
    _, nearest = KDTree(points).query(points, _CANDIDATES, eps=6, distance_upper_bound=_RADIUS)
    for row in np.flatnonzero(nearest.min(axis=1) < np.arange(len(points))):
        yield indices[row], [indices[other] for other in nearest[row] if other < row]


def _with_alike_thumbnails(one: ImageSummary, others: list[ImageSummary]) -> Array:
    own = _thumbnails([one])
    difference = np.abs(_thumbnails(others) - own).reshape(len(others), -1)
    most_rms = min(_MOST_RMS, _MOST_OF_CONTRAST * _contrast(own)[0])
    return np.flatnonzero((difference.max(axis=1) <= _MOST_IN_A_CELL) & ((difference**2).mean(axis=1) <= most_rms**2))


def _details_agree(first: Image.Image, second: Image.Image) -> bool:
    """A thumbnail misses a line of text, a small mark, and a shade of a small product."""
    from scipy.ndimage import binary_erosion

    side = min(_DETAIL_SIDE, min(*first.size, *second.size) // _DETAIL_CELL)
    one, other = (
        np.asarray(image.resize((side, side), Image.Resampling.BILINEAR), np.int64) for image in (first, second)
    )
    in_brightness = np.abs((one - other) @ [299, 587, 114]).max() / 1000
    stands_out = np.abs(one - np.median(one, axis=(0, 1))).max(axis=2) > _STANDS_OUT
    if (inside := binary_erosion(stands_out, iterations=2)).any():  # JPEG smears colour across an outline
        stands_out = inside
    in_shade = np.abs((one - other)[stands_out].mean(axis=0)).max() if stands_out.any() else 0
    return bool(in_brightness <= _MOST_IN_DETAIL and in_shade <= _MOST_IN_SHADE)


def near_copies(photos: Sequence[AnyPhoto], digests: Digests) -> dict[int, int]:
    """For the index of each near copy, that of its original, which is earlier. No two photos have the same pixels.

    A copy must be near the original itself, so the frames of a slow video do not all become one through each other.
    """

    def is_copy(copy: AnyPhoto, original: AnyPhoto) -> bool:
        def compare() -> Array:
            return np.array([_details_agree(digests.image(original), digests.image(copy))])

        return bool(digests.remember(f"near copy {digests.of(original)} {digests.of(copy)}", compare)[0])

    summaries, originals = [digests.summary(photo) for photo in photos], dict[int, int]()
    for index, earlier in _candidates(summaries):
        others = list(dict.fromkeys(originals.get(other, other) for other in earlier))
        for place in _with_alike_thumbnails(summaries[index], [summaries[other] for other in others]):
            if is_copy(photos[index], photos[others[place]]):
                originals[index] = others[place]
                break
    return originals
