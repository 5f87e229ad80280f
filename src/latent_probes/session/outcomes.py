"""Running a probe's or a claim's test, and deciding its pytest outcome.

A verdict below pass is an xfail. A test fails only on an error, a regression, a required probe that does not pass, or
a claim whose status is not the expected one.
"""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import pytest

from latent_probes.encoders.pixels import StandIn
from latent_probes.encoders.spec import LINE_UP
from latent_probes.errors import (
    DataError,
    EncoderError,
    NoSuchOutputError,
    NotApplicableError,
    ProbeError,
    UnavailableError,
    VerdictError,
)
from latent_probes.experiments import Study
from latent_probes.gate.verdict import row_reasons
from latent_probes.options.settings import Settings
from latent_probes.probe import Claim, built_in_claims
from latent_probes.results.formatting import verdict_line
from latent_probes.results.schema import ClaimStatus, FailedTest, PartialResults, ProbeResult, SeedStability
from latent_probes.runner.plan import Task
from latent_probes.session import PAYLOAD
from latent_probes.session.pytest_internals import argument_names, skip_exception
from latent_probes.session.reporting import PUBLIC_FAILURE, public_failure
from latent_probes.session.state import PROBE_TEST, Message, ProbeSession, ProbeTest

#: The stand-in's claims are judged over k-means seeds 0 to 9, whatever the run's own seed.
SEEDS = 10
#: Stored in place of a `DataError`'s message, which may name the user's files.
_PUBLIC_DATA_ERROR = "Your images could not be used. The terminal names the file."
_SEE_MATRIX = "It fails the gate. The bias matrix says why."
_USE_ASSERT_PASSES = (
    "A false assertion fails the run. To record a verdict short of pass as an xfail, replace "
    '`assert probe.measure(encoder).verdict == "pass"` with `probe.assert_passes(encoder)`.'
)


class _BelowPass(pytest.xfail.Exception):  # type: ignore[name-defined, misc]
    """The xfail of a probe that the model does not pass. In a gate, the comparison decides the outcome instead."""


class OutcomeHooks:
    """The hooks around each test. They attach what it recorded to its report, as a `Message` for the `Reporter`."""

    def __init__(self, session: ProbeSession) -> None:
        self.session = session
        self._schedule_sent = False
        self._open_errors_shown: set[str] = set()

    @contextmanager
    def _errors_as_outcomes(self, test: ProbeTest | None) -> Iterator[None]:
        """Turn a `ProbeError` into a skip, or a failure with no traceback, and note why the result is missing."""
        __tracebackhide__ = True
        try:
            yield
            return
        except ProbeError as caught:
            if test is None:
                raise
            error = caught
        reason, pool = str(error), self.session.runner.pool
        if isinstance(error, NotApplicableError | UnavailableError):
            test.missing = ("not-run" if isinstance(error, UnavailableError) else "not-applicable", reason)
            test.lacks_output = isinstance(error, NoSuchOutputError)
            raise skip_exception(reason)
        test.missing = ("error", _PUBLIC_DATA_ERROR if isinstance(error, DataError) else reason)
        if isinstance(error, EncoderError) and test.encoder:
            pool.mark_broken(test.encoder, error)
            if pool.failed_to_open(test.encoder) and test.encoder in self._open_errors_shown:
                reason = f"{test.encoder} could not be opened; its first test says why"
                raise skip_exception(reason)
            self._open_errors_shown.add(test.encoder)
        raise pytest.fail.Exception(reason, pytrace=False) from None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        test = item.stash.get(PROBE_TEST, None)
        if test and test.failure is None:
            test.recorded, test.missing = PartialResults(), None
        with self._errors_as_outcomes(test):
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        __tracebackhide__ = True
        test = pyfuncitem.stash.get(PROBE_TEST, None)
        if test is None or test.claim is None:
            return None
        _check_claim(pyfuncitem, test, self.session.runner.settings)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        test = item.stash.get(PROBE_TEST, None)
        if test is None or test.task is None:
            with self._errors_as_outcomes(test):
                return (yield)
        if test.failure is not None:
            pytest.fail(test.failure, pytrace=False)
        with self._errors_as_outcomes(test):
            try:
                yield
            except VerdictError:
                pass  # the outcome follows from the recorded result, below
            except AssertionError as error:
                if not self._is_assertion_excused(test, test.task):
                    if test.probe and _result_below_pass(test):
                        error.add_note(_USE_ASSERT_PASSES)
                    raise
            if not test.task.is_done(test.recorded):
                wanted = "search()" if test.task.kind == "search" else "measure(), transfer(), invariance() or score()"
                raise ProbeError(f"{item.name} measured nothing. Call the probe fixture's {wanted}.")
        if result := _result_below_pass(test):
            raise _BelowPass(verdict_line(result))
        if test.task.kind == "search" and any(search.counterexample for search in test.recorded.searches):
            pytest.xfail("the search found a counterexample")

    def _is_assertion_excused(self, test: ProbeTest, task: Task) -> bool:
        """A compressed column never fails a run, and a built-in counterexample search ends as an xfail."""
        if test.encoder in self.session.runner.settings.compressed and test.recorded.results:
            return True
        return test.built_in and task.kind == "search" and bool(test.recorded.searches)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        test = item.stash.get(PROBE_TEST, None)
        if test is None or (call.when == "teardown" and not report.failed):
            return report
        if report.failed and call.excinfo:
            names_files = test.missing == ("error", _PUBLIC_DATA_ERROR)
            setattr(report, PUBLIC_FAILURE, _PUBLIC_DATA_ERROR if names_files else public_failure(item, call.excinfo))
        message = Message(schedule=None if self._schedule_sent else self.session.schedule)
        self._schedule_sent = True
        if call.when == "call" or not report.passed:
            if test.task and call.when == "teardown":
                test.recorded.failed_tests.append(_failed_test(item, test))
            elif test.task:
                self._settle_outcome(item, test, test.task, report, call)
            runner = self.session.runner
            test.recorded.encoders = runner.pool.take_updates()
            message.recorded = test.recorded
            if runner.store.trouble:
                message.notes = [runner.store.trouble]
        setattr(report, PAYLOAD, message.model_dump_json())
        return report

    def _settle_outcome(
        self, item: pytest.Item, test: ProbeTest, task: Task, report: pytest.TestReport, call: pytest.CallInfo[None]
    ) -> None:
        """Record a task that the test left undone, and overrule pytest's outcome where the judge disagrees with it."""
        if test.failure is not None:
            _fail(report, test.failure)
            return
        recorded, raised = test.recorded, call.excinfo
        surprised = any(claim.surprise for claim in recorded.claims + recorded.extensions)
        excused = raised is None or raised.errisinstance((pytest.skip.Exception, pytest.xfail.Exception))
        if test.missing is None and not task.is_done(recorded):
            test.missing = ("not-run", "Its test was skipped.")
            if raised and not excused:
                test.missing = ("error", f"Its test raised {raised.typename}.")
        if test.missing:
            task.record_missing(recorded, *test.missing, test.lacks_output)
        elif report.failed and not surprised:
            recorded.failed_tests.append(_failed_test(item, test))
        judged, reasons = recorded, []
        if task.kind == "probe" and self.session.schedule:
            judged = self.session.runner.judged_cell(self.session.schedule.plan, recorded, task.id, task.encoder)
            reasons = row_reasons(judged)
        item.user_properties += _junit_properties(judged, task)
        in_error = test.missing is not None and test.missing[0] == "error"
        if reasons and not (in_error and excused):
            changed = [f"  changed most: {line}" for c in judged.comparison if c.fails for line in c.most_changed]
            reasons += changed
            if not report.failed:  # the terminal gives the reasons with the matrix, and JUnit XML needs them here
                _set_outcome(report, "failed", "\n".join([_SEE_MATRIX, *changed]))
                setattr(report, PUBLIC_FAILURE, "\n".join(reasons))
        elif raised and not excused and (in_error or surprised):
            reasons = [raised.exconly(tryshort=True)]
            _fail(report, reasons[0])  # in case an xfail marker has excused it
        elif raised and raised.errisinstance(_BelowPass) and self.session.runner.is_gated(task.id, task.encoder):
            _set_outcome(report, "passed", None)
        if report.failed:
            test.failure = "\n".join(reasons) or getattr(report, PUBLIC_FAILURE, report.longreprtext)


def _result_below_pass(test: ProbeTest) -> ProbeResult | None:
    """The test's result, if it has one whose verdict is not pass."""
    result = test.recorded.get(test.task.id, test.encoder) if test.task else None
    return result if result and result.verdict != "pass" else None


def _failed_test(item: pytest.Item, test: ProbeTest) -> FailedTest:
    """The stored record of a failed test. It leaves out the parameters and message, which may hold file names."""
    return FailedTest(test=f"{item.nodeid.partition('[')[0]}[{test.encoder}]", encoder=test.encoder)


def _fail(report: pytest.TestReport, reason: str) -> None:
    if not report.failed:
        _set_outcome(report, "failed", reason)


def _set_outcome(report: pytest.TestReport, outcome: Literal["passed", "failed"], reason: str | None) -> None:
    report.outcome, report.longrepr = outcome, reason
    if hasattr(report, "wasxfail"):
        del report.wasxfail


def _junit_properties(recorded: PartialResults, task: Task) -> list[tuple[str, object]]:
    """The test's figures, as properties of its JUnit XML element."""
    values: dict[str, object] = {}
    if result := recorded.get(task.id, task.encoder):
        values |= result.model_dump(include={"probe", "encoder", "verdict", "score", "margin"})
        values |= {
            "interval_low": result.interval[0],
            "interval_high": result.interval[1],
            "trials": len(result.trials),
        }
    for claim in recorded.claims + recorded.extensions:
        values |= claim.model_dump(include={"claim", "encoder", "status"}) | (claim.measured or {})
    for comparison in recorded.comparison:
        values["change"] = comparison.change
        if comparison.reason:
            values["reason"] = comparison.reason
    if values.get("encoder") == "var":
        values["stand_in"] = True
    return list(values.items())


def _seed_summary(measured: list[dict[str, Any]], held: int) -> SeedStability:
    """How a claim's measurements varied over the stand-in's seeds. It held on `held` of them."""
    numeric = [key for key, value in measured[0].items() if not isinstance(value, str)]
    numbers = {key: [m[key] for m in measured if key in m] for key in numeric}
    return SeedStability(
        count=len(measured),
        held=held,
        ranges={key: (min(values), max(values)) for key, values in numbers.items()},
        retrieved=dict(Counter(m["retrieved"] for m in measured if "retrieved" in m).most_common()),
    )


def _expected_status(item: pytest.Function, claim: Claim, task: Task, settings: Settings) -> str | None:
    """The claim's `known` status on this encoder. None means that it must hold, and "unchecked" accepts any status."""
    if claim.id not in built_in_claims():
        return claim.known or ("unchecked" if item.get_closest_marker("xfail") else None)
    if task.kind == "claim":
        return claim.known
    asked_by_user = settings.claims_as == claim.model and claim.is_retrieval and task.encoder not in LINE_UP
    return None if asked_by_user else "unchecked"


def _check_claim(item: pytest.Function, test: ProbeTest, settings: Settings) -> None:
    """Call a claim's test function, once for each seed if its model is the stand-in, and record the claim's status."""
    __tracebackhide__ = True
    claim, task, fixture = test.claim, test.task, test.fixture
    assert claim is not None and task is not None and fixture is not None
    if inspect.iscoroutinefunction(item.obj):
        raise ProbeError(f"{item.name} is async, so its assertions would not run. Make it a plain function.")
    arguments: dict[str, Any] = {name: item.funcargs[name] for name in argument_names(item)}
    model = arguments.get(fixture)  # None if the test gets its encoder through another fixture
    encoders = [model.with_seed(seed) for seed in range(SEEDS)] if isinstance(model, StandIn) else [model]
    study_fixture = item.funcargs.get("study")
    study = study_fixture if isinstance(study_fixture, Study) else None
    measured, refutations = [], []
    for encoder in encoders:
        if encoder:
            arguments[fixture] = encoder
        if study:
            study.subject = encoder or item.funcargs[fixture]  # type: ignore[assignment]
            study.measured = {}
        try:
            item.obj(**arguments)
        except AssertionError as error:
            refutations.append(error)
        measured.append(study.measured if study else {})

    held = len(measured) - len(refutations)
    status: ClaimStatus = "confirmed"
    if refutations:
        status = "unstable" if held else "refuted"
    expected = _expected_status(item, claim, task, settings)
    surprise = (expected == "refuted" and status != "refuted") or (expected is None and status != "confirmed")
    readouts = study.readouts if study else {}
    result = claim.result(task.encoder, status, measured=measured[0], readouts=readouts, surprise=surprise)
    if len(measured) > 1:
        result.seeds = _seed_summary(measured, held)
    (test.recorded.claims if task.kind == "claim" else test.recorded.extensions).append(result)

    if surprise and expected == "refuted":
        pytest.fail(f"{claim.id} is known to be refuted, but is now {status}: {measured[0]}", pytrace=False)
    if surprise:
        raise refutations[0]
    if refutations:
        first_line = str(refutations[0]).partition("\n")[0]
        pytest.xfail(f"{status}: {first_line}")
