"""Knowing the photos of an earlier run by their pixels, whatever their files are now called."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from latent_probes.stimuli.albums import Entry
from latent_probes.stimuli.images import Digests, Photo, Picture

MARK_LENGTH = 16


@dataclass(frozen=True)
class Roster:
    """The photos that were taken, each as its mark and its label."""

    #: How many there were to choose from.
    total: int
    photos: dict[str, str] = field(default_factory=dict)
    #: For a gallery, its queries. For photos that were cut into trials, each trial's marks.
    queries: dict[str, str] = field(default_factory=dict)
    trials: list[list[str]] = field(default_factory=list)


def mark(photo: Photo | Picture, digests: Digests) -> str:
    return digests.of(photo)[:MARK_LENGTH]


def marks(entries: Iterable[Entry], digests: Digests) -> dict[str, str]:
    return dict(sorted((mark(entry.photo, digests), entry.label) for entry in entries))


def find(wanted: Mapping[str, str], entries: Sequence[Entry], digests: Digests) -> list[Entry] | None:
    """The entries with those marks, or None if a mark has none. Among copies, one with the old label comes first.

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
    return None if unseen else sorted(found, key=lambda entry: entry.label != wanted[mark(entry.photo, digests)])
