"""A user's own probes, in their own repository."""

import shutil

import pytest

from support import photos
from support.project import ROOT, changes, toy, verdicts


def test_the_example_runs_with_the_built_in_probes_and_is_gated(project):
    shutil.copytree(ROOT / "examples/own-probe", project.path, dirs_exist_ok=True)
    project.write("test_unrelated.py", "import not_installed\n")
    chosen = ("-k", "size or moved", "--probe-search=8")
    project.run(*chosen, toy("shape_only"), "--probe-search=0").expect(0, "size.invariance")
    assert verdicts(project.results("bias-report")) == {
        ("size.invariance", "shape_only"): "pass",
        ("spatial.invariance", "shape_only"): "pass",
    }
    project.cli("accept", "bias-report/results.json", "base.json").expect(0)
    project.run(*chosen, toy("layout_only"), "--probe-baseline=base.json").expect(1)
    results = project.results("bias-report")
    assert changes(results)["size.invariance", "layout_only"] == "regressed"
    assert results["results"][0]["counterexample"]["replay"]


def test_plain_pytest_runs_a_probe_of_own_images_beside_other_tests(project):
    photos.pairs(project.path, 12)
    project.write(
        "test_mine.py",
        "import pytest\n"
        "def test_other(): pass\n"
        "def test_unmarked(encoder): assert encoder.spec == 'pixels'\n"
        "@pytest.mark.probe('dim.steady')\n"
        "def test_it(encoder, probe):\n"
        "    trials = [[f'before/secret{i}.png', f'after/secret{i}.png'] for i in range(12)]\n"
        "    probe.score(encoder, trials, lambda v: v[0] @ v[1] - 0.9)\n",
    )
    project.write("pytest.ini", "[pytest]\nprobe_model = pixels\n")
    project.python("-m", "pytest").expect(0, "3 passed", "dim.steady pass 1.00")
    assert "secret" not in project.report_text()


@pytest.mark.parametrize(
    ("name", "body", "status", "phrase"),
    [
        ("mine", "pass", 1, "measured nothing"),
        ("mine", "probe.transfer(encoder, colour_grids())", 1, "cannot give a score"),
        ("mine", "probe.score(encoder, colour_grid, lambda v: True)", 1, "A margin is one number"),
        ("mine", "probe.transfer(encoder, [[[Shape()], [Shape()]]])", 1, "two rows of equal length"),
        ("mine", "probe.transfer(encoder, [colour_grid(Sampler(0))] * 12)", 0, "only 1 independent trials"),
    ],
)
def test_a_probe_that_could_mislead_does_not_pass(project, name, body, status, phrase):
    project.write(
        "test_mine.py",
        "import pytest\nfrom latent_probes.stimuli import Sampler, Shape\n"
        "from latent_probes.probes.test_analogy import colour_grid, colour_grids\n"
        f"@pytest.mark.probe({name!r})\ndef test_mine(encoder, probe):\n    {body}\n",
    )
    outcome = project.run("-k", "mine", toy("colour_and_shape"), "--probe-search=0").expect(status, phrase)
    assert "passed" not in outcome.text


def test_two_tests_may_not_share_an_id(project):
    test = '@pytest.mark.probe("mine")\ndef test_{}(encoder, probe):\n    pass\n'
    project.write("test_mine.py", "import pytest\n" + test.format("one") + test.format("two"))
    project.pytest(toy("shape_only")).expect(4, "More than one test measures mine")
