"""Shape against texture: the cue conflict of Geirhos et al. (2019), drawn and on their own images."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from latent_probes import Encoder, Grid, Probe
from latent_probes.data.cue_conflicts import MAX_GRIDS, conflict_grids
from latent_probes.measures import Invariance
from latent_probes.measures.cue_conflict import CueConflict
from latent_probes.numerics.distances import Array
from latent_probes.options.settings import Settings
from latent_probes.photo_loader import PhotoLoader
from latent_probes.probe import OwnData
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli import COLOURS, SHAPES, Sampler, Shape, samples, strategies
from latent_probes.stimuli.scenes import OUTLINE, SIDE, rgb
from latent_probes.stimuli.trials import replayable
from latent_probes.trial_sources import PhotoTrials

#: Where each texture is dark. Each is about half dark, so that the mean colour tells nothing.
TEXTURES: dict[str, Callable[[Array, Array], Array]] = {
    "stripes": lambda x, y: y % 12 < 6,
    "checks": lambda x, y: (x // 8 + y // 8) % 2 == 0,
    "spots": lambda x, y: (2 * (x % 14) - 13) ** 2 + (2 * (y % 14) - 13) ** 2 < 125,
    "hatching": lambda x, y: (x + y) % 14 < 7,
    "zigzags": lambda x, y: (x + abs(y % 16 - 8)) % 12 < 6,
    "mesh": lambda x, y: (x % 10 < 3) | (y % 10 < 3),
}


@cache
def _dark(texture: str) -> Array:
    y, x = np.indices((SIDE, SIDE))
    return TEXTURES[texture](x, y)


@replayable
@dataclass(frozen=True)
class Textured(Shape):
    texture: str = "stripes"

    @property
    def name(self) -> str:
        return f"{super().name} in {self.texture}"

    def draw(self) -> Image.Image:
        image = super().draw()
        pixels, (red, green, blue) = np.asarray(image), rgb(self.colour)
        filled = (pixels[..., 0] == red) & (pixels[..., 1] == green) & (pixels[..., 2] == blue)
        image.paste(OUTLINE, mask=Image.fromarray(filled & _dark(self.texture)))
        return image


def texture_grid(rng: Sampler) -> Grid:
    """Two shapes in two textures. Each image has its own size and place, so that overlap tells nothing."""
    colour, canvas, textures = rng.choice(COLOURS), samples.background(rng), rng.pick(TEXTURES, 2)

    def drawn(kind: str, texture: str) -> Textured:
        size = 2 * rng.integer(40, 64)
        return Textured(kind, colour, size, samples.position(rng, size), canvas, 2, texture)

    return Grid([drawn(kind, texture) for texture in textures] for kind in rng.pick(SHAPES, 2))


@strategies.composite
def texture_grids(draw: strategies.Draw) -> Grid:
    kinds, textures = draw(strategies.pairs(SHAPES)), draw(strategies.pairs(list(TEXTURES)))
    colour, size = draw(strategies.colours()), draw(strategies.sizes(smallest=88, largest=112))
    places = iter(strategies.corners(size))
    return Grid([Textured(kind, colour, size, next(places), outline=2, texture=t) for t in textures] for kind in kinds)


TEXTURE = Probe(
    "texture.shape",
    "Is it nearer to its shape in another texture than to its texture on another shape?",
    trial=texture_grid,
    measure=Invariance(),
    search=texture_grids,
    ability="put shape before texture",
    topic="Shape and position",
    attribute="texture",
)


@pytest.mark.probe(TEXTURE)
def test_shape_outweighs_texture(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)


@pytest.mark.search
@pytest.mark.probe(TEXTURE)
def test_no_simple_texture_outweighs_its_shape(encoder: Encoder, probe: Recorder) -> None:
    assert probe.search(encoder).counterexample is None


class CueConflictGrids(PhotoTrials):
    """The published images are a fixed set, so the seed alone gives a baseline's trials again."""

    size = MAX_GRIDS

    def __init__(self, folder: Path) -> None:
        self._grids = cache(partial(conflict_grids, folder))

    def sample(self, seed: int, count: int) -> list[Grid]:
        return self._grids(seed)[:count]


def cue_conflict_probes(settings: Settings, photos: PhotoLoader) -> list[Probe]:
    if settings.cue_conflict is None:
        return []
    return [
        Probe(
            "texture.cue_conflict",
            "Is a restyled photo nearer to its shape in another texture than to its texture on another shape?",
            trial=CueConflictGrids(settings.cue_conflict),
            measure=CueConflict(),
            ability="put shape before texture",
            markers=("texture", CUE_CONFLICT.marker),
            drawing=TEXTURE,
        )
    ]


CUE_CONFLICT = OwnData("cue_conflict", cue_conflict_probes)


@pytest.mark.probe(CUE_CONFLICT)
def test_shape_outweighs_texture_on_photographs(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)
