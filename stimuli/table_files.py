"""Reading a table's file as people, spreadsheets and scripts save it."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from latent_probes.errors import DataError, listed, one_line
from latent_probes.stimuli.folders import PARQUET
from latent_probes.stimuli.images import has_image_suffix
from latent_probes.stimuli.parquet import read_parquet
from latent_probes.stimuli.tables import Table, find_heading, heading_key

#: For each column that a header row is known by, the headings that it may have.
Headings: TypeAlias = Sequence[Sequence[str]]

_DELIMITERS = "\t;|,"


def read_table(path: Path, headers: Sequence[Headings], *, numbered: bool = False) -> Table:
    """In text, the header is the first line that fits the first of `headers` that any line fits.

    Failing that it is the first line, unless that names an image or the user has `numbered` the columns.
    """
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise DataError(f"{path} is a spreadsheet, which is not read. Save it as CSV.")
    if suffix in PARQUET:
        table = read_parquet(path)
    elif suffix in (".jsonl", ".ndjson", ".json"):
        table = _from_json(path, _lines(path))
    else:
        table = _from_text(path, _lines(path), headers, numbered)
    if not table.rows:
        raise DataError(f"{path} has {'a header but ' * bool(table.header)}no rows. List the images in it.")
    return table


def _lines(path: Path) -> list[str]:
    from bs4.dammit import UnicodeDammit

    try:
        content = path.read_bytes() or b"\n"  # of no bytes at all, it would warn that they cannot be decoded
    except OSError as error:
        raise DataError(f"Cannot read {path} ({one_line(error)}). Check the path.") from error
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise DataError(f"{path} is not a text file. Give a folder of photos, or a table as CSV or Parquet.")
    return io.StringIO(text.rstrip("\x1a"), newline=None).readlines()


def _from_json(path: Path, lines: list[str]) -> Table:
    """One object on each line, or one list of them."""

    def parsed(text: str, line: int) -> object:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            place = f"{path}, line {line + error.lineno - 1}"
            raise DataError(f"{place} is not JSON ({error.msg}). Put one whole object on each line.") from error

    if (text := "".join(lines)).lstrip().startswith("[{") or re.match(r"\s*\[\s*\n", text):
        rows = {f"item {index}": row for index, row in enumerate(parsed(text, 1))}  # type: ignore[arg-type, var-annotated]
    else:
        rows = {f"line {n}": parsed(line.strip(), n) for n, line in enumerate(lines, 1) if line.strip()}
    for place, row in rows.items():
        if not isinstance(row, dict):
            raise DataError(f'{path}, {place} is not a JSON object. Write each photo as {{"path": ..., "label": ...}}.')
    return Table.of_mappings(path, rows)


def _cells(line: str) -> list[str]:
    return re.split(f"[{_DELIMITERS}]", line)


def _fits(cells: Sequence[str], columns: Headings) -> bool:
    return all(find_heading(cells, accepted) for accepted in columns)


def _names_an_image(line: str) -> bool:
    return any(map(has_image_suffix, re.split(rf"[\s\"{_DELIMITERS}]", line)))


def _from_text(path: Path, lines: list[str], headers: Sequence[Headings], numbered: bool) -> Table:
    first_image = next((number for number, line in enumerate(lines) if _names_an_image(line)), None)
    above = lines[: None if first_image is None else first_image + 1]
    filled = [number for number, line in enumerate(lines) if line.strip()]
    if numbered:  # there may be no header, and then a row that holds a word such as "photo" must not pass for one
        filled = [number for number in filled if not lines[number].startswith("#")]
        above = lines[: first_image if first_image is not None else filled[0] + 1 if filled else 0]
        above = ["" if line.startswith("#") else line for line in above]
    ways: list[Callable[[str], list[str]]] = [_cells, str.split]
    for columns in headers:
        for split in ways:
            for start, line in enumerate(above):
                # A sentence in a title may hold the word "image", but is not as wide as the rows.
                if _fits(split(line), columns) and (split is _cells or _heads_spaced_rows(lines, start)):
                    return _parsed(path, lines, start, split is not _cells, columns)
    if not filled:
        return Table(path, [], [], lambda heading: [])
    start = next((number for number in filled[:20] if len(_cells(lines[number])) > 1), filled[0])
    if first_image is not None:
        start = first_image if numbered else max((n for n in filled if n < first_image), default=first_image)
    headed = not numbered and start != first_image
    return _parsed(path, lines, start, len(_cells(lines[start])) == 1, [], headed)


def _heads_spaced_rows(lines: list[str], start: int) -> bool:
    below = next((line for line in lines[start + 1 :] if line.strip()), "")
    return len(_cells(lines[start].replace("\t", " "))) == 1 and len(below.split()) >= len(lines[start].split())


def _delimiter(header: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted(_DELIMITERS, key=header.count, reverse=True)
    return sniffer.sniff(header.rstrip("\n") + ",", _DELIMITERS).delimiter  # the comma serves a table of one column


def _parsed(path: Path, lines: list[str], start: int, spaced: bool, columns: Headings, headed: bool = True) -> Table:
    body = [line.replace("\t", " ").strip() + "\n" for line in lines[start:]] if spaced else lines[start:]
    try:
        reader = csv.reader(body, delimiter=" " if spaced else _delimiter(body[0]), skipinitialspace=True)
        rows = [(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise DataError(f"{path} cannot be read as CSV ({error}). Check its quotes.") from error
    _require_closed_quotes(path, rows, odd=sum(line.count('"') for line in body) % 2 == 1)
    header = rows.pop(0)[1] if headed else [str(place) for place in range(1, len(rows[0][1]) + 1)]
    if not _fits(header, columns):
        raise DataError(
            f"{path}, line {start + 1} reads as the headings {listed(map(repr, header))}. "
            "Use one delimiter between all of them, and put quotes around single headings only."
        )
    kept = _data_rows(path, header, rows, spaced)

    def read(heading: str) -> list[str]:
        place = header.index(heading)
        return [row[place] if place < len(row) else "" for row in kept.values()]

    return Table(path, header, [f"line {line}" for line in kept], read, headed=headed)


def _require_closed_quotes(path: Path, rows: list[tuple[int, list[str]]], *, odd: bool) -> None:
    """A stray quote makes one cell of all the rows down to the next quote, or to the end."""
    for line, row in rows:
        below = [part for cell in row for part in cell.splitlines()[1:]]
        if below and ((odd and line == rows[-1][0]) or any(map(_names_an_image, below))):
            raise DataError(f"{path}, line {line - len(below)} opens a quote that takes in the rows below. Close it.")


def _data_rows(path: Path, header: list[str], rows: list[tuple[int, list[str]]], spaced: bool) -> dict[int, list[str]]:
    """The rows that are not blank, comments or the header again."""
    keys = [heading_key(cell) for cell in header]
    kept = {}
    for line, row in rows:
        filled = [cell for cell in row if cell]
        comment = filled and filled[0].startswith("#") and (len(filled) == 1 or (spaced and filled[0] == "#"))
        if not filled or comment or [heading_key(cell) for cell in row] == keys:
            continue
        if any(row[len(header) :]):
            raise DataError(
                f"{path}, line {line} has more cells than the header. Quote any value that holds the delimiter."
            )
        if spaced and len(row) < len(header):
            raise DataError(
                f'{path}, line {line} has too few cells. Write an empty one as "", and quote any with a space.'
            )
        kept[line] = row
    return kept
