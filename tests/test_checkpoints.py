"""BASE+FILE: state dicts as training leaves them, and adapters."""

import os

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from latent_probes import ProbeError, load
from latent_probes.encoders import files, sources
from support import tiny


def prefixed(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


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


@pytest.mark.parametrize("name", ["dinov2", "vit", "clip", "siglip", "resnet"])
@pytest.mark.parametrize("file", WRAPPINGS)
def test_a_state_dict_is_unwrapped_onto_its_base(name, file, tmp_path, images):
    base, tuned = tiny.save(tiny.build(name), tmp_path / "base"), tiny.build(name, seed=1)
    (save_file if file.endswith("safetensors") else torch.save)(WRAPPINGS[file](tuned.state_dict()), tmp_path / file)
    encoder = load(f"{base}+{tmp_path / file}")
    np.testing.assert_allclose(encoder.embed(images), tiny.own_vectors(name, tuned, images), atol=1e-5)
    assert ("head" in " ".join(encoder.describe().notes)) == file.endswith("ckpt")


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


def lora(name, model):
    import peft

    head = ["classifier"] if name == "vit" else None
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False, modules_to_save=head)
    return peft.get_peft_model(model, config).eval()


@pytest.mark.parametrize("name", ["dinov2", "vit", "clip"])
def test_an_adapter_is_merged(name, tmp_path, images):
    base = tiny.save(model := tiny.build(name), tmp_path / "base")
    lora(name, model).save_pretrained(tmp_path / "adapter")
    vectors = load(f"{base}+{tmp_path / 'adapter'}").embed(images)
    np.testing.assert_allclose(vectors, tiny.own_vectors(name, model, images), atol=1e-5)
    assert not np.allclose(vectors, load(base).embed(images), atol=1e-3)


def test_an_adapter_that_names_its_base_needs_no_more(base, tmp_path, images):
    lora("dinov2", model := transformers.AutoModel.from_pretrained(base)).save_pretrained(tmp_path / "adapter")
    expected = tiny.own_vectors("dinov2", model, images)
    np.testing.assert_allclose(load(tmp_path / "adapter").embed(images), expected, atol=1e-5)


def test_an_adapter_that_matches_nothing_is_an_error(base, tmp_path, images):
    lora("dinov2", tiny.build("dinov2")).save_pretrained(tmp_path / "adapter")
    file = tmp_path / "adapter/adapter_model.safetensors"
    save_file({key.replace("_proj", "_other"): t.clone() for key, t in load_file(file).items()}, file)
    with pytest.raises(ProbeError, match="does not fit its base"):
        load(f"{base}+{file.parent}").embed(images)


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
    monkeypatch.setattr(files, "_SETTLED_SECONDS", 0)  # so that the file's digest is itself cached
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
    monkeypatch.setattr(sources, "library_version", lambda name: None)
    with pytest.raises(ProbeError, match=f"Run: pip install {library}$"):
        load(spec)
