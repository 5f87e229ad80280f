"""A test's outcome does not depend on how its assertion is written."""

import xml.etree.ElementTree as xml

import pytest

from support.project import Project, toy, verdicts

HEAD = """
from pathlib import Path

import pytest
from latent_probes import Probe
from latent_probes.measures import Transfer
from latent_probes.probes.test_analogy import colour_grid

def measures(name):
    return pytest.mark.probe(Probe(f"mine.{name}", trial=colour_grid, measure=Transfer()))

def check(encoder, probe):
    probe.assert_passes(encoder)
"""
#: How each ends its test on a model that fails the probe. Each is followed by a line that leaves a file behind.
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


def test_a_plain_assertion_on_the_verdict_points_to_assert_passes(asserted):
    assert "probe.assert_passes(encoder)" in asserted[1]['assert probe.measure(encoder).verdict == "pass"'].text


def test_assert_passes_returns_a_pass_and_fails_where_that_is_required(project):
    body = "def test_it(encoder, probe):\n    assert probe.assert_passes(encoder).score == 1\n"
    project.write("test_mine.py", f"{HEAD}@measures('it')\n{body}")
    project.pytest(toy("colour_and_shape")).expect(0, "1 passed")
    project.pytest(toy("shape_only"), "--probe-require=mine.it", "--probe-trials=2").expect(
        1, "1 failed", "is required"
    )
