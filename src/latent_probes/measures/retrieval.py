"""Does a query find a match first, in the whole gallery?"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from latent_probes.data.dataset import PhotoRecord
from latent_probes.data.gallery import Gallery
from latent_probes.errors import listed
from latent_probes.measures.figure import Control, Figure
from latent_probes.measures.gallery import Answers, GalleryMeasure, RecordedSearcher, Searcher, every_photo
from latent_probes.measures.gallery_vectors import Vectors
from latent_probes.numerics.distances import Array
from latent_probes.numerics.retrieval import Retrieved, retrieve
from latent_probes.numerics.whitening import Lesson, residuals
from latent_probes.stimuli.changes import Change

#: A changed query passes if it is shown to lose less than this share of the clean recall's lead over chance.
ALLOWED_LOSS = 0.1


def _figures(first_rank: Array, average_precision: Array) -> list[Figure]:
    return [
        Figure("recall", "recall@1", first_rank <= 1, nearest_only=True),
        Figure("map", "mAP", average_precision),
        Figure("recall_at_5", "recall@5", first_rank <= 5),
    ]


def recall_controls(searcher: Searcher, changes: Sequence[Change | None]) -> dict[str, float]:
    """The recall@1 of chance and of raw pixels, averaged over the changes."""
    key = searcher.gallery.key

    def recall_of(pixels: Vectors) -> float:
        return float(np.mean([retrieve(pixels.queries[change], pixels.photos, key).recall() for change in changes]))

    return searcher.controls(key.chance(), recall_of)


def _answers(searcher: Searcher, retrieved: Retrieved, change: Change | None = None) -> Answers:
    figures = _figures(retrieved.rank, retrieved.average_precision)
    return Answers(figures, searcher.triplets(retrieved, change), recall_controls(searcher, [change]), sliced_by=())


def change_conditions(change: Change, gallery: Gallery, record: PhotoRecord) -> list[object]:
    """All that the changed pixels of a photo depend on."""
    context = gallery.query_context(record)
    return [change.name, change.level, context.seed, context.word if change.name == "word" else None]


def short_sides(gallery: Gallery) -> list[int]:
    """Each query's short side, in pixels."""
    return [min(gallery.digests.summary(query.photo).size) for query in gallery.queries]


def unaltered_notes(gallery: Gallery, changes: Sequence[Change]) -> list[str]:
    """A warning if some levels of a change leave small queries as they are, so that they count as clean ones."""
    sides = short_sides(gallery)
    counts = {change.level: sum(not change.alters(side) for side in sides) for change in changes}
    if not any(counts.values()):
        return []
    unaltered = listed([f"{count:,} at {level:g} pixels" for level, count in counts.items() if count])
    return [f"Some of the {len(sides):,} queries are too small for {changes[0].name} to change them: {unaltered}."]


class _RetrievalMeasure(GalleryMeasure):
    figure_names = ("recall", "map", "recall_at_5")

    def rescore(self, searcher: RecordedSearcher) -> list[Figure]:
        ranks = list(searcher.places())
        precisions = [np.mean(np.arange(1, len(of_query) + 1) / of_query) for of_query in ranks]
        return _figures(np.array([of_query[0] for of_query in ranks]), np.array(precisions))


class Retrieval(_RetrievalMeasure):
    """The plain search: the photos as they are."""

    def answer(self, searcher: Searcher) -> Answers:
        return replace(_answers(searcher, searcher.retrieve()), sliced_by=None, plain=True)

    def gallery_lesson(self, gallery: Gallery, vectors: Vectors) -> Lesson:
        records, points = every_photo(gallery, vectors)
        return Lesson(points, shrink=[residuals(points, [record.label for record in records])])


@dataclass(frozen=True)
class ChangedRetrieval(_RetrievalMeasure):
    """Changed queries in the clean gallery. Without a `change`, the queries are the user's own changed images."""

    change: Change | None = None

    @property
    def changes(self) -> Sequence[Change]:
        return [self.change] if self.change else []

    def conditions(self, gallery: Gallery, record: PhotoRecord) -> list[object]:
        return change_conditions(self.change, gallery, record) if self.change else []

    def notes(self, gallery: Gallery) -> list[str]:
        return unaltered_notes(gallery, self.changes)

    def _unchanged_queries(self, gallery: Gallery, vectors: Vectors) -> Array:
        return vectors.queries[None] if self.change else vectors.photos[gallery.originals()]

    def answer(self, searcher: Searcher) -> Answers:
        gallery, vectors = searcher.gallery, searcher.vectors
        answers = _answers(searcher, searcher.retrieve(self.change), self.change)
        clean = retrieve(self._unchanged_queries(gallery, vectors), vectors.photos, gallery.key).recall()
        allowed = ALLOWED_LOSS * max(0.0, float(clean.mean()) - answers.controls["chance"])
        answers.figures[0].control = Control("clean_recall", "unchanged", clean, allowed)
        return answers

    def gallery_lesson(self, gallery: Gallery, vectors: Vectors) -> Lesson:
        records, points = every_photo(gallery, vectors)
        shrink = [vectors.queries[self.change] - self._unchanged_queries(gallery, vectors)]
        if gallery.labelled:
            shrink.append(residuals(points, [record.label for record in records]))
        return Lesson(points, shrink=shrink)


class OldGallery(_RetrievalMeasure):
    """A checkpoint's queries in the gallery that an earlier checkpoint indexed."""

    def answer(self, searcher: Searcher) -> Answers:
        gallery = searcher.gallery
        name, oldest = searcher.oldest()
        old_index = searcher.store.of(oldest, gallery).photos
        retrieved = retrieve(searcher.vectors.queries[None], old_index, gallery.key)
        answers = replace(_answers(searcher, retrieved), indexed_by=name)
        if oldest is not searcher.encoder:
            in_own_index = searcher.retrieve()
            reindexed = _figures(in_own_index.rank, in_own_index.average_precision)
            for figure, own in zip(answers.figures[:2], reindexed, strict=False):
                figure.control = Control(f"reindexed_{figure.name}", "after re-indexing", own.values)
        return answers
