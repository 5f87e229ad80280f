"""Checks that keep a command from overwriting one of its own inputs."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

from latent_probes.errors import ProbeError

#: The files that a command reads, each with what it is to the user, such as "the baseline".
InputFiles: TypeAlias = Mapping[Path, str]


def same_file(one: Path, other: Path) -> bool:
    """Whether two paths name one file, through any links. The file need not exist yet."""
    try:
        return one.samefile(other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def free_name(file: Path) -> Path:
    """The file's own name if nothing has it, or else the first free one of NAME-2, NAME-3 and so on."""
    numbered = (file.with_name(f"{file.stem}-{number}{file.suffix}") for number in itertools.count(2))
    return next(path for path in itertools.chain([file], numbered) if not os.path.lexists(path))


def require_not_input(outputs: Iterable[Path], inputs: InputFiles, remedy: str = "") -> None:
    """Raise if an output is one of the inputs. By default the error suggests a free name."""
    for output, (file, role) in itertools.product(outputs, inputs.items()):
        if same_file(output, file):
            remedy = remedy or f"Name another file, such as {free_name(output)}."
            raise ProbeError(f"{output} is {role}, and would be overwritten. {remedy}")
