"""Does a change stay on the object? Both measures take a 2×2 grid of shapes."""

from __future__ import annotations

from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from latent_probes.encoders.base import Encoder, Images, Tokenizer
from latent_probes.errors import NoSuchOutputError, NotApplicableError, ProbeError
from latent_probes.measures.measure import Measure, Scored
from latent_probes.numerics import grids, patch_grid
from latent_probes.numerics.distances import Array, margin
from latent_probes.numerics.tokens import TokenSet, apply_rule, learn_rule
from latent_probes.stimuli.scenes import Shape
from latent_probes.stimuli.trials import Grid, Trial

#: The share of background tokens that a local swap must stay under.
LEAK = 0.01


def object_regions(encoder: Encoder, shape: Any, rows: int, columns: int) -> patch_grid.Regions:
    """The object's patches, after the encoder's own resize and crop."""
    if not isinstance(shape, Shape):
        raise ProbeError(f"Only a Shape has a known outline, and this is a {type(shape).__name__}. Use Shapes.")
    return patch_grid.regions(patch_grid.coverage(np.asarray(shape.mask()), encoder.describe().window, rows, columns))


def _heat_picture(values: Array) -> Image.Image:
    grey = Image.fromarray(np.rint(255 * values / (values.max() or 1)).astype(np.uint8))
    return ImageOps.colorize(grey, "#0b0724", "#fcf6b5", "#c03a5a").resize((128, 128), Image.Resampling.NEAREST)


class Confinement(Measure):
    """Is the background's heat under half of the interior's, when each row's object changes colour?"""

    needs_patches = True
    #: Its answers lie so near their boundary that weight noise of 1e-4 moves DINOv2-small's score by 0.13.
    tolerance = 0.2

    def score(self, encoder: Encoder, trial: Grid, images: Images) -> Scored:
        patches, rows = encoder.patches(images), []
        for first in (0, len(trial.rows[0])):
            where = object_regions(encoder, trial.stimuli[first], *patches.shape[1:3])
            if not where.background.any():
                continue  # a large square can touch every patch of a cropped 7×7 grid
            values = patch_grid.change(patches[first], patches[first + 1])
            means = patch_grid.mean_heat(values / (values.max() or 1), where)
            rows.append((margin(2 * means.background, means.interior), first, means, values))
        if not rows:
            raise NotApplicableError("its patches are so large that all of them touch the object")
        _, first, means, values = min(rows, key=lambda row: row[0])
        caption = (
            f"Background heat is {means.background / means.interior:.2f} of interior heat."
            if means.interior
            else "The object's own patches did not change."
        )
        panels: list[tuple[str, int | Image.Image]] = [("A", first), ("B", first + 1), ("heat", _heat_picture(values))]
        return Scored([row[0] for row in rows], caption, panels)


def _swap(tokens: TokenSet, where: list[patch_grid.Regions], quad: tuple[int, ...]) -> tuple[float, float]:
    """Apply the A-to-B rule to C. Returns the object's margin for D over C, and the share of the background changed."""
    a, b, c, d = quad
    inside, changed = [], []
    for scale, regions in zip(tokens.maps, where, strict=True):
        if regions.background.any():
            guess, on = apply_rule(learn_rule(scale[a], scale[b]), scale[c]), ~regions.background
            inside.append(np.array([guess[on], scale[d][on], scale[c][on]]))
            changed.append((guess != scale[c])[regions.background])
    if not inside:
        raise NotApplicableError("none of its scales has any pure background")
    joined = np.concatenate(inside, axis=1)
    to_target, to_start = tokens.code_distances(joined[:1], joined[1:])[0]
    return margin(to_target, to_start), float(np.concatenate(changed).mean())


class LocalSwap(Measure):
    """Does the rule from A to B take C's object over halfway to the target, and leave its background alone?"""

    def check(self, encoder: Encoder) -> None:
        if not isinstance(encoder, Tokenizer):
            raise NoSuchOutputError("it has no tokens")

    def controls(self, trial: Trial, images: Images) -> dict[str, float]:
        return {}

    def score(self, encoder: Encoder, trial: Grid, images: Images) -> Scored:
        assert isinstance(encoder, Tokenizer)
        columns = len(trial.rows[0])
        tokens, quads = encoder.tokenize(images), grids.analogies(columns)
        where = [[object_regions(encoder, row[0], *scale.shape[1:]) for scale in tokens.maps] for row in trial.rows]
        swaps = [_swap(tokens, where[quad[2] // columns], quad) for quad in quads]
        margins = [min(progress, margin(leak, LEAK)) for progress, leak in swaps]
        worst = int(np.argmin(margins))
        progress, leak = swaps[worst]
        return Scored(
            margins,
            f"The object ended {'nearer' if progress > 0 else 'no nearer'} to the target than to C, "
            f"and {leak:.1%} of the background's tokens changed.",
            list(zip(["A", "B", "C", "expected"], quads[worst], strict=True)),
            controls={"coverage": fmean(tokens.coverage(a, c) for a, _, c, _ in quads)},
        )
