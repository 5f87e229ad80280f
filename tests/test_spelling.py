"""What a test means does not depend on how its assertion or its marker is spelt."""

import textwrap
import xml.etree.ElementTree as xml

import pytest

from support.project import Project, toy, verdicts

SHARED = """
import pytest
from latent_probes import Probe
from latent_probes.measures import Transfer
from latent_probes.stimuli import samples

def colour(name):
    return Probe(f"mine.{name}", trial=samples.colour_grid, measure=Transfer())

def measures(name):
    return pytest.mark.probe(colour(name))

def check(encoder, probe):
    probe.assert_passes(encoder)
"""
HEAD = """
from pathlib import Path
from shared import *
"""
#: Each is followed by a line that leaves a file behind.
ASSERTIONS = {
    "probe.assert_passes(encoder)": "pytest.xfail",
    "check(encoder, probe)": "pytest.xfail",
    'assert probe.measure(encoder).verdict == "pass"': "failure",
    'assert probe.measure(encoder).verdict in ("pass",)': "failure",
    "assert probe.measure(encoder).score > 2": "failure",
}


@pytest.fixture(scope="module", params=["rewrite", "plain"])
def asserted(request, tmp_path_factory):
    """The project, and how each assertion's test ended, on a toy that fails the probe."""
    project = Project(tmp_path_factory.mktemp("spelling"))
    project.write("shared.py", SHARED)
    test = "@measures({0})\ndef test_{0}(encoder, probe):\n    {1}\n    Path('went on').touch()\n"
    project.write("test_mine.py", "\n".join([HEAD, *(test.format(*pair) for pair in enumerate(ASSERTIONS))]))
    options = ["--probe-trials=2", "--junitxml=junit.xml", f"--assert={request.param}"]
    project.pytest(toy("shape_only"), *options).expect(1)
    cases = xml.parse(project.path / "junit.xml").iter("testcase")
    ends = [next(end for end in case if end.tag != "properties") for case in cases]
    return project, dict(zip(ASSERTIONS, ends, strict=True))


@pytest.mark.parametrize("assertion", ASSERTIONS)
def test_a_false_assertion_stops_its_test_and_a_plain_one_fails_it(asserted, assertion):
    project, ends = asserted
    assert ends[assertion].get("type", ends[assertion].tag) == ASSERTIONS[assertion]
    assert not (project.path / "went on").exists() and len(verdicts(project.results())) == len(ASSERTIONS)


def test_the_old_form_points_to_the_new(asserted):
    assert "probe.assert_passes(encoder)" in asserted[1]['assert probe.measure(encoder).verdict == "pass"'].text


def test_assert_passes_returns_a_pass_and_fails_where_that_is_required(project):
    body = "def test_it(encoder, probe):\n    assert probe.assert_passes(encoder).score == 1\n"
    project.write("test_mine.py", f"{HEAD}@measures('it')\n{body}")
    project.pytest(toy("colour_and_shape")).expect(0, "1 passed")
    project.pytest(toy("shape_only"), "--probe-require=mine.it").expect(1, "1 failed", "is required")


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


@pytest.mark.parametrize("more", [["--doctest-modules"], ["-n", "1"]], ids=str)
def test_every_marked_test_runs_and_no_unrelated_file_does_harm(project, more):
    for name, text in MARKED.items():
        project.write(f"test_{name}.py", "from shared import *\n" + text)
    for name, text in UNRELATED.items():
        project.write(name, text)
    outcome = project.run(*CHOSEN, *more).expect(0, "5 xfailed", "could not be collected")
    assert {probe for probe, _ in verdicts(project.results())} == {f"mine.{name}" for name in MARKED}
    assert "test_missing.py" in outcome.text and not (project.path / "imported").exists()


@pytest.mark.parametrize("spelling", MARKED)
def test_a_file_of_probes_that_cannot_be_imported_fails_the_run(project, spelling):
    project.write("test_mine.py", "import not_installed\n" + MARKED[spelling])
    outcome = project.run(*CHOSEN)
    assert outcome.status == 2 and "No module named 'not_installed'" in outcome.text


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
