"""One row of the results in words, for the gate's reasons and the reports alike."""

from __future__ import annotations

from latent_probes.results.readings import LostPhotos
from latent_probes.results.records import Comparison, Difference, FigureChange, Findings, Parity, ProbeResult

NOTHING_MEASURED = "Nothing was measured."


def span(interval: tuple[float, float], form: str = ".2f") -> str:
    return f"{interval[0]:{form}} to {interval[1]:{form}}"


def verdict_line(result: ProbeResult) -> str:
    line = f"{result.verdict}: {result.score:.2f} (95% interval {span(result.interval)}, {len(result.trials)} trials)"
    if (loss := result.figures[0].loss) and loss.allowed is not None:
        return f"{line}; it loses {loss.value:.2f} ({span(loss.interval)}), and under {loss.allowed:.2f} passes"
    if result.verdict != "inconclusive":
        return line
    if result.trials_to_settle is None:
        return f"{line}; too near {result.bar} for more trials to settle it"
    return f"{line}; about {result.trials_to_settle} trials would settle it"


def old_and_new(old: float, new: float) -> str:
    """With a third decimal where two would hide the change."""
    digits = 2 if abs(new - old) >= 0.05 else 3
    return f"{old:.{digits}f} to {new:.{digits}f}"


def name_of(change: FigureChange) -> str:
    where = {"figure": "", "class": f" for class {change.part}", "subgroup": f" for {change.part}"}
    return change.label + where[change.kind]


def move_line(change: FigureChange) -> str:
    """Such as "recall@1 for class c3 fell from 1.00 to 0.00"."""
    verb = "rose" if change.new > change.old else "fell"
    return f"{name_of(change)} {verb} from {old_and_new(change.old, change.new)}"


def new_photos_line(count: int) -> str:
    return "1 photo is new" if count == 1 else f"{count:,} photos are new"


def lost_photos_line(lost: LostPhotos) -> str:
    verb, more = "is" if lost.count == 1 else "are", " and more" if lost.count > len(lost.places) else ""
    places = f": {', '.join(lost.places)}{more}"
    return f"{lost.count:,} of the baseline's {lost.of:,} photos {verb} missing, edited or relabelled{places}"


def more_trials(result: ProbeResult, count: int | None = None) -> str:
    """What gives this probe more trials, as the end of "Run it ..."."""
    if result.grows_with is None:
        return "on more photos" if result.on_photos else "on a longer list of trials"
    flag = f"--probe-{result.grows_with.replace('_', '-')}"
    return f"with {flag} {count}" if count and result.grows_with != "gallery" else f"with a larger {flag}"


def fault_line(found: Findings, row: Parity) -> str:
    """For a row with a cause."""
    part = "readout" if row.cause == "readout" else "preprocessing"
    old = "the baseline" if row.in_baseline else found.label(row.against)
    line = f"{found.label(row.encoder)} matches {old} when {row.when}. Fix its {part}; do not re-index."
    if row.cosine_then is not None and row.cosine_then < 0.99:
        line += f" That leaves a cosine of {row.cosine_then:.2f}, so gate it again afterwards."
    return line


def comparison_line(comparison: Comparison) -> str:
    moves: list[tuple[str, Difference | None]] = [(c.label, c) for c in comparison.figures if c.kind == "figure"]
    parts = [comparison.reason.rstrip(".")] if comparison.reason else []
    if comparison.scores and not moves:  # as release 0.1 stored it
        parts.append("score {:.2f} to {:.2f}".format(*comparison.scores))
    for name, move in [*moves, ("margin", comparison.margin), ("share", comparison.share)]:
        if move:
            parts.append(f"{name} {move.old:.3f} to {move.new:.3f} (difference {span(move.interval, '+.3f')})")
    return f"{comparison.change} against {comparison.against}: {'; '.join(parts)}"
