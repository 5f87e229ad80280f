"""BASE+FILE: state dicts as training leaves them."""

import argparse
import collections
import enum
import itertools
import os
import re
import runpy
import shlex
import sys
import warnings

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from latent_probes import ProbeError, evaluate, load
from latent_probes.encoders import model_files
from latent_probes.encoders.backends.state_files import read_state
from support import tiny
from support.tiny import prefixed

WRAPPINGS = {
    "plain.pt": lambda state: state,
    "plain.safetensors": lambda state: state,
    "ddp.pth": lambda state: prefixed("module.", state),
    "compiled.bin": lambda state: prefixed("module._orig_mod.", state),
    "epoch=3.ckpt": lambda state: {
        "epoch": 3,
        "state_dict": prefixed("backbone.", state) | {"head.weight": torch.ones(2, 2)},
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(2)}}}],
    },
}


@pytest.fixture
def base(tmp_path):
    return tiny.save(tiny.build("dinov2"), tmp_path / "base")


def unwrapping_cases():
    """Every model in every wrapping. The quick suite has each model and each wrapping once."""
    names = ["dinov2", "vit", "clip", "siglip", "resnet"]
    quick = set(zip(names, WRAPPINGS, strict=True))
    for case in itertools.product(names, WRAPPINGS):
        yield pytest.param(*case, marks=[] if case in quick else [pytest.mark.integration])


@pytest.mark.parametrize(("name", "file"), list(unwrapping_cases()))
def test_a_state_dict_is_unwrapped_onto_its_base(name, file, tmp_path, images):
    base, tuned = tiny.save(tiny.build(name), tmp_path / "base"), tiny.build(name, seed=1)
    (save_file if file.endswith("safetensors") else torch.save)(WRAPPINGS[file](tuned.state_dict()), tmp_path / file)
    encoder = load(f"{base}+{tmp_path / file}")
    np.testing.assert_allclose(encoder.embed(images), tiny.own_vectors(name, tuned, images), atol=1e-5)
    assert (" head. A py:" in " ".join(encoder.describe().notes)) == file.endswith("ckpt")


@pytest.mark.integration
def test_checkpoints_that_differ_only_in_a_head_do_not_pass_as_unchanged(base, tmp_path):
    def checkpoint(name, seed=0, head="projection", prefix="backbone."):
        state = prefixed(prefix, tiny.build("dinov2", seed).state_dict())
        torch.save(state | {f"{head}.weight": torch.full((8, 32), float(len(name)))}, tmp_path / name)
        return f"{base}+{tmp_path / name}"

    def gate(old, new):
        asked = {"probes": ["spatial.invariance"], "trials": 8, "search": 0}
        return evaluate(new, baseline=evaluate(old, **asked), **asked)

    for prefix in ("", "backbone."):
        with pytest.raises(ProbeError, match="only in a head"):
            gate(old := checkpoint("old.pt", prefix=prefix), new := checkpoint("newer.pt", prefix=prefix))
    assert gate(old, f"{new}#backbone").passed and gate(old, checkpoint("two.pt")).passed
    assert gate(checkpoint("a.pt", head="classifier"), checkpoint("ab.pt", head="classifier")).passed
    retrained = gate(old, checkpoint("retrained.pt", seed=1))
    assert "no score covers them: projection" in retrained.save(tmp_path / "report").with_name("summary.md").read_text()


@pytest.mark.parametrize("name", ["dinov2", "vit", "clip"])
def test_the_weights_file_of_a_saved_model_fits_its_base(name, tmp_path, images):
    base, tuned = tiny.save(tiny.build(name), tmp_path / "base"), tiny.build(name, seed=1)
    file = tiny.save(tuned, tmp_path / "tuned") / "model.safetensors"
    np.testing.assert_allclose(load(f"{base}+{file}").embed(images), tiny.own_vectors(name, tuned, images), atol=1e-5)


def test_two_copies_in_one_file_need_a_choice(base, tmp_path, images):
    student, teacher = tiny.build("dinov2", 1), tiny.build("dinov2", 2)
    torch.save({"student": student.state_dict(), "teacher": teacher.state_dict()}, file := tmp_path / "both.pt")
    with pytest.raises(ProbeError, match="several copies of the model: student, teacher"):
        load(f"{base}+{file}").embed(images)
    expected = tiny.own_vectors("dinov2", teacher, images)
    np.testing.assert_allclose(load(f"{base}+{file}#teacher").embed(images), expected, atol=1e-5)


def test_an_averaged_lightning_checkpoint_gives_the_average(base, tmp_path, images):
    models = {"state_dict": tiny.build("dinov2", 1), "current_model_state": tiny.build("dinov2", 2)}
    torch.save({key: tiny.prefixed("net.", m.state_dict()) for key, m in models.items()}, file := tmp_path / "c.ckpt")
    for part, key in {"": "state_dict", "#net": "state_dict", "#current_model_state": "current_model_state"}.items():
        expected = tiny.own_vectors("dinov2", models[key], images)
        np.testing.assert_allclose(load(f"{base}+{file}{part}").embed(images), expected, atol=1e-5)


@pytest.mark.parametrize("averaged", ["ema", "model_ema", "teacher"])
def test_of_several_copies_the_average_is_suggested(averaged, base, tmp_path, images):
    state = tiny.build("dinov2").state_dict()
    torch.save({averaged: state, "schema": state}, tmp_path / "c.pt")
    with pytest.raises(ProbeError, match=f"#{averaged}$"):
        load(f"{base}+{tmp_path}/c.pt").embed(images)


class Settings(dict):
    """As EasyDict and Lightning's AttributeDict are."""


class Recipe:
    def __setstate__(self, state):
        raise AssertionError("it was unpickled")


@pytest.mark.parametrize("zipped", [True, False])
def test_numpy_values_and_arguments_beside_the_weights_are_passed_over(base, tmp_path, images, zipped):
    tuned = tiny.build("dinov2", 1)
    beside = {"lr": np.float64(0.1), "step": np.int32(3), "best": np.ones(3), "args": argparse.Namespace(out=tmp_path)}
    if zipped:
        (recipe := Recipe()).epochs = 3
        beside |= {"cfg": Settings(a=Settings(b=1)), "recipe": recipe, "log": collections.defaultdict(list, a=[1])}
    torch.save(
        {"model": tuned.state_dict(), **beside}, file := tmp_path / "c.pth", _use_new_zipfile_serialization=zipped
    )
    np.testing.assert_allclose(
        load(f"{base}+{file}").embed(images), tiny.own_vectors("dinov2", tuned, images), atol=1e-5
    )


def test_a_function_that_a_file_names_is_not_called(base, tmp_path, images):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    torch.save({"model": tiny.build("dinov2").state_dict(), "extra": Touches()}, tmp_path / "c.pt")
    load(f"{base}+{tmp_path / 'c.pt'}").embed(images)
    assert not (tmp_path / "made").exists()


def test_a_whole_pickled_model_is_named_as_one(base, tmp_path, images):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "whole.pt")
    with pytest.raises(ProbeError, match=r"pickled torch\.nn.*Save the weights alone"):
        load(f"{base}+{tmp_path / 'whole.pt'}").embed(images)


@pytest.mark.parametrize("name", tiny.quick_only(["dinov2", "vit", "clip", "siglip"], "dinov2", "clip"))
@pytest.mark.parametrize(
    ("added", "phrase"), [("lora_A", "LoRA weights"), ("lora_B.default.weight", "LoRA weights"), ("gamma", "no place")]
)
def test_a_weight_inside_a_block_that_the_base_lacks_is_an_error(name, added, phrase, tmp_path, images):
    base = tiny.save(model := tiny.build(name), tmp_path / "base")
    layer = next(k for k in model.state_dict() if re.search(r"\.1\..*(v_proj|value)\.weight", k) and "text" not in k)
    state = model.state_dict() | {layer.removesuffix("weight") + added: torch.ones(2, 32)}
    torch.save({"state_dict": prefixed("model.", state)}, tmp_path / "last.ckpt")
    save_file(state, base / "model.safetensors", {"format": "pt"})
    for spec in (f"{base}+{tmp_path / 'last.ckpt'}", base):
        with pytest.raises(ProbeError, match=phrase):
            load(spec).embed(images)


@pytest.mark.parametrize(
    ("key", "phrase"),
    [
        ("backbone.embeddings.register_tokens", "no place"),
        ("backbone.prompt_tokens", "no place"),
        ("lora_layers.0.A", "LoRA weights"),
    ],
)
def test_learnt_tokens_and_lora_weights_beside_the_blocks_are_an_error(base, key, phrase, tmp_path, images):
    torch.save(
        prefixed("backbone.", tiny.build("dinov2").state_dict()) | {key: torch.ones(1, 4, 32)}, tmp_path / "c.pt"
    )
    with pytest.raises(ProbeError, match=phrase):
        load(f"{base}+{tmp_path / 'c.pt'}").embed(images)


def test_a_deep_text_tower_is_no_second_copy_of_the_image_tower(tmp_path, images):
    deep = {"num_hidden_layers": 8}
    config = transformers.SiglipConfig(vision_config=tiny.VIT | deep, text_config=tiny.TEXT | deep)
    base = tiny.save(model := tiny.trained(transformers.SiglipModel(config)), tmp_path / "base")
    vectors = load(f"{base}+{base / 'model.safetensors'}").embed(images)
    np.testing.assert_allclose(vectors, tiny.own_vectors("siglip", model, images), atol=1e-5)


def test_a_layer_called_module_is_not_taken_for_ddps_wrapper(tmp_path, images):
    config = transformers.LevitConfig(image_size=64, hidden_sizes=[16, 32, 48], depths=[1] * 3)
    base = tiny.save(model := tiny.trained(transformers.LevitModel(config), 0.3), tmp_path / "base")
    torch.save(prefixed("module.net.module.", model.state_dict()), tmp_path / "c.pt")
    vectors = load(f"{base}+{tmp_path / 'c.pt'}").embed(images)
    np.testing.assert_allclose(vectors, tiny.own_vectors("swin", model, images), atol=1e-5)


def test_a_backbone_inside_a_sequential(tmp_path, images):
    base, tuned = tiny.save(tiny.build("resnet"), tmp_path / "base"), tiny.build("resnet", 1)
    torch.save(prefixed("backbone.", torch.nn.Sequential(*tuned.resnet.children()).state_dict()), tmp_path / "c.pt")
    vectors = load(f"{base}+{tmp_path / 'c.pt'}").embed(images)
    np.testing.assert_allclose(vectors, tiny.own_vectors("resnet", tuned, images), atol=1e-5)


def as_dinov2_trains_it(state):
    """From the names that transformers saves."""
    names = {
        "embeddings.patch_embeddings.projection": "patch_embed.proj",
        "embeddings.position_embeddings": "pos_embed",
        "embeddings.": "",
        "encoder.layer.0": "blocks.0.0",
        "encoder.layer.1": "blocks.1.1",
        "attention.output.dense": "attn.proj",
        "attention.attention.query": "attn.qkv",
        "layer_scale": "ls",
        "lambda1": "gamma",
        "layernorm": "norm",
    }
    own = {}
    for key, tensor in state.items():
        if ".query." in key:
            tensor = torch.cat([state[key.replace("query", role)] for role in ("query", "key", "value")])
        for theirs, ours in names.items():
            key = key.replace(theirs, ours)
        if ".key." not in key and ".value." not in key:
            own[key] = tensor
    return own


@pytest.mark.parametrize("name", ["dinov2", "registers"])
def test_a_teacher_from_dinov2s_own_code(name, tmp_path, images):
    base, tuned = tiny.save(tiny.build(name), tmp_path / "base"), tiny.build(name, 1)
    state = as_dinov2_trains_it(load_file(tiny.save(tuned, tmp_path / "tuned") / "model.safetensors"))
    torch.save({"teacher": prefixed("backbone.", state) | {"dino_head.weight": torch.ones(2)}}, tmp_path / "t.pth")
    vectors = load(f"{base}+{tmp_path / 't.pth'}").embed(images)
    np.testing.assert_allclose(vectors, tiny.own_vectors(name, tuned, images), atol=1e-5)


@pytest.mark.parametrize("name", tiny.quick_only(["vit", "deit", "dinov2", "clip", "siglip"], "deit", "clip"))
def test_weights_trained_at_another_size_run_at_that_size(name, tmp_path, images):
    base = tiny.save(model := tiny.build(name), tmp_path / "base")
    getattr(model.config, "vision_config", model.config).image_size = 96
    torch.save((tuned := tiny.trained(type(model)(model.config))).state_dict(), tmp_path / "c.pt")
    encoder = load(f"{base}+{tmp_path / 'c.pt'}")
    np.testing.assert_allclose(encoder.embed(images), tiny.own_vectors(name, tuned, images, 96), atol=1e-5)
    assert "96×96" in encoder.describe().notes[0] and encoder.patches(images).shape[1:3] == (12, 12)


def test_constructor_arguments_say_what_the_weights_cannot(base, tmp_path, images):
    config = transformers.Dinov2Config(**tiny.VIT | {"num_attention_heads": 4, "hidden_act": "relu"})
    torch.save((tuned := tiny.trained(transformers.Dinov2Model(config))).state_dict(), file := tmp_path / "c.pt")
    expected = tiny.own_vectors("dinov2", tuned, images)
    assert not np.allclose(load(f"{base}+{file}").embed(images), expected, atol=1e-3)
    vectors = load(f"{base}(num_attention_heads=4, hidden_act=relu)+{file}").embed(images)
    np.testing.assert_allclose(vectors, expected, atol=1e-5)
    with pytest.raises(ProbeError, match="Did you mean 'hidden_act'"):
        load(f"{base}(hiden_act=relu)+{file}").embed(images)


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_comes_with_a_command_that_works(base, tmp_path, images, monkeypatch):
    import torch.distributed.checkpoint as distributed

    distributed.save({"model": (tuned := tiny.build("dinov2", 1)).state_dict()}, checkpoint_id=tmp_path / "step 1")
    for spec in (tmp_path / "step 1", f"{base}+{tmp_path}/step 1/__0_0.distcp", f"{base}+{tmp_path}/step 1"):
        with pytest.raises(ProbeError, match="is a distributed checkpoint") as refusal:
            load(spec)
    command = shlex.split(str(refusal.value).split("`")[1])
    assert command[:2] == ["python", "-m"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", command[2:])
    runpy.run_module(command[2], run_name="__main__")
    vectors = load(f"{base}+{tmp_path / 'weights.pth'}").embed(images)
    np.testing.assert_allclose(vectors, tiny.own_vectors("dinov2", tuned, images), atol=1e-5)


def test_missing_weights_are_named(base, tmp_path, images):
    state = {key: t.clone() for key, t in load_file(base / "model.safetensors").items() if key != "layernorm.bias"}
    for file in (tmp_path / "part.safetensors", base / "model.safetensors"):
        save_file(state, file)
    for spec in (f"{base}+{tmp_path / 'part.safetensors'}", base):
        with pytest.raises(ProbeError, match=r"missing 1 of the encoder's weights: layernorm\.bias"):
            load(spec).embed(images)


@pytest.mark.parametrize("name", ["cut.pt", "base/model.safetensors"])
def test_a_truncated_file_is_named(base, tmp_path, images, name):
    torch.save(tiny.build("dinov2").state_dict(), tmp_path / "cut.pt")
    os.truncate(file := tmp_path / name, 5000)
    with pytest.raises(ProbeError, match=f"{name} is truncated"):
        load(f"{base}+{file}" if name == "cut.pt" else base).embed(images)


def test_a_pickled_object_is_not_run(base, tmp_path, images):
    class Makes:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"state_dict": {}, "extra": Makes()}, tmp_path / "object.pt")
    with pytest.raises(ProbeError, match="could run code"):
        load(f"{base}+{tmp_path / 'object.pt'}").embed(images)
    assert not (tmp_path / "made").exists()


def test_a_checkpoint_overwritten_in_place_is_not_answered_from_the_cache(base, tmp_path, images, monkeypatch):
    monkeypatch.setattr(model_files, "_SETTLED_SECONDS", 0)  # so that the file's digest is itself cached
    file, tuned, early = base / "model.safetensors", tiny.build("dinov2", 1), load(base)
    early.embed(images)
    stamp = file.stat()
    with file.open("r+b") as stream:
        stream.write((tiny.save(tuned, tmp_path / "tuned") / file.name).read_bytes())
    os.utime(file, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    np.testing.assert_allclose(load(base).embed(images), tiny.own_vectors("dinov2", tuned, images), atol=1e-5)
    with pytest.raises(ProbeError, match="changed while it was being probed"):
        early.embed([images[0].rotate(10)])


@pytest.mark.parametrize(
    ("spec", "library"),
    [("timm:resnet18", "timm"), ("open_clip:RN50/openai", "open_clip_torch"), ("vq:a/b", "diffusers")],
)
def test_a_missing_extra_comes_with_its_install_command(spec, library, monkeypatch):
    monkeypatch.setattr(model_files, "library_version", lambda name: None)
    with pytest.raises(ProbeError, match=f"Run: pip install {library}$"):
        load(spec)


class Stage(enum.Enum):
    FIT = 1


class Attributes(dict):
    pass


@pytest.mark.parametrize("beside", [{Stage.FIT: 1}, Attributes(a=1), collections.deque([1.0])])
def test_objects_beside_the_weights_are_passed_over(beside, tmp_path):
    torch.save({"model": {"weight": torch.ones(2)}, "beside": beside}, tmp_path / "a.pt")
    assert read_state([tmp_path / "a.pt"])["model.weight"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda file: torch.jit.script(torch.nn.Linear(2, 2)).save(str(file)), "TorchScript"),
        (lambda file: torch.save({"a": torch.ones(2)}, file, pickle_protocol=4), "protocol 4"),
        (lambda file: file.write_bytes(b"GGUF" + bytes(60)), "GGUF"),
        (lambda file: np.savez(file.open("wb"), weight=np.ones(2)), "archive of weight.npy"),
    ],
)
def test_a_whole_file_is_never_called_damaged(save, cause, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        save(tmp_path / "a.pt")
    with pytest.raises(ProbeError, match=cause) as error:
        read_state([tmp_path / "a.pt"])
    assert "damaged" not in str(error.value)
