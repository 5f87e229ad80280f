"""Thirty CIFAR-10 photos: cats, dogs, birds, automobiles and ships."""

import pytest

from latent_probes import Encoder, Tokenizer
from latent_probes.probing.experiments import Study
from latent_probes.session.recorder import Recorder

pytestmark = pytest.mark.clusters


@pytest.mark.study
@pytest.mark.claim("clusters.clip", known="unchecked")
def test_clip_parts_animals_from_vehicles_above_all(clip: Encoder, study: Study) -> None:
    clusters = study.clusters(clip)
    assert clusters.animal_vehicle_silhouette > clusters.class_silhouette


@pytest.mark.study
@pytest.mark.claim("clusters.dinov2", known="refuted")
def test_dinov2_mixes_the_classes(dinov2: Encoder, study: Study) -> None:
    assert study.clusters(dinov2).neighbours_sharing_class < 0.5


@pytest.mark.study
@pytest.mark.claim("clusters.vit")
def test_vit_groups_by_class(vit: Encoder, dinov2: Encoder, study: Study) -> None:
    clusters = study.clusters(vit)
    assert clusters.neighbours_sharing_class > 0.5
    assert clusters.animal_vehicle_silhouette > study.clusters(dinov2).animal_vehicle_silhouette


@pytest.mark.study
@pytest.mark.claim("clusters.var")
def test_var_histograms_do_not_follow_the_class(var: Tokenizer, study: Study) -> None:
    assert study.clusters(var).neighbours_sharing_class < 0.5


@pytest.mark.probe("clusters.by_class")
def test_nearest_neighbours_share_the_shape(encoder: Encoder, probe: Recorder) -> None:
    probe.measure(encoder)
