"""Does one classic fault explain why two encoders' vectors differ?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.variants import Cause, Embed, Variant, variants_of
from latent_probes.errors import ProbeError
from latent_probes.numerics.distances import Array, unit

# Every difference here is 1 less a cosine.
#: Vectors that differ by less on every image need no explanation.
ALIKE = 1e-4
#: A fault is named if it leaves at most this share of the difference, and at most this difference.
SHARE_LEFT, MOST_LEFT = 0.25, 0.15
#: One that leaves this share ends the search.
_EXACT = 0.01
#: Every variant is tried on one image, and this many of the best on the others.
_FINALISTS = 3


@dataclass(frozen=True)
class Explanation:
    cause: Cause
    #: The end of "new matches old when ...".
    wording: str
    #: The share of the difference that is left, and the mean cosine then.
    left: float
    cosine: float


def _difference(one: Array, other: Array) -> float:
    return 1 - float(unit(one) @ unit(other)) if one.shape == other.shape else 1.0


def _attempt(embed: Embed, image: Image.Image) -> Array | None:
    """A model may well refuse an input that is wrong on purpose."""
    try:
        vector = embed(image)
    except (ProbeError, RuntimeError, ValueError):
        return None
    return vector if vector is not None and np.isfinite(vector).all() else None


@dataclass(frozen=True)
class Suspect:
    """An encoder that can be run, and the vectors of the images that it gives and that its counterpart does."""

    name: str
    encoder: Encoder
    images: Sequence[Image.Image]
    own: Array
    others: Array

    def _tried(self, variant: Variant, most: int) -> Explanation | None:
        """On the first `most` images that the variant can be made of."""
        before, after, strayed = list[float](), list[float](), list[float]()
        for image, own, other in zip(self.images, self.own, self.others, strict=True):
            if len(after) < most and (vector := _attempt(variant.embed, image)) is not None:
                before.append(_difference(own, other))
                after.append(_difference(vector, other))
                if variant.premise and most > 1:
                    same = _attempt(variant.premise, image)
                    strayed.append(1.0 if same is None else _difference(same, own))
        if max(before, default=0) < ALIKE or sum(strayed) > sum(before) / 2:
            return None
        wording = variant.wording.replace("{}", self.name)
        return Explanation(variant.cause, wording, sum(after) / sum(before), 1 - float(np.mean(after)))

    def _finalists(self) -> Iterator[Variant]:
        screened = []
        for variant in variants_of(self.encoder):
            if self.own.shape != self.others.shape and variant.cause != "readout":
                continue
            if (found := self._tried(variant, 1)) and found.left <= _EXACT:
                yield variant
            elif found and found.left <= 2 * SHARE_LEFT:
                screened.append((found.left, variant))
        yield from (variant for _, variant in sorted(screened, key=lambda pair: pair[0])[:_FINALISTS])

    def explanation(self) -> Explanation | None:
        good = []
        for variant in self._finalists():
            found = self._tried(variant, len(self.images))
            if found and found.left <= SHARE_LEFT and found.cosine >= 1 - MOST_LEFT:
                good.append(found)
                if found.left <= _EXACT:
                    break
        return min(good, key=lambda found: found.left, default=None)


def differ(one: Array, other: Array) -> bool:
    return any(_difference(*pair) >= ALIKE for pair in zip(one, other, strict=True))
