"""The Hypothesis search for the simplest failing trial. Its budget counts images, cached or not."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from random import Random
from typing import Any

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import code_digest
from latent_probes.encoders.devices import library_version
from latent_probes.errors import ProbeError
from latent_probes.measures.measure import Measure, Scored
from latent_probes.probe import Probe, built_in_probes
from latent_probes.stimuli.trials import Grid, Stimulus, grid_from_json, grid_to_json


@dataclass(frozen=True)
class SearchEnd:
    images: int
    exhausted: bool
    failure: tuple[Grid, Scored] | None


@cache
def _code() -> list[str | None]:
    folders = [files(f"latent_probes.{name}") for name in ("measures", "numerics", "probes", "runner", "stimuli")]
    sources = [file for folder in folders for file in Path(str(folder)).glob("*.py")]
    return [code_digest(sources), *map(library_version, ("hypothesis", "numpy", "pillow"))]


def search(probe: Probe, encoder: Encoder, *, budget: int, seed: int) -> SearchEnd:
    """Where a built-in search ended is remembered, so that a warm run need not import Hypothesis."""

    def afresh() -> SearchEnd:
        if encoder.fills_batches and built_in_probes().get(probe.id) is probe:
            _embed_likely(probe.strategy(), encoder, budget, seed)
        return _search(probe.strategy(), probe.measure, encoder, budget, seed)

    def ending() -> list[Any]:
        end = afresh()
        return [end.images, end.exhausted, end.failure is not None, end.failure and grid_to_json(end.failure[0])]

    if probe.search is None:
        raise ProbeError(f"{probe.id} has no search. Give its Probe a strategy as search=.")
    if built_in_probes().get(probe.id) is not probe:
        return afresh()
    images, exhausted, failed, saved = encoder.remember(ending, "search", probe.id, budget, seed, _code())
    if not failed:
        return SearchEnd(images, exhausted, None)
    if saved is None:  # its scenes cannot be written down
        return afresh()
    grid = grid_from_json(saved)
    return SearchEnd(images, exhausted, (grid, probe.measure.score(encoder, grid, [s.draw() for s in grid.stimuli])))


class _EnoughError(BaseException):
    """Hypothesis lets this through, where it would take an ordinary exception for a counterexample."""


def _embed_likely(strategy: Any, encoder: Encoder, budget: int, seed: int) -> None:
    """Until a grid fails, the grids that are tried do not depend on the model. They go to a card as one batch."""
    likely: dict[Stimulus, None] = {}

    def note(grid: Grid) -> bool:
        if len(likely.keys() | set(grid.stimuli)) > min(budget, encoder.batch_size):
            raise _EnoughError
        likely.update(dict.fromkeys(grid.stimuli))
        return False

    with suppress(_EnoughError):
        _simplest(strategy, note, budget, seed)
    if likely:
        encoder.prefetch([stimulus.draw() for stimulus in likely])


def _search(strategy: Any, measure: Measure, encoder: Encoder, budget: int, seed: int) -> SearchEnd:
    tried: set[Stimulus] = set()
    answers: dict[Grid, Scored] = {}
    raised: list[Exception] = []
    exhausted = False

    def fails(grid: Grid) -> bool:
        nonlocal exhausted
        if grid not in answers:
            if raised or len(tried.union(grid.stimuli)) > budget:
                exhausted = True
                return False
            tried.update(grid.stimuli)
            try:
                answers[grid] = measure.score(encoder, grid, [stimulus.draw() for stimulus in grid.stimuli])
            except Exception as error:  # Hypothesis would take it for a counterexample, and shrink it
                raised.append(error)
                return False
        return answers[grid].rate < 1

    def checked(grid: object) -> bool:
        if not isinstance(grid, Grid):
            raise ProbeError(f"A search's strategy must give a Grid, not a {type(grid).__name__}.")
        return fails(grid)

    simplest = _simplest(strategy, checked, budget, seed)
    if raised:
        raise raised[0]
    return SearchEnd(len(tried), exhausted, (simplest, answers[simplest]) if simplest else None)


def _simplest(strategy: Any, fails: Callable[[Grid], bool], budget: int, seed: int) -> Grid | None:
    from hypothesis import HealthCheck, Phase, Verbosity, find, settings
    from hypothesis.errors import NoSuchExample

    # Every setting that matters is given, so the user's profile neither changes the search nor is changed.
    own = settings(
        max_examples=max(budget, 1),
        database=None,
        deadline=None,
        derandomize=False,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
        backend="hypothesis",
    )
    with suppress(NoSuchExample):
        return find(strategy, fails, settings=own, random=Random(seed))
    return None
