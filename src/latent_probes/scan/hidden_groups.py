"""Spare columns that are probably groups, such as a lesion or a video, whose photos are each other's easy matches."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from latent_probes.data.tables import MISSING
from latent_probes.numerics.distances import Array
from latent_probes.numerics.rates import group_numbers
from latent_probes.numerics.retrieval import retrieve
from latent_probes.scan.estimates import ALPHA_GROUPS, Estimate
from latent_probes.scan.sample import joined
from latent_probes.scan.search import Search

#: Of the photos that share a value, this share must share it within one class. The rest allows for wrong labels.
_WITHIN_ONE_CLASS = 0.9


@dataclass(frozen=True)
class HiddenGroup:
    column: str
    #: Each photo's group, with the column's values joined to the user's own groups.
    groups: Array
    #: The queries whose nearest photo has their value.
    sharing: Array
    #: On the queries that have a match outside their group: recall@1 as it is, and without the group's photos.
    recall: float
    recall_without: float
    #: The mAP that those photos add. They are not independent even if that is too little for a finding.
    cost: Estimate


def hidden_groups(search: Search, columns: Mapping[str, Sequence[str]]) -> list[HiddenGroup]:
    """The columns that are probably groups, the costliest first. `columns` has a cell for each of `search.records`."""
    found = []
    for heading, cells in columns.items():
        values = group_numbers([cell if cell and cell not in MISSING else row for row, cell in enumerate(cells)])
        sharing = values[search.queries] == values[search.gallery[search.retrieved.nearest]]
        if sharing.mean() <= 0.5 or not _lies_within_classes(values, search.labels):
            continue
        if not _shared_beyond_chance(search, values, ALPHA_GROUPS / len(columns)):
            continue
        group = _without_own_group(search, heading, joined(values, search.groups), np.flatnonzero(sharing))
        if group:
            found.append(group)
    # A measurement of each lesion splits the photos as its id does, and the id is the one to name.
    return sorted(found, key=lambda group: (-round(group.cost.value, 3), _has_decimals(columns[group.column])))


def _has_decimals(cells: Sequence[str]) -> bool:
    return any(re.fullmatch(r"-?\d*[.,]0*[1-9]\d*", cell) for cell in cells)


def _lies_within_classes(values: Array, labels: Array) -> bool:
    cells = group_numbers(list(zip(values.tolist(), labels.tolist(), strict=True)))
    with_value, with_value_and_label = np.bincount(values)[values], np.bincount(cells)[cells]
    return bool((with_value == with_value_and_label)[with_value > 1].mean() >= _WITHIN_ONE_CLASS)


def _shared_beyond_chance(search: Search, values: Array, alpha: float) -> bool:
    """Whether a query's nearest match has its value more often than its other matches. A copy of the label does not."""
    of_queries, of_gallery = values[search.queries], values[search.gallery]
    chance = [np.mean(of_gallery[search.key.right(query)] == value) for query, value in enumerate(of_queries)]
    excess = (of_gallery[search.retrieved.target] == of_queries) - np.array(chance)
    return Estimate.of_mean(excess, of_queries, inflation=2).is_positive(alpha)


def _without_own_group(search: Search, column: str, groups: Array, sharing: Array) -> HiddenGroup | None:
    """None if no query has a match outside its group."""
    able = search.queries[search.answerable(groups, search.queries)]
    if not len(able):
        return None
    before = search.retrieved
    after = retrieve(search.query_vectors[able], search.gallery_vectors, search.key_with(groups, able))
    cost = Estimate.of_mean(before.average_precision[able] - after.average_precision, groups[able], inflation=2)
    return HiddenGroup(column, groups, sharing, float(before.recall()[able].mean()), float(after.recall().mean()), cost)
