"""Splits: recognising them in the names of folders, files and columns, and deciding which searches which."""

from __future__ import annotations

import os
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from latent_probes.data.columns import ColumnRoles
from latent_probes.data.dataset import Doubt, PhotoDataset, PhotoRecord
from latent_probes.data.files import subfolders, walk
from latent_probes.data.tables import MISSING, Table, canonical
from latent_probes.errors import DataError, listed
from latent_probes.stimuli.images import Photo

#: The splits of rows whose `is_query` and `is_gallery` are both true, and both false.
QUERY_AND_GALLERY, NEITHER = "query and gallery", "neither"
_SPLITS_BY_FLAGS = {
    (True, True): QUERY_AND_GALLERY,
    (True, False): "query",
    (False, True): "gallery",
    (False, False): NEITHER,
}
#: The words in the name of each kind of split. A name with words of several kinds is of the first.
_WORDS_BY_KIND = {
    "query": {"query", "queries", "probe"},
    "gallery": {"gallery", "index", "database", "reference", "db"},
    "train": {"train", "training", "trainval"},
    "val": {"val", "valid", "validation", "dev", "eval"},
    "test": {"test", "testing", "holdout"},
}
#: The other words in the heading of a column that marks a split, as in is_training_img but not covid_test.
_FLAG_WORDS = {"is", "in", "for", "use", "set", "split", "data", "image", "img"}
_HOW_TO_POOL = "To let all the photos search each other, give --probe-column split=none."
_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", unicodedata.normalize("NFKC", name).lower())


def split_kind(name: str) -> str | None:
    """`train` for Training, train2017 or seg_train, and so on. None for a name that is not a split's."""
    words = _words(name)
    return next((kind for kind, known in _WORDS_BY_KIND.items() if not known.isdisjoint(words)), None)


def _is_only_a_split(name: str) -> bool:
    """True of `test` and `test set`, and not of `test track`."""
    words = set(_words(name)) - _FLAG_WORDS
    return bool(words) and all(map(split_kind, words))


def are_queries_and_gallery(names: Iterable[str]) -> bool:
    """Whether, as splits, some of these would search the others."""
    return all(_query_and_gallery_splits(list(names)))


def complement(kind: str) -> str:
    """The split of the false rows, in a column such as `is_train` that marks one kind."""
    return {"query": "gallery", "gallery": "query", "train": "test"}.get(kind, "train")


def split_folders(folders: Sequence[Path], *, by_leaf: bool = False) -> list[Path]:
    """The sibling folders that are splits rather than classes.

    A class may be called `train` too, so either all have a split's name, or several do and they share a class.
    """
    named = [folder for folder in folders if split_kind(folder.name)]
    if len(folders) > 1 and len({split_kind(folder.name) for folder in named}) < 2:
        return []
    if len(named) == len(folders):
        return named
    splits_by_class: Counter[str] = Counter()
    for folder in named:
        classes = walk(folder).folders[1:] if by_leaf else subfolders(folder)
        splits_by_class.update({class_folder.name for class_folder in classes})
    return named if any(count > 1 for count in splits_by_class.values()) else []


def split_depth(root: Path, paths: Collection[str]) -> int:
    """The depth under `root` of the split folders in these relative paths, or 0 if they have none.

    The splits may lie under folders that all the paths share, as in `archive/images/train/`.
    """
    folders = {tuple(path.split("/")[:-1]) for path in paths}
    for depth, level in enumerate(zip(*folders, strict=False), 1):
        names = set(level)
        if names <= {folder.name for folder in split_folders(subfolders(root))}:
            return depth
        if len(names) > 1:
            break
        root /= names.pop()
    return 0


def split_of_table(root: Path, file: Path) -> str:
    """The split that a table's folder or file name gives, as in `test-00000-of-00002.parquet`. Empty if none."""
    *folders, name = file.relative_to(root).parts
    stem = re.sub(r"-\d+-of-\d+.*|\.\w+$", "", name)
    return next(filter(split_kind, [*folders, *re.split(r"[-_]\d+[-_]?|\.", stem)]), "")


def splits_of_rows(table: Table, roles: ColumnRoles) -> list[str]:
    """Each row's split: by `is_query` and `is_gallery` if they hold anything, else by its column, else the table's."""
    is_query = _flags(table, roles.is_query) if roles.is_query else []
    is_gallery = _flags(table, roles.is_gallery) if roles.is_gallery else []
    if any(flag is not None for flag in is_query + is_gallery):
        pairs = zip(is_query or _negated(is_gallery), is_gallery or _negated(is_query), strict=True)
        return [_SPLITS_BY_FLAGS[bool(query), bool(gallery)] for query, gallery in pairs]
    if not roles.split:
        return [table.split] * len(table.rows)
    cells = table.column(roles.split, allow_blanks=True)
    kind = split_kind(roles.split)
    if kind and _are_booleans(cells):  # a column such as is_valid
        return [kind if flag else complement(kind) for flag in _flags(table, roles.split)]
    names = table.names_by_number(roles.split)
    return [names.get(cell, cell) for cell in cells]


def _are_booleans(cells: Iterable[str]) -> bool:
    return all(canonical(cell) in _BOOLEANS for cell in set(cells))


def _flags(table: Table, heading: str) -> list[bool | None]:
    """A column of true and false, with None for a blank or missing cell."""
    cells = table.column(heading, allow_blanks=True)
    flags = {cell: _BOOLEANS.get(canonical(cell)) for cell in dict.fromkeys(cells)}
    for cell, flag in flags.items():
        if flag is None and cell and cell not in MISSING:
            raise DataError(f"{table.where(cells.index(cell))} has {cell!r} under {heading}. Write true or false.")
    return [flags[cell] for cell in cells]


def _negated(flags: list[bool | None]) -> list[bool | None]:
    """True for the rows that are false. In a column with no false cell, a blank means false."""
    if False in flags:
        return [flag is False for flag in flags]
    return [flag is None for flag in flags]


def with_inferred_splits(dataset: PhotoDataset, headings: Sequence[str]) -> PhotoDataset:
    """For photos with no splits, take those that one of these spare columns names, or else those of their folders.

    A column that is likely but not sure to be the split is a `Doubt`.
    """
    records, is_allowed = dataset.records, dataset.rules.version > 2
    columns = {heading: [record.value(heading) for record in records] for heading in headings}
    naming = [heading for heading, cells in columns.items() if _names_splits(set(cells))]
    marking = [heading for heading, cells in columns.items() if _marks_a_split(heading, set(cells))]
    by_folder = _split_folders_of(records)
    folders = listed(sorted(set(by_folder) - {""}))

    if is_allowed and len(naming) == 1 and all(map(_is_only_a_split, set(columns[naming[0]]))):
        splits, note = columns[naming[0]], f"The splits are from the column {naming[0]!r}. {_HOW_TO_POOL}"
        dataset = replace(dataset, spare_headings=tuple(one for one in dataset.spare_headings if one not in naming))
    elif is_allowed and by_folder and not naming:
        splits, note = by_folder, f"The folders {folders} are read as splits. {_HOW_TO_POOL}"
    elif naming or marking:
        is_likely = marking or any(_is_only_a_split(cell) for heading in naming for cell in set(columns[heading]))
        note = _unused_split_note(naming + marking)
        return replace(dataset, notes=[*dataset.notes, Doubt(note) if is_likely else note])
    elif by_folder:
        note = f"The folders {folders} are not read as splits, so their photos all search each other."
        return replace(dataset, notes=[*dataset.notes, note])
    else:
        return dataset
    records = [replace(record, split=split) for record, split in zip(records, splits, strict=True)]
    return replace(dataset, records=records, notes=[*dataset.notes, note])


def _names_splits(values: set[str]) -> bool:
    values = values - MISSING - {""}
    return are_queries_and_gallery(values) and 2 * sum(bool(split_kind(value)) for value in values) > len(values)


def _marks_a_split(heading: str, values: set[str]) -> bool:
    values = values - {""}
    return _is_only_a_split(heading) and len(values) > 1 and _are_booleans(values)


def _split_folders_of(records: Sequence[PhotoRecord]) -> list[str]:
    """Each photo's folder that is named like a split, at any depth, if most have one. A class's name is no split's."""
    places = [(record.photo.path.parent, record.label) for record in records if isinstance(record.photo, Photo)]
    if len(places) < len(records):
        return []
    root = os.path.commonpath([folder.absolute() for folder, _ in set(places)])
    splits = {}
    for folder, label in set(places):
        names = folder.absolute().relative_to(root).parts
        splits[folder, label] = next((name for name in names if name != label and _is_only_a_split(name)), "")
    found = [splits[place] for place in places]
    return found if 2 * found.count("") < len(found) and are_queries_and_gallery(set(found)) else []


def _unused_split_note(headings: Sequence[str]) -> str:
    others = f", as does {listed(map(repr, headings[1:]))}" if headings[1:] else ""
    flag = f"--probe-column {shlex.quote(f'split={headings[0]}')}"
    return f"The column {headings[0]!r} looks like a split{others}. To use it, give {flag}. {_HOW_TO_POOL}"


def queries_and_gallery(dataset: PhotoDataset) -> tuple[list[PhotoRecord], list[PhotoRecord], list[str]]:
    """The queries, the gallery, and notes. With no queries, each gallery photo searches all the others."""
    records = dataset.records
    names = sorted({record.split for record in records})
    if names == [""]:
        return [], records, []
    if QUERY_AND_GALLERY in names:
        gallery = [record for record in records if record.split == QUERY_AND_GALLERY]
        return [], gallery, _left_out_notes(records, [QUERY_AND_GALLERY])

    query_splits, gallery_splits = _query_and_gallery_splits(names)
    if "query" in map(split_kind, query_splits) and not gallery_splits and dataset.rules.version > 2:
        gallery_splits = [name for name in names if name not in query_splits]  # it has a name of its own, as `shop`
    if not (dataset.labelled and query_splits and gallery_splits):
        if len(names) < 2:
            return [], records, []
        cause = "they do not name both queries and a gallery" if dataset.labelled else "there are no labels"
        return [], records, [f"The splits {listed(map(repr, names))} are pooled, since {cause}."]

    queries = [record for record in records if record.split in query_splits]
    gallery = [record for record in records if record.split in gallery_splits]
    query_names, gallery_names = listed(query_splits), listed(name or "the rest" for name in gallery_splits)
    shared_labels = {record.label for record in queries} & {record.label for record in gallery}
    if not shared_labels and "query" not in map(split_kind, query_splits):
        note = f"The photos of {query_names} share no class with {gallery_names}, so they search each other."
        return [], queries, [note]
    notes = []
    if (query_splits, gallery_splits) != (["query"], ["gallery"]):
        notes.append(f"The queries are from {query_names}, and the gallery from {gallery_names}.")
    return queries, gallery, notes + _left_out_notes(records, query_splits + gallery_splits)


def _query_and_gallery_splits(splits: Sequence[str]) -> tuple[list[str], list[str]]:
    """The names of the splits that search, and of those that are searched. Either list may be empty."""

    def of_kind(*kinds: str) -> list[str]:
        return [split for split in splits if split_kind(split) in kinds]

    held_out = of_kind("val", "test")
    if of_kind("query"):
        return of_kind("query"), of_kind("gallery") or held_out or of_kind("train")
    return held_out, of_kind("gallery") or of_kind("train")


def _left_out_notes(records: Sequence[PhotoRecord], used_splits: Sequence[str]) -> list[str]:
    others = Counter(record.split for record in records if record.split not in used_splits)
    if not others:
        return []
    if list(others) == [NEITHER]:
        return [f"{others.total()} photo(s) are marked as neither query nor gallery, and are left out."]
    return [f"{others.total()} photo(s) of other splits are left out: {listed(map(repr, sorted(others)))}."]
