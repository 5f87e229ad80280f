"""The scan's rate of false findings and its power, by simulation. Run with -s for the figures in the reference."""

import numpy as np
import pytest

from latent_probes.scan import findings
from support.planted import found, world

pytestmark = pytest.mark.slow
SEEDS = range(100)
SHAPES = {
    "30 classes": {},
    "3 classes": {"classes": 3, "noise": 2.5},
    "6 classes, groups of 5": {"classes": 6, "group_size": 5, "noise": 1.8},
    "40 skewed classes, groups of 3": {"classes": 40, "skew": 1, "group_size": 3},
}


def test_false_findings_with_separate_queries():
    runs = 0
    for seed in SEEDS:
        photos = world(seed, group_size=2)
        photos.columns["split"] = np.where(photos.groups < 60, "query", "gallery")
        runs += bool(photos.evaluate().scan)
    print(f"\nseparate queries, groups of 2: {runs} of {len(SEEDS)} runs have a finding")
    assert runs <= 9


@pytest.mark.parametrize("shape", SHAPES)
def test_false_findings(shape):
    runs = sum(bool(world(seed, **SHAPES[shape]).evaluate().scan) for seed in SEEDS)
    print(f"\n{shape}: {runs} of {len(SEEDS)} runs have a finding")
    assert runs <= 9  # a true rate of 5% exceeds this 3% of the time


def test_under_anisotropic_noise_a_finding_is_a_direction_that_truly_costs_map(monkeypatch):
    """Each direction that is found is projected out of 600 other photos of the same classes."""
    distractions, real = [], findings.find_distractions
    monkeypatch.setattr(findings, "find_distractions", lambda *given: distractions.extend(real(*given)) or distractions)
    with_findings = false = 0
    for seed in SEEDS:
        distractions.clear()
        every = world(seed, photos=900, decay=0.5)
        photos, fresh = every.part(slice(300)), every.part(slice(300, None))
        results, before = photos.evaluate(), fresh.mean_ap()
        gains = [
            fresh.mean_ap(fresh.vectors - fresh.vectors @ axes.T @ axes) - before
            for axes in (distraction.candidate.axes[0] for distraction in distractions)
        ]
        with_findings += bool(results.scan)
        false += any(finding.name for finding in results.scan) or any(gain <= 0 for gain in gains)
    print(f"\nanisotropic noise: {with_findings} runs have a finding, and {false} a false one")
    assert false <= 9


@pytest.mark.parametrize("shape", SHAPES)
def test_power_for_a_distraction(shape):
    named = 0
    for seed in SEEDS:
        photos = world(seed, **SHAPES[shape])
        third = photos.third()
        photos.columns |= {"noisy_copy": third + photos.rng.normal(0, 0.3, 300), "cause": third}
        named += found(photos.plant(photos.along(third)).evaluate()) == [("distraction", "cause")]
    print(f"\n{shape}: the cause is the one finding in {named} of {len(SEEDS)} runs")
    assert named >= 90


@pytest.mark.parametrize("loss", [0.05, 0.1])
def test_power_for_a_weak_spot(loss):
    """Noise on a third of the photos also hides them as answers, so a weak spot's cost is about half of the loss."""
    costs = []
    for seed in SEEDS:
        photos = world(seed)
        photos.columns["cause"] = third = photos.third()
        results = photos.plant(third[:, None] * photos.rng.standard_normal((300, 64)), loss).evaluate()
        costs += [results.scan[0].cost] if found(results) == [("weak", "cause")] else []
    print(f"\na loss of {loss}: the one finding in {len(costs)} of {len(SEEDS)} runs, costing {np.mean(costs):.3f}")
    assert len(costs) >= (90 if loss == 0.1 else 60)
