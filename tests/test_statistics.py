"""Seeded simulations of the interval and of the gate."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import binomtest

from latent_probes.errors import IncomparableError
from latent_probes.gate.compare import Comparer
from latent_probes.gate.policy import Policy
from latent_probes.numerics import stats
from support.cells import cell


@pytest.mark.parametrize("trials", [12, 48])
@pytest.mark.parametrize("correlation", [0.3, 0.7, 0.99])
def test_intervals_cover_the_true_rate(trials, correlation):
    """Each trial has its own rate, drawn around the true one, and asks four analogies at that rate."""
    rng, weight, covered = np.random.default_rng(0), 1 / correlation - 1, []
    for rate in np.linspace(0.05, 0.95, 19):
        scores = rng.binomial(4, rng.beta(rate * weight, (1 - rate) * weight, (1000, trials))).mean(axis=1) / 4
        covered += [low <= rate <= high for low, high in (stats.wilson(score, trials) for score in scores)]
    print(f"coverage {np.mean(covered):.3f}")
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize(("hits", "trials"), [(0, 12), (7, 12), (12, 12), (44, 48)])
def test_the_interval_is_wilsons(hits, trials):
    assert stats.wilson(hits / trials, trials) == pytest.approx(binomtest(hits, trials).proportion_ci(method="wilson"))


def test_the_verdict_needs_the_whole_interval():
    intervals = [(0.76, 1), (0.75, 1), (0.2, 0.75), (0.2, 0.74)]
    assert list(map(stats.verdict, intervals)) == ["pass", "inconclusive", "inconclusive", "fail"]


def result(margins, shares=None):
    return cell("p", "e", margins, shares=np.full(len(margins), 0.5) if shares is None else shares)


def checkpoints(rng, trials, noise, drop=0.0):
    """Two checkpoints of the same quality, each with its own noise, but for the drop."""
    margins, shares = rng.normal(0.2, 0.2, trials), rng.uniform(0.3, 0.7, trials)
    return [
        result(margins + rng.normal(0, noise, trials) - lost, shares + rng.normal(0, noise, trials))
        for lost in (0, drop)
    ]


@pytest.mark.parametrize("trials", [12, 48])
@pytest.mark.parametrize("noise", [0.02, 0.1])
@pytest.mark.parametrize("runs", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_unchanged_quality_rarely_raises_an_alarm(runs, trials, noise):
    """With a little noise, it rarely fails the gate for any reason."""
    rng, gate = np.random.default_rng(0), Comparer(Policy(), 8)
    found = [[gate.compare(*checkpoints(rng, trials, noise)) for _ in range(8)] for _ in range(runs)]
    alarms = np.mean([any(c.change in ("regressed", "shifted") for c in run) for run in found])
    failed = np.mean([any(c.fails for c in run) for run in found])
    print(f"false alarms {alarms:.3f}, failed gates {failed:.3f}")
    assert alarms <= 0.05 and (noise > 0.02 or failed <= 0.05)


@pytest.mark.parametrize("trials", [4, 12, 48])
@pytest.mark.parametrize("runs", [200, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_large_drop_on_a_third_of_the_trials_fails(runs, trials):
    rng, gate = np.random.default_rng(0), Comparer(Policy(), 8)
    found = [gate.compare(*checkpoints(rng, trials, 0.02, 0.5 * (rng.random(trials) < 1 / 3))) for _ in range(runs)]
    print(f"fails {np.mean([c.fails for c in found]):.3f}", Counter(c.change for c in found))
    assert np.mean([c.fails for c in found]) >= 0.95


OLD = np.linspace(-0.2, 0.4, 12)
WOBBLE = np.tile([0.001, -0.001], 6)


@pytest.mark.parametrize(
    ("move", "policy", "change", "fails"),
    [
        (-0.05, {}, "regressed", True),
        (0.05, {}, "improved", False),
        (-0.01, {}, "unchanged", False),
        (-0.05, {"tolerances": {"p": 0.06}}, "unchanged", False),
        (-0.05, {"tolerances": {"other": 0.06}}, "regressed", True),
        (-0.05, {"directions": {"p": "lower"}}, "improved", False),
        (0.05, {"directions": {"p": "lower"}}, "regressed", True),
        (0.05, {"directions": {"": "steady"}}, "regressed", True),
        (-0.5, {"directions": {"p": "ignored"}}, "regressed", False),
        (200 * WOBBLE, {}, "undecided", True),
        (200 * WOBBLE, {"allow_undecided": True}, "undecided", False),
        (-0.5, {"allow_undecided": True}, "regressed", True),
    ],
)
def test_the_policy_decides_what_fails(move, policy, change, fails):
    found = Comparer(Policy(**policy), 8).compare(result(OLD), result(OLD + WOBBLE + move))
    assert (found.change, found.fails) == (change, fails)


@pytest.mark.parametrize("share", [0.4, 0.6])
def test_a_share_that_moves_either_way_is_a_shift(share):
    assert Comparer(Policy(), 8).compare(result(OLD), result(OLD, share + WOBBLE)).change == "shifted"


def test_undecided_names_trials_that_settle_it():
    gate = Comparer(Policy(), 8)
    needed = gate.compare(result(OLD), result(OLD + 200 * WOBBLE)).trials_to_settle
    old = np.resize(OLD, needed)
    assert gate.compare(result(old), result(old + np.resize(200 * WOBBLE, needed))).change == "unchanged"


def test_other_images_are_not_compared():
    other = result(OLD)
    other.trials[3].digest = "other"
    with pytest.raises(IncomparableError, match="other images"):
        Comparer(Policy(), 8).compare(result(OLD), other)
