"""Knowing the photos of an earlier run by their pixels, whatever their files are now called."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from latent_probes.common.photo_rules import PhotoRules
from latent_probes.stimuli.copies import Sets
from latent_probes.stimuli.digests import AnyPhoto, Digests
from latent_probes.stimuli.entries import Entry

MARK_LENGTH = 16
#: Of a larger gallery only the queries' places are stored, which halves the size of a baseline.
_MOST_PLACES = 5000


@dataclass(frozen=True)
class Roster:
    """The photos that were taken, each as its mark and its label."""

    #: How many there were to choose from.
    total: int
    photos: dict[str, str] = field(default_factory=dict)
    #: For a gallery, its queries. For photos that were cut into trials, each trial's marks.
    queries: dict[str, str] = field(default_factory=dict)
    trials: list[list[str]] = field(default_factory=list)
    #: For a gallery, a number for each group of several photos, and where the user finds each photo.
    groups: dict[str, int] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict, compare=False)
    #: The classes that an earlier gallery had. Their captions stay among the wrong answers, so that it is no easier.
    lost_labels: list[str] = field(default_factory=list)
    #: The numbers of the groups that copies made of several. A later run joins those again, with or without the copies.
    joined: list[int] = field(default_factory=list)
    rules: PhotoRules = field(default_factory=PhotoRules)

    @classmethod
    def of_gallery(
        cls,
        total: int,
        photos: Sequence[Entry],
        queries: Sequence[Entry],
        digests: Digests,
        merged: Sets,
        rules: PhotoRules,
    ) -> Roster:
        """The entries have the user's groups, which `merged` joins."""
        entries = dict(sorted({mark(entry.photo, digests): entry for entry in [*queries, *photos]}.items()))
        roots = {key: merged.root(entry.group) for key, entry in entries.items()}
        sizes, numbers = Counter(roots.values()), dict[str, int]()
        groups = {key: numbers.setdefault(root, len(numbers)) for key, root in roots.items() if sizes[root] > 1}
        parts = Counter(number for number, _ in {(number, entries[key].group) for key, number in groups.items()})
        asking = marks(queries, digests)
        places = {key: entry.row for key, entry in entries.items() if key in asking or len(entries) <= _MOST_PLACES}
        joined = sorted(number for number, count in parts.items() if count > 1)
        return cls(total, marks(photos, digests), asking, groups=groups, places=places, joined=joined, rules=rules)

    def place(self, photo: str) -> str:
        """Where it was, or else its label."""
        label = self.photos.get(photo) or self.queries.get(photo)
        return self.places.get(photo) or (f"a photo of {label}" if label else "a photo")


def mark(photo: AnyPhoto, digests: Digests) -> str:
    return digests.of(photo)[:MARK_LENGTH]


def marks(entries: Iterable[Entry], digests: Digests) -> dict[str, str]:
    return dict(sorted((mark(entry.photo, digests), entry.label) for entry in entries))


def renaming(pairs: Iterable[tuple[Hashable, Hashable]]) -> dict[Hashable, Hashable]:
    """From each photo's old and new class, or group, what each is now called. No two get the same name.

    A name goes to the class in which most of its photos were. A tie goes to a class that kept its name.
    """
    names: dict[Hashable, Hashable] = {}
    taken: set[Hashable] = set()
    counts = Counter(pairs)
    for old, new in sorted(counts, key=lambda pair: (-counts[pair], pair[0] != pair[1])):
        if old not in names and new not in taken:
            names[old] = new
            taken.add(new)
    return names


def unchanged(roster: Roster, entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """Of the entries, by mark, those that are still in their class and their group, whatever those are now called."""
    labels = roster.queries | roster.photos
    classes = renaming((labels[key], entry.label) for key, entry in entries.items())
    kept = {key: entry for key, entry in entries.items() if classes.get(labels[key]) == entry.label}
    if not roster.places:  # it does not hold the groups either
        return kept
    groups = renaming((roster.groups.get(key, key), entry.group) for key, entry in kept.items())
    return {key: entry for key, entry in kept.items() if groups.get(roster.groups.get(key, key)) == entry.group}


def find(wanted: Mapping[str, str], entries: Sequence[Entry], digests: Digests) -> list[Entry]:
    """The entries that have those marks. Among copies, one with the old label comes first.

    As few files as may be are opened: first those of the classes that still lack a photo, and then any.
    """
    found = [entry for entry in entries if digests.knows(entry.photo) and mark(entry.photo, digests) in wanted]
    unopened = [entry for entry in entries if not digests.knows(entry.photo)]
    missing = set(wanted.items()) - {(mark(entry.photo, digests), entry.label) for entry in found}
    lacking = Counter(label for _, label in missing)
    for entry in unopened:
        if lacking[entry.label] and (pair := (mark(entry.photo, digests), entry.label)) in missing:
            found.append(entry)
            missing.remove(pair)
            lacking[entry.label] -= 1
    unseen = wanted.keys() - {mark(entry.photo, digests) for entry in found}
    for entry in unopened:
        if unseen and mark(entry.photo, digests) in unseen:
            found.append(entry)
            unseen.remove(mark(entry.photo, digests))
    return sorted(found, key=lambda entry: entry.label != wanted[mark(entry.photo, digests)])
