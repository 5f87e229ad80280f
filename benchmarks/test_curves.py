"""What curves cost beyond their forward passes, in CPU time."""

import time

import numpy as np
import pytest
import torch
import transformers as tf
from PIL import Image

from latent_probes import evaluate
from latent_probes.stimuli.ladders import SCALES
from support import tiny
from support.photo_toys import made_up_photo
from support.running import plain_loop

MODEL, FOUR = "facebook/dinov2-small", ("blur", "shrink", "dark", "noise")


class Timed:
    """A plain transformers loop on one thread, which adds up its own time."""

    def __init__(self):
        self.model = tf.AutoModel.from_pretrained(MODEL)
        self.processor = tiny.pillow_processor("Bit").from_pretrained(MODEL)
        self.seconds = 0.0

    def __call__(self, images):
        start = time.thread_time()
        with torch.inference_mode():
            vectors = np.asarray(plain_loop(self.model, self.processor, images, 8))
        self.seconds += time.thread_time() - start
        return vectors


@pytest.fixture
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("size", "curves", "count"),
    [((256, 256), FOUR, 6), ((1365, 1024), FOUR, 20), ((1365, 1024), tuple(SCALES), 6)],
    ids=["small", "large", "all"],
)
def test_curves_against_their_forward_passes(size, curves, count, one_thread, benchmark, figure):
    """A larger photo is reduced to 1365×1024 when it is read. With fewer photos, a run's fixed costs weigh more."""
    photos = [
        {"image": made_up_photo(seed).resize(size, Image.Resampling.BICUBIC), "label": f"c{seed % 2}"}
        for seed in range(count)
    ]
    options = {"photos": photos, "curves": curves, "probes": [f"curve.{name}" for name in curves], "cache": False}
    evaluate("pixels", **options | {"curve_queries": 1})  # imports all that a run needs
    model = Timed()

    def ratio():
        start = time.process_time()
        assert len(evaluate(model, **options).curves) == len(curves)
        return (time.process_time() - start) / model.seconds

    name = f"{len(curves)} curves of {count} {size[0]}×{size[1]} photos, times DINOv2-small's own work"
    figure(name, [benchmark.pedantic(ratio)], most=1.1)
