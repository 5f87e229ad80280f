"""Checkpoints that are equally good and make errors of their own, for counting false alarms and false leads."""

from itertools import permutations

import numpy as np

from latent_probes import evaluate
from latent_probes.gate.compare import compare
from latent_probes.gate.policy import Policy
from latent_probes.gate.ranking import ranking
from latent_probes.results.schema import PartialResults
from support import numbered

WIDTH = 16


def layout(rng, photos, classes, largest_group=1, split=False, sites=0):
    """Each photo's label and columns. With larger groups, three of that size stand among single photos."""
    sizes = [largest_group] * 3 + [1] * (photos - 3 * largest_group)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    columns = {"group": groups}
    if split:
        columns["split"] = np.where(groups // classes % 2, "query", "gallery")
    if sites:
        columns["site"] = rng.integers(sites, size=len(sizes))[groups]
    return groups % classes, columns


def alarms(rng, labels, columns, noise, shared, checkpoints):
    """For each ordered pair of checkpoints: whether it is regressed, whether it fails at all, and whether it is ranked.

    `shared` is the part of each photo's error that all checkpoints make. A group's photos share half of theirs.
    """

    def errors():
        own, of_group = rng.normal(size=(2, len(labels), WIDTH))
        return (own + of_group[columns["group"]]) / 2**0.5

    noise = np.broadcast_to(noise, (labels.max() + 1,))[labels, None]
    points = rng.normal(size=(labels.max() + 1, WIDTH))[labels] + noise * shared**0.5 * errors()
    tables = {f"m{i}": points + noise * (1 - shared) ** 0.5 * errors() for i in range(checkpoints)}
    models = {name: numbered.looking_up(table) for name, table in tables.items()}
    by = "site" if "site" in columns else None
    run = evaluate(models, photos=numbered.rows(labels, **columns), probes=["photos.retrieval"], by=by, cache=False)
    outcomes = []
    for old, new in permutations(run.results, 2):
        comparison = compare(old, new, Policy())
        ranked = ranking(PartialResults.model_construct(encoders=run.encoders, results=[old, new], gaps=[]))
        outcomes.append((comparison.change == "regressed", comparison.fails, bool(ranked), old.score))
    return outcomes
