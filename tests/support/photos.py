"""Synthetic photos in class folders or as pairs. Their names hold `secret`, to show if one leaks into a report."""

import numpy as np
from PIL import Image

TINTS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


def photo(path, seed, tint=(128, 128, 128), gain=1.0):
    blocks = np.random.default_rng(seed).uniform(-35, 35, (4, 4, 3)) + tint
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((blocks * gain).astype(np.uint8)).resize((32, 32), Image.Resampling.NEAREST).save(path)
    return path


def classes(root, each=6):
    """Class folders. Returns each photo's relative path and label."""
    names = [(f"{label}/secret{i}.png", label) for label in TINTS for i in range(each)]
    for seed, (name, label) in enumerate(names):
        photo(root / name, seed, TINTS[label])
    return names


def pairs(root, count=8):
    """Each subject, and the same slightly darker."""
    for i in range(count):
        photo(root / "before" / f"secret{i}.png", i)
        photo(root / "after" / f"secret{i}.png", i, gain=0.97)
    return root
