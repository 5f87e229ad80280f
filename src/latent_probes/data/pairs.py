"""The user's before/after images (`--probe-pairs`): read from folders or a table, as a gallery or as 2×2 grids."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from latent_probes.common.photo_rules import PhotoRules
from latent_probes.data.columns import GROUP_HEADINGS, LABEL_HEADINGS
from latent_probes.data.copies import CopyFinder, Identify, UnionFind
from latent_probes.data.dataset import PhotoRecord, shuffle_key
from latent_probes.data.digests import Digests
from latent_probes.data.files import FileFinder, images_under, subfolders
from latent_probes.data.gallery import MAX_QUERIES, Gallery, finish_gallery, finish_restored_gallery, sample_note
from latent_probes.data.manifest import Manifest, locate, photo_id
from latent_probes.data.sampling import DistinctPhotos, fill_gallery, merged_groups, whole_classes
from latent_probes.data.table_files import read_table
from latent_probes.data.tables import (
    MISSING,
    Table,
    canonical,
    folded,
    known_groups,
    placeholder_labels,
    unify_spelling,
)
from latent_probes.errors import DataError, listed
from latent_probes.stimuli.images import Photo
from latent_probes.stimuli.trials import Grid

_HEADER_PATTERN = (("before", "beforepath"), ("after", "afterpath"))


@dataclass(frozen=True)
class Pair:
    before: Path
    after: Path
    #: Where the user finds it, such as `line 5`. It holds no file name, so reports may show it.
    row: str
    #: The table's group, or in folders the files' shared name. Empty, like `label`, if it is not known.
    subject: str
    label: str = ""


def _read_pairs(source: Path, rules: PhotoRules) -> list[Pair]:
    if source.is_file():
        return _from_table(source, rules)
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


def _from_folders(first: Path, second: Path) -> list[Pair]:
    before, after = _images_by_stem(first), _images_by_stem(second)
    if alone := [(before | after)[stem] for stem in sorted(before.keys() ^ after.keys())]:
        raise DataError(f"No partner of the same name in the other folder: {listed(alone)}. Add it or remove these.")
    return [Pair(before[stem], after[stem], f"pair {number}", stem) for number, stem in enumerate(before, 1)]


def _images_by_stem(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for file in images_under(folder):
        stem = folded(file.relative_to(folder).with_suffix("").as_posix())
        if files.setdefault(stem, file) != file:
            raise DataError(f"{files[stem]} and {file} have one name, so their partner is unclear. Remove one.")
    return files


def _from_table(path: Path, rules: PhotoRules) -> list[Pair]:
    table = read_table(path, [_HEADER_PATTERN])
    before_heading, after_heading = map(table.find, _HEADER_PATTERN)
    if not (before_heading and after_heading):
        message = f"{path} has no header row with the columns before and after. Add the header before,after."
        if table.has_header:
            message += f" Its headings are {listed(table.header, 20)}."
        raise DataError(message)
    finder = FileFinder(table, path.parent, "Give paths relative to the table's folder.")

    def files(heading: str) -> list[Path]:
        return [finder.find(cell, index, heading) for index, cell in enumerate(table.column(heading))]

    before, after = files(before_heading), files(after_heading)
    groups = _optional_column(table, table.find(GROUP_HEADINGS), allow_blanks=False)
    subjects = map(canonical, known_groups(groups, rules))
    labels = unify_spelling(_optional_column(table, table.find(LABEL_HEADINGS), allow_blanks=True))
    return [Pair(*cells) for cells in zip(before, after, table.rows, subjects, labels, strict=True)]


def _optional_column(table: Table, heading: str | None, *, allow_blanks: bool) -> list[str]:
    """The column's cells, which must not be NA, or empty cells if the table has no such column."""
    if heading is None:
        return [""] * len(table.rows)
    cells = table.column(heading, allow_blanks=allow_blanks)
    for index, cell in enumerate(cells):
        if cell in MISSING:
            raise DataError(f"{table.where(index)} has no {heading}, only {cell}. Fill it in or remove the row.")
    return cells


def _shuffled_pairs(source: Path, seed: int, rules: PhotoRules) -> list[Pair]:
    pairs = _read_pairs(source, rules)
    if same := [pair.before for pair in pairs if pair.before.samefile(pair.after)]:
        raise DataError(f"Paired with itself: {listed(same)}. Before and after must be different files.")
    root = os.path.commonpath([pair.before.absolute().parent for pair in pairs] or [Path()])

    def order(pair: Pair) -> tuple[bytes, str]:
        return shuffle_key(seed, Path(os.path.relpath(pair.before, root)).as_posix()), pair.after.name

    return sorted(pairs, key=order)


def count_paired(source: Path) -> int:
    """The number of images, at two for each pair."""
    return 2 * len(_read_pairs(source, PhotoRules()))


def pair_grids(
    source: Path, *, count: int, seed: int, digests: Digests | None = None, rules: PhotoRules | None = None
) -> list[Grid]:
    """Up to `count` grids of two pairs each. No subject, image or copy of an image is used twice."""
    rules = rules or PhotoRules()
    pairs, finder = _shuffled_pairs(source, seed, rules), CopyFinder(digests or Digests(), near=rules.copies == "near")
    every_photo = (Photo(file) for pair in pairs for file in (pair.before, pair.after))
    chosen = finder.run_sampler(partial(_disjoint_pairs, pairs, 2 * count), every_photo)
    if len(chosen) < 2:
        raise DataError(f"{source} has {len(chosen)} subject(s), and a trial needs 2. Add more pairs.")
    return [_grid(chosen[start : start + 2], finder.digests) for start in range(0, len(chosen) - 1, 2)]


def _disjoint_pairs(pairs: list[Pair], limit: int, identify: Identify) -> list[Pair]:
    chosen: list[Pair] = []
    used_subjects: set[str] = set()
    used_images: set[str] = set()
    for pair in pairs:
        if len(chosen) == limit:
            break
        if pair.subject and pair.subject in used_subjects:
            continue
        images = {identify(Photo(pair.before)), identify(Photo(pair.after))}
        if images.isdisjoint(used_images):
            chosen.append(pair)
            used_subjects.add(pair.subject)
            used_images |= images
    return chosen


def _grid(pairs: Iterable[Pair], digests: Digests) -> Grid:
    return Grid([digests.attach(Photo(pair.before)), digests.attach(Photo(pair.after))] for pair in pairs)


def restore_pair_grids(
    source: Path, digests: Digests, manifest: Manifest, seed: int
) -> tuple[list[Grid | None], set[str]]:
    """An earlier run's grids, with None for each that has lost a pair, and the photo ids of the lost pairs."""

    def ids_of(pair: Pair) -> tuple[str, ...]:
        return photo_id(Photo(pair.before), digests), photo_id(Photo(pair.after), digests)

    grids = [[tuple(trial[:2]), tuple(trial[2:])] for trial in manifest.trials]
    wanted = {row for grid in grids for row in grid if row}
    found, lost = locate(wanted, _shuffled_pairs(source, seed, manifest.rules), lambda pair: [ids_of(pair)])
    pairs = {ids_of(pair): pair for pair in found}
    restored = [_grid((pairs[row] for row in grid), digests) if pairs.keys() >= set(grid) else None for grid in grids]
    return restored, {id_ for row in lost for id_ in row}


def pair_gallery(
    source: Path, *, size: int | None = None, seed: int, digests: Digests | None = None, rules: PhotoRules | None = None
) -> Gallery:
    """A gallery of the images before the change, with the images after it as the queries."""
    rules = rules or PhotoRules()
    finder = CopyFinder(digests or Digests(), near=rules.copies == "near")
    gallery, merged = _gallery_of(source, _shuffled_pairs(source, seed, rules), finder, size, seed, rules)
    return finish_gallery(gallery, merged)


def _restore_pair_gallery(source: Path, digests: Digests, seed: int, manifest: Manifest) -> Gallery:
    def ids_of(pair: Pair) -> list[tuple[str, str]]:
        before = photo_id(Photo(pair.before), digests)
        if before not in manifest.photos:
            return []
        return [("before", before), ("after", photo_id(Photo(pair.after), digests))]

    wanted = {("before", id_) for id_ in manifest.photos} | {("after", id_) for id_ in manifest.queries}
    found, _ = locate(wanted, _shuffled_pairs(source, seed, manifest.rules), ids_of)
    gallery, merged = _gallery_of(source, found, CopyFinder(digests, near=False), None, seed, manifest.rules, manifest)
    return finish_restored_gallery(gallery, merged)


def _gallery_of(
    source: Path,
    pairs: list[Pair],
    finder: CopyFinder,
    size: int | None,
    seed: int,
    rules: PhotoRules,
    manifest: Manifest | None = None,
) -> tuple[Gallery, UnionFind]:
    """The unfinished gallery, and the groups that share a copy. With a `manifest`, only its queries are taken."""
    digests = finder.digests
    subjects_by_label = _subjects_by_label(pairs, rules)
    labelled = "" not in subjects_by_label and len(subjects_by_label) > 1 and max(subjects_by_label.values()) > 1
    befores = []
    for pair in pairs:
        key = str(pair.before)
        befores.append(
            PhotoRecord(Photo(pair.before), key, pair.row, pair.label if labelled else "", pair.subject or key)
        )

    limit = size or len(befores)
    classes = whole_classes(befores, [], limit) if limit < len(befores) and rules.version > 1 else set()
    distinct_photos = finder.run_sampler(
        lambda identify: fill_gallery(DistinctPhotos(finder, identify), befores, [], classes, limit),
        (before.photo for before in befores),
    )
    photos = distinct_photos.records()

    originals = {photo.row: photo for photo in photos if not classes or photo.label in classes}
    for copy, kept in distinct_photos.dropped():
        # The partner of a near copy is dropped with it, since a baseline finds a pair by the pixels of both images.
        if digests.of(copy.photo) == digests.of(kept.photo):
            originals[copy.row] = kept
    afters = [
        replace(originals[pair.row], photo=Photo(pair.after), row=pair.row) for pair in pairs if pair.row in originals
    ]
    if manifest:
        afters = [after for after in afters if photo_id(after.photo, digests) in manifest.queries]
    distinct_queries = finder.run_sampler(
        lambda identify: DistinctPhotos(finder, identify).fill(afters, MAX_QUERIES), (after.photo for after in afters)
    )
    queries = distinct_queries.records()

    notes, sampled_from = [], None
    if len(photos) == limit < len(pairs):
        sampled_from = len(pairs)
        notes.append(sample_note(limit, f"{len(pairs):,} pairs"))
    if "" in subjects_by_label and len(subjects_by_label) > 1:
        notes.append("Some pairs have no label, so no label is used: each query's one match is its own partner.")
    merged = merged_groups(distinct_photos)
    total = 2 * (len(pairs) - len(distinct_queries.dropped()))
    manifest = manifest or Manifest.of_gallery(total, photos, queries, digests, merged, rules)
    restore = partial(_restore_pair_gallery, source, digests, seed)
    return Gallery(photos, queries, digests, labelled, seed, notes, manifest, restore, sampled_from), merged


def _subjects_by_label(pairs: list[Pair], rules: PhotoRules) -> Counter[str]:
    """How many subjects have each label. Those with no label, or a placeholder such as -1, count under ""."""
    placeholders = placeholder_labels((pair.label for pair in pairs), rules)
    subjects = {(pair.label, pair.subject or pair.before) for pair in pairs}
    return Counter("" if label in placeholders else label for label, _ in subjects)
