"""Which files make up a checkpoint, and a digest of their content."""

from __future__ import annotations

import hashlib
import re
import time
from collections.abc import Sequence
from pathlib import Path

from latent_probes.encoders.cache import Cache, digest
from latent_probes.encoders.hub import MissingFileError
from latent_probes.errors import ProbeError, one_line

_WEIGHTS = (
    ("model", "safetensors"),
    ("diffusion_pytorch_model", "safetensors"),
    ("open_clip_model", "safetensors"),
    ("pytorch_model", "bin"),
    ("diffusion_pytorch_model", "bin"),
    ("open_clip_pytorch_model", "bin"),
    ("adapter_model", "safetensors"),
    ("adapter_model", "bin"),
)
#: A file this fresh could change again within one tick of the file system's clock.
_SETTLED_SECONDS = 3


def weight_files(where: str, names: Sequence[str], subfolder: str = "") -> list[str]:
    """The weights among a folder's files, every shard included, preferring safetensors."""
    for stem, suffix in _WEIGHTS:
        start = subfolder + stem
        if f"{start}.{suffix}" in names:
            return [f"{start}.{suffix}"]
        shards = [m for name in names if (m := re.fullmatch(rf"{re.escape(start)}-\d+-of-(\d+)\.{suffix}", name))]
        if shards:
            index, expected = f"{start}.{suffix}.index.json", min(int(shard[1]) for shard in shards)
            if len(shards) < expected or index not in names:
                raise MissingFileError(
                    f"{where} has {len(shards)} of its {expected} shards, or lacks {index}. Copy it again."
                )
            return [index, *(shard[0] for shard in shards)]
    raise MissingFileError(f"{where} has no weights (model.safetensors or the like). Save the model there again.")


def _signature(file: Path) -> tuple[int, ...]:
    """Changes whenever the file does: unlike the modification time, the change time cannot be set back."""
    try:
        stat = file.stat()
    except OSError:
        return ()
    return stat.st_ctime_ns, stat.st_mtime_ns, stat.st_size, stat.st_ino


class Files:
    """Some files as they were when a model was asked for."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._signatures = {file: _signature(file) for file in files}

    def digests(self, store: Cache) -> list[str]:
        return [self._digest(file, store) for file in self._signatures]

    def _digest(self, file: Path, store: Cache) -> str:
        def read() -> str:
            try:
                with file.open("rb") as stream:
                    content = hashlib.file_digest(stream, "sha256").hexdigest()
            except OSError as error:
                raise ProbeError(f"Cannot read {file} ({one_line(error)}). Check the path.") from error
            self.require_unchanged()
            return content

        signature = self._signatures[file]
        if not signature or time.time() - signature[0] / 1e9 < _SETTLED_SECONDS:
            return read()
        return store.fact(digest("file", str(file.resolve()), signature), read)

    def require_unchanged(self) -> None:
        for file, signature in self._signatures.items():
            if _signature(file) != signature:
                raise ProbeError(f"{file} changed while it was being probed. Run again once it is fully written.")
