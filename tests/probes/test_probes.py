"""Each probe against toys that have its ability and toys that lack it."""

import pytest

from latent_probes import ProbeError, Tokenizer, evaluate
from latent_probes.encoders.base import Encoder
from latent_probes.numerics.tokens import TokenSet
from latent_probes.probe import built_in_probes
from support import toys

BUILT_IN = built_in_probes()
GREYS = {"rec601": toys.REC_601, "rec709": toys.REC_709, "mean": toys.CHANNEL_MEAN}
#: probe: (a toy that must pass, toys that must fail)
TOYS = {
    "analogy.colour": (toys.colour_and_shape, [toys.shape_only]),
    "hue.transfer": (toys.hue_and_shape, [toys.shape_only]),
    "counting.transfer": (toys.counter, [toys.colour_only]),
    "counting.equal_area": (toys.counter, [toys.area_only, toys.perimeter_only, toys.dot_size_only]),
    "lighting.transfer": (toys.light_and_layout, [toys.layout_only]),
    "spatial.invariance": (toys.shape_only, [toys.layout_only]),
    "heatmap.confined": (toys.local_patches, [toys.leaky_patches]),
    "clusters.by_class": (toys.shape_only, [toys.colour_only]),
    "substitution.local": (toys.local_tokenizer, [toys.leaky_tokenizer, toys.colour_blind_tokenizer]),
    "texture.shape": (toys.shape_only, [toys.texture_only, lambda: "pixels"]),
    "word.invariance": (toys.ignores_words, [toys.reads_words]),
    "rotation.invariance": (toys.turnproof, [toys.edge_directions]),
    "binding.colour": (toys.bound_features, [toys.bag_of_features, toys.colour_histogram, lambda: "pixels"]),
    "text.colour": (toys.describer, [toys.deaf_to_colours_and_numbers]),
    "text.count": (toys.describer, [toys.deaf_to_colours_and_numbers]),
    "text.binding": (toys.describer, [toys.bag_of_words]),
    "text.position": (toys.describer, [toys.bag_of_words]),
}


def measure(model, probe, **options):
    return evaluate(model, probes=[probe], search=0, **options).get(probe)


@pytest.mark.parametrize("probe", BUILT_IN)
def test_a_toy_with_the_ability_passes(probe):
    assert measure(TOYS[probe][0](), probe).verdict == "pass"


@pytest.mark.parametrize(("probe", "toy"), [(probe, toy) for probe in BUILT_IN for toy in TOYS[probe][1]])
def test_a_toy_without_it_fails(probe, toy):
    assert measure(toy(), probe).verdict == "fail"


@pytest.mark.parametrize("weights", GREYS.values(), ids=GREYS)
@pytest.mark.parametrize("trials", [12, 48])
def test_grey_alone_fails_the_hue_probe_though_it_solves_colour_analogies(weights, trials):
    assert measure(toys.grey(weights), "hue.transfer", trials=trials).verdict == "fail"
    assert measure(toys.grey(weights), "analogy.colour", trials=trials).score > 0.9


@pytest.mark.parametrize("toy", [toys.area_only, toys.perimeter_only])
def test_ink_alone_solves_plain_counting(toy):
    assert measure(toy(), "counting.transfer").verdict == "pass"


class Unchecked(Encoder):
    """Skips the check for collapse, which would stop a constant encoder before any probe."""

    def __init__(self, toy):
        self.toy = toy

    def embed(self, images):
        return self.toy.embed(images)

    def patches(self, images):
        return self.toy.patches(images)


class UncheckedTokenizer(Tokenizer):
    def __init__(self, toy):
        self.toy = toy

    def tokenize(self, images):
        return TokenSet(self.toy.tokens(images), self.toy.codebook)


@pytest.mark.parametrize("trials", [12, pytest.param(48, marks=pytest.mark.integration)])
@pytest.mark.parametrize("toy", [toys.noise, toys.constant, toys.noise_tokenizer, toys.constant_tokenizer])
def test_noise_and_constants_pass_nothing(toy, trials, monkeypatch):
    monkeypatch.setattr("latent_probes.runner.encoder_pool.require_spread", lambda spec, anchors: None)
    tokenizer = hasattr(toy(), "tokens")
    encoder = (UncheckedTokenizer if tokenizer else Unchecked)(toy())
    probes = [name for name in BUILT_IN if (tokenizer or name != "substitution.local") and not name.startswith("text.")]
    results = evaluate(encoder, probes=probes, trials=trials, search=0).results
    assert sorted(result.probe for result in results if result.verdict != "pass") == probes


@pytest.mark.parametrize("toy", [toys.constant, toys.constant_tokenizer])
def test_a_constant_is_refused_as_collapsed(toy):
    with pytest.raises(ProbeError, match="has collapsed"):
        evaluate(toy())


def test_a_question_that_does_not_apply_is_no_verdict():
    results = evaluate(toys.shape_only(), probes=["heatmap.confined", "substitution.local", "text.count"])
    assert results.results == []
    assert [gap.status for gap in results.gaps] == ["not-applicable"] * 3


def test_controls_stand_beside_the_score():
    both = (toys.colour_and_shape, toys.shape_only)
    seeing, blind = (measure(toy(), "analogy.colour", trials=12).controls for toy in both)
    assert seeing["chance"] == 0.25
    assert seeing["pixels"] == blind["pixels"] == measure("pixels", "analogy.colour", trials=12).score
    assert seeing["without_inputs"] > seeing["do_nothing"]
    assert blind["without_inputs"] == blind["do_nothing"]


def test_a_tokenizer_gets_its_coverage_and_its_codebook_score():
    local, noisy = (measure(t(), "analogy.colour").controls for t in (toys.local_tokenizer, toys.noise_tokenizer))
    assert local["coverage"] > 0.95 > 0.6 > noisy["coverage"]
    assert local["codebook_distance"] > 0.9 > 0.3 > noisy["codebook_distance"]


def test_more_trials_begin_with_the_same_ones_and_another_seed_gives_others():
    few, more, other = (
        measure("pixels", "counting.transfer", trials=n, seed=seed).trials for n, seed in [(4, 0), (9, 0), (4, 1)]
    )
    assert more[:4] == few
    assert not {trial.digest for trial in few} & {trial.digest for trial in other}


def test_every_built_in_probe_names_its_topic():
    assert [name for name, probe in BUILT_IN.items() if not probe.topic] == []


def test_eleven_perfect_trials_cannot_pass():
    result = measure(toys.colour_and_shape(), "analogy.colour", trials=11)
    assert (result.score, result.verdict, result.trials_to_settle) == (1, "inconclusive", 12)
