"""`Source`, the extension point for a kind of SPEC, and the registry of built-in and installed sources."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import Cache
from latent_probes.encoders.custom import from_factory
from latent_probes.encoders.devices import Options
from latent_probes.encoders.hub import Hub, Repository
from latent_probes.encoders.model_files import Location
from latent_probes.encoders.spec import TRAINED, Spec, existing_path
from latent_probes.errors import ProbeError, one_line

#: The optional parts of a SPEC, each with its wording in error messages.
PARTS = {"arguments": "arguments", "weights": "+FILE of weights", "random": "random:", "revision": "@REVISION"}
_PACKAGE = "latent_probes.encoders.sources"


@dataclass(frozen=True)
class Opening:
    """The run's context, which a source's `open` is given beside the SPEC."""

    #: Where relative paths start.
    root: Path
    options: Options
    store: Cache
    hub: Hub
    #: Frees the weights of the run's encoders. Call it before loading any, so that one model is in memory.
    release_models: Callable[[], None]
    #: Opens the BASE of BASE+FILE. All columns with the same BASE share that encoder.
    base: Callable[[Spec], Encoder]

    def encoder(self, spec: Spec, make: Callable[[], Any]) -> Encoder:
        """An encoder with batching and the cache, around the object that `make` returns, as a `py:` factory does.

        `make` is called again if the model was released to free memory for another.
        """

        def release_and_make() -> Any:
            self.release_models()
            return make()

        return from_factory(spec.text, release_and_make, self.store, self.options)

    def repository(self, name: str, revision: str | None = None, *, frozen: bool = False) -> Location:
        """A hub repository. If it is `frozen`, an earlier download is used without checking for a newer one."""
        return Location(name, Repository(self.hub, name, revision, frozen=frozen))

    def location(self, spec: Spec, repository: str = "") -> Location:
        """The SPEC's local folder, or else its hub repository, which `repository` overrides."""
        if spec.path:
            return Location(spec.target, spec.path)
        name = repository or spec.target
        is_default_model = name in (model for model, _ in TRAINED.values()) and not spec.revision
        return self.repository(name, spec.revision, frozen=is_default_model)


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
    #: Which of "arguments", "weights", "random" and "revision" it accepts.
    takes: Collection[str] = ()
    #: Whether it recognises a file or folder as its own: when given alone, and as the FILE of `BASE+FILE`.
    claims_path: Callable[[Path], bool] = lambda path: False
    claims_overlay: Callable[[Path], bool] = lambda path: False
    #: The local path that a TARGET names, relative to the project's folder. It may raise for a bad TARGET.
    locate: Callable[[str, Path], Path | None] = existing_path
    #: The default column name for a TARGET. Without it, the end of the path is used.
    column_name: Callable[[str], str] | None = None
    #: The error message of an installed source that could not be imported.
    fault: str = ""


@cache
def _built_in() -> dict[str, Source]:
    """Every `Source` that a module of `sources/` defines, by name."""
    modules = pkgutil.iter_modules(import_module(_PACKAGE).__path__, f"{_PACKAGE}.")
    values = [value for module in modules for value in vars(import_module(module.name)).values()]
    return {value.name: value for value in values if isinstance(value, Source)}


@cache
def _entry_points() -> dict[str, EntryPoint]:
    """The sources that installed packages declare, by name. They cannot replace a built-in one."""
    taken = {*_built_in(), "random", "hf-hub"}
    return {entry.name: entry for entry in entry_points(group="latent_probes.sources") if entry.name not in taken}


@cache
def _load_entry_point(entry: EntryPoint) -> Source:
    """Import an installed source. A broken one is replaced by a source that fails only the SPECs that name it."""
    try:
        source = entry.load()
        if not isinstance(source, Source):
            raise TypeError(f"it is a {type(source).__name__}, not a latent_probes.Source")
        return replace(source, name=entry.name)
    except (Exception, SystemExit) as error:
        package = entry.dist.name if entry.dist else entry.module
        fault = f"The source {entry.name!r} ({entry.value}) is broken: {one_line(error)}. Fix or uninstall {package}."

    def refuse(spec: Spec, opening: Opening) -> Encoder:
        raise ProbeError(fault)

    return Source(entry.name, refuse, f"{entry.name}:...", alone=True, takes=PARTS, fault=fault)


def source_named(name: str) -> Source | None:
    if name in _built_in():
        return _built_in()[name]
    entry = _entry_points().get(name)
    return _load_entry_point(entry) if entry else None


def sources() -> Iterator[Source]:
    """All sources, the built-in ones first. Installed ones are imported only as the iteration reaches them."""
    yield from _built_in().values()
    yield from map(_load_entry_point, _entry_points().values())
