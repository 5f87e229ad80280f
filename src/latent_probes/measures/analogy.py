"""Does a change carry over from one row of a grid to the other?"""

from __future__ import annotations

from statistics import fmean

import numpy as np

from latent_probes.encoders.base import Encoder, Images, Tokenizer
from latent_probes.measures.measure import Measure, Scored, hardest, outcome
from latent_probes.numerics import grids
from latent_probes.numerics.distances import Array, disagreement, euclidean, unit
from latent_probes.numerics.whitening import Lesson
from latent_probes.stimuli.trials import Grid


def _predictions(vectors: Array) -> Array:
    a, b, c, _ = np.transpose(grids.analogies(len(vectors) // 2))
    return grids.predict(vectors[a], vectors[b], vectors[c])


def _lenient_controls(to_guess: Array, between: Array, columns: int) -> dict[str, float]:
    """With A, B and C out of the pool: the prediction's rate, and the rate of C itself as the prediction."""
    idle = between[[c for _, _, c, _ in grids.analogies(columns)]]
    rates = {
        name: grids.rate_without_inputs(d, columns) for name, d in [("without_inputs", to_guess), ("do_nothing", idle)]
    }
    return {name: rate for name, rate in rates.items() if rate is not None}


class Transfer(Measure):
    """A : B :: C : ?, in every direction of the grid."""

    replay_name = "transfer"

    def score(self, encoder: Encoder, trial: Grid, images: Images) -> Scored:
        columns, controls, vectors = len(trial.rows[0]), {"chance": 1 / len(images)}, None
        if isinstance(encoder, Tokenizer):
            tokens, quads = encoder.tokenize(images), grids.analogies(columns)
            flat, guesses = tokens.flat, np.array([tokens.substitute(a, b, c) for a, b, c, _ in quads])
            between, to_guess = disagreement(flat, flat), disagreement(guesses, flat)
            controls["coverage"] = fmean(tokens.coverage(a, c) for a, _, c, _ in quads)
            controls["codebook_distance"] = fmean(c.hit for c in grids.retrievals(tokens.code_distances(guesses, flat)))
            controls |= _lenient_controls(to_guess, between, columns)
        else:
            vectors = unit(encoder.embed(images))
            between, to_guess = euclidean(vectors, vectors), euclidean(_predictions(vectors), vectors)
        contests = grids.retrievals(to_guess)
        worst = hardest(contests)
        return Scored(
            [contest.margin for contest in contests],
            outcome(worst, "The target was retrieved", "Another image was retrieved"),
            [*zip("ABC", worst.asked, strict=True), ("expected", worst.target), ("retrieved", worst.retrieved)],
            grids.attribute_share(between),
            controls,
            vectors=vectors,
        )

    def lesson(self, vectors: Array) -> Lesson:
        """The two rows should change alike, and what they have in common should count."""
        first, second = (row - row.mean(axis=0) for row in np.split(vectors, 2))
        return Lesson(vectors, shrink=[first - second], stretch=[first + second])

    def decoys(self, vectors: Array) -> list[Array]:
        """A map that only keeps the prediction in the right row gains as much with the second row's columns moved."""
        first, second = np.split(vectors, 2)
        return [np.concatenate([first, np.roll(second, step, axis=0)]) for step in range(1, len(second))]

    def finish_block(self, block: list[Scored]) -> None:
        """Without A, B and C, a 2×2 grid holds only the target. The block's other trials fill the pool."""
        every = [scored.vectors for scored in block if scored.vectors is not None]
        for i, (scored, own) in enumerate(zip(block, every, strict=False)):
            pool = np.concatenate([own, *every[:i], *every[i + 1 :]])
            to_guess, between = euclidean(_predictions(own), pool), euclidean(own, pool)
            scored.controls |= _lenient_controls(to_guess, between, len(own) // 2)
            scored.vectors = None
