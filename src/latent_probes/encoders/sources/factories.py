"""`py:MODULE:FACTORY(NAME=VALUE, ...)`."""

from __future__ import annotations

import copy
import importlib.util
import sys
from pathlib import Path
from typing import Any

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cache import digest
from latent_probes.encoders.opening import Opening
from latent_probes.encoders.redaction import redacted
from latent_probes.encoders.registry import Source
from latent_probes.encoders.spec import Spec
from latent_probes.errors import ProbeError, one_line


def _import(name: str, root: Path) -> Any:
    if str(root) not in sys.path:
        sys.path.append(str(root))
    if not name.endswith(".py"):
        return importlib.import_module(name)
    file = root / Path(name).expanduser()
    found = importlib.util.spec_from_file_location(f"_probed_{digest(str(file))}", file)
    assert found is not None and found.loader is not None
    if found.name not in sys.modules:
        sys.modules[found.name] = module = importlib.util.module_from_spec(found)
        try:
            found.loader.exec_module(module)
        except BaseException:
            del sys.modules[found.name]
            raise
    return sys.modules[found.name]


def _open(spec: Spec, opening: Opening) -> Encoder:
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


PYTHON = Source("py", _open, "py:MODULE:FACTORY", takes=["arguments"], column_name=lambda name: name.rpartition(":")[2])
