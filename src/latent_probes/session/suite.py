"""`--probe-suite`, which `latent-probes run` passes: collect the built-in probes and the project's own, and no more."""

from __future__ import annotations

import glob
from collections.abc import Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from latent_probes.probe import SUITE, suite_files
from latent_probes.session.items import resolves_to_plugin
from latent_probes.session.project import from_root, is_built_in, is_test_file, may_hold_probes, own_test_files
from latent_probes.session.pytest_internals import InstalledModule, argument_names, direct_fixtures, fixture_definitions
from latent_probes.session.start import session_of


class BuiltInModule(InstalledModule):
    package = SUITE


class Suite:
    """Adds the built-in test modules to the collection.

    Unless paths are given, the whole project is collected too, and `Collector` keeps the files that hold a probe.
    """

    def __init__(self, config: pytest.Config, fixtures: Mapping[str, object]) -> None:
        self.config, self.fixtures = config, fixtures
        pytest.register_assert_rewrite(*(f"{SUITE}.{file.stem}" for file in suite_files()))

    @property
    def _collects_whole_project(self) -> bool:
        return self.config.args_source != pytest.Config.ArgsSource.ARGS

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        """Start from the project's `testpaths`, whichever folder the command runs in."""
        if not self._collects_whole_project:
            return
        config, root = self.config, self.config.rootpath
        test_paths = [
            root / match
            for pattern in config.getini("testpaths")
            for match in sorted(glob.glob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
        ]
        if test_paths:
            config.args[:] = [str(path) for path in test_paths if path == root or not self._is_ignored(path)]
        else:
            config.args[:] = [str(config.invocation_params.dir)]

    def _is_ignored(self, path: Path) -> bool:
        return is_built_in(path) or self.config.hook.pytest_ignore_collect(collection_path=path, config=self.config)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Skip doctests and other plugins' files, which hold no probe."""
        is_other = collection_path.is_file() and not is_test_file(self.config, collection_path)
        return True if self._collects_whole_project and is_other else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if metafunc.definition.getparent(BuiltInModule):
            _drop_conflicting_autouse(metafunc, self.fixtures)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        if isinstance(collector, BuiltInModule):
            vars(collector.obj).update(self.fixtures)  # a module's own fixtures outrank a project's of the same name
            return (yield)
        try:
            report = yield
        except SystemExit as error:  # a script with a test's name must not end the run, least of all with status 0
            report = pytest.CollectReport(collector.nodeid, "failed", f"Importing it raised {error!r}.", [])
        if isinstance(collector, pytest.Session):
            report.result[:0] = [
                BuiltInModule.from_parent(collector, path=file, nodeid=f"latent_probes/probes/{file.name}")
                for file in suite_files()
            ]
        elif self._collects_whole_project and not report.passed:
            return self._excuse_if_unrelated(collector.path, report)
        return report

    def _excuse_if_unrelated(self, path: Path, report: pytest.CollectReport) -> pytest.CollectReport:
        """Turn a collection error into a note, unless the path may hold probes."""
        if any(may_hold_probes(self.config, file) for file in own_test_files(self.config, path)):
            return report
        session_of(self.config).uncollected.append(from_root(self.config, path))
        return pytest.CollectReport(report.nodeid, "passed", None, [])


def _with_dependencies(definitions: Mapping[str, Sequence[Any]], fixtures: Iterable[str]) -> set[str]:
    """The names of these fixtures, and of all that they request directly or indirectly."""
    names, waiting = set(), list(fixtures)
    while waiting:
        if (name := waiting.pop()) not in names:
            names.add(name)
            waiting += [needed for definition in definitions.get(name, ()) for needed in definition.argnames]
    return names


def _drop_conflicting_autouse(metafunc: pytest.Metafunc, plugin_fixtures: Iterable[str]) -> None:
    """Take from a built-in test the autouse fixtures that are, or request, the project's own `encoder` and the like.

    In a built-in test those names mean the plugin's fixtures, which the project's code does not expect.
    """
    test = metafunc.definition
    definitions = fixture_definitions(test)
    shadowed = {
        name for name in plugin_fixtures if name in definitions and not resolves_to_plugin(definitions[name][:-1], name)
    }
    if shadowed:
        harmless = [name for name in direct_fixtures(test) if not _with_dependencies(definitions, [name]) & shadowed]
        kept = _with_dependencies(definitions, [*argument_names(test), *harmless])
        metafunc.fixturenames[:] = [name for name in metafunc.fixturenames if name in kept]
