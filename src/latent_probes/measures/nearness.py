"""Is an image nearest to the ones that it belongs with?"""

from __future__ import annotations

from typing import Any

import numpy as np

from latent_probes.encoders.base import Encoder, Images
from latent_probes.errors import ProbeError
from latent_probes.measures.measure import Measure, Scored, caption_for, distances_between, hardest
from latent_probes.numerics import grids, neighbours
from latent_probes.numerics.distances import Array, euclidean, unit
from latent_probes.numerics.whitening import Lesson
from latent_probes.stimuli.trials import Episode, Grid, Trial, as_stimulus


def _nearer_of_two(distances: Array, triplets: list[grids.Triplet], right: str, hit: str, miss: str) -> Scored:
    worst = hardest(triplets)
    return Scored(
        [triplet.margin for triplet in triplets],
        caption_for(worst, hit, miss),
        [("image", worst.asked[0]), (right, worst.target), ("other", worst.rival)],
        grids.attribute_share(distances),
        {"chance": 0.5},
    )


class _AlongRows(Measure):
    def lesson(self, vectors: Array) -> Lesson:
        """What changes along a row should not count."""
        return Lesson(vectors, shrink=[np.concatenate([row - row.mean(axis=0) for row in np.split(vectors, 2)])])


class Invariance(_AlongRows):
    """Is a changed subject nearer to itself than to another subject that has not changed?"""

    replay_name = "invariance"

    def score(self, encoder: Encoder, trial: Grid, images: Images) -> Scored:
        distances = distances_between(encoder, images)
        hit, miss = "It is nearer to its changed self", "It is nearer to the other subject"
        return _nearer_of_two(distances, grids.invariances(distances), "changed", hit, miss)


class Matching(_AlongRows):
    """Is a changed subject nearer to itself than to another subject that has changed in the same way?"""

    replay_name = "matching"

    def score(self, encoder: Encoder, trial: Grid, images: Images) -> Scored:
        distances = distances_between(encoder, images)
        hit, miss = "It is nearer to its match", "It is nearer to the other"
        return _nearer_of_two(distances, grids.matches(distances), "match", hit, miss)


class NearestNeighbour(Measure):
    """Does each image's nearest neighbour share its label?"""

    def as_trial(self, drawn: Any) -> Trial:
        if not isinstance(drawn, Episode):
            raise ProbeError(f"A trial of NearestNeighbour is an Episode(images, labels), not {type(drawn).__name__}.")
        return Episode(tuple(map(as_stimulus, drawn.stimuli)), tuple(drawn.labels), drawn.groups)

    def score(self, encoder: Encoder, trial: Episode, images: Images) -> Scored:
        vectors = unit(encoder.embed(images))
        triplets = neighbours.nearest_neighbours(euclidean(vectors, vectors), trial.labels, trial.groups)
        worst = hardest(triplets)
        return Scored(
            [triplet.margin for triplet in triplets],
            caption_for(worst, "Its nearest neighbour shares its class", "Its nearest neighbour is of another class"),
            [("image", worst.asked[0]), ("same class", worst.target), ("other class", worst.rival)],
            controls={"chance": neighbours.chance(trial.labels, trial.groups)},
            classes=trial.labels,
        )
