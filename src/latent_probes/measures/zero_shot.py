"""Through the text tower: does a photo choose its own label's caption, and does a caption find its photos?"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latent_probes.data.dataset import PhotoRecord
from latent_probes.data.gallery import Gallery
from latent_probes.encoders.checks import require_finite
from latent_probes.measures.figure import Figure
from latent_probes.measures.gallery import Answers, GalleryMeasure, RecordedSearcher, Searcher, Triplets
from latent_probes.numerics.distances import Array, unit
from latent_probes.numerics.rates import Clusters, group_numbers
from latent_probes.numerics.retrieval import AnswerKey, Ranking, indices_by_key, retrieve


def is_code(label: str) -> bool:
    """Such as 3, n02084071, class_3 or tensor(3): it has a digit, and no word that could name a thing."""
    words = set(re.findall(r"[^\W\d_]{3,}", label.lower())) - {"class", "label", "category", "item", "tensor"}
    return any(map(str.isdigit, label)) and not words


def class_weights(labels: Sequence[str]) -> Array:
    """A weight for each photo, under which every class counts alike."""
    sizes = Counter(labels)
    return np.array([1 / sizes[label] for label in labels])


@dataclass(frozen=True)
class CaptionMeasure(GalleryMeasure):
    """Makes a caption of each label."""

    #: With `{}` where the label goes.
    prompt: str

    def caption(self, label: str) -> str:
        return self.prompt.replace("{}", label.replace("_", " "))


@dataclass(frozen=True)
class TextToImage(CaptionMeasure):
    """Each label's caption ranks the query photos. A photo's value is the precision at its rank, so the mean is mAP."""

    figure_names = ("map",)

    def answer(self, searcher: Searcher) -> Answers:
        own = [self.caption(query.label) for query in searcher.gallery.queries]
        classes, precisions = indices_by_key(own), np.empty(len(own))
        texts = searcher.encoder.embed_text(list(classes))
        require_finite(searcher.encoder.spec, texts)
        for right, cosines in zip(classes.values(), texts @ searcher.vectors.queries[None].T, strict=True):
            at_least_as_near = cosines >= cosines[right, None]
            precisions[right] = at_least_as_near[:, right].sum(axis=1) / at_least_as_near.sum(axis=1)
        return Answers([Figure("map", "mAP", precisions, class_weights(own))], controls={"chance": 1 / len(classes)})


def _recalls(ranks: Array) -> list[Figure]:
    return [Figure("recall", "recall@1", ranks <= 1), Figure("recall_at_5", "recall@5", ranks <= 5)]


@dataclass(frozen=True)
class ZeroShot(CaptionMeasure):
    figure_names = ("recall", "recall_at_5")

    def notes(self, gallery: Gallery) -> list[str]:
        codes = [label for label in gallery.labels if is_code(label)]
        if not codes:
            return []
        return [
            f"photos.zero_shot: {len(codes):,} of {len(gallery.labels):,} labels are numbers or codes, as in the "
            f"caption “{self.caption(codes[0])}” Unless the photos show those numbers, the score says nothing about "
            "the model. Use the classes' names as the labels, as with --probe-column label=HEADING."
        ]

    def conditions(self, gallery: Gallery, record: PhotoRecord) -> list[object]:
        return [self.caption(record.label)]

    def rescore(self, searcher: RecordedSearcher) -> list[Figure]:
        return _recalls(np.array([ranking.places(1)[0] for ranking in searcher.rankings]))

    def answer(self, searcher: Searcher) -> Answers:
        gallery, encoder = searcher.gallery, searcher.encoder
        captions = sorted({self.caption(label) for label in gallery.labels})
        texts = encoder.embed_text(captions)
        require_finite(encoder.spec, texts)
        own = [self.caption(query.label) for query in gallery.queries]
        key = AnswerKey(own, captions, gallery.key.query_groups, [None] * len(captions))
        retrieved = retrieve(searcher.vectors.queries[None], unit(texts), key)
        no_photos = np.zeros(0, dtype=int)  # the answers are captions, which a lost photo does not take away
        commonest = max(np.unique(own, return_counts=True)[1]) / len(own)
        return Answers(
            _recalls(retrieved.rank),
            Triplets(
                margins=retrieved.margin,
                clusters=Clusters(group_numbers(gallery.key.query_groups)),
                positives=own,
                negatives=[captions[index] for index in retrieved.rival],
                roles=("its caption", "nearest other caption"),
                rankings=[Ranking(no_photos, no_photos, np.array([rank - 1])) for rank in retrieved.rank],
            ),
            controls={"chance": float(commonest)},  # what always choosing one caption scores
            sliced_by=(),
        )
