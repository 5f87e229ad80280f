"""Measures the figures in fix.md: python docs/measure_fixes.py GROCERY.csv [PART ...]"""

import sys
from pathlib import Path

import numpy as np
import pandas
from PIL import Image

from latent_probes import fix, load

SMALL, SIGLIP = "facebook/dinov2-small", "google/siglip-base-patch16-224"
SEARCH, FIGURES = ["photos.retrieval"], ["recall@1", "mAP", "recall@5"]


def embedded(spec: str, rows: pandas.DataFrame) -> np.ndarray:
    return load(spec).embed([Image.open(path) for path in rows.path])


def figures(cosines: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Recall@1, mAP and recall@5 in plain NumPy, with one query to a row."""
    right = np.take_along_axis(right, np.argsort(-cosines, axis=1), axis=1)
    precisions = (right.cumsum(axis=1) / np.arange(1, right.shape[1] + 1) * right).sum(axis=1) / right.sum(axis=1)
    return np.array([right[:, 0].mean(), precisions.mean(), right[:, :5].any(axis=1).mean()])


def among_themselves(vectors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    unit, itself = vectors / np.linalg.norm(vectors, axis=1, keepdims=True), np.eye(len(labels), dtype=bool)
    return figures(np.where(itself, -np.inf, unit @ unit.T), (labels[:, None] == labels) & ~itself)


def first_half(rows: pandas.DataFrame, seed: int) -> np.ndarray:
    """Five of each product's ten photos."""
    return (rows.sample(frac=1, random_state=seed).groupby("label").cumcount().sort_index() < 5).to_numpy()


def halves(rows: pandas.DataFrame) -> None:
    """Run `fix` on half of the photos, and set its headline beside what the other half gets."""
    vectors, labels, runs, proven = embedded(SMALL, rows), rows.label.to_numpy(str), [], 0
    for seed in range(20):
        seen = first_half(rows, seed)
        found = fix(SMALL, probes=SEARCH, photos=rows[seen][["path", "label"]])
        new, proven = vectors[~seen], proven + found.proven
        before, after = (among_themselves(some, labels[~seen]) for some in (new, (new - found.mean) @ found.matrix))
        lines = zip(found.ledger, after - before, strict=True)
        runs.append([(line.after - line.before, *line.interval, gain) for line, gain in lines])
    print(f"Proven in {proven} of {len(runs)}")
    for name, (claimed, low, high, true) in zip(FIGURES, np.transpose(runs, (1, 2, 0)), strict=True):
        print(
            f"{name}: claimed {claimed.mean():+.3f} ± {(high - low).mean() / 2:.3f}, true {true.mean():+.3f} "
            f"({true.min():+.3f} to {true.max():+.3f}), covered {((low <= true) & (true <= high)).sum()} times"
        )


def text(rows: pandas.DataFrame) -> None:
    """Fit SigLIP on half of the photos of every third product, and search the other half by caption."""
    products = sorted(set(rows.label))[::3]
    rows = rows[rows.label.isin(products)]
    seen, captions = first_half(rows, 0), [f"a photo of a {product}." for product in products]
    right = np.array(products)[:, None] == rows.label.to_numpy(str)[~seen]
    print(found := fix(SIGLIP, probes=SEARCH, photos=rows[seen][["path", "label"]]))
    images, texts = embedded(SIGLIP, rows[~seen]), load(SIGLIP).embed_text(captions)
    fixed = (images - found.mean) @ found.matrix
    for name, queries, photos in [
        ("plain", texts, images),
        ("with the images' mean", (texts - found.mean) @ found.matrix, fixed),
        ("with text_mean", (texts - found.text_mean) @ found.matrix, fixed),
    ]:
        cosines = queries @ photos.T / np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(photos, axis=1))
        by_text, zero_shot = figures(cosines, right)[1], figures(cosines.T, right.T)[0]
        print(f"{name}: text-to-image mAP {by_text:.3f}, zero-shot {zero_shot:.3f}")


def main(grocery: str, *asked: str) -> None:
    rows = pandas.read_csv(grocery)
    rows = rows.assign(path=[Path(grocery).parent / path for path in rows.path])
    parts = {
        "halves": lambda: halves(rows),
        "text": lambda: text(rows),
        "lighting": lambda: print(fix(SMALL, probes=["lighting.transfer"], photos=grocery, trials=24)),
    }
    for name in asked or parts:
        print(f"\n== {name}", flush=True)
        parts[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
