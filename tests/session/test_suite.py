"""`latent-probes run` finds the project's probes however they are marked. Other tests and fixtures do no harm."""

import textwrap

import pytest

from support.project import toy, verdicts

SHARED = """
import pytest
from latent_probes import Probe
from latent_probes.measures import Transfer
from latent_probes.probes.test_analogy import colour_grid

def colour(name):
    return Probe(f"mine.{name}", trial=colour_grid, measure=Transfer())

def measures(name):
    return pytest.mark.probe(colour(name))
"""
TEST = "def test_it(encoder, probe):\n    probe.measure(encoder)\n"
MARKED = {
    "renamed": "from pytest import mark as m\n@m.probe(colour('renamed'))\n" + TEST,
    "variable": "import pytest\nit = getattr(pytest.mark, 'pro' + 'be')(colour('variable'))\n@it\n" + TEST,
    "helper": "@measures('helper')\n" + TEST,
    "module": "pytestmark = measures('module')\n" + TEST,
    "method": "@measures('method')\nclass TestIt:\n" + textwrap.indent(TEST.replace("(enc", "(self, enc", 1), "    "),
}
UNRELATED = {
    "test_ordinary.py": "# mark.probe\ndef test_it(): assert False\ndef test_more(encoder): assert False\n",
    "test_missing.py": "import pytest, not_installed\n@pytest.mark.slow\ndef test_it(encoder): 'a probe'\n",
    "test_syntax.py": "def broken(:\n",
    "test_script.py": "raise SystemExit(0)\n",
    "test_skipped.py": "import pytest\npytest.importorskip('not_installed')\n",
    "deep/er/conftest.py": "import not_installed\n",
    "deep/er/test_below.py": "def test_it(): pass\n",
    "setup.py": "open('imported', 'w')\n",
}
CHOSEN = ("-m", "mine or not (probe or claim)", toy("shape_only"), "--probe-trials=2")


@pytest.fixture
def project(project):
    project.write("shared.py", SHARED)
    return project


@pytest.mark.parametrize(
    "more", [["--doctest-modules"], pytest.param(["-n", "1"], marks=pytest.mark.integration)], ids=str
)
def test_every_marked_test_runs_and_no_unrelated_file_does_harm(project, more):
    for name, text in MARKED.items():
        project.write(f"test_{name}.py", "from shared import *\n" + text)
    for name, text in UNRELATED.items():
        project.write(name, text)
    outcome = project.run(*CHOSEN, *more).expect(0, "5 xfailed", "could not be collected")
    assert {probe for probe, _ in verdicts(project.results())} == {f"mine.{name}" for name in MARKED}
    assert "test_missing.py" in outcome.text and not (project.path / "imported").exists()


def test_a_file_of_probes_that_cannot_be_imported_fails_the_run(project):
    for name, text in MARKED.items():
        project.write(f"test_{name}.py", "import not_installed\n" + text)
    outcome = project.run(*CHOSEN)
    assert outcome.status == 2 and "No module named 'not_installed'" in outcome.text
    assert all(f"ERROR test_{name}.py" in outcome.text for name in MARKED)


@pytest.mark.parametrize("broken", ["import not_installed", "raise SystemExit(0)"])
def test_so_does_one_under_a_broken_conftest(project, broken):
    project.write("deep/er/conftest.py", broken)
    project.write("deep/er/test_mine.py", MARKED["helper"])
    project.run(*CHOSEN).expect(2, "ERROR deep/er")


def test_a_test_that_measures_is_not_dropped_for_want_of_a_marker(project):
    project.write("test_mine.py", TEST)
    project.run(*CHOSEN).expect(4, "is not a whole probe")


def test_a_required_probe_outside_the_selection_is_known_by_its_value_and_not_by_its_text(project):
    project.write("test_a.py", "from shared import *\n" + MARKED["helper"])
    project.write("test_b.py", "from shared import *\nNOT_A_PROBE = 'mine.typo'\n" + MARKED["module"])
    chosen = ["test_a.py", toy("shape_only"), "--probe-trials=2", "-o"]
    project.pytest(*chosen, "probe_require=mine.module").expect(0, "Required, but not selected")
    project.pytest(*chosen, "probe_require=mine.typo").expect(4, "unknown probe 'mine.typo'")


#: One built-in probe, which takes the fixtures encoder and probe, and one claim, which takes var and study.
BUILT_IN = ("-m", "analogy", "--probe-model=var", "--probe-search=0", "--probe-trials=2")


def test_a_projects_own_fixtures_do_not_reach_the_built_in_suite(project):
    fixture = "@pytest.fixture(params=[1, 2])\ndef {}(): return 'mine'\n"
    project.write("conftest.py", "import pytest\n" + "".join(map(fixture.format, ["encoder", "probe", "study", "var"])))
    project.run(*BUILT_IN).expect(0, "1 passed", "1 xfailed")


AUTOUSE = """
@pytest.fixture(autouse=True)
def {name}(): return "mine"

@pytest.fixture(params=[1, 2])
def shouted_{name}({name}): return {name}.upper()

@pytest.fixture(autouse=True)
def checked_{name}(shouted_{name}): assert shouted_{name} == "MINE"
"""


def test_nor_do_autouse_fixtures_that_expect_them(project):
    unrelated = "import pytest\n@pytest.fixture(autouse=True)\ndef unrelated(): print('unrelated ran')\n"
    project.write("conftest.py", unrelated + "".join(AUTOUSE.format(name=name) for name in ["encoder", "probe", "var"]))
    outcome = project.run(*BUILT_IN, "-s").expect(0, "1 passed", "1 xfailed")
    assert outcome.text.count("unrelated ran") == 2
