"""Warnings that the photos may have been read otherwise than the user meant.

Each function returns a list of notes, usually empty. Notes go in reports, so none names a photo's file.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from latent_probes.common.photo_rules import NO_LABEL_WORDS
from latent_probes.data.files import EDITS, PARQUET, TABLES, TEXTS, VIDEOS
from latent_probes.data.splits import are_booleans, split_kind
from latent_probes.data.tables import MISSING, Table, as_text, canonical, folded, unify_spelling
from latent_probes.errors import listed

#: Limits on looking for a list of photos among a folder's text files.
_MAX_TEXT_FILES, _MAX_BYTES_READ = 50, 2**16
_MASK_FOLDERS = {"masks", "segmentations", "annotations", "labels", "thumbnails", "thumbs"}
#: Cells that may mark a missing value, but may also be a real name, and so are kept with a warning.
_MAYBE_MISSING = {"none", "unknown", "missing", "?", "-", "--", ".", "-1", *map(folded, MISSING)}


def nested_folder_notes(
    files_by_folder: Mapping[tuple[str, ...], Sequence[Path]], depth: int, classes: str | None
) -> list[str]:
    """Warn where nested folders leave the classes in doubt. `depth` counts the parts of a top class folder's path."""
    if classes == "leaf":
        return _repeated_leaf_notes(files_by_folder, depth)
    if classes:
        return []
    leaves: set[str] = set()
    subfolders: dict[str, set[str]] = defaultdict(set)
    for parts, files in files_by_folder.items():
        nested = [file for file in files if len(file.parts) > depth + 1]
        leaves |= {file.parts[-2] for file in nested}
        subfolders[parts[-1]] |= {file.parts[depth] for file in nested}
    if not leaves:
        return []
    all_alike = len(subfolders) > 1 and len(set(map(frozenset, subfolders.values()))) == 1
    return [
        f"The top folders ({listed(sorted(subfolders))}) are taken for the classes, but "
        f"{'each holds the same subfolders' if all_alike else 'they hold further folders'}. "
        f"To take the {len(leaves):,} innermost folder name(s) instead, give --probe-classes leaf."
    ]


def _repeated_leaf_notes(folders: Iterable[tuple[str, ...]], depth: int) -> list[str]:
    paths_by_name = defaultdict(set)
    for parts in folders:
        paths_by_name[parts[-1]].add(tuple(part for part in parts[depth - 1 :] if not split_kind(part)))
    repeated = sorted(name for name, paths in paths_by_name.items() if len(paths) > 1)
    if not repeated:
        return []
    return [
        f"Leaf folders of one name are one class, wherever they lie: {listed(map(repr, repeated))}. "
        "If they are different classes, rename them or give a table."
    ]


def possible_tables(passed_over: Sequence[Path], images: Sequence[Path]) -> list[Path]:
    """The tables, and the text files that name several photos. Sidecars, which are named after a photo, are neither."""
    files = [file for file in passed_over if file.suffix.lower() in TABLES | TEXTS]
    if not files:
        return []
    names = {name for image in images for name in (image.name, image.stem)}
    files = [file for file in files if file.name.partition(".")[0] not in names and file.stem not in names]
    files.sort(key=lambda file: len(file.parts))

    def lists_photos(file: Path) -> bool:
        with suppress(OSError), file.open("rb") as stream:
            words = set(re.findall(r"[\w.-]+", stream.read(_MAX_BYTES_READ).decode(errors="replace")))
            return len(words & names) > 1
        return False

    tables = [file for file in files if file.suffix.lower() in TABLES]
    texts = [file for file in files if file.suffix.lower() in TEXTS][:_MAX_TEXT_FILES]
    return tables + [file for file in texts if lists_photos(file)]


def other_table_notes(tables: Sequence[Path]) -> list[str]:
    if not tables:
        return []
    names = listed(dict.fromkeys(table.name for table in tables), 8)
    return [f"These may be label tables, and are not used: {names}. To use one, give it as the photos."]


def passed_over_notes(files: Sequence[Path]) -> list[str]:
    if not files:
        return []
    videos = sum(file.suffix.lower() in VIDEOS for file in files)
    edits = sum(file.suffix.lower() in EDITS for file in files)
    counts = {"video(s)": videos, "edit file(s)": edits, "other file(s)": len(files) - videos - edits}
    return [f"Passed over: {', '.join(f'{count:,} {kind}' for kind, count in counts.items() if count)}."]


def shard_notes(files: Sequence[Path]) -> list[str]:
    """Warn of missing shards, and of sets of shards with one name, which may be versions of the same photos."""
    shard_sets: Counter[tuple[Path, str, int]] = Counter()
    for file in files:
        if match := re.fullmatch(r"(.*)-\d+-of-(\d+)\b.*", file.name):
            shard_sets[file.parent, match[1], int(match[2])] += 1
    notes = []
    partial = [f"{count} of {total} for {name}" for (_, name, total), count in shard_sets.items() if count < total]
    if partial:
        notes.append(f"Only some shards are read: {listed(partial)}. To read all, give a folder that holds them all.")
    if len(shard_sets) > len({name for _, name, _ in shard_sets}):
        folders = sorted({folder.name for folder, _, _ in shard_sets})
        notes.append(
            f"Several sets of shards are pooled, from {listed(folders)}. "
            "If they are versions of the same photos, that raises recall: give one set's folder."
        )
    return notes


def mask_folder_notes(root: Path, images: Sequence[Path]) -> list[str]:
    folders = {file.parent for file in images} - {root}
    names = sorted({folder.name for folder in folders if folder.name.lower() in _MASK_FOLDERS})
    if not names:
        return []
    return [f"The images in folders named {listed(names)} are read as photos. If they are not, move them away."]


def value_notes(kind: str, cells: Iterable[str]) -> list[str]:
    """Warn of cells that look missing, like lists or like rounded ids. `kind` says what a cell is, such as "class"."""
    counts = Counter(unify_spelling(list(cells)))
    # As a class, one of NO_LABEL_WORDS is only here because the user chose to keep it.
    suspect = _MAYBE_MISSING - set(NO_LABEL_WORDS) if kind == "class" else _MAYBE_MISSING
    notes = [
        f"{cell!r} is read as one {kind}, with {count:,} photo(s). If it marks a missing value, remove those photos."
        for cell, count in counts.items()
        if canonical(cell) in suspect
    ]
    if kind != "group":  # a group's name may be a person's, and stays out of reports
        a_list = next((cell for cell in counts if _looks_like_a_list(cell, counts)), None)
        if a_list:
            notes.append(
                f"{a_list[:60]!r} looks like a list, but is read as one {kind}. "
                "Two photos match only if all of it does."
            )
    rounded = next((cell for cell in counts if re.fullmatch(r"\d([.,]\d{1,5})?E\+[1-9]\d", cell)), None)
    if rounded:
        notes.append(
            f"{rounded!r} looks like a long number that a spreadsheet has rounded, which makes one {kind} of several. "
            "Export the column again as text."
        )
    return notes


def _looks_like_a_list(cell: str, values: Counter[str]) -> bool:
    """Whether it is in brackets, or is made of other values, as `rust scab` is beside `rust` and `scab`."""
    parts = re.split(r"\s*[|;,]\s*|\s+", cell)
    return bool(re.fullmatch(r"\[.+[, ].+\]", cell)) or (len(parts) > 1 and all(part in values for part in parts))


def class_notes(labels: Sequence[str]) -> list[str]:
    notes, names = value_notes("class", labels), sorted(set(labels))
    like_splits = [name for name in names if split_kind(name)]
    if len(set(map(split_kind, like_splits))) > 1 and 2 * len(like_splits) >= len(names):
        notes.append(
            f"{listed(map(repr, like_splits))} are named like splits, but are read as classes. If they are splits, "
            "the score means nothing: give a table with the columns path, label and split."
        )
    return notes


def unused_split_notes(table: Table, unused: Iterable[str]) -> list[str]:
    """Warn of the first unused column that holds the names of splits, or marks one split as true or false."""
    if not table.path or table.path.suffix.lower() in PARQUET:  # where an unused column may be most of the data
        return []
    for heading in unused:
        cells = set(map(as_text, table.readers[heading]())) - {""}
        names_splits = len(cells) < 10 and all(map(split_kind, cells)) and len(set(map(split_kind, cells))) > 1
        marks_a_split = split_kind(heading) and len(cells) > 1 and are_booleans(cells)
        if names_splits or marks_a_split:
            return [
                f"The column {heading!r} looks like a split, but is not used, so all the photos search each other. "
                "To use it, name it with --probe-column split=HEADING."
            ]
    return []
