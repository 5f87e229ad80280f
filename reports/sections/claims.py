"""The study's claims and the extensions: what was published, and what this run measured."""

from __future__ import annotations

from typing import Any

from latent_probes.reports.section import Block, Heading, Output, Priority, Section, Styled, Table, TableCell, Text
from latent_probes.reports.sections import study
from latent_probes.results.matrix import EXTENSIONS, STUDY_CLAIMS, TRAP_CLAIM, Cell, claim_groups
from latent_probes.results.results import Results
from latent_probes.results.schema import ClaimResult

_HEADINGS = ["Claim", "Encoder", "Status", "Published", "Measured"]
_INTRODUCTIONS = {
    STUDY_CLAIMS: "From Karine Levonyan, “Internal Biases in the Visual Latent Space: A Comparative Empirical Study” "
    "(2026). Where the study gives no figure, the criterion is latent-probes' own.",
    EXTENSIONS: "These do not count among the study's. Each is your own claim, or one of the study's asked of another "
    "model, beside the original model's published figure.",
}


def section(results: Results) -> Section:
    figures = {figure.name for figure in study.figures(results)}
    blocks: list[Block] = []
    for group in claim_groups(results):
        rows = [_row(results, cell, figures) for cell in group.cells]
        table = Table(_HEADINGS, rows, row_anchors=[cell.anchor for cell in group.cells])
        blocks += [Heading(group.title), Text(_INTRODUCTIONS[group.title]), table]
    opening = {Priority.FINDINGS + 2: _tally(results)}
    return Section("claims", "Claims", 180, blocks, opening=opening, shown_in=Output.PAGE)


def _tally(results: Results) -> list[str]:
    checked = [claim for claim in results.claims if claim.status != "not-run"]
    if not checked or results.comparison:
        return []
    confirmed = sum(claim.status == "confirmed" for claim in checked)
    return [f"Of the study's claims, {confirmed} of the {len(checked)} checked are confirmed."]


def _row(results: Results, cell: Cell, figures: set[str]) -> list[TableCell]:
    claim = cell.claim
    assert claim is not None
    about = [Styled(claim.claim, bold=True), Styled(claim.sentence)]
    figure = "pyramid" if claim.claim == TRAP_CLAIM else claim.claim.partition(".")[0]
    if figure in figures:
        about.append(Styled("Figure", link=f"figure-{figure}"))
    return [
        about,
        results.label(claim.encoder),
        Styled(cell.heading, tone=cell.tone),
        Styled(_values(claim.published), f"Criterion: {claim.criterion}" if claim.criterion else ""),
        measured_line(claim) if claim.measured is not None else "",
    ]


def _values(values: dict[str, Any] | None) -> str:
    """A claim's published or measured values. The score and what was retrieved need no name."""
    texts = []
    for name, value in (values or {}).items():
        text = f"{value:.3f}" if isinstance(value, float) else str(value)
        texts.append(text if name in ("score", "retrieved") else f"{name.replace('_', ' ')} {text}")
    return ", ".join(texts)


def measured_line(claim: ClaimResult) -> str:
    """What was measured, by readout and over seeds, or else why nothing was."""
    if claim.measured is None:
        return claim.reason or ""
    line = _values(claim.measured)
    if claim.readouts:
        line += f" (by readout: {_values(claim.readouts)})"
    if claim.seeds:
        line += f" at the first seed; holds at {claim.seeds.held} of {claim.seeds.count} seeds"
        if len(claim.seeds.retrieved) > 1:
            line += f" ({', '.join(f'{name} {count} times' for name, count in claim.seeds.retrieved.items())})"
    return line
