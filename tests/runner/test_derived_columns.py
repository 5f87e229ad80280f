"""`--probe-layers`."""

import pytest
import torch

from latent_probes import ProbeError, evaluate
from support import tiny
from support.project import changes
from support.running import run_here

OPTIONS = {"probes": ["analogy.colour", "heatmap.confined", "hue.transfer"], "trials": 4, "search": 0}


def passes(results):
    return sum(info.forward_passes for info in results.encoders.values())


def test_all_blocks_take_the_forward_passes_of_one_readout_and_leave_it_as_it_is():
    model = tiny.build("vit")
    one, every = (evaluate(model, tiny.processor(), layers=layers, **OPTIONS) for layers in (None, "all"))
    assert list(every.encoders) == ["model", *(f"model:block{i + 1}" for i in range(model.config.num_hidden_layers))]
    assert passes(every) == passes(one) and len(every.results) == 3 * len(every.encoders)
    assert every.sweeps == every.ranking == every.comparison == [] and every.passed
    assert [r.margin for r in every.results[:3]] == pytest.approx([r.margin for r in one.results], abs=1e-3)

    assert len(evaluate(model, tiny.processor(), layers=[1], baseline=one, **OPTIONS).comparison) == 3
    assert "model:block1" in evaluate(model, tiny.processor(), baseline=every, **OPTIONS).gate.notes[0]


@pytest.mark.parametrize(("layers", "phrase"), [("99", "has no block 99"), ("0", "from 1"), ("last", "takes all")])
def test_a_block_that_is_not_there_is_named(layers, phrase):
    with pytest.raises(ProbeError, match=phrase):
        evaluate(tiny.build("vit"), tiny.processor(), layers=layers, **OPTIONS)


def test_so_is_a_model_without_blocks():
    with pytest.raises(ProbeError, match="does not apply to pixels"):
        evaluate("pixels", layers="all", **OPTIONS)


@pytest.mark.integration
def test_blocks_are_plotted_and_gated_under_any_name(project):
    tiny.save(model := tiny.build("vit"), project.path / "old")
    with torch.no_grad():
        filters = model.vit.embeddings.patch_embeddings.projection.weight
        filters.copy_(filters.mean(dim=1, keepdim=True).expand_as(filters))
    tiny.save(model, project.path / "new")
    chosen = ["-m", "hue", "--probe-layers=1,2", "--probe-trials=12", "--probe-cache=.cache"]
    run_here(project, *chosen, "--probe-model=./old").expect(0, "old:block2")
    assert (project.path / "probe-report/figures/depth.png").exists()
    project.cli("accept", "probe-report/results.json", "base.json").expect(0)
    run_here(project, *chosen, "--probe-model=./new", "--probe-report=off")  # so that the worker needs no torch
    project.run(*chosen, "--probe-model=./new", "--probe-baseline=base.json", "-n", "1").expect(1)
    assert changes(project.results())["hue.transfer", "new:block2"] == "regressed"
    assert [row["against"] for row in project.results()["comparison"]] == ["old", "old:block1", "old:block2"]
