"""The top of each query's ranking, as a baseline stores it, and what it becomes when photos leave the gallery.

With it, the baseline's model can be scored again on the photos that remain, without that model.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from latent_probes.numerics.distances import Array

#: How many right answers, and how many wrong ones, a ranking lists.
DEPTH = 20


@dataclass(frozen=True)
class Ranking:
    #: The nearest right answers and the nearest wrong ones, as indices into the gallery, nearest first.
    matches: Array
    rivals: Array
    #: For each of `matches`, how many wrong answers come before it. If there are more right answers than those,
    #: evenly spaced quantiles of their counts follow.
    ahead: Array

    @classmethod
    def of(cls, matches: Array, rivals: Array, places: Array, depth: int = DEPTH) -> Ranking:
        """`places` are the ranks of all the right answers, from 1."""
        ahead = places - np.arange(1, len(places) + 1)
        further = _resampled(ahead[depth:], min(DEPTH, len(ahead[depth:])))
        return cls(matches, rivals, np.concatenate([ahead[:depth], further]))

    def places(self, right_answers: int) -> Array:
        """The rank of each right answer, from 1. Those of the listed ones are exact, and the others interpolated."""
        listed, further = self.ahead[: len(self.matches)], self.ahead[len(self.matches) :]
        ahead = np.concatenate([listed, _resampled(further, right_answers - len(listed))])
        return ahead + np.arange(1, len(ahead) + 1)

    def nearest(self) -> Array:
        """The start of the whole order, as far as the listed photos tell it."""
        ahead = self.ahead[: len(self.matches)]
        known = ahead <= len(self.rivals)
        order = np.insert(self.rivals, ahead[known], self.matches[known])
        if len(self.ahead) > len(ahead):  # an unlisted match may come right after the last listed one
            return order[: len(ahead) + ahead.max(initial=0)]
        return order


def _resampled(values: Array, count: int) -> Array:
    """`count` evenly spaced quantiles of rising values."""
    if not count or not len(values):
        return values[:0]
    wanted = (np.arange(count) + 0.5) * len(values) / count - 0.5
    return np.interp(wanted, np.arange(len(values)), values).round().astype(values.dtype)


def without_lost(
    rankings: Sequence[Ranking], query_labels: Sequence[Hashable], gallery_labels: Sequence[Hashable], index_now: Array
) -> list[Ranking]:
    """The rankings in a gallery that has lost some photos. `index_now` is each old photo's new index, or -1.

    Past a query's listed rivals, it is not known which wrong answers went. They are taken to have gone at the rate at
    which the listed rivals of its class did, since a class that is confused with a lost one loses more than its share.
    """
    lost_labels = [gallery_labels[photo] for photo in np.flatnonzero(index_now < 0).tolist()]
    rivals_gone: dict[Hashable, list[bool]] = defaultdict(list)
    for ranking, label in zip(rankings, query_labels, strict=True):
        rivals_gone[label].extend(index_now[ranking.rivals] < 0)
    rates = {label: float(np.mean(gone)) if gone else 0.0 for label, gone in rivals_gone.items()}
    lost_of_others = {label: len(lost_labels) - lost_labels.count(label) for label in rates}
    return [
        _without_lost(ranking, index_now, rates[label], lost_of_others[label])
        for ranking, label in zip(rankings, query_labels, strict=True)
    ]


def _without_lost(ranking: Ranking, index_now: Array, rate: float, lost_wrong_answers: int) -> Ranking:
    matches, rivals = index_now[ranking.matches], index_now[ranking.rivals]
    gone_among_first = np.concatenate([[0], np.cumsum(rivals < 0)])
    listed = np.minimum(ranking.ahead, len(rivals))
    gone_further = np.minimum(rate * (ranking.ahead - listed), lost_wrong_answers - gone_among_first[-1])
    ahead = ranking.ahead - gone_among_first[listed] - gone_further.round().astype(int)
    stays = np.concatenate([matches >= 0, np.ones(len(ahead) - len(matches), dtype=bool)])
    return Ranking(matches[matches >= 0], rivals[rivals >= 0], ahead[stays])
