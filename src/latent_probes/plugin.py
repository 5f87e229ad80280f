"""The pytest entry point. It does nothing, and imports nothing heavy, until a probe is asked for or collected."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import pytest

from latent_probes.options.declarations import MARKERS, OPTIONS, add_flag
from latent_probes.session.ini import KEYS, any_is_set
from latent_probes.session.names import PAYLOAD, REPORTER, SESSION_FIXTURE

if TYPE_CHECKING:
    from latent_probes.session.state import ProbeSession

pytest_plugins = ["latent_probes.fixtures.encoders", "latent_probes.fixtures.recorders"]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("latent-probes", "vision encoder probes")
    for name, option in OPTIONS.items():
        add_flag(group.addoption, name)
        kind: Literal["linelist", "string"] = "linelist" if option.many else "string"
        parser.addini(f"probe_{name}", option.help, type=kind, default=None)
    group.addoption(
        "--probe-suite",
        action="store_true",
        help="collect the built-in probes and this project's own, and no other test (as `latent-probes run` does)",
    )


def pytest_configure(config: pytest.Config) -> None:
    for name, text in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {text}")
    if config.option.markers:
        from latent_probes.probe import built_in_words

        for word in sorted(built_in_words().keys() - MARKERS.keys()):
            config.addinivalue_line("markers", f"{word}: {built_in_words()[word]}")
    if config.option.probe_suite:
        from latent_probes.fixtures import encoders, recorders
        from latent_probes.session.suite import Suite

        config.pluginmanager.register(Suite(config, encoders.FIXTURES | recorders.FIXTURES), "latent-probes-suite")


def _asked_for(config: pytest.Config) -> bool:
    return config.option.probe_suite or any(config.getoption(key) is not None for key in KEYS)


def _session_of(config: pytest.Config) -> ProbeSession:
    from latent_probes.session.start import session_of

    return session_of(config)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    demands = ["probe_baseline", "probe_require"]  # these hold even if no probe is left to collect
    if hasattr(config, "workerinput"):
        if PAYLOAD in config.workerinput or any_is_set(config, demands):
            _session_of(config)
    elif _asked_for(config):
        if fault := _session_of(config).fault:
            raise pytest.UsageError(fault)
    elif config.pluginmanager.has_plugin("dsession"):  # a controller collects nothing, so it cannot wait to see
        if any_is_set(config, KEYS):
            _session_of(config)
        else:
            config.pluginmanager.register(_Listener(config))
    elif any_is_set(config, demands):
        _session_of(config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if SESSION_FIXTURE in metafunc.fixturenames:
        from latent_probes.session.items import parametrize

        parametrize(metafunc, _session_of(metafunc.config))


class _Listener:
    """Starts the controller's side when a worker first reports a probe."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, PAYLOAD):
            self.config.pluginmanager.unregister(self)
            _session_of(self.config)
            reporter: Any = self.config.pluginmanager.get_plugin(REPORTER)
            if reporter:
                reporter.pytest_runtest_logreport(report)
