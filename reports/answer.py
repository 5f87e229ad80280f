"""What every report opens on: the verdict, what to do, and the encoder or step to choose."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from latent_probes.errors import listed
from latent_probes.reports import (
    abilities,
    compression,
    depth,
    fix_advice,
    gate_advice,
    head_to_head,
    parity,
    photos,
    recorded,
    reindex_advice,
    twins,
)
from latent_probes.results.model import Results
from latent_probes.results.phrases import NOTHING_MEASURED, lost_photos_line, more_trials, new_photos_line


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
        names = listed(map(results.label, dict.fromkeys(errors)), 3)
        sentences.append(f"{names} stopped with an error. The cause and the remedy are given below.")
    if short := [result for result in results.results if result.falls_short]:
        near = [more_trials(result) for result in short if result.score > (result.required or 0)]
        remedy = (
            f"Its score is above that rate, so run it {near[0]}."
            if len(near) == len(short)
            else "Use a checkpoint that meets it."
        )
        probes = listed(dict.fromkeys(results.spoken(result.probe) for result in short), 3)
        names = listed(dict.fromkeys(results.label(result.encoder) for result in short), 3)
        sentences.append(f"The required rate is not shown to be met on {probes}, by {names}. {remedy}")
    if absent := [gap.probe for gap in results.gaps if gap.required and gap.status != "error"]:
        sentences.append(f"There is no result for {listed(dict.fromkeys(absent), 3)}, which is required. Restore it.")
    unfit = [gap for gap in results.gaps if gap.status == "not-applicable"]
    if unfit and results.gate and NOTHING_MEASURED in results.gate.reasons:
        cell = f"{unfit[0].probe} does not apply to {results.label(unfit[0].encoder)}"
        sentences.append(f"{cell}: {unfit[0].reason.rstrip('.')}. Choose other probes, or another encoder.")
    if missing := results.run.encoders_missing:
        sentences.append(f"The results lack {listed(missing, 3)}. Run that job again, and merge its results too.")
    return sentences


def _claims(results: Results) -> list[str]:
    checked = [claim for claim in results.claims if claim.status != "not-run"]
    if not checked:
        return []
    held = sum(claim.status == "confirmed" for claim in checked)
    return [f"Of the study's claims, {held} of the {len(checked)} checked are confirmed."]


def _between(results: Results, rivals: list[str]) -> list[str]:
    """Who leads, and the abilities that set them apart. A lone probe's answer is first, unless it hides a lead."""
    ranked = {(result.probe, result.encoder) for result in results.ranked()}
    rows = [[r for r in row if (r.probe, r.encoder) in ranked] for row in abilities.rows(results, rivals)]
    rows, advice = [row for row in rows if row and row[0].ability], head_to_head.summary(results)
    apart = [row for row in rows if {"pass", "fail"} <= {result.verdict for result in row}]
    differ = results.ranking or results.probe_leads
    if results.run.against and not differ:  # a tie is what was hoped for, and leaves nothing to choose
        return [*advice[:1], *parity.lines(results)[:2]]
    if results.comparison:
        return advice
    if len({probe for probe, _ in ranked}) == 1 and rows:
        answer = abilities.who_can(results, rows[0])
        if apart:
            return [answer, *advice[:1]]
        return [*advice[:1], answer, *advice[1:]] if differ else [answer, *advice]
    return [*advice[:1], *(abilities.who_can(results, row) for row in apart[:2]), *advice[1:]]


def _findings(results: Results) -> list[str]:
    """Which encoder leads, or what the only one can do."""
    measured = [name for name in abilities.standalone(results) if any(r.encoder == name for r in results.results)]
    rivals = [name for name in measured if not results.encoders[name].control]
    if results.run.against and not results.passed:  # the gate has said which to keep
        return []
    if len(rivals) > 1:
        return _between(results, rivals)
    if results.comparison or not measured:
        return []
    if not rivals and len(measured) > 1:
        return [f"{listed(map(results.label, measured), 3)} are controls, so none is ranked or advised."]
    only = (rivals or measured)[0]
    if not (rows := abilities.rows(results, [only])):  # the user's photos have sentences of their own
        return []
    if len(rows) == 1:
        return [abilities.who_can(results, rows[0]), *recorded.opening(results)]
    return [abilities.tally(results, only), *abilities.abilities(results, only, most=3), *recorded.opening(results)]


def _with_its_cause(verdict: str, results: Results) -> str:
    """Where the bare verdict would mislead: the photos were not the baseline's, or the figures went both ways."""
    lost = gate_advice.lost_photos(results, compared=False)
    cause = lost_photos_line(lost) if lost else gate_advice.fall_and_rise(results)
    return f"{verdict[:-1]}: {cause}." if cause else verdict


def opening(results: Results) -> Summary:
    said = verdict(results)
    sentences = [line for sweep in results.sweeps for line in gate_advice.sweep_answer(results, sweep)]
    if said and not any(sweep.goal for sweep in results.sweeps):
        sentences.insert(0, said)
    elif said:  # the step to ship leads
        shipped = [] if results.passed else [sweep.recommended for sweep in results.sweeps if sweep.recommended]
        exception = f", though {listed(map(results.label, shipped), 3)} does not" if shipped else ""
        sentences.append(f"{said[:-1]} for the run as a whole{exception}.")
    sentences += parity.opening(results)
    sentences += _trouble(results) + fix_advice.flattered(results) + gate_advice.gate_answer(results)
    if lost := gate_advice.lost_photos(results, compared=True):
        sentences.append(f"{lost_photos_line(lost)}. Both sides were compared on the rest.")
    if len({result.encoder for result in results.ranked()}) > 1:  # the leader comes first, and else the user's figures
        sentences += _findings(results) + twins.opening(results) + photos.opening(results)
    else:
        sentences += photos.opening(results) + _findings(results) + twins.opening(results)
    sentences += [f"The gate ran on the baseline's photos; {new_photos_line(count)}." for count in results.new_photos()]
    sentences += reindex_advice.opening(results) + depth.opening(results)
    sentences += compression.opening(results)
    if not results.comparison:
        sentences += _claims(results)
    controls = [info.control for info in results.encoders.values() if not info.compressed]
    if said is None and results.results and controls == [False] and not results.run.saves_baseline:
        sentences.append("To gate later checkpoints against this one, add --probe-save-baseline probe-baseline.json.")
    headline, *rest = sentences or ["No probe was scored."]
    if headline != said:
        return Summary(headline, rest, "plain")
    return Summary(_with_its_cause(headline, results), rest, "good" if results.passed else "bad")
