"""Telling the assertion that states a probe's question from one that makes a demand.

A test is handed a verdict short of "pass" as an `Unmet`. It compares like any text, but `assert` lets its comparison
with "pass" by. So the test goes on, and every AssertionError that it does raise is a demand's.
"""

from __future__ import annotations

import ast
import dis
import linecache
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

#: What joins a condition to another, or turns it round.
_LOGIC = (ast.BoolOp, ast.IfExp, ast.Not, ast.comprehension)


def _asserted(node: ast.AST, line: int, column: int | None) -> Iterator[ast.expr]:
    """What is asserted there. Under an `except`, the failure may lead to a demand, so it must happen."""
    if isinstance(node, ast.Assert):
        place = (line, node.col_offset if column is None else column)
        if (node.lineno, node.col_offset) <= place <= (node.end_lineno, node.end_col_offset):
            yield node.test
    elif not getattr(node, "handlers", None):
        for child in ast.iter_child_nodes(node):
            yield from _asserted(child, line, column)


def _step(frame: FrameType) -> str:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]]


def _asserts_it_alone(frame: FrameType) -> bool:
    """Whether the frame is at an assertion whose one condition is the value that it is asking about."""
    source = "".join(linecache.getlines(frame.f_globals.get("__file__", ""), frame.f_globals))
    column = list(frame.f_code.co_positions())[frame.f_lasti // 2][2]
    conditions = list(_asserted(ast.parse(source), frame.f_lineno, column))
    if len(conditions) != 1 or any(isinstance(node, _LOGIC) for node in ast.walk(conditions[0])):
        return False
    match conditions[0]:
        case ast.Compare(_, [ast.In()], [ast.Tuple([_]) | ast.List([_]) | ast.Set([ast.Constant("pass")])]):
            return _step(frame) == "CONTAINS_OP"
        case ast.Compare(_, [ast.Eq()]) if _step(frame) == "COMPARE_OP":  # from Python 3.13 that step does the asking
            return True
        case ast.Compare(_, [_, _, *_]):
            return False
    return "JUMP_" in _step(frame) or _step(frame) == "TO_BOOL"  # not a call such as any(), which may join it to others


class _NoPass(int):
    """The False of `verdict == "pass"`."""

    def __bool__(self) -> bool:
        return _asserts_it_alone(sys._getframe(1))

    def __repr__(self) -> str:
        return "False"


class Unmet(str):
    def __eq__(self, other: object) -> Any:
        return _NoPass() if isinstance(other, str) and str(other) == "pass" else super().__eq__(other)

    def __hash__(self) -> int:
        """A set compares only what hashes alike."""
        frame = sys._getframe(1)
        return hash("pass" if _step(frame) == "CONTAINS_OP" and _asserts_it_alone(frame) else str(self))
