"""The SPEC grammar. Parsing touches no model and no network."""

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
from latent_probes.encoders.spec import HUB_ID, LINE_UP, TRAINED, Spec, local
from latent_probes.errors import ProbeError, did_you_mean, one_line

_REVISION = re.compile(r"((?:[\w-]+:)*\w[\w.-]*/[\w./-]+)@(\w[\w./-]*)")
#: Constructor arguments, as in timm:NAME(img_size=384, global_pool=avg).
ARGUMENTS = re.compile(r"\(\s*\w+\s*=.*\)$")


def parse(text: str, root: Path) -> Spec:
    """Relative paths start at `root`."""
    if claimed := _claimed_overlay(text, root):
        return claimed
    if text.removeprefix("random:").startswith(("http://", "https://")):  # checked before any message repeats it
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
    given = {"arguments": arguments, "weights": overlay, "random": random, "revision": revision}
    for name, written in PARTS.items():
        if given[name] and name not in source_of(spec).takes:
            able = ", ".join(source.usage for source in sources() if name in source.takes)
            raise ProbeError(f"In {text!r}, {base} takes no {written}. Remove that, or give one that does: {able}.")
    if revision and spec.path:
        raise ProbeError(f"In {text!r}, only a Hugging Face id can have an @REVISION. Remove it.")
    if overlay and random:
        raise ProbeError(f"In {text!r}, +FILE needs a base without random:.")
    return replace(spec, text=text, overlay=overlay, part=part, random=random, revision=revision, arguments=arguments)


def source_of(spec: Spec) -> Source:
    source = source_named(spec.kind)
    assert source is not None
    return source


def split_scheme(text: str) -> tuple[Source | None, str]:
    """The source of `NAME:TARGET`, and the TARGET."""
    name, _, target = text.partition(":")
    source = source_named(name) if target else None
    return (source, target) if source and source.scheme else (None, text)


def _claimant(path: Path, *, as_overlay: bool) -> str | None:
    for source in sources():
        with suppress(Exception):  # a source that cannot read a file does not claim it
            if source.claims_overlay(path) if as_overlay else source.claims_path(path):
                return source.name
    return None


def _overlays(text: str, root: Path) -> Iterator[tuple[str, Path, str]]:
    """Each reading as BASE+FILE, and then as BASE+FILE#PART, in which the file exists."""
    cuts = [(text[: plus.start()], text[plus.end() :]) for plus in re.finditer(r"\+", text)]
    for base, tail in cuts:
        if file := local(tail, root):
            yield base, file, ""
    for base, tail in cuts:
        name, _, part = tail.rpartition("#")
        if file := local(name, root):
            yield base, file, part


def _claimed_overlay(text: str, root: Path) -> Spec | None:
    if not (found := next(_overlays(text, root), None)) or _names_a_path(text.removeprefix("random:"), root):
        return None
    base, file, part = found
    kind = _claimant(file, as_overlay=True)
    return Spec(text, kind, overlay=file, part=part, base=parse(base, root)) if kind else None


def _names_a_path(text: str, root: Path) -> bool:
    source, target = split_scheme(text)
    with suppress(Exception):  # `_parse_base` reports it
        return bool(local(text, root) or (source and source.locate(target, root)))
    return False


def _split_arguments(text: str, root: Path) -> tuple[str, dict[str, Any]]:
    if _names_a_path(text, root) or not (found := ARGUMENTS.search(text)):
        return text, {}
    try:
        call = ast.parse(f"model{found[0]}", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise ValueError
        arguments = {keyword.arg: _value(keyword.value) for keyword in call.keywords}
        return text[: found.start()], json.loads(json.dumps(arguments))
    except (SyntaxError, ValueError, TypeError) as error:
        raise ProbeError(
            f"The arguments of {text!r} cannot be read. Give plain values, as in (img_size=384, global_pool=avg)."
        ) from error


def _value(node: ast.expr) -> Any:
    """A Python literal, or a bare word for a string, since a shell takes quotes away."""
    if isinstance(node, ast.Name):
        return {"true": True, "false": False, "null": None}.get(node.id, node.id)
    return ast.literal_eval(node)


def _split_overlay(text: str, root: Path) -> tuple[str, Path | None, str]:
    if "+" not in text or _names_a_path(text, root):
        return text, None, ""
    if found := next(_overlays(text, root), None):
        return found
    bare = ARGUMENTS.sub("", text)
    if bare != text and ("+" not in bare or _names_a_path(bare, root)) and ")+" not in text:
        return text, None, ""
    if bare != text and any(local(bare[plus.end() :], root) for plus in re.finditer(r"\+", bare)):
        raise ProbeError(f"In {text!r}, the arguments belong to the base. Give BASE(ARGUMENTS)+FILE.")
    raise ProbeError(f"The weights file {text.partition('+')[2]!r} of {text!r} does not exist. Check the path.")


def _parse_base(text: str, root: Path) -> Spec:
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
    if (source := source_named(text)) and source.alone:
        return Spec(text, source.name)
    if path := local(text, root):
        if (kind := _claimant(path, as_overlay=False)) or path.is_dir():
            return Spec(text, kind or "hf", text, path)
    elif HUB_ID.fullmatch(text):
        return Spec(text, "hf", text)
    faults = "".join(f" {source.fault}" for source in sources() if source.fault)
    if path:
        raise ProbeError(f"{text!r} is a bare file, with no architecture or preprocessing. Give BASE+{text}.{faults}")
    rest = text.partition(":")[2]
    if text.startswith((".", "/", "~")) or (text.count("/") > 1 and not rest):
        raise ProbeError(f"The model folder {text!r} does not exist. Check the path.")
    words = [*LINE_UP, *(source.name for source in sources() if source.alone)]
    schemes = ["random", *(source.name for source in sources() if source.scheme)]
    hint = did_you_mean(text, [*words, *(f"{scheme}:{rest}" for scheme in schemes if rest)])
    usages = ", ".join(dict.fromkeys([*LINE_UP, *(source.usage for source in sources())]))
    raise ProbeError(f"Unknown model {text!r}.{hint} Give {usages}, BASE+FILE or random:SPEC.{faults}")
