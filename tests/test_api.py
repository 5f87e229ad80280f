import random

import numpy as np
import pytest
import torch

from latent_probes import ProbeError, evaluate, load, read_results
from support import tiny, toys
from support.project import cells
from support.running import run_here

PROBES = ["analogy.colour", "heatmap.confined"]


def states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


def test_a_model_in_memory_gets_a_runs_results_and_is_left_as_it_was(project):
    model = tiny.build("vit").train()
    model.vit.embeddings.eval()
    run_here(project, "-m", "analogy or heatmap", f"--probe-model=model={tiny.save(model, project.path / 'm')}").expect(
        0
    )
    modes, before = [module.training for module in model.modules()], states()
    weights = {key: tensor.clone() for key, tensor in model.state_dict().items()}

    results = evaluate(model, tiny.processor(), probes=PROBES)

    assert states() == before and [module.training for module in model.modules()] == modes
    assert all(torch.equal(tensor, weights[key]) for key, tensor in model.state_dict().items())
    assert cells(results.model_dump()).keys() == cells(project.results()).keys()
    for saved in read_results(project.path / "probe-report/results.json").results:
        ours = results.get(saved.probe)
        assert (ours.score, ours.verdict, ours.controls) == (saved.score, saved.verdict, saved.controls)
        assert [t.margin for t in ours.trials] == pytest.approx([t.margin for t in saved.trials], abs=1e-3)


def test_the_frame_has_a_row_for_each_probe_even_if_it_did_not_run():
    frame = evaluate(toys.colour_and_shape(), name="toy", probes=PROBES, search=0).to_frame().set_index("probe")
    assert frame.verdict.to_dict() == {"analogy.colour": "pass", "heatmap.confined": "not-applicable"}
    assert frame.loc["analogy.colour", ["encoder", "score", "trials"]].tolist() == ["toy", 1, 16]


@pytest.mark.integration
def test_training_between_two_calls_is_seen_and_gated():
    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(4), torch.nn.Flatten(), torch.nn.Linear(48, 48, bias=False))

    def transform(image):
        return torch.tensor(np.array(image)).permute(2, 0, 1) / 127.5 - 1

    options = {"probes": ["hue.transfer"], "search": 0}
    torch.nn.init.eye_(model[2].weight)
    before = evaluate(model, transform, **options)
    assert evaluate(model, transform, baseline=before, **options).comparison[0].change == "unchanged"
    model[2].weight.data = torch.eye(16).repeat(3, 3)  # every output is now the sum of the three channels
    assert evaluate(model, transform, baseline=before, **options).comparison[0].fails


def test_a_rotation_changes_no_probe_but_shows_as_drift():
    plain, turn = toys.colour_and_shape(), np.linalg.qr(np.random.default_rng(0).standard_normal((147, 147)))[0]
    options = {"probes": ["analogy.colour"], "search": 0}
    after = evaluate(lambda images: plain(images) @ turn, baseline=evaluate(plain, **options), drift=0.9, **options)
    assert after.comparison[0].change == "unchanged"
    assert after.drift[0].fails and after.drift[0].cosine < 0.5


@pytest.mark.parametrize(
    ("model", "options", "phrase"),
    [
        ("pixels", {"trails": 3}, "Did you mean 'trials'"),
        ("pixels", {"probes": ["colour"]}, "Unknown probe 'colour'"),
        (toys.noise(), {"name": "clip"}, "reserved"),
        (lambda images: np.ones(5), {}, r"gave shape \(5,\) for 4 images"),
        (lambda images: np.zeros((len(images), 3)), {}, "zero vector"),
        (42, {}, "Return a callable"),
    ],
)
def test_mistakes_are_named(model, options, phrase):
    with pytest.raises(ProbeError, match=phrase):
        evaluate(model, **options)


def test_load_gives_unit_vectors_patches_and_tokens(images):
    for spec in ("pixels", "var"):
        vectors = load(spec).embed(images)
        assert vectors.dtype == np.float32 and np.linalg.norm(vectors, axis=1) == pytest.approx(1)
        assert load(spec).patches(images).shape == (5, 16, 16, 588)
    assert [scale.shape for scale in load("var").tokens(images)] == [(5, side, side) for side in (1, 2, 4, 8, 16)]
    with pytest.raises(ProbeError, match="list of Pillow images"):
        load("pixels").embed(images[0])
