"""The scan's rate of false findings and its power, by simulation. Run with -s for the figures in the reference."""

import numpy as np
import pytest

from latent_probes.scan import findings
from support.planted import world

pytestmark = pytest.mark.slow
SEEDS = range(100)
SHAPES = {
    "30 classes": {},
    "3 classes": {"classes": 3, "noise": 2.5},
    "6 classes, groups of 5": {"classes": 6, "group_size": 5, "noise": 1.8},
    "40 skewed classes, groups of 3": {"classes": 40, "skew": 1, "group_size": 3},
}
NULL_SHAPES = SHAPES | {
    "60 classes": {"classes": 60},
    "2 classes, groups of 10": {"classes": 2, "group_size": 10, "noise": 2.5},
    "separate queries, groups of 2": {"group_size": 2},
}
SPECTRA = {
    "noise that falls as 1/sqrt(k)": {"decay": 0.5},
    "noise that falls as 1/k": {"decay": 1},
    "noise and class means that fall as 1/k": {"decay": 1, "class_decay": 1, "noise": 1},
    "class means that fall faster than the noise": {"decay": 0.5, "class_decay": 0.75},
}


def kinds_and_names(found):
    return [(finding.kind, finding.name) for finding in found]


@pytest.mark.parametrize("shape", NULL_SHAPES)
def test_false_findings(shape):
    queries = np.arange(300) < 120 if "separate queries" in shape else None
    runs = sum(bool(world(seed, **NULL_SHAPES[shape]).findings(queries)) for seed in SEEDS)
    print(f"\n{shape}: {runs} of {len(SEEDS)} runs have a finding")
    assert runs <= 9  # a true rate of 5% exceeds this 3% of the time


@pytest.mark.parametrize("spectrum", SPECTRA)
def test_under_anisotropic_noise_a_finding_is_a_direction_that_truly_costs_map(monkeypatch, spectrum):
    """Each direction that is found is projected out of 600 other photos of the same classes."""
    distractions, real = [], findings.find_distractions
    monkeypatch.setattr(findings, "find_distractions", lambda *given: distractions.extend(real(*given)) or distractions)
    with_findings, false, costs, true_gains = 0, 0, [], []
    for seed in SEEDS:
        distractions.clear()
        every = world(seed, photos=900, **SPECTRA[spectrum])
        found, halves = every.part(slice(300)).findings(), [every.part(slice(at, at + 300)) for at in (300, 600)]
        gains = [
            np.mean(
                [fresh.mean_ap(fresh.vectors - fresh.vectors @ axes.T @ axes) - fresh.mean_ap() for fresh in halves]
            )
            for axes in (distraction.candidate.axes[0] for distraction in distractions)
        ]
        with_findings += bool(found)
        false += any(finding.name for finding in found) or any(gain <= 0 for gain in gains)
        costs += [distraction.cost.value for distraction in distractions]
        true_gains += gains
    print(f"\n{spectrum}: {with_findings} runs have a finding, and {false} a false one")
    print(f"The mean cost is {np.mean(costs):.3f}, and the mean gain on fresh photos {np.mean(true_gains):.3f}")
    assert false <= 9 and np.mean(costs) == pytest.approx(np.mean(true_gains), abs=0.01)


@pytest.mark.parametrize("shape", SHAPES)
def test_power_for_a_distraction(shape):
    named = 0
    for seed in SEEDS:
        photos = world(seed, **SHAPES[shape])
        third = photos.third()
        photos.columns |= {"noisy_copy": third + photos.rng.normal(0, 0.3, 300), "cause": third}
        named += kinds_and_names(photos.plant(photos.along(third)).findings()) == [("distraction", "cause")]
    print(f"\n{shape}: the cause is the one finding in {named} of {len(SEEDS)} runs")
    assert named >= 90


@pytest.mark.parametrize("shape", [*SHAPES, "60 classes"])
def test_power_and_cost_of_a_weak_spot(shape):
    """Noise on a third of the photos lowers mAP by 0.05."""
    named, alone = [], 0
    for seed in SEEDS:
        photos = world(seed, **NULL_SHAPES[shape])
        photos.columns["cause"] = third = photos.third()
        found = photos.plant(third[:, None] * photos.rng.standard_normal((300, 64))).findings()
        named += [finding for finding in found if (finding.kind, finding.name) == ("weak", "cause")]
        alone += kinds_and_names(found) == [("weak", "cause")]
    cost = np.mean([finding.cost for finding in named])
    covered = np.mean([low < 0.05 < high for low, high in (finding.interval for finding in named)])
    print(f"\n{shape}: named in {len(named)} runs, alone in {alone}, costing {cost:.3f}; {covered:.0%} cover 0.05")
    assert covered >= 0.9 and alone >= len(named) - 5
    if shape in SHAPES:
        assert len(named) >= 90 and cost == pytest.approx(0.05, abs=0.01)
    else:  # five photos of a class say too little, and the runs that find it are those in which it looks worst
        assert len(named) >= 60
