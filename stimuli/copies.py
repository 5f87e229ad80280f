"""Which photos are one photo: by their pixels, exactly or nearly, or by the names that augmentation gives."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import TypeAlias, TypeVar

from latent_probes.stimuli.digests import AnyPhoto, Digests
from latent_probes.stimuli.entries import Album, Entry
from latent_probes.stimuli.images import Photo
from latent_probes.stimuli.near_copies import near_copies
from latent_probes.stimuli.splits import kind_of

T = TypeVar("T")
#: Gives a photo and its copies one value.
Identify: TypeAlias = Callable[[AnyPhoto], str]

#: Names that only a tool gives, without their extension: Roboflow's, Augmentor's, and NAME_aug3 if no date.
_AUGMENTED = [
    re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|webp))?\.rf\.[0-9a-f]{32}", re.IGNORECASE),
    re.compile(r".+_original_(.+)\.\w+_[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
    re.compile(r"(.*\d.*?)(?<!19\d\d|20\d\d)[_-]aug(?:mented[_-]?\d+|[1-9]\d?|[_-]?\d)", re.IGNORECASE),
]
_OPERATION = (
    r"(?:aug(?:mented)?|[hv]?flip(?:ped)?(?:_?(?:lr|ud|h|v))?|mirror(?:ed)?|rot(?:ated?)?|blur(?:red)?|nois[ey]|edited)"
    r"(?:[_-]?\d{1,3})?"
)
#: These may as well be a photo's own name, so they count only where the original is there.
_EDITED = [
    re.compile(rf"(.+?)(?:[_-]{_OPERATION})+", re.IGNORECASE),
    re.compile(r"aug(?:mented)?[_-](?:\d{1,3}[_-])?(.+)", re.IGNORECASE),
    re.compile(r"(IMG_)E(\d+)"),
]
#: A sampler that still meets new photos after so many rounds is among little else than copies.
_MOST_ROUNDS = 20


def _original_name(stem: str, patterns: list[re.Pattern[str]]) -> str | None:
    return next(("".join(match.groups()) for pattern in patterns if (match := pattern.fullmatch(stem))), None)


def named_versions(entries: Iterable[Entry]) -> dict[AnyPhoto, AnyPhoto]:
    """For each file that is named like a version of a photo of its class: that photo, or else its first version.

    Names such as 1.jpg recur, so the original is looked for in the file's own folder, then in the same folder of
    another split, and then in the whole class, and counts only where one file alone has its name.
    """
    files = {entry.photo: entry.label for entry in entries if isinstance(entry.photo, Photo)}
    names = {photo: name for photo in files if (name := _original_name(photo.path.stem, _AUGMENTED + _EDITED))}

    def places(photo: Photo, name: str) -> list[tuple[object, ...]]:
        folders = photo.path.parent.parts
        outside_splits = [folder for folder in folders if not kind_of(folder)]
        return [(files[photo], name, "in", *folders), (files[photo], name, "by", *outside_splits), (files[photo], name)]

    wanted, plain = set(names.values()), defaultdict(list)
    for photo in files:
        for place in places(photo, photo.path.stem) if photo.path.stem in wanted else ():
            plain[place].append(photo)
    versions: dict[AnyPhoto, AnyPhoto] = {}
    first: dict[object, Photo] = {}
    for photo, name in names.items():
        original = next((plain[place][0] for place in places(photo, name) if len(plain[place]) == 1), photo)
        if original is photo and _original_name(photo.path.stem, _AUGMENTED):
            original = first.setdefault(places(photo, name)[1], photo)
        if original is not photo:
            versions[photo] = original
    return versions


class Sets:
    """Union-find."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}

    def root(self, member: str) -> str:
        while (parent := self._parents.get(member, member)) != member:
            self._parents[member] = self._parents.get(parent, parent)
            member = parent
        return member

    def join(self, member: str, other: str) -> None:
        """The root of `other` stays the root."""
        self._parents[self.root(member)] = self.root(other)


@dataclass(frozen=True)
class Copies:
    digests: Digests
    #: Whether near copies count, or only those with the same pixels.
    near: bool = True
    versions: Mapping[AnyPhoto, AnyPhoto] = field(default_factory=dict)

    @classmethod
    def of(cls, album: Album) -> Copies:
        return cls(album.digests, album.rules.copies == "near", album.versions)

    def preference(self, photo: AnyPhoto) -> tuple[bool, int, str]:
        """Of several copies the lowest is kept: an original before its versions, then the largest, then by digest."""
        if not (self.near and self.digests.knows(photo)):
            return False, 0, ""
        summary = self.digests.summary(photo)
        is_version = isinstance(photo, Photo) and photo in self.versions and self._is_plain(self.versions[photo])
        return is_version, -summary.size[0] * summary.size[1], summary.digest

    @staticmethod
    def _is_plain(photo: AnyPhoto) -> bool:
        return isinstance(photo, Photo) and not _original_name(photo.path.stem, _AUGMENTED)

    def identities(self, photos: Iterable[AnyPhoto]) -> dict[AnyPhoto, str]:
        """Opens the photos, and gives those that are one photo the same value."""
        self.digests.scan(photos := list(photos))
        sets, digest_of = Sets(), self.digests.of
        if self.near:
            distinct = sorted({digest_of(photo): photo for photo in photos}.values(), key=self._largest_first)
            for copy, original in near_copies(distinct, self.digests).items():
                sets.join(digest_of(distinct[copy]), digest_of(distinct[original]))
            by_name: dict[AnyPhoto, str] = {}
            for photo in photos if self.versions else ():
                sets.join(digest_of(photo), by_name.setdefault(self.versions.get(photo, photo), digest_of(photo)))
        return {photo: sets.root(digest_of(photo)) for photo in photos}

    def _largest_first(self, photo: AnyPhoto) -> tuple[int, str]:
        return self.preference(photo)[1:]

    def sampled(self, sample: Callable[[Identify], T], every_photo: Iterable[AnyPhoto]) -> T:
        """The result of `sample`, with only the photos that it asks about opened, and those all at once.

        It first runs as if no photo were a copy, which shows the ones that it needs, and again once they are known.
        """
        known: dict[AnyPhoto, str] = {}
        unknown: dict[AnyPhoto, str] = {}

        def identify(photo: AnyPhoto) -> str:
            return known.get(photo) or unknown.setdefault(photo, f"unopened {len(unknown)}")

        for number in count():
            result = sample(identify)
            if not unknown:
                break
            known = self.identities([*known, *unknown] if number < _MOST_ROUNDS else every_photo)
            unknown.clear()
        return result
