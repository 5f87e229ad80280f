"""Must an index of the old vectors be built again? One answer for each encoder, from all the evidence."""

from __future__ import annotations

from latent_probes.gate.drift import SAME_INDEX, anchor_cosine, same_weights
from latent_probes.gate.policy import TOLERANCE
from latent_probes.results.model import Reindexing, Results
from latent_probes.results.records import Drift, ProbeResult


def _by_anchors(name: str, against: str, cosine: float | None, needed: bool) -> Reindexing:
    agree = (
        "are of another size"
        if cosine is None
        else f"agree with the old ones to a cosine of {'only ' * needed}{cosine:.3f} on a fixed test image"
    )
    return Reindexing(encoder=name, against=against, needed=needed, reason=f"the new vectors {agree}")


def _by_drift(drift: Drift) -> Reindexing:
    needed = drift.cosine is None or drift.cosine < SAME_INDEX or drift.fails
    return _by_anchors(drift.encoder, drift.against, drift.cosine, needed)


def _by_photos(results: Results, visit: ProbeResult, index: str) -> Reindexing:
    """Photos that neither show a loss nor exclude one leave the answer to the anchors."""
    losses = [(figure, figure.loss) for figure in visit.figures if figure.loss]
    for figure, loss in losses:
        if loss.interval[0] > 0:
            reason = (
                f"its {figure.label} is {figure.value:.2f} in the index of {index}, and {loss.before:.2f} in its own"
            )
            return Reindexing(encoder=visit.encoder, against=index, needed=True, reason=reason)
    if all(loss.interval[1] <= TOLERANCE for _, loss in losses):
        reason = f"your photos show that it loses at most {TOLERANCE} in the index of {index}"
        return Reindexing(encoder=visit.encoder, against=index, needed=False, reason=reason)
    cosine = (
        anchor_cosine(results.encoders[index], results.encoders[visit.encoder]) if index in results.encoders else None
    )
    return _by_anchors(visit.encoder, index, cosine, cosine is None or cosine < SAME_INDEX)


def _is_one_index(results: Results, drift: Drift, index: str) -> bool:
    """Whether the anchors and the photos were set against the same checkpoint."""
    if not results.run.has_baseline:
        return drift.against == index
    old = results.baseline.encoders.get(drift.against) if results.baseline else None
    return bool(old and index in results.encoders and same_weights(old, results.encoders[index]))


def reindexing(results: Results) -> list[Reindexing]:
    """Each drift's `reindex` is set to agree."""
    answers = []
    for name, info in results.encoders.items():
        drift = next((drift for drift in results.drift if drift.encoder == name), None)
        visits = [r for r in results.results if r.encoder == name and r.gallery and r.figures[0].loss]
        found = [_by_photos(results, r, index) for r in visits if r.gallery and (index := r.gallery.indexed_by)]
        if drift and (drift.fails or not any(_is_one_index(results, drift, one.against) for one in found)):
            found.append(_by_drift(drift))
        if fault := results.faults().get(name):  # a new index would bake the fault in
            reason = f"the vectors match when {fault.when}, so that is what to fix"
            found = [Reindexing(encoder=name, against=fault.against, needed=False, reason=reason)]
        if found and not info.stand_in:
            answer = max(found, key=lambda one: one.needed)
            answers += [] if info.control or info.block else [answer]
            if drift:
                drift.reindex = answer.needed
    return answers
