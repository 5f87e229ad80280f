"""Queries against a whole gallery, a block at a time, so that no full matrix of distances is held."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from latent_probes.numerics.distances import Array, euclidean, margin
from latent_probes.numerics.rankings import DEPTH, Ranking

Key = TypeVar("Key", bound=Hashable)

#: A block holds at most this many cosines (128 MB).
BLOCK = 32_000_000
#: Float32 cosines this close may be in either order.
_ROUNDING = 2e-6
_NOBODY = np.array([], dtype=np.intp)


def members(keys: Sequence[Key]) -> dict[Key, Array]:
    """The places at which each key stands."""
    places = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return {key: np.array(found) for key, found in places.items()}


@dataclass(frozen=True, eq=False)
class AnswerKey:
    """For each query, the gallery's right answers, and the photos that it may not retrieve."""

    query_labels: Sequence[Hashable]
    gallery_labels: Sequence[Hashable]
    query_groups: Sequence[Hashable]
    gallery_groups: Sequence[Hashable]
    #: Whether a right answer counts though it is in the query's group, as a changed photo's original may.
    own_group_counts: bool = False

    @cached_property
    def _by_label(self) -> dict[Hashable, Array]:
        return members(self.gallery_labels)

    @cached_property
    def _by_group(self) -> dict[Hashable, Array]:
        return members(self.gallery_groups)

    def own_group(self, query: int) -> Array:
        return self._by_group.get(self.query_groups[query], _NOBODY)

    def right(self, query: int) -> Array:
        same = self._by_label.get(self.query_labels[query], _NOBODY)
        return same if self.own_group_counts else _without(same, self.own_group(query))

    def counts(self, query: int) -> tuple[int, int]:
        """How many right and wrong answers the query has."""
        right = self.right(query)
        barred = _without(self.own_group(query), right) if self.own_group_counts else self.own_group(query)
        return len(right), len(self.gallery_labels) - len(right) - len(barred)

    def chance(self) -> float:
        """Recall@1 of a random order."""
        counts = map(self.counts, range(len(self.query_labels)))
        return float(np.mean([right / (right + wrong) for right, wrong in counts]))


def _without(places: Array, others: Array) -> Array:
    """Both are in rising order."""
    return places[others.take(others.searchsorted(places), mode="clip") != places] if len(others) else places


@dataclass(frozen=True)
class Retrieved:
    """One value for each query. `target` is its nearest right answer, and `rival` its nearest wrong one."""

    margin: Array
    target: Array
    rival: Array
    #: The target's place in the order, from 1. A wrong answer that ties with it comes first.
    rank: Array
    average_precision: Array
    rankings: list[Ranking]

    @property
    def nearest(self) -> Array:
        return np.where(self.margin > 0, self.target, self.rival)

    def recall(self, k: int = 1) -> Array:
        return self.rank <= k


def cosine_rows(queries: Array, gallery: Array) -> Iterator[Array]:
    """Each unit query's cosines with the unit gallery. A row may be written to, and lasts until the next."""
    gallery = np.asarray(gallery, dtype=np.float32)
    step = max(1, BLOCK // len(gallery))
    block = np.empty((min(step, len(queries)), len(gallery)), dtype=np.float32)
    for start in range(0, len(queries), step):
        some = np.asarray(queries[start : start + step], dtype=np.float32)
        yield from np.matmul(some, gallery.T, out=block[: len(some)])


def near_the_top(cosines: Array) -> Array:
    return np.flatnonzero(cosines >= cosines.max() - _ROUNDING)


def nearest(query: Array, gallery: Array, shortlist: Array) -> tuple[int, float]:
    """The nearest of the shortlist and its distance, by subtraction: cosines lose the small ones."""
    distances = euclidean(query[None], gallery[shortlist])[0]
    return int(shortlist[distances.argmin()]), float(distances.min())


def _ranks(cosines: Array, right: Array, of_right: Array) -> Array:
    """The places of the right answers, from 1, once their cosines are put among the others, which it sorts.

    Each cosine's lowest bit is made to say whether it is right, since `sort` is several times as fast as `argsort`.
    """
    bits = cosines.view(np.int32)
    bits &= ~1
    bits[right] = of_right.view(np.int32) | 1
    cosines.sort()
    return len(cosines) - np.flatnonzero((bits & 1).astype(bool))[::-1]


def _highest(cosines: Array, count: int) -> Array:
    """The indices of up to `count` finite cosines, the highest first."""
    top = np.argpartition(cosines, -count)[-count:] if count < len(cosines) else np.arange(len(cosines))
    top = top[np.isfinite(cosines[top])]
    return top[np.lexsort((top, -cosines[top]))]


def retrieve(queries: Array, gallery: Array, key: AnswerKey, depth: int = DEPTH) -> Retrieved:
    """The vectors are unit, and every query has a right and a wrong answer. `depth` is that of the rankings."""
    found, rankings = [], []
    for index, cosines in enumerate(cosine_rows(queries, gallery)):
        right = key.right(index)
        of_right = cosines[right]
        cosines[right] = cosines[key.own_group(index)] = -np.inf
        target, to_target = nearest(queries[index], gallery, right[near_the_top(of_right)])
        rival, to_rival = nearest(queries[index], gallery, near_the_top(cosines))
        lead, rivals = margin(to_target, to_rival), _highest(cosines, depth)

        ranks = _ranks(cosines, right, of_right - np.float32(_ROUNDING))  # so that a wrong answer wins a tie
        places = np.arange(1, len(right) + 1)
        if lead > 0:  # the exact distances overrule the cosines
            ranks[0] = 1
        else:
            ranks = np.maximum(ranks, places + 1)
        found.append((lead, target, rival, ranks[0], np.mean(places / ranks)))
        rankings.append(Ranking.of(right[_highest(of_right, depth)], rivals, ranks, depth))
    margins, targets, nearest_rivals, first_ranks, precisions = map(np.array, zip(*found, strict=True))
    return Retrieved(margins, targets, nearest_rivals, first_ranks, precisions, rankings)


def places_of_right(queries: Array, gallery: Array, key: AnswerKey) -> Iterator[Array]:
    """For each query, the places of its right answers in its order of the gallery, from 1. A tie goes against it."""
    for index, cosines in enumerate(cosine_rows(queries, gallery)):
        right = key.right(index)
        of_right = cosines[right]
        cosines[right] = cosines[key.own_group(index)] = -np.inf
        yield _ranks(cosines, right, of_right - np.float32(_ROUNDING))
