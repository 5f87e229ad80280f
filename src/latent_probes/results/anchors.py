"""The vectors of some fixed images, as results store them."""

from __future__ import annotations

import base64
import hashlib

import numpy as np

from latent_probes.errors import IncomparableError
from latent_probes.numerics.distances import Array, unit
from latent_probes.results.records import EncoderInfo


def encode_anchors(vectors: Array) -> list[str]:
    return [base64.b64encode(vector.astype("<f2").tobytes()).decode() for vector in vectors]


def decode_anchors(info: EncoderInfo, other_readout: str | None = None) -> Array:
    stored = info.other_readouts[other_readout] if other_readout else info.anchors
    try:
        vectors = np.array([np.frombuffer(base64.b64decode(text), "<f2") for text in stored])
        return unit(np.asarray_chkfinite(vectors))
    except ValueError as error:
        raise IncomparableError(f"The stored anchors of {info.spec} are damaged. Accept a fresh run.") from error


def shared_anchors(old: EncoderInfo, new: EncoderInfo) -> tuple[Array, Array]:
    """Those that both have. Earlier releases stored the first four, and some models take no other shape."""
    shared = min(len(old.anchors), len(new.anchors))
    return decode_anchors(old)[:shared], decode_anchors(new)[:shared]


def anchors_digest(info: EncoderInfo) -> str:
    return hashlib.sha256(" ".join(info.anchors).encode()).hexdigest()[:16]


def vectors_differ(one: EncoderInfo, other: EncoderInfo) -> bool:
    """Whether the anchors show two models. Rounding, on any machine, leaves a higher cosine."""
    if not (one.anchors and other.anchors):
        return False
    first, second = shared_anchors(one, other)
    return first.shape != second.shape or bool((first * second).sum(axis=1).min() < 0.999)
