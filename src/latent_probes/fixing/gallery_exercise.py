"""The exercise of a probe that searches a whole gallery. An item is a group, with its copies and changed versions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.views import MappedEncoder
from latent_probes.errors import DataError, NotApplicableError
from latent_probes.fixing.exercise import Exercise, Item, Marked, dealt
from latent_probes.measures.gallery_vectors import GalleryVectors, Vectors
from latent_probes.measures.whole_gallery import Answers, GalleryMeasure, Searcher
from latent_probes.numerics.ranks import members
from latent_probes.numerics.whitening import Lesson, LinearMap
from latent_probes.probe import Probe
from latent_probes.stimuli.albums import Entry
from latent_probes.stimuli.folders import rank
from latent_probes.stimuli.galleries import MOST_QUERIES, Gallery
from latent_probes.stimuli.rosters import mark


class _Held(GalleryVectors):
    """Vectors that are known already."""

    def __init__(self, vectors: Vectors) -> None:
        super().__init__()
        self._vectors = vectors

    def of(self, encoder: Encoder, gallery: Gallery) -> Vectors:
        return self._vectors


def _part(searcher: Searcher, queries: Sequence[int], photos: Sequence[int]) -> Searcher:
    gallery, vectors = searcher.gallery, searcher.vectors
    some = replace(gallery, queries=[gallery.queries[q] for q in queries], photos=[gallery.photos[p] for p in photos])
    held = Vectors(vectors.photos[list(photos)], {key: side[list(queries)] for key, side in vectors.queries.items()})
    return replace(searcher, gallery=some, store=_Held(held))


def _places(entries: Sequence[Entry], groups: Collection[str]) -> list[int]:
    return [place for place, entry in enumerate(entries) if entry.group in groups]


def _mapped(searcher: Searcher, fix: LinearMap | None) -> Searcher:
    vectors, encoder = searcher.vectors, searcher.encoder
    if fix is not None:
        vectors = Vectors(fix(vectors.photos), {key: fix(side) for key, side in vectors.queries.items()})
        encoder = MappedEncoder(encoder, fix, spec=encoder.spec, key="fix")
    return replace(searcher, encoder=encoder, store=_Held(vectors))


class GalleryExercise(Exercise):
    """Where most of the gallery is never a query, that is fitted on. Otherwise the queries are cross-validated."""

    def __init__(self, probe: Probe, searcher: Searcher, fitted: bool) -> None:
        assert isinstance(probe.measure, GalleryMeasure)
        self.probe, self._measure, self._whole = probe, probe.measure, _mapped(searcher, None)
        gallery = searcher.gallery
        self._before = self._measure.answer(self._whole)
        units = (self._before.contests or self._whole.contests()).units
        self.figures = [(figure.name, figure.label) for figure in self._before.figures[:2]]
        self.inflations = [units.inflation(figure.nearest_only) for figure in self._before.figures[:2]]
        self._queries = members([query.group for query in gallery.queries])
        self._groups: dict[Item, str] = {}
        self._rehearsals: dict[tuple[frozenset[Item], frozenset[Item]], Searcher] = {}

        spare = self._among_themselves(searcher) if fitted else None
        self._practice = spare or self._whole
        self.practice = self._items(self._practice.gallery)
        asking = [item for item in (self._items(gallery) if spare else self.practice) if item.asks]
        self.folds = [asking] if spare else dealt(asking)

    def _among_themselves(self, searcher: Searcher) -> Searcher | None:
        """The photos of the groups that ask nothing, each searching the others. None if they are too few."""
        gallery, change = searcher.gallery, self._measure.change
        places = [place for place, photo in enumerate(gallery.photos) if photo.group not in self._queries]
        photos = [gallery.photos[place] for place in places]
        originals = {photo.key: photo.photo for photo in gallery.photos}
        in_pairs = any(originals.get(query.key, query.photo) != query.photo for query in gallery.queries)
        key = replace(gallery, photos=photos, queries=photos).key
        able = [place for place in range(len(photos)) if all(key.counts(place))]
        if in_pairs or 2 * len(able) < len(gallery.photos):
            return None
        asking, vectors = able[:MOST_QUERIES], searcher.vectors.photos[places]
        queries, sides = [photos[place] for place in asking], {None: vectors[asking]}
        if change:
            searcher.store.expect(changed := replace(gallery, photos=queries, queries=queries), change)
            sides = searcher.store.of(searcher.encoder, changed).queries  # type: ignore[assignment]
        spare = replace(gallery, photos=photos, queries=queries)
        return replace(searcher, gallery=spare, store=_Held(Vectors(vectors, sides)))  # type: ignore[arg-type]

    def _items(self, gallery: Gallery) -> list[Item]:
        """By class, and within it in an order that the pixels and the seed decide, so that dealing them is fair."""
        marks, labels, asking = defaultdict(set), dict[str, str](), {query.group for query in gallery.queries}
        for entry in gallery.photos + gallery.queries:
            marks[entry.group].add(mark(entry.photo, gallery.digests))
            labels.setdefault(entry.group, entry.label)
        items = []
        for group in sorted(marks, key=lambda group: (labels[group], rank(gallery.seed, min(marks[group])))):
            items.append(item := Item(frozenset(marks[group]), frozenset(marks[group]), group in asking))
            self._groups[item] = group
        return items

    def _of(self, queries: Sequence[Item], photos: Sequence[Item]) -> Searcher:
        gallery = self._practice.gallery
        asking, searched = ({self._groups[item] for item in items} for items in (queries, photos))
        return _part(self._practice, _places(gallery.queries, asking), _places(gallery.photos, searched))

    def lesson(self, items: Sequence[Item]) -> Lesson:
        part = self._of(items, items)
        return self._measure.gallery_lesson(part.gallery, part.vectors)

    def rehearse(self, fix: LinearMap, asked: Sequence[Item], known: Sequence[Item]) -> float | None:
        if (key := (frozenset(asked), frozenset(known))) not in self._rehearsals:
            part = self._of(asked, [*asked, *known])
            able = [query for query in range(len(part.gallery.queries)) if all(part.gallery.key.counts(query))]
            self._rehearsals = {key: _part(part, able, range(len(part.gallery.photos)))}
        try:
            self._measure.check_data(self._rehearsals[key].gallery)
        except (DataError, NotApplicableError):  # so few photos cannot ask the question
            return None
        return fmean(figure.over()[0] for figure in self._answers(self._rehearsals[key], fix).figures[:2])

    def _answers(self, searcher: Searcher, fix: LinearMap) -> Answers:
        return self._measure.answer(_mapped(searcher, fix))

    def mark(self, fix: LinearMap | None, items: Sequence[Item]) -> list[Marked]:
        answers = self._answers(self._whole, fix) if fix else self._before
        places = [np.asarray(self._queries[self._groups[item]]) for item in items]
        blind = answers.controls.get("chance", 0)
        return [Marked([figure.over(queries) for figure in answers.figures[:2]], blind) for queries in places]
