"""A table of photos, whatever it was read from, and what its headings and cells mean."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from latent_probes.errors import DataError

#: How R, pandas, spreadsheets and databases write a missing value.
MISSING = frozenset(
    {"NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "\\N"}
    | {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!"}
)


def folded(text: str) -> str:
    """Text as people mean it: letter case, spacing and Unicode composition make no difference."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def meaning(cell: str) -> str:
    """A cell as people mean it. A column of whole numbers turns to `1.0` once it has had a gap."""
    text = re.sub(r"^(-?\d+)[.,]0+$", r"\1", folded(cell))
    return unicodedata.normalize("NFKC", text) if text.isdecimal() else text  # digits may be typed in full width


def one_spelling(cells: Sequence[str]) -> list[str]:
    """The cells, each spelt like the first that means the same. `1` comes before `1.0`."""
    distinct = dict.fromkeys(cells)
    first = {cell: cell for cell in distinct if cell.isdecimal()}
    spellings = {cell: first.setdefault(meaning(cell), cell) for cell in distinct}
    return [spellings[cell] for cell in cells]


def heading_key(heading: str) -> str:
    """A heading without its case, spaces and punctuation, so that `Patient ID` is `patient_id`."""
    return re.sub(r"[\W_]", "", folded(heading))


def find_heading(header: Sequence[str], accepted: Sequence[str]) -> str | None:
    spelt = {heading_key(heading): heading for heading in reversed(header)}
    return next((spelt[key] for key in accepted if key in spelt), None)


def as_text(cell: Any) -> str:
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    return "" if cell is None or (isinstance(cell, float) and math.isnan(cell)) else str(cell).strip()


@dataclass(frozen=True, eq=False)
class Table:
    #: None for photos in memory.
    path: Path | None
    header: list[str]
    #: Where the user finds each row, such as `line 5`.
    rows: Sequence[str]
    #: Gives the cells under a heading, so that only the columns in use are read.
    read: Callable[[str], Sequence[Any]]
    #: The columns that hold the images themselves.
    image_columns: Sequence[str] = ()
    #: For a column of class numbers, the names that they stand for.
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: The split of all its rows, where it is one table of several.
    split: str = ""
    #: Whether the file has a header row. Without one, its columns are headed 1, 2 and so on.
    headed: bool = True

    @classmethod
    def of_mappings(cls, path: Path | None, rows: Mapping[str, Mapping[str, Any]]) -> Table:
        header = list(dict.fromkeys(heading for row in rows.values() for heading in row))
        return cls(path, header, list(rows), lambda heading: [row.get(heading) for row in rows.values()])

    @property
    def name(self) -> str:
        return str(self.path or "The set of photos")

    def where(self, index: int) -> str:
        """The start of a sentence about one row."""
        if self.path:
            return f"{self.path}, {self.rows[index]}"
        return f"{self.rows[index].capitalize()} of the {self.split + ' ' if self.split else ''}photos"

    def find(self, accepted: Sequence[str]) -> str | None:
        """The heading, as the table spells it, of the first of these columns that it has."""
        return find_heading(self.header, accepted)

    def cells(self, heading: str) -> Sequence[Any]:
        if self.path and [heading_key(other) for other in self.header].count(heading_key(heading)) > 1:
            raise DataError(f"{self.name} has two columns headed {heading!r}. Rename or remove one.")
        return self.read(heading)

    def column(self, heading: str, *, blanks: bool = False, null: str = "") -> list[str]:
        """`null` stands for a cell that is None or NaN, as opposed to empty text."""
        cells = [as_text(cell) or ("" if isinstance(cell, str | bytes) else null) for cell in self.cells(heading)]
        if not blanks and "" in cells:
            raise DataError(f"{self.where(cells.index(''))} has no {heading}. Fill it in or remove the row.")
        return cells

    def names(self, heading: str) -> dict[str, str]:
        """Each class number in a column, as text, with its name. No two get one name, and -1 is no class."""
        if not (names := self.class_names.get(heading)):
            return {}
        uses = Counter(map(meaning, names))
        found = {}
        for text, cell in {as_text(cell): cell for cell in self.cells(heading)}.items():
            if not (isinstance(cell, int) or (getattr(cell, "ndim", None) == 0 and hasattr(cell, "__index__"))):
                continue
            if (number := int(cell)) == -1:
                found[text] = "NA"
            elif not 0 <= number < len(names):
                return {}  # the names are those of other numbers
            else:
                clear = uses[meaning(name := names[number])] == 1 and name.strip() and name not in MISSING
                found[text] = name if clear else f"{name} ({number})"
        return found
