"""Finding the images in a folder without opening them."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from latent_probes.errors import DataError, listed
from latent_probes.stimuli.images import opened

_SYSTEM = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "readme", "license"}
_SIDECARS = {".txt", ".md", ".json", ".xml", ".xmp", ".csv", ".tsv", ".yaml", ".yml", ".aae"}
#: Up to this many files all have their headers checked. Of a larger set, only the sample is opened.
CHECK_ALL_UP_TO = 1000


def _stray(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM


def subfolders(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not _stray(entry.name) and entry.is_dir())


def images_under(folder: Path) -> list[Path]:
    """Every image at any depth. System files and sidecars are passed over; other formats are an error."""
    files = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not _stray(name)]
        files += [Path(parent, name) for name in names if not _stray(name)]
    files = sorted((file for file in files if file.suffix.lower() not in _SIDECARS), key=str)
    readable = {"", ".jfif", *Image.registered_extensions()}
    if foreign := [file for file in files if file.suffix.lower() not in readable]:
        raise DataError(f"Not an image format that can be read: {listed(foreign)}. Convert to PNG or JPEG, or remove.")
    return files


def check_headers(files: Sequence[Path]) -> None:
    if len(files) <= CHECK_ALL_UP_TO:
        for file in files:
            with opened(file):
                pass


def rank(seed: int, name: str) -> bytes:
    """A sort key that shuffles by seed. It does not depend on the order or number of the other names."""
    return hashlib.sha256(f"{seed}/{name}".encode(errors="surrogateescape")).digest()
