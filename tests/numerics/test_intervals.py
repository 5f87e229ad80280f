"""The coverage of the intervals in simulation, on a fixed number of trials and where a run stops early."""

import numpy as np
import pytest
from scipy.stats import binomtest

from latent_probes.numerics import intervals
from support.cells import AUTO, correlated, stopped


@pytest.mark.parametrize("trials", [12, 48])
@pytest.mark.parametrize("correlation", [0.3, 0.7, 0.99])
def test_intervals_cover_the_true_rate(trials, correlation):
    """Each trial has its own rate, drawn around the true one, and asks four analogies at that rate."""
    rng, weight, covered = np.random.default_rng(0), 1 / correlation - 1, []
    for rate in np.linspace(0.05, 0.95, 19):
        scores = rng.binomial(4, rng.beta(rate * weight, (1 - rate) * weight, (1000, trials))).mean(axis=1) / 4
        covered += [low <= rate <= high for low, high in (intervals.wilson(score, trials) for score in scores)]
    print(f"coverage {np.mean(covered):.3f}")
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize(("hits", "trials"), [(0, 12), (7, 12), (12, 12), (44, 48)])
def test_the_interval_is_wilsons(hits, trials):
    assert intervals.wilson(hits / trials, trials) == pytest.approx(
        binomtest(hits, trials).proportion_ci(method="wilson")
    )


def test_the_verdict_needs_the_whole_interval():
    bounds = [(0.76, 1), (0.75, 1), (0.2, 0.75), (0.2, 0.74)]
    assert list(map(intervals.verdict, bounds)) == ["pass", "inconclusive", "inconclusive", "fail"]


@pytest.mark.parametrize(
    "correlation",
    [pytest.param(0.3, marks=pytest.mark.integration), pytest.param(0.7, marks=pytest.mark.integration), 0.99],
)
def test_at_the_bar_few_cells_get_a_verdict(correlation):
    samples = correlated(np.random.default_rng(0), intervals.BAR, correlation, (400, 96))
    decided = np.mean([AUTO.settled(stopped(rates)) for rates in samples])
    print(f"verdicts at the bar {decided:.3f}")
    assert decided <= 0.05


@pytest.mark.parametrize(
    "correlation",
    [pytest.param(0.3, marks=pytest.mark.integration), pytest.param(0.7, marks=pytest.mark.integration), 0.99],
)
def test_intervals_cover_where_they_stop(correlation):
    rng, covered = np.random.default_rng(0), []
    for rate in np.linspace(0.05, 0.95, 19):
        bounds = [AUTO.interval(stopped(rates)) for rates in correlated(rng, rate, correlation, (30, 96))]
        covered += [low <= rate <= high for low, high in bounds]
    print(f"coverage {np.mean(covered):.3f}")
    assert np.mean(covered) >= 0.94


def test_a_cell_stops_exactly_where_its_interval_leaves_the_bar():
    for rates in correlated(np.random.default_rng(0), 0.6, 0.5, (100, 24)):
        assert AUTO.settled(rates) == (intervals.verdict(AUTO.interval(rates)) != "inconclusive")


def test_the_interval_narrows_and_foretells_its_trials():
    rates = [1, 1, 1, 0.5]
    needed = intervals.sequential_trials_to_settle(rates, intervals.BAR)
    assert (
        intervals.sequential_interval(rates * (needed // 4 - 1))[0]
        < intervals.BAR
        < intervals.sequential_interval(rates * (needed // 4 + 1))[0]
    )
    assert np.ptp(intervals.sequential_interval([0, 1] * 2000)) < 0.1
