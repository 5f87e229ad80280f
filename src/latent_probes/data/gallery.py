"""The gallery that is searched and its seeded sample of queries: sampled afresh, or restored from a manifest."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from latent_probes.data.copies import CopyFinder, Identify, UnionFind
from latent_probes.data.dataset import PhotoDataset, PhotoRecord, shuffle_key, shuffled
from latent_probes.data.digests import Digests
from latent_probes.data.manifest import Manifest, locate_records, photo_id, unchanged
from latent_probes.data.sampling import (
    CopyAndKept,
    DistinctPhotos,
    fill_gallery,
    leaked_copies,
    merged_groups,
    whole_classes,
    with_merged_groups,
)
from latent_probes.data.splits import queries_and_gallery, split_kind
from latent_probes.errors import DataError, NotApplicableError, listed
from latent_probes.numerics.neighbours import Confounder
from latent_probes.numerics.rates import Clusters
from latent_probes.numerics.retrieval import AnswerKey
from latent_probes.stimuli.changes import QueryContext, as_word

MAX_QUERIES = 1000


@dataclass(frozen=True, eq=False)
class Gallery:
    """No two photos are copies of each other, nor are two queries. Every query has a right and a wrong answer."""

    photos: list[PhotoRecord]
    queries: list[PhotoRecord]
    digests: Digests
    #: Without labels, a query's only right answer is its original: the gallery photo with the same `key`.
    labelled: bool
    seed: int
    notes: list[str]
    manifest: Manifest
    #: Rebuilds an earlier run's gallery from the same source, less any photos that have been lost since.
    restore: Callable[[Manifest], Gallery]
    #: For a sample, the number of photos that it was drawn from.
    sampled_from: int | None = None
    #: The photo ids of the copies of each photo or query that has some.
    copies: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: How many photos in the gallery's split are copies of queries.
    leaked: int = 0
    #: As in `PhotoDataset`. `PhotoRecord.value` gives a photo's cell in any of these columns.
    spare_headings: Sequence[str] = ()
    sliced_by: Sequence[str] = ()

    @cached_property
    def key(self) -> AnswerKey:
        """Which gallery photos are right answers for which queries."""

        def answers(records: list[PhotoRecord]) -> list[str]:
            return [record.label if self.labelled else record.key for record in records]

        return AnswerKey(
            answers(self.queries),
            answers(self.photos),
            [query.group for query in self.queries],
            [photo.group for photo in self.photos],
            own_group_counts=not self.labelled,
        )

    @cached_property
    def labels(self) -> list[str]:
        return sorted({record.label for record in self.queries + self.photos}.union(self.manifest.lost_labels))

    def first_queries(self, count: int, among: Collection[str] = ()) -> Gallery:
        """The same photos with a seeded sample of the queries, taken from the photo ids `among` if any of them remain.

        Pixels decide the sample, so the files' names and order do not, and a smaller sample is part of a larger one.
        """
        queries = [query for query in self.queries if photo_id(query.photo, self.digests) in among] or self.queries
        if len(queries) == len(self.queries) <= count:
            return self
        in_order = sorted(queries, key=lambda query: shuffle_key(self.seed, self.digests.of(query.photo)))
        return replace(self, queries=in_order[:count])

    def query_context(self, query: PhotoRecord) -> QueryContext:
        """What a change needs for one query: a seed for its noise, and another class's name to write on it."""
        seed = int.from_bytes(shuffle_key(self.seed, self.digests.of(query.photo))[:4])
        if len(self.labels) < 2:
            return QueryContext(seed)
        offset = 1 + seed % (len(self.labels) - 1)
        other_label = self.labels[(bisect_left(self.labels, query.label) + offset) % len(self.labels)]
        return QueryContext(seed, as_word(other_label))

    def clusters(self, nearest: Iterable[int]) -> Clusters:
        """Group the queries into independent units, given the gallery index of each one's top result, or -1."""
        query_indices = {query.key: index for index, query in enumerate(self.queries)}
        nearest_queries = [query_indices.get(self.photos[index].key) if index >= 0 else None for index in nearest]
        return Clusters.of(self.key.query_groups, nearest_queries, min(1, len(self.queries) / len(self.photos)))

    def originals(self) -> list[int]:
        """For pairs, the gallery index of each query's image before the change."""
        indices = {photo.key: index for index, photo in enumerate(self.photos)}
        return [indices[query.key] for query in self.queries]

    def confounder(self, column: str) -> Confounder:
        """A column as a rival to the label. Raises `NotApplicableError` if one of the two determines the other."""
        if not self.labelled:
            raise DataError(f"--probe-by {column} needs labels. Add a column headed label.")
        query_values = [query.value(column) for query in self.queries]
        photo_values = [photo.value(column) for photo in self.photos]
        if len({*query_values, *photo_values}) < 2:
            raise DataError(f"--probe-by {column} has nothing to compare: every photo has the same {column}.")
        confounder = Confounder(self.key, query_values, photo_values)
        candidates = confounder.candidates()
        if not candidates[:, 0].any():
            raise NotApplicableError(
                f"the label determines {column}: no query has a photo of its label and another {column} to find"
            )
        if not candidates.all(axis=1).any():
            raise NotApplicableError(
                f"{column} determines the label: no query has a photo of its {column} and another label to find"
            )
        return confounder


def photo_gallery(dataset: PhotoDataset, *, size: int | None = None, seed: int) -> Gallery:
    """A gallery of all the photos or a sample of `size`, with at most as many queries, and at most `MAX_QUERIES`."""
    query_pool, pool, notes = queries_and_gallery(dataset)
    digests, since_0_4 = dataset.digests, dataset.rules.version > 1
    select = partial(_select, dataset, shuffled(query_pool, seed), shuffled(pool, seed), size)
    every_photo = (record.photo for record in query_pool + pool)
    distinct_queries, distinct_photos, classes = CopyFinder.of(dataset).run_sampler(select, every_photo)
    queries, photos = distinct_queries.records(), distinct_photos.records()

    sampled_from = None
    if size and len(photos) + len(distinct_photos.dropped()) < len(pool):
        sampled_from = len(pool)
        notes += _sample_notes(size, photos, pool, dataset.labelled, thinned=not classes)

    copies = distinct_queries.dropped() + distinct_photos.dropped()
    leaks = leaked_copies(distinct_queries, distinct_photos)
    left_out = _leaks_to_leave_out(leaks, queries, photos, digests) if since_0_4 else set()
    photos = [photo for photo in photos if photo not in left_out]
    notes += _copy_notes(copies, leaks, len(left_out))

    max_queries = min(size or MAX_QUERIES, MAX_QUERIES)
    queries = queries or [photo for photo in photos if not classes or photo.label in classes]
    if not query_pool and len(queries) > max_queries and since_0_4:
        # These are all scanned, so their pixels can decide the sample, and renaming files will not change it.
        queries.sort(key=lambda query: shuffle_key(seed, digests.of(query.photo)))
    queries = queries[:max_queries]
    if len(queries) + len(distinct_queries.dropped()) < len(query_pool or photos):
        notes.append(f"The queries are a seeded sample: {len(queries):,} of {len(query_pool or photos):,}.")

    merged = merged_groups(distinct_queries, distinct_photos)
    total = len(query_pool) + len(pool) - len(copies) - len(left_out)
    manifest = Manifest.of_gallery(total, photos, queries, digests, merged, dataset.rules)
    copy_ids = defaultdict(list)
    for copy, kept in copies + leaks:
        copy_ids[photo_id(kept.photo, digests)].append(photo_id(copy.photo, digests))
    gallery = _gallery_of(dataset, photos, queries, seed, notes, manifest)
    return finish_gallery(replace(gallery, sampled_from=sampled_from, copies=dict(copy_ids), leaked=len(leaks)), merged)


def _select(
    dataset: PhotoDataset, query_pool: list[PhotoRecord], pool: list[PhotoRecord], size: int | None, identify: Identify
) -> tuple[DistinctPhotos, DistinctPhotos, set[str]]:
    """The queries (none unless they have a split of their own), the gallery, and the classes that it holds whole."""
    finder = CopyFinder.of(dataset)
    size = size or max(len(pool), MAX_QUERIES)
    classes = whole_classes(pool, query_pool, size) if size < len(pool) and dataset.rules.version > 1 else set()
    eligible = (query for query in query_pool if not classes or query.label in classes)
    queries = DistinctPhotos(finder, identify).fill(eligible, min(size, MAX_QUERIES))
    photos = fill_gallery(DistinctPhotos(finder, identify), pool, queries.records(), classes, size)
    return queries, photos, classes


def _leaks_to_leave_out(
    leaks: list[CopyAndKept], queries: list[PhotoRecord], photos: list[PhotoRecord], digests: Digests
) -> set[PhotoRecord]:
    """The gallery's copies of queries that are dropped, so that the score is that of a clean data set.

    None is dropped if every query has an exact copy there: the queries were then drawn from the gallery on purpose, and
    are each other's answers. Nor is a class's last photo dropped, which would leave its queries nothing to find.
    """
    if not leaks or {digests.of(query.photo) for query in queries} <= {digests.of(photo.photo) for photo in photos}:
        return set()
    copies = {copy for copy, _ in leaks}
    labels_with_other_photos = {photo.label for photo in photos if photo not in copies}
    return {copy for copy in copies if copy.label in labels_with_other_photos}


def restore_gallery(dataset: PhotoDataset, seed: int, manifest: Manifest) -> Gallery:
    """An earlier run's gallery, less its lost photos. That run settled the near copies, so none is looked for now."""
    query_pool, pool, notes = queries_and_gallery(dataset)
    digests = dataset.digests

    def located(labels: Mapping[str, str], records: list[PhotoRecord]) -> DistinctPhotos:
        distinct = DistinctPhotos(CopyFinder(digests, near=False), digests.of)
        return distinct.fill(locate_records(labels, shuffled(records, seed), digests))

    distinct_queries, distinct_photos = located(manifest.queries, query_pool), located(manifest.photos, pool)
    queries, photos = distinct_queries.records(), distinct_photos.records()
    queries = queries or [photo for photo in photos if photo_id(photo.photo, digests) in manifest.queries]
    gallery = _gallery_of(dataset, photos, queries, seed, notes, manifest)
    return finish_restored_gallery(gallery, merged_groups(distinct_queries, distinct_photos))


def finish_restored_gallery(gallery: Gallery, merged: UnionFind) -> Gallery:
    """Drop the photos whose label or group differs from `gallery.manifest`, and give it a manifest of the rest."""
    manifest, digests = gallery.manifest, gallery.digests
    records = {photo_id(record.photo, digests): record for record in gallery.queries + gallery.photos}
    joined = set(manifest.joined)
    first_group: dict[int, str] = {}
    for id_, record in records.items():
        number = manifest.groups.get(id_)
        if number is not None and number in joined:
            merged.join(record.group, first_group.setdefault(number, record.group))

    kept = unchanged(manifest, dict(zip(records, with_merged_groups(records.values(), merged), strict=True)))
    photos = [photo for photo in gallery.photos if photo_id(photo.photo, digests) in kept]
    queries = [query for query in gallery.queries if photo_id(query.photo, digests) in kept]
    is_whole = (len(photos), len(queries)) == (len(manifest.photos), len(manifest.queries))
    if not (is_whole and manifest.places):  # a manifest of release 0.3 has no places or groups, and gains them here
        old_labels = manifest.queries | manifest.photos
        total = manifest.total - len(old_labels) + len(kept)
        lost_labels = {*old_labels.values(), *manifest.lost_labels} - {old_labels[id_] for id_ in kept}
        manifest = Manifest.of_gallery(total, photos, queries, digests, merged, manifest.rules)
        manifest.lost_labels = sorted(lost_labels)
    return finish_gallery(replace(gallery, photos=photos, queries=queries, manifest=manifest), merged)


def finish_gallery(gallery: Gallery, merged: UnionFind) -> Gallery:
    """Merge the groups that share a copy, and then drop the queries that lack a right or a wrong answer."""
    photos, queries = with_merged_groups(gallery.photos, merged), with_merged_groups(gallery.queries, merged)
    gallery = replace(gallery, photos=photos, queries=queries)
    answerable: list[PhotoRecord] = []
    dropped: list[PhotoRecord] = []
    for index, query in enumerate(queries):
        (answerable if all(gallery.key.counts(index)) else dropped).append(query)
    notes = list(gallery.notes)
    if dropped:
        classes = f" (of {listed(map(repr, sorted({query.label for query in dropped})))})" if gallery.labelled else ""
        notes.append(f"{len(dropped)} photo(s){classes} are not queries: they lack a match or a wrong answer.")
    return replace(gallery, queries=answerable, notes=notes)


def _gallery_of(
    dataset: PhotoDataset,
    photos: list[PhotoRecord],
    queries: list[PhotoRecord],
    seed: int,
    notes: list[str],
    manifest: Manifest,
) -> Gallery:
    return Gallery(
        photos,
        queries,
        dataset.digests,
        dataset.labelled,
        seed,
        dataset.notes + notes,
        manifest,
        restore=partial(restore_gallery, dataset, seed),
        spare_headings=dataset.spare_headings,
        sliced_by=dataset.sliced_by,
    )


def sample_note(size: int, available: str) -> str:
    return (
        f"The gallery is a seeded sample: {size:,} of {available}. "
        "Recall depends on its size. Without --probe-gallery or a baseline's sample, all are searched."
    )


def _sample_notes(
    size: int, photos: list[PhotoRecord], pool: list[PhotoRecord], labelled: bool, *, thinned: bool
) -> list[str]:
    if not labelled:
        return [sample_note(size, f"{len(pool):,} photos")]
    sampled_classes, all_classes = len({photo.label for photo in photos}), len({photo.label for photo in pool})
    notes = [sample_note(size, f"{len(pool):,} photos, in {sampled_classes:,} of {all_classes:,} classes")]
    if thinned:
        notes.append("The sample thins the classes, which takes away matches and lowers recall.")
    return notes


def _copy_notes(copies: list[CopyAndKept], leaks: list[CopyAndKept], left_out: int) -> list[str]:
    notes = []
    if copies:
        notes.append(f"{len(copies):,} copies of other photos were found, and count once.")
    if leaks:
        query_splits = sorted({query.split for _, query in leaks})
        gallery_splits = sorted({copy.split for copy, _ in leaks})
        note = (
            f"{len(leaks):,} photo(s) of {listed(query_splits)} are copies of photos of {listed(gallery_splits)}: "
            f"{listed(f'{query.row} and {copy.row}' for copy, query in leaks)}. "
            f"No query may find its own copy, and {left_out:,} of them are left out of the gallery."
        )
        if "train" in map(split_kind, gallery_splits):
            note += " A model that was trained on them has seen these queries."
        notes.append(note)
    if clashes := [f"{copy.row} and {kept.row}" for copy, kept in copies + leaks if copy.label != kept.label]:
        notes.append(
            f"{len(clashes):,} photo(s) have two labels, on copies of which the second is used: {listed(clashes, 20)}."
        )
    return notes
