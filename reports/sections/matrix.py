"""The bias matrix, and how to read it."""

from __future__ import annotations

from latent_probes.errors import listed
from latent_probes.numerics.intervals import BAR
from latent_probes.reports.section import Details, Items, Matrix, Output, Picture, Section, Text
from latent_probes.reports.sections.facts import has_bar_from_chance
from latent_probes.reports.sections.twins import cautions
from latent_probes.results.curves import breaking_curves
from latent_probes.results.matrix import Cell, RowGroup, claim_groups, topic_groups
from latent_probes.results.results import Results

_MOST_THUMBNAILS = 4


def section(results: Results) -> Section:
    groups = topic_groups(results) + claim_groups(results)
    columns = {name: results.label(name) for name in results.encoders}
    thumbnails = {row: _thumbnail(cells) for group in groups for row, cells in group.rows.items()}

    # As text, a row that applies to no encoder is only named.
    blank = [row for group in groups for row, cells in group.rows.items() if all(map(_is_blank, cells.values()))]
    filled = [RowGroup(g.title, {row: cells for row, cells in g.rows.items() if row not in blank}) for g in groups]
    key = _key(results) + _rules_on_losses(results)
    on_page = Text(" ".join([*key, "Each cell links to its evidence."]), quiet=True, shown_in=Output.PAGE)
    if blank:
        key.append(f"Not applicable to this run (n/a): {listed(blank, 4)}.")
    blocks = [
        Matrix(columns, groups, cautions(results), thumbnails, shown_in=Output.PAGE),
        Matrix(columns, [group for group in filled if group.rows], cautions(results), shown_in=Output.TEXT),
        Text(" ".join(key), shown_in=Output.TEXT),
        on_page,
        Details([Items(_terms(results))], title="How to read the matrix", shown_in=Output.DETAIL),
    ]
    return Section("matrix", "Matrix", 0, blocks)


def _is_blank(cell: Cell) -> bool:
    return cell.status == "n/a" and not cell.flag


def sample_line(results: Results) -> str:
    """Such as "12 to 48 trials, seed 0"."""
    counts = [len(result.trials) for result in results.results] or [results.run.trials]
    trials = str(counts[0]) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"
    return f"{trials} trials, seed {results.run.seed}"


def _key(results: Results) -> list[str]:
    """A curve's cell has neither the interval nor the usual bar."""
    has_scores = bool({(r.probe, r.encoder) for r in results.results} - breaking_curves(results).keys())
    if results.comparison:
        verdicts = [f"Under it, pass and fail say whether the score is above {BAR}."] if has_scores else []
        return ["Only a change in capitals fails the gate.", *verdicts]
    return [f"Under each score is its 95% interval. A pass is wholly above {BAR}."] if has_scores else []


def _rules_on_losses(results: Results) -> list[str]:
    """The rows that are judged by what they lose against clean queries have rules of their own."""
    curves = breaking_curves(results)
    losses = [result.figures[0].loss for result in results.results if (result.probe, result.encoder) not in curves]
    bars = dict.fromkeys(r.probe for r in results.results if has_bar_from_chance(r) and not r.gallery)
    rules = [f"For {listed(bars, 3)}, the bar is set from chance instead."] if bars else []
    if any(loss and loss.allowed is not None for loss in losses):
        rules.append("A changed query passes instead if it loses under a tenth of the clean recall's lead over chance.")
    if curves:
        rules.append("A curve passes if it keeps, on average, half of the clean recall's lead over chance.")
    return rules


def _terms(results: Results) -> list[str]:
    terms = [
        f"{sample_line(results)}. A score passes if its whole 95% interval is above {BAR}, fails if that is all below, "
        "and is otherwise inconclusive.",
        "n/a: the probe needs something that the encoder or the run lacks, such as a text tower.",
    ]
    if results.claims or results.extensions:
        terms.append("A claim's cell says whether the claim holds, and what it claims.")
    if results.extensions:
        terms.append("Extensions are your own claims, and the study's asked of another model.")
    return terms


def _thumbnail(cells: dict[str, Cell]) -> list[Picture]:
    """A few pictures of one of the row's trials. Results hold a user's photo only under --probe-show-photos."""
    for cell in cells.values():
        if cell.result and cell.result.example:
            panels = [panel for panel in cell.result.example.panels if panel.picture and panel.role != "retrieved"]
            if panels:
                return [Picture(p.picture, p.role, p.label, placeholder="") for p in panels[:_MOST_THUMBNAILS]]
    return []
