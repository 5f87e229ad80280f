"""Starting a run: checking its settings and registering the plugins that it needs."""

from __future__ import annotations

import io
import os
import sys
from typing import Any, TextIO, cast

import pytest

from latent_probes import progress
from latent_probes.errors import ProbeError
from latent_probes.options import OPTIONS
from latent_probes.plugin import CARRIER
from latent_probes.probing.run import Run
from latent_probes.session.collection import Collector
from latent_probes.session.outcomes import Referee
from latent_probes.session.state import Session
from latent_probes.settings import Given, Settings, settings_from

_SESSION = pytest.StashKey[Session]()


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


def given_to(config: pytest.Config, flags: dict[str, Any] | None = None) -> Given:
    if flags is None:
        flags = {name: config.getoption(f"probe_{name}") for name in OPTIONS}
    folder = config.inipath.parent if config.inipath else None
    return Given(flags, config.invocation_params.dir, config.getini, folder)


def start(config: pytest.Config) -> Session:
    if _SESSION in config.stash:
        return config.stash[_SESSION]
    session = config.stash[_SESSION] = Session(config)
    try:
        if hasattr(config, "workerinput"):
            session.run = _worker_run(config, config.workerinput)
        else:
            _lead(session)
    except ProbeError as error:
        session.fault = str(error)
    else:
        config.add_cleanup(session.run.close)
    config.pluginmanager.register(Collector(session), "latent-probes-collection")
    config.pluginmanager.register(Referee(session), "latent-probes-outcomes")
    if capture := config.pluginmanager.get_plugin("capturemanager"):
        progress.stream = cast(TextIO, _PastCapture(capture))
        config.add_cleanup(lambda: setattr(progress, "stream", None))
    return session


def _lead(session: Session) -> None:
    from latent_probes.reports.plugin import Reporter

    config = session.config
    run = session.run = Run(settings := settings_from(given_to(config)))
    if settings.cifar and not settings.cifar.exists():
        raise ProbeError(f"{settings.cifar} does not exist. Check --probe-cifar and LATENT_PROBES_CIFAR.")
    reporter = Reporter(session)
    for probe in run.own_data:
        run.check_data(probe)
    config.pluginmanager.register(reporter, "latent-probes-report")
    if config.pluginmanager.has_plugin("dsession"):
        from latent_probes.session.workers import Controller

        config.pluginmanager.register(Controller(session), "latent-probes-workers")


def _worker_run(config: pytest.Config, given: dict[str, Any]) -> Run:
    """`place` is the worker's index among those on its machine, and `of` is their number."""
    sent = given.get(CARRIER)
    if sent is None:
        settings, place, of = (settings_from(given_to(config)), int(given["workerid"][2:]), given["workercount"])
    else:
        settings, place, of = Settings.model_validate_json(sent["settings"]), sent["place"], sent["of"]
        config.option.loadgroup = config.option.loadgroup or sent["grouped"]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = max(1, cores // of)
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))  # for a py: model, which imports torch itself
    return Run(settings, worker=place, threads=threads)
