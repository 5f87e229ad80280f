"""Nearest-neighbour statistics: do neighbours share a label or a confounder, and do two encoders find the same ones?"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from latent_probes.numerics.distances import Array, margin
from latent_probes.numerics.grids import Triplet, hardest_triplet
from latent_probes.numerics.retrieval import COSINE_ROUNDING, AnswerKey, cosine_rows, nearest_among, tied_for_highest

#: The number of neighbours, where the data allow it.
DEFAULT_K = 10
#: `neighbours_kept` takes at most this many queries, at even steps.
_MAX_QUERIES = 2000


# Labels within one small trial


def nearest_neighbours(distances: Array, labels: Sequence[str], groups: Sequence[str] | None = None) -> list[Triplet]:
    """For each image, the nearest image of its label against the nearest of another. Its own group is excluded."""
    return [
        hardest_triplet((image,), distances[image], same_label, other_label)
        for image, (same_label, other_label) in enumerate(_split_by_label(labels, groups))
    ]


def chance(labels: Sequence[str], groups: Sequence[str] | None = None) -> float:
    """The hit rate of `nearest_neighbours` on random vectors."""
    return float(np.mean([len(same) / (len(same) + len(other)) for same, other in _split_by_label(labels, groups)]))


def _split_by_label(labels: Sequence[str], groups: Sequence[str] | None) -> list[tuple[list[int], list[int]]]:
    """For each image, the images outside its group that share its label, and those that do not."""
    group_ids: Sequence[object] = groups or range(len(labels))
    splits = []
    for label, group in zip(labels, group_ids, strict=True):
        allowed = [j for j in range(len(labels)) if group_ids[j] != group]
        splits.append(([j for j in allowed if labels[j] == label], [j for j in allowed if labels[j] != label]))
    return splits


# The robustness index


@dataclass(frozen=True, eq=False)
class Confounder:
    """A column, such as the site, that neighbours should not follow.

    A photo counts *for* the label if it has the query's label and another value of the confounder, and *against* if it
    has another label and the same value. Either way it is *informative*.
    """

    key: AnswerKey
    query_values: Sequence[Hashable]
    gallery_values: Sequence[Hashable]

    def masks(self) -> Iterator[tuple[Array, Array]]:
        """For each query, masks of the gallery's photos that count for the label, and against it."""
        codes = {value: code for code, value in enumerate(dict.fromkeys(self.gallery_values))}
        gallery_codes = np.array([codes[value] for value in self.gallery_values])
        for query, value in enumerate(self.query_values):
            same_label = np.zeros(len(gallery_codes), dtype=bool)
            same_label[self.key.right(query)] = True
            same_value = gallery_codes == codes.get(value, -1)
            same_value[self.key.own_group(query)] = False
            yield same_label & ~same_value, ~same_label & same_value

    def candidates(self) -> Array:
        """(queries, 2): the number of the gallery's photos that count for the label, and against it."""
        return np.array([(np.count_nonzero(is_for), np.count_nonzero(against)) for is_for, against in self.masks()])

    def chance(self) -> float:
        """The robustness index of neighbours drawn at random."""
        searched = np.array([sum(self.key.counts(query)) for query in range(len(self.query_values))])
        expected = (self.candidates() / searched[:, None]).sum(axis=0)
        return float(expected[0] / expected.sum())


@dataclass(frozen=True)
class Neighbourhoods:
    """What each query's k nearest photos say of a confounder. Each array has one entry for each query."""

    k: int
    #: The number of neighbours that count for the label, and against it.
    for_label: Array
    against: Array
    #: The nearest photo that counts for the label, the nearest against, and the margin between them. They are -1, -1
    #: and NaN where the gallery lacks either kind.
    target: Array
    rival: Array
    margin: Array

    @property
    def nearest(self) -> Array:
        """The nearest informative photo, or -1."""
        return np.where(self.margin > 0, self.target, self.rival)

    @property
    def index(self) -> float:
        """PathoROB's robustness index (arXiv 2507.17845): for ÷ (for + against), over all the queries."""
        return float(self.for_label.sum() / (self.for_label.sum() + self.against.sum()))


def neighbourhoods(queries: Array, gallery: Array, confounder: Confounder, k: int | None = None) -> Neighbourhoods:
    """Count each query's k nearest photos for and against its label. By default k is chosen from the data."""
    triplets, first_informative_ranks = [], []
    for query, (cosines, is_for, is_against) in enumerate(_cosines_and_masks(queries, gallery, confounder)):
        if not (is_for.any() and is_against.any()):
            triplets.append((-1, -1, np.nan))
            continue
        target, target_distance = _nearest_in_mask(queries[query], gallery, cosines, is_for)
        rival, rival_distance = _nearest_in_mask(queries[query], gallery, cosines, is_against)
        triplets.append((target, rival, margin(target_distance, rival_distance)))
        first_informative_ranks.append(int(np.count_nonzero(cosines >= cosines[is_for | is_against].max())))
    if k is None:
        k = _choose_k(confounder, first_informative_ranks)

    for_label, against = [], []
    for cosines, is_for, is_against in _cosines_and_masks(queries, gallery, confounder):
        kth = max(0, len(cosines) - k)
        top = np.flatnonzero(cosines >= np.partition(cosines, kth)[kth])
        top = top[np.lexsort((~is_against[top], is_for[top], -cosines[top]))[:k]]  # a tie goes against the label
        for_label.append(np.count_nonzero(is_for[top]))
        against.append(np.count_nonzero(is_against[top]))
    targets, rivals, margins = map(np.array, zip(*triplets, strict=True))
    return Neighbourhoods(k, np.array(for_label), np.array(against), targets, rivals, margins)


def counts_in_orders(orders: Sequence[Array], confounder: Confounder) -> tuple[Array, Array]:
    """The `for_label` and `against` of `neighbourhoods`, from each query's nearest photos in order, without vectors."""
    in_order, first_informative_ranks = [], []
    for order, (is_for, is_against) in zip(orders, confounder.masks(), strict=True):
        in_order.append((is_for[order], is_against[order]))
        if is_for.any() and is_against.any():
            informative = np.flatnonzero(is_for[order] | is_against[order])
            first_informative_ranks.append(int(informative[0]) + 1 if len(informative) else len(order) + 1)
    k = _choose_k(confounder, first_informative_ranks)
    for_label = np.array([is_for[:k].sum() for is_for, _ in in_order])
    against = np.array([is_against[:k].sum() for _, is_against in in_order])
    return for_label, against


def _choose_k(confounder: Confounder, first_informative_ranks: Sequence[int]) -> int:
    """`DEFAULT_K`, lowered for small classes, and then raised until half the queries have an informative neighbour.

    With more neighbours than a class has photos, even a perfect encoder would get some that count against it.
    """
    class_sizes = [confounder.key.counts(query)[0] for query in range(len(confounder.query_values))]
    k = min(DEFAULT_K, int(np.quantile(class_sizes, 0.1, method="lower")))
    return max(k, int(np.quantile(first_informative_ranks, 0.5, method="lower")))


def _cosines_and_masks(queries: Array, gallery: Array, confounder: Confounder) -> Iterator[tuple[Array, Array, Array]]:
    rows = zip(cosine_rows(queries, gallery), confounder.masks(), strict=True)
    for query, (cosines, (is_for, is_against)) in enumerate(rows):
        cosines[confounder.key.own_group(query)] = -np.inf
        yield cosines, is_for, is_against


def _nearest_in_mask(query: Array, gallery: Array, cosines: Array, mask: Array) -> tuple[int, float]:
    return nearest_among(query, gallery, tied_for_highest(np.where(mask, cosines, -np.inf)))


# The overlap between two encoders' neighbours


@dataclass(frozen=True)
class EmbeddedSet:
    """The unit vectors of some distinct images, and the indices of those that are queries and that are searched."""

    vectors: Array
    queries: Array
    gallery: Array


def neighbours_kept(old: EmbeddedSet, new: EmbeddedSet) -> tuple[int, int, float]:
    """Return k, the number of queries, and the mean overlap between a query's top k under the two encoders."""
    k = min(DEFAULT_K, len(old.gallery) // 2)
    if not k or not len(old.queries):
        return 0, 0, 0.0
    queries = old.queries[:: math.ceil(len(old.queries) / _MAX_QUERIES)]
    old_rows = cosine_rows(old.vectors[queries], old.vectors[old.gallery])
    new_rows = cosine_rows(new.vectors[queries], new.vectors[new.gallery])
    overlaps = []
    for query, old_cosines, new_cosines in zip(queries, old_rows, new_rows, strict=True):
        itself = old.gallery == query
        old_cosines[itself] = new_cosines[itself] = -np.inf
        new_top = np.argpartition(new_cosines, -k)[-k:]
        old_kth_cosine = np.partition(old_cosines, -k)[-k]
        overlaps.append(np.mean(old_cosines[new_top] >= old_kth_cosine - COSINE_ROUNDING))
    return k, len(queries), float(np.mean(overlaps))
