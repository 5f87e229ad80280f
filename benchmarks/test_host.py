"""What a run costs the host, with a model that costs next to nothing, and how busy that keeps a simulated card."""

import time
from statistics import median

import numpy as np
import pytest
import torch

from latent_probes import evaluate
from latent_probes.training import ProbeMonitor
from support import tiny

CARD_BATCH, CARD_SECONDS = 128, 0.002


@pytest.fixture(autouse=True)
def one_torch_thread():
    """The stub's idle threads would spin, and be counted as the host's work."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


class Stub(torch.nn.Module):
    """It reads a few pixels. As a card, it takes its time over each image and leaves the host free meanwhile."""

    def __init__(self, seconds=0.0):
        super().__init__()
        self.seconds, self.batches = seconds, []
        self.weights = torch.nn.Parameter(torch.randn(3 * 8 * 8, 384, generator=torch.manual_seed(0)))

    def forward(self, pixels):
        self.batches.append(len(pixels))
        if self.seconds:
            time.sleep(self.seconds * len(pixels))
        return pixels[:, :, 14::28, 14::28].flatten(1) @ self.weights


def transform(image, processor=tiny.pillow_processor("Bit")()):  # noqa: B008
    """DINOv2's image processor."""
    return processor(images=[image], return_tensors="pt")["pixel_values"][0]


def host_seconds(work):
    """On all threads, so that overlapping hides nothing."""
    start = time.process_time()
    work()
    return time.process_time() - start


def seen_by(run):
    images = []
    run(lambda image: images.append(image.copy()) or transform(image))
    return images


def beside_the_processor(benchmark, figure, name, images, work, most):
    ratios, costs = [], []

    def one_round():
        bare = host_seconds(lambda: [transform(image).shape for image in images])
        costs.append(host_seconds(work))
        ratios.append(costs[-1] / bare)

    benchmark.pedantic(one_round, rounds=5)
    note = f"{1000 * median(costs) / len(images):.2f} ms for each of {len(images)} images."
    figure(f"{name}, times the bare image processor", ratios, most=most, note=note)


def test_a_first_run(benchmark, figure):
    def run(processor=transform):
        evaluate(Stub(), processor, trials=48, search=0)

    beside_the_processor(benchmark, figure, "A first run", seen_by(run), run, 1.5)


def test_a_later_evaluation(benchmark, figure, tmp_path):
    images = seen_by(lambda processor: evaluate(Stub(), processor, trials=48, search=0))
    monitor, model, steps = ProbeMonitor(transform, report=tmp_path, trials=48), Stub(), iter(range(1, 10))
    first, figures = monitor.start(model), []

    def later():
        figures.append(monitor.measure(model, next(steps)))

    beside_the_processor(benchmark, figure, "A later evaluation, with its report", images, later, 0.3)
    assert figures[-1] == first


@pytest.mark.parametrize(("name", "options"), [("a default run", {}), ("48 trials", {"trials": 48, "search": 0})])
def test_a_simulated_card(name, options, benchmark, figure):
    expected, busy, batches = evaluate(Stub(), transform, **options).metrics(), [], []

    def run():
        start = time.perf_counter()
        results = evaluate(card := Stub(CARD_SECONDS), transform, batch_size=CARD_BATCH, **options)
        busy.append(CARD_SECONDS * sum(card.batches) / (time.perf_counter() - start))
        batches[:] = card.batches
        assert results.metrics() == expected

    benchmark.pedantic(run, rounds=3)
    note = f"{sum(batches)} images; the median image is in a batch of {np.median(np.repeat(batches, batches)):.0f}."
    figure(f"The share of {name} for which the card is busy", busy, least=0.8, note=note)
