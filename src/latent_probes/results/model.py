"""The schema of `results.json`: a run, its verdict, and the rows of `records.py`. A baseline is the same, slimmed.

Keys may be added within a schema version, with a default. Anything else needs a new version and a migration.
"""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field, PrivateAttr

from latent_probes.common.limits import MOST_TRIALS
from latent_probes.errors import ProbeError, listed
from latent_probes.results.notebook import matrix_html
from latent_probes.results.outputs import InputFiles
from latent_probes.results.readings import Record
from latent_probes.results.records import Comparison, Drift, FigureChange, Findings, ProbeResult, SearchResult
from latent_probes.results.table import columns_of, flat_metrics, probe_rows

if TYPE_CHECKING:
    import pandas

__all__ = [
    "SCHEMA",
    "Comparison",
    "Drift",
    "Gain",
    "GateVerdict",
    "Job",
    "Lead",
    "ProbeResult",
    "Results",
    "RunInfo",
    "SearchResult",
    "Selection",
    "Sweep",
]

SCHEMA = 1


class Selection(Record):
    """What a job asked for, in terms that also apply to a probe that no longer exists. The default is everything."""

    #: Exactly these probes.
    probes: list[str] | None = None
    #: pytest's -m and -k.
    markers: str = ""
    keywords: str = ""
    #: Paths or node ids from pytest's root folder: those given, and the patterns of those ignored or deselected.
    paths: list[str] = []
    ignored: list[str] = []
    #: The markers of the probes on the user's files that were not collected, as under plain pytest.
    without: list[str] = []


class Job(Record):
    """What one run set out to do. Merged results have several."""

    #: Each encoder's planned probes.
    cells: dict[str, list[str]]
    #: The probes that it could have run. One of these that it did not plan was left out on purpose.
    known: list[str] = []
    selection: Selection = Field(default_factory=Selection)


class RunInfo(Record):
    versions: dict[str, str] = {}
    device: str = ""
    dtype: str = "float32"
    seed: int
    #: The number of trials; where `max_trials` is set, the number that each probe starts with.
    trials: int = Field(ge=1, le=MOST_TRIALS)
    max_trials: int | None = Field(default=None, le=MOST_TRIALS)
    photo_trials: int | None = Field(default=None, le=MOST_TRIALS)
    search: int = 0
    sampler: int
    started: str = ""
    probe_tests: int = 0
    #: Probes that every job left out on purpose.
    deselected: list[str] = []
    jobs: list[Job] = []
    #: The baseline's encoders that were left out on purpose. None, in a job without a baseline, means all others.
    encoders_left_out: list[str] | None = None
    #: The baseline's encoders that merged results should hold, and lack.
    encoders_missing: list[str] = []
    #: Whether a baseline was applied.
    has_baseline: bool = False
    #: Whether the results were to be saved as one.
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
        """As far as is known."""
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
    #: "score", or the name of the figure that broke a tie in it. Release 0.2 also wrote "margin".
    by: str
    label: str = ""
    difference: float
    interval: tuple[float, float]


class Lead(Gain):
    """Two encoders that are shown to differ on a probe."""

    probe: str
    better: str
    worse: str
    trials: int


class Sweep(Record):
    name: str
    steps: list[str]
    #: For each probe, the first step that regressed or shifted, if one did.
    first_regressed: dict[str, str | None]
    #: The steps that pass the gate.
    passing: list[str] = []
    goal: str | None = None
    #: The step to ship, if one is shown to be better on the goal than what it was compared with.
    recommended: str | None = None
    gain: Gain | None = None
    #: Other steps that would do, and cannot be told apart from it.
    tied: list[str] = []
    #: In training, the best step, if it cannot be shipped since it has no checkpoint.
    best_unsaved: str | None = None


class Reindexing(Record):
    """Whether an index that `against` made must be built again for the encoder."""

    encoder: str
    against: str
    #: None where the run cannot tell.
    needed: bool | None
    reason: str
    #: Whether the user's photos were searched to tell.
    searched: bool = False


class Shift(Record):
    """A figure that compression moves by more than its tolerance."""

    probe: str
    change: FigureChange
    #: Whether that is the unwanted way.
    outside: bool


class Compression(Record):
    """What a compressed column saves and costs against the whole vectors of the column `of`."""

    encoder: str
    of: str
    #: For one vector.
    bytes: int
    whole_bytes: int
    shifts: list[Shift] = []
    #: Whether it stays within the tolerances. None where a probe could not be compared.
    within: bool | None = None
    smallest: bool = False
    #: The largest fall in the search's recall@1 that the photos cannot rule out.
    possible_loss: float = 0.0


@dataclass(frozen=True)
class Local:
    """What this process knows of some results, and never stores."""

    #: The files that their run read, which saving them must not replace.
    inputs: InputFiles = field(default_factory=dict, compare=False)


class Results(Findings):
    """All that a run measured, with its verdict. `evaluate` and `read_results` return it."""

    schema_version: int = Field(default=SCHEMA, alias="schema")
    tool: str = "latent-probes"
    complete: bool
    run: RunInfo
    gate: GateVerdict | None = None
    ranking: list[Lead] = []
    #: The further pairs that differ on one probe taken alone, with no allowance for the number of probes.
    probe_leads: list[Lead] = []
    sweeps: list[Sweep] = []
    reindexing: list[Reindexing] = []
    compression: list[Compression] = []
    #: The baseline that was applied.
    baseline: Results | None = None
    _local: Local = PrivateAttr(default_factory=Local)

    @property
    def local(self) -> Local:
        return self._local

    @local.setter
    def local(self, local: Local) -> None:
        self._local = local

    @property
    def passed(self) -> bool:
        """The verdict that a run's exit status follows. `gate.reasons` says why it is false."""
        if self.gate is None:
            raise ProbeError("These results hold no verdict. Open them with latent_probes.read_results.")
        return self.gate.passed

    @property
    def jobs(self) -> list[Job]:
        """A file of the first release lists no jobs, so its one job is read off its rows."""
        rows = [*self.results, *(gap for gap in self.gaps if not gap.search)]
        if self.run.jobs:
            return self.run.jobs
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
        write_report(self, path := Path(folder).expanduser())
        return path / "index.html"

    def _repr_html_(self) -> str:
        return matrix_html(self, self.gate.reasons if self.gate else [], bool(self.gate and self.gate.gated))
