"""What the baseline and the settings demand must be met, however the tests came to run or not."""

import json
import shutil

import pytest

from latent_probes import ProbeError, evaluate, read_results
from latent_probes.common import limits
from support import photos, toys
from support.project import QUICK, ROOT, Project, changes, toy

GOOD, BAD = toy("colour_and_shape", "model"), toy("shape_only", "model")
OWN = """import pytest
from latent_probes.stimuli import samples
{before}
@pytest.mark.probe("{word}.colour")
def test_{word}(encoder, probe):
    {body}
"""
INI = "[pytest]\nprobe_model = model=py:support.toys:colour_and_shape\n"


def own(project, word, before="", body="probe.transfer(encoder, samples.colour_grid)"):
    return project.write(f"mine/test_{word}.py", OWN.format(word=word, before=before, body=body))


def plain(project, *arguments):
    return project.python("-m", "pytest", *arguments)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Two probes of the user's own, and a baseline of them in the ini file."""
    project = Project(tmp_path_factory.mktemp("recorded"))
    own(project, "ash"), own(project, "elm"), project.write("pytest.ini", INI)
    plain(project, "--probe-trials=12").expect(0)
    project.cli("accept", "probe-report/results.json", "base.json").expect(0)
    project.write("pytest.ini", INI + "probe_baseline = base.json\n")
    project.write("test_other.py", "def test_other(): pass\n")
    return project.path


@pytest.fixture
def gated(recorded, tmp_path):
    return Project(shutil.copytree(recorded, tmp_path / "gated", ignore=shutil.ignore_patterns("__pycache__")))


@pytest.mark.parametrize("selection", [[], ["mine"], ["-m", "elm"], ["-k", "test_elm"], ["-n", "1"], ["--lf"]], ids=str)
def test_a_lost_probe_fails_under_a_selection_that_includes_it(gated, selection):
    (gated.path / "mine/test_elm.py").unlink()
    if selection == ["--lf"]:
        plain(gated).expect(1)
    plain(gated, *selection).expect(1, "elm.colour of model: regressed", "The gate fails")


def test_so_does_a_skipped_module_and_the_loss_of_every_probe(gated):
    own(gated, "elm", before="pytest.importorskip('not_installed')")
    plain(gated, "mine/test_elm.py").expect(1, "elm.colour of model: regressed")
    shutil.rmtree(gated.path / "mine")
    plain(gated, "--probe-direction=ignored").expect(1, "ash.colour, elm.colour of model: regressed")
    plain(gated, "test_other.py").expect(0, "1 passed")


@pytest.mark.parametrize(
    "selection",
    [["mine/test_ash.py"], ["--ignore=mine/test_elm.py"], ["--ignore-glob=*elm.py"], ["-m", "ash"]],
    ids=str,
)
def test_what_is_left_out_on_purpose_passes_and_is_named(gated, selection):
    plain(gated, *selection).expect(0, "Left out on purpose, and not gated: elm.colour", "The gate passes")
    gated.cli("compare", "base.json", "probe-report/results.json").expect(0, "Left out on purpose")


def test_a_baseline_that_names_no_tests_still_tells_lost_from_left_out(gated):
    data = json.loads((gated.path / "base.json").read_text())
    gated.write("base.json", json.dumps(data | {"results": [row | {"test": None} for row in data["results"]]}))
    plain(gated, "mine/test_ash.py").expect(0, "Left out on purpose")
    (gated.path / "mine/test_elm.py").unlink()
    plain(gated, "mine").expect(1, "elm.colour")


@pytest.mark.parametrize(
    "body", ["1 / 0", "probe.transfer(encoder, samples.hue_grid)", "pytest.xfail('later')", "pytest.skip('later')"]
)
def test_an_xfail_clears_nothing(gated, body):
    own(gated, "elm", "@pytest.mark.xfail", body)
    plain(gated).expect(1, "1 failed", "The gate fails")
    assert gated.cli("compare", "base.json", "probe-report/results.json").status != 0


def test_a_cell_in_error_fails_without_a_baseline_too(gated):
    own(gated, "oak", "@pytest.mark.xfail", "1 / 0")
    plain(gated, "-o", "probe_baseline=").expect(1, "Error in oak.colour of model", "The run fails")
    gated.cli("compare", "base.json", "probe-report/results.json").expect(1, "Error in oak.colour")


def test_a_rerun_clears_nothing(gated):
    own(
        gated,
        "elm",
        "tries = []",
        "tries.append(0); 1 / (len(tries) - 1); probe.transfer(encoder, samples.colour_grid)",
    )
    plain(gated, "--reruns=2").expect(1, "1 failed", "Error in elm.colour")


def test_the_users_own_assertion_is_part_of_the_verdict(gated):
    own(gated, "elm", body="assert probe.transfer(encoder, samples.colour_grid).margin < 0")
    plain(gated).expect(1, "The test mine/test_elm.py::test_elm[model] failed")
    assert not gated.results()["gate"]["passed"]


def test_a_comparison_of_nothing_fails(gated):
    gated.run(*QUICK).expect(1, "nothing was compared")
    gated.cli("compare", "base.json", "probe-report/results.json").expect(2, "nothing was compared")
    plain(gated, "test_other.py", "--probe-baseline=base.json").expect(4, "nothing would be gated")
    with pytest.raises(ProbeError, match="nothing was compared"):
        evaluate("pixels", probes=["hue.transfer"], baseline=evaluate("pixels", probes=["spatial.invariance"]))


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
    plain(gated, "mine/test_ash.py").expect(4, phrase)
    gated.cli("compare", "base.json", "probe-report/results.json").expect(2, phrase)


def test_a_required_probe_in_a_file_that_is_not_selected_is_known(gated):
    gated.write("pytest.ini", f"{INI}probe_require = elm.colour\n")
    plain(gated, "mine/test_ash.py").expect(0, "Required, but not selected in this run: elm.colour")
    shutil.rmtree(gated.path / "mine")
    plain(gated).expect(4, "unknown probe 'elm.colour'")


def test_each_probe_keeps_its_own_trials_and_fewer_are_stated(gated):
    plain(gated, "-m", "ash", "--probe-trials=20").expect(0)
    gated.cli("accept", "probe-report/results.json", "base.json").expect(0)
    plain(gated).expect(0)
    assert [row["trials"] for row in gated.results()["comparison"]] == [20, 12]
    plain(gated, "--probe-trials=12").expect(0, "Only 12 of the baseline's 20 trials were compared for ash.colour")
    gated.cli("compare", "base.json", "probe-report/results.json").expect(0, "Only 12 of the baseline's 20")
    gated.cli("accept", "probe-report/results.json", "base.json").expect(0, "now holds 12 trials, where it held 20")


def test_a_second_encoder_replaces_or_is_added_and_merged_results_must_hold_both(project):
    for name in "ab":
        project.run(*QUICK, toy("colour_and_shape", name), f"--probe-report={name}").expect(0)
    for baseline in ("one.json", "two.json"):
        project.cli("accept", "a/results.json", baseline).expect(0)
    project.cli("accept", "b/results.json", "one.json").expect(0, "b replaces a")
    project.cli("accept", "--add", "b/results.json", "two.json").expect(0, "Kept as they were: a")
    assert [list(read_results(project.path / f).encoders) for f in ("one.json", "two.json")] == [["b"], ["a", "b"]]

    project.run(*QUICK, toy("colour_and_shape", "a"), "--probe-baseline=two.json").expect(0, "this job left out: b")
    for job in ("a", "probe-report"):
        project.cli("compare", "two.json", f"{job}/results.json").expect(0, "this job left out: b")
        project.cli("report", job, "-o", "merged").expect(0)
        project.cli("compare", "two.json", "merged/results.json").expect(1, "The baseline has b, which these results")
    assert not read_results(project.path / "merged/results.json").passed
    project.cli("report", "a", "b", "-o", "merged").expect(0)
    project.cli("compare", "two.json", "merged/results.json").expect(0, "The gate passes")


def test_a_baseline_of_the_first_release_gates_as_unchanged(project):
    baseline = ROOT / "tests/formats/1-baseline.json"
    photos.classes(project.path / "photos")
    chosen = ["-k", "test_a_colour_change_carries or by_class", "--probe-photos=photos", "--probe-allow-undecided"]
    project.run(*chosen, toy("thumbnails"), f"--probe-baseline={baseline}", "--probe-search=0").expect(0)
    assert changes(project.results())["analogy.colour", "thumbnails"] == "unchanged"  # its photos give just 3 trials
    for old in read_results(baseline).results:
        new = read_results(project.path / "probe-report/results.json").get(old.probe)
        assert (new.score, new.interval) == (old.score, old.interval)


@pytest.mark.parametrize("name", ["encoder", "probe", "study", "var"])
def test_a_projects_own_fixture_does_not_reach_the_built_in_suite(project, name):
    project.write("conftest.py", f"import pytest\n@pytest.fixture(params=[1, 2])\ndef {name}(): return 'mine'\n")
    project.run("-m", "analogy", "--probe-model=var", "--probe-search=0").expect(0, "2 passed")


AUTOUSE = """
import pytest

@pytest.fixture(autouse=True)
def {name}(): return "mine"

@pytest.fixture(params=[1, 2])
def shouted({name}): return {name}.upper()

@pytest.fixture(autouse=True)
def checked(shouted): assert shouted == "MINE"

@pytest.fixture(autouse=True)
def unrelated(): print("unrelated ran")
"""


@pytest.mark.parametrize("name", ["encoder", "probe", "var"])
def test_nor_does_an_autouse_fixture_that_expects_it(project, name):
    project.write("conftest.py", AUTOUSE.format(name=name))
    outcome = project.run("-m", "analogy", "--probe-model=var", "--probe-search=0", "-s").expect(0, "2 passed")
    assert outcome.text.count("unrelated ran") == 2


@pytest.mark.parametrize(
    ("content", "phrase"),
    [("[" * 10**5 + "]" * 10**5, "levels deep"), ('{"schema": 1, "x": ' + "[" * 99 + "]" * 99 + "}", "levels deep")],
    ids=["past Python's limit", "past ours"],
)
def test_deep_results_are_refused(project, content, phrase):
    project.cli("report", project.write("deep.json", content)).expect(2, phrase)


def test_huge_results_and_trials_are_refused(project):
    with (project.path / "huge.json").open("wb") as file:
        file.truncate(limits.LARGEST_RESULTS_FILE + 1)
    project.cli("compare", "huge.json", "huge.json").expect(2, "over 500 MB")
    project.run(*QUICK, GOOD, "--probe-trials=10000000").expect(4, "limited to 100,000")


@pytest.mark.parametrize(
    "options",
    [
        {"name": 3},
        {"probes": 3},
        {"probes": [None]},
        {"baseline": {"results": []}},
        {"processor": "resize"},
        {"trials": 1.5},
        {"trials": [12]},
        {"seed": True},
        {"device": 0},
        {"dtype": float},
        {"photos": 3},
        {"require": [None]},
        {"tolerance": {"hue.transfer": []}},
        {"allow_undecided": "no"},
        {"direction": {"hue.transfr": "steady"}},
    ],
    ids=str,
)
def test_a_wrong_value_given_to_evaluate_is_a_probe_error(options):
    with pytest.raises(ProbeError):
        evaluate(toys.shape_only(), **{"probes": ["hue.transfer"]} | options)
