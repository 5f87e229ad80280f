"""Do a photo's neighbours follow its label, or a site, scanner or source?"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from latent_probes.data.dataset import PhotoRecord
from latent_probes.data.gallery import Gallery
from latent_probes.data.tables import folded
from latent_probes.measures.figure import Figure
from latent_probes.measures.gallery import (
    Answers,
    GalleryMeasure,
    RecordedSearcher,
    Searcher,
    Triplets,
    every_photo,
)
from latent_probes.measures.gallery_vectors import Vectors
from latent_probes.numerics.distances import Array
from latent_probes.numerics.neighbours import counts_in_orders, neighbourhoods
from latent_probes.numerics.retrieval import DEPTH, indices_by_key, retrieve
from latent_probes.numerics.whitening import Lesson, residuals


def _index(for_label: Array, against: Array) -> Figure:
    informative = for_label + against
    return Figure("index", "robustness index", for_label / np.maximum(informative, 1), informative)


@dataclass(frozen=True)
class Robustness(GalleryMeasure):
    """Of the neighbours that share a query's label or its `column`, but not both, the share that have its label."""

    column: str
    figure_names = ("index",)

    def check_data(self, gallery: Gallery) -> None:
        super().check_data(gallery)
        gallery.confounder(self.column)

    def conditions(self, gallery: Gallery, record: PhotoRecord) -> list[object]:
        return [folded(record.value(self.column))]

    def answer(self, searcher: Searcher) -> Answers:
        gallery, vectors = searcher.gallery, searcher.vectors
        confounder = gallery.confounder(self.column)
        near = neighbourhoods(vectors.queries[None], vectors.photos, confounder)
        index, chance = _index(near.for_label, near.against), confounder.chance()
        support = float(np.mean(index.weights > 0))
        return Answers(
            [index],
            Triplets(
                margins=near.margin,
                clusters=gallery.clusters(near.nearest),
                positives=[gallery.photos[place] for place in near.target],
                negatives=[gallery.photos[place] for place in near.rival],
                roles=(f"same label, other {self.column}", f"other label, same {self.column}"),
                rankings=retrieve(vectors.queries[None], vectors.photos, gallery.key, DEPTH + 2 * near.k).rankings,
            ),
            controls=searcher.controls(
                chance, lambda pixels: neighbourhoods(pixels.queries[None], pixels.photos, confounder).index
            ),
            facts={"k": near.k, "support": support},
            detail=f"over the {near.k} nearest photos, where {support:.0%} of the queries have one that counts",
            sliced_by=(),
        )

    def rescore(self, searcher: RecordedSearcher) -> list[Figure]:
        orders = [ranking.nearest() for ranking in searcher.rankings]
        return [_index(*counts_in_orders(orders, searcher.gallery.confounder(self.column)))]

    def gallery_lesson(self, gallery: Gallery, vectors: Vectors) -> Lesson:
        """Shrink the variation within each class, and once more the part of it that lies between sites."""
        records, points = every_photo(gallery, vectors)
        cells = indices_by_key([(record.label, record.value(self.column)) for record in records])
        centres = np.array([points[places].mean(axis=0) for places in cells.values()])
        between_sites = residuals(centres, [label for label, _ in cells])
        return Lesson(points, shrink=[residuals(points, [record.label for record in records]), between_sites])
