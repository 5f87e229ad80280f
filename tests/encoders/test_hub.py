"""Downloads from a hub that stalls, fails, is slow or changes, and from mirrors that serve only part of its API."""

import json
import shutil
import threading
from contextlib import ExitStack

import numpy as np
import pytest
from filelock import FileLock
from huggingface_hub import constants

from latent_probes import ProbeError, load
from support import tiny
from support.hub import hub  # noqa: F401
from support.project import QUICK, cells
from support.running import run_here

ONE = (*QUICK, "--probe-trials=4", "--probe-model=some/model")
BOTH = (*ONE, "--probe-model=some/other")
LINE_UP_VIT = "google/vit-base-patch16-224"


@pytest.fixture(scope="module")
def vits(tmp_path_factory):
    """The folders of two models that differ in their weights."""
    return [tiny.save(tiny.build("vit", seed), tmp_path_factory.mktemp("vit")) for seed in (0, 1)]


@pytest.fixture
def served(hub, vits, tmp_path):  # noqa: F811
    hub.repositories["some/model"] = shutil.copytree(vits[0], tmp_path / "served")
    return hub


@pytest.mark.integration
@pytest.mark.parametrize(("mode", "why"), [("stall", "stalled"), (500, "kept failing"), (403, "HTTP 403")])
def test_it_gives_up_and_a_downloaded_model_still_runs(served, project, monkeypatch, mode, why):
    run_here(project, *ONE).expect(0)
    before = cells(project.results())
    served.mode = mode
    served.requests.clear()
    if mode == "stall":
        monkeypatch.setenv("LATENT_PROBES_HUB_TIMEOUT", "0.3")
    run_here(project, *BOTH).expect(1, "some/other could not be downloaded", why, "the earlier download was used")
    assert cells(project.results()) == before
    assert mode != "stall" or len(served.requests) == 1


def is_the_model(spec, folder):
    """The fingerprint digests the content of every file that the model is loaded from."""
    return load(spec).fingerprint == load(folder).fingerprint


def test_a_downloaded_model_gives_the_librarys_vectors(served, images):
    expected = tiny.own_vectors("vit", tiny.build("vit"), images)
    np.testing.assert_allclose(load("some/model").embed(images), expected, atol=1e-5)


def test_a_download_that_stalls_midway_ends(served, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.05)
    served.mode = "stall-in-download"
    with pytest.raises(ProbeError, match="some/model could not be downloaded"):
        load("some/model")


@pytest.mark.parametrize("mode", tiny.quick_only(["slow", "limited"], "limited"))
def test_a_slow_link_and_a_rate_limit_are_waited_for(served, mode, monkeypatch, vits):
    served.mode = mode
    monkeypatch.setenv("LATENT_PROBES_HUB_TIMEOUT", "0.5")  # less than the slow download takes
    assert is_the_model("some/model", vits[0])
    assert bool(served.waits) == (mode == "limited")


@pytest.mark.integration
def test_another_workers_lock_is_waited_for(served, tmp_path, monkeypatch, vits):
    load("some/model")
    monkeypatch.setenv("LATENT_PROBES_HUB_TIMEOUT", "0.5")
    blobs = list((tmp_path / "hub/models--some--model/blobs").iterdir())
    shutil.rmtree(tmp_path / "hub/models--some--model")
    with ExitStack() as locks:
        for blob in blobs:
            file = tmp_path / f"hub/.locks/models--some--model/{blob.name}.lock"
            locks.enter_context(FileLock(file, thread_local=False))
        (timer := threading.Timer(0.8, locks.close)).start()
        load("some/model")
        assert timer.finished.wait(0.5)
    assert is_the_model("some/model", vits[0])


def test_a_gated_model_says_to_accept_its_licence(served):
    served.mode = "gated"
    with pytest.raises(ProbeError, match="Accept its licence"):
        load("some/model")


def test_a_new_revision_is_noticed(served, vits):
    assert is_the_model("some/model", vits[0])
    served.repositories["some/model"] = vits[1]
    assert is_the_model("some/model", vits[1])


def test_a_revision_can_be_named_and_a_commit_is_asked_for_once(served, tmp_path, vits):
    served.repositories["some/model@refs/pr/1"] = vits[1]
    assert is_the_model("some/model@refs/pr/1", vits[1]) and is_the_model("some/model", vits[0])
    commit = (tmp_path / "hub/models--some--model/refs/refs/pr/1").read_text()
    served.requests.clear()
    assert is_the_model(f"some/model@{commit}", vits[1]) and not served.requests


@pytest.mark.parametrize("lost", ["preprocessor_config.json", "model.safetensors", "config.json"])
def test_a_snapshot_of_the_line_up_that_lacks_a_file_is_completed(served, lost, tmp_path, vits):
    served.repositories[LINE_UP_VIT] = served.repositories["some/model"]
    load(LINE_UP_VIT)
    next((tmp_path / "hub").glob(f"*/snapshots/*/{lost}")).unlink()
    assert is_the_model(LINE_UP_VIT, vits[0])
    served.requests.clear()
    assert is_the_model(LINE_UP_VIT, vits[0]) and not served.requests


@pytest.mark.parametrize("lost", ["preprocessor_config.json", "model.safetensors"])
def test_a_partial_snapshot_of_a_commit_that_the_hub_has_lost_is_replaced(served, lost, tmp_path, vits):
    served.repositories[LINE_UP_VIT] = served.repositories["some/model"]
    load(LINE_UP_VIT)
    next((tmp_path / "hub").glob(f"*/snapshots/*/{lost}")).unlink()
    served.repositories[LINE_UP_VIT] = vits[1]
    assert is_the_model(LINE_UP_VIT, vits[1])
    served.requests.clear()
    assert is_the_model(LINE_UP_VIT, vits[1]) and not served.requests


def test_only_what_is_needed_is_downloaded(served, tmp_path, images):
    folder = served.repositories["some/model"] = tiny.save(tiny.build("clip"), tmp_path / "c", max_shard_size="50KB")
    tiny.tokenizer(folder)
    (folder / "open_clip_model.safetensors").write_text("another library's")
    (encoder := load("some/model")).embed(images)
    assert not any("open_clip_model" in path or "vocab" in path for path in served.requests)
    assert encoder.embed_text(["a star"]).shape == (1, 24)


@pytest.fixture(scope="module")
def sharded_clip(tmp_path_factory):
    tiny.tokenizer(folder := tiny.save(tiny.build("clip"), tmp_path_factory.mktemp("clip"), max_shard_size="150KB"))
    cache = tmp_path_factory.mktemp("cache")
    return folder, cache, load(folder, cache=cache)


@pytest.mark.parametrize(
    "mirror",
    [
        {"listing": {"sha": "a" * 40}},
        {"listing": 404, "absent": 404},
        {"listing": 500},
        {"listing": {"siblings": [{"rfilename": "config.json"}]}},
        {"listing": {"siblings": [{"rfilename": name} for name in ("adapter_config.json", "gone.py")]}},
        {"absent": 500},
        {"serves_commits": False},
        {"serves_commits": False, "commits": "of each file"},
        {"serves_commits": False, "commits": "always new"},
    ],
    ids=str,
)
def test_a_mirror_need_only_serve_the_files(hub, mirror, sharded_clip, images):  # noqa: F811
    hub.repositories["some/model"], cache, local = sharded_clip
    vars(hub).update(mirror)
    # Files of several commits are linked into one folder, so that model is really run, without the shared cache.
    cold = load("some/model", cache=False if "commits" in mirror else cache)
    assert cold.fingerprint == local.fingerprint == load("some/model").fingerprint
    assert local._texts.tower.key == cold._texts.tower.key
    assert np.allclose(local.embed(images), cold.embed(images), atol=1e-5)
    assert np.allclose(local.embed_text(["a star"]), cold.embed_text(["a star"]), atol=1e-5)


@pytest.mark.parametrize("serves_commits", [True, False])
def test_a_push_during_the_download_never_mixes_two_commits(served, serves_commits, tmp_path):
    older, newer = served.repositories["some/model"], tiny.save(tiny.build("vit", 1), tmp_path / "newer")
    tiny.processor(32).save_pretrained(newer)
    served.serves_commits = serves_commits
    served.repositories["some/model@older"] = older
    served.pushes["preprocessor_config.json"] = {"some/model": newer}
    assert load("some/model").fingerprint == load(older if serves_commits else newer).fingerprint


def test_the_line_ups_tokenizer_is_of_the_commit_that_was_downloaded(served, tmp_path):
    name = "openai/clip-vit-base-patch32"
    older, newer = (tiny.save(tiny.build("clip", seed), tmp_path / str(seed)) for seed in (0, 1))
    tiny.tokenizer(older)
    served.repositories[name] = served.repositories[f"{name}@older"] = older
    load("clip")
    served.repositories[name] = newer
    for _ in ("cold", "warm"):
        served.requests.clear()
        assert np.allclose(load("clip").embed_text(["a star"]), load(older).embed_text(["a star"]), atol=1e-5)
    assert not served.requests


@pytest.mark.parametrize(("file", "status"), [("model.safetensors", 403), ("processor_config.json", 500)])
def test_a_file_that_fails_is_not_taken_for_one_that_is_absent(served, file, status):
    (served.repositories["some/model"] / "processor_config.json").write_text("{}")
    served.faults[file] = status
    with pytest.raises(ProbeError, match=f"could not be downloaded: .*HTTP {status}"):
        load("some/model")


def test_a_models_own_code_is_found_without_a_listing(served):
    folder, served.listing = served.repositories["some/model"], 404
    (folder / "own.py").write_text("from .parts import Model\n")
    (folder / "parts.py").write_text("import transformers\nclass Model(transformers.ViTModel):\n    pass\n")
    config = json.loads((folder / "config.json").read_text()) | {"auto_map": {"AutoModel": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(config))
    assert load("some/model", trust_remote_code=True).fingerprint == load(folder, trust_remote_code=True).fingerprint


def test_a_hub_that_fails_after_its_first_answer_leaves_the_earlier_download(served):
    fingerprint = load("some/model").fingerprint
    served.absent = served.listing = 500
    encoder = load("some/model")
    assert encoder.fingerprint == fingerprint and "the earlier download was used" in encoder.describe().notes[-1]
