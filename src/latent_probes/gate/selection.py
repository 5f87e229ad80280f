"""Whether a job's selection (-m, -k, paths) covered a probe. If so, a missing result is a failure and not a choice.

pytest cannot be asked, because the probe's test may no longer exist.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatch

from latent_probes.gate.policy import Policy
from latent_probes.results.results import Job, Results, Selection
from latent_probes.results.schema import MissingResult, ProbeResult

#: A word of a -m or -k expression, with any marker arguments such as `(name="x")`.
_WORD = re.compile(r"""([\w:+\-.\[\]\\/]+)(?:\s*\(\s*\w+\s*=(?:"[^"]*"|'[^']*'|[^()"'])*\))?""")


def marker_of(probe: str) -> str:
    """The marker that selects a probe or a claim: its id up to the first dot."""
    return probe.partition(".")[0]


def was_selected(jobs: Sequence[Job], probe: str, encoder: str, old: ProbeResult | None = None) -> bool:
    """Whether a job planned this cell, or would have if the probe still existed.

    `old` is the baseline's result, which records the probe's markers and test.
    """
    markers, test = (old.markers, old.test) if old else ([], None)
    for job in jobs:
        if encoder not in job.cells:
            continue
        if probe in job.cells[encoder]:
            return True
        if probe not in job.known and includes(job.selection, probe, encoder, markers, test):
            return True
    return False


def missing_from_merge(results: Results) -> list[MissingResult]:
    """The gated cells that no merged job ran. No selection excuses them, since the job that had them may be lost."""
    if not results.run.merged:
        return []
    policy = Policy.model_validate(results.run.policy or {})
    return [gap for gap in results.left_out if gap.required or policy.direction(gap.probe) != "ignored"]


def includes(selection: Selection, probe: str, encoder: str, markers: Sequence[str], test: str | None) -> bool:
    """Whether the selection covers a probe. `test` is its last node id; if that is unknown, paths are not checked."""
    if selection.probes is not None:
        return probe in selection.probes
    if test is None and set(markers) & set(selection.without):
        return False
    if test and selection.paths and not any(_is_under(test, path.partition("[")[0]) for path in selection.paths):
        return False
    if test and any(_is_ignored(test, pattern) for pattern in selection.ignored):
        return False
    all_markers = {marker_of(probe), "probe", *markers}
    keywords = [f"{test or probe}[{encoder}]", probe, *all_markers]

    def is_keyword(word: str) -> bool:
        return any(word.lower() in keyword.lower() for keyword in keywords)

    return _matches(selection.markers, lambda word: word in all_markers) and _matches(selection.keywords, is_keyword)


def _is_under(test: str, path: str) -> bool:
    return path in (".", test) or test.startswith((f"{path}/", f"{path}::", f"{path}["))


def _is_ignored(test: str, pattern: str) -> bool:
    parts = test.partition("::")[0].split("/")
    file_and_folders = ["/".join(parts[: end + 1]) for end in range(len(parts))]
    return _is_under(test, pattern) or any(fnmatch(path, pattern) for path in file_and_folders)


def _matches(expression: str, is_true: Callable[[str], bool]) -> bool:
    """Evaluate a -m or -k expression. Marker arguments are ignored, since results do not store them.

    An empty or unreadable expression matches everything, so that it cannot excuse a missing probe.
    """

    def to_python(match: re.Match[str]) -> str:
        return match[0] if match[1] in ("and", "or", "not") else str(is_true(match[1]))

    try:
        return _evaluate(ast.parse(f"({_WORD.sub(to_python, expression)})", mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return True


def _evaluate(node: ast.expr) -> bool:
    """The value of an expression of `and`, `or`, `not`, `True` and `False`. Anything else raises `SyntaxError`."""
    match node:
        case ast.BoolOp(operator, operands):
            values = [_evaluate(operand) for operand in operands]
            return all(values) if isinstance(operator, ast.And) else any(values)
        case ast.UnaryOp(ast.Not(), operand):
            return not _evaluate(operand)
        case ast.Constant(bool(value)):
            return value
    raise SyntaxError
