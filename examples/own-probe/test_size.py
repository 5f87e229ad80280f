from dataclasses import replace

import pytest

from latent_probes import Grid, Probe
from latent_probes.measures import Invariance
from latent_probes.stimuli import SHAPES, samples, strategies


def resized(shape, kinds):
    return Grid([replace(shape, kind=kind, size=size) for size in (shape.size, shape.size // 2)] for kind in kinds)


SIZE = Probe(
    "size.invariance",
    "Is a shrunken shape nearer to itself than to another shape of its old size?",
    trial=lambda rng: resized(samples.shape(rng), rng.pick(SHAPES, 2)),
    measure=Invariance(),
    search=strategies.objects(smallest=112).map(lambda shape: resized(shape, SHAPES[:2])),
)


@pytest.mark.probe(SIZE)
def test_size_is_ignored(encoder, probe):
    probe.assert_passes(encoder)
