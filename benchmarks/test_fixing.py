"""The time of `fix` once the photos are embedded: beside embedding, and as the width grows."""

from contextlib import ExitStack

import numpy as np
import pytest

from latent_probes import load
from latent_probes.api import opened_run
from latent_probes.fixing.api import fix_with_runner
from latent_probes.probe import built_in_probes
from support import numbered

EMBEDDED = 120


@pytest.fixture
def fixing():
    """Gives a function that fixes a search of so many vectors, in classes of `size`."""
    with ExitStack() as stack:

        def prepare(photos, width, size):
            rng, labels = np.random.RandomState(0), np.arange(photos) // size
            vectors = numbered.clusters(labels, 2, width) + 3 * rng.randn(photos, 16) @ rng.randn(16, width) / 4
            options = {"photos": numbered.rows(labels), "gallery": photos, "cache": False}
            runner = stack.enter_context(opened_run(numbered.looking_up(vectors), None, None, None, options))
            searcher = runner.searcher(runner.registry().probes["photos.retrieval"], "model")
            assert searcher.vectors.photos.shape == (photos, width)

            def run():
                assert fix_with_runner(runner, ["photos.retrieval"], [], None).proven

            return run

        yield prepare


def test_against_embedding(fixing, in_turn, figure):
    """The time for 1,000 images is scaled up from 120."""
    trials = built_in_probes()["clusters.by_class"].sample(0, EMBEDDED // 6)
    images = [scene.draw() for trial in trials for scene in trial.stimuli]
    (small := load("facebook/dinov2-small", cache=False)).embed(images[:4])

    def embed():
        small.engine.store.clear()
        small.embed(images)

    ours, theirs = in_turn(fixing(10_000, 768, 50), embed, 2)
    ratios = [mine / (other * 1000 / EMBEDDED) for mine, other in zip(ours, theirs, strict=True)]
    figure("Fitting and proving, times DINOv2-small on 1,000 images", ratios, most=0.1, note=f"{min(ours):.1f} s.")


def test_four_times_the_width(fixing, in_turn, figure):
    wide, narrow = in_turn(fixing(400, 4096, 10), fixing(400, 1024, 10), 2)
    ratios = [mine / other for mine, other in zip(wide, narrow, strict=True)]
    figure("A fix on 400 vectors of width 4,096, times that at 1,024", ratios, most=4, note=f"{min(wide):.1f} s.")
