"""The base class of measures that search a whole gallery, with their input and their output."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from latent_probes.data.dataset import PhotoRecord
from latent_probes.data.gallery import Gallery
from latent_probes.encoders.base import Encoder, Images
from latent_probes.encoders.pixels import StandIn
from latent_probes.errors import DataError, IncomparableError, NotApplicableError, ProbeError
from latent_probes.measures.displays import Curve, Strip, Table
from latent_probes.measures.figure import Figure
from latent_probes.measures.gallery_vectors import GalleryVectors, Vectors
from latent_probes.measures.measure import Measure, Scored
from latent_probes.numerics.distances import Array
from latent_probes.numerics.rates import Clusters
from latent_probes.numerics.retrieval import Ranking, Retrieved, ranks_of_matches, retrieve
from latent_probes.numerics.whitening import Lesson
from latent_probes.stimuli.changes import Change


@dataclass(frozen=True)
class Searcher:
    """One encoder and one gallery, with the vectors of its queries and photos."""

    encoder: Encoder
    gallery: Gallery
    store: GalleryVectors
    #: Returns the name and the encoder of the run's first checkpoint whose vectors are as wide as this one's.
    oldest: Callable[[], tuple[str, Encoder]]

    @property
    def vectors(self) -> Vectors:
        return self.store.of(self.encoder, self.gallery)

    def places(self, change: Change | None = None) -> Iterator[Array]:
        """For each query, after any change to it, the ranks of its right answers, counted from 1."""
        return ranks_of_matches(self.vectors.queries[change], self.vectors.photos, self.gallery.key)

    def retrieve(self, change: Change | None = None) -> Retrieved:
        """Search the clean gallery with the queries, after making a change to them if one is given."""
        return retrieve(self.vectors.queries[change], self.vectors.photos, self.gallery.key)

    def controls(self, chance: float, score: Callable[[Vectors], float]) -> dict[str, float]:
        """The chance level, and the `score` of raw pixels unless the gallery is too large for that."""
        pixels = self.store.of_pixels(self.gallery)
        return {"chance": chance, "pixels": score(pixels)} if pixels else {"chance": chance}

    def triplets(self, retrieved: Retrieved | None = None, change: Change | None = None) -> Triplets:
        """Each query with its nearest match and its nearest non-match. The default is the plain search."""
        gallery, retrieved = self.gallery, retrieved or self.retrieve()
        return Triplets(
            margins=retrieved.margin,
            clusters=gallery.clusters(retrieved.nearest),
            positives=[gallery.photos[index] for index in retrieved.target],
            negatives=[gallery.photos[index] for index in retrieved.rival],
            roles=("nearest match", "nearest of another class") if gallery.labelled else ("original", "nearest other"),
            rankings=retrieved.rankings,
            change=change,
        )


@dataclass(frozen=True)
class RecordedSearcher(Searcher):
    """Stands for a baseline's model on the photos that remain. It has that model's rankings, but no vectors."""

    rankings: Sequence[Ranking]
    #: Those that the measure returned as `Answers.rankings`.
    changed_rankings: Mapping[Change, Sequence[Ranking]] = field(default_factory=dict)

    @property
    def vectors(self) -> Vectors:
        raise IncomparableError("A baseline holds no vectors.")

    def places(self, change: Change | None = None) -> Iterator[Array]:
        if change and change not in self.changed_rankings:
            raise IncomparableError("The baseline holds no rankings under that change.")
        rankings = self.changed_rankings[change] if change else self.rankings
        return (ranking.places(len(self.gallery.key.right(query))) for query, ranking in enumerate(rankings))


@dataclass(frozen=True)
class Triplets:
    """For each query, its nearest right answer and its nearest wrong one. The report shows the worst of them."""

    #: Positive where the right answer is nearer. NaN for a query that lacks one of the two.
    margins: Array
    #: Which queries are correlated, for the intervals.
    clusters: Clusters
    #: Photos or captions, and the report's headings for the two.
    positives: Sequence[PhotoRecord | str]
    negatives: Sequence[PhotoRecord | str]
    roles: tuple[str, str]
    #: A baseline stores these, to be scored again if photos are lost. The default is those of the plain search.
    rankings: Sequence[Ranking] = ()
    #: What was done to the queries, so that they are shown as the encoder saw them.
    change: Change | None = None


@dataclass(frozen=True)
class Answers:
    """Each figure has one value for each of the gallery's queries. The first is the score.

    Figures are gated and ranked. Tables, curves and strips are only shown.
    """

    figures: Sequence[Figure]
    #: The default is those of the plain search.
    triplets: Triplets | None = None
    #: The score of guessing, under "chance", and of raw pixels.
    controls: dict[str, float] = field(default_factory=dict)
    #: Numbers that describe the measurement, such as the k of nearest neighbours. They are never gated.
    facts: dict[str, float] = field(default_factory=dict)
    #: Words that follow the score in the report, such as "over 5 levels".
    detail: str = ""
    #: The columns by whose values the score is broken down. The default is those of `--probe-by`.
    sliced_by: Sequence[str] | None = None
    #: The encoder that embedded the gallery, for a probe that searches one checkpoint's index with another.
    indexed_by: str | None = None
    #: Whether this is the plain search, with nothing changed. Reports lead with it.
    plain: bool = False
    tables: Sequence[Table] = ()
    curves: Sequence[Curve] = ()
    strips: Sequence[Strip] = ()
    #: For a measure that searches under several changes, each search's rankings. A baseline stores them too.
    rankings: Mapping[Change, Sequence[Ranking]] = field(default_factory=dict)


def every_photo(gallery: Gallery, vectors: Vectors) -> tuple[list[PhotoRecord], Array]:
    """The gallery's photos, followed by the queries that are not among them, and the vectors of both."""
    in_gallery = {record.photo for record in gallery.photos}
    outside = [row for row, query in enumerate(gallery.queries) if query.photo not in in_gallery]
    if not outside:  # a large gallery's vectors are not copied
        return gallery.photos, vectors.photos
    records = gallery.photos + [gallery.queries[row] for row in outside]
    return records, np.concatenate([vectors.photos, vectors.queries[None][outside]])


class GalleryMeasure(Measure):
    """The base class of a measure that searches the whole gallery. Implement `answer`."""

    #: If set, `searcher.gallery` has a seeded sample of at most so many of the queries, and all the photos.
    max_queries: int | None = None

    @property
    def changes(self) -> Sequence[Change]:
        """The changes that it makes to queries. `searcher.vectors.queries` then has the vectors under each."""
        return ()

    def check(self, encoder: Encoder) -> None:
        if isinstance(encoder, StandIn):
            raise NotApplicableError("it fits a new codebook to each set of images, so it cannot index a gallery")

    def check_data(self, gallery: Gallery) -> None:
        """Raise `DataError` if the photos cannot answer this question, before any model is loaded."""
        if not gallery.queries:
            raise DataError(
                "No photo can be a query: each needs a match and a photo of another class to choose between, "
                "outside its own group. Add photos, or check the labels, groups and splits."
            )

    def notes(self, gallery: Gallery) -> list[str]:
        """Warnings for the user about how well their photos suit this measure."""
        return []

    def conditions(self, gallery: Gallery, record: PhotoRecord) -> list[object]:
        """What a photo's answer depends on, beside pixels and labels. A baseline in which it differs is refused."""
        return []

    def gallery_lesson(self, gallery: Gallery, vectors: Vectors) -> Lesson:
        """What `fix` may fit on, from part of a gallery. A measure that has this can be fixed."""
        raise NotImplementedError

    @property
    def can_be_fixed(self) -> bool:
        return type(self).gallery_lesson is not GalleryMeasure.gallery_lesson

    @abstractmethod
    def answer(self, searcher: Searcher) -> Answers:
        """Search with one encoder, and return figures that each have a value for every query."""

    def rescore(self, searcher: RecordedSearcher) -> Sequence[Figure]:
        """The baseline's figures on the photos that remain. This default serves a measure that reads only `places`."""
        return self.answer(searcher).figures

    def score(self, encoder: Encoder, trial: Any, images: Images) -> Scored:
        raise ProbeError(f"{type(self).__name__} searches a whole gallery. Give its probe trial=FromGallery().")
