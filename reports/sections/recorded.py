"""The run's scores beside those of public encoders, which come with the package. They count toward no verdict."""

from __future__ import annotations

from statistics import fmean

from latent_probes.errors import listed
from latent_probes.numerics.intervals import wilson
from latent_probes.reports import recorded_file
from latent_probes.reports.recorded_file import Answers, RecordedEncoder
from latent_probes.reports.section import Block, Details, Items, Output, Priority, Section, Styled, Table, TableCell
from latent_probes.reports.sections.encoders import only_encoder
from latent_probes.reports.selection import without_controls, without_errors
from latent_probes.results.formatting import span
from latent_probes.results.results import Results
from latent_probes.results.schema import ProbeResult


def section(results: Results) -> Section | None:
    candidates = _of_recorded_probes(results)
    if not candidates:
        return None
    comparable, notes = _comparable(results, candidates)
    others = _other_encoders(results, comparable)
    comparable = [result for result in comparable if any(result.probe in other.probes for other in others.values())]

    blocks: list[Block] = [Items(notes, quiet=True)]
    if comparable:
        sources = [_source(name, other) for name, other in others.items()]
        blocks += [_table(results, comparable, others), Details([Items(sources)], title="What was recorded")]
    sentences = []
    if only_encoder(results) and not results.sweeps:
        own = [result for result in comparable if result.encoder == only_encoder(results)]
        sentences = _score_range(own, others) + (notes or _shared_failures(own, others))
    opening = {Priority.FINDINGS + 3: sentences}
    return Section("recorded", "Recorded encoders", 140, blocks, opening=opening, shown_in=Output.PAGE)


def _of_recorded_probes(results: Results) -> list[ProbeResult]:
    """The run's results on recorded probes. Steps and blocks are left out, and so are controls beside a real model."""
    names = [name for name, info in results.encoders.items() if info.sweep is None and info.block is None]
    names = without_controls(results, names) or names
    built_in = [result for result in without_errors(results) if result.built_in and result.encoder in names]
    return [result for result in built_in if result.probe in recorded_file.shipped().digests]


def _comparable(results: Results, candidates: list[ProbeResult]) -> tuple[list[ProbeResult], list[str]]:
    """The results whose probe has not changed since the recording, and a note on the rest.

    Another seed draws other trials of the same kind, so the scores compare, but the drawings cannot be checked.
    """
    recording = recorded_file.shipped()
    if results.run.sampler != recording.sampler:
        return [], [
            "The recorded encoders are not shown: they were recorded by a release that asks or scores differently."
        ]
    changed = set()
    for result in candidates if results.run.seed == recording.seed else []:
        if any(t.digest not in recording.digests[result.probe] for t in result.trials if t.index < recording.trials):
            changed.add(result.probe)
    if not changed:
        return candidates, []
    note = (
        f"The recorded encoders are not shown for {listed(sorted(changed), 3)}: this run's drawings differ from "
        "theirs. The probe, or the way Pillow draws it, has changed."
    )
    return [result for result in candidates if result.probe not in changed], [note]


def _other_encoders(results: Results, shown: list[ProbeResult]) -> dict[str, RecordedEncoder]:
    """The recorded encoders that have one of these probes, other than the models of the run itself."""
    infos = [results.encoders[result.encoder] for result in shown]
    in_run = {(info.fingerprint, info.readout) for info in infos}
    return {
        name: other
        for name, other in recorded_file.shipped().encoders.items()
        if (other.fingerprint, other.readout) not in in_run and any(result.probe in other.probes for result in shown)
    }


def _score_cell(score: float, interval: tuple[float, float], bold: bool = False) -> list[Styled]:
    return [Styled(f"{score:.2f}", bold=bold), Styled("", span(interval))]


def _recorded_cell(answers: Answers | None) -> TableCell:
    if answers is None:
        return "–"
    score = fmean(answers.rates)
    return _score_cell(score, wilson(score, len(answers.rates)))


def _table(results: Results, shown: list[ProbeResult], others: dict[str, RecordedEncoder]) -> Table:
    cells = {(r.probe, r.encoder): _score_cell(r.score, r.interval, bold=True) for r in shown}
    names = [name for name in results.encoders if any(result.encoder == name for result in shown)]
    rows: list[list[TableCell]] = []
    for probe, question in sorted({result.probe: result.question for result in shown}.items()):
        own = [cells.get((probe, name)) for name in names]
        rows.append([question, *own, *(_recorded_cell(other.probes.get(probe)) for other in others.values())])
    headings = ["On drawings", *map(results.label, names), *(f"{name} (recorded)" for name in others)]
    note = (
        "Under each score is its 95% interval. The recorded encoders were not run now: their scores are of "
        f"{recorded_file.shipped().trials} trials of the same probes, and count toward no verdict."
    )
    return Table(headings, rows, note=note)


def _source(name: str, other: RecordedEncoder) -> str:
    versions = ", ".join(f"{library} {version}" for library, version in other.versions.items())
    return f"{name}: {other.spec} at {other.revision[:7]}, with {versions}"


def _score_range(own: list[ProbeResult], others: dict[str, RecordedEncoder]) -> list[str]:
    """The lowest and the highest recorded score on the probe that the encoder does worst on."""
    if not own:
        return []
    weakest = min(own, key=lambda result: (result.score, result.probe))
    scores = {name: fmean(o.probes[weakest.probe].rates) for name, o in others.items() if weakest.probe in o.probes}
    lowest, highest = min(scores, key=scores.__getitem__), max(scores, key=scores.__getitem__)
    extent = f"{scores[highest]:.2f} ({highest})"
    if lowest != highest:
        extent = f"from {scores[lowest]:.2f} ({lowest}) to {extent}"
    aside = " where it does worst," if len(own) > 1 and weakest.verdict != "pass" else ""
    return [f"On {weakest.probe},{aside} public encoders score {extent}."]


def _shared_failures(own: list[ProbeResult], others: dict[str, RecordedEncoder]) -> list[str]:
    """Whether the probes that the encoder fails are ones that no recorded encoder passes either."""
    passed = {
        probe for other in others.values() for probe, answers in other.probes.items() if answers.verdict == "pass"
    }
    failed = {result.probe for result in own if result.verdict == "fail"}
    shared = failed - passed
    if not shared:
        return []
    if shared == failed:
        return ["No recorded encoder passes what it fails on drawings."]
    return [f"No recorded encoder passes {len(shared)} of the {len(failed)} probes that it fails on drawings."]
