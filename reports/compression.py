"""`--probe-compress` in words and as a table: bytes against what they cost."""

from __future__ import annotations

from latent_probes.errors import listed
from latent_probes.results.model import Compression, Results, Shift
from latent_probes.results.phrases import name_of

HEADINGS = [
    "Vectors",
    "Bytes each",
    "Recall@1",
    "mAP",
    "Within the tolerances",
    "What changes by more than its tolerance",
]
METHOD = (
    "Each form is compared with the same model's whole vectors, on the same trials. A score counts once it moves by "
    "more than its tolerance, significantly or not. These columns never fail the run."
)
_LARGE_LOSS = 0.05


def _by_model(results: Results) -> dict[str, list[Compression]]:
    """The largest first."""
    models = dict.fromkeys(row.of for row in results.compression)
    return {of: sorted((row for row in results.compression if row.of == of), key=lambda r: -r.bytes) for of in models}


def _search(results: Results, name: str) -> list[str]:
    """Recall@1 and mAP of the plain search, or blanks."""
    plain = next((r for r in results.results if r.encoder == name and r.gallery and r.gallery.plain), None)
    figures = [plain.figure(figure) if plain else None for figure in ("recall", "map")]
    return [f"{figure.value:.3f}" if figure else "" for figure in figures]


def _shifts(shifts: list[Shift], most: int) -> str:
    worst_first = sorted(shifts, key=lambda shift: (not shift.outside, shift.change.kind != "figure"))
    moves = [f"{s.probe} {name_of(s.change)} {s.change.old:.3f} to {s.change.new:.3f}" for s in worst_first]
    return listed(moves, most) or "nothing"


def table(results: Results, most: int = 8) -> list[list[str]]:
    """Rows under `HEADINGS`. Each model's whole vectors come before its compressed ones."""
    rows = []
    for of, some in _by_model(results).items():
        rows.append([of, f"{some[0].whole_bytes:,}", *_search(results, of), "", ""])
        for row in some:
            within = "yes, the smallest" if row.smallest else {True: "yes", False: "no", None: "not known"}[row.within]
            rows.append(
                [row.encoder, f"{row.bytes:,}", *_search(results, row.encoder), within, _shifts(row.shifts, most)]
            )
    return rows


def lines(results: Results) -> list[str]:
    said = []
    for name, size, recall, precision, within, shifts in table(results, most=3):
        search = f", recall@1 {recall}, mAP {precision}" if recall else ""
        cost = f"; within the tolerances: {within}; changes: {shifts}" if within else ""
        said.append(f"{name}: {size} bytes a vector{search}{cost}.")
    return said


def opening(results: Results) -> list[str]:
    sentences = []
    for of, some in list(_by_model(results).items())[:3]:
        if best := next((row for row in some if row.smallest), None):
            unsearched = "" if _search(results, of)[0] else " No search of your photos was measured."
            sentences.append(
                f"The smallest form of {of} that stays within the tolerances is {best.encoder}, at {best.bytes:,} "
                f"bytes a vector instead of {best.whole_bytes:,}.{unsearched}"
            )
            if best.possible_loss > _LARGE_LOSS:
                sentences.append(
                    f"The photos are too few to rule out that it loses {best.possible_loss:.2f} of recall@1. "
                    "Give more before you rely on it."
                )
        else:
            sentences.append(f"No compressed form of {of} is shown to stay within the tolerances.")
    return sentences
