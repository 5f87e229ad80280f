"""The sentences that every format shares. All are derived from the results."""

from __future__ import annotations

from typing import Any

from latent_probes.errors import listed
from latent_probes.numerics.stats import BAR
from latent_probes.reports import twins
from latent_probes.reports.gate_advice import margin_lines
from latent_probes.results.model import Results
from latent_probes.results.records import ClaimResult, Example

STAND_IN = "var is the study's stand-in, k-means on pixel patches. It is not a trained VAR."
EXTENSIONS = "Extensions are your own claims, and the study's asked of another model."
NOT_APPLICABLE = "n/a: the probe needs something that the encoder or the run lacks, such as a text tower."
CONTROLS = {
    "chance": "Chance",
    "pixels": "Raw pixels",
    "without_inputs": "With A, B and C out of the pool",
    "do_nothing": "The same, predicting C itself",
    "coverage": "Tokens that the rule covers",
    "codebook_distance": "Judged by codebook distance",
    "image_chooses": "An image chooses its caption",
    "caption_chooses": "A caption chooses its image",
}


def rule(results: Results) -> str:
    line = (
        f"A score passes if its whole 95% interval is above {BAR}, fails if that is all below, and is otherwise "
        "inconclusive."
    )
    if any(loss.allowed is not None for result in results.results if (loss := result.figures[0].loss)):
        line += " A changed query passes instead if it loses under a tenth of the clean recall's lead over chance."
    return line


def example_line(example: Example) -> str:
    parts = {panel.role: panel.label for panel in example.panels}
    if "retrieved" in parts:
        return "{A} : {B} :: {C} : ? retrieved {retrieved}, expected {expected}. ".format(**parts) + example.caption
    return "; ".join(f"{role}: {label}" for role, label in parts.items() if label) + f". {example.caption}"


def figures(values: dict[str, Any] | None) -> str:
    """A claim's published or measured values."""

    def one(name: str, value: Any) -> str:
        text = f"{value:.3f}" if isinstance(value, float) else str(value)
        return text if name in ("score", "retrieved") else f"{name.replace('_', ' ')} {text}"

    return ", ".join(one(name, value) for name, value in (values or {}).items())


def measured_line(claim: ClaimResult) -> str:
    if claim.measured is None:
        return claim.reason or ""
    line = figures(claim.measured)
    if claim.readouts:
        line += f" (by readout: {figures(claim.readouts)})"
    if claim.seeds:
        answers = ", ".join(f"{name} {count} times" for name, count in claim.seeds.retrieved.items())
        line += f" at the first seed; holds at {claim.seeds.held} of {claim.seeds.count} seeds"
        line += f" ({answers})" if len(claim.seeds.retrieved) > 1 else ""
    return line


def sample_line(results: Results) -> str:
    counts = [len(result.trials) for result in results.results] or [results.run.trials]
    trials = str(counts[0]) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"
    return f"{trials} trials, seed {results.run.seed}"


def _not_run_lines(results: Results) -> list[str]:
    """What is missing from the matrix and why, once for each cause that the verdict does not give already."""
    absent = {name: info.reason or "" for name, info in results.encoders.items() if info.status == "unavailable"}
    holes = [(reason, results.label(name)) for name, reason in absent.items()]
    rows = [(gap.reason, gap.probe, gap.encoder) for gap in results.gaps if gap.status == "not-run"]
    claims = [claim for claim in results.claims + results.extensions if claim.status == "not-run" and not claim.error]
    rows += [(claim.reason or "", claim.claim, claim.encoder) for claim in claims]
    holes += [(why, f"{row} of {results.label(name)}") for why, row, name in rows if why != absent.get(name)]
    causes: dict[str, list[str]] = {}
    for reason, where in holes:
        if not any(reason.rstrip(".") in told for told in (results.gate.reasons if results.gate else [])):
            causes.setdefault(reason, []).append(where)
    return [f"Not run: {listed(dict.fromkeys(names), 4)}. {reason}" for reason, names in causes.items()]


def notes(results: Results) -> list[str]:
    """All that stands under the matrix. A note that holds for several cells or encoders stands once."""
    about: dict[str, list[str]] = {}
    for result in results.results:
        for note in result.notes:
            about.setdefault(note, []).append(f"{result.probe} of {results.label(result.encoder)}")
    for name, info in results.encoders.items():
        for note in info.notes:
            about.setdefault(note, []).append(results.label(name))
    lines = [STAND_IN] if any(info.stand_in for info in results.encoders.values()) else []
    lines += twins.caution_lines(results) + twins.lines(results)
    lines += _not_run_lines(results) + results.run.notes + margin_lines(results)
    return lines + [f"{listed(places, 3)}: {note}" for note, places in about.items()]
