"""Finding the image files in a folder, without opening them."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from latent_probes.errors import DataError, listed
from latent_probes.stimuli.images import has_image_suffix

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
#: A report lists its files in this one. That of an earlier release is known by its results.
_REPORT_RECORD, _RESULTS = ".latent-probes.json", "results.json"
_CACHE_FILE = "arrays-1.sqlite"


@dataclass
class Contents:
    """Hidden and system files, reports and the cache are in none of these."""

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


def _holds_a_report(folder: Path) -> bool:
    with suppress(OSError):
        if (folder / _REPORT_RECORD).exists():
            return True
        with (folder / _RESULTS).open("rb") as file:
            return b'"tool": "latent-probes"' in file.read(200)
    return False


def _is_our_own(folder: Path) -> bool:
    """A report's folder, its figures, or the cache. Where one was written among photos, those are still read."""
    if folder.name == "figures" and _holds_a_report(folder.parent):
        return all(entry.name.startswith(".") or entry.name.endswith(".png") for entry in scanned(folder))
    # A run that was stopped may leave the usual folder empty.
    if folder.name == "probe-report" or _holds_a_report(folder) or os.path.exists(folder / _CACHE_FILE):  # noqa: PTH110
        return not ((found := _contents(folder)).files or found.folders)
    return False


def _contents(folder: Path) -> Contents:
    found = Contents()
    for entry in scanned(folder):
        name = entry.name
        if name.startswith((".", _CACHE_FILE)) or name.lower() in _SYSTEM or name.endswith("Zone.Identifier"):
            continue
        path = folder / entry.name
        try:
            if entry.is_dir():
                found.folders += [] if _is_our_own(path) else [path]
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


def temporary_folder(owner: object) -> Path:
    """It is removed with its owner."""
    folder = tempfile.mkdtemp(prefix="latent-probes-")
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def rank(seed: int, name: str) -> bytes:
    """A sort key that shuffles by seed. It does not depend on the order or number of the other names."""
    return hashlib.sha256(f"{seed}/{name}".encode(errors="surrogateescape")).digest()
