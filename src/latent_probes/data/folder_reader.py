"""A folder as tables: its label tables, else its Parquet shards, else one made of the names of its folders."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

from latent_probes.data.checks import (
    MASK_FOLDERS,
    mask_folder_notes,
    nested_folder_notes,
    other_table_notes,
    passed_over_notes,
    possible_tables,
)
from latent_probes.data.columns import ColumnRoles, read_photo_table
from latent_probes.data.dataset import DatasetOptions, PhotoDataset
from latent_probes.data.files import PARQUET, VIDEOS, Listing, require_images, subfolders, walk
from latent_probes.data.splits import split_folders, split_of_table
from latent_probes.data.table_reader import class_of_path, columns_among, dataset_from_tables, names_of
from latent_probes.data.tables import Table, unify_spelling
from latent_probes.errors import DataError, listed
from latent_probes.stimuli.images import has_image_suffix

#: The tables that are read without being named. Of several in one folder, the first in this list is read.
_LABEL_TABLES = [f"{stem}.{suffix}" for stem in ("metadata", "labels") for suffix in ("csv", "tsv", "jsonl", "parquet")]
_IMAGE_FOLDER = re.compile("(jpeg)?images?|imgs?|photos|pictures", re.IGNORECASE)
#: If a split's only folder has such a name, or it has no folder, its photos are unlabelled.
_GENERIC_FOLDER = re.compile(f"{_IMAGE_FOLDER.pattern}|data|unlabell?ed|", re.IGNORECASE)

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
    def of(cls, root: Path, tops: list[Path], splits: list[Path], without: Collection[Path] = ()) -> _Folder:
        listing = walk(root, without={*without, *(set(tops) - set(splits) if splits else ())})
        return cls(root, tops, splits, listing, [file for file in listing.files if has_image_suffix(file.name)])


def dataset_from_folder(root: Path, sliced_by: Sequence[str], options: DatasetOptions) -> PhotoDataset:
    folder = _list_root(root, by_leaf=options.classes == "leaf")
    label_tables, spare_tables = _label_tables(folder, sliced_by, options)
    notes = [_unused_table_note(table) for table in spare_tables[:1]]
    tables = label_tables or _shards(folder, options)
    if not tables:
        _require_no_columns(folder, sliced_by, options)
        table = _table_of_folder_names(folder, options, notes)
        tables = [_with_spare_columns(table, spare_tables, options, notes)]
    try:
        dataset = dataset_from_tables(tables, sliced_by, options, root)
    except DataError as error:
        if not label_tables:
            raise
        raise DataError(f"{error} To go by the folders' names instead, give --probe-classes top.") from error

    used = {root / record.key for record in dataset.records}
    read = used | {table.path for table in tables}
    passed_over = [file for file in folder.listing.passed_over + folder.listing.files if file not in read]
    already_noted = {table.path for table in spare_tables}
    others = [file for file in possible_tables(passed_over, folder.images) if file not in already_noted]
    notes += dataset.notes
    if not tables[0].verbatim and (unlisted := sum(file not in used for file in folder.images)):
        names = names_of(tables)
        notes.append(f"{unlisted:,} image(s) in the folder have no row or no label in {names}, and are left out.")
    notes += passed_over_notes([file for file in passed_over if not has_image_suffix(file.name)])
    notes += other_table_notes(others)
    if tables[0].verbatim and not options.classes:
        notes += _table_above_notes(root)
    notes += mask_folder_notes(root, [file for file in folder.images if file in used])
    return replace(dataset, notes=notes, passed_over=passed_over)


def _table_above_notes(root: Path) -> list[str]:
    for name in _LABEL_TABLES:
        if (root.absolute().parent / name).is_file():
            return [f"The folder above has {name}, which is not used. To use it, give it as the photos."]
    return []


def _list_root(root: Path, *, by_leaf: bool) -> _Folder:
    tops = subfolders(root)
    if by_leaf and len(tops) == 1:  # an unpacked archive has one folder around its splits
        inner = subfolders(tops[0])
        if len(split_folders(inner)) > 1:
            tops = inner
    return _Folder.of(root, tops, split_folders(tops, by_leaf=by_leaf))


def _read_table(folder: _Folder, file: Path, options: DatasetOptions) -> Table:
    return replace(read_photo_table(file, options), split=split_of_table(folder.root, file))


def _asks_for_columns(sliced_by: Sequence[str], options: DatasetOptions, tables: Sequence[Table] = ()) -> bool:
    return bool(columns_among(sliced_by, tables) or options.column or options.image_root)


def _require_no_columns(folder: _Folder, sliced_by: Sequence[str], options: DatasetOptions) -> None:
    """Refuse the options that only a table can satisfy."""
    if _asks_for_columns(sliced_by, options):
        columns, others = columns_among(sliced_by, []), possible_tables(folder.listing.passed_over, folder.images)
        need = f"column {columns[0]}" if columns else "columns or paths for --probe-column and --probe-image-root"
        remedy = f"Give the table itself, such as {listed(others, 3)}." if others else "Give a CSV that lists them."
        raise DataError(f"{folder.root} is a folder, so it has no {need}. {remedy}")


def _label_tables(
    folder: _Folder, sliced_by: Sequence[str], options: DatasetOptions
) -> tuple[list[Table], list[Table]]:
    """The tables called metadata or labels: those that decide what is read, or else those that only add columns."""
    is_needed = _asks_for_columns(sliced_by, options)
    if options.classes and not (is_needed or sliced_by):
        return [], []
    tables = _read_label_tables(folder, options, is_needed)
    if _asks_for_columns(sliced_by, options, tables):
        return tables, []
    if options.classes:
        return [], []
    roles = [ColumnRoles.of(table, options) for table in tables]
    return (tables, []) if any(one.label or one.group or one.has_splits for one in roles) else ([], tables)


def _read_label_tables(folder: _Folder, options: DatasetOptions, is_needed: bool) -> list[Table]:
    """At most one is read from each subfolder."""
    files = [file for file in folder.listing.passed_over if file.name.lower() in _LABEL_TABLES]
    tables: dict[Path, Table] = {}
    for file in sorted(files, key=lambda file: (file.parent, _LABEL_TABLES.index(file.name.lower()))):
        if file.parent in tables:
            continue
        try:
            table = _read_table(folder, file, options)
            ColumnRoles.of(table, options)  # raises if it lists no photos
        except DataError:
            if is_needed or (file.stem.lower() == "metadata" and file.suffix != ".csv"):
                raise
            continue  # it may be a list of classes; `other_table_notes` names it
        tables[file.parent] = table
    return list(tables.values())


def _with_spare_columns(table: Table, others: list[Table], options: DatasetOptions, notes: list[str]) -> Table:
    """Join the columns of tables that give no labels to a folder's table, by path."""
    if not others:
        return table
    try:
        described = dataset_from_tables(others, (), replace(options, pooled=True), table.path)
    except DataError:  # nothing that is gated depends on these tables
        notes.append("The scan cannot match that table's rows to the photos.")
        return table
    records, spare = {record.key: record for record in described.records}, described.spare_headings

    def read(heading: str) -> list[str]:
        return [records[key].value(heading) if key in records else "" for key in table.cells("path")]

    readers = {heading: partial(read, heading) for heading in spare} | dict(table.readers)
    return replace(table, header=list(readers), readers=readers, scalar_columns=spare)


def _unused_table_note(table: Table) -> str:
    return (
        f"{Path(table.name).name} gives no labels, as none of its headings is a label's: {listed(table.header, 20)}. "
        "Name the label's column with --probe-column label=HEADING."
    )


def _shards(folder: _Folder, options: DatasetOptions) -> list[Table]:
    """The Parquet files that hold images, unless there are also image files in what may be class folders."""
    if len({file.parent for file in folder.images} - {folder.root}) > 1:
        return []
    files = [file for file in folder.listing.passed_over if file.suffix.lower() in PARQUET]
    tables = [_read_table(folder, file, options) for file in files]
    return [table for table in tables if table.image_columns]


def _table_of_folder_names(folder: _Folder, options: DatasetOptions, notes: list[str]) -> Table:
    """A row for each photo, with its folders' names as the label and the split. It adds to `notes`."""
    masks = _mask_folders(folder) if options.rules.version > 2 else []
    if masks:
        names = listed(sorted({mask.name for mask in masks}))
        notes.append(f"The images in folders named {names} are left out. If they are photos, rename those folders.")
        folder = _Folder.of(folder.root, folder.tops, folder.splits, masks)
    unlabelled = _unlabelled_splits(folder) if options.rules.version > 1 else []
    notes += [f"The photos in {split.name} are in no class folders, and are left out." for split in unlabelled]
    if unlabelled:
        folder = _Folder.of(folder.root, folder.tops, [one for one in folder.splits if one not in unlabelled], masks)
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
    return _as_table(folder, files_by_folder, parent_depth, labelled=bool(top_classes))


def _as_table(folder: _Folder, files_by_folder: _FilesByFolder, parent_depth: int, labelled: bool) -> Table:
    class_folders = sorted(files_by_folder)
    labels = [parts[-1] if labelled else "" for parts in class_folders]
    if folder.splits:  # train/Dog and test/dog are one class
        labels = unify_spelling(labels)
    rows: list[str] = []
    columns: dict[str, list[str]] = {"path": [], "label": [], "split": []}
    counts: Counter[tuple[str, str]] = Counter()
    for parts, label in zip(class_folders, labels, strict=True):
        split = parts[parent_depth - 1] if folder.splits else ""
        for file in files_by_folder[parts]:
            counts[split, label] += 1
            rows.append(" ".join(filter(None, [split, label, f"photo {counts[split, label]}"])))
            columns["path"].append("/".join(file.parts[len(folder.root.parts) :]))
            columns["label"].append(label)
            columns["split"].append(split)
    return replace(Table.of_columns(folder.root, rows, columns), verbatim=True)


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


def _mask_folders(folder: _Folder) -> list[Path]:
    """The folders of masks or thumbnails that lie beside the photos, or beside a folder such as `images`.

    Beside any other folder, `masks` may well be a class.
    """
    counts = Counter(file.parent for file in folder.images)
    with_images = {ancestor for parent in counts for ancestor in (parent, *parent.parents)}
    folders = [path for path in folder.listing.folders[1:] if path in with_images]
    with_image_folder = {path.parent for path in folders if _IMAGE_FOLDER.fullmatch(path.name)}
    masks = [path for path in folders if path.name.lower() in MASK_FOLDERS]
    with_classes = {path.parent for path in set(folders) - set(masks) if not _IMAGE_FOLDER.fullmatch(path.name)}
    return [
        path
        for path in masks
        if path.parent not in with_classes
        and (path.parent in with_image_folder or 0 < counts[path] <= counts[path.parent])
    ]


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
