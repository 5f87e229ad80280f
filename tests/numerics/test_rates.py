"""The coverage of the intervals of a search, in simulation."""

import numpy as np
import pytest

from latent_probes.numerics import retrieval
from latent_probes.numerics.distances import unit
from latent_probes.numerics.neighbours import Confounder, neighbourhoods
from latent_probes.numerics.rates import Clusters, paired_loss, pooled, worst_gap
from latent_probes.numerics.retrieval import AnswerKey, retrieve


def covers(interval, truth):
    return interval[0] <= truth <= interval[1]


def group_sizes(rng, groups, largest):
    return np.repeat(np.arange(groups), rng.integers(1, largest + 1, groups))


@pytest.mark.integration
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
        places = retrieval.indices_by_key(groups)
        for _ in range(400):
            drawn = [places[group] for group in rng.integers(1000, size=units)]
            numbers = np.repeat(np.arange(units), [len(group) for group in drawn])
            covered.append(covers(pooled(hits[np.concatenate(drawn)], Clusters(numbers)).interval(), hits.mean()))
    print(f"recall, {units} groups of up to {largest}: {np.mean(covered):.3f}")
    assert np.mean(covered) >= 0.93


@pytest.mark.integration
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
            loss = paired_loss(clean.recall(), shaken.recall(), Clusters.of(groups, shaken.nearest))
            recall = pooled(clean.recall(), Clusters.of(groups, clean.nearest))
            index = pooled(near.for_label, Clusters.of(groups, near.nearest), near.for_label + near.against)
            estimates["recall"].append((recall.value, recall.interval()))
            estimates["loss"].append((loss.value, loss.interval))
            estimates["index"].append((index.value, index.interval()))
        for name, pairs in estimates.items():
            truth = np.mean([value for value, _ in pairs])
            covered[name] += [covers(interval, truth) for _, interval in pairs]
    shares = {name: round(float(np.mean(values)), 3) for name, values in covered.items()}
    print(f"each against the others, 30 groups of up to {largest}: {shares}")
    assert min(shares.values()) >= 0.93


@pytest.mark.parametrize("largest", [pytest.param(1, marks=pytest.mark.integration), 12])
@pytest.mark.parametrize("units", [30, pytest.param(150, marks=pytest.mark.integration)])
def test_the_other_intervals_cover_the_truth(units, largest):
    """The worst case for groups: their queries all hit or miss together."""
    rng = np.random.default_rng(0)
    covered = {"loss": [], "gap": [], "index": []}
    for rate, fall in [(0.95, 0), (0.9, 0.3), (0.6, 0), (0.6, 0.1)] * 250:
        groups = group_sizes(rng, units, largest)
        ease, fresh = rng.random(units), rng.random(units)
        after = (np.where(rng.random(units) < 0.5, ease, fresh) < rate - fall)[groups]
        covered["loss"].append(covers(paired_loss((ease < rate)[groups], after, Clusters(groups)).interval, fall))

        sites = groups % 5
        truths = np.where(sites == 0, rate - fall, rate)
        worst, gap = worst_gap(ease[groups] < truths, Clusters(groups), [str(site) for site in sites])
        true_gap = truths[sites != int(worst)].mean() - truths[sites == int(worst)].mean()
        covered["gap"].append(covers(gap.interval, true_gap))

        telling = rng.integers(0, 11, len(groups))
        covered["index"].append(
            covers(pooled(telling * (ease < rate)[groups], Clusters(groups), telling).interval(), rate)
        )
    shares = {name: round(float(np.mean(values)), 3) for name, values in covered.items()}
    print(f"{units} groups of up to {largest}: {shares}")
    assert min(shares.values()) >= 0.93
