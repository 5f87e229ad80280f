"""The matrix's columns: `--probe-model [NAME=]SPEC`, with names given and globs expanded."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field

from latent_probes.encoders.grammar import ARGUMENTS, parse, source_of, split_scheme
from latent_probes.encoders.redaction import (
    MASK,
    hidden_values,
    numbered,
    public_spec,
    redacted,
    strings_in,
    with_number,
    without_secrets,
)
from latent_probes.encoders.spec import LINE_UP, Spec, local
from latent_probes.errors import ProbeError, listed
from latent_probes.results.model import Results

#: The sources whose arguments are settings of an architecture. A model that opens with them was given no secret.
_ARCHITECTURES = ("hf", "timm", "open_clip")


class Column(BaseModel):
    name: str
    #: As it was given, secrets and all. `public_spec` of it is what gets stored.
    spec: str = Field(repr=False)
    #: Where the SPEC's relative paths start.
    root: Path
    #: A model of the default line-up may fail to download. One that the user named may not.
    optional: bool = False
    sweep: str | None = None
    has_default_name: bool = False

    def _parts(self) -> list[Spec]:
        """The SPEC, its BASE and so on. A model in memory has none."""
        parts: list[Spec] = []
        with suppress(ProbeError):
            parts.append(parse(self.spec.replace(MASK, "None"), self.root))  # that of a loaded encoder is masked
            while base := parts[-1].base:
                parts.append(base)
        return parts

    def files(self) -> list[Path]:
        """The files and folders that the SPEC names, also as an argument."""
        arguments = [local(text, self.root) for value in hidden_values(self.spec) for text in strings_in(value)]
        return [path for path in arguments + [p for part in self._parts() for p in (part.path, part.overlay)] if path]

    def may_hold_secrets(self) -> bool:
        """Of a model that has opened."""
        return bool(hidden_values(self.spec)) and not any(part.kind in _ARCHITECTURES for part in self._parts())

    def for_the_terminal(self) -> str:
        """The SPEC of a model that has opened, with its real paths and without what may be a secret."""
        paths = [v for v in hidden_values(self.spec) if all(local(text, self.root) for text in strings_in(v))]
        return without_secrets(self.spec, shown=paths) if self.may_hold_secrets() else self.spec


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
    if masked := re.fullmatch(rf"(.*{re.escape(MASK)}.*?(?:\)|#\d+))=(.+)", text):
        return masked[1], masked[2]  # the name that a baseline has for a SPEC with hidden values
    at = text.find("=", 1)
    if text.startswith("//", _target_start(text)) or local(text.partition("+")[0], root):
        return None, text  # a URL, or a folder
    if text.count("(", 0, at) > text.count(")", 0, at) and re.search(r"\(\s*\w+\s*$", text[:at]):
        return None, text  # it is a constructor argument's
    head, path, _ = _find_path(text, root)
    in_a_path = at >= len(head) and (local(path, root) or _matches(path, root))
    return (None, text) if at < 0 or in_a_path or local(text, root) else (text[:at], text[at + 1 :])


def _short_name(parsed: Spec) -> str:
    spec, target = without_secrets(parsed.text), without_secrets(parsed.target)
    if parsed.base and parsed.overlay:
        return f"{_short_name(parsed.base)}+{parsed.overlay.name}"
    head, path, part = _split_path(spec)
    if own := source_of(parsed).column_name:
        name = own(target) + spec[_target_start(spec) + len(target) :]
    elif "@refs/" in path:
        name = head + path.partition("/")[2]
    else:
        name = ("" if head.endswith("+") else head) + Path(path).name + part
    return name if name and (name == spec or name.lower() not in LINE_UP) else public_spec(spec)


def _expand(name: str | None, spec: str, root: Path) -> list[Column]:
    head, pattern, part = _find_path(spec, root)
    steps = _matches(pattern, root)
    if not steps:
        if "*" in ARGUMENTS.sub("", pattern) and not local(pattern, root):
            raise ProbeError(f"No checkpoint matches {pattern!r}. Check the pattern, and quote it from the shell.")
        return [Column(name=name or _short_name(parse(spec, root)), spec=spec, root=root)]
    fixed = next(i for i, piece in enumerate(Path(pattern).expanduser().parts) if re.search(r"[*?\[]", piece))
    labels = [Path(*Path(step).parts[fixed:]).as_posix() for step in steps]
    sweep = name or public_spec(pattern)
    return [
        Column(name=f"{name}/{label}" if name else label, spec=head + step + part, root=root, sweep=sweep)
        for step, label in zip(steps, labels, strict=True)
    ]


def columns_from(models: Sequence[str], root: Path) -> list[Column]:
    if not models:
        return [Column(name=name, spec=name, root=root, optional=True) for name in LINE_UP]
    try:
        return _named_apart([column for text in models for column in _expand(*_split_name(text, root), root)])
    except ProbeError as error:
        raise ProbeError(redacted(str(error), [_split_name(text, root)[1] for text in models])) from None


def named_as_in(baseline: Results, columns: list[Column]) -> list[Column]:
    """A model that the baseline tells from another by its number has that number in a run without the other too."""
    names = {column.name: with_number(column.name, column.spec) for column in columns if column.has_default_name}
    names = {old: new for old, new in names.items() if new in baseline.encoders}
    return [column.model_copy(update={"name": names.get(column.name, column.name)}) for column in columns]


def _named_apart(columns: list[Column]) -> list[Column]:
    """Where short names are equal, the SPECs are the names. Those that differ only in hidden values are numbered."""
    short = [column for column in columns if column.name == _short_name(parse(column.spec, column.root))]
    specs_of = {name: {public_spec(c.spec) for c in columns if c.name == name} for name in {c.name for c in short}}
    names = numbered({c.spec: public_spec(c.spec) if len(specs_of[c.name]) > 1 else c.name for c in short})
    for column in short:
        column.name, column.has_default_name = names[column.spec], True
    return _checked(columns)


def _checked(columns: list[Column]) -> list[Column]:
    for column in columns:
        if column.name.strip().lower() in LINE_UP and column.name != column.spec:
            raise ProbeError(
                f"The name {column.name!r} is reserved for the line-up's model. Give {column.spec} another."
            )
        if not column.name.isprintable() or not column.name.strip():
            raise ProbeError(f"The name {column.name!r} is blank or has control characters. Give another: NAME=SPEC.")
    if twice := [name for name, count in Counter(column.name for column in columns).items() if count > 1]:
        raise ProbeError(f"Two models are called {listed(twice)}. Name each with --probe-model NAME=SPEC.")
    return columns
