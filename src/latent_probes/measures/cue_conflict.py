"""Shape against texture, on images that take the two from different photos."""

from __future__ import annotations

from contextlib import suppress
from typing import cast

import numpy as np

from latent_probes.data.cue_conflicts import CLASSES, Conflict, class_of
from latent_probes.encoders.base import Encoder, Images
from latent_probes.encoders.checks import require_finite
from latent_probes.errors import NotApplicableError
from latent_probes.measures.figure import Figure
from latent_probes.measures.measure import Measure, Scored, caption_for, distances_between, hardest
from latent_probes.numerics import grids
from latent_probes.numerics.distances import unit
from latent_probes.stimuli.trials import Grid

CAPTIONS = [f"a photo of {'an' if name[0] in 'aeiou' else 'a'} {name}." for name in CLASSES]


def _shape_bias(encoder: Encoder, conflicts: list[Conflict], images: Images) -> Figure:
    """The paper's figure: among the decisions for an image's shape or its texture, the share for its shape."""
    texts = encoder.embed_text(CAPTIONS)
    require_finite(encoder.spec, texts)
    decisions = [CLASSES[index] for index in np.argmax(encoder.embed(images) @ unit(texts).T, axis=1)]
    by_shape = np.equal(decisions, [class_of(conflict.shape) for conflict in conflicts])
    by_texture = np.equal(decisions, [class_of(conflict.texture) for conflict in conflicts])
    return Figure("shape_bias", "shape bias", by_shape, by_shape | by_texture, may_be_empty=True)


class CueConflict(Measure):
    """A grid has a row for each texture and a column for each shape. Is an image nearer to its column than its row?"""

    figure_names = ("score", "shape_bias")

    def score(self, encoder: Encoder, trial: Grid, images: Images) -> Scored:
        distances, columns = distances_between(encoder, images), len(trial.rows[0])
        triplets = [grids.hardest_triplet((a,), distances[a], [c], [b]) for a, b, c, _ in grids.analogies(columns)]
        worst = hardest(triplets)
        scored = Scored(
            [triplet.margin for triplet in triplets],
            caption_for(worst, "It is nearer to its shape", "It is nearer to its texture"),
            [("image", worst.asked[0]), ("same shape", worst.target), ("same texture", worst.rival)],
            controls={"chance": 0.5},
        )
        with suppress(NotApplicableError):  # it has no text tower
            scored.figures.append(_shape_bias(encoder, cast(list[Conflict], list(trial.stimuli)), images))
        return scored
