"""`latent-probes trend`: the order of runs, the series, the marks, and the file that it writes."""

import itertools
import json
import shutil
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from latent_probes import evaluate, read_results
from latent_probes.cli import main
from latent_probes.gate.verdict import conclude
from latent_probes.reports import trend as page
from latent_probes.results.io import write_results
from latent_probes.results.outline import read_outline, trial_digests
from latent_probes.results.schema import Comparison, MissingResult
from latent_probes.results.trend import read_trend, results_files
from support import photos
from support.cells import cell, results_of
from support.project import ROOT

SAMPLES = sorted((ROOT / "tests/formats").glob("*.json"))
PAGE = Path("out/index.html")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_of(*models, hits=3, trials=4, probe="a.b", **fields):
    margins = [0.5] * hits + [-0.5] * (trials - hits)
    return results_of([cell(probe, model, margins, **fields) for model in models or ["model"]])


def saved(*runs, commits=None):
    """Their files, whose names sort the other way than their starts."""
    files = []
    for number, results in enumerate(runs):
        results.run.started = f"2026-01-01 00:00:{number:02} UTC"
        results.run.commit = commits[number] if commits else str(number) * 40
        files.append(Path(f"runs/{len(runs) - number}.json"))
        write_results(conclude(results), files[-1])
    return files


def values(trend):
    (figure,) = trend.figures
    return {name: {at: point.value for at, point in points.items()} for name, points in figure.lines.items()}


def drawn(files):
    return BeautifulSoup(page.render(read_trend(files)), "html.parser")


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda file: file.name)
def test_an_outline_has_the_figures_and_trials_of_the_whole_file(sample):
    def figures(results):
        return [(row.probe, row.encoder, row.topic, row.figures, trial_digests(row)) for row in results.results]

    outline = read_outline(sample)
    assert figures(outline) == figures(read_results(sample))
    assert outline.baseline is None and {len(row.trials) for row in outline.results} == {1}


def test_every_release_is_drawn_without_torch(project):
    assert "torch" not in project.imported("trend", ROOT / "tests/formats", "-o", "out")
    rows = BeautifulSoup((project.path / PAGE).read_text(), "html.parser").select("#runs tbody tr")
    assert len(rows) == len(SAMPLES) and [bool(row.select(".fails")) for row in rows[:3]] == [True, True, False]


def test_runs_are_in_the_order_of_their_starts_after_any_baseline():
    files = saved(run_of(hits=1), run_of(hits=2), run_of(hits=3))
    write_results(run_of(hits=0), Path("z-baseline.json"))
    for given in itertools.permutations([*files, Path("z-baseline.json")]):
        assert values(read_trend(given)) == {"model": {0: 0, 1: 0.25, 2: 0.5, 3: 0.75}}


def test_a_folder_gives_its_results_at_any_depth_and_each_once():
    (file,) = saved(run_of())
    read_results(file).save("runs/deep/report")
    Path("runs/config.json").write_text('{"schema": 1}')
    assert results_files([Path("runs"), file.resolve()]) == [file, Path("runs/deep/report/results.json")]


@pytest.mark.parametrize(
    ("models", "commits", "expected"),
    [
        (["a", "b", "c"], "123", {"c": [0, 1, 2]}),
        (["a", "b", "a"], "123", {"a": [0, 1, 2]}),
        (["a", "b", "c"], "111", {"c": [0, 1, 2]}),
        (["a", "b", "bx"], "123", {"b": [0, 1, 2], "x": [2]}),
        (["a", "b", "ab"], "123", {"a": [0, 2], "b": [1, 2]}),
        (["ax", "bx"], "12", {"a": [0], "b": [1], "x": [0, 1]}),
        (["a", "b", "a", "b"], "1122", {"a": [0, 2], "b": [1, 3]}),
    ],
    ids=["renamed", "renamed back", "uncommitted", "joined by another", "compared", "not alone", "jobs of a matrix"],
)
def test_a_sole_model_keeps_its_line_under_a_new_name(models, commits, expected):
    files = saved(*(run_of(*names) for names in models), commits=commits)
    assert {name: list(points) for name, points in values(read_trend(files)).items()} == expected


def test_a_missing_cell_and_an_error_leave_gaps():
    broken = run_of()
    broken.gaps = [MissingResult(probe="a.b", encoder="model", status="error", reason="It raised.")]
    files = saved(run_of(), run_of(), run_of(probe="c.d"), run_of(), broken, run_of())
    trend = read_trend(files)
    assert list(trend.figures[0].lines["model"]) == [0, 1, 3, 5] and trend.runs[4].outcome == "error"
    plot = drawn(files).select_one("svg")
    assert [plot.select_one(part)["d"].count("M") for part in (".line", ".interval")] == [3, 3]


def test_a_failed_gate_is_marked_at_its_run_and_a_higher_value_is_drawn_higher():
    failing = run_of(hits=1)
    failing.comparison = [Comparison(probe="a.b", encoder="model", against="model", change="regressed", fails=True)]
    plot = drawn(saved(run_of(), failing, run_of())).select_one("svg")
    first, second, _ = plot.select("circle")
    assert plot.select_one(".failure")["d"] == f"M{second['cx']} {second['cy']}h0"
    stripe = float(plot.select_one(".failed")["d"][1:].split()[0])
    assert float(first["cx"]) < stripe < float(second["cx"]) and float(first["cy"]) < float(second["cy"])
    assert not plot.select(".changed")


@pytest.mark.parametrize(("sequential", "changes"), [(False, {"4 trials, then 8": ["a.b"]}), (True, {})])
def test_more_trials_are_a_change_unless_the_probe_stops_by_itself(sequential, changes):
    files = saved(*(run_of(trials=count, sequential=sequential) for count in (4, 8, 8)))
    assert [run.changes for run in read_trend(files).runs] == [{}, changes, {}]


def test_other_photos_are_marked_on_their_probes_alone():
    names, runs = photos.classes(Path("photos")), []
    for lost in (0, 0, 1):
        if lost:
            Path("photos", names[0][0]).unlink()
        runs.append(
            evaluate("pixels", probes=["photos.retrieval", "analogy.colour"], photos="photos", trials=2, search=0)
        )
    files = saved(*runs)
    assert [run.changes for run in read_trend(files).runs] == [{}, {}, {"other photos or labels": ["photos.retrieval"]}]
    assert [bool(plot.select(".changed")) for plot in drawn(files).select("svg")] == [True, True, True, False]


def test_the_largest_move_is_not_measured_across_a_change_of_trials():
    trend = read_trend(saved(run_of(hits=0), run_of(hits=4, trials=8), run_of(hits=2, trials=8)))
    assert "fell from 0.50 to 0.25 since 1111111" in page.opening(trend)[1]


def test_names_stay_text_and_secrets_stay_hidden():
    markup, spec = '"><b>', "py:m:f(key='a-long-secret')"
    results = run_of(markup, spec, probe=markup, question=markup, topic=markup)
    results.encoders[spec].spec, results.run.branch = spec, markup
    results.results[0].figures[0].label = markup
    soup = drawn(saved(results, commits=[markup]))
    assert not soup.select("b") and markup in soup.text and "a-long-secret" not in str(soup)


@pytest.mark.parametrize("damage", ["cut short", "empty", "another score", "no trials", "later schema"])
def test_a_damaged_file_is_named_and_nothing_is_written(damage, capsys):
    file, _ = saved(run_of(), run_of())
    data = json.loads(text := file.read_text())
    row = data["results"][0]
    damaged = {
        "cut short": text[:-200],
        "empty": "",
        "another score": json.dumps(data | {"results": [row | {"score": 0.1}]}),
        "no trials": json.dumps(data | {"results": [row | {"trials": []}]}),
        "later schema": json.dumps(data | {"schema": 99}),
    }
    file.write_text(damaged[damage])
    assert main(["trend", "runs", "-o", "out"]) == 2
    assert str(file) in capsys.readouterr().err and not PAGE.parent.exists()


def test_it_replaces_its_own_page_and_no_other_file():
    first, second = saved(run_of(), run_of())
    assert main(["trend", str(first), "-o", "out"]) == main(["trend", "runs", "-o", "out"]) == 0
    ours = PAGE.read_text()
    assert "latest of 2 runs" in ours
    for other in (ours.replace("Bias trend", "Our trend"), ours + "<p>Notes", "<p>Mine", second.read_text()):
        PAGE.write_text(other)
        assert main(["trend", "runs", "-o", "out"]) == 2 and PAGE.read_text() == other
    assert main(["trend", str(PAGE), "-o", "out"]) == main(["trend", "runs", "-o", str(first)]) == 2
    shutil.rmtree("out")
    read_results(first).save("out")
    assert main(["trend", "out", "-o", "out"]) == 2
