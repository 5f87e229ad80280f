"""A fix as a file: safetensors with `mean` and `matrix`, and in its header where it came from."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from latent_probes.errors import ProbeError
from latent_probes.numerics.distances import Array

_KEYS, _HEADER = {"mean", "matrix"}, "latent-probes"


class Origin(BaseModel):
    """The encoder that a fix was made for, and what it was fitted on."""

    version: str
    spec: str
    fingerprint: str | None
    readout: str
    probes: list[str]
    seed: int
    shrink: float
    stretch: float
    #: The start of the digest of each photo's pixels.
    photos: list[str]


def is_a_fix(file: Path) -> bool:
    with safetensors.safe_open(file, "numpy") as stored:
        keys = set(stored.keys())
    return keys >= _KEYS or set() < keys < _KEYS


def read_fix(file: Path) -> tuple[Array, Array]:
    try:
        stored = safetensors.numpy.load_file(file)
        mean, matrix = (np.asarray_chkfinite(stored[key], np.float64) for key in ("mean", "matrix"))
        if matrix.ndim == 2 and matrix.size and mean.shape in [matrix.shape[:1], (1, len(matrix))]:
            return mean, matrix
    except (KeyError, TypeError, ValueError, AttributeError):
        pass
    raise ProbeError(f"{file} is no usable fix. Save a finite float32 `mean` of shape (d,) and `matrix` of (d, k).")


def read_origin(file: Path) -> Origin | None:
    """None for a map that was made by other means."""
    with safetensors.safe_open(file, "numpy") as stored:
        text = (stored.metadata() or {}).get(_HEADER)
    try:
        return Origin.model_validate_json(text) if text else None
    except ValidationError as error:
        raise ProbeError(f"The record of what {file} was fitted on is damaged. Make the fix again.") from error


def fix_bytes(mean: Array, matrix: Array, origin: Origin) -> bytes:
    arrays = {"mean": np.ascontiguousarray(mean), "matrix": np.ascontiguousarray(matrix)}
    return safetensors.numpy.save(arrays, {_HEADER: origin.model_dump_json()})


def require_replaceable(file: Path) -> None:
    try:
        if not file.exists() or (file.is_file() and is_a_fix(file)):
            return
    except (safetensors.SafetensorError, OSError):
        pass
    raise ProbeError(f"{file} exists and is not a fix, so it is not overwritten. Name another file.")
