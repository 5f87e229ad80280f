"""Raw pixels, the control that shows how much of a score needs no model at all."""

from __future__ import annotations

import numpy as np
from PIL import Image

from latent_probes.encoders.base import Description, Encoder, Images, checked
from latent_probes.numerics.distances import Array, unit
from latent_probes.stimuli.scenes import SIDE
from latent_probes.stimuli.stills import Still, control_pixels

GRID = 16


def pixel_patches(images: Images) -> Array:
    """(n, 16, 16, 588) bytes: the 14×14 RGB patches of each image at 224×224."""
    pixels = np.stack([np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC)) for image in checked(images)])
    step = SIDE // GRID
    return pixels.reshape(-1, GRID, step, GRID, step, 3).swapaxes(2, 3).reshape(len(pixels), GRID, GRID, -1)


class Pixels(Encoder):
    spec = "pixels"
    fingerprint = "pixels-1"

    def embed(self, images: Images) -> Array:
        small = np.stack([np.frombuffer(control_pixels(image), np.uint8) for image in checked(images)])
        return unit(small - 127.5).astype(np.float32)

    def uncached(self, images: Images) -> Images:
        return [image for image in images if not (isinstance(image, Still) and image.control)]

    def patches(self, images: Images) -> Array:
        return pixel_patches(images).astype(np.float32) / 255

    def describe(self) -> Description:
        return Description("pixels", "averaged down to 32×32 and centred on mid-grey")
