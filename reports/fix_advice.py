"""What a report says of fixes: where one might help, and where one flatters a score."""

from __future__ import annotations

from collections.abc import Mapping

from latent_probes.errors import listed
from latent_probes.results.model import Results
from latent_probes.results.publishing import with_model
from latent_probes.results.records import ProbeResult


def flattered(results: Results) -> list[str]:
    sentences = []
    for name in results.encoders:
        if cells := [result for result in results.results if result.encoder == name and result.fitted_queries]:
            sentences.append(
                f"The fix of {name} was fitted on {max(cell.fitted_queries for cell in cells):,} of the photos "
                f"that it is asked about, so its figures on {listed((cell.probe for cell in cells), 3)} are too high, "
                "and are not ranked. Judge it on other photos."
            )
    return sentences


def offer(results: Results, result: ProbeResult) -> str | None:
    """A checkpoint that has regressed, or whose preprocessing is at fault, needs repair and not a map."""
    fallen = {c.encoder for c in results.comparison if c.change == "regressed" and c.fails}
    return None if result.encoder in fallen or result.encoder in results.faults() else result.fix


def command_lines(results: Results, specs: Mapping[str, str] | None = None) -> list[str]:
    """One command, for the first failing cell that has one. `specs`, by encoder, replace the stored SPECs."""
    cells = [result for result in results.results if offer(results, result)]
    if not cells:
        return []
    others = f" The report has the command for {len(cells) - 1} more." if len(cells) > 1 else ""
    path = ", with your own PATH" if "=PATH" in (cells[0].fix or "") else ""
    return [
        f"A linear map may fix {results.spoken(cells[0].probe)} for {cells[0].encoder}.{others} To try{path}:",
        with_model(cells[0].fix or "", lambda stored: (specs or {}).get(cells[0].encoder, stored)),
    ]
