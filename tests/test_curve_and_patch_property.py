"""Seeded checkpoints on curves and patches: `evaluate` and `compare` agree, a large fall fails, and a copy passes."""

import hashlib

import numpy as np
import pytest

from latent_probes import evaluate
from support import searchers
from support.patch_toys import Colours, Places, ramps


def blind_below(brightness, salt):
    sees, guesses = searchers.sound(), searchers.guessing()

    def vector(image):
        luck = hashlib.md5(image.tobytes() + bytes([salt])).digest()[0] / 128 - 1
        return (guesses if np.asarray(image).mean() / 113 < brightness * 2**luck else sees)([image])[0]

    return lambda batch: np.array([vector(image) for image in batch])


def curve_case(rng, is_worse, folder):
    brightness, salt = rng.uniform(0.03, 0.08), int(rng.integers(256))
    asked = {"photos": searchers.rows(int(rng.integers(5, 8))), "curves": {"dark": (0.8, 0.4, 0.2, 0.1, 0.05)}}
    new = blind_below(brightness * (rng.uniform(5, 9) if is_worse else 1), salt)
    return blind_below(brightness, salt), new, asked | {"probes": ["curve.dark"]}


def patch_case(rng, is_worse, folder):
    grid, photos = int(rng.choice([7, 14])), ramps(folder, int(rng.integers(20, 26)), size=(96, 64))
    asked = {"photos": photos, "probes": ["patches.match", "patches.position"], "photo_trials": 9}
    return Colours(grid), (Places if is_worse else Colours)(grid), asked


@pytest.mark.integration
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("case", [curve_case, patch_case])
def test_a_large_fall_fails_and_a_copy_passes(case, seed, project):
    is_worse = seed % 2 == 1
    old, new, asked = case(np.random.default_rng(seed), is_worse, project.path / "data")
    baseline = evaluate(old, name="m", cache=False, **asked)
    gated = evaluate(new, name="m", cache=False, baseline=baseline, **asked)
    falls = [result.score - gated.get(result.probe).score for result in baseline.results]
    assert min(falls) > 0.2 if is_worse else max(map(abs, falls)) < 1e-6
    assert {comparison.change for comparison in gated.comparison} == {"regressed" if is_worse else "unchanged"}
    assert gated.passed != is_worse
    baseline.save(project.path / "old")
    gated.save(project.path / "new")
    project.cli("compare", "old/results.json", "new/results.json").expect(int(is_worse))
