"""Which patches change when the yellow circle turns blue?"""

import pytest

from latent_probes import Encoder, Tokenizer
from latent_probes.probing.experiments import Study
from latent_probes.session.recorder import Recorder

pytestmark = pytest.mark.heatmap


@pytest.mark.study
@pytest.mark.claim("heatmap.clip", known="unchecked")
def test_clip_spreads_the_change_across_the_object(clip: Encoder, study: Study) -> None:
    heat = study.heat(clip)
    assert heat.interior > heat.background
    assert heat.interior >= heat.edge


@pytest.mark.study
@pytest.mark.claim("heatmap.dinov2", known="refuted")
def test_dinov2_puts_the_change_on_the_edges(dinov2: Encoder, study: Study) -> None:
    heat = study.heat(dinov2)
    assert heat.edge > heat.interior


@pytest.mark.study
@pytest.mark.claim("heatmap.vit")
def test_vit_leaks_the_change_into_the_background(vit: Encoder, study: Study) -> None:
    heat = study.heat(vit)
    assert heat.background >= heat.interior / 2


@pytest.mark.study
@pytest.mark.claim("heatmap.var")
def test_var_confines_the_change_to_the_object(var: Tokenizer, study: Study) -> None:
    heat = study.heat(var)
    assert heat.background == 0
    assert heat.interior > 0


@pytest.mark.probe("heatmap.confined")
def test_a_colour_change_stays_on_the_object(encoder: Encoder, probe: Recorder) -> None:
    probe.measure(encoder)
