"""The user's before/after images, read from folders or a CSV, and cut into disjoint grids of two subjects."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from latent_probes.errors import DataError, listed
from latent_probes.stimuli.copies import Copies, Identify
from latent_probes.stimuli.digests import Digests
from latent_probes.stimuli.folders import images_under, rank, subfolders
from latent_probes.stimuli.images import Photo
from latent_probes.stimuli.listed_files import FileFinder
from latent_probes.stimuli.roles import GROUP_HEADINGS, LABEL_HEADINGS
from latent_probes.stimuli.rosters import Roster, mark
from latent_probes.stimuli.table_files import read_table
from latent_probes.stimuli.tables import MISSING, Table, folded, meaning, one_spelling
from latent_probes.stimuli.trials import Grid

_COLUMNS = (("before", "beforepath"), ("after", "afterpath"))


@dataclass(frozen=True)
class Pair:
    before: Path
    after: Path
    #: Where the user finds it, in words that hold no file name.
    row: str
    #: Each is empty where the table has no such column.
    subject: str
    label: str = ""


def _by_stem(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in images_under(folder):
        stem = folded(file.relative_to(folder).with_suffix("").as_posix())
        if files.setdefault(stem, file) != file:
            raise DataError(f"{files[stem]} and {file} have one name, so their partner is unclear. Remove one.")
    return files


def _from_folders(first: Path, second: Path) -> list[Pair]:
    before, after = _by_stem(first), _by_stem(second)
    if alone := [(before | after)[stem] for stem in sorted(before.keys() ^ after.keys())]:
        raise DataError(f"No partner of the same name in the other folder: {listed(alone)}. Add it or remove these.")
    return [Pair(before[stem], after[stem], f"pair {number}", stem) for number, stem in enumerate(before, 1)]


def _from_table(path: Path) -> list[Pair]:
    table = read_table(path, [_COLUMNS])
    headings = [heading for accepted in _COLUMNS if (heading := table.find(accepted))]
    if len(headings) < 2:
        raise DataError(
            f"{path} has no header row with the columns before and after. Add the header before,after."
            + f" Its headings are {listed(table.header, 20)}." * table.headed
        )
    finder = FileFinder(table, path.parent, "Give paths relative to the table's folder.")
    before, after = ([finder.find(cell, i, one) for i, cell in enumerate(table.column(one))] for one in headings)
    subjects, labels = (_filled(table, table.find(accepted)) for accepted in (GROUP_HEADINGS, LABEL_HEADINGS))
    cells = zip(before, after, table.rows, map(meaning, subjects), one_spelling(labels), strict=True)
    return [Pair(*row) for row in cells]


def _filled(table: Table, heading: str | None) -> list[str]:
    """A label may be blank, and the pairs then count as unlabelled."""
    if heading is None:
        return [""] * len(table.rows)
    cells = table.column(heading, blanks=heading == table.find(LABEL_HEADINGS))
    for index, cell in enumerate(cells):
        if cell in MISSING:
            raise DataError(f"{table.where(index)} has no {heading}, only {cell}. Fill it in or remove the row.")
    return cells


def _read(source: Path) -> list[Pair]:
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


def shuffled_pairs(source: Path, seed: int) -> list[Pair]:
    pairs = _read(source)
    if same := [pair.before for pair in pairs if pair.before.samefile(pair.after)]:
        raise DataError(f"Paired with itself: {listed(same)}. Before and after must be different files.")
    root = os.path.commonpath([pair.before.absolute().parent for pair in pairs] or [Path()])

    def order(pair: Pair) -> tuple[bytes, str]:
        return rank(seed, Path(os.path.relpath(pair.before, root)).as_posix()), pair.after.name

    return sorted(pairs, key=order)


def _distinct(pairs: list[Pair], most: int, identify: Identify) -> list[Pair]:
    chosen: list[Pair] = []
    subjects: set[str] = set()
    spent: set[str] = set()
    for pair in pairs:
        if len(chosen) == most:
            break
        if pair.subject and pair.subject in subjects:
            continue
        images = {identify(Photo(pair.before)), identify(Photo(pair.after))}
        if not images & spent:
            chosen.append(pair)
            subjects.add(pair.subject)
            spent |= images
    return chosen


def _grid(pairs: Iterable[Pair], digests: Digests) -> Grid:
    return Grid([digests.bound(Photo(pair.before)), digests.bound(Photo(pair.after))] for pair in pairs)


def pair_grids(source: Path, *, count: int, seed: int, copies: Copies | None = None) -> list[Grid]:
    """Up to `count` grids. No subject and no image, nor a copy of one, is used twice."""
    pairs, copies = shuffled_pairs(source, seed), copies or Copies(Digests())
    every_photo = (Photo(file) for pair in pairs for file in (pair.before, pair.after))
    chosen = copies.sampled(partial(_distinct, pairs, 2 * count), every_photo)
    if len(chosen) < 2:
        raise DataError(f"{source} has {len(chosen)} subject(s), and a trial needs 2. Add more pairs.")
    return [_grid(chosen[i : i + 2], copies.digests) for i in range(0, len(chosen) - 1, 2)]


def count_paired(source: Path) -> int:
    return 2 * len(_read(source))


def pair_grids_again(source: Path, digests: Digests, roster: Roster, seed: int) -> tuple[list[Grid | None], set[str]]:
    """The grids of an earlier run, with None for one that has lost a pair, and the marks of the lost pairs' images."""
    rows = [[tuple(trial[:2]), tuple(trial[2:])] for trial in roster.trials]
    wanted, found = {row for grid in rows for row in grid if row}, dict[tuple[str, ...], Pair]()
    for pair in shuffled_pairs(source, seed):
        if (row := (mark(Photo(pair.before), digests), mark(Photo(pair.after), digests))) in wanted:
            found[row] = pair
        if len(found) == len(wanted):
            break
    grids = [_grid((found[row] for row in grid), digests) if found.keys() >= set(grid) else None for grid in rows]
    return grids, {image for row in wanted - found.keys() for image in row}
