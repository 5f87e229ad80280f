"""Do images and captions choose each other?"""

from __future__ import annotations

from itertools import permutations
from typing import Any

import numpy as np

from latent_probes.encoders.base import Encoder, Images
from latent_probes.errors import ProbeError
from latent_probes.measures.measure import Measure, Scored
from latent_probes.numerics.distances import TIE, Array, unit
from latent_probes.stimuli.trials import Captioned, Trial, as_stimulus


def _preference(chooser: Array, right: Array, wrong: Array) -> float:
    """The cosine of the chooser with the step from the wrong answer to the right one. A tie is 0.

    Images and texts lie far apart in their shared space, which would swamp a ratio of distances.
    """
    lead = float(chooser @ (right - wrong))
    return 0.0 if abs(lead) <= TIE else lead / float(np.linalg.norm(right - wrong))


class CaptionChoice(Measure):
    """Does each image choose its caption over the others of that wording, and each caption its image?"""

    def check(self, encoder: Encoder) -> None:
        encoder.embed_text(["a drawing"])

    def as_trial(self, drawn: Any) -> Trial:
        count = len(drawn.stimuli) if isinstance(drawn, Captioned) else 0
        if count < 2 or not drawn.wordings or any(len(captions) != count for captions in drawn.wordings):
            raise ProbeError("A trial of CaptionChoice is Captioned(images, wordings), with a caption for each image.")
        return Captioned(tuple(map(as_stimulus, drawn.stimuli)), tuple(map(tuple, drawn.wordings)))

    def controls(self, trial: Trial, images: Images) -> dict[str, float]:
        return {}

    def score(self, encoder: Encoder, trial: Captioned, images: Images) -> Scored:
        image_vectors = unit(encoder.embed(images))
        caption_vectors = unit(encoder.embed_text([caption for captions in trial.wordings for caption in captions]))
        questions: list[tuple[float, str, int, int]] = []
        for captions, texts in zip(trial.wordings, np.split(caption_vectors, len(trial.wordings)), strict=True):
            for own, other in permutations(range(len(images)), 2):
                by_image = f"The image should choose “{captions[own]}” over “{captions[other]}”"
                questions.append((_preference(image_vectors[own], texts[own], texts[other]), by_image, own, other))
                by_caption = f"“{captions[own]}” should choose the image over the other"
                questions.append(
                    (_preference(texts[own], image_vectors[own], image_vectors[other]), by_caption, own, other)
                )
        margins = [question[0] for question in questions]
        margin, asked, own, other = min(questions, key=lambda question: round(question[0], 4))
        return Scored(
            margins,
            f"{asked}, and {'does' if margin > 0 else 'does not'} (margin {margin:+.3f}).",
            [("image", own), ("other", other)],
            controls={
                "chance": 0.5,
                "image_chooses": float(np.mean(np.array(margins[::2]) > 0)),
                "caption_chooses": float(np.mean(np.array(margins[1::2]) > 0)),
            },
        )
