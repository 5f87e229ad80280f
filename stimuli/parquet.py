"""A Parquet file as a table. Its images stay in the file until they are drawn."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from latent_probes.errors import DataError, one_line
from latent_probes.stimuli.folders import temporary_folder
from latent_probes.stimuli.images import EncodedImage
from latent_probes.stimuli.tables import Table

#: A row is reached only by reading its row group from the start. After this many such reads, all of it is kept.
_MOST_READS = 8


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        # Without the buffer, a whole row group would be held at once, and that may be the whole file.
        with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"{path} cannot be read as Parquet ({one_line(error)}). Download or write it again.") from error


def read_parquet(path: Path) -> Table:
    with _opened(path) as file:
        schema, metadata = file.schema_arrow, file.metadata
        images = [column.name for column in schema if _holds_bytes(column.type) and not _links(file, column.name)]
    starts = [0, *accumulate(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))]

    def read(heading: str) -> list[Any]:
        if heading in images:
            column = _ImageColumn(path, heading, starts)
            return [StoredImage(column, row) for row in range(metadata.num_rows)]
        with _opened(path) as file:
            return file.read([heading], use_threads=False).column(heading).to_pylist()

    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    names = {heading: kind["names"] for heading, kind in features.items() if _is_class_label(kind)}
    return Table(path, schema.names, [f"item {row}" for row in range(metadata.num_rows)], read, images, names)


def _is_class_label(feature: object) -> bool:
    return isinstance(feature, dict) and feature.get("_type") == "ClassLabel"


def _holds_bytes(kind: Any) -> bool:
    """Hugging Face stores an image as a struct of `bytes` and `path`."""
    from pyarrow import types

    if types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return types.is_binary(kind) or types.is_large_binary(kind)


def _links(file: Any, heading: str) -> bool:
    """Whether a column of such structs holds paths alone, as its first row does."""
    first = next(file.iter_batches(1, columns=[heading], use_threads=False), None)
    cell = first.column(0)[0].as_py() if first else None
    return isinstance(cell, dict) and cell["bytes"] is None and bool(cell.get("path"))


class _ImageColumn:
    """The rows that have been asked for are kept, still encoded, in a temporary folder."""

    def __init__(self, path: Path, heading: str, starts: list[int]) -> None:
        self._path, self._heading, self._starts = path, heading, starts
        self._kept: set[int] = set()
        self._reads: Counter[int] = Counter()

    @cached_property
    def _folder(self) -> Path:
        return temporary_folder(self)

    def place(self, row: int) -> str:
        return f"{self._path}, item {row}"

    def content(self, row: int) -> bytes:
        self.fetch([row])
        return (self._folder / str(row)).read_bytes()

    def fetch(self, rows: Iterable[int]) -> None:
        by_group = defaultdict(set)
        for row in rows:
            if row not in self._kept:
                by_group[bisect_right(self._starts, row) - 1].add(row)
        if by_group:
            with _opened(self._path) as file:
                for group, wanted in by_group.items():
                    self._reads[group] += 1
                    whole = set(range(*self._starts[group : group + 2])) if self._reads[group] > _MOST_READS else None
                    self._keep(file, group, (whole or wanted) - self._kept)

    def _keep(self, file: Any, group: int, wanted: set[int]) -> None:
        row = self._starts[group]
        for batch in file.iter_batches(64, [group], [self._heading], use_threads=False):
            for one in wanted.intersection(range(row, row + len(batch))):
                (self._folder / str(one)).write_bytes(self._bytes(batch.column(0)[one - row].as_py()))
                self._kept.add(one)
                wanted.remove(one)
            row += len(batch)
            if not wanted:
                break

    def _bytes(self, cell: bytes | dict[str, Any] | None) -> bytes:
        if not isinstance(cell, dict):
            return cell or b""
        if cell["bytes"] is None and cell.get("path") and (file := self._path.parent / cell["path"]).is_file():
            return file.read_bytes()
        return cell["bytes"] or b""


@dataclass(frozen=True, slots=True)
class StoredImage(EncodedImage):
    column: _ImageColumn
    row: int

    @property
    def place(self) -> str:
        return self.column.place(self.row)

    def content(self) -> bytes:
        return self.column.content(self.row)


def fetch_together(images: Iterable[StoredImage]) -> None:
    """One pass over each file, in place of one for each image."""
    rows = defaultdict(list)
    for image in images:
        rows[image.column].append(image.row)
    for column, some in rows.items():
        column.fetch(some)
