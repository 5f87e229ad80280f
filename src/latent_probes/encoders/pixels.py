"""The two encoders that work on raw pixels and need no weights: the `pixels` control, and the stand-in for VAR."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from latent_probes.encoders.base import Description, Encoder, Images, Tokenizer
from latent_probes.encoders.cache import Cache, digest
from latent_probes.encoders.checks import valid_images
from latent_probes.numerics.distances import Array, unit
from latent_probes.numerics.kmeans import kmeans
from latent_probes.numerics.tokens import TokenSet, mode_pool
from latent_probes.stimuli.images import HashedImage, control_pixels, pixel_digest
from latent_probes.stimuli.scenes import SIDE

GRID = 16
CODES = 12
SCALES = (1, 2, 4, 8, GRID)


def pixel_patches(images: Images) -> Array:
    """(n, 16, 16, 588) bytes: the 14×14 RGB patches of each image at 224×224."""
    pixels = np.stack(
        [np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC)) for image in valid_images(images)]
    )
    step = SIDE // GRID
    return pixels.reshape(-1, GRID, step, GRID, step, 3).swapaxes(2, 3).reshape(len(pixels), GRID, GRID, -1)


class Pixels(Encoder):
    """A 32×32 thumbnail as the vector. This control shows how much of a score needs no model at all."""

    spec = "pixels"
    fingerprint = "pixels-1"

    def embed(self, images: Images) -> Array:
        small = np.stack([np.frombuffer(control_pixels(image), np.uint8) for image in valid_images(images)])
        return unit(small - 127.5).astype(np.float32)

    def uncached(self, images: Images) -> Images:
        return [image for image in images if not (isinstance(image, HashedImage) and image.control)]

    def patches(self, images: Images) -> Array:
        return pixel_patches(images).astype(np.float32) / 255

    def describe(self) -> Description:
        return Description("pixels", "averaged down to 32×32 and centred on mid-grey")


class StandIn(Tokenizer):
    """The study's stand-in for VAR: k-means over pixel patches. It is not a trained tokenizer.

    The codebook is fitted to the images of each call, so an image's tokens depend on the other images and the seed.
    """

    spec = "var"

    def __init__(self, store: Cache, seed: int = 0) -> None:
        self._store, self.seed = store, seed
        self.fingerprint = digest("k-means", 2, CODES, seed)

    def with_seed(self, seed: int) -> StandIn:
        return StandIn(self._store, seed)

    def describe(self) -> Description:
        return Description("tokens", f"k-means, K = {CODES}, on 14×14 RGB patches", scales=list(SCALES))

    def remember(self, compute: Callable[[], Any], *parts: object) -> Any:
        return self._store.json_value(digest(self.fingerprint, *parts), compute)

    def tokenize(self, images: Images) -> TokenSet:
        viewed = valid_images(images)
        key = digest(self.fingerprint, [pixel_digest(image) for image in viewed])
        tokens, codebook = self._store.get(f"{key}/tokens"), self._store.get(f"{key}/codebook")
        if tokens is None or codebook is None:
            tokens, codebook = self._fit(pixel_patches(viewed))
            self._store.put({f"{key}/tokens": tokens, f"{key}/codebook": codebook})
        return TokenSet([mode_pool(tokens, side) for side in SCALES], codebook, pooled=True)

    def _fit(self, patches: Array) -> tuple[Array, Array]:
        labels, centres = kmeans(patches.reshape(-1, patches.shape[-1]), CODES, self.seed)
        return labels.reshape(patches.shape[:3]).astype(np.int32), (centres / 255).astype(np.float32)

    def decode(self, tokens: TokenSet) -> list[Image.Image]:
        """Paint each patch with its centroid. A coarse token that disagrees with the finest map fills its cell."""
        finest = merged = tokens.maps[-1]
        for coarse in reversed(tokens.maps[:-1]):
            side = coarse.shape[1]
            cells = np.where(coarse != mode_pool(finest, side), coarse, -1)
            cells = cells.repeat(GRID // side, axis=1).repeat(GRID // side, axis=2)
            merged = np.where(cells >= 0, cells, merged)
        step = SIDE // GRID
        tiles = tokens.codebook[merged].reshape(-1, GRID, GRID, step, step, 3).swapaxes(2, 3)
        return [
            Image.fromarray(np.rint(tile.reshape(SIDE, SIDE, 3).clip(0, 1) * 255).astype(np.uint8)) for tile in tiles
        ]
