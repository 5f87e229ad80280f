"""Do a photo's neighbours follow its label, or a site, scanner or source?"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from latent_probes.measures.figure import Figure
from latent_probes.measures.gallery_vectors import Vectors
from latent_probes.measures.whole_gallery import (
    Answers,
    Contests,
    GalleryMeasure,
    RecordedSearcher,
    Searcher,
    every_photo,
)
from latent_probes.numerics.distances import Array
from latent_probes.numerics.rankings import DEPTH
from latent_probes.numerics.ranks import members, retrieve
from latent_probes.numerics.robustness import counts_in_orders, neighbourhoods
from latent_probes.numerics.whitening import Lesson, residuals
from latent_probes.stimuli.albums import Entry
from latent_probes.stimuli.galleries import Gallery
from latent_probes.stimuli.tables import folded


def _index(for_label: Array, against: Array) -> Figure:
    telling = for_label + against
    return Figure("index", "robustness index", for_label / np.maximum(telling, 1), telling)


@dataclass(frozen=True)
class Robustness(GalleryMeasure):
    column: str
    figure_names = ("index",)

    def check_data(self, gallery: Gallery) -> None:
        super().check_data(gallery)
        gallery.confounder(self.column)

    def terms(self, gallery: Gallery, entry: Entry) -> list[object]:
        return [folded(entry.values[self.column])]

    def answer(self, searcher: Searcher) -> Answers:
        gallery, vectors = searcher.gallery, searcher.vectors
        confounder = gallery.confounder(self.column)
        near = neighbourhoods(vectors.queries[None], vectors.photos, confounder)
        index, chance = _index(near.for_label, near.against), confounder.chance()
        support = float(np.mean(index.weights > 0))
        return Answers(
            [index],
            Contests(
                margins=near.margin,
                units=gallery.units(near.nearest),
                targets=[gallery.photos[place] for place in near.target],
                rivals=[gallery.photos[place] for place in near.rival],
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
        """How a class's photos differ, and among that, how its sites do."""
        entries, points = every_photo(gallery, vectors)
        cells = members([(entry.label, entry.values[self.column]) for entry in entries])
        centres = np.array([points[places].mean(axis=0) for places in cells.values()])
        between_sites = residuals(centres, [label for label, _ in cells])
        return Lesson(points, shrink=[residuals(points, [entry.label for entry in entries]), between_sites])
