"""Swapping one token for another."""

import pytest

from latent_probes import Claim, Encoder, Probe, Tokenizer
from latent_probes.experiments import Study
from latent_probes.measures import LocalSwap
from latent_probes.probes.test_analogy import COLOUR_ANALOGY
from latent_probes.session.recorder import Recorder

pytestmark = pytest.mark.substitution


LOCAL = Probe(
    "substitution.local",
    "Does a token swap change the object and leave the background alone?",
    trial=COLOUR_ANALOGY.trial,
    draws_of=COLOUR_ANALOGY.id,
    measure=LocalSwap(),
    ability="recolour an object by swapping its tokens",
    topic="Patches and tokens",
)


@pytest.mark.probe(LOCAL)
def test_a_swap_changes_the_object_and_leaves_the_background(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)


MATCH = 0.99
SWAP = Claim(
    "substitution.var",
    "A token swap recolours the object and nothing else.",
    gist="only recolours",
    criterion=f"No background token changes, all are codebook entries, and {MATCH:.0%} match the target.",
    known="unstable",
)


@pytest.mark.study
@pytest.mark.claim(SWAP)
def test_a_swap_recolours_the_object_and_nothing_else(var: Tokenizer, study: Study) -> None:
    swap = study.substitution(var)
    assert swap.background_tokens_changed == 0
    assert swap.tokens_outside_codebook == 0
    assert swap.match >= MATCH


SPREAD = 0.5
TRAP = Claim(
    "substitution.trap",
    "A swap at the coarsest scale spreads through the whole picture.",
    gist="spreads",
    criterion=f"Swapping the coarsest token for the object's, at every scale, changes over {SPREAD:.0%} of the "
    "tokens outside it.",
    about="var",
)


@pytest.mark.study
@pytest.mark.claim(TRAP)
def test_a_coarse_swap_spreads_outside_the_object(var: Tokenizer, study: Study) -> None:
    assert study.coarse_swap(var) > SPREAD
