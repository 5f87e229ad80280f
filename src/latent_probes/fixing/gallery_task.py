"""The `FixTask` of a retrieval probe. An item is a group of photos, with their copies and changed versions."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from latent_probes.data.dataset import PhotoRecord, shuffle_key
from latent_probes.data.gallery import MAX_QUERIES, Gallery
from latent_probes.data.manifest import photo_id
from latent_probes.encoders.base import Encoder
from latent_probes.errors import DataError, NotApplicableError
from latent_probes.fixing.tasks import FOLDS, Candidate, FigureInfo, FixTask, Item, Scores, Split, folds
from latent_probes.measures.figure import Figure
from latent_probes.measures.gallery import GalleryMeasure, Searcher
from latent_probes.measures.gallery_vectors import GalleryVectors, Vectors
from latent_probes.numerics.retrieval import indices_by_key
from latent_probes.numerics.whitening import Lesson
from latent_probes.probe import Probe

MAX_TRAINING_PHOTOS = 10_000
#: The size of the gallery that is searched for each strength that is tried.
MAX_VALIDATION_PHOTOS = 2_000
#: A sample takes a class's photos in batches of this size, so that each has matches in the sample.
_PHOTOS_PER_BATCH = 5
_CLASS_FOLDS = 3
#: The test splits train on each other's photos, so their errors are correlated. This is Nadeau and Bengio's (2003)
#: variance for five splits that each hold out two fifths, over that of independent items.
_SHARED_TRAINING_INFLATION = (1 / FOLDS + 2 / (FOLDS - 2)) / (2 / FOLDS)


class _FixedVectors(GalleryVectors):
    def __init__(self, vectors: Vectors) -> None:
        super().__init__()
        self._vectors = vectors

    def of(self, encoder: Encoder, gallery: Gallery) -> Vectors:
        return self._vectors


def _narrowed(gallery: Gallery, queries: Sequence[int], photos: Sequence[int]) -> Gallery:
    return replace(gallery, queries=[gallery.queries[q] for q in queries], photos=[gallery.photos[p] for p in photos])


def _answerable(gallery: Gallery) -> list[int]:
    """The indices of the queries that have both a match and a non-match in the gallery."""
    return [query for query in range(len(gallery.queries)) if all(gallery.key.counts(query))]


def _subset(searcher: Searcher, queries: list[int], photos: list[int]) -> Searcher:
    """The searcher cut down to the queries and gallery photos with these indices."""
    vectors = searcher.vectors
    some = Vectors(vectors.photos[photos], {change: side[queries] for change, side in vectors.queries.items()})
    return replace(searcher, gallery=_narrowed(searcher.gallery, queries, photos), store=_FixedVectors(some))


def _sample_gallery(gallery: Gallery, queries: Sequence[int], photos: list[int], limit: int) -> list[int]:
    """At most `limit` of the indices in `photos`: first the queries' originals, then matches for each, then any."""
    if len(photos) <= limit:
        return photos
    originals = {gallery.queries[query].key for query in queries}
    query_labels = {gallery.key.query_labels[query] for query in queries}
    seen, order = Counter[object](), {}
    for index in sorted(photos, key=lambda index: gallery.digests.of(gallery.photos[index].photo)):
        label = gallery.key.gallery_labels[index]
        batch = seen[label] // _PHOTOS_PER_BATCH
        seen[label] += 1
        if gallery.photos[index].key in originals:
            priority = 0
        elif batch == 0 and label in query_labels:
            priority = 1
        else:
            priority = 2
        order[index] = priority, shuffle_key(gallery.seed, f"{label} {batch}")
    return sorted(sorted(order, key=order.__getitem__)[:limit])


def with_sampled_gallery(searcher: Searcher, limit: int) -> Searcher:
    """The searcher with all its queries and at most `limit` gallery photos."""
    gallery = searcher.gallery
    queries = list(range(len(gallery.queries)))
    return _subset(searcher, queries, _sample_gallery(gallery, queries, list(range(len(gallery.photos))), limit))


def _mapped(searcher: Searcher, candidate: Candidate | None) -> Searcher:
    """The searcher with the candidate's map, if any, applied to its vectors and its encoder."""
    vectors, encoder = searcher.vectors, searcher.encoder
    if candidate:
        queries = {change: candidate.map(side) for change, side in vectors.queries.items()}
        vectors, encoder = Vectors(candidate.map(vectors.photos), queries), candidate.applied_to(encoder)
    return replace(searcher, encoder=encoder, store=_FixedVectors(vectors))


def _sign(figure: Figure) -> int:
    return 1 if figure.direction == "higher" else -1


class GalleryTask(FixTask):
    """A test split holds out two neighbouring folds of five, so that even a class of two photos keeps a match."""

    on_photos = True

    def __init__(self, probe: Probe, searcher: Searcher, fitted: bool, max_gallery: int | None = None) -> None:
        """`fitted` is false if only the map's cost is measured. `max_gallery` limits every split's gallery."""
        assert isinstance(probe.measure, GalleryMeasure)
        self.probe, self._measure, self._full_searcher = probe, probe.measure, _mapped(searcher, None)
        gallery, self._max_gallery = searcher.gallery, max_gallery
        separate = self._training_set_without_queries(searcher) if fitted else None
        if fitted:
            self._training = separate or with_sampled_gallery(searcher, MAX_TRAINING_PHOTOS)
        else:
            self._training = _subset(searcher, [], [])
        self._items = self._by_group(gallery)
        items, with_queries = list(self._items.values()), {self._items[query.group] for query in gallery.queries}
        queries = [item for item in items if item in with_queries]

        self.train = [item for item in items if item.photos]
        self.reserved = queries if separate else []
        fifths = folds(items)
        self.test_splits = [Split(fifths[fold] + fifths[(fold + 1) % FOLDS]) for fold in range(FOLDS)]
        self.validation_splits = self.test_splits
        self.full_split = Split(items, whole_gallery=True)
        self.query_splits = [Split(some, whole_gallery=True) for some in ([queries] if separate else folds(queries))]
        self.class_splits = self._by_class(gallery)

    def _training_set_without_queries(self, searcher: Searcher) -> Searcher | None:
        """A training set from the groups with no query, each photo searching the others. None if they are too few."""
        gallery = searcher.gallery
        originals = {photo.key: photo.photo for photo in gallery.photos}
        if any(originals.get(query.key, query.photo) != query.photo for query in gallery.queries):
            return None  # with before/after pairs, only the queries show the change to fit on
        with_queries = {query.group for query in gallery.queries}
        others = [index for index, photo in enumerate(gallery.photos) if photo.group not in with_queries]
        indices = _sample_gallery(gallery, [], others, MAX_TRAINING_PHOTOS)
        photos, vectors = [gallery.photos[index] for index in indices], searcher.vectors.photos[indices]
        answerable = _answerable(replace(gallery, photos=photos, queries=photos))
        if 2 * len(answerable) < min(len(gallery.photos), MAX_TRAINING_PHOTOS):
            return None
        answerable = sorted(answerable, key=lambda index: gallery.digests.of(photos[index].photo))[:MAX_QUERIES]
        queries, query_vectors = [photos[index] for index in answerable], Vectors(vectors, {None: vectors[answerable]})
        if self._measure.changes:
            changed = replace(gallery, photos=queries, queries=queries)
            for change in self._measure.changes:
                searcher.store.expect(changed, change)
            query_vectors = Vectors(vectors, searcher.store.of(searcher.encoder, changed).queries)
        return replace(
            searcher, gallery=replace(gallery, photos=photos, queries=queries), store=_FixedVectors(query_vectors)
        )

    def _by_group(self, gallery: Gallery) -> dict[str, Item]:
        """Each group's item, sorted by class, by having a query and then at random, so that folds are stratified."""
        training = self._training.gallery
        trained = {photo_id(record.photo, gallery.digests) for record in training.photos + training.queries}
        ids, labels, with_queries = defaultdict(set), dict[str, str](), {query.group for query in gallery.queries}
        for record in gallery.photos + gallery.queries:
            ids[record.group].add(photo_id(record.photo, gallery.digests))
            labels[record.group] = min(record.label, labels.get(record.group, record.label))
        order = sorted(
            ids, key=lambda group: (labels[group], group in with_queries, shuffle_key(gallery.seed, min(ids[group])))
        )

        def with_copies(photo_ids: set[str]) -> frozenset[str]:
            """Add the ids of their copies, since another probe's trial may use a copy that the gallery dropped."""
            return frozenset(photo_ids).union(*(gallery.copies.get(photo, ()) for photo in photo_ids))

        return {group: Item(with_copies(ids[group]), with_copies(ids[group] & trained)) for group in order}

    def _by_class(self, gallery: Gallery) -> list[Split]:
        """Splits that hold out whole classes. Each needs two classes to search among, and two more to train on."""
        labels = sorted(gallery.labels, key=lambda label: shuffle_key(gallery.seed, label))
        if (count := min(_CLASS_FOLDS, len(labels) // 2)) < 2:
            return []
        splits = []
        for classes in (frozenset(labels[start::count]) for start in range(count)):
            groups = {record.group for record in gallery.photos + gallery.queries if record.label in classes}
            splits.append(Split([item for group, item in self._items.items() if group in groups], classes=classes))
        return splits

    def _indices(self, records: Sequence[PhotoRecord], split: Split) -> list[int]:
        """The indices of the records that belong to the split."""
        items = set(split.items)
        return [
            index
            for index, record in enumerate(records)
            if self._items[record.group] in items and (not split.classes or record.label in split.classes)
        ]

    def _held_out(self, split: Split, limit: int | None) -> Searcher | None:
        """The split's queries and the gallery that they search, or None if the measure cannot score so few photos."""
        if split.whole_gallery:
            return with_sampled_gallery(self._full_searcher, limit) if limit else self._full_searcher
        gallery = self._full_searcher.gallery
        queries, photos = (self._indices(side, split) for side in (gallery.queries, gallery.photos))
        photos = _sample_gallery(gallery, queries, photos, limit or len(photos))
        queries = [queries[index] for index in _answerable(_narrowed(gallery, queries, photos))]
        part = _subset(self._full_searcher, queries, photos)
        try:
            self._measure.check_data(part.gallery)
        except (DataError, NotApplicableError):
            return None
        return part

    def lesson(self, items: Sequence[Item]) -> Lesson:
        gallery = self._training.gallery
        queries, photos = (self._indices(side, Split(list(items))) for side in (gallery.queries, gallery.photos))
        part = _subset(self._training, queries, photos)
        return self._measure.gallery_lesson(part.gallery, part.vectors)

    def validate(self, candidates: Iterable[Candidate], split: Split) -> list[float] | None:
        if (part := self._held_out(split, MAX_VALIDATION_PHOTOS)) is None:
            return None
        answers = (self._measure.answer(_mapped(part, candidate)) for candidate in candidates)
        return [fmean(_sign(figure) * figure.over()[0] for figure in one.figures) for one in answers]

    def test(self, candidate: Candidate | None, split: Split) -> Scores | None:
        if (part := self._held_out(split, self._max_gallery)) is None:
            return None
        part = _mapped(part, candidate)
        answers = self._measure.answer(part)
        clusters, held_out = (answers.triplets or part.triplets()).clusters, set(split.items)
        values = {}
        for item, queries in indices_by_key([self._items[query.group] for query in part.gallery.queries]).items():
            if item in held_out:
                scored = [figure.over(queries) for figure in answers.figures]
                values[item] = [*scored, (answers.controls.get("chance", 0), scored[0][1])]
        min_inflation = _SHARED_TRAINING_INFLATION if split in self.test_splits else 1
        figures = [
            FigureInfo(
                figure.name, figure.label, _sign(figure), max(clusters.inflation(figure.nearest_only), min_inflation)
            )
            for figure in answers.figures
        ]
        return Scores(figures, values)
