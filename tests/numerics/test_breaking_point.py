import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from latent_probes.numerics.breaking_point import breaking_point
from latent_probes.numerics.rates import Clusters

LEVELS = (1, 2, 4, 8, 16)


def of_recalls(recalls, clean=1.0, queries=200, chance=0.02, levels=LEVELS, group_size=1):
    """The queries are in order of difficulty, so that each recall is exact."""
    order = np.arange(queries)
    hits = np.array([order < round(recall * queries) for recall in recalls])
    return breaking_point(levels, hits, order < round(clean * queries), Clusters(order // group_size), chance)


@pytest.mark.parametrize(("levels", "expected"), [(LEVELS, 2 * 2**0.5), (LEVELS[::-1], 8 / 2**0.5)])
def test_it_is_interpolated_on_a_log_scale_at_four_fifths_of_the_clean_recall(levels, expected):
    point = of_recalls([0.5, 0.45, 0.35, 0.1, 0], clean=0.5, levels=levels)
    assert (point.outcome, point.level) == ("breaks", pytest.approx(expected))
    assert min(point.earliest, point.latest) < point.level < max(point.earliest, point.latest)


@pytest.mark.parametrize(
    ("recalls", "options", "outcome", "level"),
    [
        ([1, 1, 1, 0.95, 0.9], {}, "never-breaks", None),
        ([1, 1, 1, 1, 0.8], {}, "breaks", 16),
        ([0.5, 0.4, 0, 0, 0], {}, "broken-at-first", 1),
        ([0.03, 0.02, 0, 0, 0], {"clean": 0.03}, "near-chance", None),
        ([0.6, 0.6, 0.5, 0.5, 0.5], {"clean": 0.6, "chance": 0.5}, "near-chance", None),  # guessing keeps over 80%
    ],
)
def test_each_outcome(recalls, options, outcome, level):
    point = of_recalls(recalls, **options)
    assert (point.outcome, point.level) == (outcome, level)


def test_a_curve_that_recovers_breaks_at_its_first_crossing():
    point = of_recalls([1, 0.6, 0.82, 1, 0.3])
    assert (point.level, point.recovers_at) == (pytest.approx(2**0.5), 8)
    assert point.latest < 2


def test_a_fall_within_one_step_may_be_anywhere_in_it():
    point = of_recalls([1, 1, 0, 0, 0])
    assert (point.earliest, point.latest) == (2, 4)


def test_the_interval_reaches_the_crossing_of_a_steep_s_shaped_curve():
    shares, crossing = smooth(4.5, 0.5)
    point = of_recalls(0.6 * shares, clean=0.6, queries=2000)
    assert point.earliest < point.level < crossing < point.latest < 4


def test_groups_widen_the_interval_until_it_leaves_the_ladder():
    recalls = [0.95, 0.9, 0.8, 0.7, 0.6]
    separate, grouped = of_recalls(recalls), of_recalls(recalls, group_size=20)
    assert 2 < separate.earliest < 4 < separate.latest < 8
    assert (grouped.earliest, grouped.latest) == (None, None)


def test_few_queries_cannot_rule_out_a_break():
    assert of_recalls([1] * 5).earliest is None
    assert of_recalls([1] * 5, queries=6).earliest == 1


def simulated(rng, groups, largest_group, correlation, shares_that_hold, clean_recall):
    """Each query has an ease, which decides its clean hit, and a toughness. Both are correlated within a group."""
    group = np.repeat(np.arange(groups), rng.integers(1, largest_group + 1, groups))

    def uniform():
        shared, own = rng.normal(size=groups)[group], rng.normal(size=len(group))
        return ndtr(correlation**0.5 * shared + (1 - correlation) ** 0.5 * own)

    clean, weakness = uniform() < clean_recall, uniform()
    return breaking_point(LEVELS, clean & (weakness < shares_that_hold[:, None]), clean, Clusters(group), 0.02)


def smooth(median, spread):
    """The share of queries that hold at each level, and the level at which the whole curve is at 0.8."""
    return ndtr(np.log2(median / np.array(LEVELS)) / spread), median * 2 ** (-ndtri(0.8) * spread)


@pytest.mark.slow
@pytest.mark.parametrize("sample", [(20, 1, 0), (50, 1, 0), (200, 1, 0), (12, 12, 0.9), (30, 12, 0.5), (30, 12, 1)])
def test_coverage(sample):
    """Of the point interpolated from the true recalls, and of the smooth curve's own crossing."""
    rng, runs = np.random.default_rng(0), 1000
    dips = np.array([0.95, 0.85, 0.6, 0.9, 0.5]), None
    curves = {"gentle": smooth(12, 2), "usual": smooth(6, 1), "on a level": smooth(7.2, 1), "steep": smooth(4.5, 0.5)}
    for (name, (shares, own)), clean_recall in zip([*curves.items(), ("dips", dips)], [0.8, 0.95, 1, 0.6, 0.9]):  # noqa: B905
        after = np.argmax(shares <= 0.8)
        interpolated = 2 ** np.interp(0.8, shares[[after, after - 1]], np.log2(LEVELS)[[after, after - 1]])
        points = [simulated(rng, *sample, shares, clean_recall) for _ in range(runs)]
        ends = [
            (point.earliest or (np.inf if point.outcome == "never-breaks" else 0), point.latest or np.inf)
            for point in points
            if point.outcome != "near-chance"
        ]
        covered = np.mean([low <= interpolated <= high for low, high in ends])
        of_own = np.mean([low <= own <= high for low, high in ends]) if own else np.nan
        print(f"{sample} {name}: {covered:.3f} interpolated, {of_own:.3f} its own")
        assert covered > 0.93 and (own is None or of_own > 0.93)
