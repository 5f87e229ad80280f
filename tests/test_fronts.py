"""pytest, `compare` and `evaluate` give one verdict, and it is never a wrong green."""

import json
import os

import pytest

from support.project import Project

pytestmark = pytest.mark.integration

CASES = int(os.environ.get("LATENT_PROBES_CASES", "40"))


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    outcome = Project(tmp_path_factory.mktemp("fronts")).python("-m", "support.fronts", 0, CASES).expect(0)
    return [json.loads(line) for line in outcome.output.splitlines()]


def test_the_fronts_agree(cases):
    assert len(cases) == CASES
    assert [case for case in cases if len(set(case["passed"].values())) > 1] == []


def test_none_passes_a_planted_regression_that_was_selected(cases):
    planted = [case for case in cases if case["planted"]]
    print(f"{len(planted)} planted")
    assert len(planted) > CASES / 4
    assert [case for case in planted if any(case["passed"].values())] == []


def test_false_alarms_are_rare(cases):
    harmless = [case for case in cases if not case["planted"]]
    alarms = [case for case in harmless if not case["passed"]["pytest"]]
    print(f"{len(alarms)} false alarms in {len(harmless)}")
    assert len(harmless) > CASES / 4 and len(alarms) <= 0.05 * len(harmless), alarms
