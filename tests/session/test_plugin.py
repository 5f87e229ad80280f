"""The plugin, driven through real runs."""

import pytest

from latent_probes.probe import built_in_claims, built_in_probes
from support.project import QUICK, Project, cells, toy, verdicts

BUILT_IN, CLAIMS = built_in_probes(), built_in_claims()


def test_an_unrelated_project_notices_nothing(project):
    project.write(
        "test_theirs.py",
        "import sys, pytest\n"
        "@pytest.fixture\n"
        "def encoder(): return 'theirs'\n"
        "def test_it(encoder):\n"
        "    assert encoder == 'theirs'\n"
        "    assert 'latent_probes.plugin' in sys.modules\n"
        "    assert not {'torch', 'numpy', 'PIL', 'pydantic'} & set(sys.modules)\n",
    )
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    quiet = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:hypothesispytest", "-p", "no:benchmark"]
    outcome = project.python(*quiet).expect(0, "1 passed")
    assert len(outcome.output.splitlines()) == 2
    assert [file.name for file in project.path.iterdir()] == ["test_theirs.py"]


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--probe-model", "dinov3"], "Unknown model 'dinov3'. Did you mean 'dinov2'?"),
        (["--probe-model", "./nowhere"], "'./nowhere' does not exist"),
        (["--probe-model", "clip=pixels"], "'clip' is reserved"),
        (["--probe-model", "a=pixels", "--probe-model", "a=var"], "Two models are called a"),
        (["--probe-model", "steps/*"], "No checkpoint matches 'steps/*'"),
        (["--probe-model", "py:nothing:here"], "py:nothing:here could not be loaded"),
        (["--probe-model", "some/model"], "some/model could not be downloaded"),
        (["--probe-device", "gpu"], "Unknown device 'gpu'"),
        (["--probe-device", "cuda:99"], "'cuda:99' is not available"),
        (["--probe-trails", "3"], "--probe-trails"),
        (["--probe-trials", "0"], "--probe-trials takes a whole number of at least 1, not '0'"),
        (["--probe-dtype", "fp16"], "not 'fp16'"),
        (["--probe-cifar", "nowhere"], "nowhere does not exist"),
        (["--probe-require", "analogy.color"], "Did you mean 'analogy.colour'?"),
        (["--probe-require", "hue.transfer"], "hue.transfer is required, but not selected"),
        (["--probe-baseline", ""], "--probe-baseline was given an empty value"),
        (["--probe-require="], "--probe-require was given an empty value"),
        (["-o", "probe_seed=x"], "probe_seed"),
        (["-m", "analogie"], "No probe matches 'analogie'"),
    ],
)
def test_a_mistake_is_named_briefly(project, arguments, phrase):
    outcome = project.run(*QUICK, "-q", *arguments)
    assert outcome.status != 0
    assert len(outcome.expect(outcome.status, phrase).output.splitlines()) < 30


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """A run of every built-in probe, and its arguments."""
    project = Project(tmp_path_factory.mktemp("full"))
    models = [toy("local_patches", "a"), toy("local_tokenizer", "b")]
    arguments = [*models, "--probe-trials=12", "--probe-search=4"]
    return project, arguments, project.run(*arguments, "-rxs", "--color=no").expect(0)


def test_a_full_run_fills_the_matrix_within_80_columns(full):
    project, _, outcome = full
    results, matrix = project.results(), outcome.output.partition("bias matrix")[2].partition("Report:")[0]
    assert (results["schema"], results["complete"], results["claims"]) == (1, True, [])
    assert {probe for probe, name in cells(results) if name == "b"} == {
        p for p in BUILT_IN if not p.startswith("text.")
    }
    assert all(probe in matrix for probe in BUILT_IN)
    assert "pass 1.00" in matrix and "n/a" in matrix
    lines = [line for line in matrix.splitlines() if not line.startswith("  latent-probes ")]  # a command is kept whole
    assert max(map(len, lines)) <= 80 and "\x1b" not in matrix


def test_pass_passes_and_fail_xfails_and_inapplicable_skips(full):
    project, _, outcome = full
    assert verdicts(project.results())["counting.equal_area", "a"] == "fail"
    assert "test_it_counts_when_ink_tells_nothing[a] - fail" in outcome.text
    assert "it has no tokens" in outcome.text and "contextlib" not in outcome.text


@pytest.mark.integration
def test_scores_do_not_depend_on_process_order_selection_or_search_budget(project, tmp_path):
    models, first = [toy("local_patches", "a"), toy("local_tokenizer", "b")], Project(tmp_path / "first")
    first.run(*models, "--probe-search=0").expect(0)
    project.write("conftest.py", "def pytest_collection_modifyitems(items):\n    items.reverse()\n")
    project.env["PYTHONHASHSEED"] = "7"
    project.run(*reversed(models), "-m", "not hue", "--probe-search=9", "--probe-batch-size=3").expect(0)
    assert cells(project.results()) == {k: v for k, v in cells(first.results()).items() if k[0] != "hue.transfer"}


def test_the_search_is_seeded(full, project):
    first, arguments, _ = full
    project.run(*arguments, "-m", "search").expect(0)
    assert project.results()["searches"] == first.results()["searches"] != []


def test_a_required_probe_must_pass(project):
    models = [toy("colour_and_shape"), toy("shape_only")]
    project.run(*QUICK, *models, "--probe-require=analogy.colour").expect(
        1, "analogy.colour of shape_only is required to be above 0.75", "1 failed, 1 passed"
    )
    project.run(*QUICK, models[0], "--probe-require=analogy.colour=0.9", "--probe-trials=12").expect(1, "above 0.9")
    project.run("-m", "substitution", models[0], "--probe-require=substitution.local").expect(1, "gave no result")


def test_a_run_that_measures_nothing_fails(project):
    phrases = ["Nothing was measured", "substitution.local does not apply to pixels: "]
    project.run("-m", "substitution", "--probe-model=pixels").expect(1, *phrases)


def test_settings_come_from_the_ini_file_and_flags_win(project):
    project.write("pyproject.toml", '[tool.pytest]\nprobe_model = ["raw=pixels"]\nprobe_trials = 3\nprobe_seed = 5\n')
    project.run(*QUICK, "--probe-trials", "2").expect(0)
    results = project.results()
    assert (list(results["encoders"]), results["run"]["trials"], results["run"]["seed"]) == (["raw"], 2, 5)


def test_a_report_never_replaces_other_files(project):
    mine = project.write("site/index.html", "mine")
    project.run(*QUICK, "--probe-model=pixels", "--probe-report=site").expect(4, "would be overwritten")
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("more_settings", ["", "probe_seed = x\n"], ids=["valid", "invalid"])
def test_junit_xml_never_replaces_an_input_that_only_the_ini_file_names(project, more_settings):
    table = project.write("photos.csv", "path,label\n")
    project.write("pytest.ini", f"[pytest]\nprobe_photos = photos.csv\n{more_settings}")
    project.write("test_other.py", "def test_other(): pass\n")
    project.pytest("--junitxml=photos.csv").expect(4, "which --probe-photos names")
    assert table.read_text() == "path,label\n"
    earlier = project.write("junit.xml", "")
    project.pytest("--junitxml=junit.xml").expect(0, "1 passed")
    assert "test_other" in earlier.read_text()


def test_list_names_every_probe_and_claim(project):
    project.cli("list").expect(0, *BUILT_IN, *CLAIMS)
    assert len(CLAIMS) == 26
