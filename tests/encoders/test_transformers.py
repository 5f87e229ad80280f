"""transformers models against the library's own outputs."""

import json

import numpy as np
import pytest
import torch
import transformers as tf
from PIL import Image
from safetensors.torch import save_file

from latent_probes import ProbeError, load
from latent_probes.encoders.backends import speed
from latent_probes.encoders.backends.torch_private import PackedLinear
from support import tiny


@pytest.mark.parametrize("name", tiny.quick_only(tiny.ARCHITECTURES, "vit", "registers", "clip", "siglip", "resnet"))
def test_vectors_are_the_librarys_own_and_patches_are_the_grid(name, tmp_path, images):
    model, side = tiny.build(name), tiny.ARCHITECTURES[name][2]
    folder, expected = tiny.save(model, tmp_path / name), tiny.own_vectors(name, model, images)
    assert np.ptp(expected, axis=0).max() > 0.01
    np.testing.assert_allclose(load(folder, cache=False, batch_size=1).embed(images), expected, atol=1e-5)

    encoder, marked = load(folder, batch_size=4), images[0].copy()
    marked.paste((255, 0, 0), (160, 38, 186, 62))  # row 1, column 6 of the cropped grid
    before, after = encoder.patches([images[0], marked])
    assert before.shape[:2] == (side, side)
    row, column = np.unravel_index(np.linalg.norm(after - before, axis=-1).argmax(), (side, side))
    assert abs(row - 1) <= 1 and abs(column - 6) <= 1
    np.testing.assert_allclose(encoder.embed(images), expected, atol=1e-5)


@pytest.mark.parametrize("readout", [None, "projected", "pooled", "cls", "mean"])
def test_clips_readouts_are_transformers_own(readout, tmp_path, images):
    model = tiny.build("clip")
    tower = model.vision_model(tiny.pixels(images))
    expected = {
        "projected": model(torch.tensor([[1, 2]]), tiny.pixels(images)).image_embeds,
        "pooled": tower.pooler_output,
        "cls": tower.last_hidden_state[:, 0],
        "mean": tower.last_hidden_state[:, 1:].mean(dim=1),
    }
    encoder = load(tiny.save(model, tmp_path / "clip"), readout=readout)
    np.testing.assert_allclose(encoder.embed(images), tiny.unit(expected[readout or "projected"]), atol=1e-5)
    assert encoder.describe().readout == (readout or "projected")
    assert not any("text" in name for name, _ in encoder.engine.backend.model.named_parameters())


def test_an_untrained_pooler_is_never_read(tmp_path, images):
    folder = tiny.save(tiny.build("vit"), tmp_path / "vit")
    with pytest.raises(ProbeError, match=r"missing .*pooler"):
        load(folder, readout="pooled").embed(images)
    with pytest.raises(ProbeError, match="has no 'projected' readout"):
        load(folder, readout="projected").embed(images)
    assert "classifier" in load(folder).describe().notes[0]


def test_the_real_crop_is_found(tmp_path):
    window = load(tiny.save(tiny.build("dinov2"), tmp_path / "m")).describe().window
    assert window == pytest.approx((4 / 72, 4 / 72, 68 / 72, 68 / 72), abs=0.003)


def test_a_sharded_half_precision_checkpoint_runs_in_float32(tmp_path, images):
    model = tiny.build("dinov2").half()
    folder = tiny.save(model, tmp_path / "m", max_shard_size="20KB")
    np.testing.assert_allclose(load(folder).embed(images), tiny.own_vectors("dinov2", model.float(), images), atol=1e-5)
    next(folder.glob("model-00002-*")).unlink()
    with pytest.raises(ProbeError, match="shards"):
        load(folder)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_close_and_cached_apart(dtype, tmp_path, images):
    folder = tiny.save(tiny.build("dinov2"), tmp_path / "m")
    difference = np.abs(load(folder).embed(images) - load(folder, dtype=dtype).embed(images)).max()
    assert 0 < difference < 0.05


def test_a_random_control_is_untrained_and_repeatable(tmp_path, images):
    folder = tiny.save(tiny.build("dinov2"), tmp_path / "m")
    first, second = (load(f"random:{folder}", cache=False).embed(images) for _ in range(2))
    assert np.array_equal(first, second) and not np.allclose(first, load(folder).embed(images), atol=0.01)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch was built without oneDNN")
@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("name", tiny.quick_only(["vit", "dinov2", "clip", "siglip"], "dinov2"))
def test_packing_leaves_the_vectors_as_they_are(name, packed, tmp_path, images, monkeypatch):
    monkeypatch.setattr(speed, "packing_pays", lambda dtype: packed)
    encoder = load(tiny.save(model := tiny.build(name), tmp_path / "m"), device="cpu")
    np.testing.assert_allclose(encoder.embed(images), tiny.own_vectors(name, model, images), atol=1e-5)
    tower = encoder.engine.backend.tower
    known = any(name.endswith("q_proj") for name, _ in tower.named_modules())  # not ViT's in transformers 4
    assert any(isinstance(module, PackedLinear) for module in tower.modules()) == (packed and known)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch was built without oneDNN")
@pytest.mark.parametrize("name", ["clip", "siglip"])
def test_bfloat16_is_packed_where_the_processor_can(name, tmp_path, images, monkeypatch):
    monkeypatch.setattr(speed, "packing_pays", lambda dtype: True)
    encoder = load(tiny.save(model := tiny.build(name), tmp_path / "m"), device="cpu", dtype="bfloat16")
    np.testing.assert_allclose(encoder.embed(images), tiny.own_vectors(name, model, images), atol=0.05)
    packed = any(isinstance(module, PackedLinear) for module in encoder.engine.backend.tower.modules())
    assert packed == torch.ops.mkldnn._is_mkldnn_bf16_supported()


@pytest.mark.parametrize(
    "name", tiny.quick_only(["vit", "deit", "dinov2", "registers", "clip", "siglip"], "dinov2", "clip")
)
def test_plain_attention_leaves_the_vectors_as_they_are(name, tmp_path, images, monkeypatch):
    calls, attend = [], speed._plain_attention
    monkeypatch.setattr(speed, "plain_attention_pays", lambda dtype: True)
    monkeypatch.setattr(speed, "_plain_attention", lambda *a, **k: calls.append(1) or attend(*a, **k))
    encoder = load(tiny.save(model := tiny.build(name), tmp_path / "m"), device="cpu")
    np.testing.assert_allclose(encoder.embed(images), tiny.own_vectors(name, model, images), atol=1e-5)
    assert calls


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_torchs_private_names_may_be_absent(dtype, tmp_path, images, monkeypatch):
    monkeypatch.setattr(speed, "packing_pays", lambda dtype: True)
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    for name in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"):
        monkeypatch.delattr(torch.cpu, name, raising=False)
    encoder = load(tiny.save(model := tiny.build("clip"), tmp_path / "m"), device="cpu", dtype=dtype)
    tolerance = 1e-5 if dtype == "float32" else 0.05
    np.testing.assert_allclose(encoder.embed(images), tiny.own_vectors("clip", model, images), atol=tolerance)
    assert not any(isinstance(module, PackedLinear) for module in encoder.engine.backend.tower.modules())


def test_images_of_one_content_and_two_shapes_are_cached_apart(tmp_path):
    data = np.random.default_rng(0).bytes(3 * 100 * 200)
    wide, tall = load(tiny.save(tiny.build("vit"), tmp_path / "m")).embed(
        [Image.frombytes("RGB", size, data) for size in [(200, 100), (100, 200)]]
    )
    assert not np.array_equal(wide, tall)


def test_a_text_model_is_named_as_one(tmp_path):
    tf.BertModel(tf.BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=1)).save_pretrained(tmp_path)
    with pytest.raises(ProbeError, match=r"text-only model \(bert\)"):
        load(tmp_path)


def test_remote_code_runs_only_when_asked(tmp_path, images):
    folder = tiny.save(model := tiny.build("dinov2"), tmp_path / "m")
    save_file(model.state_dict(), folder / "model.safetensors")
    expected, config = load(folder).embed(images), json.loads((folder / "config.json").read_text())
    (folder / "own.py").write_text(
        "import pathlib, transformers as tf\n"
        f"pathlib.Path({str(tmp_path / 'ran')!r}).touch()\n"
        "class Config(tf.Dinov2Config):\n    model_type = 'own'\n"
        "class Model(tf.Dinov2Model):\n    config_class = Config\n"
    )
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ProbeError, match="--probe-trust-remote-code"):
        load(folder).embed(images)
    assert not (tmp_path / "ran").exists()
    np.testing.assert_allclose(load(folder, trust_remote_code=True).embed(images), expected, atol=1e-5)
