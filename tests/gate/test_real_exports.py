"""ONNX exports of trained models, planted faults and compression, on the grocery photos. -s prints the figures."""

import copy
import shutil
from functools import cache

import numpy as np
import pytest
import torch
import transformers as tf
from PIL import Image

from latent_probes import evaluate, load
from latent_probes.encoders.cache import default_folder
from latent_probes.reports import terminal
from support import deployed, exporting, plain_search, tiny

pytestmark = [pytest.mark.weights, pytest.mark.slow]

DINO, RESNET = "facebook/dinov2-small", "microsoft/resnet-50"
#: The user's own cache, since a checkpoint's vectors of the photos take minutes.
CACHE = default_folder()
#: A cause is looked for on the anchors, so the probe hardly matters.
BRIEF = {"probes": ["spatial.invariance"], "trials": 2, "search": 0, "cache": CACHE}
PLANTED = [(DINO, "float32", cause) for cause in deployed.FAULTS] + [
    (name, form, cause)
    for name, form in [(DINO, "int8"), (RESNET, "float32"), (RESNET, "int8")]
    for cause in ("channel-order", "normalisation", "crop")
    if (name, form, cause) != (RESNET, "int8", "normalisation")  # it has a test of its own
]


@cache
def checkpoint(name):
    return tf.AutoModel.from_pretrained(name).eval()


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    @cache
    def made(name, form="float32"):
        file = tmp_path_factory.mktemp("export") / f"{form}.onnx"
        if form == "float32":
            return exporting.hidden_state(checkpoint(name), torch.zeros(1, 3, 224, 224), file)
        return {"int8": exporting.to_int8, "float16": exporting.to_float16}[form](made(name), file)

    return made


@pytest.fixture
def grocery(reference):
    return reference / "photos/grocery"


def some_photos(grocery, count):
    files = sorted(grocery.glob("gallery/*/*.jpg"))
    return [Image.open(file).convert("RGB") for file in files[:: len(files) // count][:count]]


def diagnosed(name, new, way):
    """Against the running checkpoint, or against its baseline."""
    if way == "against":
        results = evaluate({"old": name, "new": new}, against="old", **BRIEF)
    else:
        results = evaluate(new, name="new", baseline=evaluate(name, **BRIEF), **BRIEF)
    (row,) = results.parity
    print(f"\nAnchors' lowest cosine {results.drift[0].cosine}: {row.cause}, {row.when!r}, then {row.cosine_then}")
    assert not (row.cause and results.passed)
    return row.cause


def service(name, run):
    return deployed.Service(run, pooling="cls" if name == DINO else "mean")


@pytest.mark.parametrize("way", ["against", "baseline"])
@pytest.mark.parametrize(("name", "form", "cause"), PLANTED)
def test_a_planted_fault_is_named(name, cause, form, way, export):
    found = diagnosed(name, service(name, deployed.in_onnx(export(name, form))).broken(cause), way)
    assert found == cause


@pytest.mark.parametrize("way", ["against", "baseline"])
def test_a_wrong_normalisation_of_int8_resnet_is_named_in_a_folder(way, export, tmp_path):
    """It doubles int8's noise, which hides it unless the graph can be given the right pixels. A service's cannot."""
    shutil.copy(export(RESNET, "int8"), tmp_path / "model.onnx")
    checkpoint(RESNET).config.save_pretrained(tmp_path)
    halves = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    tf.AutoImageProcessor.from_pretrained(RESNET, backend="pil", **halves).save_pretrained(tmp_path)
    assert diagnosed(RESNET, tmp_path, way) == "normalisation"


@pytest.mark.parametrize("way", ["against", "baseline"])
@pytest.mark.parametrize("change", ["int8", "int8 service", "float16", "fine-tune"])
@pytest.mark.parametrize("name", [DINO, RESNET])
def test_other_weights_get_no_cause(name, change, way, export, grocery):
    if change == "fine-tune":
        new = service(name, deployed.in_torch(fine_tune(name, grocery)))
    elif change == "int8 service":
        new = service(name, deployed.in_onnx(export(name, "int8")))
    else:
        new = f"{name}+{export(name, change)}"
    assert diagnosed(name, new, way) is None


@cache
def fine_tune(name, grocery):
    pixels = torch.tensor(np.array([deployed.Service(None).pixels(image) for image in some_photos(grocery, 16)]))
    return deployed.fine_tuned(copy.deepcopy(checkpoint(name)), pixels.float(), torch.arange(16), steps=4, rate=2e-5)


@pytest.mark.parametrize("name", [DINO, RESNET])
def test_an_export_equals_its_checkpoint_and_passes_its_gate(name, export, grocery):
    spec, photos = f"{name}+{export(name)}", some_photos(grocery, 16)
    pixels = tf.AutoImageProcessor.from_pretrained(name, backend="pil")(photos, return_tensors="pt").pixel_values
    with torch.no_grad():
        expected = tiny.unit(checkpoint(name)(pixels).pooler_output)
    print("\nLargest difference", largest := np.abs(load(spec, cache=False).embed(photos) - expected).max())
    assert largest < 1e-4
    asked = BRIEF | {"probes": ["spatial.invariance", "analogy.colour", "heatmap.confined"], "trials": 12}
    results = evaluate(spec, baseline=evaluate(name, **asked), **asked)
    assert results.passed and [comparison.change for comparison in results.comparison] == ["unchanged"] * 3


def test_compression_equals_plain_numpy(grocery):
    asked = {"photos": grocery / "photos.csv", "probes": ["photos.retrieval"], "cache": CACHE}
    results = evaluate(DINO, name="dino", compress=[128, "int8", "binary"], **asked)
    print(*terminal.render(results, 120), sep="\n")
    found = [results.metrics(f"dino{form}")["photos.retrieval/map"] for form in plain_search.FORMS]
    files = [sorted(grocery.glob(f"{split}/*/*.jpg")) for split in ("query", "gallery")]
    labels = [np.array([file.parent.name for file in some]) for some in files]
    vectors = [load(DINO, cache=CACHE).embed([Image.open(file) for file in some]) for some in files]
    expected = [plain_search.mean_precision(*map(form, vectors), *labels)[0] for form in plain_search.FORMS.values()]
    print(found, expected)
    assert found == pytest.approx(expected, abs=2e-3)
    assert found == pytest.approx([0.557, 0.536, 0.557, 0.519], abs=3e-3)


@pytest.mark.parametrize("name", [DINO, RESNET])
def test_an_int8_export_on_the_grocery_photos(name, export, grocery):
    models = {"checkpoint": name, "int8": f"{name}+{export(name, 'int8')}"}
    asked = {"photos": grocery / "photos.csv", "probes": ["photos.retrieval"], "cache": CACHE}
    results = evaluate(models, against="checkpoint", **asked)
    print(*terminal.render(results, 120), results.metrics(), results.comparison[0].change, sep="\n")
    (row,) = results.parity
    assert (row.images, row.cause) == (810, None)
    assert row.lowest_cosine < row.mean_cosine < 0.9999
    assert "each image was run alone" in " ".join(results.encoders["int8"].notes)
