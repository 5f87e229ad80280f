"""Which bearer token goes to which embedding server. A server is a host and port, and no token goes to two."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from latent_probes.errors import ProbeError, listed

TOKEN = "LATENT_PROBES_SERVER_TOKEN"


def _own_variable(url: str) -> str:
    """Such as LATENT_PROBES_SERVER_TOKEN_GPU__1_LAN_7997 for gpu-1.lan:7997. Two underscores tell a-b from a.b."""
    server = urlsplit(url).netloc.upper().replace("-", "__")
    return f"{TOKEN}_{re.sub('[^A-Z0-9]', '_', server)}"


def token_variable(url: str) -> str:
    """The variable that holds this server's token: its own if that is set, even to nothing, or else `TOKEN`."""
    return _own_variable(url) if _own_variable(url) in os.environ else TOKEN


def require_one_recipient(specs: Iterable[str]) -> None:
    """Refuse a run in which `TOKEN` would go to several servers. Call it before any of the SPECs is opened."""
    urls = [spec for spec in specs if spec.startswith(("http://", "https://"))]
    variables = sorted({_own_variable(url) for url in urls if token_variable(url) == TOKEN})
    if len(variables) > 1 and os.environ.get(TOKEN, "").strip():
        raise ProbeError(
            f"{TOKEN} is set, and would be sent to {len(variables)} servers. Unset it, and give each server that "
            f"needs a token its own: {listed(variables)}."
        )
