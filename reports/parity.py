"""How far each gated encoder's vectors agree with the old ones, and the fault that explains the rest."""

from __future__ import annotations

from latent_probes.results.model import Results
from latent_probes.results.phrases import fault_line
from latent_probes.results.records import Parity

HEADINGS = ["Encoder", "Against", "Over", "Mean cosine", "Lowest cosine", "Nearest neighbours that stay", "Cause"]
METHOD = (
    "With --probe-against, the cosines are over the run's images. A baseline holds only the vectors of a few fixed "
    "images, the anchors. A cause is named only if the vectors agree far better with it than without."
)


def _cosine(value: float | None) -> str:
    return "another size" if value is None else f"{value:.4f}"


def _kept(row: Parity) -> str:
    return "" if row.neighbours_kept is None else f"{row.neighbours_kept:.1%} of the top {row.neighbours}"


def table(results: Results) -> list[list[str]]:
    """Rows under `HEADINGS`."""
    return [
        [
            results.label(row.encoder),
            "the baseline" if row.in_baseline else results.label(row.against),
            f"{row.images:,} {row.over}",
            _cosine(row.mean_cosine),
            _cosine(row.lowest_cosine),
            _kept(row),
            row.cause or "none",
        ]
        for row in results.parity
    ]


def lines(results: Results) -> list[str]:
    """The drift tells of the anchors already."""
    said = []
    for row in (row for row in results.parity if row.over == "images"):
        cosines = f"mean cosine {_cosine(row.mean_cosine)}, lowest {_cosine(row.lowest_cosine)}"
        parts = ["the vectors have another size" if row.mean_cosine is None else cosines]
        parts += [f"{kept} neighbours stay"] if (kept := _kept(row)) else []
        names = f"{results.label(row.encoder)} with {results.label(row.against)}"
        said.append(f"Parity of {names} over {row.images:,} images: {'; '.join(parts)}.")
    return said


def opening(results: Results) -> list[str]:
    return [fault_line(results, row) for row in results.faults().values()][:3]
