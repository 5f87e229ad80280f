"""The controller's end of a run. It adds up what the test reports carry, has that judged, and writes the report."""

from __future__ import annotations

import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from latent_probes.api import check_save_baseline
from latent_probes.errors import ProbeError
from latent_probes.reports import terminal
from latent_probes.reports.folder import require_apart, write_report
from latent_probes.results.baseline import file_to_accept_into, save_if_passed
from latent_probes.results.merge import absorb
from latent_probes.results.model import Results
from latent_probes.results.records import FailedTest, Findings
from latent_probes.results.storage import write_results
from latent_probes.session.names import PAYLOAD
from latent_probes.session.state import Message, ProbeSession, Schedule

_CRASHED = "The worker that ran it crashed. Run it without -n to see why."
_STOPPED = "The run stopped before reaching it."


class Reporter:
    def __init__(self, session: ProbeSession) -> None:
        self.session, self.settings = session, session.run.settings
        self._found = Findings()
        self.notes: list[str] = []
        self._done: set[str] = set()
        self._crashed: set[str] = set()
        self._results: Results | None = None
        #: Why the report or the baseline was not written.
        self._trouble: list[str] = []
        #: What became of `--probe-save-baseline`.
        self._saved: list[str] = []
        require_apart(self.settings.report, session.run.inputs)
        check_save_baseline(session.run)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and self.session.config.option.probe_suite:  # of a file that may hold probes
            absorb(self._found, Findings(failed_tests=[FailedTest(test=report.nodeid)]))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, PAYLOAD):
            message = Message.model_validate_json(getattr(report, PAYLOAD))
            self.session.schedule = message.schedule or self.session.schedule
            self.notes += message.notes
            if message.found:
                absorb(self._found, message.found)
                self._done.add(report.nodeid)
        elif report.when not in ("setup", "call", "teardown"):
            self._crashed.add(report.nodeid)

    def _judged(self, schedule: Schedule) -> Results:
        """Account for every test that was planned, whether or not it ran."""
        found, run = self._found, self.session.run
        tasks = dict(zip(schedule.tests, schedule.plan.tasks, strict=True))
        crashed = {task.encoder for test, task in tasks.items() if test in self._crashed}
        undone = [task for test, task in tasks.items() if test not in self._done]
        for task in undone:
            if task.encoder in crashed:
                task.leave_undone(found, "error", _CRASHED)
            else:
                task.leave_undone(found, "not-run", _STOPPED)
            found.encoders.setdefault(
                task.encoder, run.lineup.info(task.encoder).model_copy(update={"reason": _STOPPED})
            )
        for name in crashed:
            found.encoders[name].status, found.encoders[name].reason = "error", _CRASHED
        plan = schedule.plan.model_copy(update={"notes": list(dict.fromkeys(schedule.plan.notes + self.notes))})
        return run.judged(plan, found, complete=not undone)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.session.schedule is None or session.config.option.collectonly or session.config.option.setuponly:
            return
        self._results = results = self._judged(self.session.schedule)
        try:
            write_report(results, self.settings.report, self.session.run.store)
        except ProbeError as error:
            self._trouble.append(str(error))
            with suppress(ProbeError, OSError):
                write_results(results, spare := Path(tempfile.mkdtemp(prefix="probe-report-"), "results.json"))
                self._trouble.append(f"The results are kept in {spare}; `latent-probes report` renders them.")
        if self.settings.save_baseline:
            try:
                self._saved = save_if_passed(results, self.settings.save_baseline)
            except ProbeError as error:
                self._trouble.append(str(error))
        if (self._trouble or not results.passed) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _paths(self) -> terminal.Paths:
        settings, baseline = self.settings, None
        if settings.baseline and settings.baseline_file:
            baseline = file_to_accept_into(settings.baseline, settings.baseline_file)
        flags = {"--probe-photos": settings.photos, "--probe-image-root": settings.image_root}
        flags |= {f"--probe-pairs={name}": path for name, path in settings.pairs.items()}
        data = {flag: path for flag, path in flags.items() if isinstance(path, Path)}
        specs = {column.name: column.for_the_terminal() for column in settings.columns}
        return terminal.Paths(settings.report / "results.json", baseline, data, specs)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter, exitstatus: int) -> None:
        width, option = self.session.config.get_terminal_writer().fullwidth, self.session.config.option
        if self._results:
            terminalreporter.section("bias matrix")
            ending = terminal.wrapped(self._trouble, width) or [f"Report: {self.settings.report / 'index.html'}"]
            saved = terminal.wrapped(self._saved, width)
            for line in terminal.render(self._results, width, self._paths()) + saved + ending:
                terminalreporter.line(line)
        elif exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and option.probe_suite:
            chosen = " ".join(filter(None, [option.markexpr, option.keyword]))
            terminalreporter.line(f"No probe matches {chosen!r}. `latent-probes list` shows them all.")
