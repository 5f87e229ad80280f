"""The Hypothesis search for the simplest failing trial. Its budget counts images, so it ignores the cache."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import Any

from hypothesis import HealthCheck, Phase, Verbosity, find, settings
from hypothesis.errors import NoSuchExample

from latent_probes.encoders.base import Encoder
from latent_probes.errors import ProbeError
from latent_probes.probing.methods import Method, Scored
from latent_probes.stimuli.trials import Grid, Stimulus


@dataclass(frozen=True)
class Found:
    images: int
    exhausted: bool
    failure: tuple[Grid, Scored] | None


def search(strategy: Any, method: Method, encoder: Encoder, *, budget: int, seed: int) -> Found:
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
                answers[grid] = method(encoder, grid, [stimulus.draw() for stimulus in grid.stimuli])
            except Exception as error:  # Hypothesis would take it for a counterexample, and shrink it
                raised.append(error)
                return False
        return answers[grid].rate < 1

    def checked(grid: object) -> bool:
        if not isinstance(grid, Grid):
            raise ProbeError(f"A search's strategy must give a Grid, not a {type(grid).__name__}.")
        return fails(grid)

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
    simplest = None
    with suppress(NoSuchExample):
        simplest = find(strategy, checked, settings=own, random=Random(seed))
    if raised:
        raise raised[0]
    return Found(len(tried), exhausted, (simplest, answers[simplest]) if simplest else None)
