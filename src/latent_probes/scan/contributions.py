"""What each photo adds to a search as an answer, right or wrong."""

from __future__ import annotations

import numpy as np

from latent_probes.numerics.distances import Array
from latent_probes.numerics.retrieval import COSINE_ROUNDING, AnswerKey, cosine_rows


def ranks_of(matches: Array, rivals: Array) -> Array:
    """The ranks of a query's matches in ascending order, from its cosines. A rival wins a tie."""
    ahead = len(rivals) - np.searchsorted(np.sort(rivals), np.sort(matches)[::-1] - COSINE_ROUNDING)
    return np.asarray(np.arange(1, len(matches) + 1) + ahead)


def answer_contributions(queries: Array, gallery: Array, key: AnswerKey) -> Array:
    """For each gallery photo, the average precision that the queries would lose in all if it were left out."""
    total = np.zeros(len(gallery))
    for query, cosines in enumerate(cosine_rows(queries, gallery)):
        matches = key.right(query)
        matches = matches[np.argsort(-cosines[matches], kind="stable")]
        is_rival = np.full(len(gallery), True)
        is_rival[matches] = is_rival[key.own_group(query)] = False
        ranks, places = ranks_of(cosines[matches], cosines[is_rival]), np.arange(1, len(matches) + 1)
        precisions, moved_up = places / ranks, np.maximum(ranks - 1, 1)

        # Without a rival, each match behind it moves up a rank.
        gains = _sums_from(places / moved_up - precisions)
        matches_ahead = np.searchsorted(COSINE_ROUNDING - cosines[matches], -cosines[is_rival])
        total[is_rival] -= gains[matches_ahead] / len(matches)
        # Without a match, its own precision goes, and each match behind it also has one fewer before it.
        losses = _sums_from(precisions - (places - 1) / moved_up)
        total[matches] += (precisions - precisions.mean() + losses[1:]) / max(len(matches) - 1, 1)
    return total


def _sums_from(values: Array) -> Array:
    """The sum of the values from each index on, and then 0."""
    return np.append(np.cumsum(values[::-1])[::-1], 0)
