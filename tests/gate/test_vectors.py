"""How far a shipped model's vectors agree with the old ones, and which fault explains the rest."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from latent_probes import evaluate, read_results
from latent_probes.errors import IncomparableError
from latent_probes.reports import markdown
from latent_probes.reports.summary import opening
from latent_probes.stimuli.study import SHAPED_ANCHORS
from support import deployed, plain_search, tiny, toys
from support.photo_toys import album
from support.project import QUICK, toy

BRIEF = {"probes": ["spatial.invariance"], "trials": 2, "search": 0, "allow_undecided": True}


@pytest.fixture(scope="module")
def model():
    return tiny.build("vit")


@pytest.fixture(scope="module")
def checkpoint(model, tmp_path_factory):
    return tiny.save(model, tmp_path_factory.mktemp("parity") / "old")


@pytest.fixture(scope="module")
def asked(checkpoint):
    """The tests share a cache, which holds the checkpoint's vectors under each fault."""
    return BRIEF | {"cache": checkpoint.parent / "cache"}


def service(model):
    """With the preprocessing of `tiny.processor`."""
    processor = tiny.processor()
    return deployed.Service(deployed.in_torch(model), 64, 72, mean=processor.image_mean, deviation=processor.image_std)


@pytest.mark.parametrize("cause", deployed.FAULTS)
def test_a_fault_is_named_and_fails_the_gate(cause, model, checkpoint, asked):
    """So small a model hardly tells the smooth filters apart."""
    new = replace(service(model), resample=Image.Resampling.NEAREST)
    new = new if cause == "interpolation" else service(model).broken(cause)
    results = evaluate({"old": checkpoint, "new": new}, against="old", **asked)
    assert [row.cause for row in results.parity] == [cause]
    assert not results.passed and "; do not re-index." in results.gate.reasons[0]
    assert [answer.needed for answer in results.reindexing] == [False]


@pytest.mark.parametrize("change", ["nothing", "other weights", "float16"])
def test_no_fault_is_named_where_there_is_none(change, checkpoint, asked):
    model = tiny.build("vit")
    changed = {"nothing": lambda: model, "other weights": lambda: tiny.trained(model, 0.02), "float16": model.half}
    results = evaluate({"old": checkpoint, "new": service(changed[change]())}, against="old", **asked)
    assert [row.cause for row in results.parity] == [None]
    assert "do not re-index" not in markdown.render(results)
    assert "Choose on other grounds" not in markdown.render(results)


def linear(weights, offset=0, noise=0):
    """A linear map of a thumbnail's pixels."""

    def embed(image):
        pixels = np.asarray(image.reduce(8).resize((side, side), Image.Resampling.BOX)).ravel() / 255
        return weights @ pixels + offset + noise * toys._noise(pixels.tobytes(), len(weights))

    side = round((weights.shape[1] / 3) ** 0.5)
    return lambda images: np.array([embed(image) for image in images])


@pytest.mark.integration
@pytest.mark.parametrize("side", [1, 2, 4])
@pytest.mark.parametrize("change", ["noise", "an offset", "a weaker signal", "retrained"])
def test_a_model_that_only_got_worse_has_no_fault(change, side):
    rng = np.random.default_rng(side)
    weights, others = rng.normal(size=(2, 32, 3 * side**2)) / side
    worse = {
        "noise": linear(weights, noise=0.5),
        "an offset": linear(weights, offset=0.5),
        "a weaker signal": linear(weights / 4, offset=0.1 * others[:, 0]),
        "retrained": linear(weights + others / 3),
    }
    results = evaluate({"old": linear(weights), "new": worse[change]}, against="old", **BRIEF)
    assert [row.cause for row in results.parity] == [None]


@pytest.mark.integration
def test_a_graph_that_normalises_for_itself_is_found_against_a_baseline(model, checkpoint, asked, tmp_path):
    pytest.importorskip("onnx")
    from support import exporting

    class Normalising(exporting.Giving):
        def forward(self, pixel_values):
            mean, deviation = (torch.tensor(one)[:, None, None] for one in (old.mean, old.deviation))
            return super().forward((pixel_values - mean) / deviation)

    old, module = service(model), Normalising(model.base_model, lambda output: output.last_hidden_state[:, 0])
    file = exporting.to_onnx(module, (torch.zeros(1, 3, 64, 64),), tmp_path / "m.onnx")
    results = evaluate(f"{checkpoint}+{file}", name="new", baseline=evaluate(checkpoint, **asked), **asked)
    assert results.gate.reasons[0].startswith("new matches the baseline when new is given values from 0 to 1")


def test_the_command_fails_on_a_fault_whatever_the_scores(project):
    models = [toy("thumbnails", "old"), toy("thumbnails_in_bgr", "new"), "--probe-against=old"]
    text = "new matches old when red and blue are swapped. Fix its preprocessing; do not re-index."
    project.run(*QUICK, *models, "--probe-trials=2", "--probe-direction=ignored").expect(1, text, "1 failed")
    assert text in (project.path / "probe-report/index.html").read_text()
    assert project.results()["parity"][0]["cause"] == "channel-order"


def test_swapped_channels_show_in_results_that_were_run_apart(project):
    for name, encoder in {"old": toys.thumbnails(), "new": toys.thumbnails_in_bgr()}.items():
        evaluate(encoder, **BRIEF).save(project.path / name)
    project.cli("compare", "old/results.json", "new/results.json").expect(1, "when red and blue are swapped")


def thumbnails(fit):
    return lambda images: np.array([np.asarray(fit(image), float).ravel() - 127.5 for image in images])


CROPPED = thumbnails(lambda image: ImageOps.fit(image, (8, 8)))
SQUASHED = thumbnails(lambda image: image.resize((8, 8)))


def test_squashing_shows_in_the_drift_and_an_old_baseline_keeps_its_square_anchors(tmp_path):
    baseline = evaluate(CROPPED, **BRIEF)
    results = evaluate(SQUASHED, baseline=baseline, drift=0.999, **BRIEF)
    assert results.drift[0].fails and results.parity[0].cause == "crop"
    baseline.encoders["model"].anchors[4:] = []
    (drift,) = evaluate(SQUASHED, baseline=baseline, drift=0.999, **BRIEF).drift
    assert not drift.fails and drift.reason.endswith("on square images")


def test_the_anchors_never_change():
    pixels = b"".join(anchor.draw().tobytes() for anchor in SHAPED_ANCHORS[:4])
    assert hashlib.sha256(pixels).hexdigest()[:16] == "2e859aa9ccb14a6a"


def test_parity_over_the_runs_photos_equals_plain_numpy(tmp_path):
    photos = [Image.open(file) for file in sorted(album(tmp_path / "photos").glob("*/*.png"))]
    models = {"old": CROPPED, "new": SQUASHED, "narrow": toys.thumbnails()}
    results = evaluate(models, against="old", photos=tmp_path / "photos", probes=["photos.retrieval"])
    results.save(tmp_path / "report")
    row, narrow = read_results(tmp_path / "report/results.json").parity
    old, new = CROPPED(photos), SQUASHED(photos)
    cosines = (plain_search.unit(old) * plain_search.unit(new)).sum(axis=1)
    both = zip(plain_search.nearest(old, old, 11), plain_search.nearest(new, new, 11), strict=True)
    kept = np.mean([len(before & after) - 1 for before, after in both]) / 10  # less the photo itself
    assert (row.over, row.images, row.neighbours) == ("images", 32, 10) and kept < 1
    expected = [cosines.mean(), cosines.min(), kept]
    assert [row.mean_cosine, row.lowest_cosine, row.neighbours_kept] == pytest.approx(expected, abs=1e-5)
    assert narrow.mean_cosine is None and narrow.neighbours_kept > 0
    assert json.loads((tmp_path / "report/results.json").read_text())["parity"][1]["cause"] is None


def test_two_checkpoints_that_are_read_differently_are_still_incomparable(checkpoint, asked):
    with pytest.raises(IncomparableError, match="readout is cls and this run's is mean"):
        evaluate(checkpoint, readout="mean", baseline=evaluate(checkpoint, **asked), **asked)


def test_a_baseline_tells_that_a_service_pools_wrongly(model, checkpoint, asked):
    results = evaluate(service(model).broken("readout"), baseline=evaluate(checkpoint, **asked), **asked)
    assert results.parity[0].cause == "readout" and "is read by the mean of its patches" in results.gate.reasons[0]


def test_a_difference_that_a_baseline_cannot_explain_is_not_left_at_reindexing(model, checkpoint, asked):
    results = evaluate(replace(service(model), mean=(2, 0, -1)), baseline=evaluate(checkpoint, **asked), **asked)
    assert results.parity[0].cause is None and "run both with --probe-against" in results.gate.notes[-1]


@pytest.mark.integration
def test_a_fault_is_named_beside_noise_as_large_as_itself():
    def noisy(encoder):
        return lambda images: plain_search.unit(encoder(images)) + 0.3 * plain_search.unit(noise(images))

    def tinted(images):  # red and blue have a small part in it
        return np.array([np.asarray(image.resize((4, 4)), float).ravel() - 127.5 for image in images]) * weights

    noise = toys.joined(lambda image: toys._noise(image.resize((4, 4)).getchannel("G").tobytes(), 48))
    weights = np.tile([0.2, 1, 0.2], 16)
    swapped = lambda images: tinted([Image.merge("RGB", image.split()[::-1]) for image in images])  # noqa: E731
    results = evaluate({"old": tinted, "noisy": noisy(tinted), "both": noisy(swapped)}, against="old", **BRIEF)
    assert [row.cause for row in results.parity] == [None, "channel-order"]
    assert "so gate it again" in results.gate.reasons[0]


def test_two_faults_at_once_are_not_simply_advised_to_reindex(model, checkpoint, asked):
    new = replace(service(model), bgr=True, pooling="mean", mean=(2, 0, -1))
    text = " ".join(opening(evaluate({"old": checkpoint, "new": new}, against="old", **asked)).sentences)
    assert "If you ship new, re-index" in text and "first check the preprocessing and pooling" in text
