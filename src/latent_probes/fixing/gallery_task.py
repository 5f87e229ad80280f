"""The task of a probe that searches a gallery. An item is a group, with its copies and changed versions."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from latent_probes.encoders.base import Encoder
from latent_probes.errors import DataError, NotApplicableError
from latent_probes.fixing.tasks import FOLDS, Candidate, FigureInfo, FixTask, Item, Scores, Split, folds
from latent_probes.measures.figure import Figure
from latent_probes.measures.gallery_vectors import GalleryVectors, Vectors
from latent_probes.measures.whole_gallery import GalleryMeasure, Searcher
from latent_probes.numerics.ranks import members
from latent_probes.numerics.whitening import Lesson
from latent_probes.probe import Probe
from latent_probes.stimuli.albums import Entry
from latent_probes.stimuli.folders import rank
from latent_probes.stimuli.galleries import MOST_QUERIES, Gallery
from latent_probes.stimuli.rosters import mark

#: The most gallery photos that a map is trained on, and that are searched for each strength that is tried.
MOST_TRAINED, MOST_VALIDATED = 10_000, 2_000
#: A sample takes a class's photos so many at a time, which leaves each of them matches.
_TOGETHER = 5
_CLASS_FOLDS = 3
#: The test splits train on each other's photos, so their errors are correlated. This is Nadeau and Bengio's (2003)
#: variance for five splits that each hold out two fifths, over that of independent items.
_SHARED_TRAINING = (1 / FOLDS + 2 / (FOLDS - 2)) / (2 / FOLDS)


class _KnownVectors(GalleryVectors):
    def __init__(self, vectors: Vectors) -> None:
        super().__init__()
        self._vectors = vectors

    def of(self, encoder: Encoder, gallery: Gallery) -> Vectors:
        return self._vectors


def _places(entries: Sequence[Entry], keep: Callable[[Entry], bool]) -> list[int]:
    return [place for place, entry in enumerate(entries) if keep(entry)]


def _narrowed(gallery: Gallery, queries: Sequence[int], photos: Sequence[int]) -> Gallery:
    return replace(gallery, queries=[gallery.queries[q] for q in queries], photos=[gallery.photos[p] for p in photos])


def _answerable(gallery: Gallery) -> list[int]:
    return [query for query in range(len(gallery.queries)) if all(gallery.key.counts(query))]


def _subset(searcher: Searcher, queries: list[int], photos: list[int]) -> Searcher:
    vectors = searcher.vectors
    some = Vectors(vectors.photos[photos], {change: side[queries] for change, side in vectors.queries.items()})
    return replace(searcher, gallery=_narrowed(searcher.gallery, queries, photos), store=_KnownVectors(some))


def _sample(gallery: Gallery, queries: Sequence[int], photos: list[int], most: int) -> list[int]:
    """At most `most` of the places in `photos`: the queries' originals, then some matches for each, then any."""
    if len(photos) <= most:
        return photos
    originals = {gallery.queries[query].key for query in queries}
    asked, labels = {gallery.key.query_labels[query] for query in queries}, gallery.key.gallery_labels
    met, order = Counter[object](), {}
    for place in sorted(photos, key=lambda place: gallery.digests.of(gallery.photos[place].photo)):
        label = labels[place]
        batch = met[label] // _TOGETHER
        met[label] += 1
        priority = 0 if gallery.photos[place].key in originals else 1 if batch == 0 and label in asked else 2
        order[place] = priority, rank(gallery.seed, f"{label} {batch}")
    return sorted(sorted(order, key=order.__getitem__)[:most])


def with_at_most(searcher: Searcher, most: int) -> Searcher:
    """All the queries, and a sample of the gallery."""
    gallery = searcher.gallery
    queries = list(range(len(gallery.queries)))
    return _subset(searcher, queries, _sample(gallery, queries, list(range(len(gallery.photos))), most))


def _mapped(searcher: Searcher, candidate: Candidate | None) -> Searcher:
    vectors, encoder = searcher.vectors, searcher.encoder
    if candidate:
        queries = {change: candidate.map(side) for change, side in vectors.queries.items()}
        vectors, encoder = Vectors(candidate.map(vectors.photos), queries), candidate.on(encoder)
    return replace(searcher, encoder=encoder, store=_KnownVectors(vectors))


def _sign(figure: Figure) -> int:
    return 1 if figure.direction == "higher" else -1


class GalleryTask(FixTask):
    """A test split holds out two neighbouring folds of five, so that even a class of two photos keeps a match."""

    on_photos = True

    def __init__(self, probe: Probe, searcher: Searcher, fitted: bool, most_searched: int | None = None) -> None:
        """`most_searched` limits the gallery of every split to a sample."""
        assert isinstance(probe.measure, GalleryMeasure)
        self.probe, self._measure, self._whole = probe, probe.measure, _mapped(searcher, None)
        gallery, self._most_searched = searcher.gallery, most_searched
        spare = self._never_asked(searcher) if fitted else None
        self._training = spare or (with_at_most(searcher, MOST_TRAINED) if fitted else _subset(searcher, [], []))
        self._items = self._by_group(gallery)
        items, asking = list(self._items.values()), {self._items[query.group] for query in gallery.queries}
        queries = [item for item in items if item in asking]

        self.train, self.reserved = [item for item in items if item.photos], queries if spare else []
        fifths = folds(items)
        self.test_splits = [Split(fifths[fold] + fifths[(fold + 1) % FOLDS]) for fold in range(FOLDS)]
        self.validation_splits = self.test_splits
        self.whole = Split(items, whole_gallery=True)
        self.query_splits = [Split(some, whole_gallery=True) for some in ([queries] if spare else folds(queries))]
        self.class_splits = self._by_class(gallery)

    def _never_asked(self, searcher: Searcher) -> Searcher | None:
        """The photos of the groups that have no query, each searching the others. None if they are too few."""
        gallery, change = searcher.gallery, self._measure.change
        originals = {photo.key: photo.photo for photo in gallery.photos}
        if any(originals.get(query.key, query.photo) != query.photo for query in gallery.queries):
            return None  # pairs: only the queries show the change
        asking = {query.group for query in gallery.queries}
        places = _sample(gallery, [], _places(gallery.photos, lambda photo: photo.group not in asking), MOST_TRAINED)
        photos, vectors = [gallery.photos[place] for place in places], searcher.vectors.photos[places]
        able = _answerable(replace(gallery, photos=photos, queries=photos))
        if 2 * len(able) < min(len(gallery.photos), MOST_TRAINED):
            return None
        able = sorted(able, key=lambda place: gallery.digests.of(photos[place].photo))[:MOST_QUERIES]
        queries, known = [photos[place] for place in able], Vectors(vectors, {None: vectors[able]})
        if change:
            searcher.store.expect(changed := replace(gallery, photos=queries, queries=queries), change)
            known = Vectors(vectors, searcher.store.of(searcher.encoder, changed).queries)
        return replace(searcher, gallery=replace(gallery, photos=photos, queries=queries), store=_KnownVectors(known))

    def _by_group(self, gallery: Gallery) -> dict[str, Item]:
        """In order of class, then of side, then as the pixels and the seed decide, so that folds are stratified."""
        training = self._training.gallery
        trained = {mark(entry.photo, gallery.digests) for entry in training.photos + training.queries}
        ids, labels, asking = defaultdict(set), dict[str, str](), {query.group for query in gallery.queries}
        for entry in gallery.photos + gallery.queries:
            ids[entry.group].add(mark(entry.photo, gallery.digests))
            labels[entry.group] = min(entry.label, labels.get(entry.group, entry.label))
        order = sorted(ids, key=lambda group: (labels[group], group in asking, rank(gallery.seed, min(ids[group]))))

        def with_copies(marks: set[str]) -> frozenset[str]:
            """A twin or a small trial may have taken another copy of a photo than the gallery kept."""
            return frozenset(marks).union(*(gallery.copies.get(one, ()) for one in marks))

        return {group: Item(with_copies(ids[group]), with_copies(ids[group] & trained)) for group in order}

    def _by_class(self, gallery: Gallery) -> list[Split]:
        """Each split needs two classes to choose between, and leaves at least two to train on."""
        labels = sorted(gallery.labels, key=lambda label: rank(gallery.seed, label))
        if (count := min(_CLASS_FOLDS, len(labels) // 2)) < 2:
            return []
        splits = []
        for classes in (frozenset(labels[start::count]) for start in range(count)):
            groups = {entry.group for entry in gallery.photos + gallery.queries if entry.label in classes}
            splits.append(Split([item for group, item in self._items.items() if group in groups], classes=classes))
        return splits

    def _held_out(self, split: Split, most: int | None) -> Searcher | None:
        """The split's queries and what they search, or None if so few photos cannot ask the probe's question."""
        if split.whole_gallery:
            return with_at_most(self._whole, most) if most else self._whole
        gallery, items = self._whole.gallery, set(split.items)

        def is_held_out(entry: Entry) -> bool:
            return self._items[entry.group] in items and (not split.classes or entry.label in split.classes)

        queries, photos = _places(gallery.queries, is_held_out), _places(gallery.photos, is_held_out)
        photos = _sample(gallery, queries, photos, most or len(photos))
        queries = [queries[place] for place in _answerable(_narrowed(gallery, queries, photos))]
        part = _subset(self._whole, queries, photos)
        try:
            self._measure.check_data(part.gallery)
        except (DataError, NotApplicableError):
            return None
        return part

    def lesson(self, items: Sequence[Item]) -> Lesson:
        gallery, chosen = self._training.gallery, set(items)
        sides = (_places(side, lambda e: self._items[e.group] in chosen) for side in (gallery.queries, gallery.photos))
        part = _subset(self._training, *sides)
        return self._measure.gallery_lesson(part.gallery, part.vectors)

    def validate(self, candidates: Iterable[Candidate], split: Split) -> list[float] | None:
        if (part := self._held_out(split, MOST_VALIDATED)) is None:
            return None
        answers = (self._measure.answer(_mapped(part, candidate)) for candidate in candidates)
        return [fmean(_sign(figure) * figure.over()[0] for figure in one.figures) for one in answers]

    def test(self, candidate: Candidate | None, split: Split) -> Scores | None:
        if (part := self._held_out(split, self._most_searched)) is None:
            return None
        answers = self._measure.answer(part := _mapped(part, candidate))
        units, held_out = (answers.contests or part.contests()).units, set(split.items)
        values = {}
        for item, queries in members([self._items[query.group] for query in part.gallery.queries]).items():
            if item in held_out:
                scored = [figure.over(queries) for figure in answers.figures]
                values[item] = [*scored, (answers.controls.get("chance", 0), scored[0][1])]
        least = _SHARED_TRAINING if split in self.test_splits else 1
        figures = [
            FigureInfo(figure.name, figure.label, _sign(figure), max(units.inflation(figure.nearest_only), least))
            for figure in answers.figures
        ]
        return Scores(figures, values)
