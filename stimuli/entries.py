"""All the user's photos, with their labels, groups and splits, however they were kept."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from latent_probes.common.photo_rules import PhotoRules
from latent_probes.stimuli.digests import AnyPhoto, Digests


@dataclass(frozen=True)
class Layout:
    """What the user says of how their photos are kept."""

    #: The heading of each role: path, label, group or split.
    column: Mapping[str, str] = field(default_factory=dict)
    image_root: Path | None = None
    #: Which folders are the classes: top or leaf. Without it, a label table comes first, and then top.
    classes: str | None = None
    rules: PhotoRules = field(default_factory=PhotoRules)


@dataclass(frozen=True, eq=False, slots=True)
class Entry:
    photo: AnyPhoto
    #: What the seeded order is drawn from. Like `group`, it is private and stays out of reports.
    key: str
    #: Where the user finds it, in words that hold no file name.
    row: str
    #: Empty where the photos have no labels.
    label: str
    group: str
    split: str = ""
    #: Its value in each column that was asked for.
    values: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Album:
    name: str
    entries: list[Entry]
    #: What the user should know of how it was read. They go in reports, so they name no photo's file.
    notes: list[str] = field(default_factory=list)
    digests: Digests = field(default_factory=Digests)
    #: Where the labels and the groups came from, as the end of "The labels are ...".
    labels_from: str = ""
    groups_from: str = ""
    #: For a class whose name stands for a number, that number. The seeded order is drawn from it.
    class_numbers: Mapping[str, str] = field(default_factory=dict)
    passed_over: Sequence[Path] = ()
    rules: PhotoRules = field(default_factory=PhotoRules)
    #: For each file that is named like an augmented or edited version of another, that other.
    versions: Mapping[AnyPhoto, AnyPhoto] = field(default_factory=dict)

    @property
    def labelled(self) -> bool:
        return any(entry.label for entry in self.entries)
