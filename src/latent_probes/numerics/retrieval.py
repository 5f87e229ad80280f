"""Exact search of a gallery, and the part of each query's ranking that a baseline stores.

A *match* is a right answer to a query, and a *rival* is a wrong one. Ranks start at 1.
Queries are scored a block at a time, so the full matrix of cosines is never held.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from latent_probes.numerics.distances import Array, euclidean, margin

Key = TypeVar("Key", bound=Hashable)

#: A block holds at most this many cosines (128 MB).
BLOCK = 32_000_000
#: The number of matches, and of rivals, that a `Ranking` lists.
DEPTH = 20
#: Rounding may put float32 cosines that are this close in either order.
COSINE_ROUNDING = 2e-6
_NO_INDICES = np.array([], dtype=np.intp)


def indices_by_key(keys: Sequence[Key]) -> dict[Key, Array]:
    """For each distinct key, the indices at which it occurs, in ascending order."""
    indices = defaultdict(list)
    for index, key in enumerate(keys):
        indices[key].append(index)
    return {key: np.array(occurrences) for key, occurrences in indices.items()}


@dataclass(frozen=True, eq=False)
class AnswerKey:
    """The ground truth of a search. A match has the query's label, and photos of the query's group are excluded."""

    query_labels: Sequence[Hashable]
    gallery_labels: Sequence[Hashable]
    query_groups: Sequence[Hashable]
    gallery_groups: Sequence[Hashable]
    #: Whether a match counts even if it is in the query's group, as when a changed photo must find its original.
    own_group_counts: bool = False

    @cached_property
    def _by_label(self) -> dict[Hashable, Array]:
        return indices_by_key(self.gallery_labels)

    @cached_property
    def _by_group(self) -> dict[Hashable, Array]:
        return indices_by_key(self.gallery_groups)

    def own_group(self, query: int) -> Array:
        """The gallery indices of the photos in the query's group."""
        return self._by_group.get(self.query_groups[query], _NO_INDICES)

    def right(self, query: int) -> Array:
        """The gallery indices of the query's matches."""
        same_label = self._by_label.get(self.query_labels[query], _NO_INDICES)
        return same_label if self.own_group_counts else _sorted_difference(same_label, self.own_group(query))

    def counts(self, query: int) -> tuple[int, int]:
        """The number of the query's matches, and of its rivals."""
        matches, excluded = self.right(query), self.own_group(query)
        if self.own_group_counts:
            excluded = _sorted_difference(excluded, matches)
        return len(matches), len(self.gallery_labels) - len(matches) - len(excluded)

    def chance(self) -> float:
        """The recall@1 of a random ranking."""
        counts = map(self.counts, range(len(self.query_labels)))
        return float(np.mean([matches / (matches + rivals) for matches, rivals in counts]))


def _sorted_difference(indices: Array, others: Array) -> Array:
    """`np.setdiff1d` for two ascending arrays, without its sort."""
    if not len(others):
        return indices
    return indices[others.take(others.searchsorted(indices), mode="clip") != indices]


@dataclass(frozen=True)
class Ranking:
    """The top of one query's ranking. With it, a baseline can be scored on fewer photos without running its model."""

    #: The gallery indices of the nearest matches and of the nearest rivals, nearest first.
    matches: Array
    rivals: Array
    #: For each of `matches`, the number of rivals ranked before it. If there are further matches, evenly spaced
    #: quantiles of their numbers follow.
    ahead: Array

    @classmethod
    def of(cls, matches: Array, rivals: Array, ranks: Array, depth: int = DEPTH) -> Ranking:
        """`ranks` are those of all the query's matches, listed or not."""
        ahead = ranks - np.arange(1, len(ranks) + 1)
        quantiles = _quantiles(ahead[depth:], min(DEPTH, len(ahead[depth:])))
        return cls(matches, rivals, np.concatenate([ahead[:depth], quantiles]))

    def places(self, match_count: int) -> Array:
        """The rank of each of the query's matches: exact for the listed ones, and interpolated for the rest."""
        listed, quantiles = self.ahead[: len(self.matches)], self.ahead[len(self.matches) :]
        ahead = np.concatenate([listed, _quantiles(quantiles, match_count - len(listed))])
        return ahead + np.arange(1, len(ahead) + 1)

    def nearest(self) -> Array:
        """The gallery indices of the nearest photos in order, matches and rivals alike, as far as they are known."""
        ahead = self.ahead[: len(self.matches)]
        known = ahead <= len(self.rivals)
        order = np.insert(self.rivals, ahead[known], self.matches[known])
        if len(self.ahead) > len(ahead):  # an unlisted match may come right after the last listed one
            return order[: len(ahead) + ahead.max(initial=0)]
        return order


def _quantiles(ascending: Array, count: int) -> Array:
    """`count` evenly spaced quantiles, rounded to whole numbers."""
    if not count or not len(ascending):
        return ascending[:0]
    positions = (np.arange(count) + 0.5) * len(ascending) / count - 0.5
    return np.interp(positions, np.arange(len(ascending)), ascending).round().astype(ascending.dtype)


@dataclass(frozen=True)
class Retrieved:
    """The outcome of a search. Each field has one entry for each query."""

    #: The margin between the nearest match, `target`, and the nearest rival. Both are gallery indices.
    margin: Array
    target: Array
    rival: Array
    #: The rank of `target`. A rival that ties with it comes first.
    rank: Array
    average_precision: Array
    rankings: list[Ranking]

    @property
    def nearest(self) -> Array:
        return np.where(self.margin > 0, self.target, self.rival)

    def recall(self, k: int = 1) -> Array:
        return self.rank <= k


def retrieve(queries: Array, gallery: Array, key: AnswerKey, depth: int = DEPTH) -> Retrieved:
    """Search the gallery with each query. All are unit vectors, and every query must have a match and a rival.

    `depth` is the number of matches and of rivals to list in each `Ranking`.
    """
    rows, rankings = [], []
    for query, (matches, match_cosines, rival_cosines) in enumerate(_split_cosines(queries, gallery, key)):
        target, target_distance = nearest_among(queries[query], gallery, matches[tied_for_highest(match_cosines)])
        rival, rival_distance = nearest_among(queries[query], gallery, tied_for_highest(rival_cosines))
        query_margin = margin(target_distance, rival_distance)
        top_matches, top_rivals = matches[_top_k(match_cosines, depth)], _top_k(rival_cosines, depth)

        ranks = _ranks(matches, match_cosines, rival_cosines)
        matches_so_far = np.arange(1, len(matches) + 1)
        if query_margin > 0:  # the exact distances overrule the float32 cosines
            ranks[0] = 1
        else:
            ranks = np.maximum(ranks, matches_so_far + 1)
        rows.append((query_margin, target, rival, ranks[0], np.mean(matches_so_far / ranks)))
        rankings.append(Ranking.of(top_matches, top_rivals, ranks, depth))
    margins, targets, rivals, first_ranks, average_precisions = map(np.array, zip(*rows, strict=True))
    return Retrieved(margins, targets, rivals, first_ranks, average_precisions, rankings)


def ranks_of_matches(queries: Array, gallery: Array, key: AnswerKey) -> Iterator[Array]:
    """For each query, the ranks of all its matches. A rival that ties with a match comes first."""
    for matches, match_cosines, rival_cosines in _split_cosines(queries, gallery, key):
        yield _ranks(matches, match_cosines, rival_cosines)


def cosine_rows(queries: Array, gallery: Array) -> Iterator[Array]:
    """For each query, its cosines with the gallery. All are unit vectors.

    The rows share a buffer: the caller may write to one, but must not keep it past the next.
    """
    gallery = np.asarray(gallery, dtype=np.float32)
    step = max(1, BLOCK // len(gallery))
    buffer = np.empty((min(step, len(queries)), len(gallery)), dtype=np.float32)
    for start in range(0, len(queries), step):
        block = np.asarray(queries[start : start + step], dtype=np.float32)
        yield from np.matmul(block, gallery.T, out=buffer[: len(block)])


def tied_for_highest(cosines: Array) -> Array:
    """The indices of the cosines that are within rounding of the highest."""
    return np.flatnonzero(cosines >= cosines.max() - COSINE_ROUNDING)


def nearest_among(query: Array, gallery: Array, candidates: Array) -> tuple[int, float]:
    """The gallery index of the nearest candidate and its exact distance, which a float32 cosine is too coarse for."""
    distances = euclidean(query[None], gallery[candidates])[0]
    return int(candidates[distances.argmin()]), float(distances.min())


def _split_cosines(queries: Array, gallery: Array, key: AnswerKey) -> Iterator[tuple[Array, Array, Array]]:
    """For each query: its matches, their cosines, and its row of cosines with -inf for all but the rivals."""
    for query, cosines in enumerate(cosine_rows(queries, gallery)):
        matches = key.right(query)
        match_cosines = cosines[matches]
        cosines[matches] = -np.inf
        cosines[key.own_group(query)] = -np.inf
        yield matches, match_cosines, cosines


def _ranks(matches: Array, match_cosines: Array, rival_cosines: Array) -> Array:
    """The ranks of the matches, in ascending order. This overwrites `rival_cosines`.

    `sort` is several times as fast as `argsort`, so each cosine's lowest bit is set to say whether it is a match's.
    """
    handicapped = match_cosines - np.float32(COSINE_ROUNDING)  # so that a rival wins a tie
    bits = rival_cosines.view(np.int32)
    bits &= ~1
    bits[matches] = handicapped.view(np.int32) | 1
    rival_cosines.sort()
    return len(bits) - np.flatnonzero((bits & 1).astype(bool))[::-1]


def _top_k(cosines: Array, k: int) -> Array:
    """The indices of the k highest finite cosines, the highest first."""
    top = np.argpartition(cosines, -k)[-k:] if k < len(cosines) else np.arange(len(cosines))
    top = top[np.isfinite(cosines[top])]
    return top[np.lexsort((top, -cosines[top]))]


def rankings_without_lost_photos(
    rankings: Sequence[Ranking], query_labels: Sequence[Hashable], gallery_labels: Sequence[Hashable], new_index: Array
) -> list[Ranking]:
    """The rankings after some photos have left the gallery. `new_index` has each old photo's new index, or -1.

    Beyond a query's listed rivals, it is not known which were lost. They are assumed to be lost at the same rate as the
    listed rivals of the query's class, since a class that is confused with a lost one loses more rivals than others.
    """
    lost_labels = [gallery_labels[photo] for photo in np.flatnonzero(new_index < 0).tolist()]
    rival_is_lost: dict[Hashable, list[bool]] = defaultdict(list)
    for ranking, label in zip(rankings, query_labels, strict=True):
        rival_is_lost[label].extend(new_index[ranking.rivals] < 0)
    loss_rates = {label: float(np.mean(lost)) if lost else 0.0 for label, lost in rival_is_lost.items()}
    lost_rivals = {label: len(lost_labels) - lost_labels.count(label) for label in loss_rates}
    return [
        _without_lost_photos(ranking, new_index, loss_rates[label], lost_rivals[label])
        for ranking, label in zip(rankings, query_labels, strict=True)
    ]


def _without_lost_photos(ranking: Ranking, new_index: Array, loss_rate: float, lost_rivals: int) -> Ranking:
    matches, rivals = new_index[ranking.matches], new_index[ranking.rivals]
    lost_among_first = np.concatenate([[0], np.cumsum(rivals < 0)])
    listed_ahead = np.minimum(ranking.ahead, len(rivals))
    lost_unlisted = np.minimum(loss_rate * (ranking.ahead - listed_ahead), lost_rivals - lost_among_first[-1])
    ahead = ranking.ahead - lost_among_first[listed_ahead] - lost_unlisted.round().astype(int)
    kept = np.concatenate([matches >= 0, np.ones(len(ahead) - len(matches), dtype=bool)])
    return Ranking(matches[matches >= 0], rivals[rivals >= 0], ahead[kept])
