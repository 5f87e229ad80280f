"""The evaluations of one training run, judged as a sweep, and which of its steps have a checkpoint on disk."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from latent_probes.gate.compare import compare
from latent_probes.gate.judge import judge
from latent_probes.gate.policy import Policy
from latent_probes.results.anchors import vectors_differ
from latent_probes.results.merge import absorb, difference_of
from latent_probes.results.results import Job, Results
from latent_probes.results.schema import EncoderInfo, PartialResults

SWEEP = "training"


def step_name(step: int) -> str:
    return f"step-{step}"


def _step_results(results: Results, name: str) -> PartialResults:
    """One step's measurements, without the comparisons and verdict that were derived from them."""
    rows = {
        kind: [row for row in getattr(results, kind) if row.encoder == name]
        for kind in ("results", "curves", "gaps", "searches", "scan", "scans")
    }
    shared = {key: getattr(results, key) for key in ("pictures", "photo_sets", "data_notes")}
    info = results.encoders[name].model_copy(update={"sweep": SWEEP})
    return PartialResults.model_validate({"encoders": {name: info}} | rows | shared)


@dataclass
class TrainingHistory:
    #: The first evaluation, which the others are gated against unless there is a `baseline`.
    first: Results
    baseline: Results | None
    policy: Policy
    steps: dict[int, PartialResults] = field(default_factory=dict)

    @classmethod
    def resumed(cls, saved: Results, step: int, baseline: Results | None, policy: Policy) -> TrainingHistory | None:
        """The saved history up to `step`, or None if there is none. Later steps are about to be trained again."""
        names = [name.removeprefix("step-") for name, info in saved.encoders.items() if info.sweep == SWEEP]
        numbers = [int(name) for name in names if name.isdecimal()]
        steps = {number: _step_results(saved, step_name(number)) for number in sorted(numbers) if number <= step}
        if not steps:
            return None
        first = Results.model_validate(dict(steps[min(steps)]) | {"complete": True, "run": saved.run})
        return cls(first, baseline, policy, steps)

    @property
    def reference(self) -> Results:
        return self.baseline or self.first

    def add(self, step: int, results: Results) -> None:
        self.steps[step] = _step_results(results, step_name(step))

    def add_scan(self, name: str, scan: PartialResults) -> None:
        """Add a scan to the step called `name`, unless that could not be measured."""
        for step in self.steps.values():
            if step.results and name in step.encoders:
                absorb(step, scan)

    def add_error(self, step: int, reason: str) -> None:
        """Record a step that could not be measured. It shows as an error, and is never recommended."""
        spec = next(iter(self.first.encoders.values())).spec
        info = EncoderInfo(spec=spec, status="error", reason=reason, sweep=SWEEP)
        self.steps[step] = PartialResults(encoders={step_name(step): info})

    def has_measured(self, step: int) -> bool:
        return step in self.steps and bool(self.steps[step].results)

    def has_other_vectors(self, step: int, results: Results) -> bool:
        """Whether the anchors show that these results come from another model than the history's at that step."""
        name = step_name(step)
        return self.has_measured(step) and vectors_differ(self.steps[step].encoders[name], results.encoders[name])

    def matches(self, step: int, results: Results) -> bool:
        """Whether these results come from the same weights as the history's own at that step."""
        if not self.has_measured(step) or self.has_other_vectors(step, results):
            return False
        return not difference_of(self.steps[step], results, step_name(step))

    def judged(self, checkpoints: dict[str, str] | None = None) -> Results:
        """All the steps as one sweep, with its verdict. `checkpoints` has the path of each step that is on disk."""
        total, job = PartialResults(), self.first.jobs[0]
        for step in sorted(self.steps):
            absorb(total, self.steps[step])
        probes = next(iter(job.cells.values()))
        cells = {name: probes if info.status == "ok" else [] for name, info in total.encoders.items()}
        jobs = [Job(cells=cells, known=job.known, selection=job.selection)]
        run = self.first.run.model_copy(update={"jobs": jobs, "checkpoints": checkpoints})
        return judge(Results.model_validate(dict(total) | {"complete": True, "run": run}), self.baseline, self.policy)

    def has_regressed(self, step: int, judged: Results) -> bool:
        """Whether the step has regressed, at a significance level that is corrected for testing at every evaluation.

        The k-th test gets 1/(k(k+1)) of the false-alarm rate. These shares sum to at most 1, however long the run.
        """
        source = self.baseline or judged
        compared = [c for c in judged.comparison if c.encoder == step_name(step) and c.trials]
        look = len({c.encoder for c in judged.comparison})
        pairs = [(source.get(c.probe, c.against), judged.get(c.probe, c.encoder)) for c in compared]
        retested = [compare(old, new, self.policy, looks=look * (look + 1)) for old, new in pairs if old and new]
        return any(comparison.fails and comparison.change == "regressed" for comparison in retested)


def _exists(path: str) -> bool:
    if "://" not in path:
        return Path(path).exists()
    from fsspec.core import url_to_fs  # type: ignore[import-untyped]

    filesystem, inner = url_to_fs(path)  # Lightning saves to URLs such as s3:// through fsspec
    return bool(filesystem.exists(inner))


def checkpoint_path(path: str | os.PathLike[str]) -> str:
    """The path to store: relative if it lies under the working folder, so that it holds in a copy of the project."""
    text = os.fspath(path)
    return os.path.relpath(text) if "://" not in text and Path(text).absolute().is_relative_to(Path.cwd()) else text


def checkpoints_on_disk(written: Mapping[str, int]) -> dict[str, str]:
    """Each step's earliest path that still exists. `written` has the step that was last saved to each path."""
    return {step_name(step): path for path, step in reversed(list(written.items())) if _exists(path)}
