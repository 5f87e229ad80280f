"""How often the gate and the ranking see a difference between two checkpoints that search equally well."""

import numpy as np
import pytest

from support.equals import alarms, layout

#: Each has the noise at which it is hardest to judge: recall near 0.7, and checkpoints that share no error.
LAYOUTS = {
    "one match each": ({"photos": 120, "classes": 60, "sites": 5}, 0.7),
    "classes of four": ({"photos": 120, "classes": 30}, 0.9),
    "six classes": ({"photos": 120, "classes": 6, "sites": 5}, 1.5),
    "two classes": ({"photos": 160, "classes": 2}, 3),
    "few photos": ({"photos": 40, "classes": 4}, 1.5),
    "one hard class": ({"photos": 120, "classes": 20}, np.array([2] + [0.3] * 19)),
    "a gallery of its own": ({"photos": 160, "classes": 40, "split": True}, 0.8),
    "200 queries": ({"photos": 200, "classes": 10}, 1.3),
    "three large groups": ({"photos": 260, "classes": 8, "largest_group": 40}, 1.3),
}


def simulate(name, galleries):
    rng, (shape, noise) = np.random.default_rng(0), LAYOUTS[name]
    outcomes = [pair for _ in range(galleries) for pair in alarms(rng, *layout(rng, **shape), noise, 0, 6)]
    regressed, failed, ranked, recall = np.mean(outcomes, axis=0)
    print(f"{name}, recall {recall:.2f}: {regressed:.3f} regress, {failed:.3f} fail, {ranked:.3f} are ranked")
    assert regressed <= 0.05 and ranked <= 0.05
    # From 200 queries on, a fall of 0.1 is undecided even if it is chance, as it often is with large groups.
    assert failed <= (0.25 if "largest_group" in shape else 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
def test_equal_checkpoints_raise_few_alarms(name):
    simulate(name, 30)


@pytest.mark.integration
def test_equal_checkpoints_raise_few_alarms_in_a_short_simulation():
    simulate("few photos", 6)
