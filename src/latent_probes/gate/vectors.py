"""Comparing two encoders' vectors: how far they agree, whether a wiring fault explains the rest, and re-indexing.

The *anchors* are a few fixed images whose vectors every result stores, so this needs neither model.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from latent_probes.encoders.base import CUSTOM
from latent_probes.errors import IncomparableError
from latent_probes.gate.policy import SEARCH_TOLERANCE, Policy
from latent_probes.numerics.distances import row_cosines
from latent_probes.numerics.neighbours import EmbeddedSet, neighbours_kept
from latent_probes.results.anchors import anchor_cosines, anchors_digest, shared_anchors
from latent_probes.results.formatting import span
from latent_probes.results.results import Reindexing, Results
from latent_probes.results.schema import Agreement, Drift, EncoderInfo, ImageKind, Parity, PartialResults, ProbeResult

#: From this cosine between the anchors, new queries can search an index of old vectors. Half precision stays above it.
SAME_INDEX = 0.99
#: Below this one they cannot. Between the two, the anchors cannot tell.
_OTHER_SPACE = 0.9
#: The gate fails if the anchors' spread shrinks to this fraction. Margins have no scale, and would miss that.
_COLLAPSED_SPREAD = 0.1
#: The indices of the two anchors that are the same image with red and blue swapped.
_RGB_ANCHOR, _BGR_ANCHOR = 4, 5


# Whether two encoders can be compared


def read_alike(old: EncoderInfo, new: EncoderInfo) -> bool:
    """Whether the readouts may be the same. A server or a `py:` model does not say what its readout is."""
    if old.readout == new.readout:
        return True
    return CUSTOM in (old.readout, new.readout) and old.tokenizer == new.tokenizer


def require_comparable(against: str, old: EncoderInfo, new: EncoderInfo, any_readout: bool = False) -> None:
    """Raise `IncomparableError` if the reference did not run or, unless `any_readout`, has another readout.

    It is also raised if the two differ only in a head that was not run, since every probe would be unchanged.
    """
    if old.readout is None:
        raise IncomparableError(f"There are no results of {against} to compare with: it did not run. Run it too.")
    if not read_alike(old, new) and not any_readout:
        raise IncomparableError(
            f"The baseline's readout is {old.readout} and this run's is {new.readout}, so they are different "
            "vectors. Set --probe-readout to match, or record a new baseline."
        )
    if old.head_digest and new.head_digest and old.head_digest != new.head_digest:
        cosines = anchor_cosines(old, new)
        if cosines is not None and cosines.min() > 1 - 1e-6:
            raise IncomparableError(
                f"It differs from {against} only in a head, which is not run. To gate the head's output, wrap each "
                "whole model in a py: factory. If you ship the encoder alone, give BASE+FILE#PART or save it alone."
            )


def same_weights(old: EncoderInfo, new: EncoderInfo) -> bool:
    return old.fingerprint is not None and old.fingerprint == new.fingerprint


def worth_diagnosing(old: EncoderInfo, new: EncoderInfo) -> bool:
    """Whether to run the models with known faults, such as swapped channels, to explain a difference between them.

    It is not if both are known to be preprocessed and read out alike: they can then differ only in their weights.
    """
    pair = old, new
    if not (old.anchors and new.anchors) or any(info.tokenizer or info.block or info.control for info in pair):
        return False
    if any(info.opaque or info.preprocessing == "given" for info in pair):
        return True
    return (old.preprocessing, old.readout) != (new.preprocessing, new.readout)


# Drift: how far the anchors moved


def drift(encoder: str, new: EncoderInfo, against: str, old: EncoderInfo, policy: Policy) -> Drift:
    """The lowest cosine between an anchor's two vectors. It fails under `--probe-drift`, or if the output collapsed."""
    cosines = anchor_cosines(old, new)
    if cosines is None:
        lowest, reason = None, "the vectors have another size"
    else:
        lowest = round(float(cosines.min()), 4)
        reason = f"old and new vectors agree to a cosine of {lowest}"
        if len(old.anchors) != len(new.anchors):
            reason += " on square images"
    required = policy.lowest_cosine
    fails = required is not None and (lowest is None or lowest < required)
    if fails:
        reason += f", and {required:g} is required"
    if old.spread and new.spread is not None and new.spread < _COLLAPSED_SPREAD * old.spread:
        fails = True
        reason = f"the output has nearly collapsed: unrelated images lie {new.spread:.3f} apart, not {old.spread:.3f}"
    differences = _setup_differences(old, new)
    return Drift(encoder=encoder, against=against, cosine=lowest, fails=fails, reason=reason, differences=differences)


def _setup_differences(old: EncoderInfo, new: EncoderInfo) -> list[str]:
    lines = []
    for setting in ("dtype", "device", "preprocessing"):
        before, after = getattr(old, setting), getattr(new, setting)
        if before == after or {before, after} & {"", "unknown"}:
            continue
        values = "" if setting == "preprocessing" else f": {before}, now {after}"
        lines.append(f"the {setting} differs{values}")
    return lines


# Parity: the agreement over all of a run's images, and the fault that explains the rest


def agreement(
    encoder: str, new: EmbeddedSet, against: str, old: EmbeddedSet, image_set: str, kind: ImageKind
) -> Agreement:
    """The cosines and the shared neighbours of two encoders on one set of images."""
    cosines = row_cosines(old.vectors, new.vectors)
    k, queries, kept = neighbours_kept(old, new)
    return Agreement(
        encoder=encoder,
        against=against,
        image_set=image_set,
        kind=kind,
        images=len(new.vectors),
        mean_cosine=None if cosines is None else round(float(cosines.mean()), 6),
        lowest_cosine=None if cosines is None else round(float(cosines.min()), 6),
        neighbours=k,
        queries=queries,
        neighbours_kept=round(kept, 6),
    )


def parity(measured: PartialResults, encoder: str, against: str, old: EncoderInfo, in_baseline: bool) -> Parity:
    """Sum up how far the encoder agrees with its reference, `old`, and name the fault if one is known.

    The run's own agreements and diagnoses, in `measured`, are used only if they were made against this reference.
    """
    new = measured.encoders[encoder]
    row = Parity(encoder=encoder, against=against, against_anchors=anchors_digest(old), in_baseline=in_baseline)

    agreements = [one for one in measured.agreements if (one.encoder, one.against) == (encoder, against)]
    if agreements and not in_baseline:
        _summarise_agreements(row, sorted(agreements, key=lambda one: one.image_set))
    else:
        _summarise_anchors(row, old, new)

    if diagnosis := _diagnosis_in_run(measured, row):
        row.cause, row.when, row.cosine_then = diagnosis.cause, diagnosis.when, diagnosis.cosine_then
    elif (cosine := _cosine_with_channels_swapped(old, new)) is not None:
        row.cause, row.when, row.cosine_then = "channel-order", "red and blue are swapped", cosine
    return row


def _summarise_agreements(row: Parity, agreements: Sequence[Agreement]) -> None:
    """Where there is a gallery, it stands for all the user's photos, and only its neighbours are counted."""
    galleries = [one for one in agreements if one.kind == "gallery"]
    if galleries:
        agreements = [one for one in agreements if one.kind != "photos"]
    row.over, row.images = "images", sum(one.images for one in agreements)

    means = [one.mean_cosine for one in agreements if one.mean_cosine is not None]
    if means:
        row.mean_cosine = round(float(np.average(means, weights=[one.images for one in agreements])), 6)
        row.lowest_cosine = min(one.lowest_cosine or 0.0 for one in agreements)

    searched = [one for one in galleries or agreements if one.queries]
    if searched:
        row.neighbours = max(one.neighbours for one in searched)
        at_largest_k = [one for one in searched if one.neighbours == row.neighbours]
        kept = [one.neighbours_kept or 0.0 for one in at_largest_k]
        row.neighbours_kept = round(float(np.average(kept, weights=[one.queries for one in at_largest_k])), 6)


def _summarise_anchors(row: Parity, old: EncoderInfo, new: EncoderInfo) -> None:
    row.over, row.images = "anchors", min(len(old.anchors), len(new.anchors))
    cosines = anchor_cosines(old, new)
    if cosines is not None:
        row.mean_cosine, row.lowest_cosine = round(float(cosines.mean()), 4), round(float(cosines.min()), 4)


def _diagnosis_in_run(measured: PartialResults, row: Parity) -> Parity | None:
    """The fault that the run found for the same two encoders. A baseline's encoder is recognised by its anchors."""
    for diagnosis in measured.parity:
        if row.in_baseline:
            same_reference = diagnosis.against_anchors == row.against_anchors
        else:
            same_reference = diagnosis.against == row.against
        if diagnosis.encoder == row.encoder and diagnosis.cause and same_reference:
            return diagnosis
    return None


def _cosine_with_channels_swapped(old: EncoderInfo, new: EncoderInfo) -> float | None:
    """If swapping red and blue removes nine tenths of the difference, the cosine after the swap. Otherwise None.

    This is the only fault that the stored anchors reveal without running a model.
    """
    before, after = shared_anchors(old, new)
    if new.block or before.shape != after.shape or len(before) <= _BGR_ANCHOR:
        return None
    pair, swapped_pair = [_RGB_ANCHOR, _BGR_ANCHOR], [_BGR_ANCHOR, _RGB_ANCHOR]
    distances = 1 - (before[pair] * after[pair]).sum(axis=1)
    swapped_distances = 1 - (before[pair] * after[swapped_pair]).sum(axis=1)
    if distances.min() < 1e-3 or swapped_distances.sum() > 0.1 * distances.sum():
        return None
    return float(round(1 - swapped_distances.mean(), 4))


# Re-indexing


def reindexing(results: Results) -> list[Reindexing]:
    """For each encoder, whether an index of the old vectors must be built again. It also sets each `Drift.reindex`."""
    answers = []
    for name, info in results.encoders.items():
        own_drift = next((row for row in results.drift if row.encoder == name), None)
        evidence = _reindexing_evidence(results, name, own_drift)
        if not evidence or info.stand_in:
            continue
        answer = max(evidence, key=lambda one: [False, None, True].index(one.needed))  # the most cautious
        if own_drift:
            own_drift.reindex = answer.needed is True
        if not (info.control or info.block):
            answers.append(answer)
    return answers


def _reindexing_evidence(results: Results, name: str, own_drift: Drift | None) -> list[Reindexing]:
    """A known fault overrules all else. A search of the old index overrules the anchors, unless they fail the gate."""
    if fault := results.faults().get(name):  # a new index would make the fault permanent
        reason = f"the vectors match when {fault.when}, so that is what to fix"
        return [Reindexing(encoder=name, against=fault.against, needed=False, reason=reason)]
    evidence = [
        _reindexing_by_search(result, result.gallery.indexed_by)
        for result in results.results
        if result.encoder == name and result.gallery and result.gallery.indexed_by and result.figures[0].loss
    ]
    if own_drift:
        was_searched = any(_is_reference(results, own_drift, one.against) for one in evidence)
        if own_drift.fails or not was_searched:
            evidence.append(_reindexing_by_anchors(own_drift))
    return evidence


def _is_reference(results: Results, own_drift: Drift, column: str) -> bool:
    """Whether this column of the run is the checkpoint that the drift was measured from."""
    if not results.run.has_baseline:
        return own_drift.against == column
    old = results.baseline.encoders.get(own_drift.against) if results.baseline else None
    return bool(old and column in results.encoders and same_weights(old, results.encoders[column]))


def _reindexing_by_anchors(own_drift: Drift) -> Reindexing:
    answer = Reindexing(encoder=own_drift.encoder, against=own_drift.against, needed=True, reason="")
    if own_drift.cosine is None:
        answer.reason = "the new vectors are of another size"
        return answer
    if not own_drift.fails and own_drift.cosine >= _OTHER_SPACE:
        answer.needed = False if own_drift.cosine >= SAME_INDEX else None
    cosine = f"{'only ' if answer.needed else ''}{own_drift.cosine:.3f}"
    answer.reason = f"the new vectors agree with the old ones to a cosine of {cosine} on a fixed test image"
    return answer


def _reindexing_by_search(result: ProbeResult, index: str) -> Reindexing:
    """From a search of the vectors of the column `index`. It is needed if a loss is significant and past tolerance."""
    answer = Reindexing(encoder=result.encoder, against=index, needed=False, reason="", searched=True)
    losses = [(figure, figure.loss) for figure in result.figures if figure.loss]
    past_tolerance = [(figure, loss) for figure, loss in losses if loss.value > SEARCH_TOLERANCE]
    if past_tolerance:
        figure, loss = max(past_tolerance, key=lambda pair: pair[1].interval[0])
        answer.needed = True if loss.interval[0] > 0 else None
        answer.reason = (
            f"its {figure.label} is {figure.value:.2f} in the index of {index}, and {loss.before:.2f} in its own"
        )
    else:
        figure, loss = max(losses, key=lambda pair: pair[1].value)
        answer.reason = (
            f"your photos lose {loss.value:.2f} of {figure.label} ({span(loss.interval)}) in the index of {index}"
        )
    return answer
