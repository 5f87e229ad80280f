"""Probing a model while it trains. `transformers` and `lightning` here hold a callback for each framework."""

from latent_probes.training.monitor import ProbeMonitor

__all__ = ["ProbeMonitor"]
