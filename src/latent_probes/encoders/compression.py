"""An encoder's vectors as an index would store them: cut short, as int8, or as signs."""

from __future__ import annotations

import zlib
from dataclasses import replace

import numpy as np

from latent_probes.encoders.base import Description, Encoder, Images
from latent_probes.encoders.views import MappedEncoder
from latent_probes.errors import NotApplicableError
from latent_probes.numerics.distances import Array, unit

INT8, BINARY = "int8", "binary"


def _tie_breakers(signs: Array) -> Array:
    """Two more numbers, which order equal Hamming distances arbitrarily, as an index does, and reorder no others.

    Signs tie often. Without these every tie would count as a miss.
    """
    angles = np.array([zlib.crc32(np.packbits(row > 0).tobytes()) for row in signs]) * 2 * np.pi / 2**32
    return 0.3 * np.stack([np.cos(angles), np.sin(angles)], axis=1)


def compressed(vectors: Array, method: str) -> Array:
    """`method` is int8, binary, or the number of dimensions to keep."""
    if method == BINARY:
        signs = np.where(vectors > 0, 1.0, -1.0)  # their cosine falls as their Hamming distance grows
        return np.hstack([signs, _tie_breakers(signs)])
    if method == INT8:
        return np.rint(127 * vectors / np.abs(vectors).max(axis=1, keepdims=True))
    return vectors[:, : int(method)]


def stored_bytes(width: int, method: str | None = None) -> int:
    """For one vector that has this many numbers before it is compressed."""
    return -(-width // 8) if method == BINARY else width if method == INT8 else 4 * int(method or width)


class CompressedEncoder(MappedEncoder):
    def __init__(self, base: Encoder, method: str) -> None:
        super().__init__(
            base, lambda vectors: compressed(vectors, method), spec=base.spec, key=f"compressed 2 {method}"
        )

    def _mapped(self, vectors: Array) -> Array:
        """A vector that is cut down to zeros stays so, and is near to nothing."""
        return unit(self._apply(vectors)).astype(np.float32)

    def patches(self, images: Images) -> Array:
        raise NotApplicableError("only its vector is compressed, not its patches")

    def describe(self) -> Description:
        return replace(super().describe(), outputs=["vector"], notes=[], may_be_packed=False)
