"""What the scan adds to a cold run, and how it grows with the gallery. Both are ratios of CPU time."""

import time

import numpy as np
import pytest

from latent_probes import evaluate
from latent_probes.data.attributes import Attributes
from latent_probes.runner.scan import ScanJob
from support import needs, numbered


@pytest.fixture
def seconds(monkeypatch):
    """The CPU time of each call that scans, or measures a photo's attributes in one of several threads."""
    spent = {"scan": [], "attributes": []}

    def timed(name, function, clock):
        def call(*arguments):
            start = clock()
            result = function(*arguments)
            spent[name].append(clock() - start)
            return result

        return call

    monkeypatch.setattr(ScanJob, "run", timed("scan", ScanJob.run, time.process_time))
    monkeypatch.setattr(Attributes, "of", timed("attributes", Attributes.of, time.thread_time))
    return spent


@pytest.mark.weights
def test_on_top_of_a_cold_run(benchmark, figure, seconds):
    photos = needs.given_folder("LATENT_PROBES_REFERENCE", "photos/grocery/") / "photos/grocery/photos.csv"
    start = time.process_time()
    results = benchmark.pedantic(
        lambda: evaluate("facebook/dinov2-small", photos=photos, probes=["photos.retrieval"], cache=False)
    )
    total, added = time.process_time() - start, sum(seconds["scan"] + seconds["attributes"])
    note = f"Scan {sum(seconds['scan']):.2f} s, attributes {sum(seconds['attributes']):.2f} s, run {total:.0f} s."
    figure("the scan, over the rest of a cold run", [added / (total - added)], most=0.1, note=note)
    assert results.scan


def test_growth_with_the_gallery(benchmark, figure, seconds):
    def scanned(count):
        rng, labels = np.random.RandomState(0), np.arange(count) % 200
        site = rng.randint(2, size=count)
        vectors = numbered.clusters(labels, 2, width=384) + np.outer(site, rng.standard_normal(384))
        rows = numbered.rows(labels, site=site, age=rng.uniform(size=count), id=range(count))
        results = evaluate(numbered.looking_up(vectors), photos=rows, probes=["photos.retrieval"], copies="exact")
        assert results.scan[0].name == "site"

    benchmark.pedantic(lambda: [scanned(count) for count in (2000, 2000, 20_000)])  # the first imports SciPy
    _, small, large = seconds["scan"]
    note = f"{large:.2f} s against {small:.2f} s."
    figure("the scan of 20,000 photos, over that of 2,000", [large / small], most=10, note=note)
