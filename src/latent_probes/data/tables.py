"""A table of photos in any format, and how its headings and cells are compared."""

from __future__ import annotations

import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from numbers import Number
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from latent_probes.common.photo_rules import PhotoRules
from latent_probes.errors import DataError

#: Returns the cells of one column.
ColumnReader: TypeAlias = Callable[[], Sequence[Any]]

#: How R, pandas, spreadsheets and databases write a missing value.
MISSING = frozenset(
    {"NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "\\N"}
    | {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}
)
#: A column whose cells average more bytes than this holds documents or encoded data, not categories or numbers.
MAX_SCALAR_BYTES = 1000
_SCALAR_TYPES = (str, int, float, type(None), Number, np.generic, date, time, timedelta, os.PathLike)


def folded(text: str) -> str:
    """The text with its letter case, spacing and Unicode composition normalised, for comparing."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def canonical(cell: str) -> str:
    """The folded cell, with `1.0` reduced to `1`: pandas writes whole numbers so once a column has had a blank."""
    text = re.sub(r"^(-?\d+)[.,]0+$", r"\1", folded(cell))
    return unicodedata.normalize("NFKC", text) if text.isdecimal() else text  # digits may be typed in full width


def unify_spelling(cells: Sequence[str]) -> list[str]:
    """Respell cells that have the same `canonical` form like the first of them, but prefer `1` to `1.0`."""
    distinct = dict.fromkeys(cells)
    preferred = {cell: cell for cell in distinct if cell.isdecimal()}
    spellings = {cell: preferred.setdefault(canonical(cell), cell) for cell in distinct}
    return [spellings[cell] for cell in cells]


def placeholder_labels(labels: Iterable[str], rules: PhotoRules) -> set[str]:
    """The labels that stand for "unlabelled", such as -1 and unknown."""
    forms = {label: canonical(label) for label in set(labels) - MISSING}
    placeholders = rules.no_label_words
    symbols = {form for form in forms.values() if re.fullmatch(r"\W+", form)}
    if symbols - placeholders:  # the classes are characters
        placeholders -= symbols
    if any(label.endswith("+") for label in forms):  # grades, as in -, 1+, 2+
        placeholders.discard("-")
    classes = set(forms.values()) - (placeholders - {"-1"})
    if classes in ({"-1", "1"}, {"-1", "+1"}, {"-1", "+1.0"}):  # binary labels, in which -1 is the negative class
        placeholders.discard("-1")
    return {label for label, form in forms.items() if form in placeholders}


def known_groups(cells: Sequence[str], rules: PhotoRules) -> list[str]:
    """The cells, with those such as NA and -1 emptied. As a group, such a word would join unrelated photos."""
    unknown = {cell for cell in set(cells) if cell in MISSING or canonical(cell) in rules.no_group_words}
    return ["" if cell in unknown else cell for cell in cells]


def heading_key(heading: str) -> str:
    """A heading without its case, spaces and punctuation, so that `Patient ID` matches `patient_id`."""
    return re.sub(r"[\W_]", "", folded(heading))


def find_heading(header: Sequence[str], accepted: Sequence[str]) -> str | None:
    """The heading in `header` that matches the earliest of the `accepted` heading keys."""
    by_key = {heading_key(heading): heading for heading in reversed(header)}
    return next((by_key[key] for key in accepted if key in by_key), None)


def as_text(cell: Any) -> str:
    """The cell as stripped text. None and NaN give an empty string."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    return str(cell).strip()


def _are_short_scalars(cells: Sequence[Any]) -> bool:
    if not all(issubclass(kind, _SCALAR_TYPES) for kind in set(map(type, cells))):
        return False
    return sum(len(cell) for cell in cells if isinstance(cell, str)) <= MAX_SCALAR_BYTES * len(cells)


@dataclass(frozen=True, eq=False)
class Table:
    #: None for photos in memory.
    path: Path | None
    header: list[str]
    #: Where the user finds each row, such as `line 5`.
    rows: Sequence[str]
    #: By heading. A column of a Parquet file or a Hugging Face data set is loaded only when its reader is called.
    readers: Mapping[str, ColumnReader]
    #: The columns of categories, numbers or short text. The others (images, vectors, documents) may be huge.
    scalar_columns: Collection[str] = ()
    #: The columns that hold the images themselves.
    image_columns: Sequence[str] = ()
    #: For a column of class numbers, the names that they stand for.
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: The split of all its rows, if it is one of several tables.
    split: str = ""
    #: False for a file with no header row, whose columns are then headed 1, 2 and so on.
    has_header: bool = True
    #: True for the table of a folder, whose cells are names on disk. A folder called NA is a class, and `Cat` beside
    #: `cat` is a second one, so these cells are neither read as missing nor respelt.
    verbatim: bool = False

    @classmethod
    def of_columns(cls, path: Path | None, rows: Sequence[str], columns: Mapping[str, list[Any]]) -> Table:
        readers = {heading: cells.copy for heading, cells in columns.items()}
        scalars = {heading for heading, cells in columns.items() if _are_short_scalars(cells)}
        return cls(path, list(columns), rows, readers, scalars)

    @classmethod
    def of_mappings(cls, path: Path | None, rows: Mapping[str, Mapping[str, Any]]) -> Table:
        header = dict.fromkeys(heading for row in rows.values() for heading in row)
        columns = {heading: [row.get(heading) for row in rows.values()] for heading in header}
        return cls.of_columns(path, list(rows), columns)

    @property
    def name(self) -> str:
        return str(self.path or "The set of photos")

    def where(self, index: int) -> str:
        """Name a row, as the subject of an error message."""
        if self.path:
            return f"{self.path}, {self.rows[index]}"
        photos = f"{self.split} photos" if self.split else "photos"
        return f"{self.rows[index].capitalize()} of the {photos}"

    def find(self, accepted: Sequence[str]) -> str | None:
        return find_heading(self.header, accepted)

    def cells(self, heading: str) -> Sequence[Any]:
        """A column's raw cells. In a file, a heading that occurs twice is an error."""
        if self.path and [heading_key(other) for other in self.header].count(heading_key(heading)) > 1:
            raise DataError(f"{self.name} has two columns headed {heading!r}. Rename or remove one.")
        return self.readers[heading]()

    def column(self, heading: str, *, allow_blanks: bool = False, null: str = "") -> list[str]:
        """A column as text. `null` replaces None and NaN, but not empty text."""
        if self.verbatim:
            return list(self.cells(heading))
        cells = [
            as_text(cell) if isinstance(cell, str | bytes) else as_text(cell) or null for cell in self.cells(heading)
        ]
        if not allow_blanks and "" in cells:
            raise DataError(f"{self.where(cells.index(''))} has no {heading}. Fill it in or remove the row.")
        return cells

    def names_by_number(self, heading: str) -> dict[str, str]:
        """Map each class number in a column, as text, to a distinct class name. -1 maps to NA."""
        names = self.class_names.get(heading)
        if not names:
            return {}
        uses = Counter(map(canonical, names))
        by_number = {}
        for text, cell in {as_text(cell): cell for cell in self.cells(heading)}.items():
            is_integer = isinstance(cell, int) or (getattr(cell, "ndim", None) == 0 and hasattr(cell, "__index__"))
            if not is_integer:
                continue
            number = int(cell)
            if number == -1:
                by_number[text] = "NA"
            elif 0 <= number < len(names):
                name = names[number]
                is_unambiguous = uses[canonical(name)] == 1 and name.strip() and name not in MISSING
                by_number[text] = name if is_unambiguous else f"{name} ({number})"
            else:
                return {}  # the names belong to another numbering
        return by_number
