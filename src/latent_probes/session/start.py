"""Starting a run: checking its settings and registering the plugins that it needs."""

from __future__ import annotations

import io
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any, TextIO, cast

import pytest

from latent_probes.common import progress
from latent_probes.errors import ProbeError
from latent_probes.options.declarations import OPTIONS
from latent_probes.options.given import RawOptions
from latent_probes.options.settings import settings_from
from latent_probes.results.outputs import InputFiles, require_not_input
from latent_probes.runner.added_columns import add_columns
from latent_probes.runner.runner import Runner
from latent_probes.session.collection import Collector
from latent_probes.session.ini import ini_value, require_known_keys
from latent_probes.session.names import REPORTER
from latent_probes.session.outcomes import Outcomes
from latent_probes.session.public_reports import PublicReports
from latent_probes.session.reporting import Reporter
from latent_probes.session.state import ProbeSession

_SESSION = pytest.StashKey[ProbeSession]()


class _PastCapture(io.TextIOBase):
    """The real standard error, while pytest captures a test's output."""

    def __init__(self, capture: Any) -> None:
        self._capture = capture
        with capture.global_and_fixture_disabled():
            self._live = sys.stderr.isatty()

    def isatty(self) -> bool:
        return self._live

    def write(self, text: str) -> int:
        with self._capture.global_and_fixture_disabled():
            if self._live or text.strip():
                sys.stderr.write(text if self._live else f"\n{text.strip()} ")
                sys.stderr.flush()
        return len(text)


def raw_options(config: pytest.Config, flags: dict[str, Any] | None = None) -> RawOptions:
    if flags is None:
        flags = {name: config.getoption(f"probe_{name}") for name in OPTIONS}
    folder = config.inipath.parent if config.inipath else None
    require_known_keys(config)
    return RawOptions(flags, config.invocation_params.dir, partial(ini_value, config), folder)


def session_of(config: pytest.Config) -> ProbeSession:
    """The run's state, made on first use."""
    if _SESSION in config.stash:
        return config.stash[_SESSION]
    session = config.stash[_SESSION] = ProbeSession(config)
    try:
        if hasattr(config, "workerinput"):
            session.run = _worker_run(config)
            add_columns(session.run.lineup)
        else:
            _lead(session)
    except ProbeError as error:
        session.fault = str(error)
    else:
        config.add_cleanup(session.run.close)
    config.pluginmanager.register(Collector(session), "latent-probes-collection")
    config.pluginmanager.register(Outcomes(session), "latent-probes-outcomes")
    if capture := config.pluginmanager.get_plugin("capturemanager"):
        progress.stream = cast(TextIO, _PastCapture(capture))
        config.add_cleanup(lambda: setattr(progress, "stream", None))
    return session


def _lead(session: ProbeSession) -> None:
    config = session.config
    session.run = Runner(settings := settings_from(raw_options(config)))
    if settings.cifar and not settings.cifar.exists():
        raise ProbeError(f"{settings.cifar} does not exist. Check --probe-cifar and LATENT_PROBES_CIFAR.")
    _require_junit_apart(config, session.run.inputs)
    reporter = Reporter(session)
    reporter.notes += add_columns(session.run.lineup)
    config.pluginmanager.register(reporter, REPORTER)
    config.pluginmanager.register(PublicReports([column.spec for column in settings.columns]))
    if config.pluginmanager.has_plugin("dsession"):
        from latent_probes.session.workers import Controller

        config.pluginmanager.register(Controller(session, reporter.notes), "latent-probes-workers")


def _require_junit_apart(config: pytest.Config, inputs: InputFiles) -> None:
    """A usage error stops pytest at once. After a fault that is reported later, it would still write the XML."""
    if junit := config.getoption("xmlpath", None):
        try:
            require_not_input([Path(os.path.expandvars(junit)).expanduser()], inputs)
        except ProbeError as error:
            raise pytest.UsageError(str(error)) from error


def _worker_run(config: pytest.Config) -> Runner:
    from latent_probes.session.workers import briefing

    settings, place, of = briefing(config)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = max(1, cores // of)
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))  # for a py: model, which imports torch itself
    return Runner(settings or settings_from(raw_options(config)), worker=place, threads=threads)
