"""The ruling on one probe: the policy, and false alarms and power in seeded simulations."""

from statistics import NormalDist

import numpy as np
import pytest

from latent_probes.common.limits import GATE_TRIALS
from latent_probes.errors import IncomparableError
from latent_probes.gate.compare import compare
from latent_probes.gate.judge import judge
from latent_probes.gate.policy import Policy
from latent_probes.reports.sections.changes import margin_lines
from latent_probes.reports.summary import opening
from support.cells import cell, results_of

#: The scores of twelve probes, spread as those of public encoders are.
SCORES = (0.2, 0.25, 0.5, 0.65, 0.75, 0.8, 0.85, 0.9, 0.95, 0.98, 0.995, 0.999)


def retrains(rng, score, own, trials=GATE_TRIALS, fall=0.0):
    """Two checkpoints whose true scores differ by `fall`, on trials of four questions each.

    `own` is the part of a question's variance that the checkpoints do not share. Half of each part is common to a
    trial's questions. Each checkpoint also has a scale of its own for its margins, and a level for its shares.
    """

    def errors():
        return (rng.normal(size=(trials, 1)) + rng.normal(size=(trials, 4))) / 2**0.5

    shared, shares, cells = errors(), rng.uniform(0.3, 0.7, trials), []
    for true_score in (score, score - fall):
        leads = NormalDist().inv_cdf(true_score) + (1 - own) ** 0.5 * shared + own**0.5 * errors()
        margins, rates = rng.uniform(0.09, 0.11) * leads.mean(axis=1), (leads > 0).mean(axis=1)
        cells.append(cell("p", "e", margins, rates, shares + rng.normal(rng.uniform(-0.02, 0.02), 0.02, trials)))
    return cells


#: The deviation of a trial's difference is then up to 0.2; 0.3, as between DINOv2's two sizes; and 0.5.
ALIKE, OF_TWO_SIZES, UNRELATED = 0.08, 0.3, 1


@pytest.mark.parametrize(("own", "deviation"), [(ALIKE, 0.2), (OF_TWO_SIZES, 0.3), (UNRELATED, 0.5)])
def test_the_simulated_checkpoints_differ_that_much(own, deviation):
    old, new = retrains(np.random.default_rng(0), 0.5, own, trials=2000)
    differences = [one.rate - other.rate for one, other in zip(old.trials, new.trials, strict=True)]
    assert np.std(differences) == pytest.approx(deviation, abs=0.03)


@pytest.mark.parametrize(
    "own",
    [
        pytest.param(ALIKE, marks=pytest.mark.integration),
        pytest.param(OF_TWO_SIZES, marks=pytest.mark.integration),
        UNRELATED,
    ],
)
@pytest.mark.parametrize("runs", [20, pytest.param(500, marks=pytest.mark.slow)])
def test_equally_good_retrains_rarely_fail(runs, own):
    rng = np.random.default_rng(0)
    failed = np.mean([any(compare(*retrains(rng, s, own), Policy()).fails for s in SCORES) for _ in range(runs)])
    print(f"failed runs {failed:.3f}")
    assert failed <= 0.05


@pytest.mark.parametrize(
    ("fall", "own"),
    [
        pytest.param(0.1, ALIKE, marks=pytest.mark.integration),
        (0.1, OF_TWO_SIZES),
        pytest.param(0.15, UNRELATED, marks=pytest.mark.integration),
    ],
)
@pytest.mark.parametrize("runs", [10, pytest.param(100, marks=pytest.mark.slow)])
def test_a_fall_in_one_score_fails(runs, fall, own):
    rng = np.random.default_rng(0)
    failed = [compare(*retrains(rng, s, own, fall=fall), Policy()).fails for s in SCORES for _ in range(runs)]
    print(f"failed runs {np.mean(failed):.3f}, by score {np.reshape(failed, (-1, runs)).mean(axis=1)}")
    assert np.mean(failed) >= 0.85


OLD = np.linspace(0.3, 0.6, 24)
WOBBLE = np.tile([0.001, -0.001], 12)


def moved(score=0.0, margin=0.0, share=0.0):
    return cell("p", "e", OLD + WOBBLE + margin, 0.6 + WOBBLE + score, 0.5 + WOBBLE + share)


@pytest.mark.parametrize(
    ("move", "policy", "change", "fails"),
    [
        ({"score": -0.08}, {}, "regressed", True),
        ({"score": 0.08}, {}, "improved", False),
        ({"score": -0.04}, {}, "unchanged", False),
        ({"score": -0.04}, {"tolerances": {"": 0.02}}, "regressed", True),
        ({"score": -0.08}, {"tolerances": {"p": 0.09}}, "unchanged", False),
        ({"score": -0.08}, {"tolerances": {"other": 0.09}}, "regressed", True),
        ({"score": -0.08}, {"directions": {"p": "lower"}}, "improved", False),
        ({"score": 0.08}, {"directions": {"p": "lower"}}, "regressed", True),
        ({"score": 0.08}, {"directions": {"": "steady"}}, "regressed", True),
        ({"score": -0.5}, {"directions": {"p": "ignored"}}, "regressed", False),
        ({"score": -0.5}, {"allow_undecided": True}, "regressed", True),
        ({"margin": -0.05}, {}, "unchanged", False),
        ({"margin": -0.05}, {"tolerances": {"": 0.02}}, "unchanged", False),
        ({"margin": -0.05}, {"tolerances": {"p:margin": 0.02}}, "regressed", True),
        ({"margin": -0.05}, {"tolerances": {"margin": 0.02}}, "regressed", True),
        ({"margin": -0.25}, {}, "regressed", True),
        ({"margin": -0.25}, {"tolerances": {"p": 0.3}}, "unchanged", False),
        ({"share": 0.05}, {}, "unchanged", False),
        ({"share": 0.05}, {"tolerances": {"share": 0.02}}, "shifted", True),
        ({"share": 0.2}, {}, "shifted", True),
        ({"share": -0.2}, {}, "shifted", True),
    ],
)
def test_the_policy_decides_what_fails(move, policy, change, fails):
    comparison = compare(moved(), moved(**move), Policy(**policy))
    assert (comparison.change, comparison.fails) == (change, fails)


def test_small_moves_of_margins_and_shares_are_one_line_of_notes():
    results = judge(results_of([moved(margin=-0.05, share=0.05)]), results_of([moved()]), Policy())
    (line,) = margin_lines(results)
    assert results.passed and "margin fell from 0.45" in line and "the attribute rose from 0.50" in line


def flipped(trials, count, share=0.5):
    """A perfect checkpoint that now misses its first trials."""
    return cell("p", "e", np.full(trials, 0.1), np.arange(trials) >= count, np.full(trials, share))


def test_a_fall_that_may_be_chance_passes_and_is_shown_with_its_interval():
    results = judge(results_of([flipped(24, 3)]), results_of([flipped(24, 0)]), Policy())
    (comparison,), (low, high) = results.comparison, results.comparison[0].figures[0].interval
    assert results.passed and comparison.word == "possible loss" and low < -0.125 < 0 < high
    for text in (" ".join(opening(results).sentences), results.to_frame().note[0]):
        assert "fell from 1.00 to 0.88" in text and f"{low:+.2f} to {high:+.2f}" in text


@pytest.mark.parametrize(
    ("share", "policy", "goal", "change", "fails"),
    [
        (0.5, {}, False, "undecided", True),
        (0.5, {"allow_undecided": True}, False, "undecided", False),
        (0.9, {"allow_undecided": True}, False, "shifted", True),
        (0.9, {}, True, "undecided", True),
    ],
)
def test_a_large_fall_on_few_trials_is_undecided_and_one_excuse_does_not_cover_two(share, policy, goal, change, fails):
    comparison = compare(flipped(12, 0), flipped(12, 3, share), Policy(**policy), goal=goal)
    assert (comparison.change, comparison.fails) == (change, fails)


def test_the_opening_gives_a_fall_and_a_rise():
    old, new = (
        [cell(p, "e", OLD, rate + WOBBLE) for p, rate in zip("pq", rates, strict=True)]
        for rates in [(0.9, 0.5), (0.6, 0.8)]
    )
    fall, rise = opening(judge(results_of(new), results_of(old), Policy())).sentences
    assert "fell from 0.90 to 0.60" in fall and "rose from 0.50 to 0.80" in rise


def test_other_images_are_not_compared():
    other = moved()
    other.trials[3].digest = "other"
    with pytest.raises(IncomparableError, match="other images"):
        compare(moved(), other, Policy())


MARGINS = np.linspace(0.1, 0.4, 24)


def test_a_collapse_of_the_score_is_a_regression_whatever_the_margins():
    comparison = compare(cell("p", "e", MARGINS / 100), cell("p", "e", -MARGINS / 100), Policy())
    assert (comparison.change, comparison.fails, comparison.scores) == ("regressed", True, (1, 0))
    third = np.where(np.arange(12) % 3, 0.001, -0.001)
    assert compare(cell("p", "e", abs(third)), cell("p", "e", third), Policy()).change == "undecided"


def test_no_margin_overrules_a_significant_gain_in_score():
    old = cell("p", "e", MARGINS + 0.3, np.full(24, 0.6))
    assert compare(old, cell("p", "e", MARGINS + WOBBLE, 0.9 + WOBBLE), Policy()).change == "improved"
    assert compare(old, cell("p", "e", MARGINS + WOBBLE, 0.6 + WOBBLE), Policy()).fails
