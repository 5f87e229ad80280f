"""Finding the preprocessing or readout fault that explains why two encoders' vectors differ.

Each known fault is applied to one encoder, as a `Variant`, to see whether its vectors then match the other's.
Every distance here is a cosine distance.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.variants import Cause, Embed, Variant, readout_wording, variants_of
from latent_probes.errors import ProbeError
from latent_probes.numerics.distances import Array, unit

#: Vectors that are nearer than this on every image need no explanation.
_SAME = 1e-4
#: A fault is named if it leaves at most this share of the total distance, and at most this median distance.
_MOST_RESIDUAL, _MOST_MEDIAN_DISTANCE = 0.25, 0.15
#: Quantisation noise can be as large as a fault. So a fault is also named if, over at least this many images, it
#: leaves on average at most this share of each image's distance.
_LEAST_IMAGES, _MOST_MEAN_RESIDUAL = 3, 2 / 3
#: A variant that leaves only this share is taken at once.
_EXACT = 0.01
#: One that leaves more than this share must also move the vectors the right way, to this cosine, where other weights
#: could not account for it.
_NEARLY_EXACT, _LEAST_SPECIFIC_COSINE = 0.05, 1 / 3
#: Every variant is screened on two images. The best few that leave under this share are then tried on all.
_PROMISING, _FINALISTS = 0.9, 3


@dataclass(frozen=True)
class Explanation:
    cause: Cause
    #: The end of the sentence "new matches old when ...".
    wording: str
    #: The share of the distance that remains under this fault, and the mean cosine then.
    residual: float
    cosine: float
    convincing: bool


def _distance(one: Array, other: Array) -> float:
    return 1 - float(unit(one) @ unit(other)) if one.shape == other.shape else 1.0


def differ(one: Array, other: Array) -> bool:
    return any(_distance(*pair) >= _SAME for pair in zip(one, other, strict=True))


def _try_embed(embed: Embed, image: Image.Image) -> Array | None:
    """None if the model refuses the input, which is wrong on purpose."""
    try:
        vector = embed(image)
    except (ProbeError, RuntimeError, ValueError):
        return None
    return vector if vector is not None and np.isfinite(vector).all() else None


def _explanation(cause: Cause, wording: str, before: Array, after: Array) -> Explanation:
    """`before` and `after` are each image's distance without the fault and with it."""
    residuals = (after / np.maximum(before, _SAME))[np.maximum(before, after) >= _SAME]
    explains_most = after.sum() <= _MOST_RESIDUAL * before.sum()
    explains_part_of_each = len(residuals) >= _LEAST_IMAGES and residuals.mean() <= _MOST_MEAN_RESIDUAL
    convincing = bool((explains_most or explains_part_of_each) and np.median(after) <= _MOST_MEDIAN_DISTANCE)
    return Explanation(cause, wording, float(after.sum() / before.sum()), 1 - float(after.mean()), convincing)


def _best(explanations: Sequence[Explanation]) -> Explanation | None:
    return min((one for one in explanations if one.convincing), key=lambda one: one.residual, default=None)


@dataclass(frozen=True)
class Candidate:
    """An encoder to which faults can be applied, with its own vectors of some images and the other encoder's."""

    name: str
    encoder: Encoder
    images: Sequence[Image.Image]
    own: Array
    others: Array

    def explain(self) -> Explanation | None:
        tried = []
        for variant in self._finalists():
            if explanation := self._try(variant, screening=False):
                tried.append(explanation)
                if explanation.convincing and explanation.residual <= _EXACT:
                    break
        return _best(tried)

    def _finalists(self) -> Iterator[Variant]:
        promising = []
        for variant in variants_of(self.encoder):
            if self.own.shape != self.others.shape and variant.cause != "readout":
                continue
            explanation = self._try(variant, screening=True)
            if explanation and explanation.residual <= _EXACT:
                yield variant
            elif explanation and explanation.residual <= _PROMISING:
                promising.append((explanation.residual, variant))
        promising.sort(key=lambda pair: pair[0])
        yield from (variant for _, variant in promising[:_FINALISTS])

    def _try(self, variant: Variant, *, screening: bool) -> Explanation | None:
        """Screening uses only the two images whose vectors differ most."""
        varied: dict[int, Array] = {}
        distances = np.array(list(map(_distance, self.own, self.others)))
        for row in np.argsort(-distances, kind="stable").tolist():
            if screening and len(varied) == 2:
                break
            if (vector := _try_embed(variant.embed, self.images[row])) is not None:
                varied[row] = vector
        before = distances[list(varied)]
        if max(before, default=0) < _SAME:
            return None
        after = np.array([_distance(vector, self.others[row]) for row, vector in varied.items()])
        explanation = _explanation(variant.cause, variant.wording.replace("{}", self.name), before, after)
        if screening or not explanation.convincing:
            return explanation
        if variant.premise and self._premise_error(variant.premise, varied) > before.sum() / 2:
            return None
        is_exact = explanation.residual <= _NEARLY_EXACT and len(varied) >= _LEAST_IMAGES
        return explanation if is_exact or self._is_specific(varied) else None

    def _premise_error(self, premise: Embed, rows: Iterable[int]) -> float:
        """A variant may assume how the encoder preprocesses. This adds up how wrong that assumption is."""
        assumed = {row: _try_embed(premise, self.images[row]) for row in rows}
        return sum(1.0 if vector is None else _distance(vector, self.own[row]) for row, vector in assumed.items())

    def _is_specific(self, varied: Mapping[int, Array]) -> bool:
        """Whether a variant's vectors, by image, explain what is particular to each image.

        Other weights shift, scale and mix all the vectors alike, which more contrast or another crop can imitate. So
        the part of an image's difference that lies in the span of the other vectors is no evidence of a fault.
        """
        if self.own.shape != self.others.shape:
            return True
        outside = []
        for row, vector in varied.items():
            span = np.vstack([self.own, np.delete(self.others, row, axis=0)]).T
            moves = (np.array([self.others[row], unit(vector)]) - self.own[row]).T
            outside.append(moves - span @ np.linalg.lstsq(span, moves, rcond=None)[0])
        actual, by_variant = np.vstack(outside).T
        if min(actual @ actual, by_variant @ by_variant) / 2 < _SAME:
            return False
        return 1 - _distance(actual, by_variant) >= _LEAST_SPECIFIC_COSINE


def explain_by_stored_readouts(
    name: str, own: Array, readouts: Mapping[str, Array], others: Array
) -> Explanation | None:
    """For a baseline's model, which cannot be run, but whose first few vectors are stored under other readouts too."""
    tried = []
    for readout, vectors in readouts.items():
        before = np.array(list(map(_distance, own[: len(vectors)], others)))
        after = np.array(list(map(_distance, vectors, others)))
        if before.max() >= _SAME:
            tried.append(_explanation("readout", readout_wording(readout).replace("{}", name), before, after))
    return _best(tried)
