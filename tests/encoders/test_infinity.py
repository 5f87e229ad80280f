"""SigLIP behind a real Infinity server, gated against SigLIP. `tox -e infinity` runs it."""

import os
import socket
import subprocess

import pytest
import urllib3

from latent_probes import evaluate
from latent_probes.reports import terminal
from support import needs
from support.photo_toys import album

pytestmark = [pytest.mark.weights, pytest.mark.slow, pytest.mark.infinity]

MODEL, TOKEN = "google/siglip-base-patch16-224", "only-for-this-test"


@pytest.fixture
def server(tmp_path):
    program = needs.program("infinity_emb")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--host=127.0.0.1", f"--port={port}", f"--model-id={MODEL}", f"--api-key={TOKEN}", "--device=cpu"]
    flags += ["--engine=torch", "--dtype=float32", "--no-bettertransformer", "--no-model-warmup"]
    quiet = {"DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    with subprocess.Popen([program, "v2", *flags], env=os.environ | quiet, cwd=tmp_path) as process:
        try:
            starting = urllib3.Retry(300, backoff_factor=1, backoff_max=2)
            urllib3.request("GET", f"http://127.0.0.1:{port}/health", retries=starting)
            yield f"http://127.0.0.1:{port}/embeddings#{MODEL}"
        finally:
            process.kill()


def test_siglip_behind_infinity_passes_siglips_gate(server, tmp_path, monkeypatch):
    monkeypatch.setenv("LATENT_PROBES_SERVER_TOKEN", TOKEN)
    monkeypatch.setenv("LATENT_PROBES_SERVER_TIMEOUT", "600")
    photos = album(tmp_path / "photos", 36)  # more than one request holds
    results = evaluate({"old": MODEL, "new": server}, against="old", photos=photos, probes=["photos.retrieval"])
    print(*terminal.render(results, 120), results.parity, sep="\n")
    (row,) = results.parity
    assert results.passed and (row.images, row.cause) == (36, None) and row.lowest_cosine > 0.9999
