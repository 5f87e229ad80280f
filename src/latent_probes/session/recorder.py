"""The `probe` fixture, through which a test measures one cell of the matrix."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import pytest

from latent_probes.encoders.base import Encoder
from latent_probes.errors import ProbeError, VerdictError
from latent_probes.measures import Invariance, Margin, Measure, Transfer
from latent_probes.numerics.distances import Array
from latent_probes.probe import Probe, built_in_probes
from latent_probes.results.formatting import verdict_line
from latent_probes.results.schema import ProbeResult, SearchResult
from latent_probes.session.state import PROBE_TEST, ProbeSession
from latent_probes.stimuli.sampler import Sampler

#: A function that draws one trial from a `Sampler`, or a fixed list of trials.
Trials: TypeAlias = Callable[[Sampler], Any] | Iterable[Any]
#: The markers that are not stored with a result, since they say how a test runs and not what it is about.
_NON_SELECTING_MARKERS = (
    "probe",
    "parametrize",
    "xdist_group",
    "usefixtures",
    "filterwarnings",
    "skip",
    "skipif",
    "xfail",
)


class Recorder:
    """Measures a probe on the test's encoder and records the result, from which the test's outcome follows."""

    def __init__(self, session: ProbeSession, item: pytest.Function) -> None:
        self._session, self._runner, self._item, self._test = session, session.runner, item, item.stash[PROBE_TEST]
        if self._test.task is None or self._test.claim:
            raise ProbeError(f"{item.name} takes the probe fixture, so it needs @pytest.mark.probe, and no claim.")
        self._task = self._test.task

    def assert_passes(self, encoder: Encoder) -> ProbeResult:
        """Run the probe that the test is marked with, and return the result if its verdict is pass.

        Raises:
            VerdictError: Any other verdict. This `AssertionError` ends the test as an xfail, unless the gate decides.
        """
        __tracebackhide__ = True
        if (result := self.measure(encoder)).verdict != "pass":
            raise VerdictError(verdict_line(result))
        return result

    def measure(self, encoder: Encoder) -> ProbeResult:
        """Run the probe that the test is marked with, and return the result whatever its verdict."""
        # Outside a gate, a built-in probe's counterexample search is a test of its own.
        with_search = bool(self._test.probe) and (not self._test.built_in or self._runner.settings.is_gated)
        return self._measure(encoder, self._marked_probe(), with_search)

    def search(self, encoder: Encoder) -> SearchResult:
        """Run the counterexample search of the probe that the test is marked with."""
        self._require_test_encoder(encoder)
        return self._runner.search(self._marked_probe(), self._task.encoder, self._test.recorded)

    def transfer(self, encoder: Encoder, grids: Trials, *, search: Any = None) -> ProbeResult:
        """Does the change along a grid's row carry over to the other row? `search` is a strategy of grids."""
        return self._measure_inline(encoder, grids, Transfer(), search)

    def invariance(self, encoder: Encoder, grids: Trials, *, search: Any = None) -> ProbeResult:
        """Is each image nearer to the others of its row than to the other row's image in its column?"""
        return self._measure_inline(encoder, grids, Invariance(), search)

    def score(self, encoder: Encoder, trials: Trials, margin: Callable[[Array], float]) -> ProbeResult:
        """Each trial is a list of images. `margin` maps their vectors to a number from -1 to 1, positive for a hit."""
        return self._measure_inline(encoder, trials, Margin(margin), None)

    def _marked_probe(self) -> Probe:
        name = self._task.id
        probe = self._test.probe or self._session.registry.probes.get(name) or built_in_probes().get(name)
        if probe is None:
            raise ProbeError(
                f"{name!r} is not built in. Mark the test with a Probe, or call transfer(), invariance() or score()."
            )
        return probe

    def _require_test_encoder(self, encoder: Encoder) -> None:
        if self._runner.pool.name_of(encoder) != self._task.encoder:
            raise ProbeError(f"{self._item.name} must measure its encoder fixture, not another encoder.")

    def _measure_inline(self, encoder: Encoder, trials: Trials, measure: Measure, search: Any) -> ProbeResult:
        """Measure a probe that is defined inside its test. The first line of the test's docstring is its question."""
        question = (inspect.getdoc(self._item.obj) or "").partition("\n")[0]
        probe = Probe(self._task.id, question, trial=trials, measure=measure, search=search)
        return self._measure(encoder, probe, with_search=True)

    def _measure(self, encoder: Encoder, probe: Probe, with_search: bool) -> ProbeResult:
        self._require_test_encoder(encoder)
        recorded, name = self._test.recorded, self._task.encoder
        if recorded.results or self._task.kind != "probe":
            raise ProbeError(f"{self._item.name} can measure one probe, and none if marked search. Split it in two.")
        is_user_probe = probe not in (self._session.registry.probes.get(probe.id), built_in_probes().get(probe.id))
        result = self._runner.measure(probe, name, recorded)
        if is_user_probe:
            marked = {mark.name for mark in self._item.iter_markers()}.difference(_NON_SELECTING_MARKERS)
            result.markers, result.test = sorted(marked.union(result.markers)), self._item.nodeid.partition("[")[0]
        if with_search and self._runner.needs_search(probe, name, recorded):
            self._runner.search(probe, name, recorded)
        return result
