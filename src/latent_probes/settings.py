"""A released import path of `latent_probes.options.settings`."""

from latent_probes.options.settings import Settings

__all__ = ["Settings"]
