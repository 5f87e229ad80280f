"""How many trials a cell gets, and the interval that goes with that rule."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from latent_probes.common.limits import GATE_TRIALS
from latent_probes.numerics import betting, stats
from latent_probes.options.settings import Settings
from latent_probes.probe import FromFiles, Probe
from latent_probes.results.records import ProbeResult

#: Trials are added this many at a time, so that where a cell stops does not depend on the batch size.
STEP = 4


@dataclass(frozen=True)
class Stopping:
    """At least `least` trials, then more, up to `most`, while the interval holds any of `bars`."""

    least: int
    most: int
    sequential: bool = False
    bars: tuple[float, ...] = ()

    def rounds(self) -> Iterator[range]:
        """The indices to draw before each look."""
        yield range(self.least)
        for start in range(self.least, self.most, STEP):
            yield range(start, min(start + STEP, self.most))

    def settled(self, rates: Sequence[float]) -> bool:
        return all(betting.excludes(rates, bar) for bar in self.bars)

    def interval(self, rates: Sequence[float], independent: int | None = None) -> tuple[float, float]:
        if self.sequential and independent is None:
            return betting.interval(rates)
        return stats.wilson(fmean(rates), independent or len(rates))

    def trials_to_settle(self, rates: Sequence[float], bar: float) -> int | None:
        if self.sequential:
            return betting.trials_to_settle(rates, bar)
        return stats.trials_to_settle(fmean(rates), len(rates), bar)


def stopping_for(probe: Probe, settings: Settings, old: ProbeResult | None) -> Stopping:
    """`old` is the result that this one will be compared with. Unless a number was given, its trials are run."""
    if isinstance(probe.trial, Iterable) and not callable(probe.trial):
        return Stopping(count := len(list(probe.trial)), count)
    from_files = isinstance(probe.trial, FromFiles)
    count = settings.photo_trials if from_files else settings.trials
    required = [] if (rate := settings.policy.required_rate(probe.id, probe.measure.bar)) is None else [rate]
    if old is not None and ("photo_trials" if from_files else "trials") not in settings.counted:
        held = max(old.asked or 0, *(trial.index + 1 for trial in old.trials))
        if settings.save_baseline and not from_files:
            return Stopping(count := max(held, GATE_TRIALS), count)
        if old.sequential and not from_files:
            return Stopping(held, max(held, settings.max_trials) if required else held, True, tuple(required))
        return Stopping(held, held)
    if settings.auto and not from_files:
        return Stopping(count, settings.max_trials, True, (probe.measure.bar, *required))
    return Stopping(count, count)
