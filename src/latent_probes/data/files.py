"""Finding image files without opening them: all those in a folder, or the one that a table's cell names."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path, PureWindowsPath

from latent_probes.data.tables import Table, folded
from latent_probes.errors import DataError, listed
from latent_probes.stimuli.images import has_image_suffix

_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "readme", "license", "lost+found", "icon\r"}
VIDEOS = {".mov", ".mp4", ".m4v", ".3gp", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".mp", ".lrv", ".wmv"}
EDITS = {".aae", ".xmp", ".dop", ".pp3", ".thm"}
#: A raw file is passed over if the camera also saved an ordinary photo of the same name.
RAW = {".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"}
PARQUET = {".parquet", ".pq"}
TABLES = {".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", *PARQUET}
#: Text files, which may or may not list photos.
TEXTS = {".txt", ".json", ".xml", ".yaml", ".yml"}
_NOT_PHOTOS = {*VIDEOS, *EDITS, *TABLES, *TEXTS, ".md", ".html", ".m4a", ".mp3", ".wav"}
#: A report's folder is recognised by its index file, or if an earlier release wrote it, by its results.
_REPORT_INDEX, _RESULTS = ".latent-probes.json", "results.json"
_CACHE_FILE = "arrays-1.sqlite"


@dataclass
class Listing:
    """What a folder holds, other than hidden files, system files, reports and the embedding cache."""

    folders: list[Path] = field(default_factory=list)
    #: The files that should be photos. `require_images` checks that they are.
    files: list[Path] = field(default_factory=list)
    #: Videos, sound, edit files, tables and text.
    passed_over: list[Path] = field(default_factory=list)


def _unreadable(path: Path | str, error: OSError) -> DataError:
    return DataError(f"Cannot read {path} ({error.strerror}). Give yourself access to it, or remove it.")


def _scandir(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as children:
            return list(children)
    except OSError as error:
        raise _unreadable(folder, error) from error


def _holds_a_report(folder: Path) -> bool:
    with suppress(OSError):
        if (folder / _REPORT_INDEX).exists():
            return True
        with (folder / _RESULTS).open("rb") as file:
            return b'"tool": "latent-probes"' in file.read(200)
    return False


def _holds_only_our_output(folder: Path) -> bool:
    """Whether it is a report, a report's figures or the cache, and has none of the user's photos besides."""
    if folder.name == "figures" and _holds_a_report(folder.parent):
        return all(child.name.startswith(".") or child.name.endswith(".png") for child in _scandir(folder))
    # An interrupted run may leave probe-report empty.
    if folder.name == "probe-report" or _holds_a_report(folder) or os.path.exists(folder / _CACHE_FILE):  # noqa: PTH110
        listing = _list_folder(folder)
        return not (listing.files or listing.folders)
    return False


def _list_folder(folder: Path) -> Listing:
    listing = Listing()
    for child in _scandir(folder):
        name = child.name
        if name.startswith((".", _CACHE_FILE)) or name.lower() in _SYSTEM_NAMES or name.endswith("Zone.Identifier"):
            continue
        path = folder / name
        try:
            if child.is_dir():
                if not _holds_only_our_output(path):
                    listing.folders.append(path)
            elif path.suffix.lower() in _NOT_PHOTOS:
                listing.passed_over.append(path)
            else:
                if child.is_symlink():
                    child.stat()  # raises for a dead link, which may have been a whole class
                listing.files.append(path)
        except OSError as error:
            raise _unreadable(path, error) from error
    if raw := [file for file in listing.files if file.suffix.lower() in RAW]:
        stems = {file.stem for file in listing.files if has_image_suffix(file.name)}
        redundant = {file for file in raw if file.stem in stems}
        listing.files = [file for file in listing.files if file not in redundant]
        listing.passed_over += redundant
    listing.folders.sort()
    return listing


def subfolders(folder: Path) -> list[Path]:
    return _list_folder(folder).folders


def walk(root: Path, without: Collection[Path] = ()) -> Listing:
    """List a folder at every depth, with the files sorted as strings. The first of the `folders` is `root`."""
    total = Listing()

    def visit(folder: Path, ancestors: tuple[Path, ...]) -> None:
        if folder in without:
            return
        resolved = folder.resolve()
        if resolved in ancestors:  # a loop of links
            return
        listing = _list_folder(folder)
        total.folders.append(folder)
        total.files += listing.files
        total.passed_over += listing.passed_over
        for subfolder in listing.folders:
            visit(subfolder, (*ancestors, resolved))

    visit(root, ())
    total.files.sort(key=str)
    total.passed_over.sort(key=str)
    return total


def require_images(files: Sequence[Path]) -> None:
    if others := [file for file in files if file.suffix and not has_image_suffix(file.name)]:
        remedy = "Convert them to PNG or JPEG, or remove them."
        if others[0].suffix == ".arrow":
            remedy = "Open it with datasets.load_from_disk, and give that to evaluate() or save it as Parquet."
        raise DataError(f"Not an image format that can be read: {listed(others)}. {remedy}")


def images_under(folder: Path) -> list[Path]:
    """Every image at any depth. System files and sidecars are passed over; other formats are an error."""
    files = walk(folder).files
    require_images(files)
    return files


def temporary_folder(owner: object) -> Path:
    """Create a folder that is removed when `owner` is garbage-collected."""
    folder = tempfile.mkdtemp(prefix="latent-probes-")
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _names_by_folded_name(folder: Path) -> dict[str, list[str]]:
    names = defaultdict(list)
    if folder.is_dir():
        for child in _scandir(folder):
            names[folded(child.name)].append(child.name)
    return names


def _images_by_id(files: list[Path]) -> dict[str, list[Path]]:
    images = defaultdict(list)
    for file in files:
        if has_image_suffix(file.name):
            images[folded(file.stem)].append(file)
    return images


class FileFinder:
    """Resolves a table's cells to files under `root`.

    A cell is a path, with either slash and in any letter case, or an id: a path or a bare name with no extension.
    """

    def __init__(self, table: Table, root: Path, remedy: str) -> None:
        self._table, self._root, self._remedy = table, root, remedy
        # Photos in memory with no image root start at the working folder, which is not searched recursively.
        self._may_search_subfolders = table.path is not None or root != Path()
        self._names_in = cache(_names_by_folded_name)
        self._ids_in = cache(self._list_ids)
        #: How many ids were found in a subfolder rather than in `root` itself.
        self.found_in_subfolders = 0

    def find(self, cell: str, index: int, heading: str) -> Path:
        if not cell:
            raise DataError(f"{self._table.where(index)} has no {heading}. Fill it in or remove the row.")
        relative = cell.replace("\\", "/")
        try:
            files = self._matches(relative)
        except OSError as error:
            raise _unreadable(f"{cell[:200]}, from {self._table.where(index)}", error) from error
        if len(files) == 1:
            return files[0]
        where = f"{self._table.where(index)}: {cell[:200]}"
        if files:
            raise DataError(f"{where} could be any of {listed(sorted(files))}. Write its full path. {self._remedy}")
        if "://" in cell:
            raise DataError(f"{where} is a URL, and photos are never downloaded. Download them, and list the files.")
        if PureWindowsPath(cell).drive:
            raise DataError(f"{where} is a path on a Windows drive. Give paths relative to the table's folder.")
        hint = self._nearby_hint(relative)
        raise DataError(f"{where} does not exist in {self._root.absolute()}.{hint} {self._remedy}")

    def _matches(self, relative: str) -> list[Path]:
        file = self._in_any_case(self._root / relative)
        if file.is_file():
            return [file]
        files = self._ids_in(file.parent).get(folded(file.name), [])
        is_bare_id = "/" not in relative and not has_image_suffix(relative)
        if not files and is_bare_id and self._may_search_subfolders:
            self.found_in_subfolders += 1
            return self._ids_at_any_depth.get(folded(relative), [])
        return files

    def _in_any_case(self, path: Path) -> Path:
        if path.exists() or path == path.parent:
            return path
        parent = self._in_any_case(path.parent)
        names = self._names_in(parent).get(folded(path.name), [])
        return parent / (names[0] if len(names) == 1 else path.name)

    def _list_ids(self, folder: Path) -> dict[str, list[Path]]:
        return _images_by_id([folder / name for names in self._names_in(folder).values() for name in names])

    @cached_property
    def _ids_at_any_depth(self) -> dict[str, list[Path]]:
        return _images_by_id(walk(self._root).files)

    def _nearby_hint(self, relative: str) -> str:
        """A sentence that names the parent, child or sibling of `root` in which the path does exist."""
        root = self._root.absolute()
        for folder in [root.parent, *sorted(root.glob("*/")), *sorted(root.parent.glob("*/"))]:
            if os.path.isfile(folder / relative):  # noqa: PTH113 - Path.is_file raises for a locked folder
                return f" It is in {folder}."
        return ""
