"""What curves cost beyond their forward passes, in CPU time."""

import time

import numpy as np
import pytest
import torch
import transformers as tf
from PIL import Image

from latent_probes import evaluate
from support import tiny
from support.photo_toys import made_up_photo
from support.running import plain_loop

MODEL, CURVES = "facebook/dinov2-small", ("blur", "shrink", "dark", "noise")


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


@pytest.mark.parametrize("size", [(256, 256), (640, 480), (1365, 1024)])
def test_four_curves_against_their_forward_passes(size, one_thread, benchmark, figure):
    """A larger photo is reduced to the last size when it is read."""
    photos = [
        {"image": made_up_photo(seed).resize(size, Image.Resampling.BICUBIC), "label": f"c{seed % 2}"}
        for seed in range(6)
    ]
    options = {"photos": photos, "curves": CURVES, "probes": [f"curve.{name}" for name in CURVES], "cache": False}
    evaluate("pixels", **options | {"curve_queries": 1})  # imports all that a run needs
    model = Timed()

    def ratio():
        start = time.process_time()
        assert len(evaluate(model, **options).curves) == len(CURVES)
        return (time.process_time() - start) / model.seconds

    name = f"Four curves of {size[0]}×{size[1]} photos, times DINOv2-small's preprocessing and forward passes"
    figure(name, [benchmark.pedantic(ratio)], most=1.1)
