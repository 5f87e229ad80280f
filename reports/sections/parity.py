"""How far each gated encoder's vectors agree with the old ones."""

from __future__ import annotations

from latent_probes.reports.section import Items, Output, Priority, Section
from latent_probes.results.results import Results
from latent_probes.results.schema import Parity


def section(results: Results) -> Section:
    lines = [_agreement(results, row) for row in results.parity]
    lines += [
        f"{results.label(drift.encoder)} was run otherwise: {'; '.join(drift.differences)}."
        for drift in results.drift
        if drift.differences
    ]
    # For one export or server that passes against its checkpoint, this is what the user came to learn.
    is_answer = len(results.parity) == 1 and results.run.against and results.passed
    opening = {Priority.ANSWER + 1: [lines.pop(0)] if is_answer else []}
    return Section("parity", "Old and new vectors", 130, [Items(lines)], opening=opening, shown_in=Output.DETAIL)


def _agreement(results: Results, row: Parity) -> str:
    old = "the baseline" if row.in_baseline else results.label(row.against)
    vectors = f"vectors of {results.label(row.encoder)} and {old}"
    if row.mean_cosine is None:
        return f"The {vectors} differ in size."
    images = "images" if row.over == "images" else "fixed test images"
    cosine = f"a mean cosine of {row.mean_cosine:.4f} (lowest {row.lowest_cosine:.4f})"
    line = f"On {row.images:,} {images}, the {vectors} have {cosine}"
    if row.neighbours_kept is not None:
        line += f", and {row.neighbours_kept:.1%} of the top {row.neighbours} neighbours stay"
    return f"{line}."
