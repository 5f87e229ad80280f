"""From what a test found, and what the judge says of it, to its pytest outcome.

The matrix shows what a model can do. The outcome shows whether anything was a surprise.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Literal

import pytest

from latent_probes.errors import DataError, EncoderError, NotApplicableError, ProbeError, UnavailableError, VerdictError
from latent_probes.gate.judge import cell_reasons
from latent_probes.results.phrases import verdict_line
from latent_probes.results.records import FailedTest, Findings, ProbeResult
from latent_probes.runner.plan import Task
from latent_probes.session.claims import check_claim
from latent_probes.session.names import PAYLOAD
from latent_probes.session.public_reports import PLAIN_FAILURE, plain_failure
from latent_probes.session.pytest_internals import skipped
from latent_probes.session.state import PROBE_TEST, Message, ProbeSession, ProbeTest

_PRIVATE = "Your images could not be used. The terminal names the file."
_USE_ASSERT_PASSES = (
    "A false assertion fails the run. To record a verdict short of pass as an xfail, replace "
    '`assert probe.measure(encoder).verdict == "pass"` with `probe.assert_passes(encoder)`.'
)


class _ShortOfPass(pytest.xfail.Exception):  # type: ignore[name-defined, misc]
    """The xfail of a probe that the model does not pass. A gate replaces it with its own ruling."""


class Outcomes:
    def __init__(self, session: ProbeSession) -> None:
        self.session = session
        self._schedule_sent = False
        self._told: set[str] = set()

    @contextmanager
    def _explained(self, test: ProbeTest | None) -> Iterator[None]:
        """Turn our own errors into a skip or a failure with no traceback."""
        __tracebackhide__ = True
        try:
            yield
            return
        except ProbeError as caught:
            if test is None:
                raise
            error = caught
        reason, lineup = str(error), self.session.run.lineup
        if isinstance(error, NotApplicableError | UnavailableError):
            test.gap = ("not-run" if isinstance(error, UnavailableError) else "not-applicable", reason)
            raise skipped(reason)
        test.gap = ("error", _PRIVATE if isinstance(error, DataError) else reason)
        if isinstance(error, EncoderError) and test.encoder:
            lineup.blame(test.encoder, error)
            if lineup.failed_to_open(test.encoder) and test.encoder in self._told:
                reason = f"{test.encoder} could not be opened; its first test says why"
                raise skipped(reason)
            self._told.add(test.encoder)
        raise pytest.fail.Exception(reason, pytrace=False) from None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        test = item.stash.get(PROBE_TEST, None)
        if test and test.failure is None:
            test.found, test.gap = Findings(), None
        with self._explained(test):
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        __tracebackhide__ = True
        test = pyfuncitem.stash.get(PROBE_TEST, None)
        if test is None or test.claim is None:
            return None
        check_claim(pyfuncitem, test, self.session.run.settings)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        test = item.stash.get(PROBE_TEST, None)
        if test is None or test.task is None:
            with self._explained(test):
                return (yield)
        if test.failure is not None:
            pytest.fail(test.failure, pytrace=False)
        with self._explained(test):
            try:
                yield
            except VerdictError:
                pass  # the verdict is in the result, from which the outcome follows
            except AssertionError as error:
                informs = test.encoder in self.session.run.settings.compressed and test.found.results
                if not (informs or (test.built_in and test.task.kind == "search" and test.found.searches)):
                    if test.probe and _short_of_pass(test):
                        error.add_note(_USE_ASSERT_PASSES)
                    raise
            if not test.task.is_done(test.found):
                wanted = "search()" if test.task.kind == "search" else "measure(), transfer(), invariance() or score()"
                raise ProbeError(f"{item.name} measured nothing. Call the probe fixture's {wanted}.")
        if result := _short_of_pass(test):
            raise _ShortOfPass(verdict_line(result))
        if test.task.kind == "search" and any(search.counterexample for search in test.found.searches):
            pytest.xfail("the search found a counterexample")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        test = item.stash.get(PROBE_TEST, None)
        if test is None or (call.when == "teardown" and not report.failed):
            return report
        if report.failed and call.excinfo:
            names_files = test.gap == ("error", _PRIVATE)
            setattr(report, PLAIN_FAILURE, _PRIVATE if names_files else plain_failure(item, call.excinfo))
        message = Message(schedule=None if self._schedule_sent else self.session.schedule)
        self._schedule_sent = True
        if call.when == "call" or not report.passed:
            if test.task and call.when == "teardown":
                test.found.failed_tests.append(_failed(item, test))
            elif test.task:
                self._close(item, test, test.task, report, call)
            run = self.session.run
            test.found.encoders = run.lineup.news()
            message.found, message.notes = test.found, [run.store.trouble] if run.store.trouble else []
        setattr(report, PAYLOAD, message.model_dump_json())
        return report

    def _close(
        self, item: pytest.Item, test: ProbeTest, task: Task, report: pytest.TestReport, call: pytest.CallInfo[None]
    ) -> None:
        """However the test ended, a task that it left undone is recorded, and the judge has the last word."""
        if test.failure is not None:
            _fail(report, test.failure)
            return
        found, stopped = test.found, call.excinfo
        excused = stopped is None or stopped.errisinstance((pytest.skip.Exception, pytest.xfail.Exception))
        if test.gap is None and not task.is_done(found):
            test.gap = ("not-run", "Its test was skipped.")
            if stopped and not excused:
                test.gap = ("error", f"Its test raised {stopped.typename}.")
        if test.gap:
            task.leave_undone(found, *test.gap)
        elif report.failed and not any(claim.surprise for claim in found.claims + found.extensions):
            found.failed_tests.append(_failed(item, test))
        shown, reasons = found, []
        if task.kind == "probe" and self.session.schedule:
            shown = self.session.run.judged_cell(self.session.schedule.plan, found, task.id, task.encoder)
            reasons = cell_reasons(shown)
        item.user_properties += _properties(shown, task)
        in_error = test.gap is not None and test.gap[0] == "error"
        if stopped and not excused and (in_error or any(c.surprise for c in found.claims + found.extensions)):
            reasons = reasons or [stopped.exconly(tryshort=True)]  # in case an xfail marker has excused it
        if reasons and not (in_error and excused):
            _fail(report, "\n".join(reasons))
        elif stopped and stopped.errisinstance(_ShortOfPass) and self.session.run.is_gated(task.id, task.encoder):
            _set_outcome(report, "passed", None)
        if report.failed:
            test.failure = "\n".join(reasons) or getattr(report, PLAIN_FAILURE, report.longreprtext)


def _short_of_pass(test: ProbeTest) -> ProbeResult | None:
    """The test's result, if it has one whose verdict is not pass."""
    result = test.found.get(test.task.id, test.encoder) if test.task else None
    return result if result and result.verdict != "pass" else None


def _failed(item: pytest.Item, test: ProbeTest) -> FailedTest:
    """Without the test's parameters or its message, which may hold the user's file names."""
    return FailedTest(test=f"{item.nodeid.partition('[')[0]}[{test.encoder}]", encoder=test.encoder)


def _fail(report: pytest.TestReport, why: str) -> None:
    if not report.failed:
        _set_outcome(report, "failed", why)


def _set_outcome(report: pytest.TestReport, outcome: Literal["passed", "failed"], why: str | None) -> None:
    report.outcome, report.longrepr = outcome, why
    vars(report).pop("wasxfail", None)


def _properties(found: Findings, task: Task) -> list[tuple[str, object]]:
    """For pytest's JUnit XML."""
    values: dict[str, object] = {}
    if result := found.get(task.id, task.encoder):
        values |= result.model_dump(include={"probe", "encoder", "verdict", "score", "margin"})
        values |= {
            "interval_low": result.interval[0],
            "interval_high": result.interval[1],
            "trials": len(result.trials),
        }
    for claim in found.claims + found.extensions:
        values |= claim.model_dump(include={"claim", "encoder", "status"}) | (claim.measured or {})
    for comparison in found.comparison:
        values["change"] = comparison.change
        if comparison.reason:
            values["reason"] = comparison.reason
    if values.get("encoder") == "var":
        values["stand_in"] = True
    return list(values.items())
