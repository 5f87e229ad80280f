"""Hiding what is private in a SPEC, and in text that may repeat it.

Any string argument or query value may be a key, so all of them are hidden. No digest takes their place, since that of a
short secret can be guessed.
"""

from __future__ import annotations

import ast
import hashlib
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import unquote

MASK = "***"
#: Up to the bracket that opens arguments: named or quoted ones anywhere, and any after a factory's name.
_CALL = re.compile(r"""\((?=\s*(?:\w+\s*=|['"]))|(?<=:)\w+\(""")
_ADDRESS = re.compile(r"(?:[\w+.-]+:)*//(?:(?P<user>[^/?#]*)@)?[^?#]*(?:\?(?P<query>[^#]*))?")
_USUAL_HOMES = r"/(?:home|Users)/[\w.@-]+|[A-Za-z]:\\+Users\\+[^\\'\"\n]+"
#: A shorter value would be found in every sentence. A message that was cut short may hold only the start of a long one.
_SHORTEST, _START = 4, 12


def _holds_no_text(node: ast.expr) -> bool:
    if isinstance(node, ast.Name):
        return node.id in ("true", "false", "null")
    if isinstance(node, ast.Tuple | ast.List):
        return all(map(_holds_no_text, node.elts))
    if isinstance(node, ast.UnaryOp):
        return _holds_no_text(node.operand)
    return isinstance(node, ast.Constant) and not isinstance(node.value, str | bytes)


def _call_at(spec: str, bracket: int) -> tuple[list[tuple[int, int]], int]:
    """The spans of the call's arguments that hold text, and its end. Of a call that cannot be read, all is hidden."""
    for closing in re.compile(r"\)").finditer(spec, bracket):
        source = "f" + re.sub(r"\s", " ", spec[bracket : closing.end()]).replace(MASK, "_" * len(MASK))
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            if isinstance(call := ast.parse(source, mode="eval").body, ast.Call):
                nodes = [node for node in [*call.args, *(k.value for k in call.keywords)] if not _holds_no_text(node)]
                offsets = [(node.col_offset, node.end_col_offset) for node in nodes]  # they count bytes
                spans = [[bracket - 1 + len(source.encode()[:at].decode()) for at in pair] for pair in offsets]
                return [(start, end) for start, end in spans], closing.end()
    return [(bracket + 1, len(spec.removesuffix(")")))], len(spec)


def _hidden_spans(spec: str) -> Iterator[tuple[int, int]]:
    position = 0
    if address := _ADDRESS.match(spec):
        if address["user"]:
            yield address.span("user")
        if address["query"]:
            fields = re.compile(r"(?:[\w.-]+=(?=[^=]))?([^&]+)").finditer(spec, *address.span("query"))
            yield from (field.span(1) for field in fields)
            position = address.end()
    while call := _CALL.search(spec, position):
        spans, position = _call_at(spec, call.end() - 1)
        yield from spans


def hidden_values(spec: str) -> list[str]:
    """The string arguments and query values, as they are written."""
    return [spec[start:end] for start, end in sorted(_hidden_spans(spec)) if spec[start:end] != MASK]


def without_secrets(spec: str, shown: Iterable[str] = ()) -> str:
    """The SPEC with *** for each of its `hidden_values`, other than those `shown`."""
    for start, end in sorted(_hidden_spans(spec), reverse=True):
        if spec[start:end] not in shown:
            spec = spec[:start] + MASK + spec[end:]
    return spec


def without_home(text: str) -> str:
    """With ~ for a home folder, so that a path in the user's own still leads to its file."""
    home = os.path.expanduser("~").rstrip("/\\")  # noqa: PTH111
    own = {re.escape(path) for path in (home, os.path.realpath(home)) if len(home) > 1}
    return re.sub(rf"(?<![\w/.~-])(?:{'|'.join([*own, _USUAL_HOMES])})(?![\w.@-]*\w)", "~", text)


def public_spec(spec: str) -> str:
    """The SPEC as reports, baselines and fix files hold it."""
    return without_home(without_secrets(spec))


def strings_in(value: str) -> list[str]:
    """The strings that one of the `hidden_values` stands for."""
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        tree = ast.parse(value, mode="eval")
        constants = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
        if strings := [constant for constant in constants if isinstance(constant, str)]:
            return strings
    return [value, unquote(value)]


def redacted(message: str, specs: Iterable[str]) -> str:
    """A message without these SPECs' hidden values, which a library or a server may have repeated in it."""
    secrets: set[str] = set()
    for spec in sorted(specs, key=len, reverse=True):
        message = message.replace(spec, without_secrets(spec))
        secrets.update(string for value in hidden_values(spec) for string in strings_in(value))
    whole = [re.escape(secret) for secret in sorted(secrets, key=len, reverse=True) if len(secret) >= _SHORTEST]
    pieces = {piece for secret in secrets for piece in re.split(r"[\s/?&=:@#,'\"]", secret) if len(piece) >= _START}
    patterns = [rf"(?<![A-Za-z0-9]){secret}(?![A-Za-z0-9])" for secret in whole]
    patterns += [re.escape(piece[:_START]) + r"[^\s'\"&#),]*" for piece in pieces]
    return re.sub("|".join(patterns), MASK, message) if patterns else message


def with_number(name: str, spec: str) -> str:
    """The name with a number that the whole SPEC decides. Three digits are too few to confirm a guess at a secret."""
    return f"{name}#{int.from_bytes(hashlib.sha256(spec.encode(errors='replace')).digest()) % 1000:03}"


def numbered(names: dict[str, str]) -> dict[str, str]:
    """Names by SPEC. Those that hiding has made equal get their number, which is the same in every run."""
    counts = Counter(names.values())
    return {spec: with_number(name, spec) if counts[name] > 1 else name for spec, name in names.items()}
