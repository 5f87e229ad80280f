"""The pytest entry point. It does nothing, and imports nothing, until a probe is asked for or collected."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

from latent_probes.options import MARKERS, OPTIONS, add_flag

if TYPE_CHECKING:
    from latent_probes.session.state import Session

pytest_plugins = ["latent_probes.fixtures.encoders", "latent_probes.fixtures.recorders"]

#: Every fixture of ours depends on this one, so a test is ours exactly when it does too.
SESSION_FIXTURE = "latent_probes_session"
#: The attribute of a test report, and the key of a worker's input, that carry our data between processes.
CARRIER = "latent_probes"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("latent-probes", "vision encoder probes")
    for name, (kind, _, text) in OPTIONS.items():
        add_flag(group.addoption, name)
        parser.addini(f"probe_{name}", text, type=kind, default=None)
    group.addoption(
        "--probe-suite",
        action="store_true",
        help="collect the built-in probes and this project's own, and no other test (as `latent-probes run` does)",
    )


def pytest_configure(config: pytest.Config) -> None:
    for name, text in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {text}")
    if config.option.probe_suite:
        from latent_probes.session.suite import Suite

        config.pluginmanager.register(Suite(config), "latent-probes-suite")


def _asked_for(config: pytest.Config) -> bool:
    return config.option.probe_suite or any(config.getoption(f"probe_{name}") is not None for name in OPTIONS)


def _in_ini(config: pytest.Config) -> bool:
    try:
        return any(config.getini(f"probe_{name}") is not None for name in OPTIONS)
    except (ValueError, TypeError):
        return True


def session_of(config: pytest.Config) -> Session:
    """The run's state, made on first use."""
    from latent_probes.session.start import start

    return start(config)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if hasattr(config, "workerinput"):
        if CARRIER in config.workerinput:
            session_of(config)
    elif _asked_for(config):
        if fault := session_of(config).fault:
            raise pytest.UsageError(fault)
    elif config.pluginmanager.has_plugin("dsession"):  # a controller collects nothing, so it cannot wait to see
        if _in_ini(config):
            session_of(config)
        else:
            config.pluginmanager.register(_Listener(config))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if SESSION_FIXTURE in metafunc.fixturenames:
        from latent_probes.session.collection import parametrize

        parametrize(metafunc, session_of(metafunc.config))


class _Listener:
    """Starts the controller's side when a worker first reports a probe."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, CARRIER):
            self.config.pluginmanager.unregister(self)
            session_of(self.config)
            reporter: Any = self.config.pluginmanager.get_plugin("latent-probes-report")
            if reporter:
                reporter.pytest_runtest_logreport(report)
