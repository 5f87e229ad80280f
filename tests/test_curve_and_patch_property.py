"""Seeded checkpoints on curves and patches: all fronts give one verdict, from figures that NumPy confirms."""

import json
import os
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import ImageEnhance

from latent_probes import ProbeError, evaluate, read_results
from latent_probes.gate.judge import judge
from latent_probes.gate.policy import Policy
from latent_probes.measures.patches import PatchMatch, PatchPosition
from support import searchers
from support.patch_toys import checkpoint, plain_rate, smooth_noise

pytestmark = pytest.mark.integration

FAULTS = (None, "drop", "lost", "error")
CASES = int(os.environ.get("LATENT_PROBES_CASES", "12"))
MODEL = "--probe-model=m=py:support.patch_toys:saved_checkpoint"
DARK = (0.8, 0.4, 0.2, 0.1, 0.05)
MEASURES = {"patches.match": PatchMatch, "patches.position": PatchPosition}


@dataclass
class Case:
    family: str
    fault: str | None
    rows: list
    #: The arguments of the two toys, and the options that both runs share.
    old: dict
    new: dict
    options: dict

    @property
    def probes(self):
        return ["curve.dark"] if self.family == "curve" else list(MEASURES)


def random_case(family, seed):
    """Without a fault, the new checkpoint differs from the old one only in its noise."""
    rng, fault = np.random.default_rng(seed), FAULTS[seed % len(FAULTS)]
    if family == "curve":
        rows, options = searchers.rows(int(rng.integers(4, 8))), {"curves": f"dark={','.join(map(str, DARK))}"}
        old = {"brightness": rng.uniform(0.03, 0.08), "spread": 1}
        worse = {"brightness": old["brightness"] * rng.uniform(5, 9)}
    else:
        rows = [{"image": smooth_noise([seed, n]), "label": f"c{n % 4}"} for n in range(rng.integers(24, 29))]
        options = {"photo_trials": int(rng.integers(9, 12))}
        old, worse = (
            {"grid": int(rng.choice([7, 14, 16])), "place": rng.uniform(0, 0.1)},
            {"place": rng.uniform(0.95, 1.2)},
        )
    old |= {"family": family, "seed": 1}
    return Case(
        family, fault, rows, old, old | {"seed": 2, "fault": fault} | (worse if fault == "drop" else {}), options
    )


def plain_recall(case, toy):
    """The mean recall@1 over the ladder."""
    photos, labels = [row["image"] for row in case.rows], np.array([row["label"] for row in case.rows])
    gallery = toy(photos) / np.linalg.norm(toy(photos), axis=1, keepdims=True)
    recalls = []
    for level in DARK:
        cosines = toy([ImageEnhance.Brightness(photo).enhance(level) for photo in photos]) @ gallery.T
        np.fill_diagonal(cosines, -np.inf)
        recalls.append(np.mean(labels[cosines.argmax(axis=1)] == labels))
    return np.mean(recalls)


def plain_score(case, probe, toy, crops):
    if case.family == "curve":
        return plain_recall(case, toy)
    tokens = (toy.patches(pair).reshape(2, toy.grid**2, -1) for pair in crops[probe].values())
    pairs = zip(crops[probe].values(), tokens, strict=True)
    return np.mean([plain_rate(*pair, overlapping=probe == "patches.match") for pair in pairs])


@pytest.fixture
def crops(monkeypatch):
    """The images of each patch trial that is run, which are all that the NumPy check takes from the product."""
    seen = {probe: {} for probe in MEASURES}
    for probe, measure in MEASURES.items():

        def watch(_, trial, images, seen=seen[probe]):
            seen[images[0].tobytes()] = images
            return {}

        monkeypatch.setattr(measure, "controls", watch)
    return seen


@pytest.mark.parametrize("seed", [seed for seed in range(CASES) if FAULTS[seed % len(FAULTS)] in (None, "drop")])
@pytest.mark.parametrize("family", ["curve", "patches"])
def test_the_gate_and_the_leader_follow_the_figures(family, seed, crops):
    case = random_case(family, seed)
    toys = {"old": checkpoint(**case.old), "new": checkpoint(**case.new)}
    results = evaluate(toys, photos=case.rows, probes=case.probes, against="old", cache=False, **case.options)
    assert [comparison.probe for comparison in results.comparison] == case.probes
    for comparison in results.comparison:
        before, after = (plain_score(case, comparison.probe, toy, crops) for toy in toys.values())
        assert comparison.scores == pytest.approx((before, after), abs=0.002)
        assert before - after > 0.2 if case.fault else abs(before - after) < 0.03
        assert comparison.change == ("regressed" if case.fault else "unchanged")
    leads = [(lead.better, lead.probe) for lead in results.ranking]
    assert leads == [("old", probe) for probe in case.probes if case.fault]
    assert results.passed == (not case.fault) and judge(results, None, Policy(against="new")).passed


def flags(options):
    return [f"--probe-{name.replace('_', '-')}={value}" for name, value in options.items()]


def evaluate_passes(case, **options):
    try:
        return evaluate(checkpoint(**case.new), name="m", probes=case.probes, cache=False, **options).passed
    except ProbeError:
        return False


@pytest.mark.parametrize("seed", range(CASES))
@pytest.mark.parametrize("family", ["curve", "patches"])
def test_the_fronts_agree_and_none_passes_a_fault(family, seed, project):
    """A curve is lost when its option is left out, and a patch probe when the model gives no patches."""
    case, rng = random_case(family, seed), np.random.default_rng(seed)
    data = {"photos": searchers.saved(project.path / "data", case.rows)}
    project.write("checkpoint.json", json.dumps(case.old))
    project.run("-m", family, MODEL, *flags(data | case.options), "--probe-save-baseline=base.json").expect(0)

    project.write("checkpoint.json", json.dumps(case.new))
    asked = data if (family, case.fault) == ("curve", "lost") else data | case.options
    policy = rng.choice([{}, {"tolerance": 0.05}, {"direction": "steady"}, {"drift": 0.9}])
    selection = [["-m", family], ["-k", " or ".join(case.probes)], ["-m", f"{family} or hue"]][seed % 3]
    run = ["--pyargs", "latent_probes.probes", *selection, MODEL, *flags(asked), "--probe-search=0"]
    extras = [[], ["--reruns=2"], ["--probe-compress=int8"]][rng.integers(3)]
    gated = project.pytest(*run, *flags(policy), *extras, "--probe-baseline=base.json", "--probe-report=gated")
    assert gated.status in (0, 1), gated.output
    project.pytest(*run, "--probe-report=plain")
    passed = {
        "pytest": gated.status == 0,
        "results.json": read_results(project.path / "gated/results.json").passed,
        "summary.md": "The gate passes" in (project.path / "gated/summary.md").read_text(),
        "compare": project.cli("compare", "base.json", "plain/results.json", *flags(policy)).status == 0,
        "evaluate": evaluate_passes(case, baseline=project.path / "base.json", **asked | policy),
    }
    assert passed == dict.fromkeys(passed, case.fault is None), gated.output
