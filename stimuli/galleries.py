"""The user's photos that are searched, and the seeded sample of queries that search them."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from latent_probes.common.photo_rules import PhotoRules
from latent_probes.errors import DataError, NotApplicableError, listed
from latent_probes.numerics.ranks import AnswerKey
from latent_probes.numerics.rates import Units
from latent_probes.numerics.robustness import Confounder
from latent_probes.stimuli.albums import Album, Entry, shuffled
from latent_probes.stimuli.changes import Particulars, as_word
from latent_probes.stimuli.copies import Copies, Identify, Sets
from latent_probes.stimuli.digests import Digests
from latent_probes.stimuli.folders import rank
from latent_probes.stimuli.gallery_sampling import (
    Side,
    across_splits,
    fill_with_a_match_each,
    merged_groups,
    regrouped,
    two_labels_notes,
    whole_classes,
)
from latent_probes.stimuli.images import Photo
from latent_probes.stimuli.labels import no_labels
from latent_probes.stimuli.pairs import Pair, shuffled_pairs
from latent_probes.stimuli.rosters import Roster, find, mark, unchanged
from latent_probes.stimuli.splits import kind_of, search_sides

MOST_QUERIES = 1000


@dataclass(frozen=True, eq=False)
class Gallery:
    """No two photos are copies of each other, nor are two queries. Every query has a right and a wrong answer."""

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
    #: For a sample, the number of photos that it was drawn from.
    sampled_from: int | None = None
    #: For the mark of each photo or query that has copies, theirs. `leaked` counts the gallery's copies of queries.
    copies: Mapping[str, Sequence[str]] = field(default_factory=dict)
    leaked: int = 0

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


def _choose(
    album: Album, asking: list[Entry], pool: list[Entry], size: int | None, identify: Identify
) -> tuple[Side, Side, set[str]]:
    """The queries, if they are apart from the gallery; the gallery; and the classes that a sample takes whole."""
    queries, photos = (Side(Copies.of(album), identify) for _ in range(2))
    size = size or max(len(pool), MOST_QUERIES)
    classes = whole_classes(pool, asking, size) if size < len(pool) and album.rules.version > 1 else set()
    queries.fill((entry for entry in asking if not classes or entry.label in classes), min(size, MOST_QUERIES))
    if classes:
        photos.fill(sorted(pool, key=lambda entry: entry.label not in classes), size)
    else:
        fill_with_a_match_each(photos, pool, queries.entries(), size)
    return queries, photos, classes


def photo_gallery(album: Album, *, size: int | None = None, seed: int) -> Gallery:
    """All the photos, or a sample of `size`, and up to as many queries, but no more than 1,000."""
    asking, pool, notes = search_sides(album)
    digests, most = album.digests, min(size or MOST_QUERIES, MOST_QUERIES)
    choose = partial(_choose, album, shuffled(asking, seed), shuffled(pool, seed), size)
    asked, searched, classes = Copies.of(album).sampled(choose, (entry.photo for entry in asking + pool))
    photos, copies, leaks = searched.entries(), asked.dropped() + searched.dropped(), across_splits(asked, searched)
    total, sampled_from = len(asking) + len(pool) - len(copies), None
    if size and sum(map(len, searched.met.values())) < len(pool):
        sampled_from = len(pool)
        of_classes = f", in {len({e.label for e in photos}):,} of {len({e.label for e in pool}):,} classes"
        notes.append(_sampled(size, f"{len(pool):,} photos{of_classes if album.labelled else ''}"))
        if album.labelled and not classes:
            notes.append("The sample thins the classes, which takes away matches and lowers recall.")
    notes += [f"{len(copies):,} copies of other photos were found, and count once."] if copies else []

    left_out = _leaks_to_leave_out(leaks, asked.entries(), photos, digests) if album.rules.version > 1 else set()
    photos = [entry for entry in photos if entry not in left_out]
    notes += _leak_notes(leaks, len(left_out)) + two_labels_notes(copies + leaks)

    candidates = asked.entries() or [entry for entry in photos if not classes or entry.label in classes]
    if not asking and len(candidates) > most and album.rules.version > 1:  # so that no file's name decides
        candidates = sorted(candidates, key=lambda entry: rank(seed, digests.of(entry.photo)))
    queries = candidates[:most]
    if len(queries) + len(asked.dropped()) < len(asking or photos):
        notes.append(f"The queries are a seeded sample: {len(queries):,} of {len(asking or photos):,}.")
    merged, copies_of = merged_groups(asked, searched), defaultdict(list)
    for copy, kept in copies + leaks:
        copies_of[mark(kept.photo, digests)].append(mark(copy.photo, digests))
    roster = Roster.of_gallery(total - len(left_out), photos, queries, digests, merged, album.rules)
    gallery = _of_album(album, regrouped(photos, merged), regrouped(queries, merged), seed, notes, roster)
    return _answerable(replace(gallery, sampled_from=sampled_from, copies=dict(copies_of), leaked=len(leaks)))


def _leaks_to_leave_out(
    leaks: list[tuple[Entry, Entry]], queries: list[Entry], photos: list[Entry], digests: Digests
) -> set[Entry]:
    """Without the gallery's copies of queries, the figure is that of a clean data set.

    Where every query is there as it is, they were drawn from the gallery, and are each other's answers. Nor is a class
    left without a photo, which would take all its queries away.
    """
    if not leaks or {digests.of(query.photo) for query in queries} <= {digests.of(entry.photo) for entry in photos}:
        return set()
    copies = {copy for copy, _ in leaks}
    with_other_photos = {entry.label for entry in photos if entry not in copies}
    return {copy for copy in copies if copy.label in with_other_photos}


def _leak_notes(leaks: list[tuple[Entry, Entry]], left_out: int) -> list[str]:
    if not leaks:
        return []
    asking, searched = (listed(sorted({pair[side].split for pair in leaks})) for side in (1, 0))
    outcome = f"No query may find its own copy, and {left_out:,} of them are left out of the gallery."
    trained = " A model that was trained on them has seen these queries." * ("train" in map(kind_of, searched.split()))
    examples = listed(f"{query.row} and {copy.row}" for copy, query in leaks)
    return [f"{len(leaks):,} photo(s) of {asking} are copies of photos of {searched}: {examples}. {outcome}{trained}"]


def photo_gallery_again(album: Album, seed: int, roster: Roster) -> Gallery:
    """What the album still holds of an earlier run's gallery. Which photos are copies was settled then."""
    (asking, pool, notes), digests = search_sides(album), album.digests
    asked, searched = (Side(Copies(digests, near=False), digests.of) for _ in range(2))
    asked.fill(find(roster.queries, shuffled(asking, seed), digests))
    photos = searched.fill(find(roster.photos, shuffled(pool, seed), digests)).entries()
    queries = asked.entries() or [entry for entry in photos if mark(entry.photo, digests) in roster.queries]
    gallery = _of_album(album, photos, queries, seed, notes, roster)
    return _answerable(_still_as_recorded(gallery, merged_groups(asked, searched)))


def _still_as_recorded(gallery: Gallery, merged: Sets) -> Gallery:
    """Without the photos whose label or group is not that of its roster, and with a roster of the rest.

    Its entries have the user's groups, and are given those that copies have joined.
    """
    roster, digests = gallery.roster, gallery.digests
    entries = {mark(entry.photo, digests): entry for entry in gallery.queries + gallery.photos}
    joined, first = set(roster.joined), dict[int, str]()
    for key, entry in entries.items():
        if (number := roster.groups.get(key)) is not None and number in joined:
            merged.join(entry.group, first.setdefault(number, entry.group))
    kept = unchanged(roster, dict(zip(entries, regrouped(entries.values(), merged), strict=True)))
    photos = [entry for entry in gallery.photos if mark(entry.photo, digests) in kept]
    queries = [entry for entry in gallery.queries if mark(entry.photo, digests) in kept]
    if not roster.places or (len(photos), len(queries)) != (len(roster.photos), len(roster.queries)):
        labels = roster.queries | roster.photos
        total = roster.total - len(labels) + len(kept)
        lost_labels = sorted({*labels.values(), *roster.lost_labels} - {labels[key] for key in kept})
        roster = replace(
            Roster.of_gallery(total, photos, queries, digests, merged, roster.rules), lost_labels=lost_labels
        )
    return replace(gallery, photos=regrouped(photos, merged), queries=regrouped(queries, merged), roster=roster)


def _of_album(
    album: Album, photos: list[Entry], queries: list[Entry], seed: int, notes: list[str], roster: Roster
) -> Gallery:
    again = partial(photo_gallery_again, album, seed)
    return Gallery(photos, queries, album.digests, album.labelled, seed, album.notes + notes, roster, again)


def _sampled(size: int, available: str) -> str:
    return (
        f"The gallery is a seeded sample: {size:,} of {available}. "
        "Recall depends on its size. Without --probe-gallery or a baseline's sample, all are searched."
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


def pair_gallery(
    source: Path, *, size: int | None = None, seed: int, digests: Digests | None = None, rules: PhotoRules | None = None
) -> Gallery:
    """The images after the change search those before it."""
    pairs, digests, rules = shuffled_pairs(source, seed), digests or Digests(), rules or PhotoRules()
    gallery, merged = _of_pairs(pairs, Copies(digests, rules.copies == "near"), size, seed, rules)
    return _answerable(
        replace(gallery, photos=regrouped(gallery.photos, merged), queries=regrouped(gallery.queries, merged))
    )


def _pair_gallery_again(pairs: list[Pair], digests: Digests, seed: int, roster: Roster) -> Gallery:
    kept, befores, afters = [], set(roster.photos), set(roster.queries)
    for pair in pairs:
        if (befores or afters) and (before := mark(Photo(pair.before), digests)) in roster.photos:
            kept.append(pair)
            befores.discard(before)
            afters.discard(mark(Photo(pair.after), digests))
    return _answerable(_still_as_recorded(*_of_pairs(kept, Copies(digests, False), None, seed, roster.rules, roster)))


def _of_pairs(
    pairs: list[Pair], copies: Copies, size: int | None, seed: int, rules: PhotoRules, roster: Roster | None = None
) -> tuple[Gallery, Sets]:
    """The gallery with the user's groups, and how copies join those."""
    digests, none = copies.digests, no_labels((pair.label for pair in pairs), rules.kept_labels)
    subjects = Counter("" if label in none else label for label, _ in {(p.label, p.subject or p.before) for p in pairs})
    labelled = "" not in subjects and len(subjects) > 1 and max(subjects.values()) > 1
    befores = [
        Entry(Photo(p.before), str(p.before), p.row, p.label if labelled else "", p.subject or str(p.before))
        for p in pairs
    ]
    limit = size or len(befores)
    classes = whole_classes(befores, [], limit) if limit < len(befores) and rules.version > 1 else set()

    def choose(identify: Identify) -> Side:
        if classes:
            return Side(copies, identify).fill(sorted(befores, key=lambda entry: entry.label not in classes), limit)
        return fill_with_a_match_each(Side(copies, identify), befores, [], limit)

    searched = copies.sampled(choose, (entry.photo for entry in befores))
    photos = searched.entries()
    originals = {photo.row: photo for photo in photos if not classes or photo.label in classes}
    # The image after a near copy is left out with it, since a baseline finds a pair by the pixels of both.
    originals |= {c.row: kept for c, kept in searched.dropped() if digests.of(c.photo) == digests.of(kept.photo)}
    afters = [
        replace(originals[pair.row], photo=Photo(pair.after), row=pair.row)
        for pair in pairs
        if pair.row in originals and (roster is None or mark(Photo(pair.after), digests) in roster.queries)
    ]
    asked = copies.sampled(
        lambda identify: Side(copies, identify).fill(afters, MOST_QUERIES), (e.photo for e in afters)
    )
    is_sample = len(photos) == limit < len(pairs)
    notes = [_sampled(limit, f"{len(pairs):,} pairs")] if is_sample else []
    if "" in subjects and len(subjects) > 1:
        notes.append("Some pairs have no label, so no label is used: each query's one match is its own partner.")
    merged, queries, total = merged_groups(searched), asked.entries(), 2 * (len(pairs) - len(asked.dropped()))
    roster = roster or Roster.of_gallery(total, photos, queries, digests, merged, rules)
    again = partial(_pair_gallery_again, pairs, digests, seed)
    return Gallery(
        photos, queries, digests, labelled, seed, notes, roster, again, len(pairs) if is_sample else None
    ), merged
