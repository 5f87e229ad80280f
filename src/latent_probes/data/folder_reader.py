"""From a folder to a `PhotoDataset`: by its label tables, else its Parquet shards, else the names of its folders."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from latent_probes.data.checks import (
    mask_folder_notes,
    nested_folder_notes,
    other_table_notes,
    passed_over_notes,
    possible_tables,
    shard_notes,
)
from latent_probes.data.columns import ColumnRoles, read_photo_table
from latent_probes.data.dataset import DatasetOptions, PhotoDataset, PhotoRecord
from latent_probes.data.files import PARQUET, VIDEOS, Listing, require_images, subfolders, walk
from latent_probes.data.splits import split_depth, split_folders, split_of_table
from latent_probes.data.table_reader import class_of_path, columns_among, dataset_from_tables
from latent_probes.data.tables import Table, unify_spelling
from latent_probes.errors import DataError, listed
from latent_probes.stimuli.images import Photo, has_image_suffix

#: The tables that are read without being named. Of several in one folder, the first in this list is read.
_LABEL_TABLES = [f"{stem}.{suffix}" for stem in ("metadata", "labels") for suffix in ("csv", "tsv", "jsonl", "parquet")]
#: If a split's only folder has such a name, or it has no folder, its photos are unlabelled.
_GENERIC_FOLDER = re.compile("(jpeg)?images?|imgs?|photos|pictures|data|unlabell?ed|", re.IGNORECASE)

#: The files in each class folder, by the parts of that folder's path.
_FilesByFolder: TypeAlias = dict[tuple[str, ...], list[Path]]


@dataclass(frozen=True)
class _Folder:
    root: Path
    #: The top-level folders, and those among them that are splits.
    tops: list[Path]
    splits: list[Path]
    #: If there are splits, the other top-level folders are left out of these two.
    listing: Listing
    images: list[Path]

    @classmethod
    def of(cls, root: Path, tops: list[Path], splits: list[Path]) -> _Folder:
        listing = walk(root, without=set(tops) - set(splits) if splits else ())
        return cls(root, tops, splits, listing, [file for file in listing.files if has_image_suffix(file.name)])


def dataset_from_folder(root: Path, sliced_by: Sequence[str], options: DatasetOptions) -> PhotoDataset:
    folder = _list_root(root, by_leaf=options.classes == "leaf")
    columns = columns_among(sliced_by, [])
    needs_table = bool(columns or options.column or options.image_root)
    tables = _label_tables(folder, options, needs_table) if needs_table or sliced_by or not options.classes else []
    unused_tables: list[Table] = []
    needs_table = needs_table or bool(columns_among(sliced_by, tables))
    if options.classes and not needs_table:
        tables = []
    elif not (needs_table or any(_has_annotations(table, options) for table in tables)):
        tables, unused_tables = [], tables
    notes = [_unused_table_note(table) for table in unused_tables[:1]]

    if tables:
        dataset = _from_label_tables(folder, tables, sliced_by, options)
    elif tables := _shards(folder, options):
        dataset = _from_shards(folder, tables, sliced_by, options)
    elif needs_table:
        others = possible_tables(folder.listing.passed_over, folder.images)
        need = f"column {columns[0]}" if columns else "columns or paths for --probe-column and --probe-image-root"
        remedy = f"Give the table itself, such as {listed(others, 3)}." if others else "Give a CSV that lists them."
        raise DataError(f"{root} is a folder, so it has no {need}. {remedy}")
    else:
        dataset = _with_spare_columns(_from_folder_names(folder, options), folder, unused_tables, options)

    used = {table.path for table in tables}
    used |= {record.photo.path for record in dataset.records if isinstance(record.photo, Photo)}
    passed_over = [file for file in folder.listing.passed_over + folder.listing.files if file not in used]
    already_noted = {table.path for table in unused_tables}
    notes += dataset.notes
    notes += passed_over_notes([file for file in passed_over if not has_image_suffix(file.name)])
    notes += other_table_notes([one for one in possible_tables(passed_over, folder.images) if one not in already_noted])
    notes += mask_folder_notes(root, [file for file in folder.images if file in used])
    return replace(dataset, notes=notes, passed_over=passed_over)


def _list_root(root: Path, *, by_leaf: bool) -> _Folder:
    tops = subfolders(root)
    if by_leaf and len(tops) == 1:  # an unpacked archive has one folder around its splits
        inner = subfolders(tops[0])
        if len(split_folders(inner)) > 1:
            tops = inner
    return _Folder.of(root, tops, split_folders(tops, by_leaf=by_leaf))


def _read_table(folder: _Folder, file: Path, options: DatasetOptions) -> Table:
    return replace(read_photo_table(file, options), split=split_of_table(folder.root, file))


def _label_tables(folder: _Folder, options: DatasetOptions, needs_table: bool) -> list[Table]:
    """Read the tables called metadata or labels, at most one from each subfolder."""
    files = [file for file in folder.listing.passed_over if file.name.lower() in _LABEL_TABLES]
    tables: dict[Path, Table] = {}
    for file in sorted(files, key=lambda file: (file.parent, _LABEL_TABLES.index(file.name.lower()))):
        if file.parent in tables:
            continue
        try:
            table = _read_table(folder, file, options)
            ColumnRoles.of(table, options)  # raises if it lists no photos
        except DataError:
            if needs_table or (file.stem.lower() == "metadata" and file.suffix != ".csv"):
                raise
            continue  # it may be a list of classes; `other_table_notes` names it
        tables[file.parent] = table
    return list(tables.values())


def _has_annotations(table: Table, options: DatasetOptions) -> bool:
    roles = ColumnRoles.of(table, options)
    return bool(roles.label or roles.group or roles.has_splits)


def _with_spare_columns(
    dataset: PhotoDataset, folder: _Folder, tables: list[Table], options: DatasetOptions
) -> PhotoDataset:
    """Add the columns of tables that give no labels. The folders still decide which photos there are."""
    if not tables:
        return dataset
    try:
        described = dataset_from_tables(tables, (), options, folder.root)
    except DataError:  # nothing that is gated depends on these tables
        return replace(dataset, notes=[*dataset.notes, "The scan cannot match that table's rows to the photos."])
    metadata, rows = described.records[0].metadata, {record.photo: record.metadata_row for record in described.records}
    blank = metadata.add_blank_row()
    records = [replace(one, metadata=metadata, metadata_row=rows.get(one.photo, blank)) for one in dataset.records]
    return replace(dataset, records=records, spare_headings=described.spare_headings)


def _unused_table_note(table: Table) -> str:
    return (
        f"{Path(table.name).name} gives no labels, as none of its headings is a label's: {listed(table.header, 20)}. "
        "Name the label's column with --probe-column label=HEADING."
    )


def _from_label_tables(
    folder: _Folder, tables: list[Table], sliced_by: Sequence[str], options: DatasetOptions
) -> PhotoDataset:
    """Read the tables, and take from the photos' folders any splits and class names that the tables lack."""
    try:
        dataset = dataset_from_tables(tables, sliced_by, options, folder.root)
    except DataError as error:
        raise DataError(f"{error} To go by the folders' names instead, give --probe-classes top.") from error
    records, notes, labels_from = dataset.records, list(dataset.notes), dataset.labels_from
    names = listed(dict.fromkeys(table.path.name for table in tables if table.path))
    keys = {record.key for record in records}
    if unlisted := sum(Path(os.path.relpath(file, folder.root)).as_posix() not in keys for file in folder.images):
        notes.append(f"{unlisted:,} image(s) in the folder have no row or no label in {names}, and are left out.")
    depth = split_depth(folder.root, keys)
    if depth and not any(record.split for record in records):
        records = [replace(record, split=record.key.split("/")[depth - 1]) for record in records]
    if any(ColumnRoles.of(table, options).label for table in tables):
        labels_from += f" of {names}"
        if folder_names := _folders_by_class_number(records, depth):
            records = [replace(record, label=folder_names[record.label]) for record in records]
            labels_from = f"the names of the top folders, which agree with the numbers in {names}"
    return replace(dataset, records=records, notes=notes, labels_from=labels_from)


def _folders_by_class_number(records: list[PhotoRecord], depth: int) -> dict[str, str]:
    """Map each label to its class folder, if the labels are numbers and match the folders one to one."""
    pairs = {(record.label, class_of_path(record.key.split("/")[depth:], "top")) for record in records}
    folders = dict(pairs)
    one_to_one = len(pairs) == len(folders) == len(set(folders.values()))
    return folders if one_to_one and all(label.isdigit() and folder for label, folder in pairs) else {}


def _shards(folder: _Folder, options: DatasetOptions) -> list[Table]:
    """The Parquet files that hold images, unless there are also image files in what may be class folders."""
    if len({file.parent for file in folder.images} - {folder.root}) > 1:
        return []
    files = [file for file in folder.listing.passed_over if file.suffix.lower() in PARQUET]
    tables = [_read_table(folder, file, options) for file in files]
    return [table for table in tables if table.image_columns]


def _from_shards(
    folder: _Folder, tables: list[Table], sliced_by: Sequence[str], options: DatasetOptions
) -> PhotoDataset:
    dataset = dataset_from_tables(tables, sliced_by, options, folder.root)
    notes = shard_notes([table.path for table in tables if table.path])
    if folder.images:
        notes.append(f"{len(folder.images):,} image(s) outside the Parquet files are left out.")
    labels_from = f"{dataset.labels_from}, in {len(tables):,} Parquet file(s)"
    return replace(dataset, notes=notes + dataset.notes, labels_from=labels_from)


def _from_folder_names(folder: _Folder, options: DatasetOptions) -> PhotoDataset:
    """Take the folders' names as the labels and the splits.

    The records are made here and not through a `Table`, whose rules for cells do not hold for folders: a folder called
    NA is a class, and `Cat` beside `cat` is a second class.
    """
    unlabelled = _unlabelled_splits(folder) if options.rules.version > 1 else []
    notes = [f"The photos in {split.name} are in no class folders, and are left out." for split in unlabelled]
    if unlabelled:
        folder = _Folder.of(folder.root, folder.tops, [split for split in folder.splits if split not in unlabelled])
    if not options.classes:
        notes += _table_above_notes(folder.root)
    if folder.splits:
        note = f"The folders {listed(split.name for split in folder.splits)} are read as splits, not as classes."
        if others := len(folder.tops) - len(folder.splits):
            note += f" {others} other folder(s) are left out."
        notes.append(note)

    # Depths count the parts of a whole path. The top class folders lie in the splits, or else in the root.
    parent_depth = len((folder.splits[0] if folder.splits else folder.root).parts)
    top_classes = [path for path in folder.listing.folders if len(path.parts) == parent_depth + 1]
    class_depth = parent_depth + 1 if top_classes else parent_depth
    files_by_folder: _FilesByFolder = defaultdict(list)
    loose_images = 0
    for file in folder.listing.files:
        if len(file.parts) > class_depth:
            files_by_folder[file.parts[:-1] if options.classes == "leaf" else file.parts[:class_depth]].append(file)
        elif has_image_suffix(file.name):
            loose_images += 1
    if loose_images:
        notes.append(f"{loose_images} image(s) outside any class folder are left out.")
    require_images([file for files in files_by_folder.values() for file in files])

    if top_classes:
        nesting_notes = nested_folder_notes(files_by_folder, class_depth, options.classes)
        if options.classes != "leaf":
            empty = [path for path in top_classes if path.parts not in files_by_folder]
            notes += _check_empty_classes(empty, class_depth, folder.listing, nesting_notes)
        notes += nesting_notes
    records = _records(folder, files_by_folder, parent_depth, labelled=bool(top_classes))
    labels_from = f"the names of the {options.classes or 'top'} folders"
    return PhotoDataset(str(folder.root), records, notes, labels_from=labels_from)


def _records(folder: _Folder, files_by_folder: _FilesByFolder, parent_depth: int, labelled: bool) -> list[PhotoRecord]:
    class_folders = sorted(files_by_folder)
    labels = [parts[-1] if labelled else "" for parts in class_folders]
    if folder.splits:  # train/Dog and test/dog are one class
        labels = unify_spelling(labels)
    records = []
    counts: Counter[tuple[str, str]] = Counter()
    for parts, label in zip(class_folders, labels, strict=True):
        split = parts[parent_depth - 1] if folder.splits else ""
        for file in files_by_folder[parts]:
            key = "/".join(file.parts[len(folder.root.parts) :])
            counts[split, label] += 1
            row = " ".join(filter(None, [split, label, f"photo {counts[split, label]}"]))
            records.append(PhotoRecord(Photo(file), key, row, label, group=key, split=split))
    return records


def _check_empty_classes(empty: list[Path], class_depth: int, listing: Listing, hints: list[str]) -> list[str]:
    """Refuse a class folder with no photos, unless it holds videos. Returns a note on those that do."""
    with_videos = {file.parts[:class_depth] for file in listing.passed_over if file.suffix.lower() in VIDEOS}
    for path in empty:
        if path.parts not in with_videos:
            cause = f"The class folder {path} holds no images. Give a folder of class folders alone, or a table."
            tables = other_table_notes(possible_tables(listing.passed_over, listing.files))
            raise DataError(" ".join([cause, *hints, *tables]))
    if not empty:
        return []
    return [f"These folders hold videos but no photos, and are not classes: {listed(path.name for path in empty)}."]


def _unlabelled_splits(folder: _Folder) -> list[Path]:
    """The splits with no class folders, such as test/images, provided that another split does have them.

    A split with a label file of its own is refused: leaving it out would search other photos than the user meant.
    """
    unlabelled = {}
    for split in folder.splits:
        depth = len(split.parts)
        files = [file for file in folder.listing.files if file.parts[:depth] == split.parts]
        names = {class_of_path(file.parts[depth:], "top") for file in files}
        if len(names) == 1:
            name = names.pop()
            if _GENERIC_FOLDER.fullmatch(name) or name == split.name:
                unlabelled[split] = split / name, files
    if len(unlabelled) == len(folder.splits):
        return []
    for split, (image_folder, files) in unlabelled.items():
        sidecars = [file for file in folder.listing.passed_over if file.is_relative_to(split)]
        if tables := possible_tables(sidecars, files):
            raise DataError(
                f"The photos in {image_folder} are in no class folders. Their labels may be in {listed(tables, 3)}, "
                "which is not read beside class folders. Put them in one folder for each class, or list all the "
                "photos in one table with the columns path, label and split."
            )
    return list(unlabelled)


def _table_above_notes(root: Path) -> list[str]:
    for name in _LABEL_TABLES:
        if (root.absolute().parent / name).is_file():
            return [f"The folder above has {name}, which is not used. To use it, give it as the photos."]
    return []
