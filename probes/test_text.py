"""Through the text tower: two drawings, and two captions that differ in one respect."""

from collections.abc import Sequence
from dataclasses import replace

import pytest

from latent_probes import Encoder, Probe
from latent_probes.measures import CaptionChoice
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli import COLOURS, SHAPES, Captioned, Dots, Sampler, TwoShapes, samples
from latent_probes.stimuli.scenes import SIDE
from latent_probes.stimuli.trials import Stimulus

WORDINGS = ("{}", "a drawing of {}", "an image that shows {}", "{}, on a plain background")
NUMBERS = {2: "two", 3: "three", 4: "four", 5: "five"}


def captioned(scenes: Sequence[Stimulus], phrases: Sequence[str]) -> Captioned:
    return Captioned(tuple(scenes), tuple(tuple(wording.format(phrase) for phrase in phrases) for wording in WORDINGS))


def called(colour: object, kind: str) -> str:
    return f"{'an' if colour == 'orange' else 'a'} {colour} {kind}"


def two_shapes(rng: Sampler) -> TwoShapes:
    size = 2 * rng.integer(28, 40)
    kinds, colours = tuple(rng.pick(SHAPES, 2)), tuple(rng.pick(COLOURS, 2))
    return TwoShapes(kinds, colours, samples.places_apart(rng, size + 6), (size, size), samples.background(rng))


def two_colours(rng: Sampler) -> Captioned:
    shape, colours = samples.shape(rng), rng.pick(COLOURS, 2)
    return captioned([replace(shape, colour=c) for c in colours], [called(c, shape.kind) for c in colours])


TEXT_COLOUR = Probe(
    "text.colour",
    "Do a shape and the caption with its colour choose each other?",
    trial=two_colours,
    measure=CaptionChoice(),
    ability="match a colour to its word",
    topic="Words and captions",
)


@pytest.mark.probe(TEXT_COLOUR)
def test_a_colour_matches_its_caption(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)


def two_counts(rng: Sampler) -> Captioned:
    """From two up, so that the plural tells nothing."""
    colour, radius, canvas = rng.choice(COLOURS), rng.integer(14, 22), samples.background(rng)
    counts = rng.pick(NUMBERS, 2)
    scenes = [Dots(samples.scatter(rng, [radius] * count), colour, canvas) for count in counts]
    return captioned(scenes, [f"{NUMBERS[count]} {colour} circles" for count in counts])


TEXT_COUNT = Probe(
    "text.count",
    "Do some circles and the caption with their number choose each other?",
    trial=two_counts,
    measure=CaptionChoice(),
    ability="match a count to its word",
    topic="Words and captions",
)


@pytest.mark.probe(TEXT_COUNT)
def test_a_count_matches_its_caption(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)


def two_bindings(rng: Sampler) -> Captioned:
    first = two_shapes(rng)
    scenes = [first, replace(first, colours=first.colours[::-1])]
    return captioned(scenes, [" and ".join(map(called, scene.colours, scene.kinds)) for scene in scenes])


TEXT_BINDING = Probe(
    "text.binding",
    "Do two shapes and the caption that gives each its own colour choose each other?",
    trial=two_bindings,
    measure=CaptionChoice(),
    ability="read which colour a caption gives to which object",
    topic="Words and captions",
)


@pytest.mark.probe(TEXT_BINDING)
def test_each_colour_of_a_caption_matches_its_shape(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)


def two_orders(rng: Sampler) -> Captioned:
    """Side by side or one over the other, and then the other way round."""
    base, across = two_shapes(rng), SIDE // 2 + rng.integer(-24, 24)
    apart = base.sizes[0] // 2 + rng.integer(6, 14)
    places = [(SIDE // 2 - apart, across), (SIDE // 2 + apart, across)]
    relations = ["to the left of", "to the right of"]
    if rng.choice([False, True]):
        places, relations = [(y, x) for x, y in places], ["above", "below"]
    one, other = map(called, base.colours, base.kinds)
    scenes = [replace(base, positions=tuple(order)) for order in (places, places[::-1])]
    return captioned(scenes, [f"{one} {relation} {other}" for relation in relations])


TEXT_POSITION = Probe(
    "text.position",
    "Do two shapes and the caption that says where they stand choose each other?",
    trial=two_orders,
    measure=CaptionChoice(),
    ability="read left, right, above and below in a caption",
    topic="Words and captions",
)


@pytest.mark.probe(TEXT_POSITION)
def test_a_layout_matches_its_caption(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)
