"""The host's work is done once and ahead of time, and no result depends on that."""

import hashlib
import threading

import numpy as np
import pytest
import torch
from PIL import ImageDraw

from latent_probes import Probe, evaluate, load
from latent_probes.measures import Invariance
from latent_probes.probe import built_in_probes
from latent_probes.stimuli import Shape
from latent_probes.stimuli import images as image_files
from latent_probes.stimuli.images import HashedImageCache, digest_of, with_digest
from latent_probes.training import ProbeMonitor
from support import searchers

DRAWN = ["analogy.colour", "hue.transfer", "spatial.invariance", "text.colour", "word.invariance"]


class Watched(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.rand(3 * 8 * 8, generator=torch.Generator().manual_seed(0)))
        self.batches, self.prepared = [], []

    def transform(self, image):
        self.prepared.append(hashlib.md5(image.tobytes()).digest())
        return torch.from_numpy(np.array(image.resize((8, 8), 4))).float() - 200

    def forward(self, pixels):
        self.batches.append(len(pixels))
        return pixels.flatten(1) * self.weights


def run(model, **options):
    return evaluate(model, model.transform, **options)


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("latent_probes.reports.folder.draw_all", lambda results, store: {})


@pytest.mark.parametrize("trials", ["auto", 37])
@pytest.mark.integration
def test_a_cards_batches_are_filled_and_the_results_are_the_same(trials):
    small, card = Watched(), Watched()
    asked = {"probes": DRAWN, "trials": trials, "search": 24}
    expected, found = run(small, batch_size=4, **asked), run(card, batch_size=128, **asked)
    assert found.results == expected.results and found.searches == expected.searches
    assert np.median(np.repeat(card.batches, card.batches)) > 100
    assert len(card.prepared) <= sum(card.batches) + 10  # a few grey ramps find the model's crop


@pytest.mark.parametrize("overlap", [True, False])
def test_preparing_ahead_in_another_thread_changes_no_result(overlap, monkeypatch):
    def transform(image):
        threads.add(threading.get_ident())
        return model.transform(image)

    threads, model, asked = set(), Watched(), {"probes": DRAWN[:2], "trials": 8, "search": 0}
    expected = run(model, **asked)
    monkeypatch.setattr("latent_probes.encoders.engine._WORTH_OVERLAPPING", 0 if overlap else 60)
    assert evaluate(model, transform, **asked).results == expected.results
    assert (len(threads) > 1) == overlap


def test_a_gallery_gives_the_same_results_in_a_cards_batches():
    asked = {"photos": searchers.rows(14), "changes": "blur", "probes": ["photos.retrieval", "photos.blur"]}
    card = Watched()
    assert run(card, batch_size=64, **asked).results == run(Watched(), **asked).results and max(card.batches) > 32


def test_a_users_probe_is_asked_for_no_trial_that_is_not_scored():
    def trial(rng):
        drawn.append(size := rng.integer(60, 130))
        return [[Shape(kind, size=size + more) for more in (0, 2)] for kind in ("circle", "star")]

    drawn = []
    (result,) = run(Watched(), batch_size=128, probes=[Probe("own.size", trial=trial, measure=Invariance())]).results
    assert len(drawn) == result.asked < 32


def test_an_image_is_hashed_once(monkeypatch):
    hashed, real = [], image_files.pixel_digest
    monkeypatch.setattr(image_files, "pixel_digest", lambda image: hashed.append(1) or real(image))
    run(Watched(), probes=["hue.transfer"], trials=1)
    once, _ = len(hashed), hashed.clear()
    run(Watched(), probes=["hue.transfer"], trials=11)
    assert len(hashed) - once == 10 * len(built_in_probes()["hue.transfer"].draw(0, 0).stimuli)


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image.paste("red", (0, 0, 99, 99)),
        lambda image: ImageDraw.Draw(image).line((0, 0, 200, 200), "red", 30),
        lambda image: image.putpixel((0, 0), (0, 0, 0)),
        lambda image: image.thumbnail((50, 50)),
    ],
)
@pytest.mark.parametrize("drawn_yet", [True, False])
def test_an_image_that_is_changed_in_place_loses_its_digest(change, drawn_yet):
    stills, original = HashedImageCache(remember=True), Shape().draw()
    first = stills.get("key", lambda: original)
    image = first if drawn_yet else stills.get("key", lambda: original)
    before = digest_of(image)
    change(image)
    assert digest_of(image) == image_files.pixel_digest(image) != before == image_files.pixel_digest(original)


def test_a_hashed_image_embeds_as_the_plain_one_does():
    pixels = load("pixels")
    np.testing.assert_array_equal(pixels.embed([with_digest(Shape().draw())]), pixels.embed([Shape().draw()]))


@pytest.mark.parametrize(("keep_gb", "least", "most"), [(4, 0, 0.1), (0, 0.9, 1), (40 * 768e-9, 0.5, 0.9)])
def test_training_keeps_prepared_inputs_up_to_its_limit(tmp_path, keep_gb, least, most):
    model, asked = Watched(), {"photos": searchers.rows(8), "changes": "blur", "trials": 8}
    asked["probes"] = ["hue.transfer", "photos.retrieval", "photos.blur", "photos.by_class"]
    monitor = ProbeMonitor(model.transform, report=tmp_path, keep_gb=keep_gb, **asked)
    monitor.start(model)
    first, _ = len(model.prepared), model.prepared.clear()
    model.weights.data[:96] *= 0.1
    figures = monitor.measure(model, 1)
    assert least <= len(model.prepared) / first <= most
    afresh = run(model, name="step-1", search=0, **asked)
    assert figures == afresh.metrics() != monitor.results.metrics("step-0")
    assert all(monitor.results.get(r.probe, "step-1").controls == r.controls for r in afresh.results)


def test_a_later_evaluation_reads_no_photo_again(tmp_path):
    rows = searchers.rows(8)
    for number, row in enumerate(rows):
        (folder := tmp_path / "photos" / row["label"]).mkdir(parents=True, exist_ok=True)
        row["image"].save(folder / f"{number}.png")
    model, asked = Watched(), {"photos": tmp_path / "photos", "changes": "blur", "twins": True, "photo_trials": 2}
    asked["probes"] = ["photos.retrieval", "photos.blur", "photos.by_class", "analogy.colour_on_photos"]
    first = (monitor := ProbeMonitor(model.transform, report=tmp_path / "report", **asked)).start(model)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(image_files, "read_image", lambda *_: pytest.fail("A photo was decoded."))
        patch.setattr("latent_probes.runner.examples.add_picture", lambda *_: pytest.fail("A photo was shown."))
        assert monitor.measure(model, 1) == first
