"""The `probe` fixture: one row of the matrix, for the built-in probes and the user's own."""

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
from latent_probes.results.phrases import verdict_line
from latent_probes.results.records import ProbeResult, SearchResult
from latent_probes.runner.catalogue import RESERVED
from latent_probes.session.state import PROBE_TEST, ProbeSession
from latent_probes.stimuli.sampler import Sampler

#: A function that draws one trial from a `Sampler`, or a fixed list of trials.
Trials: TypeAlias = Callable[[Sampler], Any] | Iterable[Any]
_PYTESTS_OWN = ("probe", "parametrize", "xdist_group", "usefixtures", "filterwarnings", "skip", "skipif", "xfail")


class Recorder:
    """Each call returns its result. The test's outcome follows from that once the test has ended."""

    def __init__(self, session: ProbeSession, item: pytest.Function) -> None:
        self._session, self._run, self._item, self._test = session, session.run, item, item.stash[PROBE_TEST]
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
        # Outside a gate, the search of a built-in probe is a test of its own.
        with_search = bool(self._test.probe) and (not self._test.built_in or self._run.settings.is_gated)
        return self._measure(encoder, self._marked(), with_search)

    def search(self, encoder: Encoder) -> SearchResult:
        """Run that probe's search."""
        self._check(encoder)
        return self._run.search(self._marked(), self._task.encoder, self._test.found)

    def transfer(self, encoder: Encoder, grids: Trials, *, search: Any = None) -> ProbeResult:
        """Does the change along a grid's row carry over to the other row? `search` is a strategy of grids."""
        return self._inline(encoder, grids, Transfer(), search)

    def invariance(self, encoder: Encoder, grids: Trials, *, search: Any = None) -> ProbeResult:
        """Is each image nearer to the others of its row than to the other row's image in its column?"""
        return self._inline(encoder, grids, Invariance(), search)

    def score(self, encoder: Encoder, trials: Trials, margin: Callable[[Array], float]) -> ProbeResult:
        """Each trial is a list of images. `margin` takes their vectors to -1 to 1, positive for a hit."""
        return self._inline(encoder, trials, Margin(margin), None)

    def _marked(self) -> Probe:
        name = self._task.id
        probe = self._test.probe or self._session.catalogue.probes.get(name) or built_in_probes().get(name)
        if probe is None:
            raise ProbeError(
                f"{name!r} is not built in. Mark the test with a Probe, or call transfer(), invariance() or score()."
            )
        return probe

    def _check(self, encoder: Encoder) -> None:
        if self._run.lineup.name_of(encoder) != self._task.encoder:
            raise ProbeError(f"{self._item.name} must measure its encoder fixture, not another encoder.")

    def _inline(self, encoder: Encoder, trials: Trials, measure: Measure, search: Any) -> ProbeResult:
        question = (inspect.getdoc(self._item.obj) or "").partition("\n")[0]
        probe = Probe(self._task.id, question, trial=trials, measure=measure, search=search)
        return self._measure(encoder, probe, with_search=True)

    def _measure(self, encoder: Encoder, probe: Probe, with_search: bool) -> ProbeResult:
        self._check(encoder)
        found, name = self._test.found, self._task.encoder
        if found.results or self._task.kind != "probe":
            raise ProbeError(f"{self._item.name} can measure one probe, and none if marked search. Split it in two.")
        is_users = probe not in (self._session.catalogue.probes.get(probe.id), built_in_probes().get(probe.id))
        if is_users and probe.id in RESERVED:
            raise ProbeError(f"{probe.id!r} is a built-in probe's id. Give {self._item.name} another.")
        result = self._run.measure(probe, name, found)
        if is_users:
            marked = {mark.name for mark in self._item.iter_markers()}.difference(_PYTESTS_OWN)
            result.markers, result.test = sorted(marked.union(result.markers)), self._item.nodeid.partition("[")[0]
        if with_search and self._run.needs_search(probe, name, found):
            self._run.search(probe, name, found)
        return result
