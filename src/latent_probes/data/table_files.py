"""Reading a table from CSV, spaced text, JSON or Parquet, as people, spreadsheets and scripts save them."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from latent_probes.data.files import PARQUET
from latent_probes.data.parquet import read_parquet
from latent_probes.data.tables import Table, find_heading, heading_key
from latent_probes.errors import DataError, listed, one_line
from latent_probes.stimuli.images import has_image_suffix

#: The columns by which a header row is recognised, each as the heading keys that it may have.
HeaderPattern: TypeAlias = Sequence[Sequence[str]]
#: Rows of cells, each with its line number.
_Rows: TypeAlias = list[tuple[int, list[str]]]

_DELIMITERS = "\t;|,"


def read_table(path: Path, patterns: Sequence[HeaderPattern], *, numbered: bool = False) -> Table:
    """Read a table in the format that its suffix names.

    A text file may have titles above its header, so the header is the first line that matches one of `patterns`, tried
    in order. `numbered` means that the user gave the columns by number, so the file may have no header at all.
    """
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise DataError(f"{path} is a spreadsheet, which is not read. Save it as CSV.")
    if suffix in PARQUET:
        table = read_parquet(path)
    elif suffix in (".jsonl", ".ndjson", ".json"):
        table = _from_json(path, _read_lines(path))
    else:
        table = _from_text(path, _read_lines(path), patterns, numbered)
    if not table.rows:
        problem = "a header but no rows" if table.header else "no rows"
        raise DataError(f"{path} has {problem}. List the images in it.")
    return table


def _read_lines(path: Path) -> list[str]:
    from bs4.dammit import UnicodeDammit

    try:
        content = path.read_bytes() or b"\n"  # UnicodeDammit warns about empty input
    except OSError as error:
        raise DataError(f"Cannot read {path} ({one_line(error)}). Check the path.") from error
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text:
        raise DataError(f"{path} is not a text file. Give a folder of photos, or a table as CSV or Parquet.")
    return io.StringIO(text.rstrip("\x1a"), newline=None).readlines()


def _from_json(path: Path, lines: list[str]) -> Table:
    """Read JSON Lines, or one JSON list of objects."""

    def parse(text: str, first_line: int) -> Any:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            place = f"{path}, line {first_line + error.lineno - 1}"
            raise DataError(f"{place} is not JSON ({error.msg}). Put one whole object on each line.") from error

    text = "".join(lines)
    if text.lstrip().startswith("[{") or re.match(r"\s*\[\s*\n", text):
        rows = {f"item {index}": row for index, row in enumerate(parse(text, 1))}
    else:
        rows = {f"line {number}": parse(line.strip(), number) for number, line in enumerate(lines, 1) if line.strip()}
    for place, row in rows.items():
        if not isinstance(row, dict):
            raise DataError(f'{path}, {place} is not a JSON object. Write each photo as {{"path": ..., "label": ...}}.')
    return Table.of_mappings(path, rows)


def _split_at_any_delimiter(line: str) -> list[str]:
    return re.split(f"[{_DELIMITERS}]", line)


def _is_delimited(line: str) -> bool:
    return len(_split_at_any_delimiter(line)) > 1


def _matches(cells: Sequence[str], pattern: HeaderPattern) -> bool:
    return all(find_heading(cells, accepted) for accepted in pattern)


def _names_an_image(line: str) -> bool:
    return any(map(has_image_suffix, re.split(rf"[\s\"{_DELIMITERS}]", line)))


def _from_text(path: Path, lines: list[str], patterns: Sequence[HeaderPattern], numbered: bool) -> Table:
    """Find the line at which the table starts, and parse from there."""
    first_image = next((index for index, line in enumerate(lines) if _names_an_image(line)), None)
    filled = [index for index, line in enumerate(lines) if line.strip() and not (numbered and line.startswith("#"))]
    if not filled:
        return Table(path, [], [], {})

    # The header is no later than the first line that names an image. If there may be no header, it must be earlier,
    # so that a row which holds a word such as "photo" does not pass for one.
    if first_image is None:
        candidates = filled[:1] if numbered else filled
    else:
        last = first_image - 1 if numbered else first_image
        candidates = [index for index in filled if index <= last]
    for pattern in patterns:
        for start in candidates:
            if _matches(_split_at_any_delimiter(lines[start]), pattern):
                return _parse(path, lines, start, pattern, spaced=False)
        for start in candidates:
            if _matches(lines[start].split(), pattern) and _is_spaced_header(lines, start):
                return _parse(path, lines, start, pattern, spaced=True)

    # No heading is known. The table is still read, so that an error can list its headings or first cells.
    if first_image is None:
        start = next((index for index in filled[:20] if _is_delimited(lines[index])), filled[0])
    elif numbered:
        start = first_image
    else:
        start = max((index for index in filled if index < first_image), default=first_image)
    has_header = not numbered and start != first_image
    return _parse(path, lines, start, [], spaced=not _is_delimited(lines[start]), has_header=has_header)


def _is_spaced_header(lines: list[str], start: int) -> bool:
    """Tell a header from a title that holds a word such as "image": a header has no more words than the next row."""
    below = next((line for line in lines[start + 1 :] if line.strip()), "")
    return not _is_delimited(lines[start].replace("\t", " ")) and len(below.split()) >= len(lines[start].split())


def _delimiter(header: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted(_DELIMITERS, key=header.count, reverse=True)
    return sniffer.sniff(header.rstrip("\n") + ",", _DELIMITERS).delimiter  # the comma serves a table of one column


def _parse(
    path: Path, lines: list[str], start: int, pattern: HeaderPattern, *, spaced: bool, has_header: bool = True
) -> Table:
    body = lines[start:]
    if spaced:
        body = [line.replace("\t", " ").strip() + "\n" for line in body]
    try:
        reader = csv.reader(body, delimiter=" " if spaced else _delimiter(body[0]), skipinitialspace=True)
        rows = [(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise DataError(f"{path} cannot be read as CSV ({error}). Check its quotes.") from error
    _require_closed_quotes(path, rows, odd_quotes=sum(line.count('"') for line in body) % 2 == 1)
    first_row = rows[0][1]
    if has_header:
        header, rows = first_row, rows[1:]
    else:
        header = [str(number) for number in range(1, len(first_row) + 1)]
    if not _matches(header, pattern):
        raise DataError(
            f"{path}, line {start + 1} reads as the headings {listed(map(repr, header))}. "
            "Use one delimiter between all of them, and put quotes around single headings only."
        )
    rows = _data_rows(path, header, rows, spaced)
    columns: dict[str, list[str]] = {}
    for index, heading in enumerate(header):
        columns.setdefault(heading, [row[index] if index < len(row) else "" for _, row in rows])
    table = Table.of_columns(path, [f"line {line}" for line, _ in rows], columns)
    return replace(table, header=header, has_header=has_header)  # with any repeated heading, which `cells` refuses


def _require_closed_quotes(path: Path, rows: _Rows, *, odd_quotes: bool) -> None:
    """Refuse a stray quote, which makes one cell of all the rows down to the next quote or the end of the file."""
    for line, row in rows:
        swallowed = [part for cell in row for part in cell.splitlines()[1:]]
        runs_to_the_end = odd_quotes and line == rows[-1][0]
        if swallowed and (runs_to_the_end or any(map(_names_an_image, swallowed))):
            raise DataError(
                f"{path}, line {line - len(swallowed)} opens a quote that takes in the rows below. Close it."
            )


def _data_rows(path: Path, header: list[str], rows: _Rows, spaced: bool) -> _Rows:
    """Drop blank rows, comments and repeats of the header, and check the width of the rest."""
    keys = [heading_key(cell) for cell in header]
    kept = []
    for line, row in rows:
        filled = [cell for cell in row if cell]
        if not filled or [heading_key(cell) for cell in row] == keys:
            continue
        if filled[0].startswith("#") and (len(filled) == 1 or (spaced and filled[0] == "#")):
            continue
        if any(row[len(header) :]):
            raise DataError(
                f"{path}, line {line} has more cells than the header. Quote any value that holds the delimiter."
            )
        if spaced and len(row) < len(header):
            raise DataError(
                f'{path}, line {line} has too few cells. Write an empty one as "", and quote any with a space.'
            )
        kept.append((line, row))
    return kept
