"""What may make a folder's reading a wrong one, and what in it was not read. No note names a photo's file."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from latent_probes.errors import listed
from latent_probes.stimuli.folders import EDITS, TABLES, TEXTS, VIDEOS
from latent_probes.stimuli.splits import kind_of

#: Of a folder's text files, this many are looked into, each as far as this many bytes.
_MOST_TEXTS, _START = 50, 2**16
_NOT_PHOTOS = {"masks", "segmentations", "annotations", "labels", "thumbnails", "thumbs"}


def nesting_notes(folders: Mapping[tuple[str, ...], Sequence[Path]], depth: int, classes: str | None) -> list[str]:
    """`folders` gives each class folder's files, and `depth` is the number of parts in a top one's path."""
    if classes == "leaf":
        places = defaultdict(set)
        for parts in folders:
            places[parts[-1]].add(tuple(part for part in parts[depth - 1 :] if not kind_of(part)))
        if repeated := sorted(name for name, paths in places.items() if len(paths) > 1):
            return [
                f"Leaf folders of one name are one class, wherever they lie: {listed(map(repr, repeated))}. "
                "If they are different classes, rename them or give a table."
            ]
        return []
    leaves = {file.parts[-2] for files in folders.values() for file in files if len(file.parts) > depth + 1}
    if classes or not leaves:
        return []
    inner: dict[str, set[str]] = defaultdict(set)
    for parts, files in folders.items():
        inner[parts[-1]] |= {file.parts[depth] for file in files if len(file.parts) > depth + 1}
    alike = len(inner) > 1 and len(set(map(frozenset, inner.values()))) == 1
    return [
        f"The top folders ({listed(sorted(inner))}) are taken for the classes, but "
        f"{'each holds the same subfolders' if alike else 'they hold further folders'}. "
        f"To take the {len(leaves):,} innermost folder name(s) instead, give --probe-classes leaf."
    ]


def possible_tables(passed_over: Sequence[Path], images: Sequence[Path]) -> list[Path]:
    """The tables, and the text files that list photos. A file that is named after one photo is about that photo."""
    files = [file for file in passed_over if file.suffix.lower() in TABLES | TEXTS]
    if not files:
        return []
    names = {name for image in images for name in (image.name, image.stem)}
    files = [file for file in files if file.name.partition(".")[0] not in names and file.stem not in names]
    files.sort(key=lambda file: len(file.parts))

    def lists_photos(file: Path) -> bool:
        with suppress(OSError), file.open("rb") as stream:
            words = set(re.findall(r"[\w.-]+", stream.read(_START).decode(errors="replace")))
            return len(words & names) > 1
        return False

    texts = [file for file in files if file.suffix.lower() in TEXTS][:_MOST_TEXTS]
    return [file for file in files if file.suffix.lower() in TABLES] + list(filter(lists_photos, texts))


def other_tables_notes(tables: Sequence[Path]) -> list[str]:
    names = listed(dict.fromkeys(table.name for table in tables), 8)
    return [f"These may be label tables, and are not used: {names}. To use one, give it as the photos."] * bool(tables)


def passed_over_notes(files: Sequence[Path]) -> list[str]:
    kinds = dict.fromkeys(VIDEOS, "video(s)") | dict.fromkeys(EDITS, "edit file(s)")
    counts = Counter(kinds.get(file.suffix.lower(), "other file(s)") for file in files)
    each = ", ".join(
        f"{counts[kind]:,} {kind}" for kind in ("video(s)", "edit file(s)", "other file(s)") if counts[kind]
    )
    return [f"Passed over: {each}."] if files else []


def shard_notes(files: Sequence[Path]) -> list[str]:
    """Shards that their names say are missing, and folders that may each hold a version of the same photos."""
    notes = []
    matches = ((file.parent, re.fullmatch(r"(.*)-\d+-of-(\d+)\b.*", file.name)) for file in files)
    sets = Counter((folder, match[1], int(match[2])) for folder, match in matches if match)
    if short := [f"{count} of {whole} for {name}" for (_, name, whole), count in sets.items() if count < whole]:
        notes.append(f"Only some shards are read: {listed(short)}. To read all, give a folder that holds them all.")
    if len(sets) > len({name for _, name, _ in sets}):
        notes.append(
            f"Several sets of shards are pooled, from {listed(sorted({folder.name for folder, _, _ in sets}))}. "
            "If they are versions of the same photos, that raises recall: give one set's folder."
        )
    return notes


def masks_notes(root: Path, images: Sequence[Path]) -> list[str]:
    folders = {file.parent for file in images} - {root}
    names = sorted({folder.name for folder in folders if folder.name.lower() in _NOT_PHOTOS})
    note = f"The images in folders named {listed(names)} are read as photos. If they are not, move them away."
    return [note] if names else []
