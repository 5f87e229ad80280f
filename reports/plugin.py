"""The report plugin. It runs in the controller, and knows only what the test reports carry."""

from __future__ import annotations

import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from latent_probes.errors import ProbeError
from latent_probes.plugin import CARRIER
from latent_probes.probing.lineup import unopened
from latent_probes.reports import terminal
from latent_probes.reports.folder import check_folder, write_report
from latent_probes.results.merge import absorb, finish
from latent_probes.results.model import Findings, Results
from latent_probes.results.storage import write_results
from latent_probes.session.state import Message, Session

_CRASHED = "The worker that ran it crashed. Run it without -n to see why."


class Reporter:
    def __init__(self, session: Session) -> None:
        self.session, self.settings = session, session.run.settings
        self.results = session.run.empty_results()
        self._done: set[str] = set()
        self._crashed: set[str] = set()
        self._problems: list[str] = []
        self._finished = False
        own, baseline = self.settings.report / "results.json", self.settings.baseline_file
        if baseline and own.exists() and own.samefile(baseline):
            raise ProbeError(
                f"The baseline {baseline} is this run's own results.json, and would be overwritten. Keep it with "
                f"`latent-probes accept {baseline} probe-baseline.json`, and give that file."
            )

    def check_folder(self) -> None:
        check_folder(self.settings.report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, CARRIER):
            message = Message.model_validate_json(getattr(report, CARRIER))
            self.session.plan = message.plan or self.session.plan
            self.results.run.notes = list(dict.fromkeys(self.results.run.notes + message.notes))
            if message.found:
                absorb(self.results, message.found)
                self._done.add(report.nodeid)
        elif report.when not in ("setup", "call", "teardown") and (slot := self.session.plan.slots.get(report.nodeid)):
            self._crashed.add(slot.encoder)

    def _complete(self) -> Results:
        """Account for every test that was planned, whether or not it ran."""
        results, plan, run = self.results, self.session.plan, self.session.run
        unfinished = [slot for test, slot in plan.slots.items() if test not in self._done]
        for slot in unfinished:
            found, crashed = Findings(), slot.encoder in self._crashed
            why = ("error", _CRASHED) if crashed else ("not-run", "The run stopped before reaching it.")
            if slot.kind == "probe":
                run.gap(slot.id, slot.encoder, *why, found)  # type: ignore[arg-type]
            else:
                slot.leave_empty(found, *why)  # type: ignore[arg-type]
            absorb(results, found)
        planned = {slot.encoder for slot in plan.slots.values()} | {c.against for c in results.comparison}
        columns = [column for column in self.settings.columns if column.name in planned]
        results.encoders = {column.name: results.encoders.get(column.name) or unopened(column) for column in columns}
        for name in self._crashed:
            results.encoders[name].status, results.encoders[name].reason = "error", _CRASHED
        results.complete = not unfinished
        results.run.probe_tests, results.run.deselected = plan.probe_tests, plan.deselected
        if left_out := [name for name in self.settings.policy.required if name in plan.deselected]:
            results.run.notes.append(f"Required, but not selected in this run: {', '.join(left_out)}.")
        return finish(results)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self.session.plan.slots or session.config.option.collectonly or session.config.option.setuponly:
            return
        results, self._finished = self._complete(), True
        claims = [claim for claim in results.claims + results.extensions if claim.status != "not-run"]
        if not (results.results or results.searches or claims):
            self._problems.append("Nothing was measured.")
        try:
            self.check_folder()
            write_report(results, self.settings.report, self.session.run.store)
        except ProbeError as error:
            self._problems.append(str(error))
            with suppress(ProbeError, OSError):
                write_results(results, spare := Path(tempfile.mkdtemp(prefix="probe-report-"), "results.json"))
                self._problems.append(f"The results are kept in {spare}; `latent-probes report` renders them.")
            self._finished = False
        broken = any(info.status == "error" for info in results.encoders.values()) or not results.complete
        if (self._problems or broken) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter, exitstatus: int) -> None:
        width = terminalreporter._tw.fullwidth
        if self._finished or self._problems:
            terminalreporter.section("bias matrix")
            for line in terminal.render(self.results, width) + terminal.wrapped(self._problems, width):
                terminalreporter.line(line)
        if self._finished:
            terminalreporter.line(f"Report: {self.settings.report / 'index.html'}")
        elif exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self.session.config.option.probe_suite:
            chosen = " ".join(filter(None, [self.session.config.option.markexpr, self.session.config.option.keyword]))
            terminalreporter.line(f"No probe matches {chosen!r}. `pytest --markers` lists the markers.")
