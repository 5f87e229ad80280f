"""The gate on damaged and undamaged copies of trained models, with no tuning flag. -s prints each comparison.

Each copy embeds about 6,000 images. LATENT_PROBES_GATE_TRIALS=16 takes an eighth of that.
"""

import os
from collections import Counter
from functools import cache, partial

import pytest
import torch
import transformers as tf

from latent_probes import evaluate
from latent_probes.reports import terminal
from support.project import Project, changes

pytestmark = [pytest.mark.weights, pytest.mark.slow]

MODEL, RESNET = "facebook/dinov2-small", "microsoft/resnet-50"
TRIALS = [f"--probe-trials={trials}"] if (trials := os.environ.get("LATENT_PROBES_GATE_TRIALS")) else []


def colour_blind(model):
    filters = model.embeddings.patch_embeddings.projection.weight
    filters.copy_(filters.mean(dim=1, keepdim=True).expand_as(filters))


def wiped_positions(model):
    model.embeddings.position_embeddings.zero_()


def new_last_block(model):
    torch.manual_seed(0)
    model.encoder.layer[-1] = tf.Dinov2Model(model.config).encoder.layer[-1]


def nan_weight(model):
    model.layernorm.weight[0] = torch.nan


def collapsed(model):
    model.layernorm.weight.zero_()


def nearly_collapsed(model):
    model.layernorm.weight *= 1e-4


def shrunk(model):
    """Above the floor of collapse, but with a small part of the old spread."""
    model.layernorm.weight *= 1e-2


def saved_again(model):
    pass


def rounded_to_float16(model):
    model.half()


def rounded_to_bfloat16(model):
    model.bfloat16()


def with_noise(seed, model):
    generator = torch.Generator().manual_seed(seed)
    for weights in model.parameters():
        weights += 1e-4 * torch.randn(weights.shape, generator=generator)


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    @cache
    def of(name):
        project = Project(tmp_path_factory.mktemp("baseline")).online()
        project.run(f"--probe-model={name}", "--probe-save-baseline=base.json", *TRIALS).expect(0)
        return project.path / "base.json"

    return of


def gate(project, baseline, change, name=MODEL):
    model = tf.AutoModel.from_pretrained(name)
    with torch.no_grad():
        change(model)
    model.save_pretrained(project.path / "copy")
    tf.AutoImageProcessor.from_pretrained(name, backend="pil").save_pretrained(project.path / "copy")
    outcome = project.run("--probe-model=./copy", f"--probe-baseline={baseline(name)}")
    results = project.results()
    print(f"\n{name} {change}: {dict(Counter(changes(results).values()))}", results["drift"])
    for row in results["comparison"]:
        print("  ", row["probe"], row["change"], row["margin"] or row["reason"])
    return outcome


@pytest.mark.parametrize("damage", [colour_blind, wiped_positions, new_last_block])
def test_damage_is_caught(project, baseline, damage):
    gate(project, baseline, damage).expect(1)
    assert {"regressed", "shifted"} & set(changes(project.results()).values())


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (nan_weight, "non-finite output"),
        (collapsed, "has collapsed"),
        (nearly_collapsed, "has collapsed"),
        (shrunk, "nearly collapsed"),
    ],
)
def test_broken_output_is_caught(project, baseline, damage, phrase):
    gate(project, baseline, damage).expect(1, phrase)


@pytest.mark.parametrize("name", [MODEL, RESNET])
@pytest.mark.parametrize(
    "change", [saved_again, rounded_to_float16, rounded_to_bfloat16, *(partial(with_noise, seed) for seed in range(3))]
)
def test_a_harmless_copy_passes(project, baseline, change, name):
    gate(project, baseline, change, name).expect(0)
    assert len(changes(project.results())) == 12


def test_a_rotated_text_head_fails_the_text_probes_alone(project):
    name = "google/siglip-base-patch16-224"
    chosen = ["-m", "(text or analogy or spatial) and not study", "--probe-search=0"]
    project.online().run(f"--probe-model={name}", *chosen, "--probe-trials=12").expect(0)
    project.cli("accept", "probe-report/results.json", "base.json").expect(0)
    model = tf.AutoModel.from_pretrained(name)
    head = model.text_model.head
    turn = torch.linalg.qr(torch.randn(head.weight.shape, generator=torch.Generator().manual_seed(0)))[0]
    head.weight.data, head.bias.data = turn @ head.weight.data, turn @ head.bias.data
    torch.save(model.state_dict(), project.path / "turned.pt")
    project.run(f"--probe-model={name}+turned.pt", *chosen, "--probe-baseline=base.json").expect(1)
    found = {row["probe"]: row for row in project.results()["comparison"]}
    print({probe: (row["change"], row["scores"]) for probe, row in found.items()})
    assert found["analogy.colour"]["change"] == found["spatial.invariance"]["change"] == "unchanged"
    assert found["text.colour"]["change"] == found["text.count"]["change"] == "regressed"


def test_siglip_ranks_above_dinov2_and_vit_on_colour_and_hue(project):
    models = [f"--probe-model={name}" for name in ("siglip", "dinov2", "vit")]
    project.online().run(*models, "-m", "(analogy or hue) and not study", "--probe-search=0").expect(0, "siglip leads")
    leads = {(row["probe"], row["better"], row["worse"]) for row in project.results()["ranking"]}
    assert leads >= {(p, "siglip", other) for p in ("analogy.colour", "hue.transfer") for other in ("dinov2", "vit")}


def swapped_channels(model):
    filters = model.embeddings.patch_embeddings.projection.weight
    filters.copy_(filters.flip(1))


def test_on_real_photos_swapped_channels_fail_and_float16_passes(reference, tmp_path):
    models = {"original": MODEL}
    for change in (swapped_channels, rounded_to_float16):
        with torch.no_grad():
            change(model := tf.AutoModel.from_pretrained(MODEL))
        model.save_pretrained(folder := tmp_path / change.__name__)
        tf.AutoImageProcessor.from_pretrained(MODEL, backend="pil").save_pretrained(folder)
        models[change.__name__] = folder
    photos = reference / "photos/grocery/photos.csv"
    results = evaluate(models, photos=photos, by="aisle", probes=["photos.retrieval"], against="original")
    print(*terminal.render(results, 120), sep="\n")
    assert {c.encoder: (c.change, c.fails) for c in results.comparison} == {
        "swapped_channels": ("regressed", True),
        "rounded_to_float16": ("unchanged", False),
    }
    assert list(results.metrics("original").values())[:2] == pytest.approx([0.602, 0.557], abs=0.004)
