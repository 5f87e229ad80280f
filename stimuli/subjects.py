"""The user's photos as the subjects of twins: dealt out in pairs, and found again for a baseline."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from typing import ClassVar, TypeAlias
from weakref import ref

import numpy as np
from PIL import Image, ImageOps

from latent_probes.errors import DataError
from latent_probes.numerics.distances import Array
from latent_probes.stimuli.albums import Album, Entry
from latent_probes.stimuli.copies import Copies, Identify
from latent_probes.stimuli.digests import AnyPhoto, Digests
from latent_probes.stimuli.rosters import Roster, find, mark
from latent_probes.stimuli.sampler import Sampler
from latent_probes.stimuli.scenes import SIDE
from latent_probes.stimuli.trials import Grid, Stimulus, Trial


@dataclass(frozen=True)
class Subject:
    """The middle square of one photo, at the size of a drawing. Any shape of photo then meets the same crop."""

    entry: Entry
    #: What a baseline knows the photo by.
    mark: str
    digests: Digests = field(compare=False, repr=False)
    private: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return self.entry.photo.name

    def draw(self) -> Image.Image:
        return Image.fromarray(_middle_square(self.entry.photo, ref(self.digests)))


@lru_cache(maxsize=256)  # every image of every twin draws it again
def _middle_square(photo: AnyPhoto, of_run: ref[Digests]) -> Array:
    """The reference is weak, so that this cache does not keep a finished run's decoded photos."""
    digests = of_run()
    assert digests is not None

    def cut() -> Array:
        return np.asarray(ImageOps.fit(digests.image(photo), (SIDE, SIDE), Image.Resampling.BICUBIC))

    return digests.remember(f"middle square {digests.of(photo)}", cut)


Couple: TypeAlias = tuple[Subject, Subject]


@dataclass(frozen=True)
class Derived:
    """An image of a twin's trial. It is private, whatever the scene says of itself, and knows the trial's photos."""

    scene: Stimulus
    sources: Couple
    private: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return self.scene.name

    def draw(self) -> Image.Image:
        return self.scene.draw()


def derived_from(couple: Couple, trial: Trial) -> Trial:
    if isinstance(trial, Grid):
        return Grid([Derived(scene, couple) for scene in row] for row in trial.rows)
    return replace(trial, stimuli=tuple(Derived(scene, couple) for scene in trial.stimuli))


def _in_seeded_order(album: Album, seed: int) -> list[Entry]:
    """Each class is spread evenly along it, so that a short sample has many classes and few photos lack a partner."""
    classes = defaultdict(list)
    for entry in sorted(album.entries, key=lambda entry: Sampler(seed, "subject", entry.key).uniform(0, 1)):
        classes[entry.label].append(entry)
    places: dict[Entry, float] = {}
    for members in classes.values():
        start = Sampler(seed, "class", members[0].key).uniform(0, 1)
        places |= {entry: (start + index) / len(members) for index, entry in enumerate(members)}
    return sorted(places, key=places.__getitem__)


def _dealt(entries: list[Entry], identify: Identify) -> Iterator[tuple[Entry, Entry]]:
    """A photo is opened only when it has a partner, since most of a large album is never needed."""
    owners: dict[str, Entry] = {}
    groups: set[str] = set()
    #: Those without a partner yet. They are all of one class.
    waiting: deque[Entry] = deque()

    def is_copy(entry: Entry) -> bool:
        return owners.setdefault(identify(entry.photo), entry) is not entry

    for entry in entries:
        if entry.group in groups:
            continue
        if waiting and not (entry.label and entry.label == waiting[0].label):
            if is_copy(entry):
                continue
            while waiting and is_copy(waiting[0]):
                waiting.popleft()
            if waiting:
                groups.add(entry.group)
                yield waiting.popleft(), entry
                continue
        groups.add(entry.group)
        waiting.append(entry)


def couples(album: Album, *, count: int, seed: int) -> list[Couple]:
    """Up to `count` pairs, of two classes if there are labels. No photo, copy of a photo or group is used twice."""
    entries, digests = _in_seeded_order(album, seed), album.digests
    every_photo = (entry.photo for entry in entries)
    if not (dealt := Copies.of(album).sampled(lambda ids: list(islice(_dealt(entries, ids), count)), every_photo)):
        raise DataError(
            f"A twin needs two different photos, of different groups and, with labels, different classes. "
            f"{album.name} has no such pair. Add photos, or leave --probe-twins out."
        )
    return [(_subject(first, digests), _subject(second, digests)) for first, second in dealt]


def _subject(entry: Entry, digests: Digests) -> Subject:
    return Subject(entry, mark(entry.photo, digests), digests)


def couples_again(album: Album, roster: Roster, seed: int) -> tuple[list[Couple | None], set[str]]:
    """The pairs of an earlier run, with None for one that has lost a photo, and the marks of the lost photos.

    Of two photos that are now in one group, the second is lost.
    """
    found = find(roster.photos, _in_seeded_order(album, seed), album.digests)
    entries = {mark(entry.photo, album.digests): entry for entry in reversed(found)}
    subjects = {
        one.mark: one for one in {e.group: Subject(e, key, album.digests) for key, e in entries.items()}.values()
    }
    pairs: list[Couple | None] = [
        (subjects[trial[0]], subjects[trial[1]]) if len(trial) == 2 and subjects.keys() >= set(trial) else None
        for trial in roster.trials
    ]
    return pairs, roster.photos.keys() - subjects.keys()
