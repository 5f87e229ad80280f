"""A classifier is read by a vector that its training reached."""

import numpy as np
import pytest
import torch
import transformers as tf

from latent_probes import ProbeError, evaluate, load
from support import tiny
from support.running import in_memory


def classifier(kind):
    torch.manual_seed(0)
    vision = tiny.LAYERS | {"patch_size": 8, "num_patches": 16} if kind == "siglip2" else tiny.VIT
    config = tf.AutoConfig.for_model(kind, vision_config=dict(vision), text_config=dict(tiny.TEXT))
    return tiny.trained(tf.AutoModelForImageClassification.from_config(config))


def given_to_the_head(model, inputs):
    seen = []
    with model.classifier.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        model(**inputs)
    return tiny.unit(seen[0])


@pytest.mark.parametrize("kind", tiny.quick_only(["clip", "metaclip_2", "siglip", "siglip2"], "siglip"))
def test_the_vector_is_what_the_head_reads(kind, tmp_path, images):
    model, images = classifier(kind), [*images[:2], images[3].resize((300, 170))]  # NaFlex pads the last
    processor = tiny.pillow_processor("Siglip2")(patch_size=8, max_num_patches=20) if kind == "siglip2" else None
    processor = processor or tiny.processor()
    for name, saved in {"tuned": model, "base": tf.AutoModel.from_config(classifier(kind).config)}.items():
        saved.save_pretrained(tmp_path / name)
        processor.save_pretrained(tmp_path / name)
    torch.save({"state_dict": tiny.prefixed("model.", model.state_dict())}, tmp_path / "last.ckpt")
    expected = given_to_the_head(model, processor(images=images, return_tensors="pt"))
    specs = [f"{tmp_path}/tuned", f"{tmp_path}/base+{tmp_path}/tuned", f"{tmp_path}/base+{tmp_path}/last.ckpt"]
    for encoder in (*map(load, specs), in_memory(model, processor)):
        np.testing.assert_allclose(encoder.embed(images), expected, atol=1e-5)
        assert encoder.describe().readout == "mean"


@pytest.mark.integration
def test_an_adapter_trained_in_the_classifier_gives_what_the_head_reads(tmp_path, images):
    base = tiny.save(tiny.build("siglip"), tmp_path / "base")
    model = tiny.lora(tf.SiglipForImageClassification.from_pretrained(base), modules_to_save=["classifier"])
    model.save_pretrained(tmp_path / "adapter")
    expected = given_to_the_head(model.get_base_model(), {"pixel_values": tiny.pixels(images)})
    for encoder in (load(f"{base}+{tmp_path}/adapter"), in_memory(model, tiny.processor())):
        np.testing.assert_allclose(encoder.embed(images), expected, atol=1e-5)


def test_a_head_beside_both_towers_leaves_the_readout_as_it_is(tmp_path, images):
    base = tiny.save(model := tiny.build("siglip"), tmp_path / "base")
    torch.save(model.state_dict() | {"classifier.weight": torch.ones(2, 32)}, tmp_path / "own.pt")
    expected = tiny.own_vectors("siglip", model, images)
    np.testing.assert_allclose(load(f"{base}+{tmp_path}/own.pt").embed(images), expected, atol=1e-5)


def test_a_baseline_of_the_pooled_output_gates_once_that_is_asked_for(tmp_path):
    folder = str(tiny.save(classifier("siglip"), tmp_path / "tuned"))
    options = {"probes": ["analogy.colour"], "trials": 2, "search": 0}
    options["baseline"] = evaluate(folder, readout="pooled", **options)
    with pytest.raises(ProbeError, match=r"is pooled and this run's is mean.*--probe-readout"):
        evaluate(folder, **options)
    assert evaluate(folder, readout="pooled", **options).passed
