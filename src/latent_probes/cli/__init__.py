"""The `latent-probes` command."""

from latent_probes.cli.parser import main

__all__ = ["main"]
