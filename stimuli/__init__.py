"""The images that probes show to an encoder: drawn scenes, changes to photos, and the trials made of them."""

from latent_probes.stimuli.landscapes import LANDSCAPES, Landscape
from latent_probes.stimuli.sampler import Sampler
from latent_probes.stimuli.scenes import COLOURS, SHAPES, Dots, Shape, TwoShapes
from latent_probes.stimuli.trials import Captioned, Episode, Grid

__all__ = [
    "COLOURS",
    "LANDSCAPES",
    "SHAPES",
    "Captioned",
    "Dots",
    "Episode",
    "Grid",
    "Landscape",
    "Sampler",
    "Shape",
    "TwoShapes",
]
