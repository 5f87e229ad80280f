"""What changed against the baseline or the reference encoder. The verdict's reasons tell what fails the gate."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import TypeAlias

from latent_probes.errors import listed
from latent_probes.reports.section import Output, Priority, Section, Styled, Table, TableCell
from latent_probes.reports.selection import is_plain_search, searches_another_index
from latent_probes.results.formatting import deciding_figures, figure_name, lost_photos_line, move_line, span
from latent_probes.results.matrix import probe_group
from latent_probes.results.results import Results
from latent_probes.results.schema import Comparison, FigureChange

Move: TypeAlias = tuple[Comparison, FigureChange]


def section(results: Results) -> Section | None:
    if not results.comparison:
        return None
    # Sweeps have their own section, and a known fault explains all of an encoder's changes.
    names = {name for name, info in results.encoders.items() if info.sweep is None} - results.faults().keys()
    comparisons = [c for c in results.comparison if c.encoder in names]
    losses, gain = smaller_losses(results, names), _largest_gain(results, names)
    opening: dict[int, list[str]] = {Priority.WARNINGS: _lost_photos(results)}
    if any(c.fails for c in comparisons):
        opening |= {Priority.CHANGES: gain, Priority.DETAILS: losses}
    elif comparisons:
        opening |= {Priority.CHANGES: losses + gain, Priority.FINDINGS: [_tally(results, comparisons)]}
    opening[Priority.FINDINGS + 1] = largest_falls(results, names)
    return Section("changes", "Changes", 20, [_table(results)], opening=opening, shown_in=Output.DETAIL)


def _table(results: Results) -> Table:
    """A row for each cell that changed. It has two columns, so that a phone shows the figures."""
    rows: list[list[TableCell]] = []
    for cell in probe_group(results).cells:
        comparison = cell.comparison
        if comparison and (cell.flag != "unchanged" or comparison.creep):
            about = [Styled(cell.row, link=cell.anchor), Styled(results.label(cell.encoder))]
            rows.append([[*about, Styled(cell.flag, tone=cell.tone)], figure_lines(results, comparison)])
    return Table(["Probe", "Old to new (interval of the change)"], rows, note="Every other comparison is unchanged.")


def figure_lines(results: Results, comparison: Comparison) -> list[Styled]:
    """Each figure's old and new value, and those of the margin and of the attribute's weight."""
    result = results.get(comparison.probe, comparison.encoder)
    attribute = result.attribute if result and result.attribute else "the attribute"
    changes = [(figure_name(c), c, c.ruling in ("regressed", "undecided")) for c in comparison.figures]
    others = [("margin over wrong answers", comparison.margin), (f"weight of {attribute}", comparison.share)]
    return [
        Styled(f"{name} {change.old:.3f} to {change.new:.3f}", f"({span(change.interval, '+.3f')})", bold)
        for name, change, bold in [*changes, *((name, change, False) for name, change in others if change)]
    ]


def _tally(results: Results, comparisons: list[Comparison]) -> str:
    """Such as "Probes against the baseline: 3 unchanged, 1 improved."."""

    def only_decides_reindexing(c: Comparison) -> bool:
        return c.direction == "ignored" and searches_another_index(results.get(c.probe, c.encoder))

    comparisons = [c for c in comparisons if not only_decides_reindexing(c)] or comparisons
    counts = Counter(c.word if c.word == c.change else f"with a {c.word}" for c in comparisons)
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    if counts.keys() & {"regressed", "shifted", "undecided"}:
        outcomes += ", as the settings allow"
    against = results.label(results.run.against) if results.run.against else "the baseline"
    if counts.keys() == {"unchanged"}:
        return f"Every probe {'' if results.passed else 'that was compared '}is unchanged from {against}."
    return f"Probes against {against}: {outcomes}."


def _lost_photos(results: Results) -> list[str]:
    """The largest loss of the baseline's photos that the gate went on without. Any other is a reason to fail."""
    compared = {(c.probe, c.encoder) for c in results.comparison if c.change != "incomparable"}
    losses = [r.lost_photos for r in results.results if r.lost_photos and (r.probe, r.encoder) in compared]
    lost = max((lost for lost in losses if not lost.obstacle), key=lambda lost: lost.count, default=None)
    return [f"{lost_photos_line(lost)}. Both sides were compared on the rest."] if lost else []


def _moves(results: Results, encoders: Collection[str], kind: str = "figure") -> list[Move]:
    """The changes of these encoders' gated figures, the most harmful first."""
    comparisons = [c for c in results.comparison if c.encoder in encoders and c.direction != "ignored"]
    moves = [(c, change) for c in comparisons for change in c.figures if change.kind == kind]
    return sorted(moves, key=lambda move: (-round(move[1].harm, 4), -move[1].trials))


def _place(results: Results, comparison: Comparison) -> str:
    """The probe, and the encoder if several were compared."""
    several = len({c.encoder for c in results.comparison}) > 1
    return results.probe_label(comparison.probe) + (f" of {results.label(comparison.encoder)}" if several else "")


def _first_and_others(results: Results, moves: list[Move], remark: str) -> list[str]:
    if not moves:
        return []
    comparison, change = moves[0]
    others = list(dict.fromkeys(_place(results, c) for c, _ in moves))[1:]
    also = f" The same goes for {listed(others, 2)}." if others else ""
    return [f"In {_place(results, comparison)}, {move_line(change, interval=True)}{remark}.{also}"]


def _largest_gain(results: Results, encoders: Collection[str]) -> list[str]:
    gains = [move for move in reversed(_moves(results, encoders)) if move[1].ruling == "improved"]
    return _first_and_others(results, gains[:1], "")


def smaller_losses(results: Results, encoders: Collection[str]) -> list[str]:
    """The losses that do not fail the gate: allowed, possibly chance, within the tolerance, or added up over time."""
    moves = [(c, change) for c, change in _moves(results, encoders) if not c.fails]
    sentences = []
    for rulings, remark in [
        (("regressed", "undecided"), ", which the settings allow"),
        (("possible loss",), ", which may be chance"),
        (("small loss",), ", a small loss within the tolerance"),
    ]:
        sentences += _first_and_others(results, [move for move in moves if move[1].ruling in rulings], remark)
    cumulative = [
        f"{loss.label} of {_place(results, c)} is {loss.new:.3f}, from a best of {loss.best:.3f}"
        for c in results.comparison
        if c.encoder in encoders and c.direction != "ignored"
        for loss in c.creep
    ]
    if cumulative:
        sentences.append(f"Accepted losses have added up past the tolerance: {'; '.join(cumulative[:3])}.")
    return sentences


def largest_falls(results: Results, encoders: Collection[str]) -> list[str]:
    """The subgroup and the class that fell most, unless a reason for the failure gives those figures."""
    sentences = []
    for kind in ("subgroup", "class"):
        falls = _moves(results, encoders, kind)
        falls.sort(
            key=lambda m: (m[1].ruling != "regressed", not is_plain_search(results.get(m[0].probe, m[0].encoder)))
        )
        for c, change in falls[:1]:
            if not (c.fails and [change] == deciding_figures(c)[:1]):
                trials = "1 trial" if change.trials == 1 else f"{change.trials} trials"
                aside = "" if change.ruling == "regressed" else f" (not enough evidence to fail on, from {trials})"
                sentences.append(f"The worst {kind} in {_place(results, c)}: {move_line(change)}{aside}.")
    return sentences


def margin_lines(results: Results) -> list[str]:
    """One line for the margins and the attributes' weights that moved without failing the gate, or none."""
    moves = [
        f"{c.probe} of {results.label(c.encoder)} ({'; '.join(note.rstrip('.') for note in c.notes)})"
        for c in results.comparison
        if c.notes and not c.fails and c.direction != "ignored"
    ]
    return [f"These moves do not fail the gate: {listed(moves, 3)}."] if moves else []
