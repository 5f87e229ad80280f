"""Does a query find a match first, in the whole gallery?"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from latent_probes.measures.figure import Figure, Reference
from latent_probes.measures.gallery_vectors import Vectors
from latent_probes.measures.whole_gallery import Answers, GalleryMeasure, RecordedSearcher, Searcher, every_photo
from latent_probes.numerics.distances import Array
from latent_probes.numerics.ranks import Retrieved, retrieve
from latent_probes.numerics.whitening import Lesson, residuals
from latent_probes.stimuli.albums import Entry
from latent_probes.stimuli.changes import Change
from latent_probes.stimuli.galleries import Gallery

#: A changed query passes if it is shown to lose less than this share of the clean recall's lead over chance.
ALLOWED_LOSS = 0.1


def _figures(first_rank: Array, average_precision: Array) -> list[Figure]:
    return [
        Figure("recall", "recall@1", first_rank <= 1, nearest_only=True),
        Figure("map", "mAP", average_precision),
        Figure("recall_at_5", "recall@5", first_rank <= 5),
    ]


def _answers(searcher: Searcher, found: Retrieved, change: Change | None = None) -> Answers:
    key = searcher.gallery.key
    controls = searcher.controls(
        key.chance(), lambda pixels: float(retrieve(pixels.queries[change], pixels.photos, key).recall().mean())
    )
    return Answers(_figures(found.rank, found.average_precision), searcher.contests(found), controls, sliced_by=())


class _Search(GalleryMeasure):
    figure_names = ("recall", "map", "recall_at_5")

    def rescore(self, searcher: RecordedSearcher) -> list[Figure]:
        every = list(searcher.places())
        precisions = [np.mean(np.arange(1, len(places) + 1) / places) for places in every]
        return _figures(np.array([places[0] for places in every]), np.array(precisions))


@dataclass(frozen=True)
class Retrieval(_Search):
    """The photos as they are."""

    sliced_by: Sequence[str] = ()

    def answer(self, searcher: Searcher) -> Answers:
        vectors = searcher.vectors
        found = retrieve(vectors.queries[None], vectors.photos, searcher.gallery.key)
        return replace(_answers(searcher, found), sliced_by=self.sliced_by, plain=True)

    def gallery_lesson(self, gallery: Gallery, vectors: Vectors) -> Lesson:
        entries, points = every_photo(gallery, vectors)
        return Lesson(points, shrink=[residuals(points, [entry.label for entry in entries])])


@dataclass(frozen=True)
class ChangedRetrieval(_Search):
    """Changed queries in the clean gallery. Without a `change`, the queries are the user's own changed images."""

    change: Change | None = None

    def terms(self, gallery: Gallery, entry: Entry) -> list[object]:
        if self.change is None:
            return []
        particulars = gallery.particulars(entry)
        word = particulars.word if self.change.name == "word" else None
        return [self.change.name, self.change.level, particulars.seed, word]

    def answer(self, searcher: Searcher) -> Answers:
        gallery, vectors = searcher.gallery, searcher.vectors
        found = retrieve(vectors.queries[self.change], vectors.photos, gallery.key)
        originals = vectors.queries[None] if self.change else vectors.photos[gallery.originals()]
        clean = retrieve(originals, vectors.photos, gallery.key).recall()
        answers = _answers(searcher, found, self.change)
        allowed = ALLOWED_LOSS * max(0.0, float(clean.mean()) - answers.controls["chance"])
        answers.figures[0].reference = Reference("clean_recall", "unchanged", clean, allowed)
        return answers

    def gallery_lesson(self, gallery: Gallery, vectors: Vectors) -> Lesson:
        entries, points = every_photo(gallery, vectors)
        originals = vectors.queries[None] if self.change else vectors.photos[gallery.originals()]
        within_classes = [residuals(points, [entry.label for entry in entries])] if gallery.labelled else []
        return Lesson(points, shrink=[vectors.queries[self.change] - originals, *within_classes])


class OldGallery(_Search):
    """A checkpoint's queries in the gallery that an earlier one indexed."""

    def answer(self, searcher: Searcher) -> Answers:
        gallery = searcher.gallery
        name, oldest = searcher.oldest()
        old, new = searcher.store.of(oldest, gallery), searcher.vectors
        found = retrieve(new.queries[None], old.photos, gallery.key)
        answers = replace(_answers(searcher, found), indexed_by=name)
        if oldest is not searcher.encoder:
            in_own_index = retrieve(new.queries[None], new.photos, gallery.key)
            reindexed = _figures(in_own_index.rank, in_own_index.average_precision)
            for figure, own in zip(answers.figures[:2], reindexed, strict=False):
                figure.reference = Reference(f"reindexed_{figure.name}", "after re-indexing", own.values)
        return answers
