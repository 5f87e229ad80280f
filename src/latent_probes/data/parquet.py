"""A Parquet file as a `Table`. Columns and images stay in the file until they are needed."""

from __future__ import annotations

import json
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from latent_probes.data.files import temporary_folder
from latent_probes.data.tables import MAX_SCALAR_BYTES, Table
from latent_probes.errors import DataError, one_line
from latent_probes.stimuli.images import EncodedImage

#: Reaching a row means reading its row group from the start. After this many reads, the whole group is extracted.
_MAX_PARTIAL_READS = 8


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
        images = [field.name for field in schema if _is_bytes(field.type) and not _holds_paths_only(file, field.name)]
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    group_starts = [0, *accumulate(group.num_rows for group in groups)]

    readers = {heading: partial(_read_column, path, heading) for heading in schema.names}
    readers |= {heading: partial(_stored_images, path, heading, group_starts) for heading in images}
    sizes = _column_sizes(groups)
    scalars = [field.name for field in schema if is_short_scalar(field.type, sizes[field.name], metadata.num_rows)]
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    class_names = {heading: feature["names"] for heading, feature in features.items() if _is_class_label(feature)}
    rows = [f"item {row}" for row in range(metadata.num_rows)]
    return Table(path, schema.names, rows, readers, scalars, images, class_names)


def _read_column(path: Path, heading: str) -> list[Any]:
    with _opened(path) as file:
        return file.read([heading], use_threads=False).column(heading).to_pylist()


def _stored_images(path: Path, heading: str, group_starts: list[int]) -> list[Any]:
    column = _ImageColumn(path, heading, group_starts)
    return [StoredImage(column, row) for row in range(group_starts[-1])]


def _column_sizes(groups: list[Any]) -> Counter[str]:
    """Each column's uncompressed bytes, as the file's footer states them."""
    sizes: Counter[str] = Counter()
    for group in groups:
        for index in range(group.num_columns):
            chunk = group.column(index)
            sizes[chunk.path_in_schema] += chunk.total_uncompressed_size
    return sizes


def is_short_scalar(arrow_type: Any, total_bytes: int, rows: int) -> bool:
    """Whether an Arrow column holds categories, numbers or short text, judged without loading it."""
    from pyarrow import types

    if types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    if str(arrow_type) in ("string", "large_string", "string_view"):
        return total_bytes <= MAX_SCALAR_BYTES * rows
    checks = (types.is_boolean, types.is_integer, types.is_floating, types.is_decimal, types.is_temporal)
    return any(check(arrow_type) for check in checks)


def _is_class_label(feature: object) -> bool:
    return isinstance(feature, dict) and feature.get("_type") == "ClassLabel"


def _is_bytes(arrow_type: Any) -> bool:
    """Whether it is a binary type, or the struct of `bytes` and `path` in which Hugging Face stores an image."""
    from pyarrow import types

    if types.is_struct(arrow_type):
        return arrow_type.get_field_index("bytes") >= 0
    return types.is_binary(arrow_type) or types.is_large_binary(arrow_type)


def _holds_paths_only(file: Any, heading: str) -> bool:
    """Whether a column of Hugging Face's image structs has paths and no bytes, judged by its first row."""
    first = next(file.iter_batches(1, columns=[heading], use_threads=False), None)
    cell = first.column(0)[0].as_py() if first else None
    return isinstance(cell, dict) and cell["bytes"] is None and bool(cell.get("path"))


class _ImageColumn:
    """Random access to a column of images. The rows in use are extracted, still encoded, to a temporary folder."""

    def __init__(self, path: Path, heading: str, group_starts: list[int]) -> None:
        self._path, self._heading, self._group_starts = path, heading, group_starts
        self._extracted: set[int] = set()
        self._reads_by_group: Counter[int] = Counter()

    @cached_property
    def _folder(self) -> Path:
        return temporary_folder(self)

    def place(self, row: int) -> str:
        return f"{self._path}, item {row}"

    def content(self, row: int) -> bytes:
        self.extract([row])
        return (self._folder / str(row)).read_bytes()

    def extract(self, rows: Iterable[int]) -> None:
        rows_by_group = defaultdict(set)
        for row in rows:
            if row not in self._extracted:
                rows_by_group[bisect_right(self._group_starts, row) - 1].add(row)
        if not rows_by_group:
            return
        with _opened(self._path) as file:
            for group, wanted in rows_by_group.items():
                self._reads_by_group[group] += 1
                if self._reads_by_group[group] > _MAX_PARTIAL_READS:
                    wanted = set(range(self._group_starts[group], self._group_starts[group + 1])) - self._extracted
                self._extract_from_group(file, group, wanted)

    def _extract_from_group(self, file: Any, group: int, wanted: set[int]) -> None:
        start = self._group_starts[group]
        for batch in file.iter_batches(64, [group], [self._heading], use_threads=False):
            for row in wanted.intersection(range(start, start + len(batch))):
                (self._folder / str(row)).write_bytes(self._bytes(batch.column(0)[row - start].as_py()))
                self._extracted.add(row)
                wanted.remove(row)
            start += len(batch)
            if not wanted:
                break

    def _bytes(self, cell: bytes | dict[str, Any] | None) -> bytes:
        if not isinstance(cell, dict):
            return cell or b""
        if cell["bytes"] is None and cell.get("path"):
            file = self._path.parent / cell["path"]
            if file.is_file():
                return file.read_bytes()
        return cell["bytes"] or b""


@dataclass(frozen=True, slots=True)
class StoredImage(EncodedImage):
    """An image in a Parquet file."""

    column: _ImageColumn
    row: int

    @property
    def place(self) -> str:
        return self.column.place(self.row)

    def content(self) -> bytes:
        return self.column.content(self.row)


def prefetch(images: Iterable[StoredImage]) -> None:
    """Extract the images in one pass over each file, rather than one pass for each image."""
    rows_by_column = defaultdict(list)
    for image in images:
        rows_by_column[image.column].append(image.row)
    for column, rows in rows_by_column.items():
        column.extract(rows)
