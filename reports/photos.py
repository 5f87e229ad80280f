"""What the probes that search the user's photos add to the reports. All of it is read from their figures."""

from __future__ import annotations

from collections import defaultdict

from latent_probes.errors import listed
from latent_probes.results.model import Results
from latent_probes.results.phrases import span
from latent_probes.results.readings import Loss
from latent_probes.results.records import Example, GalleryInfo, ProbeResult


def searches(results: Results) -> list[ProbeResult]:
    return [result for result in results.results if result.gallery]


def by_probe(results: Results) -> dict[str, list[ProbeResult]]:
    """The searches that are not set against other conditions, the plain one first."""
    rows = defaultdict(list)
    for result in sorted(searches(results), key=lambda result: not (result.gallery and result.gallery.plain)):
        if result.gallery and not result.gallery.indexed_by and not result.figures[0].loss:
            rows[result.probe].append(result)
    return rows


def with_loss(results: Results, in_another_index: bool) -> list[tuple[ProbeResult, Loss]]:
    """The searches that are: of changed queries, or of another checkpoint's index. The largest loss comes first."""
    rows = [r for r in results.results if r.gallery and bool(r.gallery.indexed_by) == in_another_index]
    return sorted(((r, loss) for r in rows if (loss := r.figures[0].loss)), key=lambda pair: -pair[1].value)


def loss_line(loss: Loss) -> str:
    return f"{loss.value:.2f} ({span(loss.interval)})"


def must_reindex(results: Results, name: str) -> bool | None:
    if name in results.faults():  # it is not known until that is fixed
        return None
    return next((answer.needed for answer in results.reindexing if answer.encoder == name), None)


def _weak_slices(result: ProbeResult) -> list[str]:
    return [
        f"{column} = {worst.value} ({result.slices[column][worst.value].rate:.2f})"
        for column, worst in result.worst_slices.items()
        if worst.interval[0] > 0
    ]


def _score_line(result: ProbeResult) -> str:
    """Such as "0.65 (0.54 to 0.75). Chance is 0.06."."""
    chance = f" Chance is {result.controls['chance']:.2f}." if "chance" in result.controls else ""
    return f"{result.score:.2f} ({span(result.interval)}).{chance}"


def _plain_lines(results: Results, best: ProbeResult, others: list[ProbeResult]) -> list[str]:
    name, label = results.proper(best.encoder), best.figures[0].label
    standing = f"has the highest {label}," if others else f"has a {label} of"
    if equal := [results.label(result.encoder) for result in others if result.score == best.score]:
        standing = f"ties with {listed(equal, 3)} on {label}, at"
    weak = [f"It is weaker for {listed(slices)}."] if (slices := _weak_slices(best)) else []
    return [f"On your photos, {name} {standing} {_score_line(best)}", *weak]


def _change_lines(changed: list[tuple[ProbeResult, Loss]], label: str) -> list[str]:
    """One encoder's changed queries, of which the largest loss comes first."""
    costly = [f"{r.probe} from {loss.before:.2f} to {r.score:.2f}" for r, loss in changed if loss.interval[0] > 0]
    if costly:
        return [f"Changing the query lowers its {label}: {listed(costly, 3)}."]
    probes, most = listed(result.probe for result, _ in changed), max(loss.interval[1] for _, loss in changed)
    return [f"No loss of {label} is shown on {probes}, though one of up to {most:.2f} cannot be ruled out."]


def _gallery_lines(gallery: GalleryInfo) -> list[str]:
    """Where what was searched is not all that the user gave."""
    lines = []
    if gallery.sampled_from:
        lines.append(f"That is of a sample of the gallery: {gallery.photos:,} of {gallery.sampled_from:,} photos.")
    if gallery.copies:
        found = "1 photo is a copy of another" if gallery.copies == 1 else f"{gallery.copies:,} photos are copies"
        leaked = f" ({gallery.leaked:,} in the gallery, of queries)" if gallery.leaked else ""
        lines.append(f"{found}{leaked}, and no copy counts as a match.")
    return lines


def opening(results: Results) -> list[str]:
    """How well the best encoder searches, and what breaks it. A control is spoken of only if it is alone."""
    rivals = [result for result in results.ranked() if result.on_own_photos] or [
        r for r in results.results if r.on_own_photos and not results.encoders[r.encoder].compressed
    ]
    spoilt = {(gap.probe, gap.encoder) for gap in results.gaps if gap.status == "error"}
    rivals = [r for r in rivals if (r.probe, r.encoder) not in spoilt and not (r.gallery and r.gallery.indexed_by)]
    names = list(dict.fromkeys(result.encoder for result in rivals))
    if not names or (len(names) > 1 and results.encoders[names[0]].control):
        return []
    first = min(rivals, key=lambda result: (not (result.gallery and result.gallery.plain), not result.gallery))
    row = sorted((r for r in rivals if r.probe == first.probe), key=lambda r: [-f.value for f in r.figures[:2]])
    if not all(result.shares_photos_with(first) for result in row):
        return []
    best, *others = row
    if best.gallery and best.gallery.plain:
        said = _plain_lines(results, best, others)
    else:
        said = [f"On {best.probe}, {results.proper(best.encoder)} has a {best.figures[0].label} of {_score_line(best)}"]
    changed = [(result, loss) for result, loss in with_loss(results, False) if result.encoder == best.encoder]
    said += _gallery_lines(best.gallery) if best.gallery else []
    return said + (_change_lines(changed, changed[0][0].figures[0].label) if changed else [])


def _figures_line(result: ProbeResult) -> str:
    assert result.gallery is not None
    figures = ", ".join(f"{figure.label} {figure.value:.3f}" for figure in result.figures)
    chance = f"; chance is {result.controls['chance']:.2f}" if "chance" in result.controls else ""
    sizes = f"{result.gallery.queries:,} queries, {result.gallery.photos:,} in the gallery"
    return f"{figures} {result.detail}".strip() + f"; {sizes}{chance}."


def _visit_line(results: Results, result: ProbeResult, loss: Loss) -> str:
    assert result.gallery is not None
    advice = {True: " Re-index.", False: " The old index can stay.", None: ""}[must_reindex(results, result.encoder)]
    return (
        f"{result.figures[0].label} {result.score:.2f} in the gallery of {result.gallery.indexed_by}, and "
        f"{loss.before:.2f} in its own, a loss of {loss_line(loss)}.{advice}"
    )


def worst_lines(result: ProbeResult) -> list[str]:
    return [
        f"the worst {column} is {worst.value}, at {result.slices[column][worst.value].rate:.2f}, which is "
        f"{worst.gap:.2f} ({span(worst.interval)}) below the rest."
        if worst.gap > 0
        else f"every {column} has the same {result.figures[0].label}."
        for column, worst in result.worst_slices.items()
    ]


def ease_lines(results: Results) -> list[str]:
    """Finding a photo's own original may need no model at all."""
    unlabelled = [result for result in searches(results) if result.gallery and not result.gallery.labelled]
    if not unlabelled:
        return []
    pixels = {r.probe: f"{r.controls['pixels']:.2f} on {r.probe}" for r in unlabelled if "pixels" in r.controls}
    scores = f": raw pixels score {', '.join(pixels.values())}" if pixels else ""
    return [f"Without labels, a changed query's target is its own original, which is the easier task{scores}."]


def data_notes(results: Results) -> list[str]:
    """They are stored in alphabetical order. The one that says what was read belongs first."""
    return sorted(results.data_notes, key=lambda note: not note.startswith("Read "))


def terminal_lines(results: Results) -> list[str]:
    rows = [result for some in by_probe(results).values() for result in some]
    said = [(result, line) for result in rows for line in [_figures_line(result), *worst_lines(result)]]
    said += [(result, _visit_line(results, result, loss)) for result, loss in with_loss(results, True)]
    lines = [f"{result.probe} of {results.label(result.encoder)}: {line}" for result, line in said]
    for name in results.encoders:
        if losses := [pair for pair in with_loss(results, False) if pair[0].encoder == name]:
            each = "; ".join(f"{result.probe} {loss_line(loss)}" for result, loss in losses)
            lines.append(
                f"Loss of {losses[0][0].figures[0].label} from changing the queries, for {results.label(name)}: {each}."
            )
    return lines + ease_lines(results) + data_notes(results)


def examples(results: Results) -> list[Example]:
    return [miss for result in results.results for miss in result.misses]
