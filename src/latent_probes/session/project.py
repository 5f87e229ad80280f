"""The user's project: its test files, its markers, and which of its tests this run selects."""

from __future__ import annotations

import os
import re
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import pytest

from latent_probes.gate.selection import includes
from latent_probes.options.declarations import MARKERS
from latent_probes.probe import suite_files
from latent_probes.results.results import Selection

#: Starts the node id of the placeholder test for a probe that the baseline has and no test measures.
LOST_PREFIX = "latent-probes::"


def is_built_in(file: Path) -> bool:
    """Whether a test file belongs to the built-in suite, installed or in a checkout of latent-probes."""
    if file.parent.name != "probes":
        return False
    return file in suite_files() or (file.parents[1] / "src" / "latent_probes" / "plugin.py").is_file()


def foreign_markers(config: pytest.Config) -> set[str]:
    """The markers that pytest, other plugins or the project have registered."""
    ours = {f"{name}: {text}" for name, text in MARKERS.items()}
    return {re.split(r"[:(]", line)[0].strip() for line in config.getini("markers") if line not in ours}


def is_test_file(config: pytest.Config, file: Path) -> bool:
    return any(file.match(pattern) for pattern in config.getini("python_files")) and not is_built_in(file)


def own_test_files(config: pytest.Config, top: Path) -> Iterator[Path]:
    """The user's test files under `top`, outside virtual environments and pytest's `norecursedirs`."""
    if top.is_file():
        yield top
    for parent, folders, names in os.walk(top):
        if "pyvenv.cfg" in names or "conda-meta" in folders:
            folders.clear()
        folders[:] = [name for name in folders if not any(fnmatch(name, p) for p in config.getini("norecursedirs"))]
        yield from (file for name in names if is_test_file(config, file := Path(parent, name)) and file.is_file())


def probe_markers(config: pytest.Config) -> set[str]:
    """The markers that make a test a probe or a claim. A project may have a `claim` marker of its own."""
    return {"probe", "claim"} - (foreign_markers(config) & {"claim"})


def may_hold_probes(config: pytest.Config, file: Path) -> bool:
    """Guess from its identifiers whether a file that could not be imported defines probes. True if it is unreadable."""
    names: set[str] = set()
    try:
        with tokenize.open(file) as lines, suppress(tokenize.TokenError):  # raised only at the end of the file
            names.update(token.string for token in tokenize.generate_tokens(lines.readline))
    except (OSError, SyntaxError, ValueError):
        return True
    return bool(names & {"Probe", "Claim", *probe_markers(config)} and names & {"mark", "encoder", "latent_probes"})


def from_root(config: pytest.Config, text: str | Path) -> str:
    """A path or node id from the command line, made relative to pytest's root folder as node ids are."""
    path, separator, rest = str(text).partition("::")
    return Path(os.path.relpath(config.invocation_params.dir / path, config.rootpath)).as_posix() + separator + rest


def selection_of(config: pytest.Config, without: list[str]) -> Selection:
    """What the user selected with paths, -m, -k and the like, so that the gate can tell deselected from deleted probes.

    `without` lists the kinds of the user's data, such as photos, for which no test was collected.
    """
    option, failed = config.option, {}
    if getattr(option, "lf", False):
        failed = config.cache.get("cache/lastfailed", {})
    if failed:  # under --lf, pytest collects only what failed last time
        lost = [test.removeprefix(LOST_PREFIX).rpartition("[")[0] for test in failed if test.startswith(LOST_PREFIX)]
        return Selection(probes=lost)
    requested: list[str | Path] = []
    if config.args_source == pytest.Config.ArgsSource.ARGS:
        requested += config.args
    elif not (config.getini("testpaths") and (option.probe_suite or config.invocation_params.dir == config.rootpath)):
        requested.append(config.invocation_params.dir)
    paths = [from_root(config, path) for path in requested]
    ignored = [from_root(config, path) for path in [*(option.ignore or []), *(option.ignore_glob or [])]]
    return Selection(
        markers=option.markexpr,
        keywords=option.keyword,
        paths=[] if "." in paths else paths,
        ignored=ignored + (option.deselect or []),
        without=without,
    )


def _probe_ids(node: pytest.Item | pytest.Collector) -> Iterator[object]:
    if isinstance(node, pytest.Collector):
        for child in node.collect():
            yield from _probe_ids(child)
    else:
        yield from (getattr(mark.args[0], "id", mark.args[0]) for mark in node.iter_markers("probe") if mark.args)


def is_in_unselected_file(root: pytest.Session, selection: Selection, probe: str, if_unreadable: bool) -> bool:
    """Whether a test file that the selection left out has this probe. Those files are imported to find out.

    If the probe is not found and a file that may hold it cannot be imported, the answer is `if_unreadable`.
    """
    config, unreadable = root.config, False
    by_path = Selection(
        probes=None if selection.probes is None else [], paths=selection.paths, ignored=selection.ignored
    )
    if by_path == Selection():
        return False
    files = [
        file
        for file in own_test_files(config, root.path)
        if not includes(by_path, probe, "", [], from_root(config, file))
    ]
    for file in sorted(files, key=lambda file: not may_hold_probes(config, file)):  # the likely ones first
        try:
            if probe in _probe_ids(pytest.Module.from_parent(root, path=file)):
                return True
        except (Exception, SystemExit, pytest.skip.Exception, pytest.fail.Exception):
            unreadable = unreadable or may_hold_probes(config, file)
    return unreadable and if_unreadable
