"""Results in words, for the gate's reasons, the tests' messages and the reports alike."""

from __future__ import annotations

from latent_probes.errors import listed
from latent_probes.results.schema import (
    Comparison,
    Difference,
    Example,
    FigureChange,
    LostPhotos,
    Parity,
    PartialResults,
    ProbeResult,
)

NOTHING_MEASURED = "Nothing was measured."
#: Where only the margin regressed, the score is mentioned too if it moved by this much.
_NOTABLE_CHANGE = 0.05


def span(interval: tuple[float, float], form: str = ".2f") -> str:
    """An interval, such as "0.54 to 0.75"."""
    return f"{interval[0]:{form}} to {interval[1]:{form}}"


def old_and_new(old: float, new: float) -> str:
    """Such as "0.77 to 0.29", with a third decimal where two would hide the change."""
    digits = 2 if abs(new - old) >= 0.05 else 3
    return f"{old:.{digits}f} to {new:.{digits}f}"


def verdict_line(result: ProbeResult) -> str:
    """The verdict, the score and its interval."""
    line = f"{result.verdict}: {result.score:.2f} (95% interval {span(result.interval)}, {len(result.trials)} trials)"
    loss = result.figures[0].loss
    if loss and loss.allowed is not None:
        return f"{line}; it loses {loss.value:.2f} ({span(loss.interval)}), and under {loss.allowed:.2f} passes"
    if result.verdict != "inconclusive":
        return line
    return f"{line}; a true rate under {result.bar:.2f} cannot be ruled out, nor one above it"


def figure_name(change: FigureChange) -> str:
    """Such as "recall@1", "recall@1 for class c3" or "recall@1 for site = west"."""
    where = {"figure": "", "class": f" for class {change.part}", "subgroup": f" for {change.part}"}
    return change.label + where[change.kind]


def move_line(change: FigureChange, interval: bool = False) -> str:
    """Such as "recall@1 for class c3 fell from 1.00 to 0.00", and then perhaps the interval of that change."""
    verb = "rose" if change.new > change.old else "fell"
    line = f"{figure_name(change)} {verb} from {old_and_new(change.old, change.new)}"
    return f"{line} ({_interval_of_change(change)})" if interval else line


def _interval_of_change(change: Difference) -> str:
    return span(change.interval, "+.2f" if min(map(abs, change.interval)) >= 0.005 else "+.3f")


def deciding_figures(comparison: Comparison) -> list[FigureChange]:
    """The figures that gave the comparison its outcome: those over all trials, and then the worst subsets."""
    deciding = [change for change in comparison.figures if change.ruling == comparison.change]
    return sorted(deciding, key=lambda change: (change.kind != "figure", change.kind != "figure" and -change.harm))


def comparison_line(comparison: Comparison, drawn: bool = False) -> str:
    """The gate's outcome and what decided it, to follow the names of a probe and an encoder."""
    if not comparison.trials:
        verb = "could not be compared" if comparison.change == "incomparable" else "has no result"
        return f"{verb}: {comparison.reason.rstrip('.')}"
    outcome = (
        comparison.change if comparison.change in ("regressed", "shifted", "improved") else f"is {comparison.change}"
    )
    if drawn:
        outcome += " on drawings"
    if comparison.against != comparison.encoder:
        outcome += f" against {comparison.against}"
    cause = _regression(comparison) if comparison.change == "regressed" else comparison.reason
    return f"{outcome}: {cause.rstrip('.')}" if cause else outcome


def _regression(comparison: Comparison) -> str:
    """The values of the first figure that regressed and the names of the others, or else the values of the margin."""
    if deciding := deciding_figures(comparison):
        first, *others = deciding
        also = listed((f"class {c.part}" if c.kind == "class" else c.part or c.label for c in others), 3)
        line = move_line(first, interval=True)
        if comparison.breaking_points:
            line = "its breaking point moved from {} to {}, and {}".format(*comparison.breaking_points, line)
        return line + (f"; also worse: {also}" if also else "")
    if comparison.breaking_points:
        return "its breaking point moved from {} to {}".format(*comparison.breaking_points)
    margin = comparison.margin
    if margin is None or not comparison.figures:  # a file of an earlier release
        return comparison.reason
    score = comparison.figures[0]
    line = (
        f"the margin over wrong answers {'rose' if margin.new > margin.old else 'fell'} from "
        f"{old_and_new(margin.old, margin.new)} ({_interval_of_change(margin)})"
    )
    return f"{move_line(score)}, and {line}" if abs(score.harm) >= _NOTABLE_CHANGE else line


def new_photos_line(count: int) -> str:
    return "1 photo is new" if count == 1 else f"{count:,} photos are new"


def lost_photos_line(lost: LostPhotos) -> str:
    verb = "is" if lost.count == 1 else "are"
    places = ", ".join(lost.places) + (" and more" if lost.count > len(lost.places) else "")
    return f"{lost.count:,} of the baseline's {lost.of:,} photos {verb} missing, edited or relabelled: {places}"


def more_trials(result: ProbeResult, count: int | None = None) -> str:
    """How to give this probe more trials, as the end of "Run it ..."."""
    if result.grows_with is None:
        return "on more photos" if result.on_photos else "on a longer list of trials"
    flag = f"--probe-{result.grows_with.replace('_', '-')}"
    return f"with {flag} {count}" if count and result.grows_with.endswith("trials") else f"with a larger {flag}"


def fault_line(results: PartialResults, row: Parity) -> str:
    """The known fault that explains why an encoder's vectors differ from the old ones. The row must have a cause."""
    part = "readout" if row.cause == "readout" else "preprocessing"
    old = "the baseline" if row.in_baseline else results.label(row.against)
    line = f"{results.label(row.encoder)} matches {old} when {row.when}. Fix its {part}; do not re-index."
    if row.cosine_then is not None and row.cosine_then < 0.99:
        line += f" That leaves a cosine of {row.cosine_then:.2f}, so gate it again afterwards."
    return line


def example_line(example: Example) -> str:
    """An example's labels and caption, without its pictures."""
    labels = {panel.role: panel.label for panel in example.panels}
    if "retrieved" in labels:
        return "{A} : {B} :: {C} : ? retrieved {retrieved}, expected {expected}. ".format(**labels) + example.caption
    return "; ".join(f"{role}: {label}" for role, label in labels.items() if label) + f". {example.caption}"
