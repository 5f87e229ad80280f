"""Probe the biases of vision encoders.

pytest imports this package in every run, so its public names are resolved on first use. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from latent_probes.common.version import __version__

if TYPE_CHECKING:
    from latent_probes.api import evaluate
    from latent_probes.encoders.base import Encoder, Tokenizer
    from latent_probes.encoders.loading import load
    from latent_probes.encoders.registry import Source
    from latent_probes.errors import ProbeError
    from latent_probes.gate.saved import read_results
    from latent_probes.probe import Claim, Probe
    from latent_probes.results.model import Results
    from latent_probes.stimuli.trials import Grid

__all__ = [
    "Claim",
    "Encoder",
    "Grid",
    "Probe",
    "ProbeError",
    "Results",
    "Source",
    "Tokenizer",
    "__version__",
    "evaluate",
    "load",
    "read_results",
]

_HOMES = {
    "Claim": "probe",
    "Encoder": "encoders.base",
    "Grid": "stimuli.trials",
    "Probe": "probe",
    "ProbeError": "errors",
    "Results": "results.model",
    "Source": "encoders.registry",
    "Tokenizer": "encoders.base",
    "evaluate": "api",
    "load": "encoders.loading",
    "read_results": "gate.saved",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
