"""Starting a run: checking its settings and registering the plugins that it needs."""

from __future__ import annotations

import io
import os
import sys
from functools import partial
from typing import Any, TextIO, cast

import pytest

from latent_probes.common import progress
from latent_probes.common.parallel import allowed_cores
from latent_probes.errors import ProbeError
from latent_probes.options.declarations import OPTIONS
from latent_probes.options.settings import settings_from
from latent_probes.options.values import RawOptions
from latent_probes.runner.derived_columns import add_derived_columns
from latent_probes.runner.runner import Runner
from latent_probes.session import REPORTER
from latent_probes.session.collection import Collector
from latent_probes.session.ini import ini_value, require_known_keys
from latent_probes.session.outcomes import OutcomeHooks
from latent_probes.session.reporting import Reporter, ReportRedactor
from latent_probes.session.state import ProbeSession

_SESSION = pytest.StashKey[ProbeSession]()


class _UncapturedStderr(io.TextIOBase):
    """The real standard error, so that progress bars show while pytest captures a test's output."""

    def __init__(self, capture: Any) -> None:
        self._capture = capture
        with capture.global_and_fixture_disabled():
            self._is_terminal = sys.stderr.isatty()

    def isatty(self) -> bool:
        return self._is_terminal

    def write(self, text: str) -> int:
        with self._capture.global_and_fixture_disabled():
            if self._is_terminal or text.strip():
                sys.stderr.write(text if self._is_terminal else f"\n{text.strip()} ")
                sys.stderr.flush()
        return len(text)


def raw_options(config: pytest.Config, flags: dict[str, Any] | None = None) -> RawOptions:
    """The project's unchecked options. `flags` replaces those on pytest's command line."""
    if flags is None:
        flags = {name: config.getoption(f"probe_{name}") for name in OPTIONS}
    folder = config.inipath.parent if config.inipath else None
    require_known_keys(config)
    return RawOptions(flags, config.invocation_params.dir, partial(ini_value, config), folder)


def session_of(config: pytest.Config) -> ProbeSession:
    """The run's `ProbeSession`, started on first use.

    Invalid settings are stored and not raised, since they must not stop a run in which no probe is selected.
    """
    if _SESSION in config.stash:
        return config.stash[_SESSION]
    session = config.stash[_SESSION] = ProbeSession(config)
    try:
        if hasattr(config, "workerinput"):
            session.runner = _worker_runner(config)
            add_derived_columns(session.runner.pool)
        else:
            _start_controller(session)
    except ProbeError as error:
        session.settings_error = str(error)
    else:
        config.add_cleanup(session.runner.close)
    config.pluginmanager.register(Collector(session), "latent-probes-collection")
    config.pluginmanager.register(OutcomeHooks(session), "latent-probes-outcomes")
    if capture := config.pluginmanager.get_plugin("capturemanager"):
        progress.stream = cast(TextIO, _UncapturedStderr(capture))
        config.add_cleanup(lambda: setattr(progress, "stream", None))
    return session


def _start_controller(session: ProbeSession) -> None:
    """Set up the process that judges and reports: the only one, or under xdist the controller."""
    config = session.config
    settings = settings_from(raw_options(config))
    session.runner = Runner(settings)
    if settings.cifar and not settings.cifar.exists():
        raise ProbeError(f"{settings.cifar} does not exist. Check --probe-cifar and LATENT_PROBES_CIFAR.")
    reporter = Reporter(session)
    reporter.notes += add_derived_columns(session.runner.pool)
    config.pluginmanager.register(reporter, REPORTER)
    config.pluginmanager.register(ReportRedactor([column.spec for column in settings.columns]))
    if config.pluginmanager.has_plugin("dsession"):
        from latent_probes.session.workers import Controller

        config.pluginmanager.register(Controller(session), "latent-probes-workers")


def _worker_runner(config: pytest.Config) -> Runner:
    from latent_probes.session.workers import worker_setup

    worker = worker_setup(config)
    threads = max(1, allowed_cores() // worker.workers_on_host)
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))  # for a py: model, which imports torch itself
    return Runner(worker.settings or settings_from(raw_options(config)), worker=worker.position, threads=threads)
