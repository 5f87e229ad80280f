"""The gate on twins, for damaged and undamaged copies of SigLIP. -s prints each comparison."""

import pytest
import torch
import transformers as tf

from latent_probes import evaluate
from latent_probes.probe import built_in_probes

pytestmark = [pytest.mark.weights, pytest.mark.slow]

MODEL = "google/siglip-base-patch16-224"
TWINS = [f"{probe.id}_on_photos" for probe in built_in_probes().values() if probe.twin]


@pytest.fixture
def subjects(reference):
    return reference / "photos" / "subjects"


def colour_blind(model):
    filters = model.vision_model.embeddings.patch_embedding.weight
    filters.copy_(filters.mean(dim=1, keepdim=True).expand_as(filters))


def rounded_to_float16(model):
    model.half().float()


def gated(change, probes, photos, folder):
    options = {"probes": probes, "photos": photos, "twins": True, "photo_trials": 16}
    model = tf.AutoModel.from_pretrained(MODEL)
    with torch.no_grad():
        change(model)
    model.save_pretrained(folder)
    tf.AutoImageProcessor.from_pretrained(MODEL, backend="pil").save_pretrained(folder)
    results = evaluate(folder, baseline=evaluate(MODEL, **options), **options)
    for row in results.comparison:
        print(change.__name__, row.probe, row.change, row.scores, row.reason)
    return results


def test_a_colour_blind_copy_fails_the_gate_on_the_colour_twin(subjects, tmp_path):
    results = gated(colour_blind, ["analogy.colour_on_photos"], subjects, tmp_path)
    assert not results.passed
    assert [row.change for row in results.comparison] == ["regressed"]


def test_a_float16_copy_passes_it_on_every_twin(subjects, tmp_path):
    results = gated(rounded_to_float16, TWINS, subjects, tmp_path)
    assert results.passed
    assert [row.change for row in results.comparison] == ["unchanged"] * 7
