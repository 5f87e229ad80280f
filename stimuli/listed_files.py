"""From what a table's cell says to the file that it means."""

from __future__ import annotations

import os
from collections import defaultdict
from functools import cache, cached_property
from pathlib import Path, PureWindowsPath

from latent_probes.errors import DataError, listed
from latent_probes.stimuli.folders import scanned, unreadable, walked
from latent_probes.stimuli.images import has_image_suffix
from latent_probes.stimuli.tables import Table, folded


def _names_by_folding(folder: Path) -> dict[str, list[str]]:
    names = defaultdict(list)
    for entry in scanned(folder) if folder.is_dir() else []:
        names[folded(entry.name)].append(entry.name)
    return names


def _images_by_id(files: list[Path]) -> dict[str, list[Path]]:
    ids = defaultdict(list)
    for file in files:
        if has_image_suffix(file.name):
            ids[folded(file.stem)].append(file)
    return ids


class FileFinder:
    """A path may have either slash and any letter case. An id is a path without its extension, or a bare name."""

    def __init__(self, table: Table, start: Path, remedy: str) -> None:
        self._table, self._start, self._remedy = table, start, remedy
        self._may_search = table.path is not None or start != Path()
        self._names_in = cache(_names_by_folding)
        self._ids_in = cache(self._list_ids)
        #: How many ids were not at the start, but in a folder under it.
        self.found_below = 0

    def _list_ids(self, folder: Path) -> dict[str, list[Path]]:
        return _images_by_id([folder / name for names in self._names_in(folder).values() for name in names])

    @cached_property
    def _ids_below(self) -> dict[str, list[Path]]:
        return _images_by_id(walked(self._start).files)

    def _in_any_case(self, path: Path) -> Path:
        if path.exists() or path == path.parent:
            return path
        parent = self._in_any_case(path.parent)
        alike = self._names_in(parent).get(folded(path.name), [])
        return parent / (alike[0] if len(alike) == 1 else path.name)

    def find(self, cell: str, index: int, heading: str) -> Path:
        if not cell:
            raise DataError(f"{self._table.where(index)} has no {heading}. Fill it in or remove the row.")
        text = cell.replace("\\", "/")
        try:
            if (file := self._in_any_case(self._start / text)).is_file():
                return file
            files = self._ids_in(file.parent).get(folded(file.name), [])
            if not files and "/" not in text and not has_image_suffix(text) and self._may_search:
                files = self._ids_below.get(folded(text), [])
                self.found_below += 1
        except OSError as error:
            raise unreadable(f"{cell[:200]}, from {self._table.where(index)}", error) from error
        if len(files) == 1:
            return files[0]
        where = f"{self._table.where(index)}: {cell[:200]}"
        if files:
            raise DataError(f"{where} could be any of {listed(sorted(files))}. Write its full path. {self._remedy}")
        if "://" in cell:
            raise DataError(f"{where} is a URL, and photos are never downloaded. Download them, and list the files.")
        if PureWindowsPath(cell).drive:
            raise DataError(f"{where} is a path on a Windows drive. Give paths relative to the table's folder.")
        raise DataError(f"{where} does not exist in {self._start.absolute()}.{self._seen_nearby(text)} {self._remedy}")

    def _seen_nearby(self, text: str) -> str:
        start = self._start.absolute()
        for folder in [start.parent, *sorted(start.glob("*/")), *sorted(start.parent.glob("*/"))]:
            if os.path.isfile(folder / text):  # noqa: PTH113 - Path.is_file raises for a locked folder
                return f" It is in {folder}."
        return ""
