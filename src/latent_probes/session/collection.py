"""Collection: which encoder each test gets, which slot it fills, and in what order the tests run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from latent_probes.columns import Column
from latent_probes.encoders.cache import digest
from latent_probes.encoders.spec import LINE_UP, TRAINED
from latent_probes.errors import ProbeError, UnavailableError, did_you_mean, listed
from latent_probes.gate import Gate
from latent_probes.plugin import SESSION_FIXTURE
from latent_probes.probing.claims import CLAIMS, RETRIEVALS, Claim
from latent_probes.results.baseline import counterpart
from latent_probes.session.state import TASK, Plan, Session, Slot, Task
from latent_probes.settings import Settings

GROUP_PREFIX = "encoder-"
#: The parameter of a test that nothing in this run is for. Such a test is deselected.
_NOBODY = pytest.param(None, id="none")


def _as_published(claim: Claim, column: Column, settings: Settings) -> bool:
    if column.name != claim.model:
        return False
    return claim.model == "var" or (settings.readout in (None, TRAINED[claim.model][1]) and settings.dtype == "float32")


def _is_asked(claim: Claim, column: Column, settings: Settings) -> bool:
    if _as_published(claim, column, settings) or (claim.model, column.name) == ("clip", "siglip"):
        return True
    if claim.model == "var" and column.spec.removeprefix("random:").startswith(("var-vae", "vq:")):
        return True
    standing_in = column.name if column.name in LINE_UP else settings.claims_as
    return claim.model == standing_in and claim.experiment in RETRIEVALS


def _ours(metafunc: pytest.Metafunc, fixture: str) -> bool:
    """A project may have a fixture of the same name, or may parametrize it itself."""
    definitions = metafunc._arg2fixturedefs.get(fixture, ())
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs["argnames"]
        if fixture in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return False
    return any(SESSION_FIXTURE in definition.argnames for definition in definitions)


def parametrize(metafunc: pytest.Metafunc, session: Session) -> None:
    if session.fault:
        return
    settings, test = session.run.settings, metafunc.definition
    fixture, columns = "encoder", settings.columns
    if (mark := test.get_closest_marker("claim")) and mark.args and mark.args[0] in CLAIMS:
        claim = CLAIMS[mark.args[0]]
        fixture, columns = claim.model, [column for column in columns if _is_asked(claim, column, settings)]
    if _ours(metafunc, fixture):
        metafunc.parametrize(fixture, [column.name for column in columns] or [_NOBODY], indirect=True)
    if (mark := test.get_closest_marker("probe")) and (kind := mark.kwargs.get("own_data")):
        own = [probe.id for probe in session.run.own_data if kind in probe.markers]
        rows = [pytest.param(name, marks=pytest.mark.probe(name)) for name in own]
        metafunc.parametrize("probe", rows or [_NOBODY], indirect=True)


class Absence(pytest.Item):
    """Stands for what could not be collected, and fails in its place."""

    def __init__(self, *, error: ProbeError, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.error = error

    def runtest(self) -> None:
        if TASK in self.stash:
            raise self.error
        pytest.fail(str(self.error), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _parameters(item: pytest.Item) -> dict[str, Any]:
    return getattr(getattr(item, "callspec", None), "params", {})


class Collector:
    def __init__(self, session: Session) -> None:
        self.session, self.config = session, session.config
        self._collected: set[str] = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> Generator[None]:
        """-m and -k deselect at the yield."""
        ours = [item for item in items if SESSION_FIXTURE in getattr(item, "fixturenames", ())]
        try:
            if self.session.fault:
                raise ProbeError(self.session.fault)
            self._assign(ours, items)
            items += self._absent_from_baseline(session)
        except ProbeError as error:
            yield
            if set(ours) & set(items):
                self._refuse(error, session, items)
            return
        yield
        order = list(self.session.run.lineup.columns)
        places = [index for index, item in enumerate(items) if TASK in item.stash and item.stash[TASK].encoder]
        by_encoder = sorted(
            (items[index] for index in places), key=lambda item: order.index(item.stash[TASK].encoder or "")
        )
        for index, item in zip(places, by_encoder, strict=True):
            items[index] = item
            if hasattr(self.config, "workerinput"):
                item.add_marker(pytest.mark.xdist_group(GROUP_PREFIX + digest(item.stash[TASK].encoder)[:8]))
        try:
            self._plan([item for item in items if TASK in item.stash])
        except ProbeError as error:
            self._refuse(error, session, items)

    def _refuse(self, error: ProbeError, session: pytest.Session, items: list[pytest.Item]) -> None:
        if not hasattr(self.config, "workerinput"):
            raise pytest.UsageError(str(error))
        items[:] = [Absence.from_parent(session, name="latent-probes", error=error)]  # a worker has no usage errors

    def _assign(self, ours: list[pytest.Item], items: list[pytest.Item]) -> None:
        unwanted = []
        for item in ours:
            chosen = {
                name: value for name, value in _parameters(item).items() if name in ("encoder", "probe", *LINE_UP)
            }
            encoder = next((value for name, value in chosen.items() if name != "probe"), None)
            slot = None if None in chosen.values() else self._slot(item, encoder)
            if None in chosen.values() or (slot and slot.kind == "search" and not self.session.run.settings.search):
                unwanted.append(item)
            else:
                item.stash[TASK] = Task(encoder if encoder in self.session.run.lineup.columns else None, slot)
        self.config.hook.pytest_deselected(items=unwanted)
        items[:] = [item for item in items if item not in unwanted]
        slots = [slot for item in items if TASK in item.stash and (slot := item.stash[TASK].slot)]
        self._collected = {slot.id for slot in slots if slot.kind == "probe"}
        counts = Counter((slot.id, slot.kind, slot.encoder) for slot in slots)
        if twice := sorted({name for (name, *_), count in counts.items() if count > 1}):
            raise ProbeError(f"More than one test measures {listed(twice)}. Give each its own @pytest.mark.probe id.")

    def _slot(self, item: pytest.Item, encoder: str | None) -> Slot | None:
        run = self.session.run
        if (mark := item.get_closest_marker("claim")) and encoder and mark.args and mark.args[0] in CLAIMS:
            published = _as_published(CLAIMS[mark.args[0]], run.lineup.columns[encoder], run.settings)
            return Slot(kind="claim" if published else "extension", id=mark.args[0], encoder=encoder)
        names = [mark.args[0] for mark in item.iter_markers("probe") if mark.args]
        if not names and "probe" not in getattr(item, "fixturenames", ()):
            return None
        if not names or not isinstance(names[0], str) or not names[0].strip() or encoder not in run.lineup.columns:
            raise ProbeError(
                f'{item.nodeid} is not a whole probe. Mark it with @pytest.mark.probe("some.id"), '
                "and give it the fixtures encoder and probe."
            )
        return Slot(kind="search" if item.get_closest_marker("search") else "probe", id=names[0], encoder=encoder)

    def _is_whole_suite(self) -> bool:
        """Whether the run was meant to hold every probe, short of what -m and -k leave out."""
        no_paths = self.config.args_source != pytest.Config.ArgsSource.ARGS
        return self.config.option.probe_suite or (no_paths and self.session.probes.keys() <= self._collected)

    def _absent_from_baseline(self, session: pytest.Session) -> list[pytest.Item]:
        """A probe that has vanished must not turn the gate green. It keeps its markers, so -m still applies."""
        settings, absent = self.session.run.settings, []
        if settings.baseline is None or not self._is_whole_suite():
            return []
        error = UnavailableError("No test measures it. Restore the test or its data, or drop it with accept --replace.")
        for column in settings.columns:
            for old in settings.baseline.results:
                if old.encoder == counterpart(settings.baseline, column.name) and old.probe not in self._collected:
                    item = Absence.from_parent(session, name=f"{old.probe}[{column.name}]", error=error)
                    item.stash[TASK] = Task(column.name, Slot(kind="probe", id=old.probe, encoder=column.name))
                    item.own_markers += [pytest.Mark(name, (), {}, _ispytest=True) for name in old.markers]
                    absent.append(item)
        return list(absent)

    def _plan(self, selected: list[pytest.Item]) -> None:
        run, plan = self.session.run, Plan()
        plan.slots = {item.nodeid: slot for item in selected if (slot := item.stash[TASK].slot)}
        if not plan.slots:
            return
        policy, baseline = run.settings.policy, run.settings.baseline
        chosen = {slot.id for slot in plan.slots.values() if slot.kind == "probe"}
        known = self._collected | self.session.probes.keys() | {r.probe for r in (baseline.results if baseline else [])}
        plan.deselected = sorted(known - chosen)
        demanded = [line.partition("=")[0].strip() for line in self.config.getoption("probe_require") or []]
        in_settings = [*policy.required, *policy.tolerances, *policy.directions] if self._is_whole_suite() else []
        for name in filter(None, demanded + in_settings):
            if name not in known:
                raise ProbeError(
                    f"The settings name the unknown probe {name!r}.{did_you_mean(name, known)} See latent-probes list."
                )
        if left_out := [name for name in demanded if name not in chosen]:
            raise ProbeError(
                f"{listed(left_out)} is required, but not selected. Widen -m or -k, or drop the requirement."
            )
        if self.config.getoption("probe_baseline") and baseline and not chosen & {r.probe for r in baseline.results}:
            raise ProbeError("No selected probe is in the baseline, so nothing would be gated. Widen -m or -k.")
        self.session.plan, run.gate = plan, Gate(policy, plan.probe_tests)
        if not hasattr(self.config, "workerinput") and not self.config.option.collectonly:
            self.config.pluginmanager.get_plugin("latent-probes-report").check_folder()  # type: ignore[union-attr]

    def pytest_report_collectionfinish(self) -> list[str]:
        if not self.session.plan.slots:
            return []
        run = self.session.run
        names = listed(dict.fromkeys(slot.encoder for slot in self.session.plan.slots.values()), 8)
        return [
            f"latent-probes: {names} on {run.options.device}, {run.settings.trials} trials, seed {run.settings.seed}"
        ]
