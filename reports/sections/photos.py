"""Searches of the user's photos: recall and mAP, the loss from changed queries, subgroups, and an old index."""

from __future__ import annotations

from collections import defaultdict

from latent_probes.errors import listed
from latent_probes.reports.section import Block, Output, Priority, Section, Styled, Table, TableCell
from latent_probes.reports.selection import best_first, is_plain_search, searches_another_index, without_errors
from latent_probes.results.curves import breaking_curves
from latent_probes.results.formatting import span
from latent_probes.results.results import Results
from latent_probes.results.schema import Loss, MetricValue, ProbeResult, SubsetRate


def section(results: Results) -> Section:
    blocks: list[Block] = [
        *_search_tables(results),
        *_loss_table(results),
        _subgroup_table(results),
        *_old_index_table(results),
    ]
    return Section("photos", "Searching your photos", 40, blocks, opening=_opening(results), shown_in=Output.DETAIL)


def _searches_by_probe(results: Results) -> dict[str, list[ProbeResult]]:
    """The gallery searches that are not scored by a loss, the plain search first."""
    by_probe = defaultdict(list)
    for result in sorted(results.results, key=lambda result: not is_plain_search(result)):
        if result.gallery and not result.gallery.indexed_by and not result.figures[0].loss:
            by_probe[result.probe].append(result)
    return by_probe


def _without_curves(results: Results, some: list[ProbeResult]) -> list[ProbeResult]:
    """Breaking points have a section of their own."""
    curves = breaking_curves(results)
    return [result for result in some if (result.probe, result.encoder) not in curves]


def _losses(results: Results, in_old_index: bool) -> list[tuple[ProbeResult, Loss]]:
    """The searches with changed queries, or those of another checkpoint's index. The largest loss comes first."""
    losses = []
    for result in _without_curves(results, results.results):
        loss = result.figures[0].loss
        if loss and result.gallery and searches_another_index(result) == in_old_index:
            losses.append((result, loss))
    return sorted(losses, key=lambda pair: -pair[1].value)


def loss_text(loss: Loss) -> str:
    return f"{loss.value:.2f} ({span(loss.interval)})"


# The opening


def _opening(results: Results) -> dict[int, list[str]]:
    """How well the best encoder searches, for which subgroups it does worse, and which changes of the query cost it."""
    row = _leading_row(results)
    if not row:
        return {}
    best = row[0]
    findings = _worst_subgroups(results, best) + _cost_of_changes(results, best.encoder)
    # A sweep and a failure have an answer of their own, and the sentence on a figure that moved gives its value.
    moved = any(c.probe == best.probe and c.figures and c.figures[0].ruling != "level" for c in results.comparison)
    if results.comparison and (results.sweeps or moved or not results.passed):
        return {Priority.DETAILS: findings}
    return {Priority.ANSWER: [_answer(results, row)], Priority.FINDINGS - 1: findings}


def _answer(results: Results, row: list[ProbeResult]) -> str:
    """The best encoder's score, against the next best's or else against chance."""
    best = row[0]
    name, label = results.encoder_label(best.encoder), best.figures[0].label
    where = "your photos" if is_plain_search(best) else best.probe
    if best.gallery and best.gallery.sampled_from:
        where = f"a sample of {where}" if is_plain_search(best) else f"{where}, in a sample of your photos"
    if len(row) == 1:
        mean_ap = f" and an mAP of {figure.value:.2f}" if (figure := best.figure("map")) else ""
        chance = f" Chance is {best.controls['chance']:.2f}." if "chance" in best.controls else ""
        return f"On {where}, {name} has a {label} of {best.score:.2f} ({span(best.interval)}){mean_ap}.{chance}"

    second = row[1]
    other, scores = results.encoder_label(second.encoder), f"{best.score:.2f} against {second.score:.2f}"
    for lead in results.ranking + results.probe_leads:
        if (lead.probe, lead.better, lead.worse) != (best.probe, best.encoder, second.encoder):
            continue
        start, difference = f"On {where}, {name} leads {other}:", f"(a difference of {span(lead.interval)})"
        ours, theirs = best.figure(lead.by), second.figure(lead.by)
        if lead.by == "score" or not (ours and theirs):
            return f"{start} {label} {scores} {difference}."
        deciding = f"{ours.label} {ours.value:.2f} against {theirs.value:.2f} {difference}"
        return f"{start} {deciding}. The gap in {label}, {scores}, may be chance."
    if best.score == second.score:
        return f"On {where}, {name} ties with {other} on {label}, at {best.score:.2f} ({span(best.interval)})."
    return f"On {where}, {name} has a {label} of {scores} for {other}, a difference that may be chance."


def _leading_row(results: Results) -> list[ProbeResult]:
    """The results of the probe to open on, best first: the plain search, or else any search, or else any probe.

    It is empty if the encoders cannot be compared: they ran on different photos, or are all controls.
    """
    candidates = [result for result in results.ranked() if result.on_own_photos]
    if not candidates:
        own = [result for result in without_errors(results) if result.on_own_photos]
        candidates = [r for r in own if not results.encoders[r.encoder].compressed and not searches_another_index(r)]
    candidates = _without_curves(results, candidates)
    names = list(dict.fromkeys(result.encoder for result in candidates))
    if not names or (len(names) > 1 and results.encoders[names[0]].control):
        return []
    first = min(candidates, key=lambda result: (not is_plain_search(result), not result.gallery))
    row = [result for result in candidates if result.probe == first.probe]
    return best_first(row) if all(result.shares_photos_with(first) for result in row) else []


def _worst_subgroups(results: Results, result: ProbeResult) -> list[str]:
    """For each --probe-by column, the value with the lowest score."""
    parts = [
        f"{column} = {worst.value} ({result.slices[column][worst.value].rate:.2f}"
        + (")" if worst.interval[0] > 0 else ", which may be chance)")
        for column, worst in sorted(result.worst_slices.items(), key=lambda pair: -pair[1].interval[0])
        if worst.gap > 0
    ]
    name = results.encoder_label(result.encoder)
    return [f"The {result.figures[0].label} of {name} is lowest for {listed(parts, 3)}."] if parts else []


def _cost_of_changes(results: Results, encoder: str) -> list[str]:
    losses = [(result, loss) for result, loss in _losses(results, in_old_index=False) if result.encoder == encoder]
    if not losses:
        return []
    label = losses[0][0].figures[0].label
    significant = [f"{r.probe} from {loss.before:.2f} to {r.score:.2f}" for r, loss in losses if loss.interval[0] > 0]
    if significant:
        return [f"Changing the query lowers the {label} of {results.encoder_label(encoder)}: {listed(significant, 2)}."]
    largest = max(loss.interval[1] for _, loss in losses)
    return [f"No change of the query is shown to lower {label}, but a fall of up to {largest:.2f} cannot be ruled out."]


# The tables


def figure_cell(figure: MetricValue | None) -> Styled | None:
    if figure is None:
        return None
    return Styled(f"{figure.value:.3f}", f"({span(figure.interval)})" if figure.interval else "")


def rate_cell(rate: SubsetRate) -> Styled:
    return Styled(f"{rate.rate:.2f}", f"({span(rate.interval)}, {rate.trials} trials)")


def _search_tables(results: Results) -> list[Table]:
    """One for each probe, with a row for each encoder."""
    by_probe = _searches_by_probe(results)
    tables: list[Table] = []
    for probe, row in by_probe.items():
        figures = row[0].figures
        rows: list[list[TableCell]] = []
        for result in row:
            assert result.gallery is not None
            values = [figure_cell(result.figure(figure.name)) for figure in figures]
            rows.append([results.label(result.encoder), *values, result.gallery.queries, result.gallery.photos])
        headings = ["Encoder", *(figure.label for figure in figures), "Queries", "Gallery"]
        note = "The intervals hold for this gallery. Another gallery, or a larger one, gives other figures."
        is_last = len(tables) == len(by_probe) - 1
        tables.append(Table(headings, rows, probe, note if is_last else ""))
    return tables


def _loss_table(results: Results) -> list[Table]:
    losses = _losses(results, in_old_index=False)
    if not losses:
        return []
    cells = {(r.probe, r.encoder): Styled(loss_text(loss), bold=loss.interval[0] > 0) for r, loss in losses}
    names = [name for name in results.encoders if any(encoder == name for _, encoder in cells)]
    rows: list[list[TableCell]] = [
        [probe, *(cells.get((probe, name)) for name in names)] for probe in dict.fromkeys(probe for probe, _ in cells)
    ]
    title = f"Loss of {losses[0][0].figures[0].label} against the clean query"
    note = "Each query is paired with its own clean self. A loss is in bold where its 95% interval is above 0."
    return [Table(["Change", *map(results.label, names)], rows, title, note)]


def _subgroup_table(results: Results) -> Table:
    rows: list[list[TableCell]] = []
    for result in (result for result in results.results if result.gallery):
        for column, worst in result.worst_slices.items():
            rate = rate_cell(result.slices[column][worst.value])
            gap = Styled(f"{worst.gap:.2f}", f"({span(worst.interval)})")
            rows.append([results.label(result.encoder), result.figures[0].label, column, worst.value, rate, gap])
    headings = ["Encoder", "Figure", "Column", "Worst value", "There", "Below the rest by"]
    return Table(headings, rows, "Subgroups")


def _old_index_table(results: Results) -> list[Table]:
    losses = _losses(results, in_old_index=True)
    if not losses:
        return []
    rows = []
    for result, loss in losses:
        assert result.gallery is not None
        scores = [f"{result.score:.2f}", f"{loss.before:.2f}", loss_text(loss)]
        rows.append([results.label(result.encoder), result.gallery.indexed_by, *scores])
    headings = ["Queries by", "Gallery by", losses[0][0].figures[0].label, "After re-indexing", "Loss"]
    return [Table(headings, rows, "New queries in the old gallery")]
