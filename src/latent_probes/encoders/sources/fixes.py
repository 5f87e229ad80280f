"""`SPEC+FILE`, where FILE is a fix: a safetensors file with `mean` and `matrix`."""

from __future__ import annotations

import hashlib
import warnings
from pathlib import Path

import numpy as np

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.fix_file import Origin, is_a_fix, read_fix, read_origin
from latent_probes.encoders.opening import Opening
from latent_probes.encoders.redaction import public_spec, without_secrets
from latent_probes.encoders.registry import Source
from latent_probes.encoders.spec import Spec
from latent_probes.encoders.views import MappedEncoder
from latent_probes.errors import EncoderError, NotApplicableError, ProbeError
from latent_probes.numerics.distances import Array

_NO_TEXT = {
    "lost": "harms search by text, so it gives no text vectors. Search by text with the plain model and its index",
    "unmeasured": "was not measured on text, so it gives no text vectors. "
    "Make the fix again, with --probe-photos whose labels name what they show",
}


def _digest(array: Array) -> str:
    return hashlib.sha256(array.astype("<f8").tobytes()).hexdigest()


def _other_weights(origin: Origin, base: Encoder, file: Path) -> list[str]:
    """Where either side has no fingerprint, only the names can be compared."""
    known, fitted = origin.fingerprint and base.fingerprint, public_spec(origin.spec)
    if origin.fingerprint != base.fingerprint if known else fitted != public_spec(base.spec):
        return [f"{file.name} was fitted on other weights, those of {fitted}. Its gain is not proven on these."]
    if origin.readout != (readout := base.describe().readout):
        return [f"{file.name} was fitted on the readout {origin.readout}. Its gain is not proven on {readout}."]
    return []


def _open(spec: Spec, opening: Opening) -> Encoder:
    assert spec.base and spec.overlay
    if spec.part:
        raise ProbeError(f"In {spec.text}, a fix has no parts. Remove #{spec.part}.")
    mean, matrix, text_mean = read_fix(file := spec.overlay)
    base, origin = opening.base(spec.base), read_origin(file)
    text = origin.text if origin else None

    def of_its_width(vectors: Array) -> Array:
        if vectors.shape[1] != len(matrix):
            raise EncoderError(
                f"{file.name} is a fix for vectors of {len(matrix)} numbers, and {base.spec} gives "
                f"{vectors.shape[1]}. Give the model and the readout that it was made for."
            )
        return vectors

    def prepare_text(vectors: Array) -> Array:
        if text_mean is not None:
            return np.asarray(of_its_width(vectors) - text_mean + mean)  # the map then takes `mean` off again
        if text in _NO_TEXT:
            raise NotApplicableError(f"{file.name} {_NO_TEXT[text]}")
        if origin:  # an index or a baseline may rest on the vectors that this file has always given
            warnings.warn(
                f"{file.name} is from release {origin.version}, and centres text on the images' mean, which can "
                "harm search by text. Make the fix again.",
                stacklevel=3,
            )
        return vectors

    key = f"fix {matrix.shape} {_digest(np.vstack([mean, matrix.T]))}"
    if text_mean is not None or text:
        key += f" text {text if text_mean is None else _digest(text_mean)}"
    encoder = MappedEncoder(
        base,
        lambda vectors: (of_its_width(vectors) - mean) @ matrix,
        spec=without_secrets(spec.text),
        key=key,
        prepare_text=prepare_text,
    )
    if origin:
        encoder.fitted_on |= set(origin.photos)
        encoder.notes = _other_weights(origin, base, file)
    return encoder


FIX = Source("fix", _open, "SPEC+FIX.safetensors", scheme=False, claims_overlay=is_a_fix)
