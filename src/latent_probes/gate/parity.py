"""One row for each gated encoder: how far its vectors agree with the old ones, and the fault that explains the rest."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from latent_probes.numerics.agreement import cosines
from latent_probes.results.anchors import anchors_digest, shared_anchors
from latent_probes.results.records import Agreement, EncoderInfo, Findings, Parity

#: The places of the two anchors that differ only in the order of their channels.
_TWINS = [4, 5]


def _over_images(parts: Sequence[Agreement]) -> dict[str, object]:
    """Where there is a gallery, it stands for the user's photos, and its neighbours are those that are counted."""
    galleries = [part for part in parts if part.kind == "gallery"]
    counted = [part for part in parts if part.kind != "photos" or not galleries]
    searched = [part for part in galleries or counted if part.queries]
    figures: dict[str, object] = {"over": "images", "images": sum(part.images for part in counted)}
    if means := [part.mean_cosine for part in counted if part.mean_cosine is not None]:
        figures["mean_cosine"] = round(float(np.average(means, weights=[part.images for part in counted])), 6)
        figures["lowest_cosine"] = min(part.lowest_cosine or 0 for part in counted)
    if searched:
        most = max(part.neighbours for part in searched)
        kept, queries = zip(*((p.neighbours_kept, p.queries) for p in searched if p.neighbours == most), strict=True)
        figures |= {"neighbours": most, "neighbours_kept": round(float(np.average(kept, weights=queries)), 6)}
    return figures


def _over_anchors(old: EncoderInfo, new: EncoderInfo) -> dict[str, object]:
    before, after = shared_anchors(old, new)
    figures: dict[str, object] = {"over": "anchors", "images": len(before)}
    if (found := cosines(before, after)) is not None and found.size:
        figures |= {"mean_cosine": round(float(found.mean()), 4), "lowest_cosine": round(float(found.min()), 4)}
    return figures


def _swapped_channels(old: EncoderInfo, new: EncoderInfo) -> dict[str, object]:
    """The one fault that stored vectors show by themselves, even in results that are compared later."""
    before, after = shared_anchors(old, new)
    if before.shape != after.shape or len(before) <= max(_TWINS):
        return {}
    straight, crossed = (1 - (before[_TWINS] * after[order]).sum(axis=1) for order in (_TWINS, _TWINS[::-1]))
    if straight.min() < 1e-3 or crossed.sum() > 0.1 * straight.sum() or new.block:
        return {}
    return {"cause": "channel-order", "when": "red and blue are swapped", "cosine_then": round(1 - crossed.mean(), 4)}


def parity(found: Findings, name: str, against: str, old: EncoderInfo, in_run: bool) -> Parity:
    """`found` has what the run measured, which counts only if it was set against this very encoder."""
    new, anchors = found.encoders[name], anchors_digest(old)
    diagnosed = [row for row in found.parity if row.encoder == name and row.cause]
    diagnosed = [row for row in diagnosed if (row.against == against if in_run else row.against_anchors == anchors)]
    parts = [part for part in found.agreements if in_run and (part.encoder, part.against) == (name, against)]
    fault = (
        diagnosed[0].model_dump(include={"cause", "when", "cosine_then"}) if diagnosed else _swapped_channels(old, new)
    )
    figures = _over_images(sorted(parts, key=lambda part: part.image_set)) if parts else _over_anchors(old, new)
    return Parity.model_validate(
        {"encoder": name, "against": against, "against_anchors": anchors, "in_baseline": not in_run} | fault | figures
    )
