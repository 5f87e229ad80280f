"""`SPEC+FILE`, where FILE is a fix: a safetensors file with `mean` and `matrix`."""

from __future__ import annotations

import hashlib
from pathlib import Path

import numpy as np

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.fix_file import Origin, is_a_fix, read_fix, read_origin
from latent_probes.encoders.opening import Opening
from latent_probes.encoders.registry import Source
from latent_probes.encoders.spec import Spec
from latent_probes.encoders.views import MappedEncoder
from latent_probes.errors import EncoderError, ProbeError
from latent_probes.numerics.distances import Array


def _other_weights(origin: Origin, base: Encoder, file: Path) -> list[str]:
    """Where either side has no fingerprint, only the names can be compared."""
    known = origin.fingerprint and base.fingerprint
    if origin.fingerprint != base.fingerprint if known else origin.spec != base.spec:
        return [f"{file.name} was fitted on other weights, those of {origin.spec}. Its gain is not proven on these."]
    if origin.readout != (readout := base.describe().readout):
        return [f"{file.name} was fitted on the readout {origin.readout}. Its gain is not proven on {readout}."]
    return []


def _open(spec: Spec, opening: Opening) -> Encoder:
    assert spec.base and spec.overlay
    if spec.part:
        raise ProbeError(f"In {spec.text}, a fix has no parts. Remove #{spec.part}.")
    mean, matrix = read_fix(file := spec.overlay)

    def fixed(vectors: Array) -> Array:
        if vectors.shape[1] != len(matrix):
            raise EncoderError(
                f"{file.name} is a fix for vectors of {len(matrix)} numbers, and {base.spec} gives "
                f"{vectors.shape[1]}. Give the model and the readout that it was made for."
            )
        return (vectors - mean) @ matrix

    base, key = opening.base(spec.base), hashlib.sha256(np.vstack([mean, matrix.T]).astype("<f8").tobytes()).hexdigest()
    encoder = MappedEncoder(base, fixed, spec=spec.text, key=f"fix {matrix.shape} {key}")
    if origin := read_origin(file):
        encoder.fitted_on |= set(origin.photos)
        encoder.notes = _other_weights(origin, base, file)
    return encoder


FIX = Source("fix", _open, "SPEC+FIX.safetensors", scheme=False, claims_overlay=is_a_fix)
