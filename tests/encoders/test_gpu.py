"""CUDA against the CPU, uncached, on random weights."""

import numpy as np
import pytest
import torch
import transformers as tf

from latent_probes import evaluate, load
from support import tiny

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA card")]


@pytest.mark.parametrize("name", ["dinov2", "clip", "resnet"])
def test_verdicts_are_the_cpus(name, tmp_path):
    folder = tiny.save(tiny.build(name), tmp_path / name)
    cpu = evaluate(folder, device="cpu", cache=False, search=0, trials=12)
    card = evaluate(folder, cache=False, search=0, trials=12, baseline=cpu)
    assert card.run.device == "cuda"
    assert [result.verdict for result in card.results] == [result.verdict for result in cpu.results]
    assert {comparison.change for comparison in card.comparison} == {"unchanged"}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 0.01), ("bfloat16", 0.05)])
def test_vectors_are_the_cpus(dtype, tolerance, tmp_path, images):
    folder = tiny.save(tiny.build("dinov2"), tmp_path / "m")
    expected = load(folder, device="cpu", cache=False).embed(images)
    np.testing.assert_allclose(
        load(folder, device="cuda", dtype=dtype, cache=False).embed(images), expected, 0, tolerance
    )


@pytest.mark.parametrize("kind", ["vit", "dinov2", "clip", "siglip", "resnet"])
def test_at_real_size_vectors_patches_and_blocks_are_the_cpus(kind, tmp_path, images):
    torch.manual_seed(0)
    tiny.trained(tf.AutoModel.from_config(tf.AutoConfig.for_model(kind)), 0.01).save_pretrained(tmp_path)
    tiny.processor(224).save_pretrained(tmp_path)
    cpu, card = (load(tmp_path, device=device, cache=False) for device in ("cpu", "cuda"))
    for ours, expected in [(card, cpu), (card.layers([2])[2], cpu.layers([2])[2])]:
        np.testing.assert_allclose(ours.embed(images), expected.embed(images), atol=1e-4)
        patches = expected.patches(images)
        np.testing.assert_allclose(ours.patches(images), patches, atol=1e-3 * np.abs(patches).max())


def test_text_vectors_are_the_cpus(tmp_path):
    tiny.tokenizer(tiny.save(tiny.build("clip"), tmp_path))
    cpu, card = (load(tmp_path, device=device, cache=False).embed_text(["a star"]) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(card, cpu, atol=1e-5)


def test_tokens_are_the_cpus(tmp_path):
    torch.save(tiny.var_weights(), tmp_path / "vae.pth")
    cpu, card = (
        load(f"var-vae:{tmp_path / 'vae.pth'}", device=device, cache=False).tokenize([tiny.var_image()]).flat
        for device in ("cpu", "cuda")
    )
    assert (cpu == card).mean() > 0.99


def test_a_model_in_memory_stays_on_its_card():
    model = tiny.build("vit").cuda()
    assert evaluate(model, tiny.processor(), probes=["hue.transfer"]).run.device == "cuda"
    assert model.device.type == "cuda"
