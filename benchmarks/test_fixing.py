"""Fitting and proving a fix on 10,000 vectors of width 768, beside embedding 1,000 images."""

import numpy as np

from latent_probes import load
from latent_probes.api import opened_run
from latent_probes.fixing.gallery_exercise import GalleryExercise
from latent_probes.fixing.proof import Proof
from latent_probes.probe import built_in_probes
from latent_probes.runner.catalogue import Catalogue
from support import numbered

PHOTOS, WIDTH, EMBEDDED = 10_000, 768, 120


def test_against_embedding(in_turn, figure):
    """The time for 1,000 images is scaled up from 120."""
    rng, labels = np.random.RandomState(0), np.arange(PHOTOS) % 200
    vectors = numbered.clusters(labels, 2, WIDTH) + 3 * rng.randn(PHOTOS, 16) @ rng.randn(16, WIDTH) / 4
    trials = built_in_probes()["clusters.by_class"].sample(0, EMBEDDED // 6)
    images, small = (
        [scene.draw() for trial in trials for scene in trial.stimuli],
        load("facebook/dinov2-small", cache=False),
    )
    small.embed(images[:4])
    options, lines = {"photos": numbered.rows(labels), "gallery": PHOTOS, "cache": False}, []

    def embed():
        small.engine.store.clear()
        small.embed(images)

    with opened_run(numbered.looking_up(vectors), None, None, None, options) as runner:
        searcher = runner.searcher(probe := Catalogue(runner.settings).probes["photos.retrieval"], "model")
        assert searcher.vectors.photos.shape == (PHOTOS, WIDTH)
        ours, theirs = in_turn(
            lambda: lines.extend(Proof([GalleryExercise(probe, searcher, True)], []).lines()), embed, 2
        )
    ratios = [mine / (other * 1000 / EMBEDDED) for mine, other in zip(ours, theirs, strict=True)]
    figure("Fitting and proving, times DINOv2-small on 1,000 images", ratios, most=0.1, note=f"{min(ours):.1f} s.")
    assert lines[1].outcome == "gain"
