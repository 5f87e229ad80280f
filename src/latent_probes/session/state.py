"""The plugin's state: one `ProbeSession` for the run, and a `ProbeTest` for each test that uses its fixtures."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import pytest
from pydantic import BaseModel

from latent_probes.probe import Claim, Probe
from latent_probes.results.schema import GapStatus, PartialResults
from latent_probes.runner.plan import Plan, Task
from latent_probes.runner.registry import ProbeRegistry
from latent_probes.runner.runner import Runner
from latent_probes.runner.study_photos import StudyPhotos


class Schedule(BaseModel):
    """The plan, and the node id of the test that does each of its tasks."""

    plan: Plan
    tests: list[str]


class Message(BaseModel):
    """What a test report carries to the `Reporter`, which under xdist is in another process."""

    recorded: PartialResults | None = None
    schedule: Schedule | None = None
    notes: list[str] = []


@dataclass
class ProbeTest:
    """What the plugin knows about a test that uses its fixtures."""

    encoder: str | None
    task: Task | None = None
    #: The value in its marker. A probe that is defined inside its test has none.
    probe: Probe | None = None
    claim: Claim | None = None
    #: The fixture that gives it its encoder.
    fixture: str | None = None
    built_in: bool = False
    #: What it has measured so far.
    recorded: PartialResults = field(default_factory=PartialResults)
    #: Why it gave no result.
    missing: tuple[GapStatus, str] | None = None
    #: Whether that is because its encoder gives no patches, tokens or text.
    lacks_output: bool = False
    #: Why it failed. A rerun fails with the same message, so that retrying cannot clear a gate.
    failure: str | None = None


PROBE_TEST = pytest.StashKey[ProbeTest]()


class ProbeSession:
    """The state of one pytest run. `runner` is set unless `settings_error` says why the settings are invalid."""

    runner: Runner

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.settings_error: str | None = None
        self.schedule: Schedule | None = None
        #: The test files that could not be imported, and show no sign of a probe.
        self.uncollected: list[str] = []

    @cached_property
    def registry(self) -> ProbeRegistry:
        return self.runner.registry(" ".join([self.config.option.keyword, *self.config.args]))

    @cached_property
    def study_photos(self) -> StudyPhotos:
        return StudyPhotos(self.runner.settings.cifar, self.runner.pool.hub)
