"""How a trial is scored. A measure says what it needs from an encoder, and owns its controls."""

from latent_probes.measures.analogy import Transfer
from latent_probes.measures.captions import CaptionChoice
from latent_probes.measures.figure import Figure
from latent_probes.measures.locality import Confinement, LocalSwap
from latent_probes.measures.measure import Measure, Scored
from latent_probes.measures.nearness import Invariance, Matching, NearestNeighbour
from latent_probes.measures.own_margin import Margin
from latent_probes.measures.whole_gallery import Answers, GalleryMeasure, Searcher

__all__ = [
    "Answers",
    "CaptionChoice",
    "Confinement",
    "Figure",
    "GalleryMeasure",
    "Invariance",
    "LocalSwap",
    "Margin",
    "Matching",
    "Measure",
    "NearestNeighbour",
    "Scored",
    "Searcher",
    "Transfer",
]
