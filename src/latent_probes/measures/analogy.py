"""Does a change carry over from one row of a grid to the other?"""

from __future__ import annotations

from statistics import fmean

import numpy as np

from latent_probes.encoders.base import Encoder, Images, Tokenizer
from latent_probes.measures.measure import Measure, Scored, caption_for, hardest
from latent_probes.numerics import grids
from latent_probes.numerics.distances import Array, disagreement, euclidean, unit
from latent_probes.numerics.whitening import Lesson
from latent_probes.stimuli.trials import Grid


def _predictions(vectors: Array) -> Array:
    a, b, c, _ = np.transpose(grids.analogies(len(vectors) // 2))
    return grids.predict(vectors[a], vectors[b], vectors[c])


def _lenient_controls(to_prediction: Array, distances: Array, columns: int) -> dict[str, float]:
    """Hit rates when A, B and C may not be retrieved: of the prediction, and of C itself used as the prediction."""
    to_c = distances[[c for _, _, c, _ in grids.analogies(columns)]]
    rates = {
        name: grids.rate_without_inputs(d, columns)
        for name, d in [("without_inputs", to_prediction), ("do_nothing", to_c)]
    }
    return {name: rate for name, rate in rates.items() if rate is not None}


class Transfer(Measure):
    """A : B :: C : ?, in every direction of the grid."""

    replay_name = "transfer"

    def score(self, encoder: Encoder, trial: Grid, images: Images) -> Scored:
        columns, controls, vectors = len(trial.rows[0]), {"chance": 1 / len(images)}, None
        if isinstance(encoder, Tokenizer):
            tokens, analogies = encoder.tokenize(images), grids.analogies(columns)
            flat, predictions = tokens.flat, np.array([tokens.substitute(a, b, c) for a, b, c, _ in analogies])
            distances, to_prediction = disagreement(flat, flat), disagreement(predictions, flat)
            controls["coverage"] = fmean(tokens.coverage(a, c) for a, _, c, _ in analogies)
            controls["codebook_distance"] = fmean(
                c.hit for c in grids.retrievals(tokens.code_distances(predictions, flat))
            )
            controls |= _lenient_controls(to_prediction, distances, columns)
        else:
            vectors = unit(encoder.embed(images))
            distances, to_prediction = euclidean(vectors, vectors), euclidean(_predictions(vectors), vectors)
        triplets = grids.retrievals(to_prediction)
        worst = hardest(triplets)
        return Scored(
            [triplet.margin for triplet in triplets],
            caption_for(worst, "The target was retrieved", "Another image was retrieved"),
            [*zip("ABC", worst.asked, strict=True), ("expected", worst.target), ("retrieved", worst.retrieved)],
            grids.attribute_share(distances),
            controls,
            vectors=vectors,
        )

    def lesson(self, vectors: Array) -> Lesson:
        """The two rows should change alike, and what they have in common should count."""
        first, second = (row - row.mean(axis=0) for row in np.split(vectors, 2))
        return Lesson(vectors, shrink=[first - second], stretch=[first + second])

    def shuffled_controls(self, vectors: Array) -> list[Array]:
        """The second row's columns, rotated. A map that merely separates the rows would gain on these too."""
        first, second = np.split(vectors, 2)
        return [np.concatenate([first, np.roll(second, step, axis=0)]) for step in range(1, len(second))]

    def finish_block(self, block: list[Scored]) -> None:
        """Without A, B and C, a 2×2 grid holds only the target, so the block's other trials serve as distractors."""
        every = [scored.vectors for scored in block if scored.vectors is not None]
        for i, (scored, own) in enumerate(zip(block, every, strict=False)):
            pool = np.concatenate([own, *every[:i], *every[i + 1 :]])
            to_prediction, distances = euclidean(_predictions(own), pool), euclidean(own, pool)
            scored.controls |= _lenient_controls(to_prediction, distances, len(own) // 2)
            scored.vectors = None
