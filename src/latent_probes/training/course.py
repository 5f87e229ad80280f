"""The evaluations of one training run, as a sweep."""

from __future__ import annotations

from dataclasses import dataclass, field

from latent_probes.gate.compare import compare
from latent_probes.gate.judge import judge
from latent_probes.gate.policy import Policy
from latent_probes.results.anchors import vectors_differ
from latent_probes.results.merge import absorb, difference_of
from latent_probes.results.model import Job, Results
from latent_probes.results.records import EncoderInfo, Findings

SWEEP = "training"


def step_name(step: int) -> str:
    return f"step-{step}"


def _column(results: Results, name: str) -> Findings:
    """What was measured of one step, without what was made of it."""
    rows = {
        kind: [row for row in getattr(results, kind) if row.encoder == name] for kind in ("results", "gaps", "searches")
    }
    shared = {key: getattr(results, key) for key in ("pictures", "photo_sets", "data_notes")}
    info = results.encoders[name].model_copy(update={"sweep": SWEEP})
    return Findings.model_validate({"encoders": {name: info}} | rows | shared)


@dataclass
class Course:
    #: The first evaluation, which the others are gated against unless there is a `baseline`.
    first: Results
    baseline: Results | None
    policy: Policy
    steps: dict[int, Findings] = field(default_factory=dict)

    @classmethod
    def resumed(cls, saved: Results, step: int, baseline: Results | None, policy: Policy) -> Course | None:
        """The saved steps up to this one. Later ones were of weights that are now to be trained again."""
        names = [name.removeprefix("step-") for name, info in saved.encoders.items() if info.sweep == SWEEP]
        numbers = [int(name) for name in names if name.isdecimal()]
        steps = {number: _column(saved, step_name(number)) for number in sorted(numbers) if number <= step}
        if not steps:
            return None
        first = Results.model_validate(dict(steps[min(steps)]) | {"complete": True, "run": saved.run})
        return cls(first, baseline, policy, steps)

    @property
    def reference(self) -> Results:
        return self.baseline or self.first

    def add(self, step: int, results: Results) -> None:
        self.steps[step] = _column(results, step_name(step))

    def add_fault(self, step: int, reason: str) -> None:
        """The step then shows as an error, and cannot be the one to ship."""
        spec = next(iter(self.first.encoders.values())).spec
        info = EncoderInfo(spec=spec, status="error", reason=reason, sweep=SWEEP)
        self.steps[step] = Findings(encoders={step_name(step): info})

    def has_measured(self, step: int) -> bool:
        return step in self.steps and bool(self.steps[step].results)

    def led_to(self, step: int, results: Results) -> bool:
        """Whether the weights that gave these results are the ones that it measured at that step."""
        if not self.has_measured(step):
            return False
        name, own = step_name(step), self.steps[step]
        return not (difference_of(own, results, name) or vectors_differ(own.encoders[name], results.encoders[name]))

    def judged(self, checkpoints: dict[str, str] | None = None) -> Results:
        """`checkpoints` has the path of each step that is on disk."""
        total, job = Findings(), self.first.jobs[0]
        for step in sorted(self.steps):
            absorb(total, self.steps[step])
        probes = next(iter(job.cells.values()))
        cells = {name: probes if info.status == "ok" else [] for name, info in total.encoders.items()}
        jobs = [Job(cells=cells, known=job.known, selection=job.selection)]
        run = self.first.run.model_copy(update={"jobs": jobs, "checkpoints": checkpoints})
        return judge(Results.model_validate(dict(total) | {"complete": True, "run": run}), self.baseline, self.policy)

    def has_regressed(self, step: int, judged: Results) -> bool:
        """Look k takes 1/(k(k+1)) of the chance of a false alarm. These add up to 1, however many looks there are."""
        source = self.baseline or judged
        compared = [c for c in judged.comparison if c.encoder == step_name(step) and c.trials]
        look = len({c.encoder for c in judged.comparison})
        pairs = [(source.get(c.probe, c.against), judged.get(c.probe, c.encoder)) for c in compared]
        again = [compare(old, new, self.policy, looks=look * (look + 1)) for old, new in pairs if old and new]
        return any(comparison.fails and comparison.change == "regressed" for comparison in again)
