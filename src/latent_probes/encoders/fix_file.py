"""A fix as a file: safetensors with `mean`, `matrix` and perhaps `text_mean`, and in its header where it came from."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from latent_probes.errors import ProbeError
from latent_probes.numerics.distances import Array

_KEYS, _HEADER = {"mean", "matrix"}, "latent-probes"
TextOutcome: TypeAlias = Literal["kept", "lost", "unmeasured"]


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
    #: What became of search by text. Release 0.3.0 did not record it, and mapped text as it mapped images.
    text: TextOutcome | None = None


def is_a_fix(file: Path) -> bool:
    with safetensors.safe_open(file, "numpy") as stored:
        keys = set(stored.keys())
    return keys >= _KEYS or set() < keys < _KEYS


def read_fix(file: Path) -> tuple[Array, Array, Array | None]:
    """The mean, the matrix, and the mean for text if there is one."""
    try:
        stored = safetensors.numpy.load_file(file)
        mean, matrix = (np.asarray_chkfinite(stored[key], np.float64) for key in ("mean", "matrix"))
        text_mean = np.asarray_chkfinite(stored.get("text_mean", mean), np.float64)
        if matrix.ndim == 2 and matrix.size and {mean.shape, text_mean.shape} <= {matrix.shape[:1], (1, len(matrix))}:
            return mean, matrix, text_mean if "text_mean" in stored else None
    except (KeyError, TypeError, ValueError, AttributeError):
        pass
    raise ProbeError(
        f"{file} is no usable fix. Save a finite float32 `mean` of shape (d,) and `matrix` of (d, k). "
        "A `text_mean`, if there is one, has the shape of `mean`."
    )


def read_origin(file: Path) -> Origin | None:
    """None for a map that was made by other means."""
    with safetensors.safe_open(file, "numpy") as stored:
        text = (stored.metadata() or {}).get(_HEADER)
    try:
        return Origin.model_validate_json(text) if text else None
    except ValidationError as error:
        raise ProbeError(f"The record of what {file} was fitted on is damaged. Make the fix again.") from error


def fix_bytes(mean: Array, matrix: Array, text_mean: Array | None, origin: Origin) -> bytes:
    given = {"mean": mean, "matrix": matrix, "text_mean": text_mean}
    arrays = {key: np.ascontiguousarray(array) for key, array in given.items() if array is not None}
    return safetensors.numpy.save(arrays, {_HEADER: origin.model_dump_json()})


def was_written_by_fix(file: Path) -> bool:
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            return _HEADER in (stored.metadata() or {})
    except (safetensors.SafetensorError, OSError):
        return False
