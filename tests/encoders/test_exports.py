"""ONNX, TorchScript and .pt2 files of tiny random models, against the models' own vectors."""

import shutil
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from latent_probes import ProbeError, evaluate, load
from latent_probes.errors import NotApplicableError
from support import deployed, exporting, tiny
from support.exporting import Giving, to_onnx
from support.photo_toys import made_up_photo
from support.running import in_memory

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore")]

PHOTOS = [made_up_photo(seed) for seed in range(5)]
EXAMPLE = tiny.pixels(PHOTOS[:1])
TRUSTED = {"trust_remote_code": True}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A model, its folder and its own vectors of the photos."""

    @cache
    def make(name):
        model = tiny.build(name)
        folder = tiny.save(model, tmp_path_factory.mktemp(name) / "base")
        return SimpleNamespace(model=model, folder=folder, vectors=tiny.own_vectors(name, model, PHOTOS))

    return make


@pytest.fixture(scope="module")
def dino(made):
    one = made("dinov2")
    one.graph = exporting.hidden_state(one.model, EXAMPLE, one.folder.parent / "model.onnx")
    one.first = Giving(one.model, lambda output: output.last_hidden_state[:, 0]).eval()
    return one


def gives(spec, expected, within=1e-5, **options):
    encoder = load(spec, **options)
    np.testing.assert_allclose(encoder.embed(PHOTOS), expected, atol=within)
    return encoder


def refusal(spec, **options):
    with pytest.raises(ProbeError) as error:
        load(spec, **options).embed(PHOTOS)
    return str(error.value)


@pytest.mark.parametrize("name", ["deit", "resnet"])
def test_a_last_hidden_state_is_read_as_the_base_reads_it(name, made, tmp_path):
    one = made(name)
    spec = f"{one.folder}+{exporting.hidden_state(one.model, EXAMPLE, tmp_path / 'model.onnx')}"
    export = gives(spec, one.vectors)
    np.testing.assert_allclose(export.patches(PHOTOS), load(one.folder).patches(PHOTOS), atol=1e-4)
    gives(spec, load(one.folder, readout="mean").embed(PHOTOS), readout="mean")


def test_a_readout_that_needs_weights_which_the_graph_lacks_is_refused(made, tmp_path):
    one = made("convnext")
    spec = f"{one.folder}+{exporting.hidden_state(one.model, EXAMPLE, tmp_path / 'model.onnx')}"
    assert "gives no pooled vector" in (message := refusal(spec)) and "--probe-readout with mean" in message


class Joint(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, pixel_values, attention_mask):
        output = self.model(input_ids=input_ids, pixel_values=pixel_values, attention_mask=attention_mask)
        return output.logits_per_image, output.logits_per_text, output.text_embeds, output.image_embeds


@pytest.mark.parametrize("name", ["clip", "siglip"])
def test_a_joint_graph_gives_the_images_vector(name, made, tmp_path):
    one, text = made(name), torch.tensor([[1, 5, 7, 2]])
    outputs = ["logits_per_image", "logits_per_text", "text_embeds", "image_embeds"]
    inputs = ["input_ids", "pixel_values", "attention_mask"]
    file = to_onnx(Joint(one.model), (text, EXAMPLE, torch.ones_like(text)), tmp_path / "m.onnx", outputs, inputs)
    gives(f"{one.folder}+{file}", one.vectors)


def test_text_vectors_are_the_bases_only_in_its_space(made, tmp_path):
    clip = made("clip")
    tiny.tokenizer(clip.folder)
    tower = Giving(clip.model.vision_model, lambda output: (p := output.pooler_output, clip.model.visual_projection(p)))
    tower.projection = clip.model.visual_projection
    spec = f"{clip.folder}+{to_onnx(tower, (EXAMPLE,), tmp_path / 'm.onnx', ['pooler_output', 'image_embeds'])}"
    assert np.array_equal(gives(spec, clip.vectors).embed_text(["a"]), load(clip.folder).embed_text(["a"]))
    with pytest.raises(NotApplicableError, match="not in the space"):
        load(f"{spec}#pooler_output").embed_text(["a"])


@pytest.mark.parametrize("batch", [1, 3])
def test_a_fixed_batch_takes_any_number_of_images(batch, dino, tmp_path):
    file = to_onnx(dino.first, (tiny.pixels(PHOTOS[:batch]),), tmp_path / "m.onnx", ["out"], ["in"], dynamic=False)
    assert "its output 'out', of 32 numbers" in gives(f"{dino.folder}+{file}", dino.vectors).describe().notes[0]


@pytest.mark.parametrize("name", list(tiny.ARCHITECTURES))
def test_an_unnamed_output_is_the_vector_only_if_it_is_as_wide_as_the_bases(name, made, tmp_path):
    one = made(name)

    def export(*widths):
        module = Giving(torch.nn.Flatten(), lambda pixels: tuple(pixels[:, :width] for width in widths))
        return f"{one.folder}+{traced(module, tmp_path / f'{len(widths)}.pt')}"

    pixels, width = tiny.pixels(PHOTOS).flatten(1), one.vectors.shape[1]
    assert "'0' of 1000 numbers" in refusal(export(1000), **TRUSTED)
    gives(f"{export(1000)}#0", tiny.unit(pixels[:, :1000]), **TRUSTED)
    gives(export(1000, width), tiny.unit(pixels[:, :width]), **TRUSTED)


def test_a_map_of_class_scores_is_not_pooled_as_a_hidden_state(made, tmp_path):
    file = to_onnx(torch.nn.Conv2d(3, 5, 8, 8), (EXAMPLE,), tmp_path / "m.onnx", ["out"])
    assert "'out' of 5×8×8 numbers" in refusal(f"{made('resnet').folder}+{file}")


def test_an_export_without_a_base_needs_its_unnamed_output_chosen(dino, tmp_path):
    tiny.processor().save_pretrained(tmp_path)
    file = to_onnx(dino.first, (EXAMPLE,), tmp_path / "m.onnx", ["out"])
    for spec in (file, tmp_path):
        assert f"{spec}#OUTPUT" in refusal(spec)
        gives(f"{spec}#out", dino.vectors)
    assert list(evaluate(f"{file}#out", probes=["analogy.colour"], trials=2, search=0).encoders) == ["m.onnx#out"]


def test_channels_last_and_a_squeezed_output(made, tmp_path):
    class Keras(Giving):
        def forward(self, pixels):
            return super().forward(pixels.permute(0, 3, 1, 2))

    resnet = made("resnet")
    module = Keras(resnet.model.base_model, lambda output: output.pooler_output.squeeze())
    file = to_onnx(module, (EXAMPLE.permute(0, 2, 3, 1),), tmp_path / "m.onnx", inputs=["x"], dynamic=False)
    gives(f"{resnet.folder}+{file}", resnet.vectors)


def test_external_data_is_read_keyed_and_checked(dino, tmp_path):
    file, data = tmp_path / "m.onnx", tmp_path / "m.data"
    onnx.save(onnx.load(dino.graph), file, save_as_external_data=True, location=data.name)
    gives(spec := f"{dino.folder}+{file}", dino.vectors)
    data.write_bytes((np.frombuffer(data.read_bytes(), "f4") * np.float32(1.5)).tobytes())
    assert np.abs(load(spec).embed(PHOTOS) - dino.vectors).max() > 0.01
    data.write_bytes(data.read_bytes()[:-8])
    assert "m.data, which is truncated" in refusal(spec)
    data.unlink()
    assert "m.data, which is not beside it" in refusal(spec)


@pytest.mark.slow
def test_what_torchs_default_exporter_writes(dino, tmp_path):
    torch.onnx.export(dino.model, (EXAMPLE,), tmp_path / "m.onnx", dynamo=True, external_data=True)
    gives(f"{dino.folder}+{tmp_path}/m.onnx", dino.vectors)


def test_float16(dino, tmp_path):
    export = gives(f"{dino.folder}+{exporting.to_float16(dino.graph, tmp_path / 'half.onnx')}", dino.vectors, 0.01)
    assert export.describe().dtype == "float16"


def test_under_dynamic_int8_an_image_has_the_vector_that_it_has_alone(dino, tmp_path):
    run = deployed.in_onnx(file := exporting.to_int8(dino.graph, tmp_path / "int8.onnx"))
    pixels = tiny.pixels(PHOTOS).numpy()
    alone = tiny.unit(torch.tensor(np.concatenate([run(one[None])[:, 0] for one in pixels])))
    assert np.abs(tiny.unit(torch.tensor(run(pixels)[:, 0])) - alone).max() > 1e-3
    export = gives(f"{dino.folder}+{file}", alone, batch_size=5)
    assert "each image was run alone" in export.describe().notes[0]


def test_a_folder_brings_its_own_preprocessing(dino, tmp_path):
    shutil.copytree(dino.folder, folder := tmp_path / "export", ignore=shutil.ignore_patterns("*.safetensors"))
    (folder / "onnx").mkdir()
    for name in ("model.onnx", "model_quantized.onnx"):
        shutil.copy(dino.graph, folder / "onnx" / name)
    gives(folder, dino.vectors)
    gives(folder / "onnx/model_quantized.onnx", dino.vectors)
    (folder / "config.json").unlink()
    assert "does not say which vector is meant" in refusal(folder)
    gives(folder, dino.vectors, readout="cls")
    (folder / "onnx/model.onnx").rename(folder / "onnx/other.onnx")
    assert "Give the path of one of them" in refusal(folder)
    (folder / "onnx/other.onnx").unlink()
    (folder / "preprocessor_config.json").unlink()
    assert "preprocessing is unknown" in refusal(folder)


def test_the_base_of_an_export_needs_no_weights(dino, tmp_path):
    shutil.copytree(dino.folder, tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    gives(f"{tmp_path}/bare+{dino.graph}", dino.vectors)


def test_graphs_that_cannot_be_read_say_why(dino, made, tmp_path):
    logits = to_onnx(Giving(made("resnet").model, lambda out: out.logits), (EXAMPLE,), tmp_path / "m.onnx", ["logits"])
    future = onnx.load(dino.graph)
    future.opset_import[0].version = 999
    onnx.save(future, tmp_path / "future.onnx")
    causes = {
        f"{made('resnet').folder}+{logits}": "without its head",
        f"{dino.folder}+{dino.graph}#pooled": "no output 'pooled'. It has: last_hidden_state",
        f"{dino.folder}(image_size=32)+{dino.graph}": "takes images of shape (3, 64, 64)",
        f"{dino.folder}+{tmp_path}/future.onnx": "older opset",
        f"pixels+{dino.graph}": "has no preprocessing",
        f"{dino.graph}": "Give BASE+",
    }
    for spec, cause in causes.items():
        assert cause in (message := refusal(spec)) and "damaged" not in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda whole: whole[: len(whole) // 2], "truncated or damaged"),
        (lambda _: b"", "holds no ONNX graph"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda _: b"<!doctype html>", "is no ONNX file"),
    ],
)
def test_files_that_are_no_whole_graph(content, cause, dino, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content(dino.graph.read_bytes()))
    assert cause in refusal(f"{dino.folder}+{tmp_path}/m.onnx")


def traced(module, file):
    torch.jit.trace(module, EXAMPLE, check_trace=False, strict=False).save(str(file))
    return file


def exported(module, file, **options):
    torch.export.save(torch.export.export(module, (tiny.pixels(PHOTOS[:2]),), **options), file)
    return file


@pytest.mark.parametrize(
    ("save", "name", "kind"), [(traced, "m.pt", "TorchScript"), (exported, "m.pt2", "torch.export")]
)
def test_a_program_loads_only_if_it_is_trusted(save, name, kind, made, tmp_path):
    resnet = made("resnet")
    file = save(Giving(resnet.model.base_model, lambda output: output.to_tuple()).eval(), tmp_path / name)
    gives(spec := f"{resnet.folder}+{file}", resnet.vectors, **TRUSTED)
    message = refusal(spec)  # though its vectors are cached by now
    assert f"is a {kind} file" in message and "--probe-trust-remote-code" in message and "damaged" not in message


@pytest.mark.slow
def test_a_pt2_file_with_a_bounded_batch(dino, tmp_path):
    file = exported(dino.first, tmp_path / "m.pt2", dynamic_shapes=[{0: torch.export.Dim("batch", max=3)}])
    gives(f"{dino.folder}+{file}", dino.vectors, batch_size=5, **TRUSTED)


def test_a_quantised_model_runs_as_torchscript_and_its_state_dict_says_so(dino, tmp_path):
    small = torch.ao.quantization.quantize_dynamic(dino.first, {torch.nn.Linear}, dtype=torch.qint8)
    alone = tiny.unit(torch.cat([small(tiny.pixels([photo])) for photo in PHOTOS]))
    gives(f"{dino.folder}+{traced(small, tmp_path / 'traced.pt')}", alone, **TRUSTED)
    torch.save(small.model.state_dict(), tmp_path / "small.pt")
    assert "quantised" in (message := refusal(f"{dino.folder}+{tmp_path}/small.pt")) and "Give the base" not in message


def test_a_trace_that_is_random_or_holds_another_size_is_refused(dino, tmp_path):
    dropping = traced(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Dropout()), tmp_path / "dropping.pt")
    assert "model.eval()" in refusal(f"{dino.folder}+{dropping}#0", **TRUSTED)
    sized = traced(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 64 * 64, 4)), tmp_path / "sized.pt")
    assert "fails on pixels of shape (1, 3, 32, 32)" in refusal(f"{dino.folder}(image_size=32)+{sized}", **TRUSTED)


class HoldsItsBatch(torch.nn.Module):
    def __init__(self, size, then):
        super().__init__()
        self.size, self.then = size, then

    def forward(self, pixels):
        return self.then(pixels.reshape(self.size, -1))


@pytest.mark.parametrize("size", [2, 5])
@pytest.mark.parametrize("then", [torch.nn.Identity(), torch.nn.Linear(3 * 64 * 64, 8)], ids=["bare", "linear"])
def test_a_graph_that_holds_its_batch_without_saying_so_is_given_that_batch(size, then, dino, tmp_path):
    model, example = HoldsItsBatch(size, then).eval(), tiny.pixels(PHOTOS[:size])
    expected = tiny.unit(then(tiny.pixels(PHOTOS).flatten(1)))
    torch.jit.trace(model, example).save(str(tmp_path / "m.pt"))
    gives(f"{dino.folder}+{tmp_path}/m.pt#0", expected, **TRUSTED)
    gives(f"{dino.folder}+{to_onnx(model, (example,), tmp_path / 'm.onnx', ['out'])}#out", expected)


class OnACard(torch.nn.Module):
    def forward(self, pixels):
        return pixels.flatten(1) + torch.zeros(1, device="cuda:99")


class Complains(torch.nn.Module):
    def forward(self, pixels):
        if pixels.sum() != 0:
            raise ValueError("the licence has run out")
        return pixels.flatten(1)


@pytest.mark.parametrize(("model", "phrase"), [(OnACard(), "--probe-device"), (Complains(), "the licence has run out")])
def test_a_failure_keeps_its_cause_and_does_not_blame_the_image_size(model, phrase, dino, tmp_path):
    torch.jit.script(model).save(str(tmp_path / "m.pt"))
    message = refusal(f"{dino.folder}+{tmp_path}/m.pt", device="cpu", **TRUSTED)
    assert phrase in message and "image_size" not in message and "Traceback" not in message


def test_a_frozen_module_runs_from_a_file_and_in_memory(dino, tmp_path):
    frozen = torch.jit.freeze(torch.jit.trace(dino.first, EXAMPLE, check_trace=False))
    frozen.save(str(tmp_path / "m.pt"))
    gives(f"{dino.folder}+{tmp_path}/m.pt", dino.vectors, **TRUSTED)
    encoder = in_memory(frozen, lambda image: tiny.pixels([image])[0], batch_size=1)
    np.testing.assert_allclose(encoder.embed(PHOTOS), dino.vectors, atol=1e-5)


def test_an_export_and_a_wrapper_pass_their_checkpoints_baseline(dino):
    asked = {"probes": ["spatial.invariance"], "trials": 8, "search": 0}
    baseline = evaluate(dino.folder, **asked)
    models = {"export": f"{dino.folder}+{dino.graph}", "wrapper": load(dino.folder).embed}
    results = evaluate(models, baseline=baseline, **asked)
    assert results.passed and [comparison.change for comparison in results.comparison] == ["unchanged"] * 2
    assert [(row.cause, row.lowest_cosine) for row in results.parity] == [(None, pytest.approx(1, abs=1e-3))] * 2
