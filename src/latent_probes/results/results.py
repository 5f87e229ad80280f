"""The top level of `results.json`: the run, the verdict and the advice, around the rows that `schema.py` defines.

A baseline has the same format. Keys may be added within a schema version, with a default. Any other change needs a new
version and a step in `migrate.py`.
"""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, PrivateAttr

from latent_probes.common.limits import MAX_TRIALS
from latent_probes.errors import ProbeError, listed
from latent_probes.results.export import columns_of, flat_metrics, probe_rows
from latent_probes.results.notebook import matrix_html
from latent_probes.results.outputs import InputFiles
from latent_probes.results.schema import FigureChange, PartialResults, Record

if TYPE_CHECKING:
    import pandas

SCHEMA = 1


class Selection(Record):
    """How a job selected its probes, stored so that it can be applied to a probe that has gone. The default is all."""

    #: Exactly these probes.
    probes: list[str] | None = None
    #: pytest's -m and -k.
    markers: str = ""
    keywords: str = ""
    #: The paths or node ids that were given, and the patterns that were ignored or deselected, from pytest's rootdir.
    paths: list[str] = []
    ignored: list[str] = []
    #: Markers, such as `photos`, whose probes were not collected at all, as happens under plain pytest.
    without: list[str] = []


class Job(Record):
    """The plan of one run. Merged results have several."""

    #: Each encoder's planned probes.
    cells: dict[str, list[str]]
    #: The probes that it could have run. One of these that it did not plan was left out on purpose.
    known: list[str] = []
    selection: Selection = Field(default_factory=Selection)


class RunInfo(Record):
    """The settings and circumstances of a run."""

    versions: dict[str, str] = {}
    device: str = ""
    dtype: str = "float32"
    seed: int
    #: The number of trials. If `max_trials` is set, a probe starts with these and goes on until its verdict is clear.
    trials: int = Field(ge=1, le=MAX_TRIALS)
    max_trials: int | None = Field(default=None, le=MAX_TRIALS)
    photo_trials: int | None = Field(default=None, le=MAX_TRIALS)
    #: The number of images that a counterexample search may embed.
    search: int = 0
    #: The version of the sampler.
    sampler: int
    #: Such as "2026-12-30 02:15:09 UTC", and without the seconds before release 0.4. A baseline has none.
    started: str = ""
    commit: str | None = None
    branch: str | None = None
    #: The commits of merged jobs, if they ran on more than one. `commit` is then None.
    merged_commits: list[str] = []
    probe_tests: int = 0
    #: Probes that every job left out on purpose.
    deselected: list[str] = []
    jobs: list[Job] = []
    #: Whether `latent-probes report` merged it. It must then hold all that its baseline has, whatever its jobs chose.
    merged: bool = False
    #: The baseline's encoders that it did not run.
    encoders_left_out: list[str] | None = None
    #: Whether a baseline was applied.
    has_baseline: bool = False
    #: Whether the results were to be saved as a baseline.
    saves_baseline: bool = False
    #: The column of the run that the others were gated against.
    against: str | None = None
    #: The gate's settings, so that merged jobs can be judged again as one. None before release 0.3.
    policy: dict[str, Any] | None = None
    goal: str | None = None
    #: In training, the path of each step's checkpoint that is on disk. None where that is not known.
    checkpoints: dict[str, str] | None = None
    notes: list[str] = []

    def is_saved(self, step: str) -> bool:
        """Whether the step has a checkpoint on disk. True if that is not known."""
        return self.checkpoints is None or step in self.checkpoints


class GateVerdict(Record):
    """The run's one verdict."""

    passed: bool
    #: Why it fails, one cause to an entry.
    reasons: list[str] = []
    #: Whether a baseline, a sweep or a required rate applied. Otherwise `passed` says only that nothing broke.
    gated: bool = False
    #: What was left out on purpose, or compared only in part.
    notes: list[str] = []


class Gain(Record):
    """A significant difference in one figure."""

    #: "score", or the name of the figure that broke a tie in it. Release 0.2 also wrote "margin".
    by: str
    label: str = ""
    difference: float
    interval: tuple[float, float]


class RankedPair(Gain):
    """Two encoders that differ significantly on a probe."""

    probe: str
    better: str
    worse: str
    trials: int


class Sweep(Record):
    """The outcome of a series of checkpoints."""

    name: str
    steps: list[str]
    #: For each probe, the first step that regressed or shifted, if one did.
    first_regressed: dict[str, str | None]
    #: The steps that pass the gate.
    passing: list[str] = []
    goal: str | None = None
    #: The step to ship, if one passes and is significantly better on the goal than its reference.
    recommended: str | None = None
    gain: Gain | None = None
    #: Other such steps that are not significantly worse than it.
    tied: list[str] = []
    #: In training, the best step, if it cannot be shipped since it has no checkpoint.
    best_unsaved: str | None = None


class Reindexing(Record):
    """Whether an index of the vectors of `against` must be built again before the encoder searches it."""

    encoder: str
    against: str
    #: None where the run cannot tell.
    needed: bool | None
    reason: str
    #: Whether the answer comes from a search of the user's photos, and not just from the anchors.
    searched: bool = False


class CompressionEffect(Record):
    """A figure that compression moves by more than its tolerance."""

    probe: str
    change: FigureChange
    #: Whether it moved the unwanted way, which puts the compression outside the tolerances.
    outside: bool


class Compression(Record):
    """What a compressed column saves and costs against the whole vectors of the column `of`."""

    encoder: str
    of: str
    #: The size of one vector, compressed and whole.
    bytes: int
    whole_bytes: int
    shifts: list[CompressionEffect] = []
    #: Whether it stays within the tolerances. None where a probe could not be compared.
    within: bool | None = None
    #: Whether it is the smallest of its model's compressions that do.
    smallest: bool = False
    #: The largest fall in the search's recall@1 that the photos cannot rule out.
    possible_loss: float = 0.0


@dataclass(frozen=True)
class UnsavedState:
    """What is known of some results only in the process that made them."""

    #: The files that their run read, which saving them must not replace.
    inputs: InputFiles = field(default_factory=dict, compare=False)


class Results(PartialResults):
    """All that a run measured, with its verdict. `evaluate` and `read_results` return it."""

    schema_version: int = Field(default=SCHEMA, alias="schema")
    tool: str = "latent-probes"
    complete: bool
    run: RunInfo
    gate: GateVerdict | None = None
    ranking: list[RankedPair] = []
    #: The further pairs that differ on one probe taken alone, with no allowance for the number of probes.
    probe_leads: list[RankedPair] = []
    sweeps: list[Sweep] = []
    reindexing: list[Reindexing] = []
    compression: list[Compression] = []
    #: The baseline that was applied.
    baseline: Results | None = None
    _local: UnsavedState = PrivateAttr(default_factory=UnsavedState)

    @property
    def local(self) -> UnsavedState:
        return self._local

    @local.setter
    def local(self, local: UnsavedState) -> None:
        self._local = local

    @property
    def passed(self) -> bool:
        """The verdict that a run's exit status follows. `gate.reasons` says why it is false."""
        if self.gate is None:
            raise ProbeError("These results hold no verdict. Open them with latent_probes.read_results.")
        return self.gate.passed

    @property
    def jobs(self) -> list[Job]:
        """The run's jobs. A baseline stores none, and nor did release 0.1, so theirs is inferred from their rows."""
        if self.run.jobs:
            return self.run.jobs
        rows = [*self.results, *(gap for gap in self.gaps if not gap.search)]
        cells = {name: sorted({row.probe for row in rows if row.encoder == name}) for name in self.encoders}
        return [Job(cells=cells, known=self.run.deselected)]

    def to_frame(self) -> pandas.DataFrame:
        """One row for each probe and encoder, with those that did not run."""
        import pandas

        return pandas.DataFrame(probe_rows(self), columns=columns_of(self))

    def metrics(self, encoder: str | None = None) -> dict[str, float]:
        """Flat numbers for a log: each score as PROBE, and each other figure as PROBE/FIGURE.

        With several models, and for a model's blocks, the key starts with `NAME/`, unless `encoder` picks one.
        """
        if encoder is not None and encoder not in self.encoders:
            raise ProbeError(f"These results have no encoder {encoder!r}. Choose from {listed(self.encoders, 12)}.")
        return flat_metrics(self, encoder)

    def save(self, folder: str | os.PathLike[str] = "probe-report") -> Path:
        """Write the report, with `results.json`, as a run does. Returns the path of its page."""
        from latent_probes.reports.folder import write_report

        if not isinstance(folder, str | os.PathLike):
            raise ProbeError(f"Results are saved to a folder's path, not to {type(folder).__name__}.")
        path = Path(folder).expanduser()
        write_report(self, path)
        return path / "index.html"

    def _repr_html_(self) -> str:
        return matrix_html(self, self.gate.reasons if self.gate else [], bool(self.gate and self.gate.gated))
