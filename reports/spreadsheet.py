"""`matrix.csv`: one row for each cell of the matrix."""

from __future__ import annotations

import csv
import io
from typing import Any

from latent_probes.reports import wording
from latent_probes.results.model import Results
from latent_probes.results.table import columns_of, probe_rows


def _inert(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    risky = isinstance(value, str) and (
        value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    )
    return f"'{value}" if risky else value


def render(results: Results) -> str:
    rows = [{"kind": "probe"} | row for row in probe_rows(results)]
    for kind, claims in [("claim", results.claims), ("extension", results.extensions)]:
        rows += [
            {"kind": kind, "probe": c.claim, "encoder": c.encoder, "verdict": "error" if c.error else c.status}
            | {"score": (c.measured or {}).get("score"), "note": wording.measured_line(c)}
            | {"stand_in": results.encoders[c.encoder].stand_in}
            for c in claims
        ]
    file = io.StringIO()
    writer = csv.DictWriter(file, ["kind", *columns_of(results)])
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
    return file.getvalue()
