"""`load`: from a SPEC to an encoder."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Literal

from latent_probes.encoders import sources
from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import Cache, default_folder
from latent_probes.encoders.checkpoint import Opening
from latent_probes.encoders.devices import DTYPES, choose_device
from latent_probes.encoders.engine import Options
from latent_probes.encoders.hub import Hub, StaleSnapshotError
from latent_probes.encoders.spec import READOUTS, Spec, parse
from latent_probes.errors import ProbeError

for _source in pkgutil.iter_modules(sources.__path__):  # each registers its kind of SPEC
    import_module(f"{sources.__name__}.{_source.name}")


def load(
    spec: str | os.PathLike[str],
    *,
    readout: str | None = None,
    device: str = "auto",
    dtype: str = "float32",
    batch_size: int | None = None,
    cache: str | os.PathLike[str] | Literal[False] | None = None,
    trust_remote_code: bool = False,
    seed: int = 0,
) -> Encoder:
    """The encoder that `spec` names. Its weights are loaded when the cache first fails to answer.

    `cache` is a folder, None for the user's cache folder, or False for none. `seed` is the stand-in's.
    """
    for name, value, choices in [("readout", readout or "cls", READOUTS), ("dtype", dtype, DTYPES)]:
        if value not in choices:
            raise ProbeError(f"Unknown {name} {value!r}. Use one of: {', '.join(choices)}.")
    store = Cache(None if cache is False else Path(cache) if cache else default_folder())
    options = Options(choose_device(device, store), dtype, readout, trust_remote_code, batch_size, seed=seed)
    return open_encoder(parse(os.fspath(spec), Path.cwd()), Path.cwd(), options, store, Hub())


def open_encoder(
    spec: Spec, root: Path, options: Options, store: Cache, hub: Hub, make_room: Callable[[], None] = lambda: None
) -> Encoder:
    """`make_room` is called before any weights are loaded."""
    opener, opening = sources.OPENERS[spec.kind], Opening(root, options, store, hub, make_room)
    try:
        return opener(spec, opening)
    except StaleSnapshotError:  # the hub's cache now points at the newest commit
        return opener(spec, opening)
