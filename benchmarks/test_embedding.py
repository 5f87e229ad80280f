"""Images through a model, with nothing cached."""

import numpy as np
import pytest
import torch
import transformers as tf

from latent_probes import evaluate, load
from latent_probes.progress import chunks
from support import tiny

VIT = "google/vit-base-patch16-224"


def test_against_a_plain_transformers_loop(images, speed_up):
    model = tf.ViTModel.from_pretrained(VIT, add_pooling_layer=False).eval()
    processor, encoder = tf.AutoImageProcessor.from_pretrained(VIT, backend="pil"), load(VIT, device="cpu", cache=False)

    def plain():
        with torch.inference_mode():
            batches = [model(**processor(images=some, return_tensors="pt")) for some in chunks(images, 8)]
            return tiny.unit(torch.cat([output.last_hidden_state[:, 0] for output in batches]))

    def ours():
        encoder.engine.store.clear()
        return encoder.embed(images)

    np.testing.assert_allclose(ours(), plain(), atol=1e-5)
    before = encoder.forward_passes
    speed_up("ViT-B/16, times a plain loop's images a second", ours, plain, rounds=5, least=1.2)
    assert encoder.forward_passes - before == 5 * len(images)


def test_where_the_time_goes(images, benchmark, figure):
    encoder = load(VIT, device="cpu", cache=False)
    encoder.describe()
    with torch.profiler.profile() as profile:
        benchmark.pedantic(lambda: encoder.embed(images[:16]))
    spent = {event.key: event.self_cpu_time_total for event in profile.key_averages()}
    for name in sorted(spent, key=spent.get, reverse=True)[:4]:
        figure(f"ViT-B/16, percent of torch's time in {name}", [100 * spent[name] / sum(spent.values())])
    assert encoder.forward_passes == 4 + 16


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_drift_of_half_precision(dtype, benchmark, figure):
    options = {"probes": ["analogy.colour", "spatial.invariance", "lighting.transfer"], "search": 0, "cache": False}
    full = evaluate("facebook/dinov2-small", **options)
    half = benchmark.pedantic(lambda: evaluate("facebook/dinov2-small", dtype=dtype, baseline=full, **options))
    moves = [abs(row.margin.new - row.margin.old) for row in half.comparison]
    note = f"Lowest cosine {half.drift[0].cosine}; the gate says {[row.change for row in half.comparison]}."
    figure(f"{dtype} on {half.run.device}, largest change of a probe's margin", [max(moves)], note=note)
    assert half.encoders.popitem()[1].dtype == dtype and len(moves) == 3
