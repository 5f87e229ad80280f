"""A server or an export has not regressed by lacking patches or text. Any other model that lacks them has."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from latent_probes import ProbeError, evaluate, read_results
from latent_probes.errors import NotApplicableError
from latent_probes.gate.judge import judge
from latent_probes.gate.policy import Policy
from latent_probes.measures import Figure, Invariance
from latent_probes.probe import built_in_probes
from support import searchers, toys
from support.patch_toys import Colours
from support.project import changes, toy
from support.serving import Server


class WithText(Invariance):
    """Like `texture.cue_conflict`, it has a further figure for a model with a text tower."""

    def score(self, encoder, trial, images):
        scored = super().score(encoder, trial, images)
        with suppress(NotApplicableError):
            scored.figures.append(Figure("named", "naming", encoder.embed_text(["a shape"])[:, 0] > 0))
        return scored


OWN = replace(built_in_probes()["spatial.invariance"], id="shape.own", measure=WithText(), twin=None)
PATCH_PROBES, TEXT_PROBES = ["heatmap.confined", "patches.match"], ["photos.zero_shot"]
ASKED = {"photos": searchers.rows(4), "trials": 8, "photo_trials": 8, "search": 0, "cache": False}
ASKED["probes"] = ["photos.retrieval", OWN, *PATCH_PROBES, *TEXT_PROBES]
vectors = toys.thumbnails()


class Checkpoint:
    embed = staticmethod(vectors)
    patches = staticmethod(toys.local_patches().patches)

    def embed_text(self, texts):
        width = len(vectors([searchers.rows(1)[0]["image"]])[0])
        return [np.random.default_rng(list(text.encode())).normal(size=width) for text in texts]


@pytest.fixture(scope="module")
def server():
    with Server(vectors) as running:
        yield running


@pytest.fixture(scope="module")
def baseline():
    return evaluate(Checkpoint(), **ASKED)


@pytest.fixture(scope="module")
def served(server, baseline):
    return evaluate(server.spec, name="new", baseline=baseline, **ASKED)


def failing(results):
    return sorted(comparison.probe for comparison in results.comparison if comparison.fails)


def test_a_server_passes_and_what_was_not_gated_is_named(served):
    assert served.passed and [c.probe for c in served.comparison] == ["photos.retrieval", OWN.id]
    (note,) = [note for note in served.gate.notes if "is a server" in note]
    assert all(name in note for name in [*PATCH_PROBES, *TEXT_PROBES, "the naming of shape.own"])


def test_a_python_model_that_lost_them_fails_until_it_is_excused(baseline):
    asked = ASKED | {"probes": ["photos.retrieval", *PATCH_PROBES, *TEXT_PROBES], "baseline": baseline}
    results = evaluate(vectors, **asked)
    assert failing(results) == sorted(PATCH_PROBES + TEXT_PROBES)
    assert "--probe-direction PROBE=ignored" in results.gate.reasons[0]
    assert judge(results, baseline, Policy(directions=dict.fromkeys(failing(results), "ignored"))).passed
    with pytest.raises(ProbeError, match="gates the figure named"):
        evaluate(vectors, **asked | {"probes": [OWN]})


@pytest.mark.parametrize("old_is_export", [False, True])
def test_an_export_is_held_to_what_an_earlier_export_gave(served, baseline, old_is_export):
    new, old = served.model_copy(deep=True), baseline.model_copy(deep=True)
    new.encoders["new"].device, new.encoders["new"].export = "cpu", True
    old.encoders["model"].export = old_is_export
    assert set(failing(judge(new, old, Policy()))) == (
        {OWN.id, *PATCH_PROBES, *TEXT_PROBES} if old_is_export else set()
    )


@pytest.mark.integration
def test_an_export_of_the_class_token_alone_passes(tmp_path):
    pytest.importorskip("onnx")
    import torch

    from support import exporting, tiny

    checkpoint = tiny.save(model := tiny.build("vit"), tmp_path / "old")
    module = exporting.Giving(model.base_model, lambda output: output.last_hidden_state[:, 0])
    file = exporting.to_onnx(module, (torch.zeros(1, 3, 64, 64),), tmp_path / "m.onnx")
    asked = ASKED | {"probes": ["photos.retrieval", *PATCH_PROBES]}
    results = evaluate({"old": checkpoint, "new": f"{checkpoint}+{file}"}, against="old", **asked)
    assert results.passed and [gap.probe for gap in results.gaps if gap.excused] == PATCH_PROBES


def test_a_required_probe_still_fails(served, baseline):
    assert failing(judge(served, baseline, Policy(required={"patches.match": None}))) == ["patches.match"]


def test_a_probe_that_lacks_its_data_still_fails(server, baseline):
    blank = [row | {"image": row["image"].resize((8, 8))} for row in ASKED["photos"]]
    asked = ASKED | {"photos": blank, "probes": [OWN, "patches.match"]}
    assert failing(evaluate(server.spec, baseline=baseline, **asked)) == ["patches.match"]


def test_a_server_that_can_answer_no_probe_is_not_passed(server, baseline):
    with pytest.raises(ProbeError, match="lacks the patches or text"):
        evaluate(server.spec, baseline=baseline, **ASKED | {"probes": PATCH_PROBES})


def test_nor_is_it_beside_a_model_that_is_compared(server, baseline):
    models = {"served": server.spec, "next": Checkpoint()}
    results = evaluate(models, baseline=baseline, **ASKED | {"probes": PATCH_PROBES})
    (reason,) = results.gate.reasons
    assert not results.passed and reason.startswith("served lacks the patches")


@pytest.mark.integration
@pytest.mark.parametrize("selection", [[], ["-m", "not heatmap and not text"]], ids=["everything", "as in 0.3"])
def test_the_command_gates_a_server_against_its_checkpoint(project, selection):
    table = searchers.saved(project.path / "data", searchers.rows(4))
    with Server(Colours().embed) as server:
        models = [toy("Colours", "old", "patch_toys"), f"--probe-model=new={server.spec}", "--probe-against=old"]
        done = project.run(*selection, *models, f"--probe-photos={table}", "--probe-trials=8", "--probe-search=0")
    done.expect(0, "The gate passes", "new is a server")
    assert set(changes(project.results()).values()) == {"unchanged"}
    assert "patches.match" in read_results(project.path / "probe-report/results.json").gate.notes[0]
