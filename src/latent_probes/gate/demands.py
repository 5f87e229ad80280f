"""Whether a job was meant to run a probe, so that its absence is a loss and not a choice."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatch

from latent_probes.results.model import Job, Selection
from latent_probes.results.records import ProbeResult

_WORD = re.compile(r"""([\w:+\-.\[\]\\/]+)(?:\s*\(\s*\w+\s*=(?:"[^"]*"|'[^']*'|[^()"'])*\))?""")


def word_of(probe: str) -> str:
    """The marker that selects a probe or a claim."""
    return probe.partition(".")[0]


def _holds(node: ast.expr) -> bool:
    match node:
        case ast.BoolOp(operator, values):
            return (all if isinstance(operator, ast.And) else any)([_holds(value) for value in values])
        case ast.UnaryOp(ast.Not(), operand):
            return not _holds(operand)
        case ast.Constant(bool(value)):
            return value
    raise SyntaxError


def _matches(expression: str, has: Callable[[str], bool]) -> bool:
    """An expression of -m or -k is Python's `and`, `or` and `not` over words. A marker's arguments are not saved."""
    plain = _WORD.sub(lambda word: word[0] if word[1] in ("and", "or", "not") else str(has(word[1])), expression)
    try:
        return _holds(ast.parse(f"({plain})", mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # an empty or unreadable one excuses nothing
        return True


def _under(test: str, place: str) -> bool:
    return place in (".", test) or test.startswith((f"{place}/", f"{place}::", f"{place}["))


def _ignored(test: str, pattern: str) -> bool:
    parts = test.partition("::")[0].split("/")
    places = ["/".join(parts[: end + 1]) for end in range(len(parts))]
    return _under(test, pattern) or any(fnmatch(place, pattern) for place in places)


def includes(selection: Selection, probe: str, encoder: str, markers: Sequence[str], test: str | None) -> bool:
    """`test` is the node id that the probe last had. Where that is unknown, no path leaves the probe out."""
    if selection.probes is not None:
        return probe in selection.probes
    if test is None and set(markers) & set(selection.without):
        return False
    if test and selection.paths and not any(_under(test, path.partition("[")[0]) for path in selection.paths):
        return False
    if test and any(_ignored(test, pattern) for pattern in selection.ignored):
        return False
    marked = {word_of(probe), "probe", *markers}
    names = [f"{test}[{encoder}]" if test else f"{probe}[{encoder}]", probe, *marked]
    return _matches(selection.markers, marked.__contains__) and _matches(
        selection.keywords, lambda word: any(word.lower() in name.lower() for name in names)
    )


def demanded(jobs: Sequence[Job], probe: str, encoder: str, old: ProbeResult | None = None) -> bool:
    """`old` is the baseline's record of the probe, which tells what selects it."""
    markers, test = (old.markers, old.test) if old else ([], None)
    return any(
        probe in job.cells[encoder]
        or (probe not in job.known and includes(job.selection, probe, encoder, markers, test))
        for job in jobs
        if encoder in job.cells
    )
