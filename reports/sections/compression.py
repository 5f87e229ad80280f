"""`--probe-compress`: the bytes that each compressed form saves, and what it costs."""

from __future__ import annotations

from latent_probes.errors import listed
from latent_probes.reports.section import Output, Priority, Section, Table
from latent_probes.reports.selection import is_plain_search
from latent_probes.results.formatting import figure_name
from latent_probes.results.results import Compression, CompressionEffect, Results

_HEADINGS = [
    "Vectors",
    "Bytes each",
    "Recall@1",
    "mAP",
    "Within the tolerances",
    "What changes by more than its tolerance",
]
_METHOD = (
    "Each form is compared with the same model's whole vectors, on the same trials. A score counts once it moves by "
    "more than its tolerance, significantly or not. These columns never fail the run."
)
_WITHIN = {True: "yes", False: "no", None: "not known"}
#: A recommendation comes with a warning if the photos cannot rule out a larger loss of recall@1 than this.
_LARGE_LOSS = 0.05


def section(results: Results) -> Section | None:
    if not results.compression:
        return None
    table = Table(_HEADINGS, _rows(results), note=_METHOD, shown_in=Output.DETAIL)
    return Section("compression", "Compression", 50, [table], opening={Priority.ANSWER + 1: _advice(results)})


def _forms_by_model(results: Results) -> dict[str, list[Compression]]:
    """Each model's compressed forms, the largest first."""
    models = dict.fromkeys(form.of for form in results.compression)
    largest_first = sorted(results.compression, key=lambda form: -form.bytes)
    return {model: [form for form in largest_first if form.of == model] for model in models}


def _recall_and_map(results: Results, encoder: str) -> list[str]:
    """Those of the plain search, or blanks if it did not run."""
    search = next((r for r in results.results if r.encoder == encoder and is_plain_search(r)), None)
    figures = [search.figure(name) if search else None for name in ("recall", "map")]
    return [f"{figure.value:.3f}" if figure else "" for figure in figures]


def _shifts(shifts: list[CompressionEffect]) -> str:
    worst_first = sorted(shifts, key=lambda shift: (not shift.outside, shift.change.kind != "figure"))
    texts = [f"{s.probe} {figure_name(s.change)} {s.change.old:.3f} to {s.change.new:.3f}" for s in worst_first]
    return listed(texts, 8) or "nothing"


def _rows(results: Results) -> list[list[str]]:
    """Each model's whole vectors, and then its compressed ones."""
    rows = []
    for model, forms in _forms_by_model(results).items():
        rows.append([model, f"{forms[0].whole_bytes:,}", *_recall_and_map(results, model), "", ""])
        for form in forms:
            within = "yes, the smallest" if form.smallest else _WITHIN[form.within]
            search = _recall_and_map(results, form.encoder)
            rows.append([form.encoder, f"{form.bytes:,}", *search, within, _shifts(form.shifts)])
    return rows


def _advice(results: Results) -> list[str]:
    """Each model's smallest form within the tolerances, and one warning for them all."""
    best = [form for form in results.compression if form.smallest]
    sentences = []
    if best:
        forms = [f"{form.encoder}, at {form.bytes:,} bytes a vector instead of {form.whole_bytes:,}" for form in best]
        sentence = f"The smallest form within the tolerances is {'; and '.join(forms[:3])}."
        if not all(_recall_and_map(results, form.of)[0] for form in best):
            sentence += " No search of your photos was measured."
        elif (loss := max(form.possible_loss for form in best)) > _LARGE_LOSS:
            sentence += f" The photos are too few to rule out a loss of {loss:.2f} in recall@1."
        sentences.append(sentence)
    if others := [model for model in _forms_by_model(results) if model not in {form.of for form in best}]:
        sentences.append(f"No compressed form of {listed(others, 3)} is shown to stay within the tolerances.")
    return sentences
