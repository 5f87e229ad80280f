"""PEFT adapters on a transformers base."""

import json

import numpy as np
import pytest
import transformers
from safetensors.torch import load_file, save_file

from latent_probes import ProbeError, load
from support import tiny

pytest.importorskip("peft")
pytestmark = pytest.mark.integration

IS_RELEASE_4 = transformers.__version__.startswith("4.")


@pytest.fixture
def base(tmp_path):
    return tiny.save(tiny.build("dinov2"), tmp_path / "base")


def rename(adapter, names, **settings):
    file, config = adapter / "adapter_model.safetensors", adapter / "adapter_config.json"
    state = {}
    for key, tensor in load_file(file).items():
        for old, new in names.items():
            key = key.replace(old, new)
        state[key] = tensor.clone()
    save_file(state, file)
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))


@pytest.mark.parametrize("name", ["dinov2", "vit", "clip"])
def test_an_adapter_is_merged(name, tmp_path, images):
    base = tiny.save(model := tiny.build(name), tmp_path / "base")
    tiny.lora(model, modules_to_save=["classifier"] if name == "vit" else None).save_pretrained(tmp_path / "adapter")
    encoder = load(f"{base}+{tmp_path / 'adapter'}")
    np.testing.assert_allclose(encoder.embed(images), tiny.own_vectors(name, model, images), atol=1e-5)
    assert not np.allclose(encoder.embed(images), load(base).embed(images), atol=1e-3)
    assert not any("adapter" in note for note in encoder.describe().notes)


def test_an_adapter_that_names_its_base_needs_no_more(base, tmp_path, images):
    tiny.lora(model := transformers.AutoModel.from_pretrained(base)).save_pretrained(tmp_path / "adapter")
    expected = tiny.own_vectors("dinov2", model, images)
    np.testing.assert_allclose(load(tmp_path / "adapter").embed(images), expected, atol=1e-5)


def test_an_adapter_that_matches_nothing_is_an_error(base, tmp_path, images):
    tiny.lora(tiny.build("dinov2")).save_pretrained(tmp_path / "adapter")
    rename(tmp_path / "adapter", {"attention": "other"})
    with pytest.raises(ProbeError, match=r"does not fit its base.*Give the base that it was trained on"):
        load(f"{base}+{tmp_path / 'adapter'}").embed(images)


@pytest.mark.parametrize("settings", [{"init_lora_weights": True}, {"layers": r"text_model.*q_proj"}])
def test_an_adapter_that_changes_nothing_is_noted(settings, tmp_path):
    base = tiny.save(model := tiny.build("clip"), tmp_path / "base")
    tiny.lora(model, **settings).save_pretrained(tmp_path / "adapter")
    assert "adapter changes nothing" in load(f"{base}+{tmp_path / 'adapter'}").describe().notes[0]


@pytest.mark.skipif(IS_RELEASE_4, reason="it writes those names itself")
def test_an_adapter_from_transformers_4(tmp_path, images):
    base, adapter = tiny.save(model := tiny.build("vit"), tmp_path / "base"), tmp_path / "adapter"
    tiny.lora(model, ["q_proj", "fc1"]).save_pretrained(adapter)
    names = {"vit.layers.": "vit.encoder.layer.", "q_proj": "attention.query", "mlp.fc1": "intermediate.dense"}
    rename(adapter, names, target_modules=["query", "intermediate.dense"])
    expected = tiny.own_vectors("vit", model, images)
    np.testing.assert_allclose(load(f"{base}+{adapter}").embed(images), expected, atol=1e-5)

    rename(adapter, {}, alpha_pattern={"query": 4})  # a scale by layer would be lost with the layer's name
    with pytest.raises(ProbeError, match=r"names of transformers 4.*merge it there"):
        load(f"{base}+{adapter}").embed(images)


@pytest.mark.skipif(not IS_RELEASE_4, reason="it writes those names itself")
def test_an_adapter_from_transformers_5_is_named_as_one(base, tmp_path, images):
    tiny.lora(tiny.build("dinov2"), ["query"]).save_pretrained(tmp_path / "adapter")
    rename(tmp_path / "adapter", {"attention.query": "q_proj"}, target_modules=["q_proj"])
    with pytest.raises(ProbeError, match="names of transformers 5"):
        load(f"{base}+{tmp_path / 'adapter'}").embed(images)
