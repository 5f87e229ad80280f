"""What changed against a baseline or over a sweep, and what to do about it, in words."""

from __future__ import annotations

from collections import Counter

from latent_probes.errors import listed
from latent_probes.results.model import Results, Sweep
from latent_probes.results.phrases import span
from latent_probes.results.records import Comparison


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


def _fall(comparison: Comparison) -> str:
    """The probe, with the number that says most of its change."""
    if comparison.scores and abs(comparison.scores[0] - comparison.scores[1]) >= 0.05:
        return "{} (score {:.2f} to {:.2f})".format(comparison.probe, *comparison.scores)
    if comparison.margin:
        return f"{comparison.probe} (margin {comparison.margin.old:.2f} to {comparison.margin.new:.2f})"
    return comparison.probe


def _what_failed(results: Results, failing: list[Comparison]) -> list[str]:
    sentences = []
    regressed = [c for c in failing if c.change == "regressed" and c.trials]
    for name in list(dict.fromkeys(c.encoder for c in regressed))[:3]:
        own = sorted(
            (c for c in regressed if c.encoder == name), key=lambda c: c.scores[1] - c.scores[0] if c.scores else 0
        )
        sentences.append(f"{results.label(name)} regressed on {listed(map(_fall, own), 3)}.")
    if shifted := [c for c in failing if c.change == "shifted"]:
        first = shifted[0]
        sentences.append(f"{results.label(first.encoder)} shifted on {first.probe}. {shift_line(results, first)}")
        if others := dict.fromkeys(c.probe for c in shifted if c.probe != first.probe):
            sentences.append(f"Shares also shifted on {listed(others, 3)}.")
    if regressed or shifted:
        sentences.append("Keep the old checkpoint, or, if the change is meant, take it in with latent-probes accept.")
    elif undecided := [c for c in failing if c.change == "undecided"]:
        enough = max(48, *(c.trials_to_settle or 2 * c.trials for c in undecided))
        from_files = any({"photos", "pairs"} & set(r.markers) for r in results.results if r.probe == undecided[0].probe)
        sentences.append(
            f"The trials are too few to clear {listed(dict.fromkeys(c.probe for c in undecided), 3)}. Record the "
            f"baseline again {'on more of your photos' if from_files else f'with --probe-trials {enough}'}."
        )
    if lost := [c.probe for c in failing if c.change == "regressed" and not c.trials]:
        sentences.append(
            f"There is no result for {listed(dict.fromkeys(lost), 3)}, which the baseline has. Restore it."
        )
    if refused := [c.probe for c in failing if c.change == "incomparable"]:
        sentences.append(
            f"{listed(dict.fromkeys(refused), 3)} could not be compared. Run it as the baseline was run, or record a "
            "new baseline."
        )
    return sentences


def _tally(comparisons: list[Comparison]) -> str:
    counts = Counter("with a small gain" if c.small_gain else c.change for c in comparisons)
    parts = [f"{count} {change}" for change, count in counts.most_common()]
    allowed = counts.keys() & {"regressed", "shifted", "undecided"}
    total = f"{len(comparisons)} comparison{'s' if len(comparisons) > 1 else ''} with the baseline"
    return f"{total}: {', '.join(parts)}{', as the settings allow' if allowed else ''}."


def gate_answer(results: Results) -> list[str]:
    """For the encoders that are not steps of a sweep."""
    own = {name for name, info in results.encoders.items() if info.sweep is None}
    comparisons = [c for c in results.comparison if c.encoder in own]
    failing = [c for c in comparisons if c.fails]
    sentences = _what_failed(results, failing) if failing or not comparisons else [_tally(comparisons)]
    if drifted := [results.label(d.encoder) for d in results.drift if d.fails and d.encoder in own]:
        sentences.append(f"The vectors of {listed(drifted, 3)} have drifted further than is allowed.")
    return sentences + _reindex(results, {name for name in own if results.encoders[name].block is None})


def _reindex(results: Results, names: set[str]) -> list[str]:
    moved = [drift for drift in results.drift if drift.reindex and drift.encoder in names]
    if not moved:
        return []
    cosine = min((drift.cosine for drift in moved if drift.cosine is not None), default=None)
    why = "are of another size" if cosine is None else f"agree with the old ones to a cosine of only {cosine:.3f}"
    return [f"If you ship {listed((results.label(d.encoder) for d in moved), 3)}, re-index: the new vectors {why}."]


def sweep_answer(results: Results, sweep: Sweep) -> list[str]:
    sentences = []
    if sweep.recommended and sweep.gain:
        gain, against = sweep.gain, next(c.against for c in results.comparison if c.encoder == sweep.recommended)
        sentences += [
            f"Ship {sweep.recommended}.",
            f"{sweep.recommended} is the best step on {sweep.goal} among those that pass the gate: "
            f"{gain.difference:+.3f} in {gain.by} against {against} (interval {span(gain.interval, '+.3f')}).",
            *_reindex(results, {sweep.recommended}),
        ]
    elif sweep.goal:
        sentences.append(f"No step is shown to be better on {sweep.goal} and to pass the gate.")
    failing = [step for step in sweep.steps if step not in sweep.passing]
    firsts = sorted((sweep.steps.index(step), probe, step) for probe, step in sweep.first_regressed.items() if step)
    outcome = f"{len(failing)} of {len(sweep.steps)} steps fail the gate" if failing else "every step passes the gate"
    causes = [f"{probe} first regressed at {step}" for _, probe, step in firsts]
    sentences.append(f"In the sweep {sweep.name}, {outcome}{': ' if causes else ''}{listed(causes, 3)}.")
    held_against = [c for c in results.comparison if c.fails and c.encoder in failing]
    shown_worse = {c.encoder for c in held_against if c.change != "undecided"}
    if doubtful := {c.encoder for c in held_against} - shown_worse:
        sentences.append(f"For {len(doubtful)} of them the trials are too few to tell. Raise --probe-trials.")
    if sweep.goal is None and sweep.passing:
        last = sweep.passing[-1]
        sentences.append(f"The last step to pass is {last}. To be told the best, name a probe with --probe-goal.")
        sentences += _reindex(results, {last})
    return sentences


def drift_lines(results: Results) -> list[str]:
    """One line for the encoders whose drift reads the same."""
    alike: dict[str, list[str]] = {}
    for drift in results.drift:
        alike.setdefault("; ".join([drift.reason, *drift.differences]), []).append(results.label(drift.encoder))
    return [f"Drift of {listed(names)}: {text}." for text, names in alike.items()]
