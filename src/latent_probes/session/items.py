"""Reading one collected test: which encoders it runs on, and which probe, search or claim it is for."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pytest

from latent_probes.encoders.spec import LINE_UP, TRAINED
from latent_probes.errors import ProbeError
from latent_probes.options.columns import Column
from latent_probes.options.settings import Settings
from latent_probes.probe import Claim, OwnData, Probe, built_in_claims, built_in_probes
from latent_probes.runner.plan import Task
from latent_probes.session import SESSION_FIXTURE
from latent_probes.session.project import foreign_markers, is_built_in
from latent_probes.session.pytest_internals import fixture_definitions
from latent_probes.session.state import ProbeSession, ProbeTest

#: The parameter of a test whose model or data is not in this run. Such a test is deselected.
_NOT_IN_THIS_RUN = pytest.param(None, id="none")
_ENCODER_FIXTURES = ("encoder", *LINE_UP)


def _is_published_setup(claim: Claim, column: Column, settings: Settings) -> bool:
    """Whether the column is the claim's model with the study's readout and precision, so that its figures apply."""
    if column.name != claim.model:
        return False
    return claim.model == "var" or (settings.readout in (None, TRAINED[claim.model][1]) and settings.dtype == "float32")


def _claim_applies_to(claim: Claim, column: Column, settings: Settings) -> bool:
    """Whether a built-in claim is checked on this column: on the study's model, or as an extension on a similar one."""
    if settings.parent(column.name):
        return False
    if _is_published_setup(claim, column, settings) or (claim.model, column.name) == ("clip", "siglip"):
        return True
    if claim.model == "var" and column.spec.removeprefix("random:").startswith(("var-vae", "vq:")):
        return True
    standing_in = column.name if column.name in LINE_UP else settings.claims_as
    return claim.model == standing_in and claim.is_retrieval


def _parametrized_by_hand(test: pytest.Function, fixture: str) -> bool:
    for mark in test.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs["argnames"]
        if fixture in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return True
    return False


def _claim_of(test: pytest.Function) -> Claim | None:
    """The claim that the test is marked with. An id that is not built in gives a claim of the user's own."""
    if (mark := test.get_closest_marker("claim")) is None:
        return None
    marked = mark.args[0] if mark.args else mark.kwargs.get("id")
    if isinstance(marked, Claim):
        return marked
    if isinstance(marked, str) and marked in built_in_claims():
        return replace(built_in_claims()[marked], known=mark.kwargs.get("known"))
    if "claim" in foreign_markers(test.config):
        return None
    sentence = (inspect.getdoc(test.obj) or "").partition("\n")[0]
    return Claim(marked if isinstance(marked, str) else "", sentence, known=mark.kwargs.get("known"))


def _encoder_fixture(test: pytest.Function, claim: Claim | None) -> str | None:
    """The name of the fixture that gives the test its encoder."""
    requested = [name for name in test.fixturenames if name in _ENCODER_FIXTURES and uses_plugin_fixture(test, name)]
    if claim and claim.id in built_in_claims():
        return claim.model if claim.model in requested else None
    return "encoder" if "encoder" in requested else next(iter(requested), None)


def own_data_marker(test: pytest.Function) -> str | None:
    """For a built-in test that runs once for each probe on the user's data, the kind of data, such as photos."""
    for mark in test.iter_markers("probe"):
        if mark.args and isinstance(mark.args[0], OwnData):
            return mark.args[0].marker
    return None


def _parameters(item: pytest.Function) -> dict[str, Any]:
    return item.callspec.params if hasattr(item, "callspec") else {}


def _marked_probe(test: pytest.Function) -> object:
    """The probe, or the id, that the test is marked with."""
    marks = test.iter_markers("probe")
    return next((mark.args[0] for mark in marks if mark.args and not isinstance(mark.args[0], OwnData)), None)


def _twin_of(test: pytest.Function, session: ProbeSession) -> Probe | None:
    """The version on photos of the test's probe, if the run asks for twins. The test runs a second time for it."""
    probe = _marked_probe(test)
    if not isinstance(probe, Probe) or test.get_closest_marker("search") or not uses_plugin_fixture(test, "probe"):
        return None
    twin = session.registry.twin_of(built_in_probes().get(probe.id, probe) if is_built_in(test.path) else probe)
    return twin if twin and twin.id not in session.registry.disabled else None


def parametrize(metafunc: pytest.Metafunc, session: ProbeSession) -> None:
    """Run the test once for each encoder that it applies to, and for each probe on the user's data or twin."""
    if session.settings_error:
        return
    settings, test = session.runner.settings, metafunc.definition
    claim = _claim_of(test)
    fixture, columns = _encoder_fixture(test, claim), settings.columns
    if claim and claim.id in built_in_claims():
        columns = [column for column in columns if _claim_applies_to(claim, column, settings)]
    elif fixture != "encoder":
        fixture = None  # one model of the line-up, which needs no parameter
    if not test.get_closest_marker("probe"):  # a compressed column never fails a run, so only probes run on it
        columns = [column for column in columns if column.name not in settings.compressed]
    if fixture and not _parametrized_by_hand(test, fixture):
        metafunc.parametrize(fixture, [column.name for column in columns] or [_NOT_IN_THIS_RUN], indirect=True)
    if marker := own_data_marker(test):
        own = session.registry.own_data.get(marker, [])
        rows = [pytest.param(probe.id, marks=pytest.mark.probe(probe)) for probe in own]
        metafunc.parametrize("probe", rows or [_NOT_IN_THIS_RUN], indirect=True)
    elif twin := _twin_of(test, session):
        metafunc.parametrize("probe", [None, twin], ids=[pytest.HIDDEN_PARAM, twin.id], indirect=True)


def read_test(item: pytest.Function, session: ProbeSession) -> ProbeTest | None:
    """The test's encoder and task, or None if its model or data is not in this run."""
    claim = _claim_of(item)
    fixture, parameters = _encoder_fixture(item, claim), _parameters(item)
    encoder = parameters.get(fixture, fixture) if fixture else None
    if (fixture and encoder is None) or (own_data_marker(item) and parameters.get("probe") is None):
        return None
    if encoder not in session.runner.pool.columns:
        if claim and fixture:
            return None
        encoder = None
    test = ProbeTest(encoder, fixture=fixture, built_in=is_built_in(item.path))
    if claim:
        return _as_claim(item, test, claim, session)
    has_recorder = uses_plugin_fixture(item, "probe")
    marked = parameters["probe"] if has_recorder and isinstance(parameters.get("probe"), Probe) else _marked_probe(item)
    return _as_probe(item, test, marked, session) if marked is not None or has_recorder else test


def _as_claim(item: pytest.Function, test: ProbeTest, claim: Claim, session: ProbeSession) -> ProbeTest:
    """Give the test its claim's task. On any setup but the study's own, the task is an extension."""
    if test.encoder is None or not claim.id.strip() or item.get_closest_marker("probe"):
        wanted = claim.model if claim.id in built_in_claims() else "encoder"
        raise ProbeError(
            f'{item.nodeid} is not a whole claim. Mark it with @pytest.mark.claim("some.id") and no probe marker, '
            f"and give it the fixture {wanted}."
        )
    if claim.known not in (None, "refuted", "unstable", "unchecked"):
        raise ProbeError(f"In {item.nodeid}, known= takes refuted, unstable or unchecked, not {claim.known!r}.")
    column, unchecked = session.runner.pool.columns[test.encoder], claim.result(test.encoder, "not-run")
    published = claim.id in built_in_claims() and _is_published_setup(claim, column, session.runner.settings)
    task = Task(kind="claim" if published else "extension", id=claim.id, encoder=test.encoder, unchecked=unchecked)
    return replace(test, task=task, claim=claim)


def _as_probe(item: pytest.Function, test: ProbeTest, marked: object, session: ProbeSession) -> ProbeTest | None:
    """Give the test its probe's task. None for a counterexample search that this run does not do."""
    name = marked.id if isinstance(marked, Probe) else marked
    by_parameter = test.fixture in _parameters(item)
    if not isinstance(name, str) or not name.strip() or test.encoder is None or not by_parameter:
        raise ProbeError(
            f'{item.nodeid} is not a whole probe. Mark it with @pytest.mark.probe("some.id"), and give it the '
            "fixtures encoder and probe. If your project has a fixture of either name, rename that."
        )
    probe = marked if isinstance(marked, Probe) else None
    if test.built_in and not own_data_marker(item):  # in a checkout, pytest imports its own copy of the module
        probe = built_in_probes().get(name, probe)
    is_search = item.get_closest_marker("search") is not None
    if is_search and not session.runner.is_searched(test.encoder):
        return None
    return replace(test, probe=probe, task=Task(kind="search" if is_search else "probe", id=name, encoder=test.encoder))


def resolves_to_plugin(definitions: Sequence[Any], fixture: str) -> bool:
    """Whether a fixture name leads to the plugin's fixture. A project's own replaces it, unless that requests it."""
    for definition in reversed(definitions):
        if SESSION_FIXTURE in definition.argnames:
            return True
        if fixture not in definition.argnames:
            break
    return False


def uses_plugin_fixture(test: pytest.Function, fixture: str) -> bool:
    return resolves_to_plugin(fixture_definitions(test).get(fixture, ()), fixture)
