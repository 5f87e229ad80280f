"""Scenes as frozen data, their drawing, seeded samples, Hypothesis strategies and photos."""

from latent_probes.stimuli.landscapes import LANDSCAPES, Landscape
from latent_probes.stimuli.sampler import Sampler
from latent_probes.stimuli.scenes import COLOURS, SHAPES, Dots, Shape
from latent_probes.stimuli.trials import Grid

__all__ = ["COLOURS", "LANDSCAPES", "SHAPES", "Dots", "Grid", "Landscape", "Sampler", "Shape"]
