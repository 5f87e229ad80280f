"""What the plugin knows about a run and about each of its tests."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel

from latent_probes.errors import ProbeError, UnavailableError
from latent_probes.probing.catalogue import BUILT_IN, Probe
from latent_probes.probing.claims import CLAIMS
from latent_probes.probing.experiments import Photos
from latent_probes.probing.run import Run
from latent_probes.results.model import Findings, Gap, GapStatus
from latent_probes.stimuli import cifar


class Slot(BaseModel):
    """The place in the results that a test is to fill."""

    kind: Literal["probe", "search", "claim", "extension"]
    id: str
    encoder: str

    def filled(self, found: Findings) -> bool:
        rows = {"probe": found.results, "search": found.searches, "claim": found.claims, "extension": found.extensions}
        return bool(rows[self.kind])

    def leave_empty(self, found: Findings, status: GapStatus, reason: str) -> None:
        if self.kind in ("probe", "search"):
            search = self.kind == "search"
            found.gaps.append(Gap(probe=self.id, encoder=self.encoder, status=status, reason=reason, search=search))
        else:
            result = CLAIMS[self.id].result(self.encoder, "not-run", reason=reason, error=status == "error")
            (found.claims if self.kind == "claim" else found.extensions).append(result)


class Plan(BaseModel):
    """What was collected: each selected test's slot by node id, and the probes that were left out."""

    slots: dict[str, Slot] = {}
    deselected: list[str] = []

    @property
    def probe_tests(self) -> int:
        return sum(slot.kind == "probe" for slot in self.slots.values())


class Message(BaseModel):
    """What a test report carries to the controller. A worker's first one also holds the plan."""

    found: Findings | None = None
    plan: Plan | None = None
    notes: list[str] = []


@dataclass
class Task:
    """One test of ours."""

    encoder: str | None
    slot: Slot | None
    found: Findings = field(default_factory=Findings)
    #: Why it gave no result.
    gap: tuple[GapStatus, str] | None = None


TASK = pytest.StashKey[Task]()


class Session:
    """Either `run` is there, or `fault` says what is wrong with the settings."""

    run: Run

    def __init__(self, config: pytest.Config) -> None:
        self.config, self.plan = config, Plan()
        self.fault: str | None = None
        self._photos: Photos | ProbeError | None = None

    @property
    def probes(self) -> dict[str, Probe]:
        return BUILT_IN | {probe.id: probe for probe in self.run.own_data}

    def study_photos(self) -> Photos:
        if self._photos is None:
            try:
                self._photos = cifar.study_photos(self.run.settings.cifar or self._download_photos())
            except ProbeError as error:
                self._photos = error
        if isinstance(self._photos, ProbeError):
            raise self._photos.with_traceback(None)
        return self._photos

    def _download_photos(self) -> Path:
        from latent_probes.encoders.hub import MissingFileError

        def choose(names: list[str]) -> list[str]:
            if cifar.PARQUET not in names:
                raise MissingFileError(f"{cifar.REPOSITORY} has no {cifar.PARQUET}.")
            return [cifar.PARQUET]

        try:
            return self.run.lineup.hub.snapshot(cifar.REPOSITORY, choose, kind="dataset", frozen=True).files[0]
        except (UnavailableError, MissingFileError) as error:
            cause = str(error).partition(". Check")[0].rstrip(".")
            raise UnavailableError(
                f"It needs the CIFAR-10 photos, and {cause}. Give a copy with --probe-cifar."
            ) from error
