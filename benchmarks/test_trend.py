"""`latent-probes trend` on the results of 500 commits, beside only parsing the same files as JSON."""

import json
import time

import numpy as np

from latent_probes import evaluate
from latent_probes.cli import main
from latent_probes.results.io import to_json
from support import numbered

COMMITS = 500


def test_500_commits(tmp_path, figure, benchmark):
    """A gated search of 1,000 photos, whose results are over a megabyte. The times are the processor's."""
    labels = np.arange(1000) % 50
    model = numbered.looking_up(numbered.clusters(labels, 1.5))
    options = {"probes": ["photos.retrieval"], "photos": numbered.rows(labels), "cache": False}
    results = evaluate(model, baseline=evaluate(model, **options), **options)
    results.run.commit = "THE-COMMIT"
    text = to_json(results)
    files = [tmp_path / f"{number}.json" for number in range(COMMITS)]
    for number, file in enumerate(files):
        file.write_text(text.replace("THE-COMMIT", f"{number:07}"))

    start = time.process_time()
    for file in files:
        json.loads(file.read_bytes())
    parsing = time.process_time() - start
    status = benchmark.pedantic(main, [["trend", str(tmp_path), "-o", str(tmp_path / "trend")]], rounds=1)
    ours = time.process_time() - start - parsing

    note = f"{ours:.1f} s against {parsing:.1f} s, for {COMMITS} files of {len(text) / 1e6:.1f} MB."
    figure("A trend, times the time of json.loads", [ours / parsing], most=1, note=note)
    assert status == 0 and f"latest of {COMMITS} runs, 0000499" in (tmp_path / "trend/index.html").read_text()
    for file in files:
        file.unlink()
