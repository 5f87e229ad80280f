"""Finding copies among the user's photos: by equal pixels, by near-equal pixels, or by augmentation tools' names."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import TypeAlias, TypeVar

import numpy as np
from PIL import Image

from latent_probes.common.parallel import chunks
from latent_probes.data.dataset import PhotoDataset, PhotoRecord
from latent_probes.data.digests import THUMBNAIL_SIDE, AnyPhoto, Digests, ImageSummary
from latent_probes.data.splits import split_kind
from latent_probes.numerics.distances import Array
from latent_probes.stimuli.images import Photo

T = TypeVar("T")
#: Returns a photo's identity: a string that it shares with its copies and with no other photo.
Identify: TypeAlias = Callable[[AnyPhoto], str]

#: File stems that only a tool gives: Roboflow's, Augmentor's, and NAME_aug3 unless that is a date in August.
#: In these patterns and `_EDITED`, the groups spell the original's stem.
_AUGMENTED = [
    re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|webp))?\.rf\.[0-9a-f]{32}", re.IGNORECASE),
    re.compile(r".+_original_(.+)\.\w+_[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
    re.compile(r"(.*\d.*?)(?<!19\d\d|20\d\d)[_-]aug(?:mented[_-]?\d+|[1-9]\d?|[_-]?\d)", re.IGNORECASE),
]
_OPERATION = (
    r"(?:aug(?:mented)?|[hv]?flip(?:ped)?(?:_?(?:lr|ud|h|v))?|mirror(?:ed)?|rot(?:ated?)?|blur(?:red)?|nois[ey]|edited)"
    r"(?:[_-]?\d{1,3})?"
)
#: File stems that may also be a photo's own name, and so count only if the original is there too.
_EDITED = [
    re.compile(rf"(.+?)(?:[_-]{_OPERATION})+", re.IGNORECASE),
    re.compile(r"aug(?:mented)?[_-](?:\d{1,3}[_-])?(.+)", re.IGNORECASE),
    re.compile(r"(IMG_)E(\d+)"),
]
#: A sampler that still wants new photos after this many rounds is meeting mostly copies, so then all are scanned.
_MAX_ROUNDS = 20

#: A smaller or flatter image has too little structure to tell a copy from a lookalike. It has only exact copies.
_MIN_SIDE, _MIN_CONTRAST = 24, 1
#: Each photo is compared with at most this many others, whose features lie within this share of its contrast.
_MAX_CANDIDATES, _MAX_FEATURE_DISTANCE = 12, 0.15
#: How far thumbnails may differ, in levels of 255: in one cell, as a root mean square, and as a share of the contrast.
_MAX_CELL_DIFFERENCE, _MAX_RMS, _MAX_RMS_OF_CONTRAST = 14, 3, 0.15
#: Detail is compared at up to this many cells a side, each of at least 4 pixels, since JPEG alters smaller ones.
_DETAIL_SIDE, _MIN_DETAIL_CELL = 128, 4
#: How far the detail may differ: in one cell's brightness, and in the mean colour of the foreground.
_MAX_BRIGHTNESS_DIFFERENCE, _MAX_COLOUR_DIFFERENCE = 24, 5
#: A cell is foreground if it is this far from the image's median colour.
_FOREGROUND_DISTANCE = 16


class UnionFind:
    def __init__(self) -> None:
        self._parents: dict[str, str] = {}

    def root(self, member: str) -> str:
        while (parent := self._parents.get(member, member)) != member:
            self._parents[member] = self._parents.get(parent, parent)
            member = parent
        return member

    def join(self, member: str, other: str) -> None:
        """Merge two sets. The root of `other` becomes the root of both."""
        self._parents[self.root(member)] = self.root(other)


@dataclass(frozen=True)
class CopyFinder:
    digests: Digests
    #: Whether near copies and copies by name count, or only photos with equal pixels.
    near: bool = True
    originals_by_name: Mapping[AnyPhoto, AnyPhoto] = field(default_factory=dict)

    @classmethod
    def of(cls, dataset: PhotoDataset) -> CopyFinder:
        return cls(dataset.digests, dataset.rules.copies == "near", dataset.originals_by_name)

    def identities(self, photos: Iterable[AnyPhoto]) -> dict[AnyPhoto, str]:
        """Scan the photos, and give each an identity that it shares with its copies among them."""
        photos = list(photos)
        self.digests.scan(photos)
        sets, digest_of = UnionFind(), self.digests.of
        if self.near:
            distinct = sorted({digest_of(photo): photo for photo in photos}.values(), key=self._largest_first)
            for copy, original in _near_copies(distinct, self.digests).items():
                sets.join(digest_of(distinct[copy]), digest_of(distinct[original]))
        if self.near and self.originals_by_name:
            first_digests: dict[AnyPhoto, str] = {}
            for photo in photos:
                original_by_name = self.originals_by_name.get(photo, photo)
                sets.join(digest_of(photo), first_digests.setdefault(original_by_name, digest_of(photo)))
        return {photo: sets.root(digest_of(photo)) for photo in photos}

    def run_sampler(self, sampler: Callable[[Identify], T], every_photo: Iterable[AnyPhoto]) -> T:
        """Run a sampler that skips copies, scanning only the photos that it asks about, and those in parallel.

        The sampler first runs as if no photo were a copy, which shows the photos that it needs. Those are scanned,
        and it runs again, until it asks about no new photo.
        """
        known: dict[AnyPhoto, str] = {}
        unscanned: dict[AnyPhoto, str] = {}

        def identify(photo: AnyPhoto) -> str:
            return known.get(photo) or unscanned.setdefault(photo, f"unscanned {len(unscanned)}")

        for rounds in count():
            result = sampler(identify)
            if not unscanned:
                break
            known = self.identities([*known, *unscanned] if rounds < _MAX_ROUNDS else every_photo)
            unscanned.clear()
        return result

    def preference(self, photo: AnyPhoto) -> tuple[bool, int, str]:
        """A sort key that puts first the copy to keep: the original by name, then the largest, then by digest."""
        if not (self.near and self.digests.is_scanned(photo)):
            return False, 0, ""
        original = self.originals_by_name.get(photo)
        has_true_original = isinstance(original, Photo) and not _original_stem(original, _AUGMENTED)
        return has_true_original, *self._largest_first(photo)

    def _largest_first(self, photo: AnyPhoto) -> tuple[int, str]:
        summary = self.digests.summary(photo)
        return -summary.size[0] * summary.size[1], summary.digest


def _original_stem(photo: Photo, patterns: list[re.Pattern[str]]) -> str | None:
    stem = photo.path.stem
    for pattern in patterns:
        if match := pattern.fullmatch(stem):
            return "".join(match.groups())
    return None


def originals_by_name(records: Iterable[PhotoRecord]) -> dict[AnyPhoto, AnyPhoto]:
    """Map each file that is named like an augmented or edited photo of its class to that photo.

    Names such as 1.jpg recur, so the original is looked for in the file's own folder, then in the same folder of any
    split, and then in the whole class. It counts only if it is the one file there with its name. Augmented files whose
    original is absent map to the first of them.
    """
    labels = {record.photo: record.label for record in records if isinstance(record.photo, Photo)}
    original_stems = {photo: stem for photo in labels if (stem := _original_stem(photo, _AUGMENTED + _EDITED))}

    def scopes(photo: Photo, stem: str) -> list[tuple[str, ...]]:
        folders = photo.path.parent.parts
        return [
            (labels[photo], stem, "folder", *folders),
            (labels[photo], stem, "any split", *(folder for folder in folders if not split_kind(folder))),
            (labels[photo], stem),
        ]

    wanted = set(original_stems.values())
    candidates = defaultdict(list)
    for photo in labels:
        if photo.path.stem in wanted:
            for scope in scopes(photo, photo.path.stem):
                candidates[scope].append(photo)
    originals: dict[AnyPhoto, AnyPhoto] = {}
    first_augmented: dict[tuple[str, ...], Photo] = {}
    for photo, stem in original_stems.items():
        own_scopes = scopes(photo, stem)
        original = next((candidates[scope][0] for scope in own_scopes if len(candidates[scope]) == 1), photo)
        if original is photo and _original_stem(photo, _AUGMENTED):
            original = first_augmented.setdefault(own_scopes[1], photo)
        if original is not photo:
            originals[photo] = original
    return originals


def _near_copies(photos: Sequence[AnyPhoto], digests: Digests) -> dict[int, int]:
    """Map the index of each near copy to that of its original, which is earlier. `photos` holds no exact copies.

    A copy must be near the original itself, so that the frames of a slow video do not chain into one photo.
    """

    def is_copy(copy: AnyPhoto, original: AnyPhoto) -> bool:
        def compare() -> Array:
            return np.array([_details_agree(digests.image(original), digests.image(copy))])

        return bool(digests.cached(f"near copy {digests.of(original)} {digests.of(copy)}", compare)[0])

    summaries = [digests.summary(photo) for photo in photos]
    originals: dict[int, int] = {}
    for index, earlier in _candidates(summaries):
        others = list(dict.fromkeys(originals.get(other, other) for other in earlier))
        for position in _similar_thumbnails(summaries[index], [summaries[other] for other in others]):
            if is_copy(photos[index], photos[others[position]]):
                originals[index] = others[position]
                break
    return originals


def _thumbnails(summaries: Sequence[ImageSummary]) -> Array:
    values = np.frombuffer(b"".join(summary.thumbnail for summary in summaries), np.uint8)
    return values.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3).astype(np.float64)


def _contrast(thumbnails: Array) -> Array:
    return np.sqrt(thumbnails.var(axis=(1, 2)).mean(axis=1))


def _features(thumbnails: Array) -> Array:
    """Low DCT coefficients divided by the contrast: 4×4 of brightness less its mean, and 2×2 of R−G and of B−G."""
    from scipy.fft import dctn

    low = dctn(thumbnails, axes=(1, 2), norm="ortho")[:, :4, :4]
    brightness = low.mean(axis=3).reshape(len(low), -1)[:, 1:]
    colour = (low[:, :2, :2, ::2] - low[:, :2, :2, 1:2]).reshape(len(low), -1) / 4
    return np.hstack([brightness, colour]) / (THUMBNAIL_SIDE * _contrast(thumbnails)[:, None])


def _candidates(summaries: list[ImageSummary]) -> Iterator[tuple[int, list[int]]]:
    """Yield each image's index with those of the earlier images that may be its original, nearest first."""
    from scipy.spatial import KDTree

    large_enough = [index for index, summary in enumerate(summaries) if min(summary.size) >= _MIN_SIDE]
    indices: list[int] = []
    features = []
    for batch in chunks(large_enough, 1000):
        thumbnails = _thumbnails([summaries[index] for index in batch])
        has_structure = _contrast(thumbnails) >= _MIN_CONTRAST
        if has_structure.any():
            indices += np.array(batch)[has_structure].tolist()
            features.append(_features(thumbnails[has_structure]))
    if len(indices) < 2:
        return
    # A copy is far nearer than any other photo, so an approximate search finds it, and stays fast among lookalikes.
    points = np.vstack(features)
    _, nearest = KDTree(points).query(points, _MAX_CANDIDATES, eps=6, distance_upper_bound=_MAX_FEATURE_DISTANCE)
    for row in np.flatnonzero(nearest.min(axis=1) < np.arange(len(points))):
        yield indices[row], [indices[other] for other in nearest[row] if other < row]


def _similar_thumbnails(summary: ImageSummary, others: list[ImageSummary]) -> Array:
    """The positions in `others` of the thumbnails that are close enough for a copy."""
    own = _thumbnails([summary])
    difference = np.abs(_thumbnails(others) - own).reshape(len(others), -1)
    max_rms = min(_MAX_RMS, _MAX_RMS_OF_CONTRAST * _contrast(own)[0])
    return np.flatnonzero(
        (difference.max(axis=1) <= _MAX_CELL_DIFFERENCE) & ((difference**2).mean(axis=1) <= max_rms**2)
    )


def _details_agree(first: Image.Image, second: Image.Image) -> bool:
    """Compare at a higher resolution, since a thumbnail misses a line of text or the shade of a small product."""
    from scipy.ndimage import binary_erosion

    side = min(_DETAIL_SIDE, min(*first.size, *second.size) // _MIN_DETAIL_CELL)
    reference = np.asarray(first.resize((side, side), Image.Resampling.BILINEAR), np.int64)
    difference = reference - np.asarray(second.resize((side, side), Image.Resampling.BILINEAR), np.int64)
    brightness_difference = np.abs(difference @ [299, 587, 114]).max() / 1000
    foreground = np.abs(reference - np.median(reference, axis=(0, 1))).max(axis=2) > _FOREGROUND_DISTANCE
    interior = binary_erosion(foreground, iterations=2)  # JPEG smears colour across an outline
    if interior.any():
        foreground = interior
    colour_difference = np.abs(difference[foreground].mean(axis=0)).max() if foreground.any() else 0
    return bool(brightness_difference <= _MAX_BRIGHTNESS_DIFFERENCE and colour_difference <= _MAX_COLOUR_DIFFERENCE)
