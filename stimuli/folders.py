"""Finding the image files in a folder, without opening them."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from latent_probes.errors import DataError, listed
from latent_probes.stimuli.images import has_image_suffix, opened

_SYSTEM = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "readme", "license", "lost+found", "icon\r"}
VIDEOS = {".mov", ".mp4", ".m4v", ".3gp", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".mp", ".lrv", ".wmv"}
EDITS = {".aae", ".xmp", ".dop", ".pp3", ".thm"}
#: Passed over where the camera saved an ordinary photo of the same name too.
RAW = {".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"}
PARQUET = {".parquet", ".pq"}
TABLES = {".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", *PARQUET}
#: These may list photos, or be about anything else.
TEXTS = {".txt", ".json", ".xml", ".yaml", ".yml"}
_NO_PHOTOS = {*VIDEOS, *EDITS, *TABLES, *TEXTS, ".md", ".html", ".m4a", ".mp3", ".wav"}
#: Up to this many files all have their headers checked. Of a larger set, only the sample is opened.
CHECK_ALL_UP_TO = 1000


@dataclass
class Contents:
    """Hidden and system files are in none of these."""

    folders: list[Path] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    #: Videos, sound, edit files, tables and text.
    passed_over: list[Path] = field(default_factory=list)


def unreadable(path: Path | str, error: OSError) -> DataError:
    return DataError(f"Cannot read {path} ({error.strerror}). Give yourself access to it, or remove it.")


def scanned(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError as error:
        raise unreadable(folder, error) from error


def _contents(folder: Path) -> Contents:
    found = Contents()
    for entry in scanned(folder):
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM or entry.name.endswith("Zone.Identifier"):
            continue
        path = folder / entry.name
        try:
            if entry.is_dir():
                found.folders.append(path)
            elif path.suffix.lower() in _NO_PHOTOS:
                found.passed_over.append(path)
            else:
                if entry.is_symlink():
                    entry.stat()  # a dead link may have been a whole class
                found.files.append(path)
        except OSError as error:
            raise unreadable(path, error) from error
    if raw := [file for file in found.files if file.suffix.lower() in RAW]:
        stems = {file.stem for file in found.files if has_image_suffix(file.name)}
        doubles = {file for file in raw if file.stem in stems}
        found.files = [file for file in found.files if file not in doubles]
        found.passed_over += doubles
    found.folders.sort()
    return found


def subfolders(folder: Path) -> list[Path]:
    return _contents(folder).folders


def walked(root: Path, without: Collection[Path] = ()) -> Contents:
    """All that a folder holds at any depth, with the files in character order."""
    total = Contents()

    def visit(folder: Path, ancestors: tuple[Path, ...]) -> None:
        if folder not in without and (real := folder.resolve()) not in ancestors:
            found = _contents(folder)
            total.folders.append(folder)
            total.files += found.files
            total.passed_over += found.passed_over
            for inner in found.folders:
                visit(inner, (*ancestors, real))

    visit(root, ())
    total.files.sort(key=str)
    total.passed_over.sort(key=str)
    return total


def require_images(files: Sequence[Path]) -> None:
    if foreign := [file for file in files if file.suffix and not has_image_suffix(file.name)]:
        remedy = "Convert them to PNG or JPEG, or remove them."
        if foreign[0].suffix == ".arrow":
            remedy = "Open it with datasets.load_from_disk, and give that to evaluate() or save it as Parquet."
        raise DataError(f"Not an image format that can be read: {listed(foreign)}. {remedy}")


def images_under(folder: Path) -> list[Path]:
    """Every image at any depth. System files and sidecars are passed over; other formats are an error."""
    require_images(files := walked(folder).files)
    return files


def check_headers(files: Sequence[Path]) -> None:
    if len(files) <= CHECK_ALL_UP_TO:
        for file in files:
            with opened(file):
                pass


def rank(seed: int, name: str) -> bytes:
    """A sort key that shuffles by seed. It does not depend on the order or number of the other names."""
    return hashlib.sha256(f"{seed}/{name}".encode(errors="surrogateescape")).digest()
