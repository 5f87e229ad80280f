"""What the baseline and the settings demand must be met, however the tests came to run or not."""

import json
import shutil
from xml.etree import ElementTree

import pytest

from latent_probes import ProbeError, evaluate, read_results
from support import photos
from support.project import QUICK, ROOT, Project, changes, toy

OWN = """import pytest
from latent_probes.probes.test_analogy import colour_grid
from latent_probes.probes.test_hue import hue_grid
{before}
@pytest.mark.probe("{word}.colour")
def test_{word}(encoder, probe):
    {body}
"""
INI = "[pytest]\nprobe_model = model=py:support.toys:colour_and_shape\nprobe_search = 0\n"


def own(project, word, before="", body="probe.transfer(encoder, colour_grid)"):
    return project.write(f"mine/test_{word}.py", OWN.format(word=word, before=before, body=body))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Two probes of the user's own, and a baseline of them in the ini file."""
    project = Project(tmp_path_factory.mktemp("recorded"))
    own(project, "ash"), own(project, "elm"), project.write("pytest.ini", INI)
    project.pytest("--probe-trials=12").expect(0)
    project.cli("accept", "probe-report/results.json", "base.json").expect(0)
    project.write("pytest.ini", INI + "probe_baseline = base.json\n")
    project.write("test_other.py", "def test_other(): pass\n")
    return project.path


@pytest.fixture
def gated(recorded, tmp_path):
    return Project(shutil.copytree(recorded, tmp_path / "gated", ignore=shutil.ignore_patterns("__pycache__")))


@pytest.mark.parametrize(
    "selection",
    [
        [],
        ["mine"],
        ["-m", "elm"],
        ["-k", "test_elm"],
        pytest.param(["-n", "1"], marks=pytest.mark.integration),
        ["--lf"],
    ],
    ids=str,
)
def test_a_lost_probe_fails_under_a_selection_that_includes_it(gated, selection):
    (gated.path / "mine/test_elm.py").unlink()
    if selection == ["--lf"]:
        gated.pytest().expect(1)
    gated.pytest(*selection).expect(1, "elm.colour of model has no result", "The gate fails")


def test_so_does_a_skipped_module_and_the_loss_of_every_probe(gated):
    own(gated, "elm", before="pytest.importorskip('not_installed')")
    gated.pytest("mine/test_elm.py").expect(1, "elm.colour of model has no result")
    shutil.rmtree(gated.path / "mine")
    gated.pytest("--probe-direction=ignored").expect(1, "ash.colour, elm.colour of model has no result")
    gated.pytest("test_other.py").expect(0, "1 passed")


@pytest.mark.parametrize(
    "selection",
    [["mine/test_ash.py"], ["--ignore=mine/test_elm.py"], ["--ignore-glob=*elm.py"], ["-m", "ash"]],
    ids=str,
)
def test_what_is_left_out_on_purpose_passes_and_is_named(gated, selection):
    gated.pytest(*selection).expect(0, "Left out on purpose, and not gated: elm.colour", "The gate passes")
    gated.cli("compare", "base.json", "probe-report/results.json").expect(0, "Left out on purpose")


def test_a_baseline_that_names_no_tests_still_tells_lost_from_left_out(gated):
    data = json.loads((gated.path / "base.json").read_text())
    gated.write("base.json", json.dumps(data | {"results": [row | {"test": None} for row in data["results"]]}))
    gated.pytest("mine/test_ash.py").expect(0, "Left out on purpose")
    (gated.path / "mine/test_elm.py").unlink()
    gated.pytest("mine").expect(1, "elm.colour")


@pytest.mark.parametrize(
    "body", ["1 / 0", "probe.transfer(encoder, hue_grid)", "pytest.xfail('later')", "pytest.skip('later')"]
)
def test_an_xfail_clears_nothing(gated, body):
    own(gated, "elm", "@pytest.mark.xfail", body)
    gated.pytest().expect(1, "1 failed", "The gate fails")
    assert gated.cli("compare", "base.json", "probe-report/results.json").status != 0


def test_a_failing_gate_gives_its_reason_once_and_junit_xml_has_it_too(gated):
    done = gated.pytest("--probe-model=model=py:support.toys:shape_only", "-m", "ash", "--junitxml=junit.xml")
    assert done.expect(1, "1 failed").text.count("score fell from") == 1
    failure = ElementTree.parse(gated.path / "junit.xml").find(".//failure").text
    assert "score fell from" in failure and "changed most" in failure


def test_a_cell_in_error_fails_without_a_baseline_too(gated):
    own(gated, "oak", "@pytest.mark.xfail", "1 / 0")
    gated.pytest("-o", "probe_baseline=").expect(1, "Error in oak.colour of model", "The run fails")
    gated.cli("compare", "base.json", "probe-report/results.json").expect(1, "Error in oak.colour")


def test_a_rerun_clears_nothing(gated):
    own(
        gated,
        "elm",
        "tries = []",
        "tries.append(0); 1 / (len(tries) - 1); probe.transfer(encoder, colour_grid)",
    )
    gated.pytest("--reruns=2").expect(1, "1 failed", "Error in elm.colour")


def test_the_users_own_assertion_is_part_of_the_verdict(gated):
    own(gated, "elm", body="assert probe.transfer(encoder, colour_grid).margin < 0")
    gated.pytest().expect(1, "The test mine/test_elm.py::test_elm[model] failed")
    assert not gated.results()["gate"]["passed"]


def test_a_comparison_of_nothing_fails(gated):
    gated.run(*QUICK).expect(1, "nothing was compared")
    gated.cli("compare", "base.json", "probe-report/results.json").expect(2, "nothing was compared")
    gated.pytest("test_other.py", "--probe-baseline=base.json").expect(4, "nothing would be gated")
    baseline = evaluate("pixels", probes=["spatial.invariance"], trials=2, search=0)
    with pytest.raises(ProbeError, match="nothing was compared"):
        evaluate("pixels", probes=["hue.transfer"], baseline=baseline, trials=2, search=0)


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("probe_basline = base.json", "Did you mean 'probe_baseline'?"),
        ("probe-baseline = base.json", "unknown key 'probe-baseline'"),
        ("probes_require = ash.colour", "Did you mean 'probe_require'?"),
        ("probe_require = ash.color", "Did you mean 'ash.colour'?"),
        ("probe_direction = oak.colour=steady", "unknown probe 'oak.colour'"),
    ],
)
def test_an_unknown_key_or_probe_in_the_settings_is_refused(gated, line, phrase):
    gated.write("pytest.ini", f"{INI}{line}\n")
    gated.pytest("mine/test_ash.py").expect(4, phrase)
    gated.cli("compare", "base.json", "probe-report/results.json").expect(2, phrase)


def test_a_required_probe_in_a_file_that_is_not_selected_is_known(gated):
    gated.write("pytest.ini", f"{INI}probe_require = elm.colour\n")
    gated.pytest("mine/test_ash.py").expect(0, "Required, but not selected in this run: elm.colour")
    shutil.rmtree(gated.path / "mine")
    gated.pytest().expect(4, "unknown probe 'elm.colour'")


def test_each_probe_keeps_its_own_trials_and_fewer_are_stated(gated):
    gated.pytest("-m", "ash", "--probe-trials=20").expect(0)
    gated.cli("accept", "probe-report/results.json", "base.json").expect(0)
    gated.pytest().expect(0)
    assert [row["trials"] for row in gated.results()["comparison"]] == [20, 12]
    gated.pytest("--probe-trials=12").expect(0, "Only 12 of the baseline's 20 trials were compared for ash.colour")
    gated.cli("compare", "base.json", "probe-report/results.json").expect(0, "Only 12 of the baseline's 20")
    gated.cli("accept", "probe-report/results.json", "base.json").expect(0, "now holds 12 trials, where it held 20")


def test_a_baseline_of_the_first_release_gates_as_unchanged(project):
    baseline = ROOT / "tests/formats/1-baseline.json"
    photos.classes(project.path / "photos")
    chosen = ["-k", "test_a_colour_change_carries or by_class", "--probe-photos=photos", "--probe-allow-undecided"]
    project.run(*chosen, toy("thumbnails"), f"--probe-baseline={baseline}", "--probe-search=0").expect(0)
    assert changes(project.results())["analogy.colour", "thumbnails"] == "unchanged"  # its photos give just 3 trials
    for old in read_results(baseline).results:
        new = read_results(project.path / "probe-report/results.json").get(old.probe)
        assert (new.score, new.interval) == (old.score, old.interval)
