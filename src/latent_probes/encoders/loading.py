"""`load`: from a SPEC to an encoder."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import Cache, default_folder
from latent_probes.encoders.devices import DTYPES, Options, choose_device
from latent_probes.encoders.grammar import parse, source_of
from latent_probes.encoders.hub import Hub, StaleSnapshotError
from latent_probes.encoders.redaction import without_secrets
from latent_probes.encoders.registry import Opening
from latent_probes.encoders.spec import READOUTS, Spec
from latent_probes.errors import ProbeError, one_line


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
    """The encoder that `spec` names. Its weights are loaded at the first image that is not in the cache.

    `spec` is what `--probe-model` takes, and the other arguments are the flags of the same names.
    `cache` is a folder, None for the user's cache folder, or False for none. `seed` is the stand-in's.
    """
    for name, value, choices in [("readout", readout or "cls", READOUTS), ("dtype", dtype, DTYPES)]:
        if value not in choices:
            raise ProbeError(f"Unknown {name} {value!r}. Use one of: {', '.join(choices)}.")
    store = Cache(None if cache is False else Path(cache) if cache else default_folder())
    options = Options(choose_device(device, store), dtype, readout, trust_remote_code, batch_size, seed=seed)
    return Loader(store).open(os.fspath(spec), Path.cwd(), replace(options, device_is_named=device != "auto"))


class Loader:
    """Opens a run's SPECs. A model that is also the BASE of other columns is opened only once."""

    def __init__(self, store: Cache, release_models: Callable[[], None] = lambda: None) -> None:
        """`release_models` is called before any weights are loaded, to free those of the other encoders."""
        self.store, self.release_models, self.hub = store, release_models, Hub()
        self._shared: dict[tuple[Path, str], Encoder] = {}
        self._returned: set[tuple[Path, str]] = set()

    def open(self, text: str, root: Path, options: Options) -> Encoder:
        """Open a SPEC. No two calls return the same object, so that each column counts its own forward passes."""

        def shared(spec: Spec) -> Encoder:
            if (root, spec.identity) not in self._shared:
                self._shared[root, spec.identity] = _open(spec, opening)
            return self._shared[root, spec.identity]

        spec = parse(text, root)
        opening = Opening(root, options, self.store, self.hub, self.release_models, base=shared)
        encoder = _open(spec, opening) if (root, spec.identity) in self._returned else shared(spec)
        self._returned.add((root, spec.identity))
        return encoder


def _open(spec: Spec, opening: Opening) -> Encoder:
    """Call the SPEC's source, and turn any failure of it into a `ProbeError`."""
    source = source_of(spec)
    try:
        try:
            encoder = source.open(spec, opening)
        except StaleSnapshotError:  # the failed attempt moved the hub's cache to the newest commit
            encoder = source.open(spec, opening)
        if not isinstance(encoder, Encoder):
            raise TypeError(f"it gave a {type(encoder).__name__}, not an Encoder")
    except ProbeError:
        raise
    except Exception as error:
        raise ProbeError(
            f"The source {source.name!r} could not open {spec.text} ({one_line(error)}). Check the model's files."
        ) from error
    encoder.spec = without_secrets(encoder.spec or spec.text)
    return encoder
