"""Running under pytest-xdist. This is the only module that uses xdist's private names."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import pytest
from xdist.scheduler import LoadGroupScheduling

from latent_probes.options.settings import Settings
from latent_probes.session import PAYLOAD
from latent_probes.session.collection import GROUP_PREFIX
from latent_probes.session.state import ProbeSession


class EncoderScheduling(LoadGroupScheduling):  # type: ignore[misc]
    """Gives all of an encoder's tests to one worker, so that each model is loaded once.

    If that worker crashes, the encoder's other tests are dropped. xdist would retry them until it gave up on the run.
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
    """Sends each worker the settings and its position on its host, by which it picks a GPU."""

    def __init__(self, session: ProbeSession) -> None:
        self.session = session
        self._grouped = session.config.getoption("dist") in ("load", "loadgroup")
        #: The host and position of each live worker, by gateway id.
        self._positions: dict[str, tuple[str, int]] = {}
        self._workers_on_host: Counter[str] = Counter()

    def pytest_xdist_setupnodes(self, specs: list[Any]) -> None:
        self._workers_on_host.update(_host(spec) for spec in specs)

    def pytest_configure_node(self, node: Any) -> None:
        host = _host(node.gateway.spec)
        taken = {position for other_host, position in self._positions.values() if other_host == host}
        position = min(set(range(len(taken) + 1)) - taken)
        self._positions[node.gateway.id] = host, position
        node.workerinput[PAYLOAD] = {
            "settings": self.session.runner.settings.model_dump_json(by_alias=True),
            "position": position,
            "workers_on_host": self._workers_on_host[host],
            "grouped": self._grouped,
        }

    def pytest_testnodedown(self, node: Any) -> None:
        self._positions.pop(node.gateway.id, None)  # its replacement takes over its device

    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        return EncoderScheduling(config, log) if self._grouped else None


class WorkerSetup(NamedTuple):
    #: None if the controller sent none, and the worker must read them itself.
    settings: Settings | None
    #: The worker's index among those on its host.
    position: int
    workers_on_host: int


def worker_setup(config: Any) -> WorkerSetup:
    """In a worker, read what the `Controller` sent, and turn on xdist's grouping if it schedules by encoder."""
    sent = config.workerinput.get(PAYLOAD)
    if sent is None:
        position = int(config.workerinput["workerid"].removeprefix("gw"))
        return WorkerSetup(None, position, config.workerinput["workercount"])
    if sent["grouped"]:
        config.option.loadgroup = True
    return WorkerSetup(Settings.model_validate_json(sent["settings"]), sent["position"], sent["workers_on_host"])
