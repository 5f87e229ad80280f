"""Parsing a SPEC: `[random:]TARGET[@REVISION][(ARGUMENTS)][+FILE[#PART]]`. It loads no model and uses no network.

Paths may themselves contain `+`, `#`, `@` and brackets, so a reading in which the path exists always wins.
"""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from latent_probes.encoders.registry import PARTS, Source, source_named, sources
from latent_probes.encoders.spec import HUB_ID, LINE_UP, TRAINED, Spec, existing_path
from latent_probes.errors import ProbeError, did_you_mean, one_line

_REVISION = re.compile(r"((?:[\w-]+:)*\w[\w.-]*/[\w./-]+)@(\w[\w./-]*)")
#: Constructor arguments, as in timm:NAME(img_size=384, global_pool=avg).
ARGUMENTS = re.compile(r"\(\s*\w+\s*=.*\)$")


def parse(text: str, root: Path) -> Spec:
    """Parse a SPEC, or raise a `ProbeError` that says what is wrong with it. Relative paths start at `root`."""
    if claimed := _parse_claimed_overlay(text, root):
        return claimed
    # A URL is parsed first, so that one with a password is refused before any message repeats it.
    if text.removeprefix("random:").startswith(("http://", "https://")):
        address = _parse_base(text.removeprefix("random:"), root)
        if address.text == text:
            return address
    random = text.startswith("random:")
    base, overlay, part = _split_overlay(text.removeprefix("random:"), root)
    base, arguments = _split_arguments(base, root)
    revision = None
    if not _names_a_path(base, root) and (pinned := _REVISION.fullmatch(base)):
        base, revision = pinned.groups()
    spec = _parse_base(base, root)
    parts = {"arguments": arguments, "weights": overlay, "random": random, "revision": revision}
    for name, syntax in PARTS.items():
        if parts[name] and name not in source_of(spec).takes:
            usages = ", ".join(source.usage for source in sources() if name in source.takes)
            raise ProbeError(f"In {text!r}, {base} takes no {syntax}. Remove that, or give one that does: {usages}.")
    if revision and spec.path:
        raise ProbeError(f"In {text!r}, only a Hugging Face id can have an @REVISION. Remove it.")
    if overlay and random:
        raise ProbeError(f"In {text!r}, +FILE needs a base without random:.")
    part = part or spec.part
    return replace(spec, text=text, overlay=overlay, part=part, random=random, revision=revision, arguments=arguments)


def source_of(spec: Spec) -> Source:
    source = source_named(spec.kind)
    assert source is not None
    return source


def split_scheme(text: str) -> tuple[Source | None, str]:
    """Split `NAME:TARGET` into its source and TARGET. Without a known scheme, returns None and the text."""
    name, _, target = text.partition(":")
    source = source_named(name) if target else None
    return (source, target) if source and source.scheme else (None, text)


def _source_claiming(path: Path, *, as_overlay: bool) -> str | None:
    """The name of the source that recognises this path, given alone or as the FILE of BASE+FILE."""
    for source in sources():
        claims = source.claims_overlay if as_overlay else source.claims_path
        with suppress(Exception):  # a source that cannot read a file does not claim it
            if claims(path):
                return source.name
    return None


def _overlay_splits(text: str, root: Path) -> Iterator[tuple[str, Path, str]]:
    """Yield (BASE, FILE, PART) for each split at a `+` whose FILE exists. Splits without a #PART come first."""
    cuts = [(text[: plus.start()], text[plus.end() :]) for plus in re.finditer(r"\+", text)]
    for base, tail in cuts:
        if file := existing_path(tail, root):
            yield base, file, ""
    for base, tail in cuts:
        name, _, part = tail.rpartition("#")
        if file := existing_path(name, root):
            yield base, file, part


def _parse_claimed_overlay(text: str, root: Path) -> Spec | None:
    """Parse BASE+FILE if a source recognises FILE as its own, as for an export or a fix. Otherwise None."""
    split = next(_overlay_splits(text, root), None)
    if not split or _names_a_path(text.removeprefix("random:"), root):
        return None
    base, file, part = split
    kind = _source_claiming(file, as_overlay=True)
    return Spec(text, kind, overlay=file, part=part, base=parse(base, root)) if kind else None


def _names_a_path(text: str, root: Path) -> bool:
    """Whether the whole text is an existing path, with or without a scheme before it."""
    source, target = split_scheme(text)
    with suppress(Exception):  # `_parse_base` reports an error of `locate`
        return bool(existing_path(text, root) or (source and source.locate(target, root)))
    return False


def _split_arguments(text: str, root: Path) -> tuple[str, dict[str, Any]]:
    """Split `BASE(NAME=VALUE, ...)` into BASE and its arguments, as JSON values."""
    match = ARGUMENTS.search(text)
    if not match or _names_a_path(text, root):
        return text, {}
    try:
        call = ast.parse(f"model{match[0]}", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise ValueError
        arguments = {keyword.arg: _argument_value(keyword.value) for keyword in call.keywords}
        return text[: match.start()], json.loads(json.dumps(arguments))
    except (SyntaxError, ValueError, TypeError) as error:
        raise ProbeError(
            f"The arguments of {text!r} cannot be read. Give plain values, as in (img_size=384, global_pool=avg)."
        ) from error


def _argument_value(node: ast.expr) -> Any:
    """A Python literal. A bare word is a string, since a shell removes the quotes."""
    if isinstance(node, ast.Name):
        return {"true": True, "false": False, "null": None}.get(node.id, node.id)
    return ast.literal_eval(node)


def _split_overlay(text: str, root: Path) -> tuple[str, Path | None, str]:
    """Split `BASE[+FILE[#PART]]` into its three parts."""
    if "+" not in text or _names_a_path(text, root):
        return text, None, ""
    if split := next(_overlay_splits(text, root), None):
        return split
    without_arguments = ARGUMENTS.sub("", text)
    if without_arguments != text:
        # The `+` may belong to an argument, as in eps=1e+3, or to the base's path.
        is_one_base = "+" not in without_arguments or _names_a_path(without_arguments, root)
        if is_one_base and ")+" not in text:
            return text, None, ""
        tails = [without_arguments[plus.end() :] for plus in re.finditer(r"\+", without_arguments)]
        if any(existing_path(tail, root) for tail in tails):
            raise ProbeError(f"In {text!r}, the arguments belong to the base. Give BASE(ARGUMENTS)+FILE.")
    raise ProbeError(f"The weights file {text.partition('+')[2]!r} of {text!r} does not exist. Check the path.")


def _parse_base(text: str, root: Path) -> Spec:
    """Parse a bare TARGET: a default model's name, `SCHEME:TARGET`, a source's name, a path or a hub id."""
    if text in TRAINED:
        return Spec(text, "hf", TRAINED[text][0])
    source, target = split_scheme(text)
    if source:
        try:
            return Spec(text, source.name, target, source.locate(target, root))
        except ProbeError:
            raise
        except Exception as error:
            raise ProbeError(f"The source {source.name!r} cannot read {target!r} ({one_line(error)}).") from error
    source = source_named(text)
    if source and source.alone:
        return Spec(text, source.name)
    path = existing_path(text, root)
    name, _, part = text.rpartition("#")
    if not path and (export := existing_path(name, root)) and _source_claiming(export, as_overlay=False) == "onnx":
        return Spec(text, "onnx", name, export, part=part)
    if path:
        kind = _source_claiming(path, as_overlay=False)
        if kind or path.is_dir():
            return Spec(text, kind or "hf", text, path)
    elif HUB_ID.fullmatch(text):
        return Spec(text, "hf", text)
    raise _unknown_model(text, is_file=path is not None)


def _unknown_model(text: str, *, is_file: bool) -> ProbeError:
    faults = "".join(f" {source.fault}" for source in sources() if source.fault)
    if is_file:
        return ProbeError(f"{text!r} is a bare file, with no architecture or preprocessing. Give BASE+{text}.{faults}")
    target = text.partition(":")[2]
    if text.startswith((".", "/", "~")) or (text.count("/") > 1 and not target):
        return ProbeError(f"The model folder {text!r} does not exist. Check the path.")
    candidates = [*LINE_UP, *(source.name for source in sources() if source.alone)]
    if target:
        schemes = ["random", *(source.name for source in sources() if source.scheme)]
        candidates += [f"{scheme}:{target}" for scheme in schemes]
    hint = did_you_mean(text, candidates)
    usages = ", ".join(dict.fromkeys([*LINE_UP, *(source.usage for source in sources())]))
    return ProbeError(f"Unknown model {text!r}.{hint} Give {usages}, BASE+FILE or random:SPEC.{faults}")
