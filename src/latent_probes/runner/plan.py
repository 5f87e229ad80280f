"""What a run is to do, checked once before any model is loaded."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Literal

from pydantic import BaseModel

from latent_probes.errors import ProbeError, listed
from latent_probes.gate.demands import includes
from latent_probes.options.settings import Settings
from latent_probes.results.model import Job, Selection
from latent_probes.results.records import ClaimResult, Findings, Gap, GapStatus, ProbeResult

LOST = "No probe of that id is in this run. Restore its test or its data, or drop it with accept --replace."


class Task(BaseModel):
    """One place in the results to fill."""

    kind: Literal["probe", "search", "claim", "extension"]
    id: str
    encoder: str
    #: A claim's row, as it stands if the claim is not checked.
    unchecked: ClaimResult | None = None

    def is_done(self, found: Findings) -> bool:
        if self.kind == "probe":
            return found.get(self.id, self.encoder) is not None
        return bool(found.searches if self.kind == "search" else found.claims + found.extensions)

    def leave_undone(self, found: Findings, status: GapStatus, reason: str) -> None:
        if self.unchecked is None:
            search = self.kind == "search"
            found.gaps.append(Gap(probe=self.id, encoder=self.encoder, status=status, reason=reason, search=search))
        else:
            row = self.unchecked.model_copy(update={"reason": reason, "error": status == "error"})
            (found.claims if self.kind == "claim" else found.extensions).append(row)


class Plan(BaseModel):
    tasks: list[Task]
    job: Job
    notes: list[str]


def lost_probes(settings: Settings, known: Collection[str], selection: Selection) -> list[tuple[ProbeResult, str]]:
    """The baseline's probes that the selection includes and that no longer exist, each with a column."""
    if (baseline := settings.baseline) is None:
        return []
    return [
        (old, column.name)
        for column in settings.columns
        for old in baseline.results
        if old.probe not in known
        and old.encoder == settings.counterpart(column.name)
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
    """`known` holds every probe that could have been selected, and `elsewhere` tells of one that was not looked at."""
    policy, baseline = settings.policy, settings.baseline
    in_baseline = {result.probe for result in baseline.results} if baseline else set()
    known = {*known, *(name for name in policy.probes if name not in {*known, *in_baseline} and elsewhere(name))}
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
