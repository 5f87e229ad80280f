"""Choosing a gallery and its queries from the user's photos, with each set of copies counted once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from latent_probes.errors import listed
from latent_probes.stimuli.copies import Copies, Identify, Sets
from latent_probes.stimuli.entries import Entry


@dataclass
class Side:
    """The queries, or the gallery. It takes photos in order, and knows each by what its copies have in common."""

    copies: Copies
    identify: Identify
    met: dict[str, list[Entry]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.met)

    def add(self, entry: Entry) -> bool:
        """Whether it is no copy of a photo that was taken before."""
        (same := self.met.setdefault(self.identify(entry.photo), [])).append(entry)
        return len(same) == 1

    def fill(self, entries: Iterable[Entry], most: int | None = None) -> Side:
        for entry in entries:
            if most is not None and len(self) >= most:
                break
            self.add(entry)
        return self

    def kept(self, same: list[Entry]) -> Entry:
        if len(same) == 1 or not self.copies.near:
            return same[0]
        return min(same, key=lambda entry: (self.copies.preference(entry.photo), entry.label))

    def entries(self) -> list[Entry]:
        return [self.kept(same) for same in self.met.values()]

    def dropped(self) -> list[tuple[Entry, Entry]]:
        """Each copy, with the photo that is kept in its place."""
        sets = [(same, self.kept(same)) for same in self.met.values() if len(same) > 1]
        return [(entry, kept) for same, kept in sets for entry in same if entry is not kept]


def merged_groups(*sides: Side) -> Sets:
    """A photo's group and the groups of its copies are one, on whichever side they are."""
    groups, first = Sets(), dict[str, str]()
    for side in sides:
        for identity, same in side.met.items():
            for entry in same:
                groups.join(entry.group, first.setdefault(identity, entry.group))
    return groups


def regrouped(entries: Iterable[Entry], groups: Sets) -> list[Entry]:
    return [
        entry if (root := groups.root(entry.group)) == entry.group else replace(entry, group=root) for entry in entries
    ]


def _by_class(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    classes = defaultdict(list)
    for entry in entries:
        classes[entry.label].append(entry)
    return classes


def whole_classes(pool: Sequence[Entry], asking: Sequence[Entry], size: int) -> set[str]:
    """The classes that a sample of `size` takes whole, in the order of their first query.

    There are none where most photos are in classes of over half that size, which would leave no wrong answers.
    """
    classes = _by_class(pool)
    small = {label: len(members) for label, members in classes.items() if label and 2 * len(members) <= size}
    chosen: set[str] = set()
    if 2 * sum(small.values()) >= len(pool):
        for label in dict.fromkeys(entry.label for entry in asking or pool):
            if (1 if asking else 2) <= small.get(label, 0) <= size:
                chosen.add(label)
                size -= small[label]
    return chosen


def fill_with_a_match_each(side: Side, pool: Sequence[Entry], queries: Sequence[Entry], size: int) -> Side:
    """Up to `size` of the pool. A plain sample of many small classes would leave most queries nothing to find.

    So a match for each of `queries` comes first. Without queries, each class's first photo brings one along.
    A baseline from before release 0.3 does not list its photos, and needs this order to stay as it is.
    """
    if len(pool) <= size:
        return side.fill(pool)
    classes, met = _by_class(pool), set[Entry]()
    groups: dict[str, set[str]] = defaultdict(set)

    def take(entry: Entry) -> bool:
        if len(side) == size or entry in met:
            return False
        met.add(entry)
        if added := side.add(entry):
            groups[entry.label].add(entry.group)
        return added

    def match(query: Entry) -> None:
        if query.label and len(side) < size and groups[query.label] <= {query.group}:
            for entry in classes[query.label]:
                if entry.group != query.group and take(entry):
                    break

    for query in queries:
        match(query)
    for entry in pool:
        if take(entry) and not queries:
            match(entry)
    return side


def across_splits(queries: Side, photos: Side) -> list[tuple[Entry, Entry]]:
    """Each photo of the gallery that is a copy of a query, with that query. One file on both sides is no copy."""
    return [
        (photos.kept(photos.met[identity]), queries.kept(same))
        for identity, same in queries.met.items()
        if identity in photos.met and {one.key for one in same}.isdisjoint(one.key for one in photos.met[identity])
    ]


def two_labels_notes(copies: Iterable[tuple[Entry, Entry]]) -> list[str]:
    clashes = [f"{copy.row} and {kept.row}" for copy, kept in copies if copy.label != kept.label]
    note = f"{len(clashes):,} photo(s) have two labels, on copies of which the second is used: {listed(clashes, 20)}."
    return [note] if clashes else []
