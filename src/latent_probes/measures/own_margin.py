"""A measure made from the user's own function."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from latent_probes.encoders.base import Encoder, Images
from latent_probes.errors import ProbeError
from latent_probes.measures.measure import Measure, Scored
from latent_probes.numerics.distances import Array
from latent_probes.stimuli.trials import Episode, Grid, Trial, as_stimulus


class Margin(Measure):
    """A trial is a list of images. `margin` maps their vectors to a number from -1 to 1, positive for a hit."""

    def __init__(self, margin: Callable[[Array], float]) -> None:
        self.margin = margin

    def as_trial(self, drawn: Any) -> Trial:
        if not isinstance(drawn, Grid | Episode | Iterable):
            raise ProbeError(f"A trial of Margin is a list of images, not {type(drawn).__name__}.")
        stimuli = drawn.stimuli if isinstance(drawn, Grid | Episode) else tuple(map(as_stimulus, drawn))
        return Episode(stimuli, ("",) * len(stimuli))

    def score(self, encoder: Encoder, trial: Episode, images: Images) -> Scored:
        value = self.margin(encoder.embed(images))
        if isinstance(value, bool | np.bool_) or np.ndim(value) or value is None or not abs(value) <= 1 + 1e-5:
            raise ProbeError(f"A margin is one number from -1 to 1, positive for a hit, not {value!r}.")
        value = float(np.clip(value, -1, 1))
        return Scored([value], f"Margin {value:+.3f}.", [(str(i + 1), i) for i in range(min(len(images), 6))])
