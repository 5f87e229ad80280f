"""Images through a model, with nothing cached."""

import timeit
from contextlib import ExitStack
from functools import partial
from statistics import median

import numpy as np
import pytest
import torch
import transformers as tf

from latent_probes import evaluate, load
from latent_probes.encoders.backends.torch_private import PackedLinear
from support import tiny
from support.running import plain_loop, uncached

VIT = "google/vit-base-patch16-224"


def cpu_name():
    halves = "with" if torch.ops.mkldnn._is_mkldnn_bf16_supported() else "without"
    return f"{torch.backends.cpu.get_cpu_capability()}, {halves} oneDNN's bfloat16"


@pytest.mark.parametrize(("dtype", "tolerance", "target"), [("float32", 1e-5, 1.2), ("bfloat16", 0.02, 1.25)])
def test_against_a_plain_transformers_loop(dtype, tolerance, target, images, speed_up):
    if dtype == "bfloat16" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        images, target = images[:8], None  # it is emulated: several times slower, and no target applies
    model = tf.ViTModel.from_pretrained(VIT, add_pooling_layer=False, dtype=getattr(torch, dtype))
    processor = tiny.pillow_processor("ViT").from_pretrained(VIT)
    encoder = load(VIT, device="cpu", dtype=dtype, cache=False)
    plain, ours = partial(plain_loop, model, processor, images, 8), partial(uncached, encoder, images)
    np.testing.assert_allclose(ours(), plain(), atol=tolerance)
    before = encoder.forward_passes
    name = f"ViT-B/16 in {dtype} ({cpu_name()}), times a plain {dtype} loop's images a second"
    speed_up(name, ours, plain, rounds=5, least=target)
    assert encoder.forward_passes - before == 5 * len(images)


@torch.no_grad()
def test_share_of_the_processors_matrix_product_rate(images, in_turn, figure):
    """The rate is that of one of ViT-B's own products, by the faster of the two routines that could run it."""
    encoder, operations = load(VIT, device="cpu", cache=False), []
    encoder.describe()
    with ExitStack() as hooks:
        for layer in encoder.engine.backend.tower.modules():
            if isinstance(layer, torch.nn.Linear | PackedLinear):
                count = lambda _, inputs, output: operations.append(2 * inputs[0].numel() * output.shape[-1])  # noqa: E731
                hooks.enter_context(layer.register_forward_hook(count))
        uncached(encoder, images[:16])
    linear, tokens = torch.nn.Linear(768, 3072), torch.randn(8 * 197, 768)
    routines, peaks = [linear, PackedLinear(linear)], []

    def products():
        fastest = min(min(timeit.repeat(partial(routine, tokens), number=1, repeat=5)) for routine in routines)
        peaks.append(2 * tokens.numel() * 3072 / fastest)

    seconds, _ = in_turn(partial(uncached, encoder, images[:16]), products, 5)
    shares = [100 * sum(operations) / taken / peak for taken, peak in zip(seconds, peaks, strict=True)]
    note = f"That rate is {median(peaks) / 1e9:.0f} GFLOP/s ({cpu_name()})."
    figure("ViT-B/16 in float32, percent of the measured matrix-product rate", shares, note=note)
    assert 28e9 < sum(operations) / 16 < 34e9  # 12 blocks of 7.1 million weights on 197 tokens, less the shortcut


def test_every_block_against_one_readout(images, in_turn, figure):
    single, parent = (load("facebook/dinov2-small", device="cpu", cache=False) for _ in range(2))
    views = parent.layers(range(1, parent.depth() + 1)).values()
    single.describe()

    def every_block():
        parent.engine.store.clear()
        return [view.embed(images) for view in views]

    ours, theirs = in_turn(every_block, partial(uncached, single, images), 5)
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    figure("DINOv2-small's 12 blocks, times one readout's time", ratios, most=1.3)
    assert parent.forward_passes + sum(view.forward_passes for view in views) == single.forward_passes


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
    options["trials"] = 12
    full = evaluate("facebook/dinov2-small", **options)
    half = benchmark.pedantic(lambda: evaluate("facebook/dinov2-small", dtype=dtype, baseline=full, **options))
    moves = [abs(row.margin.new - row.margin.old) for row in half.comparison]
    note = f"Lowest cosine {half.drift[0].cosine}; the gate says {[row.change for row in half.comparison]}."
    figure(f"{dtype} on {half.run.device}, largest change of a probe's margin", [max(moves)], note=note)
    assert half.encoders.popitem()[1].dtype == dtype and len(moves) == 3
