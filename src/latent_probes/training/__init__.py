"""Probing a model while it trains. The submodules `transformers` and `lightning` each hold a `ProbeCallback`."""

from latent_probes.training.monitor import ProbeMonitor

__all__ = ["ProbeMonitor"]
