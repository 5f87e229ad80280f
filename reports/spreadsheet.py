"""The report's CSV files: `matrix.csv`, and the tables that sections ask to have written."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from latent_probes.reports.section import Section, Table, TableCell, cell_text
from latent_probes.reports.sections.claims import measured_line
from latent_probes.results.export import columns_of, probe_rows
from latent_probes.results.results import Results


def render(results: Results) -> str:
    """`matrix.csv`: one row for each cell of the matrix."""
    rows: list[dict[str, Any]] = [{"kind": "probe", **row} for row in probe_rows(results)]
    for kind, claims in [("claim", results.claims), ("extension", results.extensions)]:
        for claim in claims:
            rows.append(
                {
                    "kind": kind,
                    "probe": claim.claim,
                    "encoder": claim.encoder,
                    "verdict": "error" if claim.error else claim.status,
                    "score": (claim.measured or {}).get("score"),
                    "note": measured_line(claim),
                    "stand_in": results.encoders[claim.encoder].stand_in,
                }
            )
    columns = ["kind", *columns_of(results)]
    return _csv([columns, *([row.get(column) for column in columns] for row in rows)])


def table_files(sections: Iterable[Section]) -> dict[str, bytes]:
    """The file of each table that asks for one, by its name."""
    files = {}
    for section in sections:
        for name, table in section.files.items():
            if isinstance(table, Table):
                rows = [[_value(cell) for cell in row] for row in table.rows]
                files[name] = _csv([table.headings, *rows] if table.headings else rows).encode(errors="replace")
    return files


def _value(cell: TableCell) -> str | float:
    """Numbers keep all their digits."""
    return cell if isinstance(cell, int | float) else cell_text(cell)


def _csv(rows: Iterable[Sequence[Any]]) -> str:
    file = io.StringIO()
    csv.writer(file).writerows([_never_a_formula(value) for value in row] for row in rows)
    return file.getvalue()


def _never_a_formula(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and (value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))):
        return f"'{value}"
    return value
