"""`SPEC+FILE`, where FILE is a fix: a safetensors file with `mean` and `matrix`."""

from __future__ import annotations

import hashlib
import warnings
from pathlib import Path

import numpy as np

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.fix_file import Origin, is_a_fix, read_fix, read_origin
from latent_probes.encoders.redaction import public_spec, without_secrets
from latent_probes.encoders.registry import Opening, Source
from latent_probes.encoders.spec import Spec
from latent_probes.encoders.views import MappedEncoder
from latent_probes.errors import EncoderError, NotApplicableError, ProbeError
from latent_probes.numerics.distances import Array

#: Why a fix gives no text vectors, by its `Origin.text`.
_NO_TEXT = {
    "lost": "harms search by text, so it gives no text vectors. Search by text with the plain model and its index",
    "unmeasured": "was not measured on text, so it gives no text vectors. "
    "Make the fix again, with --probe-photos whose labels name what they show",
}


def _digest(array: Array) -> str:
    return hashlib.sha256(array.astype("<f8").tobytes()).hexdigest()


def _mismatch_notes(origin: Origin, base: Encoder, file: Path) -> list[str]:
    """A note if the fix was fitted on other weights or another readout. Without fingerprints, SPECs are compared."""
    fitted_on = public_spec(origin.spec)
    if origin.fingerprint and base.fingerprint:
        same_weights = origin.fingerprint == base.fingerprint
    else:
        same_weights = fitted_on == public_spec(base.spec)
    if not same_weights:
        return [f"{file.name} was fitted on other weights, those of {fitted_on}. Its gain is not proven on these."]
    readout = base.describe().readout
    if origin.readout != readout:
        return [f"{file.name} was fitted on the readout {origin.readout}. Its gain is not proven on {readout}."]
    return []


def _open(spec: Spec, opening: Opening) -> Encoder:
    assert spec.base and spec.overlay
    if spec.part:
        raise ProbeError(f"In {spec.text}, a fix has no parts. Remove #{spec.part}.")
    file = spec.overlay
    mean, matrix, text_mean = read_fix(file)
    base, origin = opening.base(spec.base), read_origin(file)
    text_outcome = origin.text if origin else None

    def checked_width(vectors: Array) -> Array:
        if vectors.shape[1] != len(matrix):
            raise EncoderError(
                f"{file.name} is a fix for vectors of {len(matrix)} numbers, and {base.spec} gives "
                f"{vectors.shape[1]}. Give the model and the readout that it was made for."
            )
        return vectors

    def prepare_text(vectors: Array) -> Array:
        if text_mean is not None:
            return np.asarray(checked_width(vectors) - text_mean + mean)  # the map subtracts `mean`
        if text_outcome in _NO_TEXT:
            raise NotApplicableError(f"{file.name} {_NO_TEXT[text_outcome]}")
        if origin:  # a file of release 0.3.0 keeps its text vectors, since an index or a baseline may use them
            warnings.warn(
                f"{file.name} is from release {origin.version}, and centres text on the images' mean, which can "
                "harm search by text. Make the fix again.",
                stacklevel=3,
            )
        return vectors

    key = f"fix {matrix.shape} {_digest(np.vstack([mean, matrix.T]))}"
    if text_mean is not None:
        key += f" text {_digest(text_mean)}"
    elif text_outcome:
        key += f" text {text_outcome}"
    encoder = MappedEncoder(
        base,
        lambda vectors: (checked_width(vectors) - mean) @ matrix,
        spec=without_secrets(spec.text),
        key=key,
        prepare_text=prepare_text,
    )
    if origin:
        encoder.fitted_on |= set(origin.photos)
        encoder.notes = _mismatch_notes(origin, base, file)
    return encoder


FIX = Source("fix", _open, "SPEC+FIX.safetensors", scheme=False, claims_overlay=is_a_fix)
