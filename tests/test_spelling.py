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

def passed(result):
    return result.verdict == "pass"

def good_enough(result):
    return result.verdict == "pass" or result.score > 2

def check(result):
    assert result.verdict == "pass", result.score
"""
HEAD = """
import pytest
from shared import *

@pytest.fixture
def r(encoder, probe):
    return probe.measure(encoder)
"""
QUESTIONS = [
    'assert r.verdict == "pass"',
    'assert "pass" == r.verdict',
    'assert r.verdict == "pass", f"only {r.score}"',
    'assert (\n    r.verdict\n    == "pass"\n), "a" if r.score else "b"',
    'assert r.verdict in ("pass",)',
    'assert r.verdict in ["pass"]',
    'assert r.verdict in {"pass"}',
    'verdict, wanted = r.verdict, "pass"\nassert verdict == wanted',
    'ok = r.verdict == "pass"\nassert ok',
    'ok = r.verdict == "pass"; assert ok',
    "assert passed(r)",
    "check(r)",
    'assert r.score >= 0\nassert r.verdict == "pass"\nassert r.score <= 1',
    'assert r.verdict == "pass"\ncheck(r)',
    'if r.verdict != "pass":\n    print(r.model_dump_json())\nassert r.verdict == "pass"',
]
#: These hold of a verdict of "fail".
TRUTHS = [
    'assert r.verdict == "fail"',
    'assert r.verdict != "pass"',
    'assert not r.verdict == "pass"',
    'ok = r.verdict == "pass"\nassert not ok\nassert str(ok) == "False"',
    'assert r.verdict in {"fail"}',
    'assert r.verdict not in ("pass",)',
    'assert {"fail": 1}[r.verdict]',
    'if r.verdict == "pass":\n    assert False',
    'assert r.verdict == "pass" or r.score < 1',
]
DEMANDS = [
    "assert r.score > 2",
    'assert r.score > 2\nassert r.verdict == "pass"',
    'assert r.verdict == "pass"\nassert r.score > 2',
    'assert r.verdict == "pass"; assert r.score > 2',
    "check(r)\nassert r.score > 2",
    'assert r.verdict == "pass"\nassert r.verdict != "fail"',
    'assert r.verdict == "pass" and r.score > 2',
    'assert r.verdict == "pass" or r.score > 2',
    'assert r.score > 2 or r.verdict == "pass"',
    'ok = r.verdict == "pass" or r.score > 2; assert ok',
    'assert any([r.verdict == "pass", r.score > 2])',
    'assert any(r.verdict == v for v in ("pass", "inconclusive"))',
    'assert (r.verdict, r.score) == ("pass", 2)',
    "assert good_enough(r)",
    'if not r.verdict == "pass": assert r.score > 2',
    'if r.verdict != "pass":\n    raise AssertionError',
    'try:\n    assert r.verdict == "pass"\nexcept AssertionError:\n    assert r.score > 2',
    'assert r.verdict != "fail"',
    'assert r.verdict == "inconclusive"',
    'assert r.verdict in ("pass", "inconclusive")',
    'assert r.verdict in {"pass", "inconclusive"}',
    'verdict = "fail"\nassert verdict == "pass"',
]
BODIES = QUESTIONS + TRUTHS + DEMANDS


@pytest.fixture(scope="module", params=["rewrite", "plain"])
def outcomes(request, tmp_path_factory):
    """Each body's outcome, on a toy that fails the probe."""
    project = Project(tmp_path_factory.mktemp("spelling"))
    project.write("shared.py", SHARED)
    tests = [f"@measures({i})\ndef test_{i}(r):\n{textwrap.indent(body, '    ')}\n" for i, body in enumerate(BODIES)]
    project.write("test_mine.py", "\n".join([HEAD, *tests]))
    options = ["--probe-trials=2", "--junitxml=junit.xml", f"--assert={request.param}", "--tb=no"]
    project.pytest(toy("shape_only"), *options).expect(1)
    assert set(verdicts(project.results()).values()) == {"fail"}
    cases = xml.parse(project.path / "junit.xml").iter("testcase")
    ends = [next(end for end in case if end.tag != "properties") for case in cases]
    return dict(zip(BODIES, [end.get("type") or end.get("message") for end in ends], strict=True))


@pytest.mark.parametrize("body", QUESTIONS + TRUTHS)
def test_the_question_is_an_xfail(outcomes, body):
    assert outcomes[body] == "pytest.xfail"


@pytest.mark.parametrize("body", DEMANDS)
def test_a_demand_fails_the_run(outcomes, body):
    assert outcomes[body].startswith(("assert", "AssertionError"))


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
