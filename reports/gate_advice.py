"""What changed against a baseline or over a sweep, and what to do about it, in words."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection

from latent_probes.common.limits import GATE_TRIALS
from latent_probes.errors import listed
from latent_probes.results.model import Results, Sweep
from latent_probes.results.phrases import more_trials, move_line, name_of, old_and_new, span
from latent_probes.results.readings import LostPhotos
from latent_probes.results.records import Comparison, FigureChange


def shift_line(results: Results, comparison: Comparison) -> str:
    """Which way a share moved, and what that means."""
    share, result = comparison.share, results.get(comparison.probe, comparison.encoder)
    if share is None:
        return ""
    what = (result and result.attribute) or "what the probe varies"
    verb, weight = ("rose", "more") if share.new > share.old else ("fell", "less")
    return (
        f"The share of the distance that {what} makes {verb} from {share.old:.2f} to {share.new:.2f}, so a search "
        f"will now go {weight} by {what}."
    )


def _with_interval(change: FigureChange) -> str:
    return f"{move_line(change)}, a change of {span(change.interval, '+.2f')}"


def _fall(results: Results, comparison: Comparison) -> str:
    """The ability, with its probe and the figures that decided."""
    deciding = [change for change in comparison.figures if change.ruling == comparison.change]
    moves = [f"{name_of(change)} {old_and_new(change.old, change.new)}" for change in deciding[:2]]
    if comparison.change == "undecided":
        moves = [_with_interval(change) for change in deciding[:1]]
    if not moves and comparison.margin and comparison.change == "regressed":
        moves = [f"right answers' margin over wrong ones {old_and_new(comparison.margin.old, comparison.margin.new)}"]
        if abs((score := comparison.figures[0]).harm) >= 0.05:
            moves.insert(0, f"{score.label} {old_and_new(score.old, score.new)}")
    if not ((result := results.get(comparison.probe, comparison.encoder)) and result.ability):
        return results.spoken(comparison.probe) + (f" ({', '.join(moves)})" if moves else "")
    particulars = ": ".join(filter(None, [results.spoken(comparison.probe), ", ".join(moves)]))
    return f"the ability to {result.ability} ({particulars})"


def _harm(comparison: Comparison) -> float:
    return max((change.harm for change in comparison.figures if change.kind == "figure"), default=0)


def _settle(results: Results, undecided: list[Comparison]) -> list[str]:
    """For each way to more trials, the probes that need it."""
    probes: dict[str, list[Comparison]] = defaultdict(list)
    enough = max(GATE_TRIALS, *(2 * c.trials for c in undecided))
    for comparison in undecided:
        if result := results.get(comparison.probe, comparison.encoder):
            probes[more_trials(result, enough)].append(comparison)
    action = "Record the baseline again" if results.run.has_baseline else "Run again"
    return [
        f"Too few trials to rule out a regression on {listed({c.probe: _fall(results, c) for c in some}.values(), 3)}. "
        f"{action} {way}."
        for way, some in probes.items()
    ]


def _has_gained(comparison: Comparison) -> bool:
    return bool(comparison.figures) and comparison.figures[0].ruling == "improved"


def _shifts(results: Results, shifted: list[Comparison]) -> list[str]:
    first = shifted[0]
    said = f"{results.label(first.encoder)} shifted on {results.spoken(first.probe)}. {shift_line(results, first)}"
    if _has_gained(first):
        said += f" Its score there improved from {old_and_new(first.figures[0].old, first.figures[0].new)}."
    others = dict.fromkeys(results.spoken(c.probe) for c in shifted if c.probe != first.probe)
    return [said, f"Shares also shifted on {listed(others, 3)}."] if others else [said]


def _keep_or_accept(results: Results, gained: bool) -> str:
    """A fix that works is expected to shift its own probe."""
    against = results.run.against
    accept = "widen --probe-tolerance" if against else "run latent-probes accept RESULTS BASELINE"
    if gained:
        return f"No probe regressed. If the shift is meant, as it is after a fix, {accept}."
    return f"Keep {results.label(against) if against else 'the old checkpoint'}, or, if the change is meant, {accept}."


def _what_failed(results: Results, failing: list[Comparison]) -> list[str]:
    sentences = []
    regressed = [c for c in failing if c.change == "regressed" and c.trials]
    for name in list(dict.fromkeys(c.encoder for c in regressed))[:3]:
        own = sorted((c for c in regressed if c.encoder == name), key=_harm, reverse=True)
        sentences.append(f"{results.label(name)} regressed on {listed((_fall(results, c) for c in own), 3)}.")
    if shifted := [c for c in failing if c.change == "shifted"]:
        sentences += _shifts(results, shifted)
    if regressed or shifted:
        sentences.append(_keep_or_accept(results, gained=not regressed and all(map(_has_gained, shifted))))
    elif undecided := [c for c in failing if c.change == "undecided"]:
        sentences += _settle(results, undecided)
    if lost := [c.probe for c in failing if c.change == "regressed" and not c.trials]:
        sentences.append(
            f"There is no result for {listed(dict.fromkeys(lost), 3)}, which the baseline has. Restore it."
        )
    if photos := lost_photos(results, compared=False):  # the headline has their count
        sentences.append(f"{photos.obstacle}. Restore them, or record the old checkpoint with --probe-save-baseline.")
    elif refused := [c.probe for c in failing if c.change == "incomparable"]:
        sentences.append(
            f"{listed(dict.fromkeys(refused), 3)} could not be compared. Run it as the baseline was run, or record a "
            "new baseline."
        )
    return sentences


def _tally(results: Results, comparisons: list[Comparison]) -> str:
    counts = Counter(f"with a {c.word}" if c.word != c.change else c.word for c in comparisons)
    parts = [f"{count} {change}" for change, count in counts.most_common()]
    allowed = counts.keys() & {"regressed", "shifted", "undecided"}
    total = f"{len(comparisons)} comparison{'s' if len(comparisons) > 1 else ''}"
    against = results.label(results.run.against) if results.run.against else "the baseline"
    return f"{total} with {against}: {', '.join(parts)}{', as the settings allow' if allowed else ''}."


def _is_plain(results: Results, comparison: Comparison) -> bool:
    result = results.get(comparison.probe, comparison.encoder)
    return bool(result and result.gallery and result.gallery.plain)


def _worst_part(results: Results, comparisons: list[Comparison], kind: str) -> list[str]:
    """From a probe that fails on one, if any does, and of those from the plain search, if it is among them."""
    falls = [(c, part) for c in comparisons for part in c.figures if part.kind == kind]
    failing = {(c.probe, c.encoder) for c, part in falls if part.ruling == "regressed" and c.fails}
    falls = [(c, part) for c, part in falls if not failing or (c.probe, c.encoder) in failing]
    if not falls:
        return []
    c, part = max(falls, key=lambda fall: (_is_plain(results, fall[0]), round(fall[1].harm, 4), fall[1].trials))
    trials = "1 trial" if part.trials == 1 else f"{part.trials} trials"
    aside = "" if part.ruling == "regressed" else ", too little to fail on"
    return [
        f"The {kind} that {'fell' if part.new < part.old else 'rose'} most is {part.part}: {part.label} "
        f"{old_and_new(part.old, part.new)} in {results.spoken(c.probe)} of {results.label(c.encoder)} "
        f"({trials}{aside})."
    ]


def _possible_losses(results: Results, comparisons: list[Comparison]) -> list[str]:
    """The falls past the tolerance that are not significant: each probe's largest, and the largest of those first."""
    falls = []
    for c in comparisons:
        unproven = [change for change in c.figures if (change.kind, change.ruling) == ("figure", "possible loss")]
        if unproven and not c.fails:
            falls.append((c, max(unproven, key=lambda change: change.harm)))
    falls.sort(key=lambda fall: -fall[1].harm)
    lines = [
        f"{results.spoken(c.probe)} of {results.label(c.encoder)} ({_with_interval(change)})" for c, change in falls
    ]
    return [f"A fall that may be chance was seen on {listed(lines, 3)}."] if lines else []


def fall_and_rise(results: Results) -> str | None:
    """Where one of an encoder's figures fell and another rose significantly, the largest of each.

    A fall that fails the gate comes first, and so does a rise in the same probe.
    """
    steps = {step for sweep in results.sweeps for step in sweep.steps}
    counted = [c for c in results.comparison if c.direction != "ignored" and c.encoder not in steps]
    moves = [(c, change) for c in counted for change in c.figures if change.kind == "figure"]
    falls = [move for move in moves if move[1].ruling in ("regressed", "undecided", "possible loss")]
    if not falls:
        return None
    fell_in, fall = max(falls, key=lambda move: (move[0].fails, move[1].ruling == "regressed", move[1].harm))
    rises = [(c, change) for c, change in moves if c.encoder == fell_in.encoder and change.ruling == "improved"]
    if not rises:
        return None
    rose_in, rise = min(rises, key=lambda move: (move[0] is not fell_in, move[1].harm))
    where = "" if rose_in is fell_in else f"on {results.spoken(rose_in.probe)}, "
    whose = f" of {results.label(fell_in.encoder)}" if len({c.encoder for c in counted}) > 1 else ""
    return f"on {results.spoken(fell_in.probe)}{whose}, {move_line(fall)}, while {where}{move_line(rise)}"


def lost_photos(results: Results, compared: bool) -> LostPhotos | None:
    """The most that a probe lost of the baseline's photos, among those that were compared on the rest, or were not."""
    cells = [results.get(c.probe, c.encoder) for c in results.comparison if (c.change != "incomparable") == compared]
    lost = [cell.lost_photos for cell in cells if cell and cell.lost_photos]
    return max((one for one in lost if bool(one.obstacle) != compared), key=lambda one: one.count, default=None)


def _under_the_tolerance(results: Results, comparisons: list[Comparison]) -> list[str]:
    """What passes, and should be known all the same."""
    losses = [
        f"{results.spoken(c.probe)} ({name_of(change)} {old_and_new(change.old, change.new)})"
        for c in comparisons
        if c.small_loss
        for change in [change for change in c.figures if change.ruling == "small loss"][:1]
    ]
    creeps = [
        f"{creep.label} of {results.spoken(c.probe)} is {creep.new:.3f}, from a best of {creep.best:.3f}"
        for c in comparisons
        for creep in c.creep
    ]
    sentences = (
        [f"There is a small loss, significant but within the tolerance, on {listed(losses, 3)}."] if losses else []
    )
    if creeps:
        sentences.append(
            f"Losses have added up past the tolerance since the best accepted value: {'; '.join(creeps[:3])}."
        )
    return sentences


def _details(results: Results, names: Collection[str]) -> list[str]:
    comparisons = [c for c in results.comparison if c.encoder in names and c.direction != "ignored"]
    parts = [line for kind in ("class", "subgroup") for line in _worst_part(results, comparisons, kind)]
    return _possible_losses(results, comparisons) + parts + _under_the_tolerance(results, comparisons)


def gate_answer(results: Results) -> list[str]:
    """For the encoders that are not steps of a sweep. Where a fault is known, that is the whole answer."""
    own = {name for name, info in results.encoders.items() if info.sweep is None} - results.faults().keys()
    comparisons = [c for c in results.comparison if c.encoder in own]
    failing = [c for c in comparisons if c.fails]
    counted = [c for c in comparisons if not _is_a_visit(results, c)] or comparisons
    sentences = _what_failed(results, failing) if failing or not comparisons else [_tally(results, counted)]
    if drifted := [results.label(d.encoder) for d in results.drift if d.fails and d.encoder in own]:
        sentences.append(f"The vectors of {listed(drifted, 3)} have drifted further than is allowed.")
    return sentences + _details(results, own)


def _is_a_visit(results: Results, comparison: Comparison) -> bool:
    """Whether it only tells if a new index is needed, which `reindex_advice` says."""
    result = results.get(comparison.probe, comparison.encoder)
    return comparison.direction == "ignored" and bool(result and result.gallery and result.gallery.indexed_by)


def to_ship(results: Results, sweep: Sweep) -> str | None:
    """With no goal, the last step that passes and can be loaded."""
    saved = [step for step in sweep.passing if results.run.is_saved(step)]
    return sweep.recommended or (saved[-1] if saved and sweep.goal is None else None)


def _with_its_path(results: Results, step: str) -> str:
    path = (results.run.checkpoints or {}).get(step)
    return f"{step}, saved as {path}" if path else step


def ship_line(results: Results, sweep: Sweep) -> str:
    return f"Ship {_with_its_path(results, sweep.recommended or '')}."


def _recommendation(results: Results, sweep: Sweep) -> list[str]:
    goal = results.spoken(sweep.goal or "")
    step, gone = "saved step" if sweep.best_unsaved else "step", []
    if sweep.best_unsaved:
        gone.append(
            f"{sweep.best_unsaved} was the best, but has no checkpoint: it was deleted, or never saved. To keep the "
            "best, save at every evaluation, and raise save_total_limit or save_top_k."
        )
    if not (sweep.recommended and (gain := sweep.gain)):
        return [f"No {step} is shown to be better on {goal} and to pass the gate.", *gone] if sweep.goal else []
    against = next(c.against for c in results.comparison if c.encoder == sweep.recommended)
    sentences = [
        ship_line(results, sweep),
        f"{sweep.recommended} is the best {step} on {goal} among those that pass the gate: "
        f"{gain.difference:+.3f} in {gain.label or gain.by} against {against} "
        f"(interval {span(gain.interval, '+.3f')}).",
    ]
    tied = [f"It is tied with {listed(sweep.tied, 3)}, as far as the trials tell."] if sweep.tied else []
    return sentences + tied + gone


def sweep_answer(results: Results, sweep: Sweep) -> list[str]:
    sentences = _recommendation(results, sweep)
    failing = [step for step in sweep.steps if step not in sweep.passing]
    held_against = [c for c in results.comparison if c.fails and c.encoder in failing]
    firsts = [c for c in held_against if sweep.first_regressed.get(c.probe) == c.encoder]
    firsts.sort(key=lambda c: (sweep.steps.index(c.encoder), c.probe))
    some = f"{len(failing)} of {len(sweep.steps)} steps {'fails' if len(failing) == 1 else 'fail'} the gate"
    outcome = some if failing else "every step passes the gate"
    causes = [f"{results.spoken(c.probe)} first {c.change} at {c.encoder}" for c in firsts]
    sentences.append(f"In the sweep {sweep.name}, {outcome}{': ' if causes else ''}{listed(causes, 3)}.")
    shown_worse = {c.encoder for c in held_against if c.change != "undecided"}
    if doubtful := [c for c in held_against if c.encoder not in shown_worse]:
        sentences += [
            f"{len({c.encoder for c in doubtful})} of them fail only as undecided.",
            *_settle(results, doubtful),
        ]
    if sweep.goal is None and (last := to_ship(results, sweep)):
        sentences.append(
            f"The last {'step' if last == sweep.passing[-1] else 'saved step'} to pass is "
            f"{_with_its_path(results, last)}. To be told the best, name a probe with --probe-goal."
        )
    return sentences + _details(results, [to_ship(results, sweep) or "", *failing[:1]])


def margin_lines(results: Results) -> list[str]:
    """One line for the moves of margins and shares that did not count."""
    moves = [
        f"{c.probe} of {results.label(c.encoder)} ({'; '.join(note.rstrip('.') for note in c.notes)})"
        for c in results.comparison
        if c.notes and not c.fails and c.direction != "ignored"
    ]
    return [f"These moves of a margin or a share do not fail the gate: {listed(moves, 3)}."] if moves else []


def drift_lines(results: Results) -> list[str]:
    """One line for the encoders whose drift reads the same."""
    alike: dict[str, list[str]] = {}
    for drift in results.drift:
        alike.setdefault("; ".join([drift.reason, *drift.differences]), []).append(results.label(drift.encoder))
    return [f"Drift of {listed(names)}, on fixed test images: {text}." for text, names in alike.items()]
