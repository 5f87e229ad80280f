"""What every report opens on: the verdict, what to do, and the encoder or step to choose."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from latent_probes.errors import listed
from latent_probes.reports import abilities, depth, gate_advice, head_to_head, photos
from latent_probes.results.model import Results


@dataclass(frozen=True)
class Summary:
    headline: str
    sentences: list[str]
    tone: Literal["good", "bad", "plain"]


def verdict(results: Results) -> str | None:
    """None for a run that had nothing to pass and in which nothing broke."""
    if results.gate is None or (results.gate.passed and not results.gate.gated):
        return None
    return f"The {'gate' if results.gate.gated else 'run'} {'passes' if results.gate.passed else 'fails'}."


def _trouble(results: Results) -> list[str]:
    """What failed, other than a comparison."""
    sentences = []
    if not results.complete:
        sentences.append(
            "INCOMPLETE: the run stopped early, so these results cannot serve as a baseline. Run it again."
        )
    errors = [gap.encoder for gap in results.gaps if gap.status == "error"]
    errors += [name for name, info in results.encoders.items() if info.status == "error"]
    if errors:
        sentences.append(f"{listed(map(results.label, dict.fromkeys(errors)), 3)} met an error. Mend it and run again.")
    short = [result.probe for result in results.results if result.falls_short]
    if short:
        sentences.append(
            f"The required rate is not shown to be met on {listed(dict.fromkeys(short), 3)}. Use a checkpoint that "
            "meets it, or, if its score is above that rate, run more trials."
        )
    if absent := [gap.probe for gap in results.gaps if gap.required and gap.status != "error"]:
        sentences.append(f"There is no result for {listed(dict.fromkeys(absent), 3)}, which is required. Restore it.")
    if missing := results.run.encoders_missing:
        sentences.append(f"The results lack {listed(missing, 3)}. Run that job again, and merge its results too.")
    return sentences


def _claims(results: Results) -> list[str]:
    checked = [claim for claim in results.claims if claim.status != "not-run"]
    if not checked:
        return []
    held = sum(claim.status == "confirmed" for claim in checked)
    return [f"Of the study's claims, {held} of the {len(checked)} checked are confirmed."]


def _findings(results: Results) -> list[str]:
    """Which encoder leads, or what the only one can do."""
    measured = [name for name in abilities.standalone(results) if any(r.encoder == name for r in results.results)]
    if len(measured) > 1:
        return head_to_head.summary(results)
    if measured and not results.comparison:
        return [abilities.tally(results, measured[0]), *abilities.abilities(results, measured[0], most=3)]
    return []


def opening(results: Results) -> Summary:
    said = verdict(results)
    sentences = [line for sweep in results.sweeps for line in gate_advice.sweep_answer(results, sweep)]
    if said and not any(sweep.goal for sweep in results.sweeps):
        sentences.insert(0, said)
    elif said:  # the step to ship leads
        sentences.append(f"{said[:-1]} for the run as a whole.")
    sentences += _trouble(results) + gate_advice.gate_answer(results) + _findings(results)
    sentences += photos.opening(results) + depth.opening(results)
    if not results.comparison:
        sentences += _claims(results)
    if said is None and results.results and len(results.encoders) == 1:
        sentences.append("To gate later checkpoints against this one, keep these results with latent-probes accept.")
    headline, *rest = sentences or ["No probe was scored."]
    if headline != said:
        return Summary(headline, rest, "plain")
    return Summary(headline, rest, "good" if results.passed else "bad")
