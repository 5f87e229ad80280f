"""Thirty CIFAR-10 photos: cats, dogs, birds, automobiles and ships."""

from dataclasses import replace

import pytest

from latent_probes import Claim, Encoder, Probe, Tokenizer
from latent_probes.experiments import Study
from latent_probes.measures import NearestNeighbour
from latent_probes.session.recorder import Recorder
from latent_probes.stimuli import COLOURS, SHAPES, Sampler, samples
from latent_probes.stimuli.trials import Episode

pytestmark = pytest.mark.clusters


def cluster_episode(rng: Sampler) -> Episode:
    """Three shapes in the same two colours, each with its own size and place."""
    colours, canvas = rng.pick(COLOURS, 2), samples.background(rng)
    shapes = [
        replace(samples.shape(rng, smallest=80, largest=144), kind=kind, colour=colour, background=canvas)
        for kind in rng.pick(SHAPES, 3)
        for colour in colours
    ]
    return Episode(tuple(shapes), tuple(s.kind for s in shapes))


BY_CLASS = Probe(
    "clusters.by_class",
    "Do nearest neighbours share the shape, whatever the colour?",
    trial=cluster_episode,
    measure=NearestNeighbour(),
    ability="group objects by shape, whatever their colour",
    topic="Shape and position",
)


@pytest.mark.probe(BY_CLASS)
def test_nearest_neighbours_share_the_shape(encoder: Encoder, probe: Recorder) -> None:
    probe.assert_passes(encoder)


CLIP = Claim(
    "clusters.clip",
    "CLIP parts animals from vehicles above all.",
    gist="animals apart",
    criterion="The animal/vehicle silhouette is above the class silhouette.",
    known="unchecked",
)


@pytest.mark.study
@pytest.mark.claim(CLIP)
def test_clip_parts_animals_from_vehicles_above_all(clip: Encoder, study: Study) -> None:
    clusters = study.clusters(clip)
    assert clusters.animal_vehicle_silhouette > clusters.class_silhouette


MOST = 0.5
MIXED = f"Under {MOST:.0%} of nearest neighbours share the class."
DINOV2 = Claim("clusters.dinov2", "DINOv2 mixes the classes.", gist="mixes classes", criterion=MIXED, known="refuted")


@pytest.mark.study
@pytest.mark.claim(DINOV2)
def test_dinov2_mixes_the_classes(dinov2: Encoder, study: Study) -> None:
    assert study.clusters(dinov2).neighbours_sharing_class < MOST


VIT = Claim(
    "clusters.vit",
    "ViT groups by class, between CLIP and DINOv2.",
    gist="groups classes",
    criterion=f"Over {MOST:.0%} of nearest neighbours share the class, and animals and vehicles part more than in "
    "DINOv2.",
)


@pytest.mark.study
@pytest.mark.claim(VIT)
def test_vit_groups_by_class(vit: Encoder, dinov2: Encoder, study: Study) -> None:
    clusters = study.clusters(vit)
    assert clusters.neighbours_sharing_class > MOST
    assert clusters.animal_vehicle_silhouette > study.clusters(dinov2).animal_vehicle_silhouette


VAR = Claim(
    "clusters.var", "Token histograms follow colour and texture, not class.", gist="ignores class", criterion=MIXED
)


@pytest.mark.study
@pytest.mark.claim(VAR)
def test_var_histograms_do_not_follow_the_class(var: Tokenizer, study: Study) -> None:
    assert study.clusters(var).neighbours_sharing_class < MOST
