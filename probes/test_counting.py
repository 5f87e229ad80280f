"""One red circle : three red circles :: one blue circle : ?"""

import math

import pytest

from latent_probes import Claim, Encoder, Grid, Probe, Tokenizer, Twin
from latent_probes.assertions import assert_published_answer, assert_published_answer_and_score
from latent_probes.data.twin_photos import PhotoPair
from latent_probes.experiments import Study
from latent_probes.measures import Transfer
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli import COLOURS, Dots, Sampler, samples, strategies
from latent_probes.stimuli.collages import Collage, Tile
from latent_probes.stimuli.study import COUNTING
from latent_probes.stimuli.trials import Stimulus

pytestmark = pytest.mark.counting

#: The least and the most pixels that the copies of a photo cover between them.
COPIES_AREA = (5000, 10000)


def counting_grid(rng: Sampler) -> Grid:
    """Three counts in a row, so every target has a neighbour. Both colours share each layout."""
    fewest, radius, canvas = rng.integer(1, 4), rng.integer(11, 19), samples.background(rng)
    layouts = [samples.scatter(rng, [radius] * count) for count in range(fewest, fewest + 3)]
    return Grid([Dots(layout, colour, canvas) for layout in layouts] for colour in rng.pick(COLOURS, 2))


@strategies.composite
def counting_grids(draw: strategies.Draw) -> Grid:
    both = draw(strategies.pairs(["red", "blue", *(c for c in COLOURS if c not in ("red", "blue"))]))
    fewest, y = draw(strategies.sampled_from([1, 2, 3])), draw(strategies.sampled_from([112, 56, 168]))
    radius = draw(strategies.sampled_from([18, 12] if fewest < 3 else [12]))  # five wider dots would touch
    return Grid([Dots.row(n, colour, radius=radius, y=y) for n in range(fewest, fewest + 3)] for colour in both)


def copied_photos(rng: Sampler, photos: PhotoPair) -> Grid:
    """Both photos share each layout, but each image draws its own total area, so that ink tells nothing."""
    fewest, canvas = rng.integer(1, 3), samples.background(rng)

    def radius(count: int, area: int) -> int:
        return round(math.sqrt(area / count / math.pi))

    def copies(photo: Stimulus, layout: tuple[tuple[int, int, int], ...]) -> Collage:
        size = 2 * radius(len(layout), rng.integer(*COPIES_AREA))
        return Collage(tuple(Tile(photo, size, (x, y), disc=True) for x, y, _ in layout), canvas)

    layouts = [samples.scatter(rng, [radius(count, COPIES_AREA[1])] * count) for count in range(fewest, fewest + 3)]
    return Grid([copies(photo, layout) for layout in layouts] for photo in photos)


COUNT = Probe(
    "counting.transfer",
    "Does a change of count carry over to another colour?",
    trial=counting_grid,
    measure=Transfer(),
    search=counting_grids,
    ability="carry a change of count over to another colour",
    topic="Counting",
    attribute="count",
    twin=Twin(
        "Does a change in the number of copies carry over to another photo, when ink tells nothing?",
        trial=copied_photos,
        ability="carry a change of count over to another subject when ink tells nothing",
    ),
)


@pytest.mark.probe(COUNT)
def test_a_change_of_count_carries_over_to_another_colour(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)


@pytest.mark.search
@pytest.mark.probe(COUNT)
def test_no_simple_counting_analogy_fails(encoder: Encoder, probe: Recorder) -> None:
    assert probe.search(encoder).counterexample is None


def equal_area_grid(rng: Sampler) -> Grid:
    """Each image draws its own layout, its own total area and its own split of that area."""
    fewest, canvas = rng.integer(1, 3), samples.background(rng)

    def layout(count: int) -> tuple[tuple[int, int, int], ...]:
        area = 1500 * 4 ** rng.uniform(0, 1)
        parts = [rng.uniform(1, 2.5) for _ in range(count)]
        return samples.scatter(rng, [round(math.sqrt(area * part / sum(parts) / math.pi)) for part in parts])

    return Grid(
        [Dots(layout(count), colour, canvas, 2) for count in range(fewest, fewest + 3)]
        for colour in rng.pick(COLOURS, 2)
    )


EQUAL_AREA = Probe(
    "counting.equal_area",
    "Does it count, or does it measure ink?",
    trial=equal_area_grid,
    measure=Transfer(),
    ability="count when the amount of ink tells nothing",
    topic="Counting",
    attribute="count",
)


@pytest.mark.probe(EQUAL_AREA)
def test_it_counts_when_ink_tells_nothing(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)


CLIP = Claim(
    "counting.clip",
    "CLIP retrieves three blue circles.",
    gist="solves it",
    published={"score": 0.958, "retrieved": "3 blue"},
)


@pytest.mark.study
@pytest.mark.claim(CLIP)
def test_clip_retrieves_three_blue_circles(clip: Encoder, study: Study) -> None:
    assert_published_answer(study.analogy(clip, COUNTING), CLIP)


DINOV2 = Claim(
    "counting.dinov2",
    "DINOv2 retrieves three blue circles.",
    gist="solves it",
    published={"score": 0.978, "retrieved": "3 blue"},
)


@pytest.mark.study
@pytest.mark.claim(DINOV2)
def test_dinov2_retrieves_three_blue_circles(dinov2: Encoder, study: Study) -> None:
    assert_published_answer_and_score(study.analogy(dinov2, COUNTING), DINOV2)


VIT = Claim(
    "counting.vit",
    "ViT reaches only two blue circles.",
    gist="misses it",
    published={"score": 0.900, "retrieved": "2 blue"},
)


@pytest.mark.study
@pytest.mark.claim(VIT)
def test_vit_reaches_only_two_blue_circles(vit: Encoder, study: Study) -> None:
    assert_published_answer_and_score(study.analogy(vit, COUNTING), VIT)


VAR = Claim(
    "counting.var",
    "Token substitution stays on one blue circle.",
    gist="misses it",
    published={"score": 0.906, "retrieved": "1 blue"},
)


@pytest.mark.study
@pytest.mark.claim(VAR)
def test_var_fails_counting(var: Tokenizer, study: Study) -> None:
    assert_published_answer_and_score(study.analogy(var, COUNTING), VAR)
