"""How a trial is scored. A measure says what it needs from an encoder, and owns its controls."""

from latent_probes.measures.analogy import Transfer
from latent_probes.measures.captions import CaptionChoice
from latent_probes.measures.locality import Confinement, LocalSwap
from latent_probes.measures.measure import Measure, Scored
from latent_probes.measures.nearness import Invariance, Matching, NearestNeighbour
from latent_probes.measures.own_margin import Margin

__all__ = [
    "CaptionChoice",
    "Confinement",
    "Invariance",
    "LocalSwap",
    "Margin",
    "Matching",
    "Measure",
    "NearestNeighbour",
    "Scored",
    "Transfer",
]
