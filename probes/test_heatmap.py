"""Which patches change when the yellow circle turns blue?"""

import pytest

from latent_probes import Claim, Encoder, Probe, Tokenizer
from latent_probes.experiments import Study
from latent_probes.measures import Confinement
from latent_probes.probes.test_analogy import COLOUR_ANALOGY
from latent_probes.session.recorder import Recorder

pytestmark = pytest.mark.heatmap


CONFINED = Probe(
    "heatmap.confined",
    "Does a colour change stay on the object?",
    trial=COLOUR_ANALOGY.trial,
    draws_of=COLOUR_ANALOGY.id,
    measure=Confinement(),
    ability="keep a change within the object's own patches",
    topic="Patches and tokens",
)


@pytest.mark.probe(CONFINED)
def test_a_colour_change_stays_on_the_object(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)


CLIP = Claim(
    "heatmap.clip",
    "CLIP spreads a colour change across the object.",
    gist="fills the object",
    criterion="Interior heat is above background heat and at least edge heat.",
    known="unchecked",
)


@pytest.mark.study
@pytest.mark.claim(CLIP)
def test_clip_spreads_the_change_across_the_object(clip: Encoder, study: Study) -> None:
    heat = study.heat(clip)
    assert heat.interior > heat.background
    assert heat.interior >= heat.edge


DINOV2 = Claim(
    "heatmap.dinov2",
    "DINOv2 puts a colour change on the edges.",
    gist="on the edges",
    criterion="Edge heat is above interior heat.",
    known="refuted",
)


@pytest.mark.study
@pytest.mark.claim(DINOV2)
def test_dinov2_puts_the_change_on_the_edges(dinov2: Encoder, study: Study) -> None:
    heat = study.heat(dinov2)
    assert heat.edge > heat.interior


LEAKED = 0.5
VIT = Claim(
    "heatmap.vit",
    "ViT leaks a colour change into the background.",
    gist="leaks out",
    criterion=f"Background heat is at least {LEAKED:.0%} of interior heat.",
)


@pytest.mark.study
@pytest.mark.claim(VIT)
def test_vit_leaks_the_change_into_the_background(vit: Encoder, study: Study) -> None:
    heat = study.heat(vit)
    assert heat.background >= LEAKED * heat.interior


VAR = Claim(
    "heatmap.var",
    "Tokens confine a colour change to the object.",
    gist="stays inside",
    criterion="The cosine distance between codes is zero on the background and positive inside.",
)


@pytest.mark.study
@pytest.mark.claim(VAR)
def test_var_confines_the_change_to_the_object(var: Tokenizer, study: Study) -> None:
    heat = study.heat(var)
    assert heat.background == 0
    assert heat.interior > 0
