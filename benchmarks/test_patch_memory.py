"""The patch probes' peak memory at 160 trials, beside that at 16."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

PHOTOS = 320


class WidePatches:
    """It takes no memory itself, and its patches are as large as a base model's."""

    weights = np.random.default_rng(0).standard_normal((3, 768), np.float32)

    def embed(self, images):
        return [np.asarray(image.resize((4, 4)), float).ravel() - 127.5 for image in images]

    def patches(self, images):
        return np.array([np.asarray(image.resize((16, 16)), np.float32) - 127.5 for image in images]) @ self.weights


def test_ten_times_the_trials(tmp_path, in_turn, figure):
    """Each in a process of its own, with the cache off. The peak needs Linux."""
    rng, runs = np.random.default_rng(0), {}
    for number in range(PHOTOS):
        Image.fromarray(rng.integers(0, 256, (64, 64, 3), np.uint8)).save(tmp_path / f"{number}.png")

    def run(trials):
        runs[trials] = list(
            map(int, subprocess.check_output([sys.executable, __file__, tmp_path, str(trials)]).split())
        )

    in_turn(lambda: run(160), lambda: run(16), 1)
    (high, more_passes), (low, passes) = runs[160], runs[16]
    figure("Times the peak memory", [high / low], most=1.2, note=f"{high // 1024} MB against {low // 1024} MB.")
    assert more_passes - passes == 3 * (160 - 16)


if __name__ == "__main__":
    from latent_probes import evaluate

    probes = ["patches.match", "patches.position"]
    results = evaluate(WidePatches(), probes=probes, photos=sys.argv[1], photo_trials=int(sys.argv[2]), cache="off")
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(peak, results.encoders["model"].forward_passes)
