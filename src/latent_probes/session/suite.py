"""`--probe-suite`: the installed probes and the project's own, and no other test."""

from __future__ import annotations

import glob
from collections.abc import Generator, Mapping
from pathlib import Path

import pytest

from latent_probes.probe import SUITE, suite_files
from latent_probes.session.project import from_root, is_built_in, is_test_file, may_hold_probes, own_test_files
from latent_probes.session.pytest_internals import InstalledModule
from latent_probes.session.shadowing import drop_autouse_of_shadowing
from latent_probes.session.start import session_of


class BuiltInModule(InstalledModule):
    package = SUITE


class Suite:
    """Unless paths are given, pytest collects the whole project, and only the files that hold a probe are run."""

    def __init__(self, config: pytest.Config, fixtures: Mapping[str, object]) -> None:
        self.config, self.fixtures = config, fixtures
        pytest.register_assert_rewrite(*(f"{SUITE}.{file.stem}" for file in suite_files()))

    @property
    def _is_looking(self) -> bool:
        return self.config.args_source != pytest.Config.ArgsSource.ARGS

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        config, root = self.config, self.config.rootpath
        if self._is_looking:
            found = [glob.glob(pattern, root_dir=root, recursive=True) for pattern in config.getini("testpaths")]  # noqa: PTH207
            tops = [root / place for places in found for place in sorted(places)]
            kept = [top for top in tops if top == root or not self._is_ignored(top)]
            config.args[:] = map(str, kept if tops else [config.invocation_params.dir])

    def _is_ignored(self, path: Path) -> bool:
        return is_built_in(path) or self.config.hook.pytest_ignore_collect(collection_path=path, config=self.config)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Doctests and other plugins' files hold no probe."""
        is_other = collection_path.is_file() and not is_test_file(self.config, collection_path)
        return True if self._is_looking and is_other else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if metafunc.definition.getparent(BuiltInModule):
            drop_autouse_of_shadowing(metafunc, self.fixtures)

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
        elif self._is_looking and not report.passed:
            return self._unless_unrelated(collector.path, report)
        return report

    def _unless_unrelated(self, path: Path, report: pytest.CollectReport) -> pytest.CollectReport:
        if any(may_hold_probes(self.config, file) for file in own_test_files(self.config, path)):
            return report
        session_of(self.config).uncollected.append(from_root(self.config, path))
        return pytest.CollectReport(report.nodeid, "passed", None, [])
