"""`benchmark.json`, as github-action-benchmark reads it."""

import json

import pytest

from latent_probes import ProbeError
from latent_probes.reports import benchmark
from latent_probes.results.schema import Comparison, Compressed, MetricValue, MissingResult
from support.cells import cell, results_of

MARGINS = [0.5, 0.5, 0.5, -0.5]


def entries(results):
    rows = json.loads(benchmark.render(results))
    assert len({row["name"] for row in rows}) == len(rows)
    return {row["name"]: row for row in rows}


def of_models(*names, **specs):
    return results_of([cell("a.b", name, MARGINS) for name in (*names, *specs)], specs=specs)


def test_an_entry_has_the_actions_keys():
    expected = {"name": "a.b", "unit": "score", "value": 0.75, "range": "0.000 to 1.000", "extra": "new, 4 trials"}
    assert entries(of_models("new")) == {"a.b": expected}


@pytest.mark.parametrize("name", ["step-100", "step-200"])
def test_names_do_not_follow_a_sole_models(name):
    results = of_models(name, f"{name}:int8", raw="pixels")
    results.encoders[f"{name}:int8"].compressed = Compressed(of=name, method="int8")
    assert entries(results).keys() == {"a.b", "int8/a.b", "raw/a.b"}


def test_several_models_are_named_even_in_jobs_of_their_own():
    assert entries(of_models("x", "y", var="var")).keys() == {"x/a.b", "y/a.b", "var (stand-in)/a.b"}
    job = of_models("x")
    job.run.encoders_left_out = ["y"]
    assert entries(job).keys() == {"x/a.b"}


def test_names_stay_distinct_and_out_of_the_actions_markdown():
    assert entries(of_models("x|", "x`")).keys() == {"x_/a.b", "x_/a.b (2)"}


def test_bigger_is_better_in_every_entry():
    results = of_models("new")
    error = MetricValue(name="error", label="error rate", value=0.125, interval=(0.1, 0.4), direction="lower")
    results.results[0].figures.append(error)
    flipped = entries(results)["1 - a.b/error"]
    assert (flipped["value"], flipped["range"], flipped["unit"]) == (0.875, "0.600 to 0.900", "1 - error rate")
    results.run.policy = {"directions": {"a.b": "lower"}}
    assert {name: row["value"] for name, row in entries(results).items()} == {"1 - a.b": 0.25, "a.b/error": 0.125}


def test_a_cell_in_error_has_no_entry():
    results = of_models("broken", "other photos", "sound")
    results.gaps = [MissingResult(probe="a.b", encoder="broken", status="error", reason="It raised.")]
    results.comparison = [
        Comparison(probe="a.b", encoder="other photos", against="x", change="incomparable", fails=True)
    ]
    assert entries(results).keys() == {"sound/a.b"}


@pytest.mark.parametrize("has_record", [True, False])
def test_a_report_replaces_its_own_file_and_never_the_users(tmp_path, has_record):
    def save(name):
        results = of_models(name)
        results.run.started = "2026-01-01 00:00:00 UTC"
        results.save(tmp_path)
        if not has_record:
            (tmp_path / ".latent-probes.json").unlink()

    file = tmp_path / "benchmark.json"
    save("old")
    save("new")
    assert json.loads(file.read_text())[0]["extra"].startswith("new")
    file.write_text(mine := '[{"name": "a.b", "unit": "score", "value": 1}]')
    with pytest.raises(ProbeError, match=r"benchmark\.json was not written by a report.*Move it"):
        save("new")
    assert file.read_text() == mine
