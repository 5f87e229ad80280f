"""The classes that search does worst on, and the pairs that it confuses most."""

from __future__ import annotations

from collections import Counter

from latent_probes.numerics.retrieval import indices_by_key
from latent_probes.results.schema import ClassScore, ConfusedPair
from latent_probes.scan.search import Search


def worst_classes(search: Search) -> list[ClassScore]:
    """Every class that has queries, by recall@1 and then by mAP."""
    hits, precisions = search.retrieved.recall(), search.retrieved.average_precision
    scores = [
        ClassScore(
            label=label,
            queries=len(queries),
            recall=round(float(hits[queries].mean()), 4),
            map=round(float(precisions[queries].mean()), 4),
        )
        for label, queries in indices_by_key([search.records[query].label for query in search.queries]).items()
    ]
    return sorted(scores, key=lambda score: (score.recall, score.map, score.label))


def confused_pairs(search: Search) -> list[ConfusedPair]:
    """Every two classes of which one's query found the other first, by the number of such misses either way."""
    labels, misses = [record.label for record in search.records], Counter[tuple[str, ...]]()
    for query in search.queries[~search.retrieved.recall()]:
        rival = search.gallery[search.retrieved.rival[query]]
        misses[tuple(sorted([labels[query], labels[rival]]))] += 1
    queries = Counter(labels[query] for query in search.queries)
    pairs = [
        ConfusedPair(labels=(first, second), misses=count, queries=queries[first] + queries[second])
        for (first, second), count in misses.items()
    ]
    return sorted(pairs, key=lambda pair: (-pair.misses, pair.queries, pair.labels))
