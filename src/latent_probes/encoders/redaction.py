"""Hiding secrets and home folders in a SPEC, and in messages that may repeat it.

Any string argument, URL query value or part of a server's path could be an API key, so they are masked. They are not
replaced by a hash, since a short secret can be guessed from its hash.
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
#: Matches up to the bracket that opens a list of arguments: any list after a factory's name, and elsewhere a list that
#: starts with a name or a quote.
_CALL = re.compile(r"""\((?=\s*(?:\w+\s*=|['"]))|(?<=:)\w+\(""")
_URL = re.compile(r"(?:[\w+.-]+:)*//(?:(?P<user>[^/?#]*)@)?[^?#]*(?:\?(?P<query>[^#]*))?")
_SERVER_PATH = re.compile(r"https?://[^/?#]*([^?#]*)")
#: The parts of a server's path that are known to be no secret.
_ROUTE_WORD = re.compile(r"api|v\d{1,2}|openai|models?|images?|predict|embed|embeddings(_image)?")
_USUAL_HOMES = r"/(?:home|Users)/[\w.@-]+|[A-Za-z]:\\+Users\\+[^\\'\"\n]+"
#: Shorter secrets are not looked for in messages, where they would match ordinary words.
_MIN_SECRET_LENGTH = 4
#: A truncated message may hold only the start of a secret, so this many characters of it are enough to match.
_PREFIX_LENGTH = 12


def _holds_no_text(node: ast.expr) -> bool:
    """Whether an argument consists only of numbers, booleans and nulls, which are safe to show."""
    if isinstance(node, ast.Name):
        return node.id in ("true", "false", "null")
    if isinstance(node, ast.Tuple | ast.List):
        return all(map(_holds_no_text, node.elts))
    if isinstance(node, ast.UnaryOp):
        return _holds_no_text(node.operand)
    return isinstance(node, ast.Constant) and not isinstance(node.value, str | bytes)


def _text_arguments(spec: str, bracket: int) -> tuple[list[tuple[int, int]], int]:
    """The spans of the arguments that hold text, and the end of the call that opens at index `bracket`.

    If the call cannot be parsed, everything after the bracket is one span.
    """
    for closing in re.compile(r"\)").finditer(spec, bracket):
        code = "f" + re.sub(r"\s", " ", spec[bracket : closing.end()]).replace(MASK, "_" * len(MASK))
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            call = ast.parse(code, mode="eval").body
            if isinstance(call, ast.Call):
                arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
                spans = [_span_in(code, node) for node in arguments if not _holds_no_text(node)]
                offset = bracket - len("f")
                return [(offset + start, offset + end) for start, end in spans], closing.end()
    return [(bracket + 1, len(spec.removesuffix(")")))], len(spec)


def _span_in(code: str, node: ast.expr) -> tuple[int, int]:
    """A node's start and end in characters. `ast` counts bytes."""
    encoded = code.encode()
    return len(encoded[: node.col_offset].decode()), len(encoded[: node.end_col_offset].decode())


def _path_spans(spec: str) -> list[tuple[int, int]]:
    """The (start, end) of each part of a server's path, other than the usual words of a route."""
    path = _SERVER_PATH.match(spec)
    parts = re.compile(r"[^/]+").finditer(spec, *path.span(1)) if path else []
    return [part.span() for part in parts if not _ROUTE_WORD.fullmatch(part[0])]


def _hidden_spans(spec: str) -> Iterator[tuple[int, int]]:
    """Yield the (start, end) of each part to mask: a URL's user, path and query values, and string arguments."""
    position = 0
    for start, position in _path_spans(spec):
        yield start, position
    if url := _URL.match(spec):
        if url["user"]:
            yield url.span("user")
        if url["query"]:
            fields = re.compile(r"(?:[\w.-]+=(?=[^=]))?([^&]+)").finditer(spec, *url.span("query"))
            yield from (field.span(1) for field in fields)
            position = url.end()
    while call := _CALL.search(spec, position):
        spans, position = _text_arguments(spec, call.end() - 1)
        yield from spans


def hidden_values(spec: str) -> list[str]:
    """The parts of a SPEC that are masked, as they are written in it."""
    return [spec[start:end] for start, end in sorted(_hidden_spans(spec)) if spec[start:end] != MASK]


def without_secrets(spec: str, shown: Iterable[str] = ()) -> str:
    """The SPEC with *** for each of its `hidden_values`, other than those `shown`."""
    for start, end in sorted(_hidden_spans(spec), reverse=True):
        if spec[start:end] not in shown:
            spec = spec[:start] + MASK + spec[end:]
    return spec


def without_home(text: str) -> str:
    """Replace home folders by ~. A path in the user's own home still resolves afterwards."""
    home = os.path.expanduser("~").rstrip("/\\")  # noqa: PTH111
    own_homes = {re.escape(path) for path in (home, os.path.realpath(home)) if len(home) > 1}
    return re.sub(rf"(?<![\w/.~-])(?:{'|'.join([*own_homes, _USUAL_HOMES])})(?![\w.@-]*\w)", "~", text)


def public_spec(spec: str) -> str:
    """The SPEC without secrets or home folders, as reports, baselines and fix files store it."""
    return without_home(without_secrets(spec))


def strings_in(value: str) -> list[str]:
    """The strings in one of the `hidden_values`: its Python string literals, or else it and its URL-decoded form."""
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
    whole = [
        re.escape(secret) for secret in sorted(secrets, key=len, reverse=True) if len(secret) >= _MIN_SECRET_LENGTH
    ]
    pieces = {
        piece for secret in secrets for piece in re.split(r"[\s/?&=:@#,'\"]", secret) if len(piece) >= _PREFIX_LENGTH
    }
    patterns = [rf"(?<![A-Za-z0-9]){secret}(?![A-Za-z0-9])" for secret in whole]
    patterns += [re.escape(piece[:_PREFIX_LENGTH]) + r"[^\s'\"&#),]*" for piece in pieces]
    return re.sub("|".join(patterns), MASK, message) if patterns else message


def with_number(name: str, spec: str) -> str:
    """Append a number derived from the unmasked SPEC. Three digits are too few to confirm a guessed secret."""
    return f"{name}#{int.from_bytes(hashlib.sha256(spec.encode(errors='replace')).digest()) % 1000:03}"


def numbered_specs(spec: str) -> list[str]:
    """The names that a server may have in a baseline which told it from another by its path, once that is masked.

    The number comes from the stored SPEC, whose query may or may not have been masked.
    """
    path = [spec[start:end] for start, end in _path_spans(spec)]
    return [with_number(public_spec(spec), stored) for stored in (spec, without_secrets(spec, shown=path))]


def numbered(names: dict[str, str]) -> dict[str, str]:
    """Make a mapping from SPEC to name unique: names that masking has made equal get `with_number`."""
    counts = Counter(names.values())
    return {spec: with_number(name, spec) if counts[name] > 1 else name for spec, name in names.items()}
