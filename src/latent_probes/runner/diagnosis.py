"""Does one classic fault explain why two encoders' vectors differ?"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.variants import Cause, Embed, Variant, read_by, variants_of
from latent_probes.errors import ProbeError
from latent_probes.numerics.distances import Array, unit

# Every difference here is 1 less a cosine.
#: Vectors that differ by less on every image need no explanation.
ALIKE = 1e-4
#: A fault is named if it leaves at most this share of the difference, and at most this difference on most images.
SHARE_LEFT, MOST_LEFT = 0.25, 0.15
#: Noise, such as int8's, can be as large as the fault. So it is also named if, over at least this many images, it
#: leaves on average this share of each one's difference. For weights changed at random, the best leaves more.
_SEVERAL, _SHARE_LEFT_OF_EACH = 3, 2 / 3
#: One that leaves this share ends the search.
_EXACT = 0.01
#: Every variant is tried on two images. Of those that leave under this share, so many of the best go on to the rest.
_PROMISING, _FINALISTS = 0.9, 3


@dataclass(frozen=True)
class Explanation:
    cause: Cause
    #: The end of "new matches old when ...".
    wording: str
    #: The share of the difference that is left, and the mean cosine then.
    left: float
    cosine: float
    convincing: bool


def _difference(one: Array, other: Array) -> float:
    return 1 - float(unit(one) @ unit(other)) if one.shape == other.shape else 1.0


def _attempt(embed: Embed, image: Image.Image) -> Array | None:
    """A model may well refuse an input that is wrong on purpose."""
    try:
        vector = embed(image)
    except (ProbeError, RuntimeError, ValueError):
        return None
    return vector if vector is not None and np.isfinite(vector).all() else None


def _convincing(before: Array, after: Array) -> bool:
    """The differences, image by image, without the variant and with it."""
    shares = (after / np.maximum(before, ALIKE))[np.maximum(before, after) >= ALIKE]
    most_of_it = after.sum() <= SHARE_LEFT * before.sum()
    part_of_each = len(shares) >= _SEVERAL and shares.mean() <= _SHARE_LEFT_OF_EACH
    return bool((most_of_it or part_of_each) and np.median(after) <= MOST_LEFT)


@dataclass(frozen=True)
class Suspect:
    """An encoder that can be run, and the vectors of the images that it gives and that its counterpart does."""

    name: str
    encoder: Encoder
    images: Sequence[Image.Image]
    own: Array
    others: Array

    def _tried(self, variant: Variant, in_full: bool) -> Explanation | None:
        """On all the images that the variant can be made of, or on the two of them whose vectors differ most."""
        before, after, strayed = list[float](), list[float](), list[float]()
        rows = zip(self.images, self.own, self.others, strict=True)
        for image, own, other in sorted(rows, key=lambda row: -_difference(*row[1:])):
            if (in_full or len(after) < 2) and (vector := _attempt(variant.embed, image)) is not None:
                before.append(_difference(own, other))
                after.append(_difference(vector, other))
                if variant.premise and in_full:
                    same = _attempt(variant.premise, image)
                    strayed.append(1.0 if same is None else _difference(same, own))
        if max(before, default=0) < ALIKE or sum(strayed) > sum(before) / 2:
            return None
        wording, left = variant.wording.replace("{}", self.name), sum(after) / sum(before)
        convincing = _convincing(np.array(before), np.array(after))
        return Explanation(variant.cause, wording, left, 1 - float(np.mean(after)), convincing)

    def _finalists(self) -> Iterator[Variant]:
        screened = []
        for variant in variants_of(self.encoder):
            if self.own.shape != self.others.shape and variant.cause != "readout":
                continue
            if (found := self._tried(variant, False)) and found.left <= _EXACT:
                yield variant
            elif found and found.left <= _PROMISING:
                screened.append((found.left, variant))
        yield from (variant for _, variant in sorted(screened, key=lambda pair: pair[0])[:_FINALISTS])

    def explanation(self) -> Explanation | None:
        good = []
        for variant in self._finalists():
            if (found := self._tried(variant, True)) and found.convincing:
                good.append(found)
                if found.left <= _EXACT:
                    break
        return min(good, key=lambda found: found.left, default=None)


def by_stored_readouts(name: str, own: Array, readouts: Mapping[str, Array], others: Array) -> Explanation | None:
    """For an encoder that cannot be run, of which the first few vectors are known under other `readouts` too."""
    good = []
    for readout, vectors in readouts.items():
        before, after = (np.array(list(map(_difference, some[: len(vectors)], others))) for some in (own, vectors))
        if before.max() >= ALIKE and _convincing(before, after):
            wording, left = read_by(readout).replace("{}", name), after.sum() / before.sum()
            good.append(Explanation("readout", wording, float(left), 1 - float(after.mean()), True))
    return min(good, key=lambda found: found.left, default=None)


def differ(one: Array, other: Array) -> bool:
    return any(_difference(*pair) >= ALIKE for pair in zip(one, other, strict=True))
