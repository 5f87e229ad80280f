"""The models that have no checkpoint files: `pixels`, `var`, `py:MODULE:FACTORY` and `http(s)://HOST/PATH#MODEL`."""

from __future__ import annotations

import copy
import importlib.util
import re
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import Cache, digest
from latent_probes.encoders.cached import CachedEncoder
from latent_probes.encoders.engine import Engine
from latent_probes.encoders.pixels import Pixels, StandIn
from latent_probes.encoders.redaction import redacted, without_secrets
from latent_probes.encoders.registry import Opening, Source
from latent_probes.encoders.server_tokens import TOKEN
from latent_probes.encoders.spec import Spec
from latent_probes.errors import ProbeError, one_line

_SERVER_USAGE = "http://HOST/embeddings#MODEL"


def _import(name: str, root: Path) -> Any:
    """Import a module by name, or a `.py` file by path, with the project's folder on `sys.path`."""
    if str(root) not in sys.path:
        sys.path.append(str(root))
    if not name.endswith(".py"):
        return importlib.import_module(name)
    file = root / Path(name).expanduser()
    module_spec = importlib.util.spec_from_file_location(f"_probed_{digest(str(file))}", file)
    assert module_spec is not None and module_spec.loader is not None
    if module_spec.name not in sys.modules:
        sys.modules[module_spec.name] = module = importlib.util.module_from_spec(module_spec)
        try:
            module_spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[module_spec.name]
            raise
    return sys.modules[module_spec.name]


def _open_factory(spec: Spec, opening: Opening) -> Encoder:
    module, _, factory = spec.target.rpartition(":")
    if not module:
        raise ProbeError(f"{spec.text} names no factory. Give py:MODULE:FACTORY.")

    def call() -> Any:
        try:
            return getattr(_import(module, opening.root), factory)(**copy.deepcopy(spec.arguments))
        except Exception as error:
            cause = redacted(f"{spec.text} could not be loaded ({one_line(error)})", [spec.text])
            raise ProbeError(
                f"{cause}. Check that its module imports from the project's folder, and give any arguments by name: "
                "FACTORY(NAME=VALUE)."
            ) from error

    return opening.encoder(spec, call)


def _check_url(target: str, root: Path) -> Path | None:
    """Refuse a URL with a password or without a host. As a source's `locate`, it finds no local path."""
    if "@" in re.split(r"[?#]", target)[0]:
        raise ProbeError(f"A server's address may hold no user or password. Set {TOKEN}.")
    if not urlsplit(target).hostname:
        raise ProbeError(f"{without_secrets(target)!r} names no host. Give {_SERVER_USAGE}.")
    return None


def _server_column_name(target: str) -> str:
    """MODEL@HOST, or just HOST."""
    parts = urlsplit(target)
    return f"{unquote(parts.fragment).rpartition('/')[2]}@{parts.netloc}".removeprefix("@")


def _open_server(spec: Spec, opening: Opening) -> Encoder:
    from latent_probes.encoders.backends.remote import ServerBackend

    url, _, model = f"{spec.kind}:{spec.target}".partition("#")
    backend = ServerBackend(url, unquote(model), opening.options.batch_size)
    # Vectors are cached for this run only, since the server may change its model.
    engine = Engine(without_secrets(spec.text), "server", Cache(None), lambda: backend)
    engine.batch_size = backend.batch_size
    return CachedEncoder(engine, None)


PIXELS = Source("pixels", lambda spec, opening: Pixels(), "pixels", scheme=False, alone=True)
STAND_IN = Source(
    "var", lambda _, opening: StandIn(opening.store, opening.options.seed), "var", scheme=False, alone=True
)
PYTHON = Source(
    "py", _open_factory, "py:MODULE:FACTORY", takes=["arguments"], column_name=lambda name: name.rpartition(":")[2]
)
HTTP = Source("http", _open_server, _SERVER_USAGE, locate=_check_url, column_name=_server_column_name)
HTTPS = Source("https", _open_server, _SERVER_USAGE, locate=_check_url, column_name=_server_column_name)
