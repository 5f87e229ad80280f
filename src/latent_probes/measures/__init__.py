"""How a trial is scored. A measure says what it needs from an encoder, and owns its controls."""

from latent_probes.measures.analogy import Transfer
from latent_probes.measures.captions import CaptionChoice
from latent_probes.measures.displays import Curve, Strip, Table, Tile
from latent_probes.measures.figure import Figure
from latent_probes.measures.gallery import Answers, GalleryMeasure, Searcher
from latent_probes.measures.locality import Confinement, LocalSwap
from latent_probes.measures.measure import Margin, Measure, Scored
from latent_probes.measures.nearness import Invariance, Matching, NearestNeighbour

__all__ = [
    "Answers",
    "CaptionChoice",
    "Confinement",
    "Curve",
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
    "Strip",
    "Table",
    "Tile",
    "Transfer",
]
