"""The matrix's columns: `--probe-model [NAME=]SPEC`, with names given and globs expanded."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from latent_probes.encoders.grammar import ARGUMENTS, parse, source_of, split_scheme
from latent_probes.encoders.spec import LINE_UP, Spec, local
from latent_probes.errors import ProbeError, listed


class Column(BaseModel):
    name: str
    spec: str
    #: Where the SPEC's relative paths start.
    root: Path
    #: A model of the default line-up may fail to download. One that the user named may not.
    optional: bool = False
    sweep: str | None = None


def _matches(pattern: str, root: Path) -> list[str]:
    """Files and folders in natural order. Hidden ones, such as a save in progress, are left out."""
    from natsort import natsorted

    if local(pattern, root) or not re.search(r"[*?\[]", pattern):
        return []
    return natsorted(glob.glob(os.path.expanduser(pattern.rstrip("/")), root_dir=root))  # noqa: PTH111, PTH207


def _target_start(spec: str) -> int:
    return len(spec) - len(split_scheme(spec.removeprefix("random:"))[1])


def _split_path(spec: str) -> tuple[str, str, str]:
    """What comes before the last path in a SPEC, that path, and its #PART."""
    start = spec.find("+") + 1 or _target_start(spec)
    path, mark, part = spec[start:].partition("#")
    return spec[:start], path, mark + part


def _find_path(spec: str, root: Path) -> tuple[str, str, str]:
    """`_split_path`, where the disk shows that a + or # belongs to a folder's name."""
    pluses = [plus.start() for plus in re.finditer(r"\+", spec)]
    starts = [_target_start(spec), *(plus + 1 for plus in pluses)]
    arguments = ARGUMENTS.search(spec)
    ends = [len(spec), spec.rfind("#"), arguments.start() if arguments else -1]
    globs = [(a, b) for a, b in itertools.product(starts, ends + pluses) if a < b and _matches(spec[a:b], root)]
    paths = [(a, b) for a, b in itertools.product(starts, ends) if a < b and local(spec[a:b], root)]
    for start, end in globs + paths:
        return spec[:start], spec[start:end], spec[end:]
    return _split_path(spec)


def _split_name(text: str, root: Path) -> tuple[str | None, str]:
    """Checkpoints are often called epoch=3.ckpt, so not every = ends a name."""
    at = text.find("=", 1)
    if text.startswith("//", _target_start(text)) or local(text.partition("+")[0], root):
        return None, text  # a URL, or a folder
    if text.count("(", 0, at) > text.count(")", 0, at) and re.search(r"\(\s*\w+\s*$", text[:at]):
        return None, text  # it is a constructor argument's
    head, path, _ = _find_path(text, root)
    in_a_path = at >= len(head) and (local(path, root) or _matches(path, root))
    return (None, text) if at < 0 or in_a_path or local(text, root) else (text[:at], text[at + 1 :])


def _short_name(parsed: Spec) -> str:
    spec = parsed.text
    if parsed.base and parsed.overlay:
        return f"{_short_name(parsed.base)}+{parsed.overlay.name}"
    head, path, part = _split_path(spec)
    if own := source_of(parsed).column_name:
        name = own(parsed.target) + spec[_target_start(spec) + len(parsed.target) :]
    elif "@refs/" in path:
        name = head + path.partition("/")[2]
    else:
        name = ("" if head.endswith("+") else head) + Path(path).name + part
    return name if name and (name == spec or name.lower() not in LINE_UP) else spec


def _expand(name: str | None, spec: str, root: Path) -> list[Column]:
    head, pattern, part = _find_path(spec, root)
    steps = _matches(pattern, root)
    if not steps:
        if "*" in ARGUMENTS.sub("", pattern) and not local(pattern, root):
            raise ProbeError(f"No checkpoint matches {pattern!r}. Check the pattern, and quote it from the shell.")
        return [Column(name=name or _short_name(parse(spec, root)), spec=spec, root=root)]
    fixed = next(i for i, piece in enumerate(Path(pattern).expanduser().parts) if re.search(r"[*?\[]", piece))
    labels = [Path(*Path(step).parts[fixed:]).as_posix() for step in steps]
    return [
        Column(name=f"{name}/{label}" if name else label, spec=head + step + part, root=root, sweep=name or pattern)
        for step, label in zip(steps, labels, strict=True)
    ]


def columns_from(models: Sequence[str], root: Path) -> list[Column]:
    if not models:
        return [Column(name=name, spec=name, root=root, optional=True) for name in LINE_UP]
    columns = [column for text in models for column in _expand(*_split_name(text, root), root)]
    counts = Counter(column.name for column in columns)
    for column in columns:
        spec = parse(column.spec, root)
        if counts[column.name] > 1 and column.name == _short_name(spec):
            column.name = column.spec
        if column.name.strip().lower() in LINE_UP and column.name != column.spec:
            raise ProbeError(
                f"The name {column.name!r} is reserved for the line-up's model. Give {column.spec} another."
            )
        if not column.name.isprintable() or not column.name.strip():
            raise ProbeError(f"The name {column.name!r} is blank or has control characters. Give another: NAME=SPEC.")
    if twice := [name for name, count in Counter(column.name for column in columns).items() if count > 1]:
        raise ProbeError(f"Two models are called {listed(twice)}. Name each with --probe-model NAME=SPEC.")
    return columns
