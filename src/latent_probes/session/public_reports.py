"""Keeping secrets, home folders and the names of photos out of what pytest publishes, such as JUnit XML."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator

import pytest

from latent_probes.encoders.redaction import redacted, without_home
from latent_probes.session.names import PAYLOAD

#: The attribute of a test's report that holds its failure without a traceback's arguments and local variables.
PLAIN_FAILURE = "latent_probes_failure"
_IMAGE = r"\.(?:jpe?g|jfif|png|webp|bmp|gif|tiff?|hei[cf]|avif|p[pgb]m|dcm)\b"
#: A name in quotes, a path that may have spaces, or one word.
_PHOTO_NAME = re.compile(
    rf"""(?<=['"])[^'"\n]{{1,400}}{_IMAGE}|(?<!\S)(?:[^\s/\\]*[/\\][^\n'":]{{0,400}}?|\S+){_IMAGE}""", re.IGNORECASE
)


def plain_failure(item: pytest.Item, raised: pytest.ExceptionInfo[BaseException]) -> str:
    """The error, and the lines that led to it from the test."""
    if isinstance(raised.value, pytest.fail.Exception):
        return str(raised.value)
    entries = raised.traceback.cut(path=item.path).filter(raised)
    return "\n".join([raised.exconly(), *(f"{entry.path}:{entry.lineno + 1}: in {entry.name}" for entry in entries)])


def _rewrite(report: pytest.TestReport, change: Callable[[str], str]) -> None:
    report.sections = [(title, change(text)) for title, text in report.sections]
    if isinstance(report.longrepr, tuple):  # a skip
        path, line, reason = report.longrepr
        report.longrepr = change(path), line, change(reason)
    elif report.longrepr is not None and (text := change(report.longreprtext)) != report.longreprtext:
        report.longrepr = text


class PublicReports:
    """Plugins that write files read a report as it is logged, and the terminal prints it when the run ends.

    So a report is public while it is logged. Afterwards it has its paths and its traceback back, but never a secret.
    """

    def __init__(self, specs: list[str]) -> None:
        self._specs = specs
        self._ours: set[str] = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        if hasattr(report, PAYLOAD):
            self._ours.add(report.nodeid)
        if report.nodeid not in self._ours:
            return (yield)
        _rewrite(report, lambda text: redacted(text, self._specs))
        for_the_terminal = report.longrepr, report.sections
        if report.failed:
            report.longrepr = getattr(report, PLAIN_FAILURE, report.longrepr)
        _rewrite(report, lambda text: _PHOTO_NAME.sub("[a photo]", without_home(redacted(text, self._specs))))
        try:
            return (yield)
        finally:
            report.longrepr, report.sections = for_the_terminal
