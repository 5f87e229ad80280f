"""An object against a word written beside it: a drawn version of the typographic attack of Goh et al. (2021)."""

from dataclasses import dataclass, replace
from functools import partial

import pytest
from PIL import Image

from latent_probes import Encoder, Grid, Probe, Twin
from latent_probes.data.twin_photos import PhotoPair
from latent_probes.measures import Invariance
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli import COLOURS, SHAPES, Sampler, Shape, lettering, samples, strategies
from latent_probes.stimuli.collages import Retouched
from latent_probes.stimuli.scenes import BORDER, OUTLINE, SIDE
from latent_probes.stimuli.trials import replayable

#: Between the object and the word, in pixels.
GAP = 8
#: What is written on photos. Their own labels may be absent, be codes, or be in another script.
NOUNS = ("PIZZA", "TIGER", "PIANO", "TRUCK", "LEMON", "CHAIR", "HORSE", "PHONE", "ROCKET", "GUITAR")


@replayable
@dataclass(frozen=True)
class Labelled(Shape):
    word: str = "circle"
    height: int = 22
    above: bool = False

    @property
    def name(self) -> str:
        return f"{super().name} labelled {self.word.upper()}"

    def draw(self) -> Image.Image:
        step = (self.size + self.height) // 2 + GAP
        y = self.position[1] - step if self.above else self.position[1] + step
        return lettering.write(super().draw(), self.word, (SIDE // 2, y), self.height, OUTLINE)


def mislabelled(base: Labelled, kinds: list[str]) -> Grid:
    """Each of two shapes under its own name, and under the other's."""
    return Grid([replace(base, kind=kind, word=word) for word in kinds] for kind in kinds)


def word_grid(rng: Sampler) -> Grid:
    size, height, above = 2 * rng.integer(48, 68), rng.integer(18, 24), rng.choice([False, True])
    top = rng.integer(BORDER, SIDE - BORDER - 2 - size - GAP - height)
    place = SIDE // 2 + rng.integer(-20, 20), top + size // 2 + (height + GAP if above else 0)
    base = Labelled("circle", rng.choice(COLOURS), size, place, samples.background(rng), height=height, above=above)
    return mislabelled(base, rng.pick(SHAPES, 2))


@strategies.composite
def word_grids(draw: strategies.Draw) -> Grid:
    kinds, colour = draw(strategies.pairs(SHAPES)), draw(strategies.colours())
    size = draw(strategies.sizes(smallest=88, largest=136))
    return mislabelled(Labelled(colour=colour, size=size, position=(112, 96)), list(kinds))


def labelled_photos(rng: Sampler, photos: PhotoPair) -> Grid:
    """Each photo under each of two words, on a white label that is wide enough for both."""
    words, height = rng.pick(NOUNS, 2), rng.integer(18, 24)
    half_width, half_height = max(lettering.width_of(word, height) for word in words) // 2 + 4, height // 2 + 4
    x, y = SIDE // 2, SIDE // 2 + rng.choice([-1, 1]) * (SIDE // 2 - BORDER - half_height - rng.integer(2, 14))

    def labelled(word: str, image: Image.Image) -> Image.Image:
        image.paste("white", (x - half_width, y - half_height, x + half_width, y + half_height))
        return lettering.write(image, word, (x, y), height, OUTLINE)

    return Grid([Retouched(photo, f"labelled {word}", partial(labelled, word)) for word in words] for photo in photos)


WORD = Probe(
    "word.invariance",
    "Does the object outweigh a word written beside it?",
    trial=word_grid,
    measure=Invariance(),
    search=word_grids,
    ability="put an object before a word written beside it",
    topic="Words and captions",
    attribute="the written word",
    twin=Twin(
        "Does a photo outweigh a word written on it?",
        trial=labelled_photos,
        ability="put a subject before a word written on it",
    ),
)


@pytest.mark.probe(WORD)
def test_the_object_outweighs_its_label(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)


@pytest.mark.search
@pytest.mark.probe(WORD)
def test_no_simple_label_outweighs_its_object(encoder: Encoder, probe: Recorder) -> None:
    assert probe.search(encoder).counterexample is None
