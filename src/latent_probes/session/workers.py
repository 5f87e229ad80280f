"""pytest-xdist, and the only module that uses its private names."""

from __future__ import annotations

from collections import Counter
from typing import Any

import pytest
from packaging.version import Version
from xdist.scheduler import LoadGroupScheduling

from latent_probes.encoders.devices import library_version
from latent_probes.options.settings import Settings
from latent_probes.session.collection import GROUP_PREFIX
from latent_probes.session.names import PAYLOAD
from latent_probes.session.state import ProbeSession


class ByEncoder(LoadGroupScheduling):  # type: ignore[misc]
    """One worker runs all of an encoder's tests.

    If it crashes, the rest of them are dropped. xdist would retry them until it gave up on the whole run.
    """

    def remove_node(self, node: Any) -> str | None:
        if not all(hasattr(self, name) for name in ("assigned_work", "workqueue", "_reschedule")):
            return super().remove_node(node)
        unfinished = [(scope, unit) for scope, unit in self.assigned_work[node].items() if not all(unit.values())]
        if not unfinished or not unfinished[0][0].startswith(GROUP_PREFIX):
            return super().remove_node(node)
        crashed = next(test for test, done in unfinished[0][1].items() if not done)
        del self.assigned_work[node]
        self.workqueue.update(unfinished[1:])
        for other in self.assigned_work:
            self._reschedule(other)
        return crashed.rpartition("@")[0]


def _host(spec: Any) -> str:
    return str(spec.socket or "").rpartition(":")[0] or spec.ssh or ""


class Controller:
    def __init__(self, session: ProbeSession, notes: list[str]) -> None:
        self.session, version = session, library_version("pytest-xdist") or "0"
        if not (can_group := Version(version) >= Version("3.9")):
            notes.append(
                f"pytest-xdist {version} cannot keep an encoder's tests on one worker, so each worker may have "
                "loaded each model. Run: pip install 'pytest-xdist>=3.9'"
            )
        self.grouped = can_group and session.config.getoption("dist") in ("load", "loadgroup")
        self._places: dict[str, tuple[str, int]] = {}
        self._hosts: Counter[str] = Counter()

    def pytest_xdist_setupnodes(self, specs: list[Any]) -> None:
        self._hosts.update(_host(spec) for spec in specs)

    def pytest_configure_node(self, node: Any) -> None:
        host = _host(node.gateway.spec)
        taken = {place for where, place in self._places.values() if where == host}
        place = next(i for i in range(len(taken) + 1) if i not in taken)
        self._places[node.gateway.id] = host, place
        settings = self.session.run.settings.model_dump_json(by_alias=True)
        node.workerinput[PAYLOAD] = {
            "settings": settings,
            "place": place,
            "of": self._hosts[host],
            "grouped": self.grouped,
        }

    def pytest_testnodedown(self, node: Any) -> None:
        self._places.pop(node.gateway.id, None)  # its replacement takes over its device

    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        return ByEncoder(config, log) if self.grouped else None


def briefing(config: Any) -> tuple[Settings | None, int, int]:
    """In a worker: the controller's settings, the worker's index among those on its machine, and their number."""
    if (sent := config.workerinput.get(PAYLOAD)) is None:
        return None, int(config.workerinput["workerid"][2:]), config.workerinput["workercount"]
    config.option.loadgroup = getattr(config.option, "loadgroup", False) or sent["grouped"]
    return Settings.model_validate_json(sent["settings"]), sent["place"], sent["of"]
