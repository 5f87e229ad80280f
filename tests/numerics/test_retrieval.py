"""The search of a gallery and the robustness index, against other implementations."""

import tracemalloc

import numpy as np
import pytest

from latent_probes.numerics import retrieval
from latent_probes.numerics.distances import euclidean, margin, unit
from latent_probes.numerics.neighbours import Confounder, neighbourhoods
from latent_probes.numerics.rates import bar_above_chance
from latent_probes.numerics.retrieval import AnswerKey, retrieve


def cloud(seed, count=120, classes=4, sites=3, by_label=1.0, by_site=0.7, group_size=1):
    """Unit vectors with their labels, sites, and answer key for each against the others."""
    rng = np.random.default_rng(seed)
    labels, values = rng.integers(classes, size=count), rng.integers(sites, size=count)
    signal = by_label * rng.normal(size=(classes, 16))[labels] + by_site * rng.normal(size=(sites, 16))[values]
    groups = np.arange(count) // group_size
    return unit(signal + 1.5 * rng.normal(size=(count, 16))), labels, values, AnswerKey(labels, labels, groups, groups)


@pytest.mark.parametrize("group_size", [1, 5])
def test_blocks_agree_with_the_full_matrix(group_size, monkeypatch):
    monkeypatch.setattr(retrieval, "BLOCK", 7 * 120)
    vectors, labels, _, key = cloud(0, group_size=group_size)
    retrieved = retrieve(vectors, vectors, key)
    for i, row in enumerate(euclidean(vectors, vectors)):
        allowed = key.gallery_groups != key.query_groups[i]
        distances, right = row[allowed], labels[allowed] == labels[i]
        assert retrieved.margin[i] == pytest.approx(margin(distances[right].min(), distances[~right].min()))
        assert retrieved.rank[i] == right[distances.argsort()].argmax() + 1
        ranks = np.flatnonzero(right[distances.argsort()]) + 1
        assert retrieved.average_precision[i] == pytest.approx(np.mean(np.arange(1, len(ranks) + 1) / ranks), abs=1e-3)
        assert row[retrieved.target[i]] == distances[right].min() and row[retrieved.rival[i]] == distances[~right].min()
    assert 0.5 < retrieved.recall().mean() < retrieved.recall(5).mean()


@pytest.mark.integration
def test_average_precision_is_scikit_learns():
    metrics = pytest.importorskip("sklearn.metrics")
    vectors, labels, _, key = cloud(0, group_size=5)
    retrieved = retrieve(vectors, vectors, key)
    for i, row in enumerate(euclidean(vectors, vectors)):
        allowed = key.gallery_groups != key.query_groups[i]
        expected = metrics.average_precision_score(labels[allowed] == labels[i], -row[allowed])
        assert retrieved.average_precision[i] == pytest.approx(expected, abs=1e-3)


def test_a_tie_is_a_miss():
    vectors, labels = unit(np.ones((12, 4))), [0, 1] * 6
    key = AnswerKey(labels, labels, range(12), range(12))
    retrieved = retrieve(vectors, vectors, key)
    assert set(retrieved.margin) == {0} and set(retrieved.rank) == {7} and key.chance() == pytest.approx(5 / 11)
    sites = [0, 0, 1, 1] * 3
    assert neighbourhoods(vectors, vectors, Confounder(key, sites, sites), k=3).index == 0


def test_distances_too_small_for_a_cosine_are_told_apart():
    gallery = unit(np.array([[1, 1e-4, 0], [1, 0, 3e-4]])).astype(np.float32)
    retrieved = retrieve(np.float32([[1, 0, 0]]), gallery, AnswerKey(["a"], ["a", "b"], [0], [1, 2]))
    assert (
        retrieved.margin[0] == pytest.approx(0.5, abs=1e-3) and retrieved.rank[0] == retrieved.average_precision[0] == 1
    )


def test_no_full_matrix_is_held(monkeypatch):
    monkeypatch.setattr(retrieval, "BLOCK", 100_000)
    vectors, _, _, key = cloud(0, count=2000)
    tracemalloc.start()
    retrieve(vectors, vectors, key)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 2000 * 4 / 4


@pytest.mark.integration
@pytest.mark.parametrize("group_size", [1, 4])
@pytest.mark.parametrize("k", [1, 5, 21, None])
@pytest.mark.filterwarnings("ignore:.*support is")
def test_the_robustness_index_is_cromas(k, group_size):
    croma = pytest.importorskip("croma", reason="croma, of the test dependency group, is not installed")
    import pandas as pd

    vectors, labels, sites, key = cloud(1, group_size=group_size)
    ours = neighbourhoods(vectors, vectors, Confounder(key, sites, sites), k)
    names = {"sample_id": range(120), "image_path": range(120), "group_id": key.query_groups}
    manifest = pd.DataFrame(names | {"label": labels, "site": sites}).astype(str)
    theirs = croma.RI.compute(vectors, manifest, confounder_column="site", k_candidates=[ours.k])
    assert ours.index == pytest.approx(theirs.value) and 0.3 < ours.index < 0.95


@pytest.mark.parametrize(("classes", "sites"), [(2, 2), (2, 8), (8, 2)])
def test_vectors_that_know_nothing_score_the_stated_chance_and_stay_under_the_bar(classes, sites):
    vectors, _, values, key = cloud(2, 600, classes, sites, by_label=0, by_site=0)
    confounder = Confounder(key, values, values)
    index = neighbourhoods(vectors, vectors, confounder).index
    assert index == pytest.approx(confounder.chance(), abs=0.04) and index < bar_above_chance(confounder.chance())
    assert confounder.chance() == pytest.approx((sites - 1) / (sites + classes - 2), abs=0.02)


@pytest.mark.parametrize("count", [24, 400])
@pytest.mark.parametrize(("by_label", "by_site", "index"), [(100, 10, 1), (10, 100, 0)])
def test_k_suits_small_classes_and_tight_clusters(count, by_label, by_site, index):
    vectors, _, values, key = cloud(3, count, 3, 2, by_label, by_site)
    assert neighbourhoods(vectors, vectors, Confounder(key, values, values)).index == pytest.approx(index, abs=0.1)
