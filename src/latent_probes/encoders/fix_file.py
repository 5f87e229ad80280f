"""Reading and writing a fix: a safetensors file with `mean`, `matrix` and an optional `text_mean`.

The file's metadata holds its `Origin`.
"""

from __future__ import annotations

from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from latent_probes.errors import ProbeError
from latent_probes.numerics.distances import Array

_REQUIRED_KEYS, _METADATA_KEY = {"mean", "matrix"}, "latent-probes"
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
    #: The ids of the photos that it was fitted on: the start of the digest of their pixels.
    photos: list[str]
    #: Whether search by text survived the fix. None in files of release 0.3.0, which mapped text like images.
    text: TextOutcome | None = None


def is_a_fix(file: Path) -> bool:
    """Whether a safetensors file is a fix. One with only `mean` or only `matrix` counts, to get a clear error."""
    with safetensors.safe_open(file, "numpy") as stored:
        keys = set(stored.keys())
    return bool(keys) and (keys >= _REQUIRED_KEYS or keys < _REQUIRED_KEYS)


def read_fix(file: Path) -> tuple[Array, Array, Array | None]:
    """The mean, the matrix, and the mean for text if there is one."""
    try:
        stored = safetensors.numpy.load_file(file)
        mean, matrix = (np.asarray_chkfinite(stored[key], np.float64) for key in ("mean", "matrix"))
        text_mean = np.asarray_chkfinite(stored.get("text_mean", mean), np.float64)
        mean_shapes = [(len(matrix),), (1, len(matrix))]
        if matrix.ndim == 2 and matrix.size and mean.shape in mean_shapes and text_mean.shape in mean_shapes:
            return mean, matrix, text_mean if "text_mean" in stored else None
    except (KeyError, TypeError, ValueError, AttributeError):
        pass
    raise ProbeError(
        f"{file} is no usable fix. Save a finite float32 `mean` of shape (d,) and `matrix` of (d, k). "
        "A `text_mean`, if there is one, has the shape of `mean`."
    )


def read_origin(file: Path) -> Origin | None:
    """The file's origin, or None if `fix` did not write it."""
    with safetensors.safe_open(file, "numpy") as stored:
        text = (stored.metadata() or {}).get(_METADATA_KEY)
    try:
        return Origin.model_validate_json(text) if text else None
    except ValidationError as error:
        raise ProbeError(f"The record of what {file} was fitted on is damaged. Make the fix again.") from error


def fix_bytes(mean: Array, matrix: Array, text_mean: Array | None, origin: Origin) -> bytes:
    """The content of a fix file."""
    named = {"mean": mean, "matrix": matrix, "text_mean": text_mean}
    arrays = {key: np.ascontiguousarray(array) for key, array in named.items() if array is not None}
    return safetensors.numpy.save(arrays, {_METADATA_KEY: origin.model_dump_json()})


def was_written_by_fix(file: Path) -> bool:
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            return _METADATA_KEY in (stored.metadata() or {})
    except (safetensors.SafetensorError, OSError):
        return False
