"""The base class of measures, and the helpers that several share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from latent_probes.encoders.base import Encoder, Images, Tokenizer
from latent_probes.encoders.pixels import Pixels
from latent_probes.errors import ProbeError
from latent_probes.measures.displays import Display
from latent_probes.measures.figure import Figure
from latent_probes.numerics.distances import Array, disagreement, euclidean, unit
from latent_probes.numerics.grids import Triplet
from latent_probes.numerics.intervals import BAR
from latent_probes.numerics.whitening import Lesson
from latent_probes.stimuli.trials import Episode, Grid, Trial, as_stimulus


@dataclass
class Scored:
    """One scored trial."""

    #: One for each question that the trial asks, from -1 to 1. A positive margin is a right answer.
    margins: list[float]
    #: The hardest question, as the report shows it. A panel is a heading, with an image's index or a new picture.
    #: A function that draws the picture saves memory, since it is called only for the trial that is shown.
    caption: str
    panels: Sequence[tuple[str, int | Image.Image | Callable[[], Image.Image]]]
    #: How much of the distance between images is due to the attribute that the grid varies.
    share: float | None = None
    #: What chance, or a method with no model, scores on this trial.
    controls: dict[str, float] = field(default_factory=dict)
    #: The class that each question is about.
    classes: tuple[str, ...] = ()
    #: An analogy grid's vectors, for the controls that need images from other trials.
    vectors: Array | None = None
    #: Figures beside the score, which is the share of positive margins. Every trial gives the same ones.
    figures: list[Figure] = field(default_factory=list)
    #: Numbers that are averaged over the trials and shown, but never gated.
    facts: dict[str, float] = field(default_factory=dict)

    @property
    def rate(self) -> float:
        return fmean(value > 0 for value in self.margins)


class Measure(ABC):
    """The base class of a measure that scores one trial at a time. Implement `score`."""

    #: What the score's whole interval must clear to pass.
    bar: ClassVar[float] = BAR
    #: Whether a trial asks so many questions that its rate is seldom 0 or 1. The interval then uses their spread.
    is_graded: ClassVar[bool] = False
    #: The gate's default tolerance, for a measure that harmless changes move more than usual.
    tolerance: ClassVar[float | None] = None
    #: The names of its figures, where they are known beforehand, so that a misspelt tolerance is refused at once.
    figure_names: ClassVar[tuple[str, ...] | None] = None
    #: Whether it reads patches, so that they must be kept from the forward pass.
    needs_patches: ClassVar[bool] = False
    #: Whether it calls only `Encoder.match_patches`. No whole-image vector is then needed, and a fix changes nothing.
    only_matches_patches: ClassVar[bool] = False
    #: What `latent-probes replay` calls it, if a saved grid can be asked again.
    replay_name: ClassVar[str | None] = None

    def check(self, encoder: Encoder) -> None:  # noqa: B027
        """Raise `NotApplicableError` if the encoder lacks what this needs, before any image is embedded."""

    def as_trial(self, drawn: Any) -> Trial:
        """Check what a probe's trial function returned, and convert it to a trial."""
        if isinstance(drawn, Grid):
            return drawn
        rows = list(drawn) if isinstance(drawn, Iterable) else []
        if not rows or not all(isinstance(row, Iterable) for row in rows):
            raise ProbeError(f"A trial of {type(self).__name__} is a Grid of two rows, not {type(drawn).__name__}.")
        return Grid(rows)

    @abstractmethod
    def score(self, encoder: Encoder, trial: Any, images: Images) -> Scored:
        """Score one trial, given its images. A positive margin is a right answer."""

    def controls(self, trial: Trial, images: Images) -> dict[str, float]:
        """Scores that need no model, such as that of raw pixels."""
        return {"pixels": self.score(Pixels(), trial, images).rate}

    def bar_for(self, controls: Mapping[str, float]) -> float:
        """The bar of one cell, given its mean controls. Override it where the bar depends on chance."""
        return self.bar

    def ease(self, scored: Scored) -> float:
        """The report shows the trial for which this is lowest."""
        return min(scored.margins)

    def lesson(self, vectors: Array) -> Lesson:
        """What `fix` may fit on, from the unit vectors of a trial's images. A measure that has this can be fixed."""
        raise NotImplementedError

    def shuffled_controls(self, vectors: Array) -> list[Array]:
        """A trial's vectors in orders that have no right answer. `fix` must not raise the score of these."""
        return []

    @property
    def can_be_fixed(self) -> bool:
        return type(self).lesson is not Measure.lesson

    def finish_block(self, block: list[Scored]) -> None:  # noqa: B027
        """Add the controls that need several trials at once."""

    def displays(self, trials: list[Scored]) -> list[Display]:
        """Tables, picture strips or a curve for the report, from all the scored trials."""
        return []


def hardest(triplets: list[Triplet]) -> Triplet:
    return min(triplets, key=lambda triplet: round(triplet.margin, 4))


def caption_for(triplet: Triplet, hit: str, miss: str) -> str:
    words = hit if triplet.hit else miss if triplet.margin else "A tie, which counts as a miss"
    return f"{words} (margin {triplet.margin:+.3f})."


def distances_between(encoder: Encoder, images: Images) -> Array:
    """The matrix of Euclidean distances between unit vectors, or for a tokenizer the share of tokens that differ."""
    if isinstance(encoder, Tokenizer):
        flat = encoder.tokenize(images).flat
        return disagreement(flat, flat)
    vectors = unit(encoder.embed(images))
    return euclidean(vectors, vectors)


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
