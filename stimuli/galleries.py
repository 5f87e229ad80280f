"""The seeded sample of the user's photos that is searched, and the queries that search it."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from latent_probes.errors import DataError, NotApplicableError, listed
from latent_probes.numerics.ranks import AnswerKey
from latent_probes.numerics.rates import Units
from latent_probes.numerics.robustness import Confounder
from latent_probes.stimuli.albums import Album, Entry, shuffled
from latent_probes.stimuli.changes import Particulars, as_word
from latent_probes.stimuli.folders import rank
from latent_probes.stimuli.images import Digests, Photo
from latent_probes.stimuli.pairs import Pair, shuffled_pairs
from latent_probes.stimuli.rosters import Roster, find, mark, unchanged
from latent_probes.stimuli.splits import search_sides

MOST_QUERIES = 1000


@dataclass(frozen=True, eq=False)
class Gallery:
    """No two photos have the same pixels, nor have two queries. Every query has a right and a wrong answer."""

    photos: list[Entry]
    queries: list[Entry]
    digests: Digests
    #: Without labels, a query's one right answer is the photo that has its `key`: its original.
    labelled: bool
    seed: int
    notes: list[str]
    roster: Roster
    #: Gives what the same source still holds of an earlier run's gallery.
    again: Callable[[Roster], Gallery]

    @cached_property
    def key(self) -> AnswerKey:
        labels = [[entry.label if self.labelled else entry.key for entry in side] for side in self._sides]
        groups = [[entry.group for entry in side] for side in self._sides]
        return AnswerKey(labels[0], labels[1], groups[0], groups[1], own_group_counts=not self.labelled)

    @property
    def _sides(self) -> tuple[list[Entry], list[Entry]]:
        return self.queries, self.photos

    @cached_property
    def labels(self) -> list[str]:
        return sorted({entry.label for entry in self.queries + self.photos}.union(self.roster.lost_labels))

    def particulars(self, entry: Entry) -> Particulars:
        """Its own noise, and the name of another class to write on it."""
        seed = int.from_bytes(rank(self.seed, self.digests.of(entry.photo))[:4])
        if len(self.labels) < 2:
            return Particulars(seed)
        step = 1 + seed % (len(self.labels) - 1)
        return Particulars(
            seed, as_word(self.labels[(bisect_left(self.labels, entry.label) + step) % len(self.labels)])
        )

    def units(self, nearest: Iterable[int]) -> Units:
        """The queries' independent units, given the place in the gallery that each found first."""
        asking = {query.key: index for index, query in enumerate(self.queries)}
        found = [asking.get(self.photos[place].key) if place >= 0 else None for place in nearest]
        return Units.of(self.key.query_groups, found, min(1, len(self.queries) / len(self.photos)))

    def originals(self) -> list[int]:
        """For pairs, the place in the gallery of each query's image before the change."""
        places = {entry.key: place for place, entry in enumerate(self.photos)}
        return [places[query.key] for query in self.queries]

    def confounder(self, column: str) -> Confounder:
        """It does not apply where the column cannot be told apart from the label, as when it groups the classes."""
        if not self.labelled:
            raise DataError(f"--probe-by {column} needs labels. Add a column headed label.")
        confounder = Confounder(self.key, *([entry.values[column] for entry in side] for side in self._sides))
        candidates = confounder.candidates()
        if len({entry.values[column] for entry in self.queries + self.photos}) < 2:
            raise DataError(f"--probe-by {column} has nothing to compare: every photo has the same {column}.")
        if not candidates[:, 0].any():
            cause = f"the label determines {column}: no query has a photo of its label and another {column} to find"
        elif not candidates.all(axis=1).any():
            cause = f"{column} determines the label: no query has a photo of its {column} and another label to find"
        else:
            return confounder
        raise NotApplicableError(cause)


class _Sampling:
    """Takes photos in order, opening only those that it meets, and passing over copies."""

    def __init__(self, digests: Digests) -> None:
        self.digests = digests
        self.copies: list[tuple[Entry, Entry]] = []
        self._first: dict[str, Entry] = {}
        self._merged: dict[str, str] = {}

    def distinct(self, entries: Iterable[Entry], most: int) -> list[Entry]:
        taken: dict[str, Entry] = {}
        for entry in entries:
            if len(taken) == most:
                break
            self.add(entry, taken)
        return list(taken.values())

    def add(self, entry: Entry, taken: dict[str, Entry]) -> bool:
        """Take the photo unless a copy is taken. Either way, its group and its copy's are one from now on."""
        digest = self.digests.of(entry.photo)
        self._merged[self._root(entry.group)] = self._root(self._first.setdefault(digest, entry).group)
        if digest in taken:
            self.copies.append((entry, taken[digest]))
            return False
        taken[digest] = entry
        return True

    def _root(self, group: str) -> str:
        while self._merged.get(group, group) != group:
            group = self._merged[group]
        return group

    def regrouped(self, entries: list[Entry]) -> list[Entry]:
        return [replace(entry, group=self._root(entry.group)) for entry in entries]

    def notes(self) -> list[str]:
        notes = [f"{len(self.copies)} copies of other photos were found, and count once."] if self.copies else []
        if clashes := [f"{copy.row} and {kept.row}" for copy, kept in self.copies if copy.label != kept.label]:
            notes.append(f"The same photo has two labels, of which the second is used: {listed(clashes)}.")
        return notes


def _with_matches(sampling: _Sampling, pool: list[Entry], queries: list[Entry], size: int) -> list[Entry]:
    """Up to `size` of the pool. A plain sample of many small classes would leave most queries nothing to find.

    So a match for each of `queries` comes first. Without queries, each class's first photo brings one along.
    """
    if len(pool) <= size:
        return sampling.distinct(pool, size)
    classes: dict[str, list[Entry]] = defaultdict(list)
    for entry in pool:
        classes[entry.label].append(entry)
    taken: dict[str, Entry] = {}
    met: set[Entry] = set()
    groups: dict[str, set[str]] = defaultdict(set)

    def take(entry: Entry) -> bool:
        if len(taken) == size or entry in met:
            return False
        met.add(entry)
        if added := sampling.add(entry, taken):
            groups[entry.label].add(entry.group)
        return added

    def match(query: Entry) -> None:
        if query.label and len(taken) < size and groups[query.label] <= {query.group}:
            for entry in classes[query.label]:
                if entry.group != query.group and take(entry):
                    break

    for query in queries:
        match(query)
    for entry in pool:
        if take(entry) and not queries:
            match(entry)
    return list(taken.values())


def photo_gallery(album: Album, *, size: int, seed: int) -> Gallery:
    """A gallery of up to `size` photos, and up to as many queries, but no more than 1,000."""
    asking, pool, notes = search_sides(album)
    sampling, most = _Sampling(album.digests), min(size, MOST_QUERIES)
    queries = sampling.distinct(shuffled(asking, seed), most)
    photos = _with_matches(sampling, shuffled(pool, seed), queries, size)
    if len(photos) == size < len(pool):
        classes = f", in {len({e.label for e in photos}):,} of {len({e.label for e in pool}):,} classes"
        notes.append(_sampled(size, f"{len(pool):,} photos{classes if album.labelled else ''}"))
    queries = queries or photos[:most]
    if len(queries) == most < len(asking or photos):
        notes.append(f"The queries are a seeded sample: {most:,} of {len(asking or photos):,}.")
    total = len(asking) + len(pool) - len(sampling.copies)
    roster = Roster.of_gallery(total, sampling.regrouped(photos), sampling.regrouped(queries), album.digests)
    return _answerable(_of_album(album, sampling, photos, queries, seed, notes, roster))


def _photo_gallery_again(album: Album, seed: int, roster: Roster) -> Gallery:
    (asking, pool, notes), sampling = search_sides(album), _Sampling(album.digests)
    queries = find(roster.queries, shuffled(asking or pool, seed), album.digests)
    photos = find(roster.photos, shuffled(pool, seed), album.digests)
    queries = sampling.distinct(queries, len(queries)) if asking else []
    photos = sampling.distinct(photos, len(photos))
    queries = queries or [entry for entry in photos if mark(entry.photo, album.digests) in roster.queries]
    return _answerable(_still_as_recorded(_of_album(album, sampling, photos, queries, seed, notes, roster)))


def _still_as_recorded(gallery: Gallery) -> Gallery:
    """Without the photos whose label or group is not that of its roster, and with a roster of the rest."""
    roster, digests = gallery.roster, gallery.digests
    kept = unchanged(roster, {mark(entry.photo, digests): entry for entry in gallery.queries + gallery.photos})
    photos = [entry for entry in gallery.photos if mark(entry.photo, digests) in kept]
    queries = [entry for entry in gallery.queries if mark(entry.photo, digests) in kept]
    if roster.places and (len(photos), len(queries)) == (len(roster.photos), len(roster.queries)):
        return gallery
    labels = roster.queries | roster.photos
    remaining = Roster.of_gallery(roster.total - len(labels) + len(kept), photos, queries, digests)
    lost_labels = sorted({*labels.values(), *roster.lost_labels} - {labels[key] for key in kept})
    return replace(gallery, photos=photos, queries=queries, roster=replace(remaining, lost_labels=lost_labels))


def _of_album(
    album: Album,
    sampling: _Sampling,
    photos: list[Entry],
    queries: list[Entry],
    seed: int,
    notes: list[str],
    roster: Roster,
) -> Gallery:
    notes, again = album.notes + notes + sampling.notes(), partial(_photo_gallery_again, album, seed)
    photos, queries = sampling.regrouped(photos), sampling.regrouped(queries)
    return Gallery(photos, queries, album.digests, album.labelled, seed, notes, roster, again)


def _sampled(size: int, available: str) -> str:
    return (
        f"The gallery is a seeded sample: {size:,} of {available}. "
        "Recall depends on its size, which --probe-gallery sets."
    )


def _answerable(gallery: Gallery) -> Gallery:
    able = [all(gallery.key.counts(query)) for query in range(len(gallery.queries))]
    kept = [query for query, can in zip(gallery.queries, able, strict=True) if can]
    unable = [query for query, can in zip(gallery.queries, able, strict=True) if not can]
    notes = []
    if unable:
        classes = f" (of {listed(map(repr, sorted({query.label for query in unable})))})" if gallery.labelled else ""
        notes.append(f"{len(unable)} photo(s){classes} are not queries: they lack a match or a wrong answer.")
    return replace(gallery, queries=kept, notes=gallery.notes + notes)


def pair_gallery(source: Path, *, size: int, seed: int) -> Gallery:
    """The images after the change search those before it."""
    return _answerable(_of_pairs(shuffled_pairs(source, seed), Digests(), size, seed))


def _pair_gallery_again(pairs: list[Pair], digests: Digests, seed: int, roster: Roster) -> Gallery:
    kept, befores, afters = [], set(roster.photos), set(roster.queries)
    for pair in pairs:
        if (befores or afters) and (before := mark(Photo(pair.before), digests)) in roster.photos:
            kept.append(pair)
            befores.discard(before)
            afters.discard(mark(Photo(pair.after), digests))
    return _answerable(_still_as_recorded(_of_pairs(kept, digests, len(kept), seed, roster)))


def _of_pairs(pairs: list[Pair], digests: Digests, size: int, seed: int, roster: Roster | None = None) -> Gallery:
    subjects = Counter(label for label, _ in {(pair.label, pair.subject or pair.before) for pair in pairs})
    labelled = "" not in subjects and len(subjects) > 1 and max(subjects.values()) > 1
    sampling = _Sampling(digests)
    befores = [
        Entry(Photo(p.before), str(p.before), p.row, p.label if labelled else "", p.subject or str(p.before))
        for p in pairs
    ]
    photos = _with_matches(sampling, befores, [], size)
    originals = {photo.row: photo for photo in photos} | {copy.row: kept for copy, kept in sampling.copies}

    def afters() -> Iterator[Entry]:
        for pair in pairs:
            if pair.row in originals and (roster is None or mark(Photo(pair.after), digests) in roster.queries):
                yield replace(originals[pair.row], photo=Photo(pair.after), row=pair.row)

    notes = [_sampled(size, f"{len(pairs):,} pairs")] if len(photos) == size < len(pairs) else []
    if "" in subjects and len(subjects) > 1:
        notes.append("Some pairs have no label, so no label is used: each query's one match is its own partner.")
    queries = (asking := _Sampling(digests)).distinct(afters(), MOST_QUERIES)
    photos, queries = sampling.regrouped(photos), sampling.regrouped(queries)
    roster = roster or Roster.of_gallery(2 * (len(pairs) - len(asking.copies)), photos, queries, digests)
    again = partial(_pair_gallery_again, pairs, digests, seed)
    return Gallery(photos, queries, digests, labelled, seed, notes, roster, again)
