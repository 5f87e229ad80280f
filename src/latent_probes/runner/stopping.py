"""How many trials a cell gets, and the confidence interval that is valid under that rule."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from latent_probes.common.limits import GATE_TRIALS
from latent_probes.numerics import intervals
from latent_probes.options.settings import Settings
from latent_probes.probe import Probe
from latent_probes.results.schema import ProbeResult

#: Trials are added this many at a time, so that where a cell stops does not depend on the batch size.
STEP = 4


@dataclass(frozen=True)
class Stopping:
    """Run `least` trials, and then more, up to `most`, while the score's interval contains any of `bars`."""

    least: int
    most: int
    #: Whether the number of trials may depend on their scores, which calls for an anytime-valid interval.
    sequential: bool = False
    bars: tuple[float, ...] = ()
    #: Whether each trial scores a share of many questions, so that the interval can use their spread.
    graded: bool = False

    def rounds(self) -> Iterator[range]:
        """The indices of the trials to run before each check of `settled`."""
        yield range(self.least)
        for start in range(self.least, self.most, STEP):
            yield range(start, min(start + STEP, self.most))

    def settled(self, rates: Sequence[float]) -> bool:
        return all(intervals.sequential_excludes(rates, bar) for bar in self.bars)

    def interval(self, rates: Sequence[float], independent: int | None = None) -> tuple[float, float]:
        """`independent` is the effective number of trials, if some of them share photos."""
        if independent:
            return intervals.wilson(fmean(rates), independent)
        if self.sequential:
            return intervals.sequential_interval(rates)
        return intervals.graded_interval(rates) if self.graded else intervals.wilson(fmean(rates), len(rates))

    def trials_to_settle(self, rates: Sequence[float], bar: float) -> int | None:
        if self.sequential:
            return intervals.sequential_trials_to_settle(rates, bar)
        if self.graded:
            return intervals.graded_trials_to_settle(rates, bar)
        return intervals.trials_to_settle(fmean(rates), len(rates), bar)


def stopping_for(probe: Probe, settings: Settings, reference: ProbeResult | None) -> Stopping:
    """A cell runs the same trials as its `reference`, unless the user gave a number."""
    source, option = probe.source, probe.source.count_option

    def exactly(count: int) -> Stopping:
        return Stopping(count, count, graded=probe.measure.is_graded)

    if option is None:
        return exactly(source.size or 0)
    count = getattr(settings, option)
    if option in settings.counted:
        return exactly(count)
    if reference:
        count = max(reference.asked or 0, *(trial.index + 1 for trial in reference.trials))
    else:
        count = max(count, source.min_default_count)
    if source.on_photos:
        return exactly(count)

    required_rate = settings.policy.required_rate(probe.id, probe.measure.bar)
    required = () if required_rate is None else (required_rate,)
    if reference and settings.save_baseline:
        return exactly(max(count, GATE_TRIALS))
    if reference and reference.sequential:
        return Stopping(count, max(count, settings.max_trials) if required else count, True, required)
    if settings.auto and not reference:
        return Stopping(count, settings.max_trials, True, (probe.measure.bar, *required))
    return exactly(count)
