"""The photos in a folder: labelled by the tables in it, inside its Parquet files, or by its folders' names."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from latent_probes.errors import DataError, listed
from latent_probes.stimuli.entries import Album, Entry, Layout
from latent_probes.stimuli.folder_notes import (
    masks_notes,
    nesting_notes,
    other_tables_notes,
    passed_over_notes,
    possible_tables,
    shard_notes,
)
from latent_probes.stimuli.folders import PARQUET, VIDEOS, Contents, require_images, subfolders, walked
from latent_probes.stimuli.images import Photo, has_image_suffix
from latent_probes.stimuli.roles import Roles, photo_table
from latent_probes.stimuli.splits import class_folder, kind_of, split_folders
from latent_probes.stimuli.table_albums import table_album
from latent_probes.stimuli.tables import Table, one_spelling

#: The tables that are read without being asked for. Of several in one folder, the first is.
_LABEL_TABLES = [f"{stem}.{end}" for stem in ("metadata", "labels") for end in ("csv", "tsv", "jsonl", "parquet")]
#: A split's only folder is no class if it has such a name, or none.
_NO_CLASS = re.compile("(jpeg)?images?|imgs?|photos|pictures|data|unlabell?ed|", re.IGNORECASE)


def folder_album(root: Path, columns: Sequence[str], layout: Layout) -> Album:
    tops = subfolders(root)
    if layout.classes == "leaf" and len(tops) == 1 and len(split_folders(inner := subfolders(tops[0]))) > 1:
        tops = inner  # an unpacked archive has one folder around its splits
    splits = split_folders(tops, by_leaf=layout.classes == "leaf")
    found = walked(root, without=set(tops) - set(splits) if splits else ())
    images = [file for file in found.files if has_image_suffix(file.name)]
    asked = bool(columns or layout.column or layout.image_root)
    tables, unused = _label_tables(root, found, layout, asked) if asked or not layout.classes else ([], {})
    notes = list(unused.values())[:1]
    if tables:
        album = _from_tables(root, tables, columns, layout, images)
    elif len({file.parent for file in images} - {root}) < 2 and (tables := _shards(root, found, layout)):
        album = table_album(tables, columns, layout, root)
        album = replace(album, labels_from=f"{album.labels_from}, in {len(tables):,} Parquet file(s)")
        notes += shard_notes([table.path for table in tables if table.path])
        notes += [f"{len(images):,} image(s) outside the Parquet files are left out."] * bool(images)
    elif asked:
        others = possible_tables(found.passed_over, images)
        need = f"column {columns[0]}" if columns else "columns or paths for --probe-column and --probe-image-root"
        remedy = f"Give the table itself, such as {listed(others, 3)}." if others else "Give a CSV that lists them."
        raise DataError(" ".join([f"{root} is a folder, so it has no {need}.", remedy, *notes]))
    else:
        unlabelled = _without_class_folders(splits, found) if layout.rules.version > 1 else []
        splits = [split for split in splits if split not in unlabelled]
        in_classes = walked(root, without=set(tops) - set(splits)) if unlabelled else found
        album = _from_names(root, tops, splits, in_classes, layout.classes)
        notes += [f"The photos in {split.name} are in no class folders, and are left out." for split in unlabelled]
        notes += [] if layout.classes else _table_above_notes(root)
    used = {table.path for table in tables} | {e.photo.path for e in album.entries if isinstance(e.photo, Photo)}
    passed = [file for file in found.passed_over + found.files if file not in used]
    notes += album.notes + passed_over_notes([file for file in passed if not has_image_suffix(file.name)])
    notes += other_tables_notes([file for file in possible_tables(passed, images) if file not in unused])
    photos = [file for file in images if file in used]
    notes += masks_notes(root, photos)
    return replace(album, notes=notes, passed_over=passed)


def _without_class_folders(splits: list[Path], found: Contents) -> list[Path]:
    """Beside splits that have classes, those whose photos are in one folder that is no class, such as test/images.

    One that has a label file of its own is refused, since leaving it out would search other photos than were meant.
    """
    unlabelled = {}
    for split in splits:
        files = [file for file in found.files if file.parts[: len(split.parts)] == split.parts]
        names = {class_folder(file.parts[len(split.parts) :], "top") for file in files}
        if len(names) == 1 and (_NO_CLASS.fullmatch(name := names.pop()) or name == split.name):
            unlabelled[split] = split / name, files
    if len(unlabelled) == len(splits):
        return []
    for split, (folder, files) in unlabelled.items():
        if tables := possible_tables([file for file in found.passed_over if file.is_relative_to(split)], files):
            raise DataError(
                f"The photos in {folder} are in no class folders. Their labels may be in {listed(tables, 3)}, which "
                "is not read beside class folders. Put them in one folder for each class, or list all the photos in "
                "one table with the columns path, label and split."
            )
    return list(unlabelled)


def _table_above_notes(root: Path) -> list[str]:
    above = root.absolute().parent
    names = [name for name in _LABEL_TABLES if (above / name).is_file()]
    return [f"The folder above has {name}, which is not used. To use it, give it as the photos." for name in names[:1]]


def _split_of(root: Path, file: Path) -> str:
    """From a folder's name, or from a shard's, as in `test-00000-of-00002.parquet`."""
    *folders, name = file.relative_to(root).parts
    stem = re.sub(r"-\d+-of-\d+.*|\.\w+$", "", name)
    return next(filter(kind_of, [*folders, *re.split(r"[-_]\d+[-_]?|\.", stem)]), "")


def _label_tables(root: Path, found: Contents, layout: Layout, asked: bool) -> tuple[list[Table], dict[Path, str]]:
    """Those that say something of their photos, and a note on each that does not."""
    named = [file for file in found.passed_over if file.name.lower() in _LABEL_TABLES]
    tables: dict[Path, Table] = {}
    unused, useful = {}, asked
    for file in sorted(named, key=lambda file: (file.parent, _LABEL_TABLES.index(file.name.lower()))):
        if file.parent in tables:
            continue
        try:
            roles = Roles.of(table := photo_table(file, layout), layout)
        except DataError:
            if asked or (file.stem.lower() == "metadata" and file.suffix != ".csv"):
                raise
            continue  # it may be a list of classes, and is named among the other tables
        tables[file.parent] = replace(table, split=_split_of(root, file))
        useful |= any([roles.label, roles.group, roles.split, roles.is_query, roles.is_gallery])
        unused[file] = (
            f"{file.name} is not used, since none of its headings is a label's: {listed(table.header, 20)}. "
            "Name the label's column with --probe-column label=HEADING."
        )
    return (list(tables.values()), {}) if useful else ([], unused)


def _shards(root: Path, found: Contents, layout: Layout) -> list[Table]:
    files = [file for file in found.passed_over if file.suffix.lower() in PARQUET]
    tables = [replace(photo_table(file, layout), split=_split_of(root, file)) for file in files]
    return [table for table in tables if table.image_columns]


def _from_tables(root: Path, tables: list[Table], columns: Sequence[str], layout: Layout, images: list[Path]) -> Album:
    names = listed(dict.fromkeys(table.path.name for table in tables if table.path))
    try:
        album = table_album(tables, columns, layout, root)
    except DataError as error:
        raise DataError(f"{error} To go by the folders' names instead, give --probe-classes top.") from error
    entries, notes, source = album.entries, album.notes, album.labels_from
    keys = {entry.key for entry in entries}
    if unlisted := sum(Path(os.path.relpath(file, root)).as_posix() not in keys for file in images):
        notes.append(f"{unlisted:,} image(s) in the folder have no row or no label in {names}, and are left out.")
    depth = _depth_of_splits(root, keys)
    if depth and not any(entry.split for entry in entries):
        entries = [replace(entry, split=entry.key.split("/")[depth - 1]) for entry in entries]
    if any(Roles.of(table, layout).label for table in tables):
        source += f" of {names}"
        if by_number := _folders_of_numbers(entries, depth):
            entries = [replace(entry, label=by_number[entry.label]) for entry in entries]
            source = f"the names of the top folders, which agree with the numbers in {names}"
    return replace(album, entries=entries, notes=notes, labels_from=source)


def _depth_of_splits(root: Path, keys: set[str]) -> int:
    """How far down the folders of the splits are, under any that all the photos share. 0 if there are none."""
    paths = {tuple(key.split("/")[:-1]) for key in keys}
    for depth, names in enumerate(map(set, zip(*paths, strict=False)), 1):
        if names <= {folder.name for folder in split_folders(subfolders(root))}:
            return depth
        if len(names) > 1:
            break
        root = root.joinpath(*names)
    return 0


def _folders_of_numbers(entries: list[Entry], depth: int) -> dict[str, str]:
    """Each label's folder, if the labels are numbers that stand for the class folders."""
    pairs = {(entry.label, class_folder(entry.key.split("/")[depth:], "top")) for entry in entries}
    one_each = len(pairs) == len(dict(pairs)) == len({folder for _, folder in pairs})
    return dict(pairs) if one_each and all(label.isdigit() and folder for label, folder in pairs) else {}


def _from_names(root: Path, tops: list[Path], splits: list[Path], found: Contents, classes: str | None) -> Album:
    """The folders' names are the labels."""
    depth, notes = len((splits[0] if splits else root).parts), []
    if splits:
        others = f" {len(tops) - len(splits)} other folder(s) are left out." if len(splits) < len(tops) else ""
        notes.append(
            f"The folders {listed(split.name for split in splits)} are read as splits, not as classes.{others}"
        )
    class_tops = [folder for folder in found.folders if len(folder.parts) == depth + 1]
    in_class = depth + 1 if class_tops else depth
    folders: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    loose = 0
    for file in found.files:
        if len(file.parts) > in_class:
            folders[file.parts[: -1 if classes == "leaf" else in_class]].append(file)
        else:
            loose += has_image_suffix(file.name)
    if loose:
        notes.append(f"{loose} image(s) outside any class folder are left out.")
    require_images([file for files in folders.values() for file in files])
    filmed = {file.parts[: depth + 1] for file in found.passed_over if file.suffix.lower() in VIDEOS}
    empty = [] if classes == "leaf" else [top for top in class_tops if top.parts not in folders]
    if no_photos := [top.name for top in empty if top.parts in filmed]:
        notes.append(f"These folders hold videos but no photos, and are not classes: {listed(no_photos)}.")
    if empty := [top for top in empty if top.parts not in filmed]:
        remedies = nesting_notes(folders, in_class, classes) + other_tables_notes(
            possible_tables(found.passed_over, found.files)
        )
        cause = f"The class folder {empty[0]} holds no images. Give a folder of class folders alone, or a table."
        raise DataError(" ".join([cause, *remedies]))
    places = sorted(folders)
    labels = [parts[-1] if class_tops else "" for parts in places]
    entries, numbers = [], Counter[tuple[str, str]]()
    for parts, label in zip(places, one_spelling(labels) if splits else labels, strict=True):
        split = parts[depth - 1] if splits else ""
        for file in folders[parts]:
            key = "/".join(file.parts[len(root.parts) :])
            numbers[split, label] += 1
            row = " ".join(filter(None, [split, label, f"photo {numbers[split, label]}"]))
            entries.append(Entry(Photo(file), key, row, label, key, split))
    notes += nesting_notes(folders, depth + 1, classes) if class_tops else []
    return Album(str(root), entries, notes, labels_from=f"the names of the {classes or 'top'} folders")
