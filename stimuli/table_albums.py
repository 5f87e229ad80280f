"""The photos that one table lists, or several that are each a shard or a split."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path

from latent_probes.errors import DataError, listed
from latent_probes.stimuli.doubts import unused_split_notes, value_notes
from latent_probes.stimuli.entries import Album, Entry, Layout
from latent_probes.stimuli.images import Photo, Picture
from latent_probes.stimuli.listed_files import FileFinder
from latent_probes.stimuli.photo_rows import as_picture, path_in
from latent_probes.stimuli.roles import ID_HEADINGS, PATH_HEADINGS, Roles, named_heading
from latent_probes.stimuli.split_columns import splits_of
from latent_probes.stimuli.splits import BOTH_SIDES, class_folder, kind_of, other_side
from latent_probes.stimuli.tables import MISSING, Table, heading_key, meaning, one_spelling


def table_album(tables: Sequence[Table], columns: Sequence[str], layout: Layout, root: Path | None = None) -> Album:
    """`root` is the folder that the tables were found in. Its folders are the classes if they have no label."""
    reader = _Reader(columns, layout, root, [Roles.of(table, layout) for table in tables])
    apart = len({table.split for table in tables}) == len(tables)
    for number, (table, roles) in enumerate(zip(tables, reader.roles, strict=True), 1):
        reader.add(table, roles, "" if len(tables) == 1 else f"{table.split} " if apart else f"file {number} ")
    return reader.album(str(root or tables[0].name))


class _Reader:
    def __init__(self, columns: Sequence[str], layout: Layout, root: Path | None, roles: list[Roles]) -> None:
        self.roles = roles
        self._columns, self._layout, self._root = columns, layout, root
        self._has_labels = any(one.label for one in roles)
        self._photos: list[Photo | Picture] = []
        self._keys: list[str] = []
        self._rows: list[str] = []
        self._labels: list[str] = []
        self._groups: list[str] = []
        self._splits: list[str] = []
        self._values: dict[str, list[str]] = {column: [] for column in columns}
        self._numbers: dict[str, str] = {}
        self._unused: dict[str, None] = {}
        self._found_below = 0
        self._notes: dict[str, None] = {}

    def add(self, table: Table, roles: Roles, prefix: str) -> None:
        count = len(table.rows)
        others = [heading for heading in table.header if heading_key(heading) and heading != roles.path]
        wanted = {column: named_heading(table, column, "--probe-by", others) for column in self._columns}
        unused = [heading for heading in others if heading not in (*astuple(roles), *wanted.values())]
        self._unused |= dict.fromkeys(unused)
        if not (roles.split or roles.is_query or roles.is_gallery or table.split):
            self._notes |= dict.fromkeys(unused_split_notes(table, unused))
        for column, heading in wanted.items():
            self._values[column] += table.column(heading)
        if roles.label:
            names = table.names(roles.label)
            self._numbers |= {name: number for number, name in names.items()}
            self._labels += [names.get(cell, cell) for cell in table.column(roles.label, null="NA")]
        elif self._has_labels:
            self._labels += ["NA"] * count
        self._groups += table.column(roles.group) if roles.group else ["NA"] * count
        self._splits += splits_of(table, roles)
        self._rows += [prefix + row for row in table.rows] if prefix else table.rows
        self._add_photos(table, roles.path)
        guessed = "path" not in self._layout.column and heading_key(roles.path) not in ("image", "img", "photo")
        if guessed and heading_key(roles.path) in ID_HEADINGS:
            self._notes[f"Each photo's file is found by its name in the column {roles.path!r}."] = None
        paths = table.find(PATH_HEADINGS)
        if guessed and roles.path in table.image_columns and paths not in (None, roles.path):
            self._notes[f"The photos are the bytes in the column {roles.path!r}, not the files in {paths!r}."] = None

    def _add_photos(self, table: Table, heading: str) -> None:
        start = self._layout.image_root or (table.path.parent if table.path else Path())
        finder = FileFinder(table, start, "Say where its paths start with --probe-image-root DIR.")
        for index, cell in enumerate(table.cells(heading)):
            key, path = str(len(self._keys)), path_in(cell)
            if path is None:
                self._photos.append(as_picture(cell, table, index))
            else:
                self._photos.append(Photo(file := finder.find(path, index, heading)))
                key = Path(os.path.relpath(file, self._root or start)).as_posix() if table.path else key
            self._keys.append(key)
        self._found_below += finder.found_below

    def _folder_labels(self, name: str) -> list[str]:
        classes, start = self._layout.classes, self._root or self._layout.image_root
        files = [photo.path for photo in self._photos if isinstance(photo, Photo)]
        if classes and len(files) < len(self._photos):
            raise DataError(f"{name} holds the images themselves, in no folders. Leave out --probe-classes.")
        if not (classes or self._root) or len(files) < len(self._photos):
            return [""] * len(self._photos)
        start = start or Path(os.path.commonpath([file.absolute().parent for file in files]))
        paths = [Path(os.path.relpath(file, start)).parts for file in files]
        in_splits = all(len(parts) > 1 and kind_of(parts[0]) for parts in paths)
        labels = [class_folder(parts[in_splits:], classes) for parts in paths]
        return [label or "NA" for label in labels] if any(labels) else labels

    def album(self, name: str) -> Album:
        label, group = (next(filter(None, (getattr(r, role) for r in self.roles)), None) for role in ("label", "group"))
        cells = self._labels if label else self._folder_labels(name)
        kept = [index for index, cell in enumerate(cells) if cell not in MISSING]
        if not kept:
            raise DataError(f"In {name}, every {label} is missing (NA or -1). Give a split that has labels.")
        marked = set(self._splits) if any(roles.is_query and roles.is_gallery for roles in self.roles) else set()
        if len(sides := marked & {"query", "gallery"}) == 1 and BOTH_SIDES not in marked:
            raise DataError(f"In {name}, no photo is marked is_{other_side(*sides)}. Mark some, or remove that column.")
        entries = self._entries(name, kept, one_spelling([cells[index] for index in kept]))
        notes = list(self._notes)
        if lacking := [row for row, cell in zip(self._rows, cells, strict=True) if cell in MISSING]:
            notes.append(f"{len(lacking):,} photo(s) whose label is missing (NA) are left out: {listed(lacking)}.")
        if group and (alone := [self._rows[index] for index in kept if self._groups[index] in MISSING]):
            notes.append(
                f"{len(alone):,} photo(s) whose group is missing (NA) are each a group of their own: {listed(alone)}."
            )
        notes += value_notes("group", (self._groups[index] for index in kept if self._groups[index] not in MISSING))
        for column, values in self._values.items():
            notes += value_notes(f"value of {column}", (values[index] for index in kept))
        if self._found_below:
            notes.append(f"The files of {self._found_below:,} id(s) were found in subfolders.")
        if self._unused:
            notes.append(
                f"Columns not used: {listed(self._unused, 20)}. --probe-column ROLE=HEADING makes one the label, "
                "the group or the split, and --probe-by COLUMN gives recall for each value of one."
            )
        source = f"from the column {label!r}" + ", with the data set's own class names" * bool(self._numbers)
        return Album(
            name,
            entries,
            notes,
            labels_from=source if label else f"the names of the {self._layout.classes or 'top'} folders",
            groups_from=f"from the column {group!r}" if group else "",
            class_numbers=self._numbers,
        )

    def _entries(self, name: str, kept: list[int], labels: list[str]) -> list[Entry]:
        splits, values = one_spelling(self._splits), {c: one_spelling(cells) for c, cells in self._values.items()}
        grouped = any(one.group for one in self.roles)
        only_both = {"query", "gallery"}.isdisjoint(splits)
        first: dict[str, Entry] = {}
        entries: dict[tuple[str, str], Entry] = {}
        for i, label in zip(kept, labels, strict=True):
            key = self._keys[i]
            # No cell has capitals once it is folded, so "Photo 3" is apart from a group called 3.
            group = meaning(self._groups[i]) if self._groups[i] not in MISSING else f"Photo {key}" if grouped else key
            entry = Entry(
                self._photos[i], key, self._rows[i], label, group, splits[i], {c: values[c][i] for c in values}
            )
            earlier = first.setdefault(key, entry)
            if (earlier.label, earlier.group, earlier.values) != (entry.label, entry.group, entry.values):
                differing = " or ".join(["label", "group", *self._columns])
                raise DataError(f"{name}, {entry.row} lists {key} again with another {differing}. Keep one row.")
            twice = entry.split == BOTH_SIDES and not only_both
            for one in [replace(entry, split=side) for side in ("query", "gallery")] if twice else [entry]:
                entries.setdefault((key, one.split), one)
        return list(entries.values())
