"""The paired test."""

import numpy as np
import pytest
from scipy.stats import ttest_rel

from latent_probes.numerics.paired import PairedSamples, paired_test


def samples(old, new):
    return PairedSamples(np.array(old), np.array(new), np.ones(len(old)), np.ones(len(old)))


def test_with_equal_weights_it_is_the_paired_t_test():
    old, new = np.random.default_rng(0).random((2, 20))
    expected = ttest_rel(new, old).confidence_interval(0.99)
    assert paired_test(samples(old, new), 0.01).interval == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("method", "width"), [("student", 0), ("conservative", 0.148), ("null variance", 0.346)])
def test_the_methods_differ_where_all_trials_move_alike(method, width):
    low, high = paired_test(samples([0.5] * 8, [0.75] * 8), 0.05, method).interval
    assert (high - low, (high + low) / 2) == pytest.approx((width, 0.25), abs=1e-3)


def test_one_trial_rules_nothing_out():
    assert paired_test(samples([0], [1]), 0.05).interval == (-1, 1)
