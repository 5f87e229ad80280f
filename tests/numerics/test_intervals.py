"""The coverage of the intervals in simulation, on a fixed number of trials and where a run stops early."""

import numpy as np
import pytest
from scipy.stats import binomtest

from latent_probes.numerics import intervals
from latent_probes.probes.test_patches import CropTrials
from support.cells import AUTO, correlated, stopped

SLOW = pytest.mark.slow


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


def _beta(mean, deviation):
    size = mean * (1 - mean) / deviation**2 - 1
    return lambda rng, shape: rng.beta(mean * size, (1 - mean) * size, shape)


#: The two kinds of photo in a collection: how each kind scores, as a mean and a deviation, and the second's share.
SHARES = {
    "symmetric": [((0.6, 0.12), (0.6, 0.12), 0)],
    "skewed": [((mean, deviation), (0.5, 0.1), 0) for mean, deviation in [(0.8, 0.2), (0.93, 0.1), (0.1, 0.15)]],
    "bimodal": [((0.9, 0.05), (0.2, 0.1), share) for share in (0.2, 0.3, 0.5, 0.8)],
    "rare failures": [((0.9, 0.02), (0.01, 0.01), share) for share in (0.03, 0.07, 0.12, 0.2, 0.3)],
}


@pytest.mark.parametrize("shape", SHARES)
@pytest.mark.parametrize(("trials", "runs"), [(24, 300), *(pytest.param(n, 4000, marks=SLOW) for n in (8, 12, 24, 48))])
def test_graded_intervals_cover_the_true_share(shape, trials, runs):
    """Each trial is a share of 150 patches. With rare failures, many samples hold none and have almost no spread."""
    rng, coverages = np.random.default_rng(0), []
    for first, second, share in SHARES[shape]:
        size, truth = (runs, trials), (1 - share) * first[0] + share * second[0]
        chances = np.where(rng.random(size) < share, _beta(*second)(rng, size), _beta(*first)(rng, size))
        low, high = np.array([intervals.graded_interval(rates) for rates in rng.binomial(150, chances) / 150]).T
        coverages.append(np.mean((low <= truth) & (truth <= high)))
    print(f"coverage {min(coverages):.3f} to {max(coverages):.3f}")
    assert min(coverages) >= 0.95 - 2 * np.sqrt(0.95 * 0.05 / runs)


@pytest.mark.parametrize(("hits", "trials"), [(0, 12), (7, 12), (12, 12), (1, 1)])
def test_on_hits_and_misses_the_graded_interval_is_clopper_and_pearsons(hits, trials):
    rates = [1] * hits + [0] * (trials - hits)
    assert intervals.graded_interval(rates) == pytest.approx(binomtest(hits, trials).proportion_ci(method="exact"))


def test_the_graded_interval_is_near_the_bootstrap_and_foretells_its_trials():
    rng, rates = np.random.default_rng(0), [0.7, 0.8, 0.85, 0.95]
    weights = rng.dirichlet(np.ones(49), 20000)
    resampled = [np.quantile(weights @ [*rates * 12, end], tail) for end, tail in [(0, 0.025), (1, 0.975)]]
    assert intervals.graded_interval(rates * 12) == pytest.approx(resampled, abs=0.01)
    for bar, verdict in [(0.78, "pass"), (0.85, "fail")]:
        repeats = intervals.graded_trials_to_settle(rates, bar) // 4
        before, after = (intervals.graded_interval(rates * count) for count in (repeats - 1, repeats + 1))
        assert (intervals.verdict(before, bar), intervals.verdict(after, bar)) == ("inconclusive", verdict)
    assert intervals.graded_trials_to_settle([0.7, 0.8], 0.75) is None


@pytest.mark.parametrize(("mean", "verdict"), [(0.85, "pass"), (0.65, "fail")])
def test_the_default_patch_trials_settle_a_score_that_is_a_tenth_from_the_bar(mean, verdict):
    samples = _beta(mean, 0.12)(np.random.default_rng(0), (400, CropTrials.min_default_count))
    power = np.mean([intervals.verdict(intervals.graded_interval(rates)) == verdict for rates in samples])
    print(f"power {power:.2f}")
    assert power >= 0.9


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
