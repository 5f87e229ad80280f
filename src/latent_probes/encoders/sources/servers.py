"""`http://HOST/embeddings#MODEL`, and the same with https."""

from __future__ import annotations

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import Cache
from latent_probes.encoders.cached import CachedEncoder
from latent_probes.encoders.engine import Engine
from latent_probes.encoders.opening import Opening
from latent_probes.encoders.redaction import without_secrets
from latent_probes.encoders.registry import Source
from latent_probes.encoders.spec import Spec
from latent_probes.errors import ProbeError

TOKEN = "LATENT_PROBES_SERVER_TOKEN"
_USAGE = "http://HOST/embeddings#MODEL"


def _check_address(target: str, root: Path) -> Path | None:
    if "@" in re.split(r"[?#]", target)[0]:
        raise ProbeError(f"A server's address may hold no user or password. Set {TOKEN}.")
    if not urlsplit(target).hostname:
        raise ProbeError(f"{without_secrets(target)!r} names no host. Give {_USAGE}.")
    return None


def _column_name(target: str) -> str:
    parts = urlsplit(target)
    return f"{unquote(parts.fragment).rpartition('/')[2]}@{parts.netloc}".removeprefix("@")


def _open(spec: Spec, opening: Opening) -> Encoder:
    from latent_probes.encoders.backends.remote import ServerBackend

    url, _, model = f"{spec.kind}:{spec.target}".partition("#")
    backend = ServerBackend(url, unquote(model), TOKEN, opening.options.batch_size)
    engine = Engine(without_secrets(spec.text), "server", Cache(None), lambda: backend)  # its model may change
    engine.batch_size = backend.batch_size
    return CachedEncoder(engine, None)


HTTP = Source("http", _open, _USAGE, locate=_check_address, column_name=_column_name)
HTTPS = Source("https", _open, _USAGE, locate=_check_address, column_name=_column_name)
