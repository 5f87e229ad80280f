"""Whether two checkpoints' vectors can be set side by side, and how far the space has moved."""

from __future__ import annotations

from latent_probes.encoders.base import CUSTOM
from latent_probes.errors import IncomparableError
from latent_probes.gate.policy import Policy
from latent_probes.results.anchors import shared_anchors
from latent_probes.results.records import Drift, EncoderInfo

#: Margins have no scale, so they miss a space that shrinks toward a point. Shrinking this far fails.
SHRUNK = 0.1
#: Under this cosine, new queries should not search an index of old vectors. Half precision stays above it.
SAME_INDEX = 0.99


def read_alike(old: EncoderInfo, new: EncoderInfo) -> bool:
    """A server or a `py:` model does not say how it is read, so its vectors must speak for it."""
    return old.readout == new.readout or (CUSTOM in (old.readout, new.readout) and old.tokenizer == new.tokenizer)


def require_comparable(against: str, old: EncoderInfo, new: EncoderInfo, chosen: bool = False) -> None:
    """Two columns that the user has `chosen` to compare may well be read out differently."""
    if old.readout is None:
        raise IncomparableError(f"There are no results of {against} to compare with: it did not run. Run it too.")
    if not read_alike(old, new) and not chosen:
        raise IncomparableError(
            f"The baseline's readout is {old.readout} and this run's is {new.readout}, so they are different "
            "vectors. Set --probe-readout to match, or record a new baseline."
        )


def same_weights(old: EncoderInfo, new: EncoderInfo) -> bool:
    return old.fingerprint is not None and old.fingerprint == new.fingerprint


def anchor_cosine(old: EncoderInfo, new: EncoderInfo) -> float | None:
    """The lowest cosine between an anchor's two vectors. None where their sizes differ."""
    before, after = shared_anchors(old, new)
    return round(float((before * after).sum(axis=1).min()), 4) if before.size and before.shape == after.shape else None


def drift(against: str, old: EncoderInfo, encoder: str, new: EncoderInfo, policy: Policy) -> Drift:
    cosine = anchor_cosine(old, new)
    reason = "the vectors have another size" if cosine is None else f"old and new vectors agree to a cosine of {cosine}"
    if cosine is not None and len(old.anchors) != len(new.anchors):
        reason += " on square images"
    floor = policy.lowest_cosine
    fails = floor is not None and (cosine is None or cosine < floor)
    if fails:
        reason += f", and {floor:g} is required"
    if old.spread and new.spread is not None and new.spread < SHRUNK * old.spread:
        fails = True
        reason = f"the output has nearly collapsed: unrelated images lie {new.spread:.3f} apart, not {old.spread:.3f}"
    differences = [
        f"the {name} differs" + ("" if name == "preprocessing" else f": {one}, now {other}")
        for name in ("dtype", "device", "preprocessing")
        if (one := getattr(old, name)) != (other := getattr(new, name)) and not {one, other} & {"", "unknown"}
    ]
    return Drift(
        encoder=encoder,
        against=against,
        cosine=cosine,
        fails=fails,
        reason=reason,
        differences=differences,
    )
