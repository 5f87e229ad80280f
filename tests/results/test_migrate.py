"""Files of earlier releases gain the keys that this one writes."""

import copy
import json

import pytest

from latent_probes import ProbeError
from latent_probes.results.io import read_file, to_json
from latent_probes.results.migrate import migrate
from support.project import ROOT

FORMATS = ROOT / "tests/formats"


def stored(name):
    return json.loads((FORMATS / name).read_text())


@pytest.mark.parametrize("name", sorted(file.name for file in FORMATS.glob("*.json")))
def test_the_input_is_not_changed_and_a_current_file_passes_through(name):
    data = stored(name)
    assert migrate(data) != data == stored(name)
    current = json.loads(to_json(read_file(FORMATS / name)))
    assert migrate(copy.deepcopy(current)) == current


@pytest.mark.parametrize("rewritten_by_0_3", [False, True])
def test_the_first_releases_drawn_probes_are_built_in(rewritten_by_0_3):
    data = stored("1-baseline.json")
    if rewritten_by_0_3:
        data["results"] = [row | {"built_in": False, "drawn": False} for row in data["results"]]
    assert [(row["probe"], row["built_in"], row["drawn"], row["topic"]) for row in migrate(data)["results"]] == [
        ("analogy.colour", True, True, "Colour and light"),
        ("photos.by_class", False, False, "Your photos"),
    ]


def test_a_users_probe_with_the_id_of_a_later_built_in_one_stays_theirs():
    data = stored("1-baseline.json")
    data["results"][0]["probe"] = "rotation.invariance"
    data["gaps"] = [{"probe": probe} for probe in ("rotation.invariance", "text.count", "mine.lost")]
    migrated = migrate(data)
    assert (migrated["results"][0]["built_in"], migrated["results"][0]["topic"]) == (False, "Your probes")
    assert [gap["topic"] for gap in migrated["gaps"]] == ["Your probes", "Words and captions", "Your probes"]


def test_a_search_and_a_comparison_of_release_0_2_gain_their_figures():
    results = read_file(FORMATS / "1-0.2.0-results.json")
    search = results.get("photos.retrieval")
    assert [(figure.name, figure.value) for figure in search.figures] == [
        ("recall", search.score),
        ("map", search.metrics["mean_average_precision"]),
        ("recall_at_5", search.metrics["recall_at_5"]),
    ]
    assert [c.figures[0].interval for c in results.comparison] == [c.score.interval for c in results.comparison]


@pytest.mark.parametrize(
    ("run", "merged", "left_out"),
    [
        ({"has_baseline": True, "encoders_left_out": ["b"]}, False, ["b"]),
        ({"encoders_left_out": None}, False, None),
        ({"encoders_left_out": []}, True, []),
        ({"has_baseline": True, "encoders_left_out": [], "jobs": [{}, {}]}, True, []),
        ({"has_baseline": True, "encoders_left_out": [], "encoders_missing": ["b"]}, True, ["b"]),
    ],
)
def test_an_earlier_releases_merge_is_known_for_one(run, merged, left_out):
    migrated = migrate({"run": run})["run"]
    assert (migrated["merged"], migrated["encoders_left_out"]) == (merged, left_out)


def test_an_embedded_baseline_is_migrated():
    baseline = read_file(FORMATS / "1-0.3.0-results.json").baseline
    assert {result.topic for result in baseline.results} == {"Your photos", "Shape and position"}


@pytest.mark.parametrize("row", [{"probe": "p"}, {"probe": 1, "score": 1, "interval": 1}, {"gallery": 1}, None])
def test_a_damaged_old_file_is_refused(row, tmp_path):
    (tmp_path / "base.json").write_text(json.dumps(stored("1-baseline.json") | {"results": [row]}))
    with pytest.raises(ProbeError, match="is damaged"):
        read_file(tmp_path / "base.json")
