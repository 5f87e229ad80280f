"""The plain search as the scan reads it: every photo once, in an order that depends on its pixels alone."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latent_probes.data.dataset import PhotoRecord, shuffle_key
from latent_probes.data.gallery import Gallery
from latent_probes.numerics.distances import Array
from latent_probes.numerics.rates import group_numbers
from latent_probes.numerics.retrieval import AnswerKey, Retrieved, cosine_rows, retrieve
from latent_probes.scan.contributions import answer_contributions
from latent_probes.scan.distractions import Index
from latent_probes.scan.sample import Sample

#: Directions are fitted on the queries, and on other photos of their classes up to this many in all.
MAX_SAMPLE = 2000


@dataclass(frozen=True, eq=False)
class Search:
    #: The queries, and then the gallery's other photos. A *row* is an index into this.
    records: list[PhotoRecord]
    #: The row of each of the gallery's photos.
    gallery: Array
    query_vectors: Array
    gallery_vectors: Array

    @classmethod
    def of(cls, gallery: Gallery, query_vectors: Array, gallery_vectors: Array) -> Search:
        def order(record: PhotoRecord) -> bytes:
            return shuffle_key(gallery.seed, gallery.digests.of(record.photo))

        queries = sorted(range(len(gallery.queries)), key=lambda query: order(gallery.queries[query]))
        asked = {query.photo for query in gallery.queries}
        records = [gallery.queries[query] for query in queries]
        records += sorted((record for record in gallery.photos if record.photo not in asked), key=order)
        rows = {record.photo: row for row, record in enumerate(records)}
        gallery_rows = np.array([rows[record.photo] for record in gallery.photos])
        return cls(records, gallery_rows, query_vectors[queries], gallery_vectors)

    @property
    def queries(self) -> Array:
        return np.arange(len(self.query_vectors))

    @cached_property
    def labels(self) -> Array:
        return group_numbers([record.label for record in self.records])

    @cached_property
    def groups(self) -> Array:
        return group_numbers([record.group for record in self.records])

    @cached_property
    def key(self) -> AnswerKey:
        return self.key_with(self.groups, self.queries)

    def key_with(self, groups: Array, queries: Array) -> AnswerKey:
        sides = [numbers[rows].tolist() for numbers in (self.labels, groups) for rows in (queries, self.gallery)]
        return AnswerKey(*sides)

    @cached_property
    def retrieved(self) -> Retrieved:
        return retrieve(self.query_vectors, self.gallery_vectors, self.key)

    @cached_property
    def sample_rows(self) -> Array:
        """The queries, and the first photos of each of their classes, as evenly as the classes allow."""
        count = len(self.queries)
        seen = Counter(self.labels[:count].tolist())
        others = []
        for row, label in enumerate(self.labels[count:].tolist(), count):
            if label in seen:
                seen[label] += 1
                others.append((seen[label], row))
        return np.array([*range(count), *(row for _, row in sorted(others)[: max(0, MAX_SAMPLE - count)])])

    def _closeness(self, rows: Array, vectors: Array) -> Array:
        key, closeness = self.key_with(self.groups, rows), np.zeros(len(rows))
        for photo, cosines in enumerate(cosine_rows(vectors, self.gallery_vectors)):
            if len(matches := key.right(photo)):
                closeness[photo] = cosines[matches].mean() - cosines.mean()
        return closeness

    def _contributions(self, rows: Array) -> Array:
        """A photo that is no query also stands for those of its class that the sample leaves out."""
        count, totals = len(self.queries), np.zeros(len(self.records))
        totals[self.gallery] = answer_contributions(self.query_vectors, self.gallery_vectors, self.key)
        totals[:count] += self.retrieved.average_precision
        labels = self.labels[rows[count:]]
        totals[rows[count:]] *= np.bincount(self.labels[count:])[labels] / np.bincount(labels)[labels]
        return np.asarray(totals[rows] / count)

    def answerable(self, groups: Array, rows: Array) -> Array:
        """Whether each has a right and a wrong answer outside its group."""
        key = self.key_with(groups, rows)
        return np.array([all(key.counts(query)) for query in range(len(rows))], dtype=bool)

    def sample_and_index(self, groups: Array) -> tuple[Sample, Index]:
        """`groups` has each row's independent unit, which may join several of the user's groups."""
        rows, places = self.sample_rows, np.empty(len(self.records), dtype=int)
        places[self.gallery] = np.arange(len(self.gallery))
        vectors = np.vstack([self.query_vectors, self.gallery_vectors[places[rows[len(self.queries) :]]]])
        scores = self.retrieved.average_precision, self._closeness(rows, vectors), self._contributions(rows)
        sample = Sample(vectors, self.labels[rows], groups[rows], *scores)
        has_queries = bool((self.gallery < len(self.queries)).any())
        return sample, Index(self.gallery_vectors, self.labels[self.gallery], groups[self.gallery], has_queries)
