"""The user's labelled photos, cut into disjoint, balanced episodes."""

from __future__ import annotations

import os
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from pathlib import Path

from latent_probes.errors import DataError, listed
from latent_probes.stimuli.folders import check_headers, images_under, rank, subfolders
from latent_probes.stimuli.images import Photo
from latent_probes.stimuli.tables import folded, locate, read_table
from latent_probes.stimuli.trials import Episode

CLASSES_PER_EPISODE = 4
GROUP_HEADINGS = ("group", "groupid", "patient", "patientid", "subject", "subjectid")
_COLUMNS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image"),
    "label": ("label", "class", "category"),
    "group": GROUP_HEADINGS,
}


@dataclass(frozen=True)
class _Entry:
    path: Path
    key: str
    label: str
    group: str


def _from_folders(root: Path) -> list[_Entry]:
    entries = []
    for folder in subfolders(root):
        files = images_under(folder)
        if not files:
            raise DataError(f"The class folder {folder} holds no images. Add some or remove it.")
        keys = [file.relative_to(root).as_posix() for file in files]
        entries += [_Entry(file, key, folder.name, key) for file, key in zip(files, keys, strict=True)]
    return entries


def _from_table(table: Path) -> list[_Entry]:
    entries: dict[str, _Entry] = {}
    spellings: dict[str, str] = {}
    for line, row in read_table(table, _COLUMNS, optional=["group"]):
        path = locate(table, line, row["path"])
        key = Path(os.path.relpath(path, table.parent)).as_posix()
        label = spellings.setdefault(folded(row["label"]), row["label"])
        entry = _Entry(path, key, label, folded(row["group"]) if "group" in row else key)
        earlier = entries.setdefault(key, entry)
        if (earlier.label, earlier.group) != (entry.label, entry.group):
            raise DataError(f"{table}, line {line} lists {key} again with another label or group. Keep one row.")
    return list(entries.values())


def photo_episodes(source: Path, *, count: int, seed: int) -> list[Episode]:
    """Up to `count` episodes of two photos from each of up to four classes.

    Episodes share no photo and no group, since the interval takes them to be independent.
    """
    if not source.exists():
        raise DataError(f"{source} does not exist. Give a folder of class folders, or a CSV of path and label.")
    entries = _from_folders(source) if source.is_dir() else _from_table(source)
    classes: dict[str, deque[_Entry]] = defaultdict(deque)
    for entry in sorted(entries, key=lambda entry: rank(seed, entry.key)):
        classes[entry.label].append(entry)
    if len(classes) < 2:
        raise DataError(f"{source} has {len(classes)} class(es), and 2 are needed. Give each its own folder or label.")
    if lonely := sorted(label for label, members in classes.items() if len({m.group for m in members}) < 2):
        raise DataError(
            f"In {source}, a class has only one photo or one group, so no neighbour can share it: "
            f"{listed(map(repr, lonely))}. Add to it or remove it."
        )
    check_headers([entry.path for entry in entries])

    size = min(len(classes), CLASSES_PER_EPISODE)
    episodes: list[Episode] = []
    spent: set[str] = set()
    turns: Counter[str] = Counter()
    while len(episodes) < count:
        chosen: list[_Entry] = []
        for label in sorted(classes, key=lambda label: (turns[label], rank(seed, f"{len(episodes)}/{folded(label)}"))):
            if len(chosen) < 2 * size:
                chosen += _take_two(classes[label], spent)
                turns[label] += 1
        if len(chosen) < 2 * size:
            break
        spent.update(entry.group for entry in chosen)
        photos = tuple(Photo(entry.path) for entry in chosen)
        episodes.append(Episode(photos, tuple(e.label for e in chosen), tuple(e.group for e in chosen)))
    return episodes


def _take_two(members: deque[_Entry], spent: set[str]) -> list[_Entry]:
    """The next two photos of different, unused groups, or none."""
    two: list[_Entry] = []
    while members and len(two) < 2:
        entry = members.popleft()
        if entry.group not in spent and all(entry.group != other.group for other in two):
            two.append(entry)
    return two if len(two) == 2 else []
