"""The arithmetic of a search of a whole gallery, against other implementations and in simulation."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from latent_probes.numerics import ranks
from latent_probes.numerics.distances import euclidean, margin, unit
from latent_probes.numerics.ranks import AnswerKey, retrieve
from latent_probes.numerics.rates import Units, bar_over, paired_loss, pooled, worst_gap
from latent_probes.numerics.robustness import Confounder, neighbourhoods


def cloud(seed, count=120, classes=4, sites=3, by_label=1.0, by_site=0.7, group_size=1):
    """Unit vectors with their labels, sites, and answer key for each against the others."""
    rng = np.random.default_rng(seed)
    labels, values = rng.integers(classes, size=count), rng.integers(sites, size=count)
    signal = by_label * rng.normal(size=(classes, 16))[labels] + by_site * rng.normal(size=(sites, 16))[values]
    groups = np.arange(count) // group_size
    return unit(signal + 1.5 * rng.normal(size=(count, 16))), labels, values, AnswerKey(labels, labels, groups, groups)


@pytest.mark.parametrize("group_size", [1, 5])
def test_blocks_agree_with_the_full_matrix_and_scikit_learn(group_size, monkeypatch):
    monkeypatch.setattr(ranks, "BLOCK", 7 * 120)
    vectors, labels, _, key = cloud(0, group_size=group_size)
    found = retrieve(vectors, vectors, key)
    for i, row in enumerate(euclidean(vectors, vectors)):
        allowed = key.gallery_groups != key.query_groups[i]
        distances, right = row[allowed], labels[allowed] == labels[i]
        assert found.margin[i] == pytest.approx(margin(distances[right].min(), distances[~right].min()))
        assert found.rank[i] == right[distances.argsort()].argmax() + 1
        assert found.average_precision[i] == pytest.approx(average_precision_score(right, -distances), abs=1e-3)
        assert row[found.target[i]] == distances[right].min() and row[found.rival[i]] == distances[~right].min()
    assert 0.5 < found.recall().mean() < found.recall(5).mean()


def test_a_tie_is_a_miss():
    vectors, labels = unit(np.ones((12, 4))), [0, 1] * 6
    key = AnswerKey(labels, labels, range(12), range(12))
    found = retrieve(vectors, vectors, key)
    assert set(found.margin) == {0} and set(found.rank) == {7} and key.chance() == pytest.approx(5 / 11)
    sites = [0, 0, 1, 1] * 3
    assert neighbourhoods(vectors, vectors, Confounder(key, sites, sites), k=3).index == 0


def test_distances_too_small_for_a_cosine_are_told_apart():
    gallery = unit(np.array([[1, 1e-4, 0], [1, 0, 3e-4]])).astype(np.float32)
    found = retrieve(np.float32([[1, 0, 0]]), gallery, AnswerKey(["a"], ["a", "b"], [0], [1, 2]))
    assert found.margin[0] == pytest.approx(0.5, abs=1e-3) and found.rank[0] == found.average_precision[0] == 1


def test_no_full_matrix_is_held(monkeypatch):
    monkeypatch.setattr(ranks, "BLOCK", 100_000)
    vectors, _, _, key = cloud(0, count=2000)
    tracemalloc.start()
    retrieve(vectors, vectors, key)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 2000 * 4 / 4


@pytest.mark.parametrize("group_size", [1, 4])
@pytest.mark.parametrize("k", [1, 5, 21, None])
@pytest.mark.filterwarnings("ignore:.*support is")
def test_the_robustness_index_is_cromas(k, group_size):
    croma = pytest.importorskip("croma", reason="croma, of the test dependency group, is not installed")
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
    assert index == pytest.approx(confounder.chance(), abs=0.04) and index < bar_over(confounder.chance())
    assert confounder.chance() == pytest.approx((sites - 1) / (sites + classes - 2), abs=0.02)


@pytest.mark.parametrize("count", [24, 400])
@pytest.mark.parametrize(("by_label", "by_site", "index"), [(100, 10, 1), (10, 100, 0)])
def test_k_suits_small_classes_and_tight_clusters(count, by_label, by_site, index):
    vectors, _, values, key = cloud(3, count, 3, 2, by_label, by_site)
    assert neighbourhoods(vectors, vectors, Confounder(key, values, values)).index == pytest.approx(index, abs=0.1)


def covers(interval, truth):
    return interval[0] <= truth <= interval[1]


def group_sizes(rng, groups, largest):
    return np.repeat(np.arange(groups), rng.integers(1, largest + 1, groups))


@pytest.mark.parametrize("largest", [1, 12])
@pytest.mark.parametrize("units", [20, 100])
def test_recalls_interval_covers_the_truth_for_its_gallery(units, largest):
    """Each gallery is searched by 1,000 groups of near copies. Their recall is the truth, and samples are drawn."""
    covered = []
    for seed, noise in enumerate([0.9, 1.2, 1.5, 2.0, 3.0]):
        rng = np.random.default_rng(seed)
        centres, labels = rng.normal(size=(10, 16)), np.arange(1100) % 10
        points = centres[labels] + noise * rng.normal(size=(1100, 16))
        groups = group_sizes(rng, 1000, largest)
        queries = unit(points[groups] + 0.2 * rng.normal(size=(len(groups), 16)))
        key = AnswerKey(labels[groups], labels[1000:], groups, range(1000, 1100))
        hits = retrieve(queries, unit(points[1000:]), key).recall()
        places = ranks.members(groups)
        for _ in range(400):
            drawn = [places[group] for group in rng.integers(1000, size=units)]
            numbers = np.repeat(np.arange(units), [len(group) for group in drawn])
            covered.append(covers(pooled(hits[np.concatenate(drawn)], Units(numbers)).interval(), hits.mean()))
    print(f"recall, {units} groups of up to {largest}: {np.mean(covered):.3f}")
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize("largest", [1, 4])
def test_the_intervals_cover_the_truth_where_photos_search_each_other(largest):
    """The truth is the mean over many such sets of photos."""
    covered = {"recall": [], "loss": [], "index": []}
    for classes, noise in [(2, 2.0), (5, 1.5), (15, 1.0)]:
        rng = np.random.default_rng(classes)
        centres, estimates = rng.normal(size=(classes, 8)), {name: [] for name in covered}
        for _ in range(100):
            groups = group_sizes(rng, 30, largest)
            labels, sites = groups % classes, rng.integers(2, size=30)[groups]
            points = (centres[np.arange(30) % classes] + noise * rng.normal(size=(30, 8)))[groups]
            photos, changed = (unit(points + shake * rng.normal(size=points.shape)) for shake in (0.2, 1))
            key = AnswerKey(labels, labels, groups, groups)
            clean, shaken = retrieve(photos, photos, key), retrieve(changed, photos, key)
            near = neighbourhoods(photos, photos, Confounder(key, sites, sites))
            loss = paired_loss(clean.recall(), shaken.recall(), Units.of(groups, shaken.nearest))
            recall = pooled(clean.recall(), Units.of(groups, clean.nearest))
            index = pooled(near.for_label, Units.of(groups, near.nearest), near.for_label + near.against)
            estimates["recall"].append((recall.value, recall.interval()))
            estimates["loss"].append((loss.value, loss.interval))
            estimates["index"].append((index.value, index.interval()))
        for name, pairs in estimates.items():
            truth = np.mean([value for value, _ in pairs])
            covered[name] += [covers(interval, truth) for _, interval in pairs]
    shares = {name: round(float(np.mean(values)), 3) for name, values in covered.items()}
    print(f"each against the others, 30 groups of up to {largest}: {shares}")
    assert min(shares.values()) >= 0.93


@pytest.mark.parametrize("largest", [1, 12])
@pytest.mark.parametrize("units", [30, 150])
def test_the_other_intervals_cover_the_truth(units, largest):
    """The worst case for groups: their queries all hit or miss together."""
    rng = np.random.default_rng(0)
    covered = {"loss": [], "gap": [], "index": []}
    for rate, fall in [(0.95, 0), (0.9, 0.3), (0.6, 0), (0.6, 0.1)] * 250:
        groups = group_sizes(rng, units, largest)
        ease, fresh = rng.random(units), rng.random(units)
        after = (np.where(rng.random(units) < 0.5, ease, fresh) < rate - fall)[groups]
        covered["loss"].append(covers(paired_loss((ease < rate)[groups], after, Units(groups)).interval, fall))

        sites = groups % 5
        truths = np.where(sites == 0, rate - fall, rate)
        worst, gap = worst_gap(ease[groups] < truths, Units(groups), [str(site) for site in sites])
        true_gap = truths[sites != int(worst)].mean() - truths[sites == int(worst)].mean()
        covered["gap"].append(covers(gap.interval, true_gap))

        telling = rng.integers(0, 11, len(groups))
        covered["index"].append(
            covers(pooled(telling * (ease < rate)[groups], Units(groups), telling).interval(), rate)
        )
    shares = {name: round(float(np.mean(values)), 3) for name, values in covered.items()}
    print(f"{units} groups of up to {largest}: {shares}")
    assert min(shares.values()) >= 0.93
