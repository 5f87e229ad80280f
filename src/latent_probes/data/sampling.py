"""Building blocks for sampling a gallery and its queries, with each set of copies counted once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from latent_probes.data.copies import CopyFinder, Identify, UnionFind
from latent_probes.data.dataset import PhotoRecord

#: A copy, and the photo that is used in its place.
CopyAndKept: TypeAlias = tuple[PhotoRecord, PhotoRecord]


@dataclass
class DistinctPhotos:
    """A gallery or a set of queries while it is being filled. Its length counts each set of copies once."""

    finder: CopyFinder
    identify: Identify
    #: Every record that was added, in order, under the identity that it shares with its copies.
    by_identity: dict[str, list[PhotoRecord]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.by_identity)

    def add(self, record: PhotoRecord) -> bool:
        """Returns False if it is a copy of a photo that was added before."""
        copies = self.by_identity.setdefault(self.identify(record.photo), [])
        copies.append(record)
        return len(copies) == 1

    def fill(self, records: Iterable[PhotoRecord], limit: int | None = None) -> DistinctPhotos:
        for record in records:
            if limit is not None and len(self) >= limit:
                break
            self.add(record)
        return self

    def kept(self, identity: str) -> PhotoRecord:
        """The record that stands for a set of copies."""
        copies = self.by_identity[identity]
        if len(copies) == 1 or not self.finder.near:
            return copies[0]
        return min(copies, key=lambda record: (self.finder.preference(record.photo), record.label))

    def records(self) -> list[PhotoRecord]:
        return [self.kept(identity) for identity in self.by_identity]

    def dropped(self) -> list[CopyAndKept]:
        dropped = []
        for identity, copies in self.by_identity.items():
            kept = self.kept(identity)
            dropped += [(record, kept) for record in copies if record is not kept]
        return dropped


def merged_groups(*selections: DistinctPhotos) -> UnionFind:
    """Merge the groups that hold copies of one photo, whether among the queries, in the gallery or across both."""
    merged = UnionFind()
    first_group: dict[str, str] = {}
    for selection in selections:
        for identity, copies in selection.by_identity.items():
            for record in copies:
                merged.join(record.group, first_group.setdefault(identity, record.group))
    return merged


def with_merged_groups(records: Iterable[PhotoRecord], merged: UnionFind) -> list[PhotoRecord]:
    regrouped = []
    for record in records:
        group = merged.root(record.group)
        regrouped.append(record if group == record.group else replace(record, group=group))
    return regrouped


def leaked_copies(queries: DistinctPhotos, gallery: DistinctPhotos) -> list[CopyAndKept]:
    """Each gallery photo that is a copy of a query, with that query. One file that is listed in both is no copy."""
    leaks = []
    for identity, as_query in queries.by_identity.items():
        in_gallery = gallery.by_identity.get(identity)
        if in_gallery and {record.key for record in as_query}.isdisjoint(record.key for record in in_gallery):
            leaks.append((gallery.kept(identity), queries.kept(identity)))
    return leaks


def _by_class(records: Iterable[PhotoRecord]) -> dict[str, list[PhotoRecord]]:
    classes = defaultdict(list)
    for record in records:
        classes[record.label].append(record)
    return classes


def whole_classes(pool: Sequence[PhotoRecord], queries: Sequence[PhotoRecord], size: int) -> set[str]:
    """The classes to take whole into a sample of `size`, so that their queries keep every match.

    They are chosen in the order of their first query. None is chosen if most photos are in classes of over half the
    sample's size, since one such class would leave too few wrong answers.
    """
    sizes = {label: len(members) for label, members in _by_class(pool).items() if label and 2 * len(members) <= size}
    if 2 * sum(sizes.values()) < len(pool):
        return set()
    smallest = 1 if queries else 2  # a photo that is its own query needs another to find
    chosen, room = set(), size
    for label in dict.fromkeys(record.label for record in queries or pool):
        if smallest <= sizes.get(label, 0) <= room:
            chosen.add(label)
            room -= sizes[label]
    return chosen


def fill_gallery(
    gallery: DistinctPhotos, pool: Sequence[PhotoRecord], queries: Sequence[PhotoRecord], classes: set[str], size: int
) -> DistinctPhotos:
    """Add up to `size` photos of the pool: first the whole `classes` if there are any, or else a match for each query.

    A plain sample of many small classes would leave most queries nothing to find. Where the photos are their own
    queries, each one brings a match along if its class has none yet. Baselines from before release 0.3 do not list
    their photos, and so depend on this order.
    """
    if classes:
        return gallery.fill(sorted(pool, key=lambda record: record.label not in classes), size)
    if len(pool) <= size:
        return gallery.fill(pool)
    by_class = _by_class(pool)
    tried: set[PhotoRecord] = set()
    groups_by_label: dict[str, set[str]] = defaultdict(set)

    def take(record: PhotoRecord) -> bool:
        if len(gallery) == size or record in tried:
            return False
        tried.add(record)
        is_new = gallery.add(record)
        if is_new:
            groups_by_label[record.label].add(record.group)
        return is_new

    def take_a_match(query: PhotoRecord) -> None:
        if query.label and len(gallery) < size and groups_by_label[query.label] <= {query.group}:
            for record in by_class[query.label]:
                if record.group != query.group and take(record):
                    break

    for query in queries:
        take_a_match(query)
    for record in pool:
        if take(record) and not queries:
            take_a_match(record)
    return gallery
