"""All the user's photos, with their labels, groups and splits, from folders, a CSV or memory."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from latent_probes.errors import DataError, did_you_mean, listed
from latent_probes.stimuli.folders import check_headers, images_under, listed_files, loose_images, rank, subfolders
from latent_probes.stimuli.images import Digests, Photo, Picture
from latent_probes.stimuli.photo_rows import Records
from latent_probes.stimuli.splits import split_folders
from latent_probes.stimuli.tables import Table, folded, heading_key, one_spelling, read_table

#: A folder or a CSV, or photos in memory in any form that `Records` takes.
PhotoSource: TypeAlias = str | os.PathLike[str] | Records | Mapping[Any, Any] | Iterable[Any]

PATH_HEADINGS = ("path", "filepath", "imagepath", "file", "filename", "image")
LABEL_HEADINGS = ("label", "class", "category")
GROUP_HEADINGS = ("group", "groupid", "patient", "patientid", "subject", "subjectid")


@dataclass(frozen=True, eq=False)
class Entry:
    photo: Photo | Picture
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
    notes: list[str] = field(default_factory=list)
    digests: Digests = field(default_factory=Digests)

    @property
    def labelled(self) -> bool:
        return any(entry.label for entry in self.entries)


def shuffled(entries: Iterable[Entry], seed: int) -> list[Entry]:
    return sorted(entries, key=lambda entry: (rank(seed, entry.key), folded(entry.split)))


def read_album(source: PhotoSource, columns: Sequence[str] = ()) -> Album:
    """`columns` are those whose values are wanted, beside the label, the group and the split."""
    if not isinstance(source, str | os.PathLike):
        album = _from_records(source if isinstance(source, Records) else Records.of(source), columns)
    elif (path := Path(source)).is_dir():
        if columns:
            raise DataError(f"{path} is a folder, so it has no column {columns[0]}. Give a CSV that has one.")
        album = _from_folders(path)
    elif path.exists():
        album = _from_table(read_table(path, {"path": PATH_HEADINGS}, {"label": LABEL_HEADINGS}), columns)
    else:
        raise DataError(f"{path} does not exist. Give a folder of class folders, or a CSV of path and label.")
    if not album.entries:
        raise DataError(f"{album.name} holds no images. Give a folder of class folders, or a CSV of path and label.")
    if album.labelled and len({entry.label for entry in album.entries}) < 2:
        raise DataError(f"{album.name} has 1 class(es), and 2 are needed. Give each its own folder or label.")
    check_headers([entry.photo.path for entry in album.entries if isinstance(entry.photo, Photo)])
    return album


def _in_folder(root: Path, folder: Path, label: str, split: str) -> list[Entry]:
    entries = []
    for number, file in enumerate(images_under(folder), 1):
        key = file.relative_to(root).as_posix()
        row = " ".join(filter(None, [split, label, f"photo {number}"]))
        entries.append(Entry(Photo(file), key, row, label, key, split))
    if label and not entries:
        raise DataError(f"The class folder {folder} holds no images. Add some or remove it.")
    return entries


def _from_folders(root: Path) -> Album:
    tops = subfolders(root)
    splits = split_folders(tops)
    parts = {top: top.name for top in splits} or {root: ""}
    classes = {part: subfolders(part) for part in parts}
    notes = _layout_notes(tops, splits)
    if not any(classes.values()):
        return Album(str(root), [entry for part in parts for entry in _in_folder(root, part, "", parts[part])], notes)
    if loose := sum(len(loose_images(folder)) for folder in {root, *parts}):
        notes.append(f"{loose} image(s) outside any class folder are left out.")
    folders = [(folder, split) for part, split in parts.items() for folder in classes[part]]
    labels = [folder.name for folder, _ in folders]
    entries = []
    for (folder, split), label in zip(folders, one_spelling(labels) if splits else labels, strict=True):
        entries += _in_folder(root, folder, label, split)
    return Album(str(root), entries, notes)


def _layout_notes(tops: list[Path], splits: list[Path]) -> list[str]:
    if splits:
        others = f" {len(tops) - len(splits)} other folder(s) are left out." if len(splits) < len(tops) else ""
        return [f"The folders {listed(split.name for split in splits)} are read as splits, not as classes.{others}"]
    layouts = {tuple(folder.name for folder in subfolders(top)) for top in tops}
    if len(layouts) == 1 and len(layouts.pop()) > 1:
        names = listed(top.name for top in tops)
        return [f"The classes are {names}, and each holds the same subfolders. If those are the classes, give a CSV."]
    return []


def _from_table(table: Table, columns: Sequence[str]) -> Album:
    heading = table.find(PATH_HEADINGS) or "path"
    files = listed_files(table, heading)
    keys = [Path(os.path.relpath(file, table.path.parent)).as_posix() for file in files]
    places = [(Photo(file), key, f"line {line}") for file, key, line in zip(files, keys, table.rows, strict=True)]
    return _annotated(str(table.path), places, table, heading, columns)


def _from_records(records: Records, columns: Sequence[str]) -> Album:
    heading = records.find(("image", "img", "photo", *PATH_HEADINGS))
    if heading is None:
        raise DataError(f"The photos have the keys {listed(records.header)}. Give each row an `image`.")
    places = [(photo, str(index), f"item {index}") for index, photo in enumerate(records.photos(heading))]
    return _annotated("The set of photos", places, records, heading, columns)


def _annotated(
    name: str,
    places: Sequence[tuple[Photo | Picture, str, str]],
    table: Table | Records,
    photo_heading: str,
    columns: Sequence[str],
) -> Album:
    """Give each photo, key and row what the table's other columns say of it."""
    label, group, split = (table.find(accepted) for accepted in (LABEL_HEADINGS, GROUP_HEADINGS, ("split",)))
    others = [heading for heading in table.header if heading_key(heading) and heading != photo_heading]
    wanted = {column: _wanted_heading(name, column, others) for column in columns}
    blank = [""] * len(places)
    labels = one_spelling(table.column(label)) if label else blank
    groups = [folded(cell) for cell in table.column(group)] if group else [key for _, key, _ in places]
    splits = one_spelling(table.column(split, blanks=True)) if split else blank
    values = {column: one_spelling(table.column(heading)) for column, heading in wanted.items()}

    first: dict[str, Entry] = {}
    entries: dict[tuple[str, str], Entry] = {}
    for i, (photo, key, row) in enumerate(places):
        entry = Entry(photo, key, row, labels[i], groups[i], splits[i], {c: values[c][i] for c in columns})
        earlier = first.setdefault(key, entry)
        if (earlier.label, earlier.group, earlier.values) != (entry.label, entry.group, entry.values):
            differing = " or ".join(["label", "group", *columns])
            raise DataError(f"{name}, {row} lists {key} again with another {differing}. Keep one row.")
        entries.setdefault((key, entry.split), entry)
    notes = []
    if unused := [heading for heading in others if heading not in (label, group, split, *wanted.values())]:
        notes.append(f"Columns not used: {listed(unused, 20)}. --probe-by COLUMN gives recall for each value of one.")
    return Album(name, list(entries.values()), notes)


def _wanted_heading(name: str, column: str, headings: list[str]) -> str:
    for heading in headings:
        if heading_key(heading) == heading_key(column):
            return heading
    raise DataError(
        f"{name} has no column {column!r}.{did_you_mean(column, headings)} Choose from: {listed(headings, 20)}."
    )
