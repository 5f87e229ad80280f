"""The step of a sweep that is recommended for shipping."""

import numpy as np
import pytest

from latent_probes.gate.judge import judge
from latent_probes.gate.policy import Policy
from latent_probes.reports.summary import opening
from support.cells import cell, results_of
from support.project import QUICK

MARGINS = np.linspace(0.1, 0.4, 24)
WOBBLE = np.tile([0.002, -0.002], 12)


def swept(gains, policy, harms=(), **specs):
    rows = [cell("goal", f"step-{i}", MARGINS, 0.5 + gain + WOBBLE * bool(i)) for i, gain in enumerate(gains)]
    rows += [cell("other", f"step-{i}", MARGINS - 0.2 * (i in harms)) for i in range(len(gains))]
    return judge(results_of(rows, sweep="run", specs=specs), None, Policy(**policy))


@pytest.mark.parametrize(
    ("gains", "policy", "harms", "step"),
    [
        ([0, 0.1, 0.3, 0.2], {}, (), "step-2"),
        ([0, 0.1, 0.3, 0.2], {}, (2,), "step-3"),
        ([0, 0, 0.3], {}, (2,), None),
        ([0, 0.01], {}, (), "step-1"),
        ([0, -0.05, -0.08, 0.1], {"directions": {"goal": "lower"}}, (), "step-2"),
    ],
)
def test_the_step_to_ship_is_the_best_that_passes(gains, policy, harms, step):
    results = swept(gains, policy | {"goal": "goal"}, harms)
    assert results.sweeps[0].recommended == step
    assert opening(results).headline.startswith(f"Ship {step}" if step else "No step is shown to be better on goal")


def test_a_real_gain_under_the_tolerance_is_a_small_gain():
    results = swept([0, 0.01], {"goal": "goal"})
    assert [(c.change, c.small_gain) for c in results.comparison] == [("unchanged", True), ("unchanged", False)]
    assert results.sweeps[0].gain.interval[0] < results.sweeps[0].gain.difference == pytest.approx(0.01)
    assert "small gain" in results._repr_html_()


def test_neither_a_margin_nor_a_control_is_shipped():
    rows = [cell("goal", f"step-{i}", MARGINS + 0.2 * i + WOBBLE * i) for i in range(2)]
    results = judge(results_of(rows, sweep="run"), None, Policy(goal="goal"))
    assert results.comparison[0].change == "improved" and results.sweeps[0].recommended is None
    assert swept([0, 0.2], {"goal": "goal"}, **{"step-1": "random:vit"}).sweeps[0].recommended is None


def test_steps_that_are_equally_good_are_called_tied():
    assert "It is tied with step-2" in " ".join(opening(swept([0, 0.3, 0.3, 0.1], {"goal": "goal"})).sentences)


@pytest.mark.parametrize(("goal", "step"), [("goal", "step-1"), ("other", None)])
def test_a_share_may_shift_on_the_goal_alone(goal, step):
    rows = [cell("goal", f"step-{i}", MARGINS, 0.5 + 0.3 * i + WOBBLE * i, 0.3 + 0.2 * i + WOBBLE) for i in range(2)]
    rows += [cell("other", f"step-{i}", MARGINS, 0.5 + 0.3 * i + WOBBLE * i) for i in range(2)]
    results = judge(results_of(rows, sweep="run"), None, Policy(goal=goal))
    assert (results.sweeps[0].recommended, results.passed) == (step, step is not None)
    assert ("goal first shifted at step-1" in " ".join(opening(results).sentences)) == (step is None)


def test_a_goal_needs_a_sweep(project):
    project.run(*QUICK, "--probe-model=pixels", "--probe-goal=analogy.colour").expect(4, "steps of a sweep")
