"""Encoders that reuse another encoder's forward passes: one of its blocks, or its vectors mapped or compressed."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from latent_probes.encoders.base import Description, Encoder, Images
from latent_probes.encoders.cache import digest
from latent_probes.encoders.checks import require_finite
from latent_probes.encoders.engine import Engine
from latent_probes.encoders.pixels import StandIn
from latent_probes.errors import EncoderError, NotApplicableError, ProbeError
from latent_probes.numerics.distances import Array, unit
from latent_probes.numerics.patch_matches import PatchMatches

INT8, BINARY = "int8", "binary"
_ONLY_VECTORS = "only its vector is compressed, not its patches"


class View(Encoder):
    """An encoder on top of `base`. `key` keeps its cached values apart from the base's and from other views'."""

    def __init__(self, base: Encoder, key: str) -> None:
        self.base, self.key, self.spec, self.fingerprint = base, key, base.spec, base.fingerprint

    @contextmanager
    def _counted(self) -> Iterator[None]:
        """Move the base's forward passes and cache hits to this view's counts, so that each is counted once."""
        passes, hits = self.base.forward_passes, self.base.cache_hits
        try:
            yield
        finally:
            self.forward_passes += self.base.forward_passes - passes
            self.cache_hits += self.base.cache_hits - hits
            self.base.forward_passes, self.base.cache_hits = passes, hits

    @property
    def batch_size(self) -> int:
        return self.base.batch_size

    @property
    def worth_overlapping(self) -> bool:
        return self.base.worth_overlapping

    def preprocess_ahead(self, images: Images) -> None:
        self.base.preprocess_ahead(images)

    def remember(self, compute: Callable[[], Any], *parts: object) -> Any:
        return self.base.remember(compute, self.key, *parts)

    def release(self) -> None:
        self.base.release()


class BlockView(View):
    """The output of one block of the base."""

    def __init__(self, base: Encoder, engine: Engine, readout: str, patches: str | None) -> None:
        """`readout` and `patches` name this block's kinds of output, as in "block 3 cls" and "block 3 patches"."""
        super().__init__(base, readout)
        self._engine, self._patches = engine, patches

    def embed(self, images: Images) -> Array:
        with self._counted():
            return self._engine.arrays(images, self.key)

    def patches(self, images: Images) -> Array:
        if self._patches is None:
            return super().patches(images)
        with self._counted():
            return self._engine.arrays(images, self._patches)

    def match_patches(self, image: Image.Image, other: Image.Image, later: Images = ()) -> PatchMatches:
        if self._patches is None:
            return super().match_patches(image, other)
        with self._counted():
            return self._engine.match_patches(image, [other, *later], self._patches)

    def describe(self) -> Description:
        outputs = ["patches", "vector"] if self._patches else ["vector"]
        return replace(self.base.describe(), readout=self.key, outputs=outputs, head_digest=None)

    def prefetch(self, images: Images, *, patches: bool = False) -> None:
        with self._counted():
            self._engine.prefetch(images, self._patches if patches and self._patches else self.key)


class MappedEncoder(View):
    """The base's image and text vectors, mapped by a function and normalised. Patches are not mapped.

    `apply` maps (n, d) to (n, k), each row independently. Text vectors first go through `prepare_text`. `key` must
    change whenever either function does.
    """

    def __init__(
        self,
        base: Encoder,
        apply: Callable[[Array], Array],
        *,
        spec: str,
        key: str,
        prepare_text: Callable[[Array], Array] = np.asarray,
    ) -> None:
        if isinstance(base, StandIn):
            raise ProbeError(f"{spec}: the stand-in's codes change with each set of images. Map another encoder.")
        super().__init__(base, key)
        self.spec, self._apply, self._prepare_text = spec, apply, prepare_text
        self.fingerprint = base.fingerprint and digest(base.fingerprint, key)
        self.fitted_on = base.fitted_on
        self.notes: list[str] = []

    def _mapped(self, vectors: Array) -> Array:
        mapped = np.asarray(self._apply(vectors.copy()), np.float64)
        require_finite(self.spec, mapped)
        if not mapped.any(axis=1).all():
            raise EncoderError(f"{self.spec} has collapsed: its map gives a zero vector. Check the map.")
        return unit(mapped).astype(np.float32)

    def embed(self, images: Images) -> Array:
        with self._counted():
            return self._mapped(self.base.embed(images))

    def patches(self, images: Images) -> Array:
        with self._counted():
            return self.base.patches(images)

    def match_patches(self, image: Image.Image, other: Image.Image, later: Images = ()) -> PatchMatches:
        with self._counted():
            return self.base.match_patches(image, other, later)

    def embed_text(self, texts: Sequence[str]) -> Array:
        return self._mapped(self._prepare_text(self.base.embed_text(texts)))

    def describe(self) -> Description:
        with self._counted():
            description = self.base.describe()
        outputs = [kind for kind in description.outputs if kind in ("patches", "vector")]
        return replace(description, outputs=outputs, scales=[], notes=description.notes + self.notes)

    def prefetch(self, images: Images, *, patches: bool = False) -> None:
        with self._counted():
            self.base.prefetch(images, patches=patches)


def _tie_breakers(signs: Array) -> Array:
    """Two small extra dimensions that break ties between equal Hamming distances arbitrarily, as an index does.

    They never reorder unequal distances. Binary codes tie often, and without them every tie would count as a miss.
    """
    angles = np.array([zlib.crc32(np.packbits(row > 0).tobytes()) for row in signs]) * 2 * np.pi / 2**32
    return 0.3 * np.stack([np.cos(angles), np.sin(angles)], axis=1)


def compressed(vectors: Array, method: str) -> Array:
    """Vectors as an index would store them. `method` is "int8", "binary", or the number of dimensions to keep."""
    if method == BINARY:
        signs = np.where(vectors > 0, 1.0, -1.0)  # their cosine falls as their Hamming distance grows
        return np.hstack([signs, _tie_breakers(signs)])
    if method == INT8:
        return np.rint(127 * vectors / np.abs(vectors).max(axis=1, keepdims=True))
    return vectors[:, : int(method)]


def stored_bytes(width: int, method: str | None = None) -> int:
    """The size of one vector of `width` dimensions after compression by `method`, or as float32 without one."""
    if method == BINARY:
        return math.ceil(width / 8)
    if method == INT8:
        return width
    return 4 * int(method or width)


class CompressedEncoder(MappedEncoder):
    """The base's vectors, truncated or quantised by `compressed`."""

    def __init__(self, base: Encoder, method: str) -> None:
        super().__init__(
            base, lambda vectors: compressed(vectors, method), spec=base.spec, key=f"compressed 2 {method}"
        )

    def _mapped(self, vectors: Array) -> Array:
        """A vector that truncation leaves all zero is no error here. It stays zero, and matches nothing."""
        return unit(self._apply(vectors)).astype(np.float32)

    def patches(self, images: Images) -> Array:
        raise NotApplicableError(_ONLY_VECTORS)

    def match_patches(self, image: Image.Image, other: Image.Image, later: Images = ()) -> PatchMatches:
        raise NotApplicableError(_ONLY_VECTORS)

    def describe(self) -> Description:
        return replace(super().describe(), outputs=["vector"], notes=[])
