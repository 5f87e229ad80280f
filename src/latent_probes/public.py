"""The names of `latent_probes` itself, which imports this when one is first used."""

from latent_probes.api import evaluate
from latent_probes.encoders.base import Encoder, Tokenizer
from latent_probes.encoders.loading import load
from latent_probes.encoders.registry import Source
from latent_probes.errors import ProbeError
from latent_probes.fixing.api import fix
from latent_probes.fixing.result import Fix
from latent_probes.gate.verdict import read_results
from latent_probes.probe import Claim, Probe, Twin
from latent_probes.results.results import Results
from latent_probes.stimuli.trials import Grid

__all__ = ["Claim", "Encoder", "Fix", "Grid", "Probe", "ProbeError", "Results", "Source", "Tokenizer", "Twin"]
__all__ += ["evaluate", "fix", "load", "read_results"]
