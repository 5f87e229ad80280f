"""The user's project: its files and markers, and the part of it that this run selects."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from pathlib import Path

import pytest

from latent_probes.gate.demands import includes
from latent_probes.options.declarations import MARKERS
from latent_probes.probe import suite_files
from latent_probes.results.model import Selection

#: The start of the node id of a test that stands for a lost probe.
LOST_PREFIX = "latent-probes::"
#: A probe whose id is worked out, and so cannot be found by reading its file.
_COMPUTED_ID = re.compile(rb"""(mark\.probe|\bProbe)\(\s*(f["']|[a-z_])""")


def is_built_in(file: Path) -> bool:
    """Whether it is in the installed suite, or in a checkout of this project."""
    if file.parent.name != "probes":
        return False
    return file in suite_files() or (file.parents[1] / "src" / "latent_probes" / "plugin.py").is_file()


def foreign_markers(config: pytest.Config) -> set[str]:
    """The markers that pytest, other plugins or the project have registered."""
    ours = {f"{name}: {text}" for name, text in MARKERS.items()}
    return {re.split(r"[:(]", line)[0].strip() for line in config.getini("markers") if line not in ours}


def python_files(config: pytest.Config, top: Path, ignored: Callable[[Path], bool]) -> Iterator[Path]:
    skipped = config.getini("norecursedirs")
    if top.is_file() and not ignored(top):
        yield top
    for parent, folders, names in () if ignored(top) else os.walk(top):
        if "pyvenv.cfg" in names or "conda-meta" in folders:
            folders.clear()
        entered = [name for name in sorted(folders) if not any(fnmatch(name, pattern) for pattern in skipped)]
        folders[:] = [name for name in entered if not ignored(Path(parent, name))]
        files = [Path(parent, name) for name in sorted(names) if name.endswith(".py")]
        yield from (file for file in files if file.is_file() and not ignored(file))


def from_root(config: pytest.Config, text: str | Path) -> str:
    """A path or node id of the command line, as node ids spell it."""
    path, separator, rest = str(text).partition("::")
    return Path(os.path.relpath(config.invocation_params.dir / path, config.rootpath)).as_posix() + separator + rest


def selection_of(config: pytest.Config, without: list[str]) -> Selection:
    option, failed = config.option, {}
    if getattr(option, "lf", False):
        failed = config.cache.get("cache/lastfailed", {})
    if failed:  # pytest collects only what failed last time
        lost = [test.removeprefix(LOST_PREFIX).rpartition("[")[0] for test in failed if test.startswith(LOST_PREFIX)]
        return Selection(probes=lost)
    given: list[str | Path] = []
    if config.args_source == pytest.Config.ArgsSource.ARGS:
        given += config.args
    elif not (config.getini("testpaths") and (option.probe_suite or config.invocation_params.dir == config.rootpath)):
        given.append(config.invocation_params.dir)
    paths = [from_root(config, path) for path in given]
    ignored = [from_root(config, path) for path in [*(option.ignore or []), *(option.ignore_glob or [])]]
    return Selection(
        markers=option.markexpr,
        keywords=option.keyword,
        paths=[] if "." in paths else paths,
        ignored=ignored + (option.deselect or []),
        without=without,
    )


def is_outside(config: pytest.Config, selection: Selection, probe: str) -> bool:
    """Whether a file that the selection keeps pytest from collecting seems to hold the probe."""
    if selection.probes is None and not selection.paths and not selection.ignored:
        return False
    by_path = Selection(probes=selection.probes and [], paths=selection.paths, ignored=selection.ignored)
    quoted = re.compile(b"[\"']" + re.escape(probe.encode(errors="replace")) + b"[\"']")
    for file in python_files(config, config.rootpath, is_built_in):
        if not includes(by_path, probe, "", [], from_root(config, file)):
            text = file.read_bytes()
            if quoted.search(text) or _COMPUTED_ID.search(text):
                return True
    return False
