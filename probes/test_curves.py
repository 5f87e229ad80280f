"""The probes that `--probe-curves` adds: how much of a change can search take?"""

import pytest

from latent_probes import Encoder, Probe
from latent_probes.measures.curves import RecallCurve
from latent_probes.options.settings import Settings
from latent_probes.photo_loader import PhotoLoader
from latent_probes.probe import FromGallery, OwnData
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli.changes import KINDS


def curve_probes(settings: Settings, photos: PhotoLoader) -> list[Probe]:
    if settings.photos is None:
        return []
    return [
        Probe(
            f"curve.{ladder.name}",
            f"At what level does a {KINDS[ladder.name].adjective} query stop finding its match?",
            trial=FromGallery(photos.gallery),
            measure=RecallCurve(ladder, settings.curve_queries),
            ability=f"search with {KINDS[ladder.name].adjective} queries over a range of levels",
            markers=("curve", "photos"),
        )
        for ladder in settings.curves
    ]


CURVES = OwnData("curve", curve_probes)


@pytest.mark.photos
@pytest.mark.probe(CURVES)
def test_search_holds_over_most_of_the_ladder(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)
