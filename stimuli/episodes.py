"""The user's labelled photos, cut into disjoint, balanced episodes."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from functools import partial

from latent_probes.errors import DataError, listed
from latent_probes.stimuli.albums import Album, Entry, shuffled
from latent_probes.stimuli.copies import Copies, Identify
from latent_probes.stimuli.digests import Digests
from latent_probes.stimuli.folders import rank
from latent_probes.stimuli.rosters import Roster, find, mark, unchanged
from latent_probes.stimuli.tables import folded
from latent_probes.stimuli.trials import Episode

CLASSES_PER_EPISODE = 4


@dataclass(frozen=True)
class Episodes:
    trials: list[Episode]
    #: What was left out, and why.
    notes: list[str]


def cut_episodes(album: Album, *, count: int, seed: int) -> Episodes:
    """Up to `count` episodes of two photos from each of up to four classes.

    Episodes share no photo and no group, since the interval takes them to be independent.
    """
    if not album.labelled:
        raise DataError(f"{album.name} has no classes, and 2 are needed. Give each its own folder or label.")
    cut = partial(_cut, album, shuffled(album.entries, seed), count, seed)
    return Copies.of(album).sampled(cut, (entry.photo for entry in album.entries))


def _cut(album: Album, entries: list[Entry], count: int, seed: int, identify: Identify) -> Episodes:
    deck = _Deck(entries, identify)
    if len(deck.classes) < 2:
        raise DataError(
            f"In {album.name}, a class has only one photo or one group, so no neighbour can share it: "
            f"{listed(map(repr, deck.lonely))}. Two classes need more."
        )
    size = min(len(deck.classes), CLASSES_PER_EPISODE)
    keys = {label: folded(album.class_numbers.get(label, label)) for label in deck.classes}
    episodes: list[Episode] = []
    turns: Counter[str] = Counter()
    run_out: list[str] = []
    while len(episodes) < count:
        chosen: list[Entry] = []
        order = {label: (turns[label], rank(seed, f"{len(episodes)}/{keys[label]}")) for label in deck.classes}
        for label in sorted(order, key=order.__getitem__):
            if len(chosen) < 2 * size:
                chosen += deck.take_two(label)
                turns[label] += 1
        if len(chosen) < 2 * size and not run_out:
            run_out = sorted(deck.classes.keys() - {entry.label for entry in chosen})
            if 2 * len(deck.spent) >= deck.groups:
                break  # most of the photos are in full episodes, so no class has starved the others
        if len(chosen) < 4:
            break
        deck.spent.update(entry.group for entry in chosen)
        episodes.append(_episode(chosen, album.digests))

    notes = []
    if deck.lonely:
        notes.append(f"Left out, with only one photo or one group: {listed(map(repr, deck.lonely))}.")
    if deck.copies:
        notes.append(f"{deck.copies} copies of other photos were found, and count once.")
    if run_out and 2 * len(run_out) <= len(deck.classes):
        notes.append(f"These classes ran out of photos first: {listed(map(repr, run_out))}.")
    return Episodes(episodes, notes)


def episodes_again(album: Album, roster: Roster, seed: int) -> tuple[list[Episode | None], set[str]]:
    """The episodes of an earlier run, with None for one that has lost a photo, and the marks of the lost photos."""
    found = find(roster.photos, shuffled(album.entries, seed), album.digests)
    entries = unchanged(roster, {mark(entry.photo, album.digests): entry for entry in reversed(found)})
    episodes: list[Episode | None] = []
    for trial in roster.trials:
        present = [entries[one] for one in trial if one in entries]
        is_whole = 0 < len(present) == len(trial) and _is_balanced(present)
        episodes.append(_episode(present, album.digests) if is_whole else None)
    return episodes, roster.photos.keys() - entries.keys()


def _is_balanced(entries: list[Entry]) -> bool:
    """Whether, under today's labels and groups, each photo still has one match and a wrong answer."""
    others = [[other.label == one.label for other in entries if other.group != one.group] for one in entries]
    return all(matches.count(True) == 1 and not all(matches) for matches in others)


def _episode(entries: list[Entry], digests: Digests) -> Episode:
    photos, labels, groups = zip(*((digests.bound(e.photo), e.label, e.group) for e in entries), strict=True)
    return Episode(photos, labels, groups)


class _Deck:
    """Each class's photos in seeded order, dealt without repeating a photo, a copy of it or a spent group."""

    def __init__(self, entries: list[Entry], identify: Identify) -> None:
        classes: dict[str, deque[Entry]] = defaultdict(deque)
        for entry in {entry.key: entry for entry in entries}.values():
            classes[entry.label].append(entry)
        self.lonely = sorted(label for label, members in classes.items() if len({m.group for m in members}) < 2)
        self.classes = {label: classes[label] for label in classes.keys() - set(self.lonely)}
        self.groups = len({entry.group for members in self.classes.values() for entry in members})
        self.spent: set[str] = set()
        self.copies = 0
        self._identify = identify
        self._dealt: set[str] = set()

    def take_two(self, label: str) -> list[Entry]:
        """The next two photos of different, unused groups, or none."""
        members = self.classes[label]
        two: list[Entry] = []
        while members and len(two) < 2:
            entry = members.popleft()
            if entry.group in self.spent or any(entry.group == other.group for other in two):
                continue
            if (identity := self._identify(entry.photo)) in self._dealt:
                self.copies += 1
            else:
                self._dealt.add(identity)
                two.append(entry)
        return two if len(two) == 2 else []
