"""`SPEC+FILE`, where FILE is a fix: a safetensors file with `mean` and `matrix`."""

from __future__ import annotations

import hashlib
from pathlib import Path

import numpy as np
import safetensors.numpy

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.opening import Opening
from latent_probes.encoders.registry import Source
from latent_probes.encoders.spec import Spec
from latent_probes.encoders.views import MappedEncoder
from latent_probes.errors import EncoderError, ProbeError
from latent_probes.numerics.distances import Array

_KEYS = {"mean", "matrix"}


def _is_a_fix(file: Path) -> bool:
    with safetensors.safe_open(file, "numpy") as stored:
        keys = set(stored.keys())
    return keys >= _KEYS or set() < keys < _KEYS


def _read(file: Path) -> tuple[Array, Array]:
    try:
        stored = safetensors.numpy.load_file(file)
        mean, matrix = (np.asarray_chkfinite(stored[key], np.float64) for key in ("mean", "matrix"))
        if matrix.ndim == 2 and matrix.size and mean.shape in [matrix.shape[:1], (1, len(matrix))]:
            return mean, matrix
    except (KeyError, TypeError, ValueError, AttributeError):
        pass
    raise ProbeError(f"{file} is no usable fix. Save a finite float32 `mean` of shape (d,) and `matrix` of (d, k).")


def _open(spec: Spec, opening: Opening) -> Encoder:
    assert spec.base and spec.overlay
    mean, matrix = _read(file := spec.overlay)

    def fixed(vectors: Array) -> Array:
        if vectors.shape[1] != len(matrix):
            raise EncoderError(
                f"{file.name} is a fix for vectors of {len(matrix)} numbers, and {base.spec} gives "
                f"{vectors.shape[1]}. Give the model and the readout that it was made for."
            )
        return (vectors - mean) @ matrix

    base, key = opening.base(spec.base), hashlib.sha256(np.vstack([mean, matrix.T]).astype("<f8").tobytes()).hexdigest()
    return MappedEncoder(base, fixed, spec=spec.text, key=f"fix {matrix.shape} {key}")


FIX = Source("fix", _open, "SPEC+FIX.safetensors", scheme=False, claims_overlay=_is_a_fix)
