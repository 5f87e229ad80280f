"""A gallery measure with a figure of its own. Run it with: latent-probes run -m order --probe-photos PATH"""

import numpy as np
import pytest

from latent_probes import Probe
from latent_probes.measures import Answers, Figure, GalleryMeasure
from latent_probes.probe import FromGallery


def ndcg(places):
    ideal = np.arange(1, len(places) + 1)
    return (1 / np.log2(places + 1)).sum() / (1 / np.log2(ideal + 1)).sum()


class Order(GalleryMeasure):
    def answer(self, searcher):
        return Answers([Figure("ndcg", "nDCG", [ndcg(places) for places in searcher.places()], bar=0.8)])


ORDER = Probe("order.ndcg", "Do a photo's matches come first?", trial=FromGallery(), measure=Order())


@pytest.mark.probe(ORDER)
def test_matches_come_first(encoder, probe):
    probe.assert_passes(encoder)
