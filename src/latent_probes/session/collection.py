"""From the collected tests to the run's plan, and the order in which the tests run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from latent_probes.common.progress import print_to_stderr
from latent_probes.encoders.cache import digest
from latent_probes.errors import ProbeError, UnavailableError, listed
from latent_probes.gate.selection import marker_of
from latent_probes.options.declarations import MARKERS
from latent_probes.probe import Probe, built_in_words, own_data_kinds
from latent_probes.reports.folder import check_folder
from latent_probes.results.results import Selection
from latent_probes.runner.plan import LOST, Task, checked_plan, lost_probes
from latent_probes.session import SESSION_FIXTURE
from latent_probes.session.items import own_data_marker, read_test, uses_plugin_fixture
from latent_probes.session.project import (
    LOST_PREFIX,
    foreign_markers,
    is_built_in,
    is_in_unselected_file,
    probe_markers,
    selection_of,
)
from latent_probes.session.pytest_internals import bare_mark
from latent_probes.session.state import PROBE_TEST, ProbeSession, ProbeTest, Schedule

#: Starts the name of the xdist group that holds one encoder's tests.
GROUP_PREFIX = "encoder-"


class _Placeholder(pytest.Item):
    """A test that the plugin adds, with no function or file behind it."""

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class LostProbe(_Placeholder):
    """Reports a probe that the baseline has and no test measures."""

    def runtest(self) -> None:
        raise UnavailableError(LOST)


class UsageErrorTest(_Placeholder):
    """Fails with a usage error, which an xdist worker has no other way to report."""

    def __init__(self, *, error: ProbeError, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.error = error

    def runtest(self) -> None:
        pytest.fail(str(self.error), pytrace=False)


def _tasks(items: list[pytest.Item]) -> dict[pytest.Item, Task]:
    return {item: task for item in items if PROBE_TEST in item.stash and (task := item.stash[PROBE_TEST].task)}


def _searches_of_measured(items: list[pytest.Item]) -> set[pytest.Item]:
    """The built-in counterexample search tests whose probe is measured too. In a gate, the measuring test searches."""
    tasks = _tasks(items)
    measured = {(task.id, task.encoder) for task in tasks.values() if task.kind == "probe"}
    return {
        item
        for item, task in tasks.items()
        if task.kind == "search" and item.stash[PROBE_TEST].built_in and (task.id, task.encoder) in measured
    }


def _has_recorder(item: pytest.Item) -> bool:
    return isinstance(item, pytest.Function) and uses_plugin_fixture(item, "probe")


class Collector:
    """The collection hooks, which give each test its task and build the run's `Schedule`."""

    def __init__(self, session: ProbeSession) -> None:
        self.session, self.config = session, session.config
        self._in_worker = hasattr(self.config, "workerinput")

    def _uses_plugin(self, item: pytest.Item) -> bool:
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
        """Read the tests, let -m, -k and other plugins deselect at the yield, and plan what is left."""
        if self.config.option.probe_suite and self.config.args_source != pytest.Config.ArgsSource.ARGS:
            markers = probe_markers(self.config)
            files = {item.path for item in items if _has_recorder(item) or any(map(item.get_closest_marker, markers))}
            self._deselect(items, {item for item in items if item.path not in files})
        probe_tests = [item for item in items if isinstance(item, pytest.Function) and self._uses_plugin(item)]
        project_markers = _project_markers(self.config, items)
        try:
            if self.session.settings_error:
                raise ProbeError(self.session.settings_error)
            self._attach_tasks(probe_tests, items)
        except ProbeError as error:
            if probe_tests and (self.config.option.probe_suite or self.config.option.markexpr):
                self._refuse(error, session, items)  # unread tests lack the markers that would select them
            yield
            if set(probe_tests) & set(items):
                self._refuse(error, session, items)
            return
        collected = {task.id for task in _tasks(items).values() if task.kind == "probe"}
        with _id_prefixes_as_markers(self.session, items, project_markers):
            yield
        if self.session.runner.settings.is_gated:
            self._deselect(items, _searches_of_measured(items))
        kinds = {own_data_marker(item) for item in probe_tests}
        selection = selection_of(self.config, without=[kind for kind in own_data_kinds() if kind not in kinds])
        try:
            self._plan(
                session, items, collected, selection, project_markers if self.config.option.probe_suite else set()
            )
        except ProbeError as error:
            self._refuse(error, session, items)

    def _refuse(self, error: ProbeError, session: pytest.Session, items: list[pytest.Item]) -> None:
        """Stop the run with a usage error. An xdist worker replaces all its tests with one that fails."""
        if not self._in_worker:
            raise pytest.UsageError(str(error))
        self.session.schedule = None
        self.config.option.markexpr = self.config.option.keyword = ""
        items[:] = [UsageErrorTest.from_parent(session, name="latent-probes", error=error)]

    def _attach_tasks(self, probe_tests: list[pytest.Function], items: list[pytest.Item]) -> None:
        """Stash a `ProbeTest` on each test. Deselect those with nothing to do, and replaced built-in probes."""
        tests = {item: test for item in probe_tests if (test := read_test(item, self.session))}
        registry = self.session.registry
        probes = [(test, test.task.id) for test in tests.values() if test.task and test.claim is None]
        users_ids = {name for test, name in probes if not test.built_in and test.task and test.task.kind == "probe"}
        registry.replace_built_ins(users_ids.intersection(name for test, name in probes if test.built_in))
        for item, test in tests.items():
            replaced = test.built_in and test.probe and registry.is_replaced(test.probe)
            if not replaced:
                item.stash[PROBE_TEST] = test
        self._deselect(items, {item for item in probe_tests if PROBE_TEST not in item.stash})
        counts = Counter((task.id, task.kind, task.encoder) for task in _tasks(items).values())
        if duplicates := sorted({name for (name, *_), count in counts.items() if count > 1}):
            raise ProbeError(f"More than one test measures {listed(duplicates)}. Give each its own id in its marker.")

    def _plan(
        self,
        root: pytest.Session,
        items: list[pytest.Item],
        collected: set[str],
        selection: Selection,
        project_markers: set[str],
    ) -> None:
        """Add a placeholder for each of the baseline's probes that no test measures, then check and store the plan."""
        runner, registry = self.session.runner, self.session.registry
        known = collected | registry.probes.keys() | registry.disabled
        without_test = {old.probe for old, _ in lost_probes(runner.settings, known, selection) if old.test is None}
        known |= {name for name in without_test if is_in_unselected_file(root, selection, name, if_unreadable=False)}
        for old, name in lost_probes(runner.settings, known, selection):
            title = f"{old.probe}[{name}]"
            items.append(lost := LostProbe.from_parent(root, name=title, nodeid=LOST_PREFIX + title))
            lost.stash[PROBE_TEST] = ProbeTest(name, Task(kind="probe", id=old.probe, encoder=name))
        if not items:
            return
        self._group_by_encoder(items)

        def is_unselected(name: str) -> bool:
            needs_data = bool(selection.without) and marker_of(name) in ("confounder", *own_data_kinds())
            return needs_data or is_in_unselected_file(root, selection, name, if_unreadable=True)

        notes = [f"The marker {word} is your own, so it selects no built-in probe." for word in sorted(project_markers)]
        if uncollected := self.session.uncollected:
            notes.append(f"{listed(uncollected)} could not be collected, so any probe there has not run.")
        tasks = _tasks(items)
        plan = checked_plan(
            runner.settings, list(tasks.values()), known, selection, registry.notes + notes, is_unselected
        )
        runner.check_all_data([probe for probe in dict.fromkeys(i.stash[PROBE_TEST].probe for i in tasks) if probe])
        if getattr(self.config, "workerinput", {}).get("workerid") == "gw0":  # the controller reads no photos
            print_to_stderr(runner.photos.summary(), past_capture=True)
        if tasks:
            self.session.schedule = Schedule(plan=plan, tests=[item.nodeid for item in tasks])
            if not self._in_worker and not self.config.option.collectonly:
                check_folder(runner.settings.report)

    def _group_by_encoder(self, items: list[pytest.Item]) -> None:
        """Sort the probes' tests by encoder, so that each model is loaded once. Other tests keep their positions."""
        settings = self.session.runner.settings
        order = [column.name for column in settings.columns]
        names = {item: name for item in items if PROBE_TEST in item.stash and (name := item.stash[PROBE_TEST].encoder)}
        positions = [index for index, item in enumerate(items) if item in names]
        for index, item in zip(positions, sorted(names, key=lambda item: order.index(names[item])), strict=True):
            items[index] = item
            if self._in_worker:
                model = settings.parent(names[item]) or names[item]
                item.add_marker(pytest.mark.xdist_group(GROUP_PREFIX + digest(model)[:8]))

    def pytest_report_collectionfinish(self) -> list[str]:
        if self.session.schedule is None:
            return []
        settings, names = self.session.runner.settings, listed(self.session.schedule.plan.job.cells, 8)
        trials = f"{settings.trials} to {settings.max_trials}" if settings.auto else str(settings.trials)
        if settings.baseline and "trials" not in settings.counted:
            trials = "the baseline's"
        device = self.session.runner.options.device
        header = f"latent-probes: {names} on {device}, {trials} trials, seed {settings.seed}"
        return [header, *self.session.runner.photos.summary()]


def _project_markers(config: pytest.Config, items: Sequence[pytest.Item]) -> set[str]:
    """The id prefixes of built-in probes that the project uses as markers of its own. They select no built-in probe."""
    used = {mark.name for item in items if not is_built_in(item.path) for mark in item.iter_markers()}
    return (used | foreign_markers(config)).intersection(built_in_words()).difference(MARKERS)


@contextmanager
def _id_prefixes_as_markers(
    session: ProbeSession, items: Sequence[pytest.Item], project_markers: set[str]
) -> Iterator[None]:
    """Mark each test with the word before the dot of its probe's id, so that `-m analogy` selects analogy.colour.

    The marks last only while -m and -k are applied: a probe called skip.connection must not be skipped.
    """
    added = []
    for item in items:
        if (test := item.stash.get(PROBE_TEST, None)) and test.task:
            words = {marker_of(test.task.id), *(test.probe.markers if test.probe else ())}
            added += [(item, bare_mark(word)) for word in words - (project_markers if test.built_in else set())]
    baseline = session.runner.settings.baseline
    old_results = baseline.results if baseline else []
    in_baseline = {word for result in old_results for word in (marker_of(result.probe), *result.markers)}
    for word in sorted({*(mark.name for _, mark in added), *in_baseline, *built_in_words()}):
        session.config.addinivalue_line("markers", f"{word}: the probes of that name")
    for item, mark in added:
        item.own_markers.append(mark)
    yield
    for item, mark in added:
        item.own_markers[:] = [other for other in item.own_markers if other is not mark]
