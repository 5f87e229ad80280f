"""What the measures of a whole gallery are given, and what they give back."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from latent_probes.encoders.base import Encoder, Images
from latent_probes.encoders.stand_in import StandIn
from latent_probes.errors import DataError, IncomparableError, NotApplicableError, ProbeError
from latent_probes.measures.figure import Figure
from latent_probes.measures.gallery_vectors import GalleryVectors, Vectors
from latent_probes.measures.measure import Measure, Scored
from latent_probes.numerics.distances import Array
from latent_probes.numerics.rankings import Ranking
from latent_probes.numerics.ranks import Retrieved, places_of_right, retrieve
from latent_probes.numerics.rates import Units
from latent_probes.numerics.whitening import Lesson
from latent_probes.stimuli.albums import Entry
from latent_probes.stimuli.changes import Change
from latent_probes.stimuli.galleries import Gallery


@dataclass(frozen=True)
class Searcher:
    """One encoder and one gallery, with the vectors of its queries and photos."""

    encoder: Encoder
    gallery: Gallery
    store: GalleryVectors
    #: Gives the name and the encoder of the run's first checkpoint of this one's width.
    oldest: Callable[[], tuple[str, Encoder]]

    @property
    def vectors(self) -> Vectors:
        return self.store.of(self.encoder, self.gallery)

    def places(self) -> Iterator[Array]:
        """For each query, the ranks of its right answers, counted from 1."""
        return places_of_right(self.vectors.queries[None], self.vectors.photos, self.gallery.key)

    def controls(self, chance: float, score: Callable[[Vectors], float]) -> dict[str, float]:
        pixels = self.store.of_pixels(self.gallery)
        return {"chance": chance, "pixels": score(pixels)} if pixels else {"chance": chance}

    def contests(self, found: Retrieved | None = None) -> Contests:
        """Each query's nearest match against its nearest other photo, in this search or else in the plain one."""
        gallery = self.gallery
        found = found or retrieve(self.vectors.queries[None], self.vectors.photos, gallery.key)
        return Contests(
            margins=found.margin,
            units=gallery.units(found.nearest),
            targets=[gallery.photos[index] for index in found.target],
            rivals=[gallery.photos[index] for index in found.rival],
            roles=("nearest match", "nearest of another class") if gallery.labelled else ("original", "nearest other"),
            rankings=found.rankings,
        )


@dataclass(frozen=True)
class RecordedSearcher(Searcher):
    """The baseline's model on the photos that remain of its gallery. It has that model's rankings, but no vectors."""

    rankings: Sequence[Ranking]

    @property
    def vectors(self) -> Vectors:
        raise IncomparableError("A baseline holds no vectors.")

    def places(self) -> Iterator[Array]:
        return (ranking.places(len(self.gallery.key.right(query))) for query, ranking in enumerate(self.rankings))


@dataclass(frozen=True)
class Contests:
    """For each query, its right answer against the best wrong one. They show the worst misses."""

    #: NaN for a query that has no such contest.
    margins: Array
    units: Units
    #: As photos or as words, and what reports call the two.
    targets: Sequence[Entry | str]
    rivals: Sequence[Entry | str]
    roles: tuple[str, str]
    #: What a baseline stores, to be scored again if photos are lost. Without them, those of the plain search.
    rankings: Sequence[Ranking] = ()


@dataclass(frozen=True)
class Answers:
    """Each figure has one value for each of the gallery's queries. The first is the score."""

    figures: Sequence[Figure]
    #: Without them, those of the plain search.
    contests: Contests | None = None
    #: The score of guessing, under "chance", and of raw pixels.
    controls: dict[str, float] = field(default_factory=dict)
    #: Numbers that describe the measuring and are not judged, and the same as the end of a sentence.
    facts: dict[str, float] = field(default_factory=dict)
    detail: str = ""
    #: The columns for whose values the score is also given. Without them, those of `--probe-by`.
    sliced_by: Sequence[str] | None = None
    #: The column whose vectors the gallery held, for a probe that sets two checkpoints against each other.
    indexed_by: str | None = None
    #: Whether this is the search itself, with nothing changed. Reports lead with it.
    plain: bool = False


def every_photo(gallery: Gallery, vectors: Vectors) -> tuple[list[Entry], Array]:
    """The gallery's photos, and the queries that are not among them, with their vectors."""
    searched = {entry.photo for entry in gallery.photos}
    others = [place for place, query in enumerate(gallery.queries) if query.photo not in searched]
    entries = gallery.photos + [gallery.queries[place] for place in others]
    return entries, np.concatenate([vectors.photos, vectors.queries[None][others]])


class GalleryMeasure(Measure):
    """The base class of a measure that searches the whole gallery. Implement `answer`."""

    #: What is done to each query first.
    change: Change | None = None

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

    def terms(self, gallery: Gallery, entry: Entry) -> list[object]:
        """Anything else about a photo that the answers depend on. A baseline in which it differs is refused."""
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
