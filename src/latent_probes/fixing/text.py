"""Keeping search by text. A fix is fitted on images, so text is centred on its own mean, and the result is measured."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.fix_file import TextOutcome
from latent_probes.errors import NotApplicableError, ProbeError
from latent_probes.fixing.result import Line
from latent_probes.measures.whole_gallery import Searcher
from latent_probes.measures.zero_shot import TextToImage, ZeroShot, class_weights, is_code
from latent_probes.numerics.distances import Array, unit
from latent_probes.numerics.rates import Units, group_numbers, pooled
from latent_probes.probe import FromGallery, Probe

_TEXT_TO_IMAGE = "photos.text_to_image"
#: Search by text is lost if its mAP falls significantly, or by this much where the photos are too few to tell.
_MATERIAL_LOSS = 0.05
#: Captions that mean nothing still fit one class by luck, on average, and rarely more than so many.
_LUCKY_CLASSES = 3


def has_text_tower(encoder: Encoder) -> bool:
    try:
        encoder.embed_text(["a photo"])
    except ProbeError:
        return False
    return True


def text_probes(prompt: str) -> list[Probe]:
    return [
        Probe(_TEXT_TO_IMAGE, trial=FromGallery(), measure=TextToImage(prompt)),
        Probe("photos.zero_shot", trial=FromGallery(), measure=ZeroShot(prompt)),
    ]


@dataclass(frozen=True)
class Captions:
    """The unit vector of each label's caption."""

    labels: list[str]
    vectors: Array

    @classmethod
    def of(cls, searcher: Searcher, prompt: str) -> Captions:
        """Raises `NotApplicableError` unless the labels are words by which the plain model finds their photos."""
        gallery, zero_shot = searcher.gallery, ZeroShot(prompt)
        if 2 * sum(map(is_code, gallery.labels)) > len(gallery.labels):
            raise NotApplicableError("your labels are numbers or codes")
        labels = [query.label for query in gallery.queries]
        hits, weights = zero_shot.answer(searcher).figures[0].values, class_weights(labels)
        balanced = pooled(hits * weights, Units(group_numbers(gallery.key.query_groups)), weights)
        chance = 1 / len(set(labels))
        if balanced.interval()[0] <= min(_LUCKY_CLASSES * chance, (1 + chance) / 2):
            raise NotApplicableError("the model's text tower cannot tell your photos by their labels")
        texts = searcher.encoder.embed_text([zero_shot.caption(label) for label in gallery.labels])
        return cls(gallery.labels, unit(texts))

    def mean(self, without: Collection[str] = ()) -> Array:
        kept = [label not in without for label in self.labels]
        return np.asarray(self.vectors[kept if any(kept) else slice(None)].mean(axis=0), np.float32)


def text_outcome(ledger: Sequence[Line]) -> TextOutcome:
    """Text-to-image search decides. A loss on zero-shot is a cost like any other."""
    if (line := next((line for line in ledger if line.probe == _TEXT_TO_IMAGE), None)) is None:
        return "unmeasured"
    return "lost" if line.outcome == "loss" or line.after < line.before - _MATERIAL_LOSS else "kept"
