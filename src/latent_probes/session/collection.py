"""From the collected tests to the plan, and the order in which they run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from latent_probes.common.progress import say
from latent_probes.encoders.cache import digest
from latent_probes.errors import ProbeError, UnavailableError, listed
from latent_probes.gate.demands import word_of
from latent_probes.probe import Probe, own_data_kinds
from latent_probes.reports.folder import check_folder
from latent_probes.results.model import Selection
from latent_probes.runner.plan import LOST, Task, checked_plan, lost_probes
from latent_probes.session.items import own_data_marker, read_test
from latent_probes.session.markers import selectable_by_word, taken_words
from latent_probes.session.names import SESSION_FIXTURE
from latent_probes.session.project import LOST_PREFIX, is_outside, probe_markers, selection_of
from latent_probes.session.shadowing import gets_ours
from latent_probes.session.state import PROBE_TEST, ProbeSession, ProbeTest, Schedule

GROUP_PREFIX = "encoder-"


class _MadeUpTest(pytest.Item):
    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class LostProbe(_MadeUpTest):
    """Stands for a probe that the baseline has and no test measures."""

    def runtest(self) -> None:
        raise UnavailableError(LOST)


class Refusal(_MadeUpTest):
    """Fails with a usage error, which an xdist worker has no other way to report."""

    def __init__(self, *, error: ProbeError, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.error = error

    def runtest(self) -> None:
        pytest.fail(str(self.error), pytrace=False)


def _tasks(items: list[pytest.Item]) -> dict[pytest.Item, Task]:
    return {item: task for item in items if PROBE_TEST in item.stash and (task := item.stash[PROBE_TEST].task)}


def _searches_of_measured(items: list[pytest.Item]) -> set[pytest.Item]:
    """The built-in search tests of the probes that are measured too. In a gate, the probe's own test searches."""
    tasks = _tasks(items)
    measured = {(task.id, task.encoder) for task in tasks.values() if task.kind == "probe"}
    return {
        item
        for item, task in tasks.items()
        if task.kind == "search" and item.stash[PROBE_TEST].built_in and (task.id, task.encoder) in measured
    }


def _measures(item: pytest.Item) -> bool:
    return isinstance(item, pytest.Function) and gets_ours(item, "probe")


class Collector:
    def __init__(self, session: ProbeSession) -> None:
        self.session, self.config = session, session.config
        self._in_worker = hasattr(self.config, "workerinput")

    def _is_ours(self, item: pytest.Item) -> bool:
        if SESSION_FIXTURE in getattr(item, "fixturenames", ()):
            return True
        if any(mark.args and isinstance(mark.args[0], Probe) for mark in item.iter_markers("probe")):
            return True
        claimed = self.config.option.probe_suite and item.get_closest_marker("claim")
        return bool(claimed) and "claim" in probe_markers(self.config)

    def _deselect(self, items: list[pytest.Item], unwanted: set[pytest.Item]) -> None:
        self.config.hook.pytest_deselected(items=[item for item in items if item in unwanted])
        items[:] = [item for item in items if item not in unwanted]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> Generator[None]:
        """-m, -k and every other plugin deselect at the yield."""
        if self.config.option.probe_suite and self.config.args_source != pytest.Config.ArgsSource.ARGS:
            markers = probe_markers(self.config)
            files = {item.path for item in items if _measures(item) or any(map(item.get_closest_marker, markers))}
            self._deselect(items, {item for item in items if item.path not in files})
        ours = [item for item in items if isinstance(item, pytest.Function) and self._is_ours(item)]
        taken = taken_words(self.config, items)
        try:
            if self.session.fault:
                raise ProbeError(self.session.fault)
            self._read(ours, items)
        except ProbeError as error:
            if ours and (self.config.option.probe_suite or self.config.option.markexpr):
                self._refuse(error, session, items)  # which words would select its tests is not known
            yield
            if set(ours) & set(items):
                self._refuse(error, session, items)
            return
        collected = {task.id for task in _tasks(items).values() if task.kind == "probe"}
        with selectable_by_word(self.session, items, taken):
            yield
        if self.session.run.settings.is_gated:
            self._deselect(items, _searches_of_measured(items))
        kinds = {own_data_marker(item) for item in ours}
        selection = selection_of(self.config, without=[kind for kind in own_data_kinds() if kind not in kinds])
        try:
            self._plan(session, items, collected, selection, taken if self.config.option.probe_suite else set())
        except ProbeError as error:
            self._refuse(error, session, items)

    def _refuse(self, error: ProbeError, session: pytest.Session, items: list[pytest.Item]) -> None:
        if not self._in_worker:
            raise pytest.UsageError(str(error))
        self.session.schedule = None
        self.config.option.markexpr = self.config.option.keyword = ""
        items[:] = [Refusal.from_parent(session, name="latent-probes", error=error)]

    def _read(self, ours: list[pytest.Function], items: list[pytest.Item]) -> None:
        tests = {item: test for item in ours if (test := read_test(item, self.session))}
        catalogue = self.session.catalogue
        probes = [(test, test.task.id) for test in tests.values() if test.task and test.claim is None]
        users = {name for test, name in probes if not test.built_in and test.task and test.task.kind == "probe"}
        catalogue.give_way_to(users.intersection(name for test, name in probes if test.built_in))
        for item, test in tests.items():
            given_way = test.built_in and test.probe and catalogue.has_given_way(test.probe)
            if not given_way:
                item.stash[PROBE_TEST] = test
        self._deselect(items, {item for item in ours if PROBE_TEST not in item.stash})
        counts = Counter((task.id, task.kind, task.encoder) for task in _tasks(items).values())
        if twice := sorted({name for (name, *_), count in counts.items() if count > 1}):
            raise ProbeError(f"More than one test measures {listed(twice)}. Give each its own id in its marker.")

    def _plan(
        self, root: pytest.Session, items: list[pytest.Item], collected: set[str], selection: Selection, taken: set[str]
    ) -> None:
        run, catalogue = self.session.run, self.session.catalogue
        known = collected | catalogue.probes.keys() | catalogue.switched_off
        unplaced = {old.probe for old, _ in lost_probes(run.settings, known, selection) if old.test is None}
        known |= {name for name in unplaced if is_outside(root, selection, name, in_doubt=False)}
        for old, name in lost_probes(run.settings, known, selection):
            title = f"{old.probe}[{name}]"
            items.append(lost := LostProbe.from_parent(root, name=title, nodeid=LOST_PREFIX + title))
            lost.stash[PROBE_TEST] = ProbeTest(name, Task(kind="probe", id=old.probe, encoder=name))
        if not items:
            return
        self._group_by_encoder(items)

        def elsewhere(name: str) -> bool:
            needs_data = bool(selection.without) and word_of(name) in ("photos", "confounder")
            return needs_data or is_outside(root, selection, name, in_doubt=True)

        notes = [f"The marker {word} is your own, so it selects no built-in probe." for word in sorted(taken)]
        if uncollected := self.session.uncollected:
            notes.append(f"{listed(uncollected)} could not be collected, so any probe there has not run.")
        tasks = _tasks(items)
        plan = checked_plan(run.settings, list(tasks.values()), known, selection, catalogue.notes + notes, elsewhere)
        for probe in dict.fromkeys(item.stash[PROBE_TEST].probe for item in tasks):
            if probe is not None:
                run.check_data(probe)
        if getattr(self.config, "workerinput", {}).get("workerid") == "gw0":  # the controller reads no photos
            say(run.photos_read(), past_capture=True)
        if tasks:
            self.session.schedule = Schedule(plan=plan, tests=[item.nodeid for item in tasks])
            if not self._in_worker and not self.config.option.collectonly:
                check_folder(run.settings.report)

    def _group_by_encoder(self, items: list[pytest.Item]) -> None:
        """Each model is then loaded once. Other tests keep their places."""
        settings = self.session.run.settings
        order = [column.name for column in settings.columns]
        names = {item: name for item in items if PROBE_TEST in item.stash and (name := item.stash[PROBE_TEST].encoder)}
        places = [index for index, item in enumerate(items) if item in names]
        for index, item in zip(places, sorted(names, key=lambda item: order.index(names[item])), strict=True):
            items[index] = item
            if self._in_worker:
                model = settings.rests_on(names[item]) or names[item]
                item.add_marker(pytest.mark.xdist_group(GROUP_PREFIX + digest(model)[:8]))

    def pytest_report_collectionfinish(self) -> list[str]:
        if self.session.schedule is None:
            return []
        settings, names = self.session.run.settings, listed(self.session.schedule.plan.job.cells, 8)
        trials = f"{settings.trials} to {settings.max_trials}" if settings.auto else str(settings.trials)
        if settings.baseline and "trials" not in settings.counted:
            trials = "the baseline's"
        header = f"latent-probes: {names} on {self.session.run.options.device}, {trials} trials, seed {settings.seed}"
        return [header, *self.session.run.photos_read()]
