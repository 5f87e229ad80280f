"""From tables to a `PhotoDataset`. Every source of photos, a folder too, becomes tables and comes through here."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path

from latent_probes.data.attributes import attribute_named
from latent_probes.data.checks import shard_notes, value_notes
from latent_probes.data.columns import ID_HEADINGS, IMAGE_HEADINGS, PATH_HEADINGS, ColumnRoles, resolve_column
from latent_probes.data.dataset import DatasetOptions, MetadataColumns, PhotoDataset, PhotoRecord
from latent_probes.data.digests import AnyPhoto
from latent_probes.data.files import FileFinder
from latent_probes.data.in_memory import as_picture, path_in
from latent_probes.data.splits import (
    QUERY_AND_GALLERY,
    complement,
    split_depth,
    split_kind,
    splits_of_rows,
    with_inferred_splits,
)
from latent_probes.data.tables import MISSING, Table, canonical, heading_key, known_groups, unify_spelling
from latent_probes.errors import DataError, listed
from latent_probes.stimuli.images import Photo


def dataset_from_tables(
    tables: Sequence[Table], sliced_by: Sequence[str], options: DatasetOptions, root: Path | None = None
) -> PhotoDataset:
    """`root` is the folder that the tables were found in. If they have no labels, its subfolders are the classes."""
    return _DatasetBuilder(tables, columns_among(sliced_by, tables), options, root).build()


def columns_among(sliced_by: Sequence[str], tables: Sequence[Table]) -> list[str]:
    """The names of `--probe-by` that mean a column. One that spells an attribute does only if a table has it."""
    return [
        name
        for name in sliced_by
        if not attribute_named(name) or any(table.find([heading_key(name)]) for table in tables)
    ]


def names_of(tables: Sequence[Table]) -> str:
    """Name a folder's tables in a note. Files that hold photos are only counted, since notes go in reports."""
    if tables[0].image_columns:
        return f"{len(tables):,} Parquet file(s)"
    return listed(dict.fromkeys(Path(table.name).name for table in tables))


def class_of_path(parts: Sequence[str], classes: str | None) -> str:
    """The class folder in a path that starts below any split folder. Empty for a file that is in no folder."""
    if len(parts) < 2:
        return ""
    return parts[-2] if classes == "leaf" else parts[0]


class _DatasetBuilder:
    """Joins the tables' columns end to end, and then makes a record of each row."""

    def __init__(
        self, tables: Sequence[Table], sliced_by: Sequence[str], options: DatasetOptions, root: Path | None
    ) -> None:
        self._tables, self._sliced_by, self._options, self._root = tables, sliced_by, options, root
        self._name, self._verbatim = str(root or tables[0].name), tables[0].verbatim
        roles = [ColumnRoles.of(table, options) for table in tables]
        self._label_heading = next((one.label for one in roles if one.label), None)
        self._group_heading = next((one.group for one in roles if one.group), None)
        self._has_both_flags = any(one.is_query and one.is_gallery for one in roles)

        # Each of these has one item for each row.
        self._photos: list[AnyPhoto] = []
        self._keys: list[str] = []
        self._rows: list[str] = []
        self._labels: list[str] = []
        self._groups: list[str] = []
        self._splits: list[str] = []

        self._metadata = MetadataColumns()
        self._spare_headings: dict[str, str] = {}  # by `heading_key`
        self._unused_headings: list[str] = []
        self._possible_splits: list[str] = []  # the spare columns with few values
        self._class_numbers: dict[str, str] = {}
        self._found_in_subfolders = 0
        self._table_notes: list[str] = []

        one_for_each_split = len({table.split for table in tables}) == len(tables)
        for index, table in enumerate(tables):
            row_prefix = f"{table.split} " if one_for_each_split else f"file {index + 1} "
            self._add(table, roles[index], row_prefix if len(tables) > 1 else "")

    def _add(self, table: Table, roles: ColumnRoles, row_prefix: str) -> None:
        blank = [""] * len(table.rows)
        self._add_metadata(table, roles)
        if roles.label:
            names = table.names_by_number(roles.label)
            self._class_numbers |= {name: number for number, name in names.items()}
            self._labels += [names.get(cell, cell) for cell in table.column(roles.label, null="NA")]
        else:
            self._labels += ["NA"] * len(table.rows)
        self._groups += known_groups(table.column(roles.group), self._options.rules) if roles.group else blank
        self._splits += blank if self._options.pooled else splits_of_rows(table, roles)
        self._rows += [row_prefix + row for row in table.rows]
        self._add_photos(table, roles.path)
        if "path" not in self._options.column:
            self._table_notes += _guessed_path_notes(table, roles.path)

    def _add_metadata(self, table: Table, roles: ColumnRoles) -> None:
        """Register the spare and `--probe-by` columns. No other is kept, so large ones can be freed."""
        others = [heading for heading in table.header if heading_key(heading) and heading != roles.path]
        sliced = {name: resolve_column(table, name, "--probe-by", others) for name in self._sliced_by}
        for heading in sliced.values():
            table.column(heading)  # raises at a blank cell

        without_role = [heading for heading in others if heading not in astuple(roles)]
        uses = Counter(map(heading_key, table.header))
        spare = [one for one in without_role if one in table.scalar_columns and uses[heading_key(one)] == 1]
        for heading in spare:
            self._spare_headings.setdefault(heading_key(heading), heading)
        readers = {heading: table.readers[heading] for heading in spare}
        readers |= {name: table.readers[heading] for name, heading in sliced.items()}
        self._metadata.add_table(len(table.rows), readers)

        self._unused_headings += [heading for heading in without_role if heading not in sliced.values()]
        if not (roles.has_splits or table.split) or table.verbatim:
            few_valued = [one for one in spare if len(set(table.readers[one]())) < 10]
            self._possible_splits += [self._spare_headings[heading_key(one)] for one in few_valued]

    def _add_photos(self, table: Table, heading: str) -> None:
        if self._root and table.verbatim:
            self._keys += table.column(heading)
            self._photos += [Photo(self._root / key) for key in self._keys]
            return
        image_root = self._options.image_root or (table.path.parent if table.path else Path())
        finder = FileFinder(table, image_root, "Say where its paths start with --probe-image-root DIR.")
        for index, cell in enumerate(table.cells(heading)):
            key, path = str(len(self._keys)), path_in(cell)
            if path is None:
                self._photos.append(as_picture(cell, table, index))
            else:
                file = finder.find(path, index, heading)
                self._photos.append(Photo(file))
                if table.path:
                    key = Path(os.path.relpath(file, self._root or image_root)).as_posix()
            self._keys.append(key)
        self._found_in_subfolders += finder.found_in_subfolders

    def build(self) -> PhotoDataset:
        labels = self._labels if self._label_heading else self._folder_labels()
        kept = [index for index, label in enumerate(labels) if self._verbatim or label not in MISSING]
        if labels and not kept:
            raise DataError(
                f"In {self._name}, every {self._label_heading or 'label'} is missing (NA or -1). "
                "Give a split that has labels."
            )
        self._require_queries_and_gallery()
        records = self._records(kept, self._unified([labels[index] for index in kept]))

        depth = split_depth(self._root, [one.key for one in records]) if self._root and not self._verbatim else 0
        lacks_splits = not (self._options.pooled or any(record.split for record in records))
        if lacks_splits and depth:
            records = [replace(record, split=record.key.split("/")[depth - 1]) for record in records]
        records, labels_from = self._with_class_names(records, depth)
        dataset = PhotoDataset(
            self._name,
            records,
            self._notes(kept),
            labels_from=labels_from,
            groups_from=f"from the column {self._group_heading!r}" if self._group_heading else "",
            class_numbers=self._class_numbers,
            spare_headings=tuple(self._spare_headings.values()),
            sliced_by=tuple(self._sliced_by),
            rules=self._options.rules,
        )
        if lacks_splits and not depth and dataset.labelled:
            dataset = with_inferred_splits(dataset, list(dict.fromkeys(self._possible_splits)))
        return replace(dataset, notes=dataset.notes + self._unused_column_notes(dataset))

    def _unified(self, cells: list[str]) -> list[str]:
        return cells if self._verbatim else unify_spelling(cells)

    def _with_class_names(self, records: list[PhotoRecord], depth: int) -> tuple[list[PhotoRecord], str]:
        """Name the classes after their folders, if the labels are numbers that match those one to one.

        It also returns where the labels are from. `depth` is that of the split folders.
        """
        if self._verbatim or not self._label_heading:
            return records, f"the names of the {self._options.classes or 'top'} folders"
        source = f"the column {self._label_heading!r}"
        if self._root:
            source += f" of {names_of(self._tables)}"
            pairs = {(record.label, class_of_path(record.key.split("/")[depth:], "top")) for record in records}
            folders = dict(pairs)
            one_to_one = len(pairs) == len(folders) == len(set(folders.values()))
            if one_to_one and all(label.isdigit() and folder for label, folder in pairs):
                records = [replace(record, label=folders[record.label]) for record in records]
                return records, f"the names of the top folders, which agree with the numbers in {source}"
        return records, f"from {source}" + (", with the data set's own class names" if self._class_numbers else "")

    def _folder_labels(self) -> list[str]:
        """Each row's class folder, or NA if it has none. All are empty if folders give no labels."""
        classes = self._options.classes
        files = [photo.path for photo in self._photos if isinstance(photo, Photo)]
        all_are_files = len(files) == len(self._photos)
        if classes and not all_are_files:
            raise DataError(f"{self._name} holds the images themselves, in no folders. Leave out --probe-classes.")
        if not (all_are_files and (classes or self._root)):
            return [""] * len(self._photos)
        root = self._root or self._options.image_root or os.path.commonpath([file.absolute().parent for file in files])
        paths = [Path(os.path.relpath(file, root)).parts for file in files]
        if all(len(parts) > 1 and split_kind(parts[0]) for parts in paths):
            paths = [parts[1:] for parts in paths]
        labels = [class_of_path(parts, classes) for parts in paths]
        return [label or "NA" for label in labels] if any(labels) else labels

    def _require_queries_and_gallery(self) -> None:
        """Refuse `is_query` and `is_gallery` columns of which one is never true."""
        present = set(self._splits) & {"query", "gallery"}
        if self._has_both_flags and len(present) == 1 and QUERY_AND_GALLERY not in self._splits:
            absent = complement(present.pop())
            raise DataError(f"In {self._name}, no photo is marked is_{absent}. Mark some, or remove that column.")

    def _records(self, kept: list[int], labels: list[str]) -> list[PhotoRecord]:
        """One record for each photo in each of its splits. Rows that repeat a photo must agree."""
        splits = self._unified(self._splits)
        has_separate_queries = "query" in splits or "gallery" in splits
        first_by_key: dict[str, PhotoRecord] = {}
        records: dict[tuple[str, str], PhotoRecord] = {}
        for index, label in zip(kept, labels, strict=True):
            key, group = self._keys[index], self._group(index)
            record = PhotoRecord(
                self._photos[index], key, self._rows[index], label, group, splits[index], self._metadata, index
            )
            self._require_agreement(first_by_key.setdefault(key, record), record)
            if record.split == QUERY_AND_GALLERY and has_separate_queries:
                for split in ("query", "gallery"):
                    records.setdefault((key, split), replace(record, split=split))
            else:
                records.setdefault((key, record.split), record)
        return list(records.values())

    def _group(self, index: int) -> str:
        """A row with no group is a group of its own."""
        if group := self._groups[index]:
            return canonical(group)
        # A canonical cell has no capitals, so "Photo 3" cannot collide with one of the user's groups.
        return f"Photo {self._keys[index]}" if self._group_heading else self._keys[index]

    def _require_agreement(self, first: PhotoRecord, repeat: PhotoRecord) -> None:
        same_values = all(first.value(column) == repeat.value(column) for column in self._sliced_by)
        if (first.label, first.group) != (repeat.label, repeat.group) or not same_values:
            columns = " or ".join(["label", "group", *self._sliced_by])
            raise DataError(
                f"{self._name}, {repeat.row} lists {repeat.key} again with another {columns}. Keep one row."
            )

    def _notes(self, kept: list[int]) -> list[str]:
        notes = [*dict.fromkeys(self._table_notes), *shard_notes(self._tables)]
        if unlabelled := [self._rows[index] for index in sorted(set(range(len(self._rows))) - set(kept))]:
            notes.append(
                f"{len(unlabelled):,} photo(s) whose label is missing (NA) are left out: {listed(unlabelled)}."
            )
        ungrouped = [self._rows[index] for index in kept if not self._groups[index]]
        if self._group_heading and ungrouped:
            notes.append(
                f"{len(ungrouped):,} photo(s) whose group is missing (NA, -1 or the like) are each a "
                f"group of their own: {listed(ungrouped)}. If -1 is a real group, give --probe-keep-label=-1."
            )
        notes += value_notes("group", filter(None, (self._groups[i] for i in kept)), self._options.rules.kept_labels)
        for column in self._sliced_by:
            cells = self._metadata.cells(column)
            notes += value_notes(f"value of {column}", (cells[index] for index in kept))
        if self._found_in_subfolders:
            notes.append(f"The files of {self._found_in_subfolders:,} id(s) were found in subfolders.")
        return notes

    def _unused_column_notes(self, dataset: PhotoDataset) -> list[str]:
        inferred_split = set(self._spare_headings.values()) - set(dataset.spare_headings)
        unused = [heading for heading in dict.fromkeys(self._unused_headings) if heading not in inferred_split]
        if self._verbatim or not unused:
            return []
        return [
            f"Columns with no role: {listed(unused, 20)}. --probe-column ROLE=HEADING makes one the label, the group "
            "or the split, and --probe-by COLUMN gives recall for each value of one."
        ]


def _guessed_path_notes(table: Table, heading: str) -> list[str]:
    """Say which column gave the photos, where the user may have expected another."""
    notes = []
    if heading_key(heading) in ID_HEADINGS:
        notes.append(f"Each photo's file is found by its name in the column {heading!r}.")
    paths = table.find(PATH_HEADINGS)
    if heading in table.image_columns and heading_key(heading) not in IMAGE_HEADINGS and paths not in (None, heading):
        notes.append(f"The photos are the bytes in the column {heading!r}, not the files in {paths!r}.")
    return notes
