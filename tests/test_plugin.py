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
    project = Project(tmp_path_factory.mktemp("full"))
    models = [toy("local_patches", "a"), toy("local_tokenizer", "b")]
    return project, models, project.run(*models, "-rxs", "--color=no").expect(0)


def test_a_full_run_fills_the_matrix_within_80_columns(full):
    project, _, outcome = full
    results, matrix = project.results(), outcome.output.partition("bias matrix")[2].partition("Report:")[0]
    assert (results["schema"], results["complete"], results["claims"]) == (1, True, [])
    assert {probe for probe, name in cells(results) if name == "b"} == {
        p for p in BUILT_IN if not p.startswith("text.")
    }
    assert all(probe in matrix for probe in BUILT_IN)
    assert "pass 1.00" in matrix and "n/a" in matrix
    lines = [line for line in matrix.splitlines() if "latent-probes fix" not in line]  # a command is kept whole
    assert max(map(len, lines)) <= 80 and "\x1b" not in matrix


def test_pass_passes_and_fail_xfails_and_inapplicable_skips(full):
    project, _, outcome = full
    assert verdicts(project.results())["counting.equal_area", "a"] == "fail"
    assert "test_it_counts_when_ink_tells_nothing[a] - fail" in outcome.text
    assert "it has no tokens" in outcome.text and "contextlib" not in outcome.text


def test_scores_do_not_depend_on_process_order_selection_or_search_budget(full, project):
    first, models, _ = full
    project.write("conftest.py", "def pytest_collection_modifyitems(items):\n    items.reverse()\n")
    project.env["PYTHONHASHSEED"] = "7"
    project.run(*reversed(models), "-m", "not hue", "--probe-search=9", "--probe-batch-size=3").expect(0)
    assert cells(project.results()) == {k: v for k, v in cells(first.results()).items() if k[0] != "hue.transfer"}


def test_the_search_is_seeded(full, project):
    first, models, _ = full
    project.run(*models, "-m", "search").expect(0)
    assert project.results()["searches"] == first.results()["searches"]


def test_a_required_probe_must_pass(project):
    models = [toy("colour_and_shape"), toy("shape_only")]
    project.run(*QUICK, *models, "--probe-require=analogy.colour").expect(
        1, "analogy.colour of shape_only is required to be above 0.75", "1 failed, 1 passed"
    )
    project.run(*QUICK, models[0], "--probe-require=analogy.colour=0.9", "--probe-trials=12").expect(1, "above 0.9")
    project.run("-m", "substitution", models[0], "--probe-require=substitution.local").expect(1, "gave no result")


def test_a_run_that_measures_nothing_fails(project):
    said = ["Nothing was measured", "substitution.local does not apply to pixels: "]
    project.run("-m", "substitution", "--probe-model=pixels").expect(1, *said)


def test_settings_come_from_the_ini_file_and_flags_win(project):
    project.write("pyproject.toml", '[tool.pytest]\nprobe_model = ["raw=pixels"]\nprobe_trials = 3\nprobe_seed = 5\n')
    project.run(*QUICK, "--probe-trials", "2").expect(0)
    results = project.results()
    assert (list(results["encoders"]), results["run"]["trials"], results["run"]["seed"]) == (["raw"], 2, 5)


def test_a_report_never_replaces_other_files(project):
    mine = project.write("site/index.html", "mine")
    project.run(*QUICK, "--probe-model=pixels", "--probe-report=site").expect(4, "would be overwritten")
    assert mine.read_text() == "mine"


def test_list_names_every_probe_and_claim(project):
    project.cli("list").expect(0, *BUILT_IN, *CLAIMS)
    assert len(CLAIMS) == 26
