"""Seeded galleries of every shape, put to pytest, `compare` and `evaluate`, and checked against plain NumPy."""

import os

import numpy as np
import pytest

from latent_probes import evaluate, read_results
from latent_probes.gate.judge import judge
from latent_probes.gate.policy import Policy
from latent_probes.reports.summary import opening
from support import numbered

CASES = int(os.environ.get("LATENT_PROBES_CASES", "12"))
#: One for each kind of new checkpoint.
QUICK_CASES = 6


def random_case(seed):
    """Labels, groups, and the vectors of two checkpoints."""
    rng = np.random.default_rng(seed)
    large = rng.integers(20, 121, rng.choice([0, 1, 3]))
    sizes = np.concatenate([large, rng.integers(1, rng.choice([2, 5]), 220)])
    groups = np.repeat(np.arange(len(sizes)), sizes)[: 230 + large.sum() // 2]
    classes = rng.integers(3, 25)
    labels = rng.choice(classes, len(sizes), p=rng.dirichlet(np.full(classes, rng.choice([0.7, 20]))))[groups]

    def checkpoint(width, noise):
        return numbered.clusters(labels, noise * (width / 32) ** 0.3, width, rng.integers(10**6))

    old = checkpoint(rng.choice([8, 64, 768]), rng.uniform(0.5, 1.3))
    other = rng.normal(size=old.shape) * old.std()
    makers = [
        lambda: checkpoint(rng.choice([8, 64, 768]), rng.uniform(0.4, 1.6)),
        lambda: np.where(groups[:, None] < max(len(large), 1), other[groups] + 0.3 * other, old),
        lambda: old + rng.uniform(0.3, 1.5) * other,
        lambda: (
            old + 2 * other[np.arange(len(labels)) // 2] * (labels == labels[np.arange(len(labels)) // 2 * 2])[:, None]
        ),
        lambda: np.where(labels[:, None] == labels[0], other, old),
        lambda: np.hstack(
            [old + 3 * np.array([old[labels == label].mean(axis=0) for label in labels]), np.full((len(old), 1), 99)]
        ),
    ]
    return labels, groups, old, makers[seed % len(makers)]()


def figures(vectors, labels, groups):
    """Recall, mAP, and how many queries there are."""
    hits, precisions = numbered.truth(vectors, labels, groups)
    return np.array([hits.mean(), precisions.mean()]), len(hits)


def check(judged, labels, groups, old, new):
    (before, queries), (after, _) = figures(old, labels, groups), figures(new, labels, groups)
    (comparison,) = judged.comparison
    shown = np.array([(change.old, change.new) for change in comparison.figures[:2]])
    np.testing.assert_allclose(shown, np.transpose([before, after]), atol=0.01)  # a near tie may fall either way
    if queries >= 200 and (before - after).max() >= 0.1:
        assert comparison.change in ("regressed", "undecided") and not judged.passed
    if all(change.new >= change.old for change in comparison.figures):
        assert judged.passed
    return comparison.change


@pytest.mark.parametrize(
    "seed",
    [*range(QUICK_CASES), *(pytest.param(seed, marks=pytest.mark.integration) for seed in range(QUICK_CASES, CASES))],
)
def test_the_gate_and_the_leader_follow_the_figures(seed):
    labels, groups, old, new = random_case(seed)
    models = {"old": numbered.looking_up(old), "new": numbered.looking_up(new)}
    asked = {"photos": numbered.rows(labels, group=groups), "probes": ["photos.retrieval"], "cache": False}
    results = evaluate(models, against="old", **asked)
    check(results, labels, groups, old, new)
    check(judge(results, None, Policy(against="new")), labels, groups, new, old)

    truth = {name: figures(vectors, labels, groups)[0] for name, vectors in [("old", old), ("new", new)]}
    for lead in results.ranking:
        assert (truth[lead.better] >= truth[lead.worse]).any()
        assert f"{lead.better} leads" in opening(judge(results, None, Policy())).headline


def test_the_cases_hold_large_falls_and_clear_gains():
    moves = [figures(new, *rest)[0] - figures(old, *rest)[0] for *rest, old, new in map(random_case, range(6))]
    assert all(figures(old, *rest)[1] >= 200 for *rest, old, _ in map(random_case, range(6)))
    assert sum(move.min() <= -0.1 for move in moves) >= 2 and any(move.min() >= 0 for move in moves)


@pytest.mark.integration
@pytest.mark.parametrize("seed", range(1, CASES, 4))
def test_the_three_fronts_give_that_verdict(seed, project):
    labels, groups, old, new = random_case(seed)
    photos = numbered.saved(project.path / "data", labels, group=groups)
    np.save(project.path / "new", new)
    asked = {"photos": photos, "probes": ["photos.retrieval"], "name": "m"}
    baseline = evaluate(numbered.looking_up(old), **asked)
    baseline.save(project.path / "old")
    called = evaluate(numbered.looking_up(new), baseline=baseline, **asked)
    run = ["-k", "photos.retrieval", f"--probe-photos={photos}", numbered.model("new", "m")]
    project.run(*run, "--probe-baseline=old/results.json").expect(int(not called.passed))
    ran = read_results(project.path / "probe-report/results.json")
    assert check(ran, labels, groups, old, new) == check(called, labels, groups, old, new)
    project.cli("compare", "old/results.json", "probe-report/results.json").expect(int(not called.passed))
