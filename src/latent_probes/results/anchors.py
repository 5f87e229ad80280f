"""The anchors: a few fixed images whose vectors are stored for every encoder, to compare encoders after their runs."""

from __future__ import annotations

import base64
import hashlib

import numpy as np

from latent_probes.errors import IncomparableError
from latent_probes.numerics.distances import Array, row_cosines, unit
from latent_probes.results.schema import EncoderInfo

#: One model's anchors have a higher cosine than this between any two machines.
_SAME_MODEL = 0.999


def encode_anchors(vectors: Array) -> list[str]:
    """Each vector as base64 of little-endian float16."""
    return [base64.b64encode(vector.astype("<f2").tobytes()).decode() for vector in vectors]


def decode_anchors(info: EncoderInfo, other_readout: str | None = None) -> Array:
    """The encoder's anchors as unit vectors, under its own readout or one of its `other_readouts`."""
    stored = info.other_readouts[other_readout] if other_readout else info.anchors
    try:
        vectors = np.array([np.frombuffer(base64.b64decode(text), "<f2") for text in stored])
        return unit(np.asarray_chkfinite(vectors))
    except ValueError as error:
        raise IncomparableError(f"The stored anchors of {info.spec} are damaged. Accept a fresh run.") from error


def shared_anchors(old: EncoderInfo, new: EncoderInfo) -> tuple[Array, Array]:
    """The two encoders' vectors of the anchors that both have.

    A model that takes only square images has just the first four, and so do files from before release 0.3.
    """
    shared = min(len(old.anchors), len(new.anchors))
    return decode_anchors(old)[:shared], decode_anchors(new)[:shared]


def anchor_cosines(old: EncoderInfo, new: EncoderInfo) -> Array | None:
    """The cosine between each shared anchor's two vectors. None if there are none, or the vectors differ in size."""
    before, after = shared_anchors(old, new)
    return row_cosines(before, after) if before.size else None


def anchors_digest(info: EncoderInfo) -> str:
    return hashlib.sha256(" ".join(info.anchors).encode()).hexdigest()[:16]


def vectors_differ(first: EncoderInfo, second: EncoderInfo) -> bool:
    """Whether the anchors show that these are two different models. False if either has no anchors."""
    if not (first.anchors and second.anchors):
        return False
    cosines = anchor_cosines(first, second)
    return cosines is None or bool(cosines.min() < _SAME_MODEL)
