"""Reading a CSV file as people and spreadsheets save it."""

from __future__ import annotations

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath

from latent_probes.errors import DataError, listed, one_line

_DELIMITERS = ",;\t|"


def folded(text: str) -> str:
    """Text as people mean it: letter case, spacing and Unicode composition make no difference."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _decode(path: Path) -> str:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path} ({one_line(error)}). Check the path.") from error
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", errors="replace")
    if b"\0" in raw:
        raise DataError(f"{path} is not a text file. Save the table as CSV (UTF-8).")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], optional: Sequence[str] = ()
) -> list[tuple[int, dict[str, str]]]:
    """The line number and cells of each row. `columns` gives the headings that each column may have.

    The header is the first row, under any delimiter, that names every required column.
    """
    text = _decode(path).rstrip("\x1a")
    required = [name for name in columns if name not in optional]
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        try:
            for header in reader:
                places = _places(header, columns)
                if all(name in places for name in required):
                    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
                    return _cells(path, header, places, rows)
        except csv.Error as error:
            raise DataError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from error
    first = next((line for line in text.splitlines() if line.strip()), "")
    raise DataError(
        f"{path} has no header row with the columns {' and '.join(required)}; it starts {first[:60]!r}. "
        f"Add the header {','.join(required)} (optional: {', '.join(optional)})."
    )


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", folded(cell))


def _places(header: list[str], columns: Mapping[str, Sequence[str]]) -> dict[str, int]:
    headings = [_heading(cell) for cell in header]
    found = {name: [headings.index(h) for h in accepted if h in headings] for name, accepted in columns.items()}
    return {name: places[0] for name, places in found.items() if places}


def _cells(
    path: Path, header: list[str], places: dict[str, int], rows: list[tuple[int, list[str]]]
) -> list[tuple[int, dict[str, str]]]:
    headings = [_heading(cell) for cell in header]
    for place in places.values():
        if headings.count(headings[place]) > 1:
            raise DataError(f"{path} has two columns headed {header[place]!r}. Rename or remove one.")
    table = []
    for line, row in rows:
        filled = [cell for cell in row if cell]
        comment = len(filled) == 1 and filled[0].startswith("#")
        if not filled or comment or [_heading(cell) for cell in row] == headings:
            continue
        if any(row[len(header) :]):
            raise DataError(
                f"{path}, line {line} has more cells than the header. Quote any value that holds the delimiter."
            )
        cells = {name: row[place] if place < len(row) else "" for name, place in places.items()}
        if empty := [name for name, cell in cells.items() if not cell]:
            raise DataError(f"{path}, line {line} has no {listed(empty)}. Fill it in or remove the row.")
        table.append((line, cells))
    if not table:
        raise DataError(f"{path} has a header but no rows. List the images under it.")
    return table


def locate(table: Path, line: int, cell: str) -> Path:
    """The file that a cell names, relative to the table, with either slash and in any letter case."""
    path = table.parent / cell.replace("\\", "/")
    if path.is_file():
        return path
    found = Path(path.anchor)
    for part in path.parts[bool(path.anchor) :]:
        if not (found / part).exists() and found.is_dir():
            alike = [entry.name for entry in found.iterdir() if folded(entry.name) == folded(part)]
            part = alike[0] if len(alike) == 1 else part
        found /= part
    if found.is_file():
        return found
    cause = "is a path on a Windows drive" if PureWindowsPath(cell).drive else "does not exist"
    raise DataError(f"{table}, line {line}: {cell} {cause}. Give paths relative to the CSV file's folder.")
