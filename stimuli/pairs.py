"""The user's before/after images, cut into disjoint grids of two subjects."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from latent_probes.errors import DataError, listed
from latent_probes.stimuli.folders import check_headers, images_under, rank, subfolders
from latent_probes.stimuli.photos import GROUP_HEADINGS
from latent_probes.stimuli.tables import folded, locate, read_table
from latent_probes.stimuli.trials import Grid

_COLUMNS = {"before": ("before", "beforepath"), "after": ("after", "afterpath"), "group": GROUP_HEADINGS}


@dataclass(frozen=True)
class _Pair:
    before: Path
    after: Path
    subject: str


def _by_stem(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in images_under(folder):
        stem = folded(file.relative_to(folder).with_suffix("").as_posix())
        if files.setdefault(stem, file) != file:
            raise DataError(f"{files[stem]} and {file} have one name, so their partner is unclear. Remove one.")
    return files


def _from_folders(first: Path, second: Path) -> list[_Pair]:
    before, after = _by_stem(first), _by_stem(second)
    if alone := [(before | after)[stem] for stem in sorted(before.keys() ^ after.keys())]:
        raise DataError(f"No partner of the same name in the other folder: {listed(alone)}. Add it or remove these.")
    return [_Pair(before[stem], after[stem], stem) for stem in before]


def _from_table(table: Path) -> list[_Pair]:
    pairs = []
    for line, row in read_table(table, _COLUMNS, optional=["group"]):
        before, after = locate(table, line, row["before"]), locate(table, line, row["after"])
        pairs.append(_Pair(before, after, folded(row.get("group", ""))))
    return pairs


def _read(source: Path) -> list[_Pair]:
    if source.is_file():
        return _from_table(source)
    if source.is_dir():
        folders = sorted(subfolders(source), key=lambda folder: folded(folder.name) != "before")
    else:
        first, _, second = str(source).partition(",")
        folders = [Path(first), Path(second)] if second else []
    if len(folders) != 2 or not all(folder.is_dir() for folder in folders):
        raise DataError(
            f"{source} is not a set of pairs. Give a folder that holds exactly two folders, "
            "two folders as FIRST,SECOND, or a CSV with the columns before and after."
        )
    return _from_folders(*folders)


def pair_grids(source: Path, *, count: int, seed: int) -> list[Grid]:
    """Up to `count` grids. No image and no subject is used twice."""
    pairs = _read(source)
    if same := [pair.before for pair in pairs if pair.before.samefile(pair.after)]:
        raise DataError(f"Paired with itself: {listed(same)}. Before and after must be different files.")
    check_headers([file for pair in pairs for file in (pair.before, pair.after)])
    root = os.path.commonpath([pair.before.absolute().parent for pair in pairs] or [Path()])

    def order(pair: _Pair) -> tuple[bytes, str]:
        return rank(seed, Path(os.path.relpath(pair.before, root)).as_posix()), pair.after.name

    chosen: list[_Pair] = []
    spent: set[object] = set()
    for pair in sorted(pairs, key=order):
        marks = {os.path.normpath(pair.before), os.path.normpath(pair.after), ("subject", pair.subject or pair)}
        if len(chosen) < 2 * count and not marks & spent:
            chosen.append(pair)
            spent |= marks
    if len(chosen) < 2:
        raise DataError(f"{source} has {len(chosen)} subject(s), and a trial needs 2. Add more pairs.")
    return [Grid([p.before, p.after] for p in chosen[i : i + 2]) for i in range(0, len(chosen) - 1, 2)]
