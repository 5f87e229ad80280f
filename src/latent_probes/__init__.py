"""Probe the biases of vision encoders.

pytest imports this package in every run, so its public names are resolved on first use. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from latent_probes.common.version import __version__

if TYPE_CHECKING:
    from latent_probes.public import *  # noqa: F403

__all__ = ["Claim", "Encoder", "Fix", "Grid", "Probe", "ProbeError", "Results", "Source", "Tokenizer"]  # noqa: F405
__all__ += ["Twin", "__version__", "evaluate", "fix", "load", "read_results"]  # noqa: F405


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from latent_probes import public

    return vars(public)[name]
