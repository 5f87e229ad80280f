"""1,000 queries against 100,000 vectors of width 768."""

import subprocess
import sys

import numpy as np
import pytest

from latent_probes.numerics.retrieval import BLOCK, AnswerKey, retrieve

GALLERY, QUERIES, WIDTH = 100_000, 1000, 768


def problem(classes):
    rng = np.random.default_rng(0)
    labels = np.arange(GALLERY + QUERIES) % classes
    centres = rng.standard_normal((classes, WIDTH), dtype=np.float32)
    vectors = rng.standard_normal((GALLERY + QUERIES, WIDTH), dtype=np.float32)
    for start in range(0, len(vectors), 1000):
        some = vectors[start : start + 1000]
        some += 0.3 * centres[labels[start : start + 1000]]
        some /= np.linalg.norm(some, axis=1, keepdims=True)
    return vectors[GALLERY:], vectors[:GALLERY], labels[GALLERY:], labels[:GALLERY]


def scored(queries, gallery, query_labels, gallery_labels):
    groups = range(GALLERY, GALLERY + QUERIES), range(GALLERY)
    return retrieve(queries, gallery, AnswerKey(query_labels.tolist(), gallery_labels.tolist(), *groups))


@pytest.mark.parametrize("classes", [2, 100, 10_000])
def test_against_the_bare_product_and_top_k(classes, in_turn, figure):
    queries, gallery, query_labels, gallery_labels = problem(classes)
    recall, step = {}, BLOCK // GALLERY

    def bare():
        blocks = (queries[start : start + step] @ gallery.T for start in range(0, QUERIES, step))
        top = np.array([np.argpartition(row, -5)[-5:].copy() for block in blocks for row in block])
        recall["bare"] = (gallery_labels[top] == query_labels[:, None]).any(axis=1).mean()

    def ours():
        recall["ours"] = scored(queries, gallery, query_labels, gallery_labels).recall(5).mean()

    mine, theirs = in_turn(ours, bare, 3)
    ratios = [a / b for a, b in zip(mine, theirs, strict=True)]
    figure(f"100,000 vectors in {classes:,} classes, times the bare product and top 5", ratios, most=2)
    assert recall["ours"] == pytest.approx(recall["bare"], abs=0.002)


def test_peak_memory(benchmark, figure):
    """In a process of its own. The peak needs Linux."""
    status = benchmark.pedantic(lambda: subprocess.check_output([sys.executable, __file__], text=True))
    (peak,) = (int(line.split()[1]) for line in status.splitlines() if line.startswith("VmHWM"))
    figure("100,000 vectors, peak memory in GB", [peak * 1024 / 1e9], most=1.5)
    assert peak * 1024 > GALLERY * WIDTH * 4


if __name__ == "__main__":
    from pathlib import Path

    scored(*problem(100))
    print(Path("/proc/self/status").read_text())
