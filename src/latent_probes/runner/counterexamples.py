"""Using Hypothesis to find the simplest trial that an encoder fails. The budget counts images, cached or not."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from random import Random
from typing import Any

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import code_digest, library_version
from latent_probes.errors import ProbeError
from latent_probes.measures.measure import Scored
from latent_probes.probe import Probe, built_in_probes
from latent_probes.stimuli.trials import Grid, Stimulus, grid_from_json, grid_to_json


@dataclass(frozen=True)
class SearchOutcome:
    images: int
    #: Whether the budget ran out before the search or its shrinking had ended.
    exhausted: bool
    failure: tuple[Grid, Scored] | None


@cache
def _code_version() -> list[str | None]:
    """All that decides the outcome of a built-in search, other than the encoder and the settings."""
    folders = [files(f"latent_probes.{name}") for name in ("measures", "numerics", "probes", "runner", "stimuli")]
    sources = [file for folder in folders for file in Path(str(folder)).glob("*.py")]
    return [code_digest(sources), *map(library_version, ("hypothesis", "numpy", "pillow"))]


def find_counterexample(probe: Probe, encoder: Encoder, *, budget: int, seed: int) -> SearchOutcome:
    """The outcome for a built-in probe is cached, so that a warm run need not import Hypothesis."""
    if probe.search is None:
        raise ProbeError(f"{probe.id} has no search. Give its Probe a strategy as search=.")
    if built_in_probes().get(probe.id) is not probe:
        return _search(probe, encoder, budget, seed)

    def as_json() -> list[Any]:
        outcome = _search(probe, encoder, budget, seed)
        grid = grid_to_json(outcome.failure[0]) if outcome.failure else None
        return [outcome.images, outcome.exhausted, outcome.failure is not None, grid]

    images, exhausted, failed, saved = encoder.remember(as_json, "search", probe.id, budget, seed, _code_version())
    if not failed:
        return SearchOutcome(images, exhausted, None)
    if saved is None:  # its scenes cannot be written as JSON
        return _search(probe, encoder, budget, seed)
    grid = grid_from_json(saved)
    return SearchOutcome(images, exhausted, (grid, _score(probe, encoder, grid)))


def _score(probe: Probe, encoder: Encoder, grid: Grid) -> Scored:
    return probe.measure.score(encoder, grid, [stimulus.draw() for stimulus in grid.stimuli])


def _search(probe: Probe, encoder: Encoder, budget: int, seed: int) -> SearchOutcome:
    embedded: set[Stimulus] = set()
    scores: dict[Grid, Scored] = {}
    errors: list[Exception] = []
    exhausted = False

    def fails(grid: object) -> bool:
        nonlocal exhausted
        if not isinstance(grid, Grid):
            raise ProbeError(f"A search's strategy must give a Grid, not a {type(grid).__name__}.")
        if grid not in scores:
            if errors or len(embedded.union(grid.stimuli)) > budget:
                exhausted = True
                return False
            embedded.update(grid.stimuli)
            try:
                scores[grid] = _score(probe, encoder, grid)
            except Exception as error:  # Hypothesis would take it for a counterexample, and shrink it
                errors.append(error)
                return False
        return scores[grid].rate < 1

    simplest = _simplest(probe.strategy(), fails, budget, seed)
    if errors:
        raise errors[0]
    return SearchOutcome(len(embedded), exhausted, (simplest, scores[simplest]) if simplest else None)


def _simplest(strategy: Any, fails: Callable[[Grid], bool], budget: int, seed: int) -> Grid | None:
    from hypothesis import HealthCheck, Phase, Verbosity, find, settings
    from hypothesis.errors import NoSuchExample

    # Every setting that matters is given, so the user's profile neither changes the search nor is changed by it.
    fixed = settings(
        max_examples=max(budget, 1),
        database=None,
        deadline=None,
        derandomize=False,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
        backend="hypothesis",
    )
    try:
        return find(strategy, fails, settings=fixed, random=Random(seed))
    except NoSuchExample:
        return None
