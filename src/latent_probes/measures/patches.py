"""Do patches find each other by their content, or by their place in the frame?"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from PIL import Image, ImageDraw

from latent_probes.encoders.base import Encoder, Images
from latent_probes.errors import NotApplicableError
from latent_probes.measures.measure import Measure, Scored
from latent_probes.numerics.distances import TIE, Array
from latent_probes.numerics.intervals import BAR
from latent_probes.numerics.patch_matches import NO_MATCH, contrast, patch_centres, patch_size, query_indices
from latent_probes.stimuli.trials import Episode, Stimulus

#: How far a patch's centre may lie from a place and still be at it, along each axis, as a share of the image's side.
#: On a 14×14 grid, that is the patch that holds the place and its eight neighbours.
TOLERANCE = 1.5 / 14
#: A patch is blank if no channel's standard deviation reaches this many of 255 levels.
BLANK = 2
#: A token is an artefact if its norm is over this many times the median in its image.
ARTEFACT = 3
#: On a coarser grid, a shift between the crops could end within the patch where it began.
_FEWEST_A_SIDE = 4
#: The steps of the R2 low-discrepancy sequence, whose multiples fill the unit square evenly.
_EVEN_STEPS = np.array([0.7548776662, 0.5698402910])
_PICTURE_SIDE, _MOST_LINES, _RIGHT, _WRONG = 256, 12, "#19e68c", "#ff2d55"


@dataclass(frozen=True)
class CropPair(Episode):
    """Two square images of one size. The patches of the first look for their nearest in the second."""

    #: How far right and down the second lies in the photo, as shares of its side.
    shift: tuple[float, float] = (0.0, 0.0)
    #: Images that the other patch probe will match with the first, so that the first is embedded only once.
    later: tuple[Stimulus, ...] = ()


class _PatchMeasure(Measure):
    """Asks of each patch whether its nearest lies at the corresponding place in the other image."""

    #: Whether a nearest patch at that place is the right answer.
    _place_is_right: ClassVar[bool]
    is_graded = True
    only_matches_patches = True

    @abstractmethod
    def _places(self, centres: Array, size: Array, trial: CropPair) -> Array:
        """For patches of the first image with these centres and this size, their places in the second."""

    @abstractmethod
    def _caption(self, at_place: int, asked: int) -> str: ...

    def ease(self, scored: Scored) -> float:
        return scored.rate

    def score(self, encoder: Encoder, trial: CropPair, images: Images) -> Scored:
        first, second = images
        matches = encoder.match_patches(first, second, [stimulus.draw() for stimulus in trial.later])
        window, grid = encoder.describe().window, (matches.rows, matches.columns)
        if min(grid) < _FEWEST_A_SIDE:
            raise NotApplicableError(f"its grid of {grid[0]}×{grid[1]} patches is too coarse to tell places apart")
        centres, size = patch_centres(window, *grid), patch_size(window, *grid)
        queries = centres[query_indices(*grid)]
        places = self._places(queries, size, trial)

        # A model's window may reach past the image, where it pads.
        low, high = np.maximum(window[:2], 0) - TIE, np.minimum(window[2:], 1) + TIE
        in_overlap = ((places >= low) & (places <= high) & (queries >= low) & (queries <= high)).all(axis=1)
        if not in_overlap.any():
            raise NotApplicableError("it crops so much that two crops of a photo do not overlap")
        contrasts = contrast(np.asarray(first), queries, size)
        asked = in_overlap & (contrasts >= min(BLANK, contrasts[in_overlap].max()))
        queries, places, nearest = queries[asked], places[asked], np.array(matches.nearest)[asked]

        tolerance = max(TOLERANCE, size.max() / 2) + TIE  # the patch that holds a place is always at it
        errors = np.abs(centres[nearest] - places).max(axis=1)
        nearness = np.where(nearest == NO_MATCH, 0, (tolerance - errors) / (tolerance + errors))
        margins = nearness if self._place_is_right else -nearness
        by_chance = _share_within(tolerance, places, centres)

        right = margins > 0
        return Scored(
            margins.tolist(),
            self._caption(int((nearness > 0).sum()), len(margins)),
            [
                ("patches", partial(_picture, trial.stimuli[0], queries, right)),
                ("their nearest", partial(_picture, trial.stimuli[1], centres[nearest], right, places)),
            ],
            controls={"chance": by_chance if self._place_is_right else 1 - by_chance},
            facts=_artefact_share(matches.norms),
        )


class PatchMatch(_PatchMeasure):
    """In two overlapping crops of a photo, is a patch's nearest in the other crop at its true place?"""

    _place_is_right = True

    def _places(self, centres: Array, size: Array, trial: CropPair) -> Array:
        return centres - trial.shift

    def _caption(self, at_place: int, asked: int) -> str:
        return (
            f"{at_place} of {asked} patches found their true place in the other crop (green dots). "
            "Red crosses did not, and a line leads from some to the true place."
        )


class PatchPosition(_PatchMeasure):
    """In two unrelated photos, is a patch's nearest in the other photo away from its own place?"""

    _place_is_right = False

    def _places(self, centres: Array, size: Array, trial: CropPair) -> Array:
        """A point in each patch, spread evenly from one patch to the next.

        Around the centres, the tolerance would hold 1 patch of 7×7 but 9 of 14×14, and so favour the coarser grid.
        """
        within = (0.5 + np.arange(len(centres))[:, None] * _EVEN_STEPS) % 1 - 0.5
        return np.asarray(centres + within * size)

    def bar_for(self, controls: Mapping[str, float]) -> float:
        """An ideal encoder scores chance. One that matches a quarter of its patches by place scores the bar."""
        return round(BAR * controls["chance"], 2)

    def _caption(self, at_place: int, asked: int) -> str:
        return f"{at_place} of {asked} patches were drawn to the same place in an unrelated photo (red crosses)."


def _share_within(tolerance: float, places: Array, centres: Array) -> float:
    """The chance that a random patch lies at a place, averaged over the places."""
    x, y = ((np.abs(places[:, [axis]] - np.unique(centres[:, axis])) < tolerance).mean(axis=1) for axis in (0, 1))
    return float((x * y).mean())


def _artefact_share(norms: list[float] | None) -> dict[str, float]:
    """Norms that are all alike have been normalised, and would show no artefact even if there were some."""
    if norms is None or np.ptp(norms) <= 0.01 * max(norms):
        return {}
    return {"artefact_share": float(np.mean(np.array(norms) > ARTEFACT * np.median(norms)))}


def _picture(stimulus: Stimulus, points: Array, right: Array, places: Array | None = None) -> Image.Image:
    """The image with a dot at each right point and a cross at each wrong one, some with a line to its place."""
    picture = stimulus.draw().resize((_PICTURE_SIDE, _PICTURE_SIDE)).point(lambda level: level * 0.7)
    pen, points = ImageDraw.Draw(picture), points * _PICTURE_SIDE
    for x, y in points[right]:
        pen.ellipse((x - 3, y - 3, x + 3, y + 3), _RIGHT)
    if places is not None:
        lines = np.hstack([points, places * _PICTURE_SIDE])[~right]
        for line in lines[:: len(lines) // _MOST_LINES + 1]:
            pen.line(line.tolist(), _WRONG, 2)
    for x, y in points[~right]:
        pen.line((x - 4, y - 4, x + 4, y + 4), _WRONG, 3)
        pen.line((x - 4, y + 4, x + 4, y - 4), _WRONG, 3)
    return picture
