"""`--probe-suite`: the installed probes and the project's own, and no other test."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Generator, Iterator
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest

import latent_probes.probes

FOLDER = Path(latent_probes.probes.__file__).parent
_MENTIONS_A_PROBE = re.compile(rb"mark\.probe\b")


class BuiltInModule(pytest.Module):
    """Imported by its installed name, so the project's import mode and conftest files do not come into it."""

    def _getobj(self) -> ModuleType:
        return import_module(f"latent_probes.probes.{self.path.stem}")


def _is_built_in(file: Path) -> bool:
    """In a checkout of this project, the built-in probes would otherwise also count as the project's own."""
    return file.parent.name == "probes" and (file.parents[1] / "src" / "latent_probes" / "plugin.py").is_file()


class Suite:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        pytest.register_assert_rewrite(*(f"latent_probes.probes.{file.stem}" for file in FOLDER.glob("test_*.py")))
        if config.args_source != pytest.Config.ArgsSource.ARGS:
            config.args[:] = [str(file) for file in self._own_probes()]

    def _own_probes(self) -> Iterator[Path]:
        """Test files with a probe in them. The project's other tests are not even imported."""
        config = self.config
        patterns, skipped = config.getini("python_files"), config.getini("norecursedirs")
        places = []
        for pattern in config.getini("testpaths"):
            places += sorted(glob.glob(pattern, root_dir=config.rootpath, recursive=True))  # noqa: PTH207
        for top in [config.rootpath / place for place in places] or [config.invocation_params.dir]:
            files = [top] if top.is_file() else []
            for parent, folders, names in os.walk(top):
                environment = "pyvenv.cfg" in names or "conda-meta" in folders
                folders[:] = [f for f in sorted(folders) if not environment and not any(fnmatch(f, s) for s in skipped)]
                files += [Path(parent, n) for n in sorted(names) if any(fnmatch(n, p) for p in patterns)]
            yield from (
                f for f in files if f.is_file() and _MENTIONS_A_PROBE.search(f.read_bytes()) and not _is_built_in(f)
            )

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            report.result[:0] = [
                BuiltInModule.from_parent(collector, path=file, nodeid=f"latent_probes/probes/{file.name}")
                for file in sorted(FOLDER.glob("test_*.py"))
            ]
        return report
