"""Checks that the photos were read as the user meant.

Each function returns a list of notes, usually empty. A plain note is a warning on a reading that is most likely right,
and a `Doubt` stops the run. Notes go in reports, so none names a photo's file.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from latent_probes.common.photo_rules import NO_LABEL_WORDS
from latent_probes.data.dataset import DatasetOptions, Doubt
from latent_probes.data.files import EDITS, TABLES, TEXTS, VIDEOS
from latent_probes.data.splits import are_queries_and_gallery, split_kind
from latent_probes.data.tables import MISSING, Table, canonical, folded, unify_spelling
from latent_probes.errors import listed

#: Limits on looking for a list of photos among a folder's text files.
_MAX_TEXT_FILES, _MAX_BYTES_READ = 50, 2**16
MASK_FOLDERS = {"masks", "segmentations", "annotations", "labels", "thumbnails", "thumbs"}
#: Cells that may mark a missing value. Those that the rules keep, such as the class Na, get a warning.
_MAYBE_MISSING = {*NO_LABEL_WORDS, "missing", *map(folded, MISSING)}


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


def shard_notes(tables: Sequence[Table]) -> list[str]:
    """Warn of missing shards. Several sets with one name and split may be versions of the same photos."""
    shard_sets: Counter[tuple[Path, str, str, int]] = Counter()
    for table in tables:
        if table.path and not table.verbatim and (match := re.fullmatch(r"(.*)-\d+-of-(\d+)\b.*", table.path.name)):
            shard_sets[table.path.parent, table.split, match[1], int(match[2])] += 1
    notes = []
    partial = [f"{count} of {total} for {name}" for (*_, name, total), count in shard_sets.items() if count < total]
    if partial:
        notes.append(f"Only some shards are read: {listed(partial)}. To read all, give a folder that holds them all.")
    if len(shard_sets) > len({(split, name) for _, split, name, _ in shard_sets}):
        notes.append(
            Doubt(
                f"Several sets of shards have one name, in {listed(sorted({key[0].name for key in shard_sets}))}. "
                "If they are versions of the same photos, give one set's folder. If not, rename each set's files."
            )
        )
    return notes


def mask_folder_notes(root: Path, images: Sequence[Path]) -> list[str]:
    folders = {file.parent for file in images} - {root}
    names = sorted({folder.name for folder in folders if folder.name.lower() in MASK_FOLDERS})
    if not names:
        return []
    return [f"The images in folders named {listed(names)} are read as photos. If they are not, move them away."]


def value_notes(kind: str, cells: Iterable[str], kept: Collection[str] = ()) -> list[str]:
    """Check for cells that look missing, like lists or like rounded ids. `kept` words are known to be real values.

    `kind` says what a cell is. A class or a group decides what matches, so only those can give a `Doubt`.
    """
    counts = Counter(unify_spelling(list(cells)))
    doubt = Doubt if kind in ("class", "group") else str
    notes = [
        f"{cell!r} is read as one {kind}, with {count:,} photo(s). If it marks a missing value, remove those photos."
        for cell, count in counts.items()
        if canonical(cell) in _MAYBE_MISSING and canonical(cell) not in kept
    ]
    if kind != "group":  # a group's name may be a person's, and stays out of reports
        if a_list := next((cell for cell in counts if _is_made_of(counts, cell, r"[|;,]")), None):
            remedy = "Give each photo one value, or write a combination as one word, such as a+b."
            notes.append(doubt(f"{a_list[:60]!r} looks like a list, and would match none of its parts. {remedy}"))
        elif a_list := next((cell for cell in counts if _may_be_a_list(counts, cell)), None):
            notes.append(
                f"{a_list[:60]!r} looks like a list, but is read as one {kind}. "
                "Two photos match only if all of it does."
            )
    if rounded := next((cell for cell in counts if re.fullmatch(r"\d([.,]\d{1,5})?E\+[1-9]\d", cell)), None):
        notes.append(
            doubt(
                f"{rounded!r} looks like a long number that a spreadsheet has rounded, which makes one {kind} of "
                "several. Export the column again as text, with every digit."
            )
        )
    return notes


def _is_made_of(values: Collection[str], cell: str, separator: str) -> bool:
    """Whether it lists other values, as `a|b` does beside `a` and `b`, or `[1, 2]` beside `[1]` and `[2]`."""
    opening, closing = "[]" if re.fullmatch(r"\[.+\]", cell) else ("", "")
    parts = re.split(separator, cell.removeprefix(opening).removesuffix(closing))
    return len(parts) > 1 and all(opening + part.strip() + closing in values for part in parts)


def _may_be_a_list(values: Collection[str], cell: str) -> bool:
    """It may also be one class, as `hot dog` and the one-hot `[0, 1]` are."""
    return bool(re.fullmatch(r"\[.+[, ].+\]", cell)) or _is_made_of(values, cell, r"\s+")


def class_notes(labels: Sequence[str], options: DatasetOptions) -> list[str]:
    notes, names = value_notes("class", labels, options.rules.kept_labels), sorted(set(labels))
    like_splits = [name for name in names if split_kind(name)]
    is_settled = options.classes or "label" in options.column
    if are_queries_and_gallery(like_splits) and 2 * len(like_splits) >= len(names) and not is_settled:
        notes.append(
            Doubt(
                f"The classes {listed(map(repr, like_splits))} are named like splits. If they are splits, give a table "
                "with the columns path, label and split. If they are classes, give --probe-classes top for folders, "
                "or --probe-column label=HEADING for a column."
            )
        )
    return notes
