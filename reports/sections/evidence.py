"""A card for each cell of the matrix: its figures, controls, change and hardest cases. The cell links to it."""

from __future__ import annotations

from latent_probes.reports.section import (
    Block,
    Card,
    Command,
    Details,
    Grid,
    Heading,
    Items,
    Output,
    Section,
    Strip,
    Styled,
    Table,
    TableCell,
    Text,
)
from latent_probes.reports.sections.changes import figure_lines
from latent_probes.reports.sections.fixes import fix_command
from latent_probes.reports.sections.photos import figure_cell, loss_text, rate_cell
from latent_probes.results.formatting import verdict_line
from latent_probes.results.matrix import Cell, probe_group
from latent_probes.results.results import Results
from latent_probes.results.schema import Comparison, Example, ProbeResult, SearchResult, SubsetRate

_CONTROLS = {
    "chance": "Chance",
    "pixels": "Raw pixels",
    "without_inputs": "With A, B and C out of the pool",
    "do_nothing": "The same, predicting C itself",
    "coverage": "Tokens that the rule covers",
    "codebook_distance": "Judged by codebook distance",
    "image_chooses": "An image chooses its caption",
    "caption_chooses": "A caption chooses its image",
}


def section(results: Results) -> Section:
    probes = probe_group(results)
    blocks: list[Block] = []
    for probe, cells in probes.rows.items():
        question = probes.question(probe)
        blocks.append(Heading(question, probe) if question else Heading(probe))
        blocks.append(Grid([_card(results, cells[name]) for name in results.encoders if name in cells], wide=True))
    return Section("evidence", "Evidence", 200, blocks, shown_in=Output.PAGE)


def _card(results: Results, cell: Cell) -> Card:
    result = cell.result
    blocks: list[Block] = []
    if cell.status == "n/a" and cell.missing:
        blocks.append(Text(f"n/a: {cell.missing.reason}."))
    elif cell.status in ("error", "not run"):
        blocks.append(Text("The top of this page, or the note under the matrix, says why."))
    if result:
        blocks += _measurements(result)
        if command := fix_command(results, result):
            blocks.append(Command("A linear map on the vectors may fix this. To try:", command))
    if cell.comparison and cell.comparison.trials:
        blocks += _change(results, cell.comparison)
    unchanged_step = results.sweeps and cell.heading == "unchanged"
    if result and result.example and not unchanged_step:
        blocks += _example(result.example, "Hardest case in the sample")
    if cell.counterexample_search:
        blocks += _counterexample(cell.counterexample_search)
    blocks.append(Text("Back to the matrix", link="matrix"))
    badge = Styled(cell.heading, tone=cell.tone)
    return Card(blocks, title=results.label(cell.encoder), note=cell.row, badge=badge, anchor=cell.anchor)


def _measurements(result: ProbeResult) -> list[Block]:
    line = f"{verdict_line(result)}. Mean margin over wrong answers {result.margin:+.3f}"
    if result.share is not None:
        line += f"; weight of {result.attribute or 'the attribute'} in the vectors {result.share:.2f}"
    if result.required is not None:
        line += f". Required above {result.required}: {'not met' if result.falls_short else 'met'}"
    controls = [[label, f"{result.controls[name]:.2f}"] for name, label in _CONTROLS.items() if name in result.controls]
    misses = [block for number, miss in enumerate(result.misses, 2) for block in _example(miss, f"Miss {number}")]
    return [
        Text(f"{line}."),
        Table([], controls),
        _rates("By class", result.by_class),
        *([_figures(result)] if result.gallery or len(result.figures) > 1 else []),
        *(_rates(f"By {column}", rates) for column, rates in result.slices.items()),
        Details(misses, title="More of the worst misses"),
    ]


def _rates(title: str, rates: dict[str, SubsetRate]) -> Details:
    return Details([Table([], [[name, rate_cell(rate)] for name, rate in rates.items()])], title=title)


def _figures(result: ProbeResult) -> Table:
    rows: list[list[TableCell]] = []
    for figure in result.figures:
        label = figure.label if rows else f"{figure.label} {result.detail}".strip()
        rows.append([label, figure_cell(figure)])
        if loss := figure.loss:
            rows.append([f"{figure.label}, {loss.conditions}", f"{loss.before:.3f}, a loss of {loss_text(loss)}"])
    return Table([], rows)


def _change(results: Results, comparison: Comparison) -> list[Block]:
    figures = Table([], [[line] for line in figure_lines(results, comparison)])
    heading = Heading(f"Against {'the baseline' if results.run.has_baseline else comparison.against}", comparison.word)
    return [heading, figures, Details([Items(comparison.most_changed)], title="The trials that changed most")]


def _example(example: Example, title: str) -> list[Block]:
    replay = [Command("", example.replay)] if example.replay else []
    return [Strip.of(example, title), Details(replay, title="Command that replays it")]


def _counterexample(search: SearchResult) -> list[Block]:
    if search.counterexample is None:
        return [Text(f"The search tried {search.images} images and found no failure.")]
    cut_short = ", when the budget ran out" if search.exhausted else ""
    return _example(search.counterexample, f"Simplest failure found in {search.images} images{cut_short}")
