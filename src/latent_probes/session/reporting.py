"""The end of a run: collecting the results from the test reports, judging them and writing the report.

Also the redaction of those test reports, which other plugins publish.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable, Generator
from contextlib import suppress
from pathlib import Path

import pytest

from latent_probes.api import check_save_baseline
from latent_probes.encoders.redaction import redacted, without_home
from latent_probes.errors import ProbeError
from latent_probes.reports import terminal
from latent_probes.reports.folder import require_apart, write_report
from latent_probes.results.baseline import file_to_accept_into, save_if_passed
from latent_probes.results.io import write_results
from latent_probes.results.merge import absorb
from latent_probes.results.outputs import free_name
from latent_probes.results.results import Results
from latent_probes.results.schema import FailedTest, PartialResults
from latent_probes.session import PAYLOAD
from latent_probes.session.state import Message, ProbeSession, Schedule

_CRASHED = "The worker that ran it crashed. Run it without -n to see why."
_STOPPED = "The run stopped before reaching it."

#: The attribute of a test report that holds the text of `public_failure`.
PUBLIC_FAILURE = "latent_probes_failure"
_IMAGE_SUFFIX = r"\.(?:jpe?g|jfif|png|webp|bmp|gif|tiff?|hei[cf]|avif|p[pgb]m|dcm)\b"
_QUOTED_NAME = r"""(?<=['"])[^'"\n]{1,400}"""
_PATH_OR_WORD = r"""(?<!\S)(?:[^\s/\\]*[/\\][^\n'":]{0,400}?|\S+)"""
_PHOTO_NAME = re.compile(f"{_QUOTED_NAME}{_IMAGE_SUFFIX}|{_PATH_OR_WORD}{_IMAGE_SUFFIX}", re.IGNORECASE)


class Reporter:
    """Adds up the results that the test reports carry, and sets the run's exit status by the judge's verdict."""

    def __init__(self, session: ProbeSession) -> None:
        self.session, self.settings = session, session.runner.settings
        self._recorded = PartialResults()
        self.notes: list[str] = []
        self._done: set[str] = set()
        self._crashed: set[str] = set()
        self._results: Results | None = None
        #: Why the report or the baseline was not written.
        self._write_errors: list[str] = []
        #: The message of `--probe-save-baseline`.
        self._baseline_lines: list[str] = []
        #: The notes on the photos that pytest printed before the first test.
        self._printed_notes: list[str] = []
        require_apart(self.settings.report, session.runner.inputs)
        check_save_baseline(session.runner)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and self.session.config.option.probe_suite:  # `Suite` has excused files with no probe
            absorb(self._recorded, PartialResults(failed_tests=[FailedTest(test=report.nodeid)]))

    def pytest_report_collectionfinish(self) -> None:
        if self.session.schedule:
            self._printed_notes = self.session.runner.photos.summary()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, PAYLOAD):
            message = Message.model_validate_json(getattr(report, PAYLOAD))
            self.session.schedule = message.schedule or self.session.schedule
            self.notes += message.notes
            if message.recorded:
                absorb(self._recorded, message.recorded)
                self._done.add(report.nodeid)
        elif report.when not in ("setup", "call", "teardown"):  # xdist's report of a crashed worker
            self._crashed.add(report.nodeid)

    def _judge_run(self, schedule: Schedule) -> Results:
        """Judge the run, with a missing result for each planned test that did not finish."""
        recorded, runner = self._recorded, self.session.runner
        tasks = dict(zip(schedule.tests, schedule.plan.tasks, strict=True))
        crashed = {task.encoder for test, task in tasks.items() if test in self._crashed}
        undone = [task for test, task in tasks.items() if test not in self._done]
        for task in undone:
            if task.encoder in crashed:
                task.record_missing(recorded, "error", _CRASHED)
            else:
                task.record_missing(recorded, "not-run", _STOPPED)
            recorded.encoders.setdefault(
                task.encoder, runner.pool.info(task.encoder).model_copy(update={"reason": _STOPPED})
            )
        for name in crashed:
            recorded.encoders[name].status, recorded.encoders[name].reason = "error", _CRASHED
        plan = schedule.plan.model_copy(update={"notes": list(dict.fromkeys(schedule.plan.notes + self.notes))})
        return runner.judged(plan, recorded, complete=not undone)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.session.schedule is None or session.config.option.collectonly or session.config.option.setuponly:
            return
        self._results = results = self._judge_run(self.session.schedule)
        try:
            write_report(results, self.settings.report, self.session.runner.store)
        except ProbeError as error:
            self._write_errors.append(str(error))
            with suppress(ProbeError, OSError):
                fallback_file = Path(tempfile.mkdtemp(prefix="probe-report-"), "results.json")
                write_results(results, fallback_file)
                self._write_errors.append(
                    f"The results are kept in {fallback_file}; `latent-probes report` renders them."
                )
        if self.settings.save_baseline:
            try:
                self._baseline_lines = save_if_passed(results, self.settings.save_baseline)
            except ProbeError as error:
                self._write_errors.append(str(error))
        if (self._write_errors or not results.passed) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _paths(self) -> terminal.Paths:
        """The user's real paths and SPECs, for the commands that the terminal suggests. The results hold none."""
        settings, baseline = self.settings, free_name(Path("probe-baseline.json"))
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
            ending = terminal.wrapped(self._write_errors, width) or [f"Report: {self.settings.report / 'index.html'}"]
            lines = terminal.render(
                self._results,
                width,
                self._paths(),
                verbose=option.verbose > 0,
                printed=self._printed_notes,
                saved=terminal.wrapped(self._baseline_lines, width) + ending,
            )
            for line in lines:
                terminalreporter.line(line)
        elif exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and option.probe_suite:
            selection = " ".join(filter(None, [option.markexpr, option.keyword]))
            terminalreporter.line(f"No probe matches {selection!r}. `latent-probes list` shows the drawn ones.")
            terminalreporter.line("Those on your photos need --probe-photos, and curves also --probe-curves.")


def public_failure(item: pytest.Item, raised: pytest.ExceptionInfo[BaseException]) -> str:
    """The error and the lines that led to it, without the arguments and local variables that pytest would show."""
    if isinstance(raised.value, pytest.fail.Exception):
        return str(raised.value)
    entries = raised.traceback.cut(path=item.path).filter(raised)
    return "\n".join([raised.exconly(), *(f"{entry.path}:{entry.lineno + 1}: in {entry.name}" for entry in entries)])


def _rewrite(report: pytest.TestReport, change: Callable[[str], str]) -> None:
    """Apply `change` to the report's captured output and to its failure or skip message."""
    report.sections = [(title, change(text)) for title, text in report.sections]
    if isinstance(report.longrepr, tuple):  # a skip
        path, line, reason = report.longrepr
        report.longrepr = change(path), line, change(reason)
    elif report.longrepr is not None and (text := change(report.longreprtext)) != report.longreprtext:
        report.longrepr = text


class ReportRedactor:
    """Keeps secrets, home folders and the names of photos out of what pytest publishes, such as JUnit XML.

    Plugins that write files read a test report while it is logged, so it is fully redacted for that time. The terminal
    prints it when the run ends, by when it has its paths and traceback back. Secrets stay redacted.
    """

    def __init__(self, specs: list[str]) -> None:
        self._specs = specs
        self._probe_tests: set[str] = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        if hasattr(report, PAYLOAD):
            self._probe_tests.add(report.nodeid)
        if report.nodeid not in self._probe_tests:
            return (yield)
        _rewrite(report, lambda text: redacted(text, self._specs))
        for_the_terminal = report.longrepr, report.sections
        if report.failed:
            report.longrepr = getattr(report, PUBLIC_FAILURE, report.longrepr)
        _rewrite(report, lambda text: _PHOTO_NAME.sub("[a photo]", without_home(redacted(text, self._specs))))
        try:
            return (yield)
        finally:
            report.longrepr, report.sections = for_the_terminal
