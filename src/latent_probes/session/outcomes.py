"""From what a test found to its pytest outcome, and onto its report.

The matrix shows what a model can do. The outcome shows whether anything was a surprise.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager

import pytest

from latent_probes.errors import DataError, EncoderError, NotApplicableError, ProbeError, UnavailableError
from latent_probes.plugin import CARRIER
from latent_probes.reports.wording import failures, verdict_line
from latent_probes.results.model import Findings
from latent_probes.session.claims import check_claim
from latent_probes.session.state import TASK, Message, Session, Task

_PRIVATE = "Your images could not be used. The test's output names the file."


class Referee:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._plan_sent = False
        self._told: set[str] = set()

    @contextmanager
    def _explained(self, item: pytest.Item) -> Iterator[None]:
        """Turn our own errors into a skip or a failure with no traceback."""
        __tracebackhide__ = True
        task = item.stash.get(TASK, None)
        try:
            yield
            return
        except ProbeError as caught:
            if task is None:
                raise
            error = caught
        reason, lineup = str(error), self.session.run.lineup
        if isinstance(error, NotApplicableError | UnavailableError):
            task.gap = ("not-run" if isinstance(error, UnavailableError) else "not-applicable", reason)
            raise pytest.skip.Exception(reason, _use_item_location=True)
        task.gap = ("error", _PRIVATE if isinstance(error, DataError) else reason)
        if isinstance(error, EncoderError) and task.encoder:
            lineup.blame(task.encoder, error)
            if lineup.failed_to_open(task.encoder) and task.encoder in self._told:
                reason = f"{task.encoder} could not be opened; its first test says why"
                raise pytest.skip.Exception(reason, _use_item_location=True)
            self._told.add(task.encoder)
        raise pytest.fail.Exception(reason, pytrace=False) from None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        with self._explained(item):
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        __tracebackhide__ = True
        task = pyfuncitem.stash.get(TASK, None)
        if task is None or task.slot is None or task.slot.kind not in ("claim", "extension"):
            return None
        check_claim(pyfuncitem, task.slot, task.found, self.session.run.settings)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        task = item.stash.get(TASK, None)
        try:
            with self._explained(item):
                yield
                if task and task.slot and not task.slot.filled(task.found):
                    wanted = "search()" if task.slot.kind == "search" else "transfer(), invariance() or score()"
                    raise ProbeError(f"{item.name} measured nothing. Call the probe fixture's {wanted}.")
        finally:
            item.user_properties += _properties(task.found) if task else []
        if task is None:
            return
        if problems := failures(task.found):
            pytest.fail("\n".join(problems), pytrace=False)
        for result in task.found.results:
            if result.verdict != "pass":
                pytest.xfail(verdict_line(result))
        if not task.found.results and any(search.counterexample for search in task.found.searches):
            pytest.xfail("the search found a counterexample")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if (task := item.stash.get(TASK, None)) is None or call.when == "teardown":
            return report
        message = Message(plan=None if self._plan_sent else self.session.plan)
        self._plan_sent = True
        if call.when == "call" or not report.passed:
            self._close(task, report, call)
            run = self.session.run
            task.found.encoders = run.lineup.news()
            message.found, message.notes = task.found, [run.store.trouble] if run.store.trouble else []
            task.found = Findings()
        setattr(report, CARRIER, message.model_dump_json())
        return report

    def _close(self, task: Task, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        """However the test ended, a slot that it left empty is recorded, and the gate has its say."""
        slot, found = task.slot, task.found
        if slot is None:
            return
        if task.gap is None and not slot.filled(found):
            raised = call.excinfo.typename if call.excinfo else "nothing"
            task.gap = (
                ("error", f"Its test raised {raised}.") if report.failed else ("not-run", "Its test was skipped.")
            )
        if task.gap and slot.kind == "probe":
            self.session.run.gap(slot.id, slot.encoder, *task.gap, found)
        elif task.gap:
            slot.leave_empty(found, *task.gap)
        already_an_error = task.gap is not None and task.gap[0] == "error" and not hasattr(report, "wasxfail")
        if not report.failed and not already_an_error and (problems := failures(found)):
            report.outcome, report.longrepr = "failed", "\n".join(problems)
            vars(report).pop("wasxfail", None)


def _properties(found: Findings) -> list[tuple[str, object]]:
    """For pytest's JUnit XML."""
    values: dict[str, object] = {}
    for result in found.results:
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
    return list(values.items()) + [("stand_in", True)] * (values.get("encoder") == "var")
