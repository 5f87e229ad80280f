"""What the plugin knows about a run and about each of its tests."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import pytest
from pydantic import BaseModel

from latent_probes.probe import Claim, Probe
from latent_probes.results.records import Findings, GapStatus
from latent_probes.runner.catalogue import Catalogue
from latent_probes.runner.plan import Plan, Task
from latent_probes.runner.runner import Runner
from latent_probes.runner.study_photos import StudyPhotos


class Schedule(BaseModel):
    """The plan, and the node id of the test that does each of its tasks."""

    plan: Plan
    tests: list[str]


class Message(BaseModel):
    """What a test report carries to the controller."""

    found: Findings | None = None
    schedule: Schedule | None = None
    notes: list[str] = []


@dataclass
class ProbeTest:
    """One test of ours."""

    encoder: str | None
    task: Task | None = None
    #: What its marker names, where that is known before it runs.
    probe: Probe | None = None
    claim: Claim | None = None
    #: The fixture that gives it its encoder.
    fixture: str | None = None
    built_in: bool = False
    found: Findings = field(default_factory=Findings)
    #: Why it gave no result.
    gap: tuple[GapStatus, str] | None = None
    #: Why it failed. Running it again does not take that back.
    failure: str | None = None


PROBE_TEST = pytest.StashKey[ProbeTest]()


class ProbeSession:
    """Either `run` is there, or `fault` says what is wrong with the settings."""

    run: Runner

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.fault: str | None = None
        self.schedule: Schedule | None = None
        #: The test files that could not be imported, and show no sign of a probe.
        self.uncollected: list[str] = []

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.run.settings, " ".join([self.config.option.keyword, *self.config.args]))

    @cached_property
    def study_photos(self) -> StudyPhotos:
        return StudyPhotos(self.run.settings.cifar, self.run.lineup.hub)
