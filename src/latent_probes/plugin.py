"""The pytest entry point. It registers the options, and imports nothing heavy until a probe is involved."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import pytest

from latent_probes.options.declarations import MARKERS, OPTIONS, add_flag
from latent_probes.session import PAYLOAD, REPORTER, SESSION_FIXTURE
from latent_probes.session.ini import INI_KEYS, any_is_set
from latent_probes.session.pytest_outputs import require_inputs_are_safe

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


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """The last hook before pytest opens the file of --debug, which empties it."""
    require_inputs_are_safe(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    require_inputs_are_safe(config, config.option)  # a plugin that a conftest.py loads misses the hook above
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


def _has_probe_flag(config: pytest.Config) -> bool:
    return config.option.probe_suite or any(config.getoption(key) is not None for key in INI_KEYS)


def _session_of(config: pytest.Config) -> ProbeSession:
    from latent_probes.session.start import session_of

    return session_of(config)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Start the probe session now if it cannot wait for the first probe to be collected."""
    config = session.config
    gate_keys = ["probe_baseline", "probe_require"]  # they must fail a run in which every probe has been deleted
    if hasattr(config, "workerinput"):
        if PAYLOAD in config.workerinput or any_is_set(config, gate_keys):
            _session_of(config)
    elif _has_probe_flag(config):
        if error := _session_of(config).settings_error:
            raise pytest.UsageError(error)
    elif config.pluginmanager.has_plugin("dsession"):  # an xdist controller collects no tests itself
        if any_is_set(config, INI_KEYS):
            _session_of(config)
        else:
            config.pluginmanager.register(_LateStart(config))
    elif any_is_set(config, gate_keys):
        _session_of(config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if SESSION_FIXTURE in metafunc.fixturenames:
        from latent_probes.session.items import parametrize

        parametrize(metafunc, _session_of(metafunc.config))


class _LateStart:
    """Starts the probe session in the xdist controller when a worker first reports a probe."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, PAYLOAD):
            self.config.pluginmanager.unregister(self)
            _session_of(self.config)
            reporter: Any = self.config.pluginmanager.get_plugin(REPORTER)
            if reporter:
                reporter.pytest_runtest_logreport(report)
