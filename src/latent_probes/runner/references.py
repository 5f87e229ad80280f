"""The result that each cell is compared with: the baseline's, or that of another column of the same run."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from latent_probes.errors import EncoderError, NotApplicableError, UnavailableError
from latent_probes.gate.references import Reference
from latent_probes.options.settings import Settings
from latent_probes.probe import Probe
from latent_probes.results.merge import absorb
from latent_probes.results.schema import PartialResults, ProbeResult


class ReferenceResults:
    """A cell runs the same trials as its reference, so a column that is one may be needed before its own turn.

    Such a column's cells are measured once, by `measure`, and kept.
    """

    def __init__(self, settings: Settings, measure: Callable[[Probe, str, PartialResults], ProbeResult]) -> None:
        self._settings, self._measure = settings, measure
        self._kept: dict[tuple[str, str], PartialResults] = {}

    @cached_property
    def gated(self) -> dict[str, Reference]:
        """What each gated column is gated against. It is read late, once the blocks' columns have been added."""
        return self._settings.references()

    @cached_property
    def in_run(self) -> dict[str, str]:
        """For each column whose reference is in this run, that column. A compressed column's is its model."""
        against = {column: reference.name for column, reference in self.gated.items() if not reference.in_baseline}
        return against | {column: compressed.of for column, compressed in self._settings.compressed.items()}

    def in_baseline(self, probe_id: str, column: str) -> ProbeResult | None:
        baseline, reference = self._settings.baseline, self.gated.get(column)
        return baseline.get(probe_id, reference.name) if baseline and reference else None

    def is_compared(self, probe_id: str, column: str) -> bool:
        """Whether the cell is on either side of one of the gate's comparisons."""
        in_a_pair = any(column in (new, old) for new, old in self.in_run.items() if new in self.gated)
        return in_a_pair or self.in_baseline(probe_id, column) is not None

    def of(self, probe: Probe, column: str, partial: PartialResults) -> ProbeResult | None:
        """The cell's reference. One from this run is added to `partial`, if the judge will need it."""
        if column not in self.in_run:
            return self.in_baseline(probe.id, column)
        try:
            return self.measure_once(probe, self.in_run[column], partial if column in self.gated else PartialResults())
        except (EncoderError, UnavailableError, NotApplicableError):  # the reference's own cell reports these
            return None

    def measure_once(self, probe: Probe, column: str, partial: PartialResults) -> ProbeResult:
        if column not in self.in_run.values():
            return self._measure(probe, column, partial)
        if (probe.id, column) not in self._kept:
            cell = PartialResults()
            self._measure(probe, column, cell)
            self._kept[probe.id, column] = cell
        cell = self._kept[probe.id, column]
        absorb(partial, cell)
        return next(result for result in cell.results if result.encoder == column)
