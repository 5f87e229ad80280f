"""The matrix as a notebook shows it: HTML tables with inline colours, since a notebook loads no style sheet."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from latent_probes.results.matrix import Cell, RowGroup, Tone, claim_groups, probe_group
from latent_probes.results.schema import PartialResults

_COLOURS: dict[Tone, str] = {
    "good": "#cfeadb",
    "steady": "#e9f4ee",
    "held": "#dce9f7",
    "bad": "#fbd9c9",
    "open": "#fbf0c8",
    "broken": "#fbd9c9",
    "none": "#f5f6f8",
}


def matrix_html(results: PartialResults, reasons: Sequence[str], gated: bool) -> str:
    """The verdict and the matrix. `reasons` say why the run fails, if it does."""
    verdict = ""
    if reasons:
        items = "".join(f"<li>{escape(reason)}</li>" for reason in reasons)
        verdict = f"<p><b>The {'gate' if gated else 'run'} fails.</b></p><ul>{items}</ul>"
    elif gated:
        verdict = "<p><b>The gate passes.</b></p>"
    tables = "".join(_table(results, group) for group in [probe_group(results), *claim_groups(results)] if group.rows)
    # These classes keep Jupyter from reading dollar signs in a name as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{verdict}{tables}</div>'


def _table(results: PartialResults, group: RowGroup) -> str:
    headings = "".join(f'<th scope="col">{escape(results.label(name))}</th>' for name in results.encoders)
    rows = ""
    for row, cells in group.rows.items():
        shown = "".join(_cell(cells.get(name)) for name in results.encoders)
        rows += f'<tr><th scope="row">{escape(row)}</th>{shown}</tr>'
    return f"<table><thead><tr><th>{escape(group.title)}</th>{headings}</tr></thead><tbody>{rows}</tbody></table>"


def _cell(cell: Cell | None) -> str:
    if cell is None:
        return "<td></td>"
    small_print = "".join(f"<br><small>{escape(text)}</small>" for text in cell.small_print)
    style = f"background:{_COLOURS[cell.tone]};color:#1b1f24;text-align:center"
    return f'<td style="{style}"><b>{escape(cell.heading)}</b>{small_print}</td>'
