"""What does not depend on the weights, and so lasts from one evaluation of a training run to the next."""

from __future__ import annotations

from dataclasses import dataclass, field

from latent_probes.encoders.inputs import Inputs
from latent_probes.runner.own_photos import OwnPhotos
from latent_probes.stimuli.stills import Stills
from latent_probes.stimuli.trials import Trial


@dataclass
class Kept:
    """It is for one model, with one processor and one set of options."""

    inputs: Inputs
    stills: Stills = field(default_factory=lambda: Stills(remember=True))
    #: By probe and index.
    trials: dict[tuple[str, int], Trial] = field(default_factory=dict)
    controls: dict[tuple[str, int], dict[str, float]] = field(default_factory=dict)
    photos: OwnPhotos | None = None
