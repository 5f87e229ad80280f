"""The user's photos with their labels, groups, splits and metadata, whichever form they were given in."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from latent_probes.common.photo_rules import PhotoRules
from latent_probes.data.attributes import attribute_named
from latent_probes.data.digests import AnyPhoto, Digests
from latent_probes.data.tables import ColumnReader, as_text, folded, heading_key, unify_spelling
from latent_probes.errors import DataError
from latent_probes.stimuli.images import ImageHeader


@dataclass(frozen=True)
class DatasetOptions:
    """The user's options for reading their photos."""

    #: The heading of the column for each role: path, label, group or split.
    column: Mapping[str, str] = field(default_factory=dict)
    image_root: Path | None = None
    #: Which folders are the classes: "top" or "leaf". By default a label table decides, or else the top folders.
    classes: str | None = None
    rules: PhotoRules = field(default_factory=PhotoRules)
    #: Whether all the photos search each other, whatever their splits. `--probe-column split=none` sets it.
    pooled: bool = False


class Doubt(str):
    """A note that the reading may well be wrong, and how to settle it. `read_dataset` raises it as an error."""

    __slots__ = ()


class MetadataColumns:
    """Columns of the user's tables, joined end to end across shards. Each is loaded when it is first asked for."""

    def __init__(self) -> None:
        #: For each table, its number of rows and its readers by `heading_key`.
        self._tables: list[tuple[int, dict[str, ColumnReader]]] = []
        self._loaded: dict[str, list[str]] = {}
        self._bins: dict[str, Callable[[AnyPhoto], str]] = {}

    def with_attributes(self, names: Iterable[str], digests: Digests) -> MetadataColumns:
        """A copy in which each name that spells an attribute, and is not a column, gives that attribute's bins."""

        def bin_of(attribute: str, photo: AnyPhoto) -> str:
            return digests.attributes(photo).bin(attribute)

        columns, attributes = copy(self), {name: attribute_named(name) for name in names if not self.has(name)}
        columns._bins = {name: partial(bin_of, attribute) for name, attribute in attributes.items() if attribute}
        return columns

    def has(self, heading: str) -> bool:
        return any(heading_key(heading) in readers for _, readers in self._tables)

    def has_blank(self, heading: str) -> bool:
        """Whether a table that has the column leaves it empty in any row, even one whose photo is not used."""
        key = heading_key(heading)
        return any(not as_text(cell) for _, readers in self._tables if key in readers for cell in readers[key]())

    def cell(self, heading: str, row: int, photo: AnyPhoto) -> str:
        return self._bins[heading](photo) if heading in self._bins else self.cells(heading)[row]

    def add_table(self, rows: int, readers: Mapping[str, ColumnReader]) -> None:
        self._tables.append((rows, {heading_key(heading): reader for heading, reader in readers.items()}))

    def cells(self, heading: str) -> list[str]:
        """The column as text, with empty cells for the rows of any table that lacks it."""
        if heading not in self._loaded:
            key = heading_key(heading)
            if not self.has(heading):
                raise DataError(f"Your photos have no spare column {heading!r}.")
            cells: list[str] = []
            for rows, readers in self._tables:
                cells += map(as_text, readers[key]()) if key in readers else [""] * rows
            self._loaded[heading] = unify_spelling(cells)
        return self._loaded[heading]


_NO_COLUMNS = MetadataColumns()


@dataclass(frozen=True, eq=False, slots=True)
class PhotoRecord:
    """One photo in one split."""

    photo: AnyPhoto
    #: Its relative path or row number, which decides its place in the seeded order. Reports never show it or `group`.
    key: str
    #: Where the user finds it, such as `line 5`. It holds no file name, so reports may show it.
    row: str
    #: Empty if the photos have no labels.
    label: str
    group: str
    split: str = ""
    #: The data set's other columns, and this photo's row in them.
    metadata: MetadataColumns = field(default=_NO_COLUMNS, repr=False)
    metadata_row: int = 0

    def value(self, column: str) -> str:
        """Its cell, as text, in one of the data set's `spare_headings` or `sliced_by` columns. Empty if blank."""
        return self.metadata.cell(column, self.metadata_row, self.photo)

    def header(self) -> ImageHeader:
        """Read its file's format, size, JPEG tables and EXIF, without decoding the pixels."""
        return self.photo.header()


@dataclass(frozen=True, eq=False)
class PhotoDataset:
    name: str
    records: list[PhotoRecord]
    #: What the user should know about how it was read. Notes go in reports, so they name no photo's file.
    notes: list[str] = field(default_factory=list)
    digests: Digests = field(default_factory=Digests)
    #: Where the labels and the groups came from, worded to follow "The labels are".
    labels_from: str = ""
    groups_from: str = ""
    #: The number behind each class name, if the data set stores numbers. The seeded order uses the number.
    class_numbers: Mapping[str, str] = field(default_factory=dict)
    #: The table's columns other than the path, label, group and split, less those of images, vectors or long text.
    spare_headings: Sequence[str] = ()
    #: The columns and attributes of `--probe-by`, as the user spelt them. Every photo has a value in each.
    sliced_by: Sequence[str] = ()
    #: The files in the folder that were not read as photos or as a table.
    passed_over: Sequence[Path] = ()
    rules: PhotoRules = field(default_factory=PhotoRules)
    #: Maps each file that is named like an augmented or edited copy to its original.
    originals_by_name: Mapping[AnyPhoto, AnyPhoto] = field(default_factory=dict)

    @property
    def labelled(self) -> bool:
        return any(record.label for record in self.records)


def shuffle_key(seed: int, name: str) -> bytes:
    """A sort key that shuffles by seed. Adding, removing or reordering other names does not change it."""
    return hashlib.sha256(f"{seed}/{name}".encode(errors="surrogateescape")).digest()


def shuffled(records: Iterable[PhotoRecord], seed: int) -> list[PhotoRecord]:
    return sorted(records, key=lambda record: (shuffle_key(seed, record.key), folded(record.split)))
