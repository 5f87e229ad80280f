"""The trained tokenizers, VAR's VQ-VAE and diffusers' VQModel, on synthetic weights."""

import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image

from latent_probes import ProbeError, load
from latent_probes.encoders.backends.var_network import VarVae
from latent_probes.probe import built_in_probes
from support import tiny
from support.hub import hub  # noqa: F401
from support.project import QUICK, changes
from support.running import run_here

IMAGE_PROBES = {name for name in built_in_probes() if not name.startswith("text.")}


@pytest.fixture(scope="module")
def var_file(tmp_path_factory):
    state = tiny.var_weights() | {"quantize.ema_vocab_hit_SV": torch.zeros(3, 7)}
    torch.save(state, file := tmp_path_factory.mktemp("var") / "vae.pth")
    return file


@pytest.mark.integration
def test_var_gives_the_released_models_outputs(var_file, reference):
    expected, tokenizer = json.loads((reference / "var/expected.json").read_text()), load(f"var-vae:{var_file}")
    maps = tokenizer.tokens([tiny.var_image()])
    assert {str(scale.shape[1]): scale.ravel().tolist() for scale in maps} == expected["tokens"]
    assert sum(scale.size for scale in maps) == 680

    backend = tokenizer.engine.backend
    with torch.no_grad():
        latent = backend.model.encode(backend.preprocess(tiny.var_image())["pixel_values"])
        decoded = backend.model.decode([torch.from_numpy(scale).long() for scale in maps])
    assert latent[0, 0, 8].tolist() == pytest.approx(expected["latent_channel_0_row_8"], abs=1e-3)
    assert decoded[0, 0, 128, ::16].tolist() == pytest.approx(expected["decoded_red_row_128_every_16th"], abs=1e-3)


@pytest.mark.parametrize("width", [160, 32])
def test_var_has_the_released_keys_and_shapes(reference, width):
    rows = csv.DictReader((reference / "var/keys.tsv").read_text().splitlines(), delimiter="\t")
    with torch.device("meta"):
        ours = {key: "x".join(map(str, tensor.shape)) for key, tensor in VarVae(width).state_dict().items()}
    assert ours == {row["key"]: row[f"shape_width_{width}"] for row in rows}


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (lambda state: tiny.build("vit").state_dict(), "is not VAR's VQ-VAE"),
        pytest.param(lambda state: tiny.vq_model().state_dict(), "use vq:FOLDER", marks=pytest.mark.integration),
        (lambda state: state | {"quantize.embedding.weight": torch.ones(9, 32)}, r"is \(9, 32\), not \(4096, 32\)"),
        (lambda state: {k: v for k, v in state.items() if k != "quant_conv.bias"}, r"missing .* quant_conv\.bias"),
        (lambda state: state | {"encoder.extra": torch.ones(1)}, r"lacks: encoder\.extra"),
    ],
)
def test_another_architecture_is_named(var_file, tmp_path, images, change, phrase):
    torch.save(change(torch.load(var_file)), tmp_path / "other.pth")
    with pytest.raises(ProbeError, match=phrase):
        load(f"var-vae:{tmp_path / 'other.pth'}").tokens(images)


@pytest.mark.integration
def test_var_from_the_hub_fills_a_column_and_passes_its_own_gate(project, hub, var_file, tmp_path):  # noqa: F811
    (tmp_path / "served").mkdir()
    (tmp_path / "served/vae_ch160v4096z32.pth").symlink_to(var_file)
    hub.repositories["FoundationVision/var"] = tmp_path / "served"
    chosen = ["-m", "analogy or substitution", "--probe-trials=1", "--probe-search=4"]
    run_here(project, "--probe-model=var-vae", *chosen).expect(0)
    results = project.results()
    assert {result["probe"] for result in results["results"]} == {"analogy.colour", "substitution.local"}
    assert results["claims"] == [] and not results["encoders"]["var-vae"]["stand_in"]
    assert {row["claim"] for row in results["extensions"]} == {"analogy.var", "substitution.var", "substitution.trap"}
    assert {"coverage", "codebook_distance"} <= results["results"][0]["controls"].keys()
    trap = next(exhibit["data"] for exhibit in results["exhibits"] if exhibit["figure"] == "trap")
    assert len(trap["inside"]) == len(trap["outside"]) == 10 and max(trap["outside"]) > 0
    assert (project.path / "probe-report/figures/trap.png").exists()

    project.cli("accept", "probe-report/results.json", "base.json").expect(0)
    run_here(project, *QUICK, f"--probe-model=var-vae:{var_file}", "--probe-baseline=base.json").expect(0)
    assert list(changes(project.results()).values()) == ["unchanged"]
    assert [info["forward_passes"] for info in project.results()["encoders"].values()] == [0]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("subfolder", "options", "lowest"),
    [
        ("", {}, -1),
        ("vqvae", {"lookup_from_codebook": True}, 0),
        ("movq", {"norm_type": "spatial", "block_out_channels": [32] * 5}, -1),
    ],
)
def test_vq_gives_diffusers_own_indices_and_reconstruction(tmp_path, images, subfolder, options, lowest):
    model = tiny.vq_model(**options)
    model.save_pretrained(tmp_path / "vq" / subfolder)
    values = np.array([image.resize((256, 256), Image.Resampling.BICUBIC) for image in images[:2]])
    with torch.no_grad():
        latents = model.encode(torch.tensor(values).permute(0, 3, 1, 2) / 255 * (1 - lowest) + lowest).latents
        indices, decoded = model.quantize(latents)[2][2], model.decode(latents).sample
    expected = 255 * ((decoded - lowest) / (1 - lowest)).clamp(0, 1).permute(0, 2, 3, 1).numpy()

    tokenizer = load(f"vq:{tmp_path / 'vq'}")
    tokens = tokenizer.tokenize(images[:2])
    assert tokens.maps[0].ravel().tolist() == indices.tolist() and len(set(indices.tolist())) > 5
    np.testing.assert_allclose(np.array(tokenizer.decode(tokens)), expected, atol=0.6)


@pytest.mark.integration
def test_vq_by_id_fills_a_column(project, hub, tmp_path):  # noqa: F811
    tiny.vq_model().save_pretrained(tmp_path / "served/vqvae")
    hub.repositories["some/pipeline"] = tmp_path / "served"
    run_here(
        project,
        "--probe-model=vq:some/pipeline",
        "-m",
        "not (study and clusters)",
        "--probe-trials=1",
        "--probe-search=0",
    ).expect(0)
    assert {result["probe"] for result in project.results()["results"]} == IMAGE_PROBES


@pytest.mark.integration
def test_vq_names_another_kind_of_model(tmp_path, images):
    with pytest.raises(ProbeError, match="holds a vit, not a diffusers VQModel"):
        load(f"vq:{tiny.save(tiny.build('vit'), tmp_path / 'm')}").tokens(images)


def test_nan_weights_do_not_hide_behind_tokens(var_file, tmp_path, images):
    torch.save(torch.load(var_file) | {"quant_conv.bias": torch.full((32,), torch.nan)}, tmp_path / "nan.pth")
    with pytest.raises(ProbeError, match="non-finite"):
        load(f"var-vae:{tmp_path / 'nan.pth'}").tokens(images)
