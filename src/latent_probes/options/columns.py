"""The matrix's columns, from `--probe-model [NAME=]SPEC`: globs are expanded and each column gets a unique name."""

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
    numbered_specs,
    public_spec,
    redacted,
    strings_in,
    with_number,
    without_secrets,
)
from latent_probes.encoders.spec import LINE_UP, Spec, existing_path
from latent_probes.errors import ProbeError, listed
from latent_probes.results.results import Results

#: The sources whose arguments only configure an architecture. If such a model opens, they held no secret.
_ARCHITECTURES = ("hf", "timm", "open_clip")


class Column(BaseModel):
    name: str
    #: As the user gave it, so it may hold secrets. Only `public_spec` of it is stored.
    spec: str = Field(repr=False)
    #: Where the SPEC's relative paths start.
    root: Path
    #: A model of the default line-up may fail to download. One that the user named may not.
    optional: bool = False
    #: The name of the glob that matched it, if any.
    sweep: str | None = None
    has_default_name: bool = False

    def _parts(self) -> list[Spec]:
        """The parsed SPEC, then its BASE, that one's BASE and so on. Empty for a model in memory."""
        parts: list[Spec] = []
        with suppress(ProbeError):
            parts.append(parse(self.spec.replace(MASK, "None"), self.root))  # a loaded encoder's SPEC is masked
            while base := parts[-1].base:
                parts.append(base)
        return parts

    def files(self) -> list[Path]:
        """The files and folders that the SPEC names, including those in its constructor arguments."""
        arguments = [existing_path(text, self.root) for value in hidden_values(self.spec) for text in strings_in(value)]
        return [path for path in arguments + [p for part in self._parts() for p in (part.path, part.overlay)] if path]

    def may_hold_secrets(self) -> bool:
        """Whether the SPEC's arguments may be secret. Only valid once the model has opened."""
        return bool(hidden_values(self.spec)) and not any(part.kind in _ARCHITECTURES for part in self._parts())

    def for_the_terminal(self) -> str:
        """The SPEC with its real paths but no possible secret. Only valid once the model has opened."""
        paths = [v for v in hidden_values(self.spec) if all(existing_path(text, self.root) for text in strings_in(v))]
        return without_secrets(self.spec, shown=paths) if self.may_hold_secrets() else self.spec


def _glob_matches(pattern: str, root: Path) -> list[str]:
    """The matches in natural order, without hidden ones such as a save in progress. Empty if it is no glob."""
    from natsort import natsorted

    if existing_path(pattern, root) or not re.search(r"[*?\[]", pattern):
        return []
    return natsorted(glob.glob(os.path.expanduser(pattern.rstrip("/")), root_dir=root))  # noqa: PTH111, PTH207


def _target_start(spec: str) -> int:
    """The index in a SPEC just past its scheme, such as `timm:`."""
    return len(spec) - len(split_scheme(spec.removeprefix("random:"))[1])


def _split_path(spec: str) -> tuple[str, str, str]:
    """Split a SPEC by its syntax alone into what precedes its last path, that path, and its #PART."""
    start = spec.find("+") + 1 or _target_start(spec)
    path, hash_sign, part = spec[start:].partition("#")
    return spec[:start], path, hash_sign + part


def _find_path(spec: str, root: Path) -> tuple[str, str, str]:
    """Like `_split_path`, but a + or # may belong to a file's name, so splits that exist on disk come first."""
    pluses = [plus.start() for plus in re.finditer(r"\+", spec)]
    starts = [_target_start(spec), *(plus + 1 for plus in pluses)]
    arguments = ARGUMENTS.search(spec)
    ends = [len(spec), spec.rfind("#"), arguments.start() if arguments else -1]
    globs = [(a, b) for a, b in itertools.product(starts, ends + pluses) if a < b and _glob_matches(spec[a:b], root)]
    paths = [(a, b) for a, b in itertools.product(starts, ends) if a < b and existing_path(spec[a:b], root)]
    for start, end in globs + paths:
        return spec[:start], spec[start:end], spec[end:]
    return _split_path(spec)


def _split_name(text: str, root: Path) -> tuple[str | None, str]:
    """Split `[NAME=]SPEC`. Not every = ends a name: checkpoints are often called epoch=3.ckpt."""
    if masked := re.fullmatch(rf"(.*{re.escape(MASK)}.*?(?:\)|#\d+))=(.+)", text):
        return masked[1], masked[2]  # the name that a baseline has for a SPEC with hidden values
    equals = text.find("=", 1)
    if text.startswith("//", _target_start(text)) or existing_path(text.partition("+")[0], root):
        return None, text  # a URL, or a folder
    if text.count("(", 0, equals) > text.count(")", 0, equals) and re.search(r"\(\s*\w+\s*$", text[:equals]):
        return None, text  # the = of a constructor argument
    head, path, _ = _find_path(text, root)
    in_a_path = equals >= len(head) and (existing_path(path, root) or _glob_matches(path, root))
    return (None, text) if equals < 0 or in_a_path or existing_path(text, root) else (text[:equals], text[equals + 1 :])


def _short_name(parsed: Spec) -> str:
    """The default name of a column, such as a model's name without its owner or folder."""
    spec, target = without_secrets(parsed.text), without_secrets(f"{parsed.kind}:{parsed.target}").partition(":")[2]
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
    """One column, or one for each checkpoint that a glob matches, named by the part of its path that varies."""
    head, pattern, part = _find_path(spec, root)
    steps = _glob_matches(pattern, root)
    if not steps:
        if "*" in ARGUMENTS.sub("", pattern) and not existing_path(pattern, root):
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
    """The columns for the values of `--probe-model`, or the default line-up if there are none."""
    if not models:
        return [Column(name=name, spec=name, root=root, optional=True) for name in LINE_UP]
    try:
        return _with_unique_names([column for text in models for column in _expand(*_split_name(text, root), root)])
    except ProbeError as error:
        raise ProbeError(redacted(str(error), [_split_name(text, root)[1] for text in models])) from None


def with_baseline_names(baseline: Results, columns: list[Column]) -> list[Column]:
    """Use the baseline's numbered name for a model, even if the model whose name it shared is not in this run."""
    names = {
        column.name: name
        for column in columns
        for name in [*numbered_specs(column.spec), with_number(column.name, column.spec)]
        if column.has_default_name and name in baseline.encoders
    }
    return [column.model_copy(update={"name": names.get(column.name, column.name)}) for column in columns]


def _with_unique_names(columns: list[Column]) -> list[Column]:
    """Replace clashing default names by the SPECs, and number those that differ only in hidden values."""
    unnamed = [column for column in columns if column.name == _short_name(parse(column.spec, column.root))]
    names = {}
    for column in unnamed:
        specs_with_name = {public_spec(other.spec) for other in columns if other.name == column.name}
        names[column.spec] = public_spec(column.spec) if len(specs_with_name) > 1 else column.name
    names = numbered(names)
    for column in unnamed:
        column.name, column.has_default_name = names[column.spec], True
    _check_names(columns)
    return columns


def _check_names(columns: list[Column]) -> None:
    for column in columns:
        if column.name.strip().lower() in LINE_UP and column.name != column.spec:
            raise ProbeError(
                f"The name {column.name!r} is reserved for the line-up's model. Give {column.spec} another."
            )
        if not column.name.isprintable() or not column.name.strip():
            raise ProbeError(f"The name {column.name!r} is blank or has control characters. Give another: NAME=SPEC.")
    if duplicates := [name for name, count in Counter(column.name for column in columns).items() if count > 1]:
        raise ProbeError(f"Two models are called {listed(duplicates)}. Name each with --probe-model NAME=SPEC.")
