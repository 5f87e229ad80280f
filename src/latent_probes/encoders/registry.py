"""The sources of models: those in `sources/`, and those that other packages add through an entry point."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.opening import Opening
from latent_probes.encoders.spec import Spec, local
from latent_probes.errors import ProbeError, one_line

#: What a SPEC may have beside its target, and how each is written.
PARTS = {"arguments": "arguments", "weights": "+FILE of weights", "random": "random:", "revision": "@REVISION"}
_PACKAGE = "latent_probes.encoders.sources"


@dataclass(frozen=True)
class Source:
    """One kind of SPEC."""

    name: str
    open: Callable[[Spec, Opening], Encoder]
    #: How it is written, for error messages.
    usage: str
    #: Whether `NAME:TARGET` is a SPEC, and whether `NAME` alone is.
    scheme: bool = True
    alone: bool = False
    #: Which of the `PARTS` it accepts.
    takes: Collection[str] = ()
    #: Whether a file or folder is this source's, when it is given alone and when it is the FILE of `BASE+FILE`.
    claims_path: Callable[[Path], bool] = lambda path: False
    claims_overlay: Callable[[Path], bool] = lambda path: False
    #: The local path that a TARGET names, from the project's folder. It may refuse the TARGET.
    locate: Callable[[str, Path], Path | None] = local
    #: The default name of a TARGET's column, where that is not the end of its path.
    column_name: Callable[[str], str] | None = None
    #: Why it could not be imported.
    fault: str = ""


@cache
def _built_in() -> dict[str, Source]:
    found = pkgutil.iter_modules(import_module(_PACKAGE).__path__, f"{_PACKAGE}.")
    values = [value for module in found for value in vars(import_module(module.name)).values()]
    return {value.name: value for value in values if isinstance(value, Source)}


@cache
def _entries() -> dict[str, EntryPoint]:
    taken = {*_built_in(), "random", "hf-hub"}
    return {entry.name: entry for entry in entry_points(group="latent_probes.sources") if entry.name not in taken}


@cache
def _outside(entry: EntryPoint) -> Source:
    """One that is broken fails only the models that name it."""
    try:
        if not isinstance(source := entry.load(), Source):
            raise TypeError(f"it is a {type(source).__name__}, not a latent_probes.Source")
        return replace(source, name=entry.name)
    except (Exception, SystemExit) as error:
        package = entry.dist.name if entry.dist else entry.module
        fault = f"The source {entry.name!r} ({entry.value}) is broken: {one_line(error)}. Fix or uninstall {package}."

    def refuse(spec: Spec, opening: Opening) -> Encoder:
        raise ProbeError(fault)

    return Source(entry.name, refuse, f"{entry.name}:...", alone=True, takes=PARTS, fault=fault)


def source_named(name: str) -> Source | None:
    return _built_in().get(name) or (_outside(entry) if (entry := _entries().get(name)) else None)


def sources() -> Iterator[Source]:
    yield from _built_in().values()
    yield from map(_outside, _entries().values())
