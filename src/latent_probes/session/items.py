"""Reading one test: which encoders it runs on, and which task it does."""

from __future__ import annotations

import inspect
from dataclasses import replace

import pytest

from latent_probes.encoders.spec import LINE_UP, TRAINED
from latent_probes.errors import ProbeError
from latent_probes.options.columns import Column
from latent_probes.options.settings import Settings
from latent_probes.probe import Claim, OwnData, Probe, built_in_claims, built_in_probes
from latent_probes.runner.plan import Task
from latent_probes.session.project import foreign_markers, is_built_in
from latent_probes.session.shadowing import gets_ours
from latent_probes.session.state import ProbeSession, ProbeTest

#: The parameter of a test that nothing in this run is for. Such a test is deselected.
_NOBODY = pytest.param(None, id="none")
_ENCODER_FIXTURES = ("encoder", *LINE_UP)


def _as_published(claim: Claim, column: Column, settings: Settings) -> bool:
    if column.name != claim.model:
        return False
    return claim.model == "var" or (settings.readout in (None, TRAINED[claim.model][1]) and settings.dtype == "float32")


def _is_asked(claim: Claim, column: Column, settings: Settings) -> bool:
    if settings.rests_on(column.name):
        return False
    if _as_published(claim, column, settings) or (claim.model, column.name) == ("clip", "siglip"):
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
    """The study's claim of that id, or else the user's own."""
    if (mark := test.get_closest_marker("claim")) is None:
        return None
    given = mark.args[0] if mark.args else mark.kwargs.get("id")
    if isinstance(given, Claim):
        return given
    if isinstance(given, str) and given in built_in_claims():
        return replace(built_in_claims()[given], known=mark.kwargs.get("known"))
    if "claim" in foreign_markers(test.config):
        return None
    sentence = (inspect.getdoc(test.obj) or "").partition("\n")[0]
    return Claim(given if isinstance(given, str) else "", sentence, known=mark.kwargs.get("known"))


def _subject_fixture(test: pytest.Function, claim: Claim | None) -> str | None:
    ours = [name for name in test.fixturenames if name in _ENCODER_FIXTURES and gets_ours(test, name)]
    if claim and claim.id in built_in_claims():
        return claim.model if claim.model in ours else None
    return "encoder" if "encoder" in ours else next(iter(ours), None)


def own_data_marker(test: pytest.Function) -> str | None:
    for mark in test.iter_markers("probe"):
        if mark.args and isinstance(mark.args[0], OwnData):
            return mark.args[0].marker
        if "own_data" in mark.kwargs:
            return str(mark.kwargs["own_data"])
    return None


def _named(test: pytest.Function) -> object:
    """The probe, or the id, that the test is marked with."""
    marks = test.iter_markers("probe")
    return next((mark.args[0] for mark in marks if mark.args and not isinstance(mark.args[0], OwnData)), None)


def _twin(test: pytest.Function, session: ProbeSession) -> Probe | None:
    """The twin for which the test runs a second time."""
    probe = _named(test)
    if not isinstance(probe, Probe) or test.get_closest_marker("search") or not gets_ours(test, "probe"):
        return None
    twin = session.catalogue.twin_of(built_in_probes().get(probe.id, probe) if is_built_in(test.path) else probe)
    return twin if twin and twin.id not in session.catalogue.switched_off else None


def parametrize(metafunc: pytest.Metafunc, session: ProbeSession) -> None:
    if session.fault:
        return
    settings, test = session.run.settings, metafunc.definition
    fixture, columns = _subject_fixture(test, claim := _claim_of(test)), settings.columns
    if claim and claim.id in built_in_claims():
        columns = [column for column in columns if _is_asked(claim, column, settings)]
    elif fixture != "encoder":
        fixture = None  # one model of the line-up, which needs no parameter
    if not test.get_closest_marker("probe"):  # compressed columns inform, so nothing is asserted of them
        columns = [column for column in columns if column.name not in settings.compressed]
    if fixture and not _parametrized_by_hand(test, fixture):
        metafunc.parametrize(fixture, [column.name for column in columns] or [_NOBODY], indirect=True)
    if marker := own_data_marker(test):
        own = session.catalogue.own_data.get(marker, [])
        rows = [pytest.param(probe.id, marks=pytest.mark.probe(probe)) for probe in own]
        metafunc.parametrize("probe", rows or [_NOBODY], indirect=True)
    elif twin := _twin(test, session):
        metafunc.parametrize("probe", [None, twin], ids=[pytest.HIDDEN_PARAM, twin.id], indirect=True)


def read_test(item: pytest.Function, session: ProbeSession) -> ProbeTest | None:
    """None for a test that nothing in this run is for."""
    fixture = _subject_fixture(item, claim := _claim_of(item))
    given = getattr(getattr(item, "callspec", None), "params", {})
    encoder = given.get(fixture, fixture)
    if (fixture and encoder is None) or (own_data_marker(item) and given.get("probe") is None):
        return None
    if encoder not in session.run.lineup.columns:
        if claim and fixture:
            return None
        encoder = None
    test = ProbeTest(encoder, fixture=fixture, built_in=is_built_in(item.path))
    if claim:
        return _as_claim(item, test, claim, session)
    records = gets_ours(item, "probe")
    named = given["probe"] if records and isinstance(given.get("probe"), Probe) else _named(item)
    return _as_probe(item, test, named, session) if named is not None or records else test


def _as_claim(item: pytest.Function, test: ProbeTest, claim: Claim, session: ProbeSession) -> ProbeTest:
    if test.encoder is None or not claim.id.strip() or item.get_closest_marker("probe"):
        wanted = claim.model if claim.id in built_in_claims() else "encoder"
        raise ProbeError(
            f'{item.nodeid} is not a whole claim. Mark it with @pytest.mark.claim("some.id") and no probe marker, '
            f"and give it the fixture {wanted}."
        )
    if claim.known not in (None, "refuted", "unstable", "unchecked"):
        raise ProbeError(f"In {item.nodeid}, known= takes refuted, unstable or unchecked, not {claim.known!r}.")
    column, unchecked = session.run.lineup.columns[test.encoder], claim.result(test.encoder, "not-run")
    published = claim.id in built_in_claims() and _as_published(claim, column, session.run.settings)
    task = Task(kind="claim" if published else "extension", id=claim.id, encoder=test.encoder, unchecked=unchecked)
    return replace(test, task=task, claim=claim)


def _as_probe(item: pytest.Function, test: ProbeTest, named: object, session: ProbeSession) -> ProbeTest | None:
    name = named.id if isinstance(named, Probe) else named
    by_parameter = test.fixture in getattr(getattr(item, "callspec", None), "params", {})
    if not isinstance(name, str) or not name.strip() or test.encoder is None or not by_parameter:
        raise ProbeError(
            f'{item.nodeid} is not a whole probe. Mark it with @pytest.mark.probe("some.id"), and give it the '
            "fixtures encoder and probe. If your project has a fixture of either name, rename that."
        )
    probe = named if isinstance(named, Probe) else None
    if test.built_in and not own_data_marker(item):  # in a checkout, pytest imports its own copy of the module
        probe = built_in_probes().get(name, probe)
    is_search = item.get_closest_marker("search") is not None
    if is_search and not session.run.is_searched(test.encoder):
        return None
    return replace(test, probe=probe, task=Task(kind="search" if is_search else "probe", id=name, encoder=test.encoder))
