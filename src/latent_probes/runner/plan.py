"""What a run is to do, checked once before any model is loaded."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from latent_probes.errors import ProbeError, listed
from latent_probes.gate.references import Reference
from latent_probes.gate.selection import includes
from latent_probes.options.settings import Settings
from latent_probes.results.outputs import InputFiles
from latent_probes.results.results import Job, Selection
from latent_probes.results.schema import ClaimResult, GapStatus, MissingResult, PartialResults, ProbeResult

LOST = "No probe of that id is in this run. Restore its test or its data, or drop it with accept --replace."


class Task(BaseModel):
    """One row of the results that the run must produce."""

    kind: Literal["probe", "search", "claim", "extension"]
    id: str
    encoder: str
    #: For a claim, the row to record if it is not checked.
    unchecked: ClaimResult | None = None

    def is_done(self, partial: PartialResults) -> bool:
        if self.kind == "probe":
            return partial.get(self.id, self.encoder) is not None
        return bool(partial.searches if self.kind == "search" else partial.claims + partial.extensions)

    def record_missing(
        self, partial: PartialResults, status: GapStatus, reason: str, lacks_output: bool = False
    ) -> None:
        if self.unchecked is None:
            search = self.kind == "search"
            gap = MissingResult(probe=self.id, encoder=self.encoder, status=status, reason=reason, search=search)
            partial.gaps.append(gap.model_copy(update={"lacks_output": lacks_output}))
        else:
            row = self.unchecked.model_copy(update={"reason": reason, "error": status == "error"})
            (partial.claims if self.kind == "claim" else partial.extensions).append(row)


class Plan(BaseModel):
    tasks: list[Task]
    job: Job
    notes: list[str]


def lost_probes(settings: Settings, known: Collection[str], selection: Selection) -> list[tuple[ProbeResult, str]]:
    """The baseline's results that are selected but whose probe no longer exists, each with the column it gates."""
    if (baseline := settings.baseline) is None:
        return []
    references = settings.references()
    return [
        (old, column.name)
        for column in settings.columns
        for old in baseline.results
        if old.probe not in known
        and references.get(column.name) == Reference(old.encoder, in_baseline=True)
        and includes(selection, old.probe, column.name, old.markers, old.test)
    ]


def checked_plan(
    settings: Settings,
    tasks: list[Task],
    known: Collection[str],
    selection: Selection,
    notes: Iterable[str] = (),
    elsewhere: Callable[[str], bool] = lambda name: False,
) -> Plan:
    """Refuse a selection that leaves out what the settings require, or that would gate nothing.

    `known` holds every probe that could have been selected. `elsewhere` tells whether an id may belong to a test that
    pytest did not collect.
    """
    policy, baseline = settings.policy, settings.baseline
    in_baseline = {result.probe for result in baseline.results} if baseline else set()
    unknown = set(policy.probes).difference(known, in_baseline)
    known = {*known, *filter(elsewhere, unknown)}
    policy.require_known(known | in_baseline)
    cells: dict[str, list[str]] = {task.encoder: [] for task in tasks}
    for task in tasks:
        if task.kind == "probe":
            cells[task.encoder].append(task.id)
    chosen = {probe for probes in cells.values() for probe in probes}
    if left_out := [name for name in policy.insisted if name not in chosen]:
        raise ProbeError(f"{listed(left_out)} is required, but not selected. Widen -m or -k, or drop the requirement.")
    if "goal" in settings.flagged and policy.goal not in chosen:
        raise ProbeError(f"{policy.goal} is the goal, but is not selected. Widen -m or -k, or choose another goal.")
    if "baseline" in settings.flagged and not chosen & in_baseline:
        raise ProbeError("No selected probe is in the baseline, so nothing would be gated. Select one that is.")
    in_order = {column.name: sorted(cells[column.name]) for column in settings.columns if column.name in cells}
    return Plan(tasks=tasks, job=Job(cells=in_order, known=sorted(known), selection=selection), notes=list(notes))


def input_files(settings: Settings) -> InputFiles:
    """The files that the run reads, which none of its outputs may replace."""
    data = [settings.photos, settings.cifar]
    data += [Path(piece) for path in settings.pairs.values() for piece in [str(path), *str(path).split(",")]]
    files = {path: "the run's data" for path in data if isinstance(path, Path)}
    files |= {file: f"part of the model {column.name}" for column in settings.columns for file in column.files()}
    if settings.baseline_file:
        files[settings.baseline_file] = "the baseline"
    return files
