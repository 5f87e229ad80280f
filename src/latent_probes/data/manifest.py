"""The stored list of the photos that a result was measured on, and finding those photos in a later run.

A photo's id is the start of the digest of its pixels, so it survives renaming, moving and lossless conversion.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import asdict
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from latent_probes.common.photo_rules import RULES_OF_0_3, PhotoRules
from latent_probes.data.copies import UnionFind
from latent_probes.data.dataset import PhotoRecord
from latent_probes.data.digests import AnyPhoto, Digests

Candidate = TypeVar("Candidate")
Id = TypeVar("Id", bound=Hashable)

PHOTO_ID_LENGTH = 16
#: For a larger gallery only the queries' places are stored, which halves the size of a baseline.
_MAX_PLACES = 5000
#: Keys that a later release has added are kept, and written back.
_STORED = ConfigDict(extra="allow", serialize_by_alias=True, defer_build=True)


class _StoredRules(BaseModel):
    """`PhotoRules` as results store them."""

    model_config = _STORED

    copies: Literal["near", "exact"]
    kept_labels: list[str]
    version: int


class Manifest(BaseModel):
    """The photos of a gallery or of a list of trials. Its fields are a stored format."""

    model_config = _STORED

    #: How many photos there were to choose from.
    total: int
    #: Each photo's label, by photo id. Only a gallery has `queries`.
    photos: dict[str, str] = {}
    queries: dict[str, str] = {}
    #: The photo ids in each trial. A gallery has none.
    trials: list[list[str]] = []
    #: For a gallery, the group's number for each photo that shares its group with another.
    groups: dict[str, int] = {}
    #: For a gallery, each photo's `PhotoRecord.row`. It serves only messages, so equality ignores it.
    places: dict[str, str] = {}
    #: Classes that an earlier baseline had. Their captions remain as wrong answers, so that zero-shot gets no easier.
    lost_labels: list[str] = []
    #: The numbers of groups that were merged because they shared a copy. Later runs merge them even without the copy.
    joined: list[int] = []
    #: Stored as `rules`, and absent or null in the files of release 0.3. Read it through the property `rules`.
    stored_rules: _StoredRules | None = Field(default=None, alias="rules")

    @property
    def rules(self) -> PhotoRules:
        if self.stored_rules is None:
            return RULES_OF_0_3
        return PhotoRules(self.stored_rules.copies, tuple(self.stored_rules.kept_labels), self.stored_rules.version)

    def __eq__(self, other: object) -> bool:
        """Whether both describe the same photos under the same rules, wherever the photos are now listed."""
        if not isinstance(other, Manifest):
            return NotImplemented
        compared = ("total", "photos", "queries", "trials", "groups", "lost_labels", "joined", "rules")
        return all(getattr(self, name) == getattr(other, name) for name in compared)

    @classmethod
    def of_trials(cls, total: int, labels: Mapping[str, str], trials: list[list[str]], rules: PhotoRules) -> Manifest:
        """`labels` gives the label of each photo id in `trials`."""
        return cls(total=total, photos=dict(sorted(labels.items())), trials=trials, rules=_StoredRules(**asdict(rules)))

    @classmethod
    def of_gallery(
        cls,
        total: int,
        photos: Sequence[PhotoRecord],
        queries: Sequence[PhotoRecord],
        digests: Digests,
        merged: UnionFind,
        rules: PhotoRules,
    ) -> Manifest:
        """The records must still have the user's own groups. `merged` says which of those share a copy."""
        by_id = {photo_id(record.photo, digests): record for record in [*queries, *photos]}
        records = {id_: by_id[id_] for id_ in sorted(by_id)}
        roots = {id_: merged.root(record.group) for id_, record in records.items()}
        sizes = Counter(roots.values())
        numbers: dict[str, int] = {}
        groups = {id_: numbers.setdefault(root, len(numbers)) for id_, root in roots.items() if sizes[root] > 1}
        own_groups = defaultdict(set)
        for id_, number in groups.items():
            own_groups[number].add(records[id_].group)
        query_labels = labels_by_id(queries, digests)
        return cls(
            total=total,
            photos=labels_by_id(photos, digests),
            queries=query_labels,
            groups=groups,
            places={id_: records[id_].row for id_ in (records if len(records) <= _MAX_PLACES else query_labels)},
            joined=sorted(number for number, names in own_groups.items() if len(names) > 1),
            rules=_StoredRules(**asdict(rules)),
        )

    def place(self, id_: str) -> str:
        """Describe a photo for a message: by where it was listed, or else by its label."""
        label = self.photos.get(id_) or self.queries.get(id_)
        return self.places.get(id_) or (f"a photo of {label}" if label else "a photo")


def photo_id(photo: AnyPhoto, digests: Digests) -> str:
    return digests.of(photo)[:PHOTO_ID_LENGTH]


def labels_by_id(records: Iterable[PhotoRecord], digests: Digests) -> dict[str, str]:
    return dict(sorted((photo_id(record.photo, digests), record.label) for record in records))


def records_by_id(records: Sequence[PhotoRecord], digests: Digests) -> dict[str, PhotoRecord]:
    """Among exact copies, the first is taken."""
    return {photo_id(record.photo, digests): record for record in reversed(records)}


def locate(
    wanted: Set[Id], candidates: Iterable[Candidate], ids_of: Callable[[Candidate], Iterable[Id]]
) -> tuple[list[Candidate], set[Id]]:
    """The candidates that have a wanted id, in order, and the wanted ids that are lost.

    Every `restore_*` function finds its photos through this. It stops once all are found, since `ids_of` opens files.
    """
    found, lost = [], set(wanted)
    for candidate in candidates:
        if not lost:
            break
        if matches := [id_ for id_ in ids_of(candidate) if id_ in wanted]:
            found.append(candidate)
            lost.difference_update(matches)
    return found, lost


def locate_records(labels: Mapping[str, str], records: Sequence[PhotoRecord], digests: Digests) -> list[PhotoRecord]:
    """The records of a manifest's photos, given its `labels` by photo id. Those that kept their label come first.

    To open few files, it looks among the photos that are scanned already, then in each missing photo's own class, and
    only then everywhere.
    """

    def id_of(record: PhotoRecord) -> str:
        return photo_id(record.photo, digests)

    def first_of_each(ids: Set[str], candidates: Sequence[PhotoRecord]) -> set[PhotoRecord]:
        matches, _ = locate(ids, candidates, lambda record: [id_of(record)])
        return set(records_by_id(matches, digests).values())

    unscanned = [record for record in records if not digests.is_scanned(record.photo)]
    found = [record for record in records if digests.is_scanned(record.photo) and id_of(record) in labels]

    missing_by_label, unscanned_by_label = defaultdict(set), defaultdict(list)
    for id_, label in labels.items() - {(id_of(record), record.label) for record in found}:
        missing_by_label[label].add(id_)
    for record in unscanned:
        unscanned_by_label[record.label].append(record)
    in_own_class: set[PhotoRecord] = set()
    for label, candidates in unscanned_by_label.items():
        in_own_class |= first_of_each(missing_by_label[label], candidates)
    found += [record for record in unscanned if record in in_own_class]

    relabelled = first_of_each(labels.keys() - set(map(id_of, found)), unscanned)
    found += [record for record in unscanned if record in relabelled]
    return sorted(found, key=lambda record: record.label != labels[id_of(record)])


def unchanged(manifest: Manifest, records: Mapping[str, PhotoRecord]) -> dict[str, PhotoRecord]:
    """The records, by photo id, that are still in their class and group. Renaming a whole one is no change."""
    old_labels = manifest.queries | manifest.photos
    new_labels = _renaming((old_labels[id_], record.label) for id_, record in records.items())
    kept = {id_: record for id_, record in records.items() if new_labels.get(old_labels[id_]) == record.label}
    if not manifest.places:  # trials, and the galleries of release 0.3, store neither places nor groups
        return kept
    old_groups = {id_: manifest.groups.get(id_, id_) for id_ in kept}
    new_groups = _renaming((old_groups[id_], record.group) for id_, record in kept.items())
    return {id_: record for id_, record in kept.items() if new_groups.get(old_groups[id_]) == record.group}


def _renaming(old_and_new: Iterable[tuple[Hashable, Hashable]]) -> dict[Hashable, Hashable]:
    """Match old classes (or groups) to new ones, one to one, given each photo's old and new.

    The pairs that share most photos are matched first. A tie goes to a class that kept its name.
    """
    names: dict[Hashable, Hashable] = {}
    taken: set[Hashable] = set()
    counts = Counter(old_and_new)
    for old, new in sorted(counts, key=lambda pair: (-counts[pair], pair[0] != pair[1])):
        if old not in names and new not in taken:
            names[old] = new
            taken.add(new)
    return names
