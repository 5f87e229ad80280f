"""What every measure offers, and what several share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, ClassVar

from PIL import Image

from latent_probes.encoders.base import Encoder, Images, Tokenizer
from latent_probes.encoders.pixels import Pixels
from latent_probes.errors import ProbeError
from latent_probes.measures.figure import Figure
from latent_probes.numerics.distances import Array, disagreement, euclidean, unit
from latent_probes.numerics.grids import Contest
from latent_probes.numerics.stats import BAR
from latent_probes.numerics.whitening import Lesson
from latent_probes.stimuli.trials import Grid, Trial


@dataclass
class Scored:
    """A trial's margins, one for each question that it asks, and its hardest question as evidence."""

    margins: list[float]
    caption: str
    #: Each role, with the index of the trial's image that plays it, or a picture made for it.
    panels: list[tuple[str, int | Image.Image]]
    share: float | None = None
    controls: dict[str, float] = field(default_factory=dict)
    #: The class that each question is about.
    classes: tuple[str, ...] = ()
    #: An analogy grid's vectors, for the controls that need images from other trials.
    vectors: Array | None = None
    #: Figures beside the score, which is the share of positive margins. Every trial gives the same ones.
    figures: list[Figure] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return fmean(value > 0 for value in self.margins)


class Measure(ABC):
    """The base class of a measure that scores one trial at a time. Implement `score`."""

    #: What the score's whole interval must clear to pass.
    bar: ClassVar[float] = BAR
    #: The change that the gate lets pass by default, for a measure that harmless changes move more than usual.
    tolerance: ClassVar[float | None] = None
    #: The names of its figures, where they are known beforehand, so that a misspelt tolerance is refused at once.
    figure_names: ClassVar[tuple[str, ...] | None] = None
    #: Whether it reads patches, so that they must be kept from the forward pass.
    needs_patches: ClassVar[bool] = False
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

    def lesson(self, vectors: Array) -> Lesson:
        """What `fix` may fit on, from the unit vectors of a trial's images. A measure that has this can be fixed."""
        raise NotImplementedError

    def decoys(self, vectors: Array) -> list[Array]:
        """Those vectors in orders that have no right answer. Without any, a blind guess scores the chance control."""
        return []

    @property
    def can_be_fixed(self) -> bool:
        return type(self).lesson is not Measure.lesson

    def finish_block(self, block: list[Scored]) -> None:  # noqa: B027
        """Add the controls that need several trials at once."""


def hardest(contests: list[Contest]) -> Contest:
    return min(contests, key=lambda contest: round(contest.margin, 4))


def outcome(contest: Contest, hit: str, miss: str) -> str:
    words = hit if contest.hit else miss if contest.margin else "A tie, which counts as a miss"
    return f"{words} (margin {contest.margin:+.3f})."


def distances_between(encoder: Encoder, images: Images) -> Array:
    """Between unit vectors, or for a tokenizer between token maps."""
    if isinstance(encoder, Tokenizer):
        flat = encoder.tokenize(images).flat
        return disagreement(flat, flat)
    vectors = unit(encoder.embed(images))
    return euclidean(vectors, vectors)
