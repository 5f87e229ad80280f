"""The `study` fixture's experiments, without the `study` extra."""

import sys

import numpy as np
import pytest
from PIL import Image

from latent_probes import load
from latent_probes.encoders.cache import Cache
from latent_probes.experiments import Study, silhouette
from latent_probes.results.schema import PartialResults

COLOURS = {"cat": (200, 40, 0), "dog": (200, 90, 0), "automobile": (0, 40, 200), "ship": (0, 90, 200)}


def photos():
    return {name: [Image.new("RGB", (32, 32), (r + i, g, b)) for i in range(3)] for name, (r, g, b) in COLOURS.items()}


def test_without_umap_the_clusters_are_scored_and_only_their_layout_is_left_out(monkeypatch):
    for module in ("umap", "sklearn", "sklearn.metrics"):
        monkeypatch.setitem(sys.modules, module, None)
    recorded = PartialResults()
    study = Study("pixels", recorded, photos, Cache(None), extension=False)
    study.subject = load("pixels")
    clusters = study.clusters(study.subject)
    assert clusters.neighbours_sharing_class == 1
    assert clusters.class_silhouette > 0.9 and clusters.animal_vehicle_silhouette > 0.9
    assert set(recorded.exhibits[0].data) == {"labels", "pictures", "neighbours"}


def test_the_silhouette_is_the_textbooks():
    """Cosine distances: 0.2 within the pair, and 1 and 0.4 from its members to the third point, which scores 0."""
    vectors = np.array([[1, 0], [0.8, 0.6], [0, 1]])
    assert silhouette(vectors, ["a", "a", "b"]) == pytest.approx((0.8 / 1 + 0.2 / 0.4 + 0) / 3)
