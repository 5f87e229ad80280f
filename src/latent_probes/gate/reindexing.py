"""Must an index of the old vectors be built again? One answer for each encoder, from all the evidence."""

from __future__ import annotations

from latent_probes.gate.drift import SAME_INDEX, same_weights
from latent_probes.gate.policy import SEARCH_TOLERANCE
from latent_probes.results.model import Reindexing, Results
from latent_probes.results.phrases import span
from latent_probes.results.records import Drift, ProbeResult

#: Between this cosine and `SAME_INDEX`, the anchors cannot tell whether an index of the old vectors will do.
_OTHER_SPACE = 0.9


def _by_drift(drift: Drift) -> Reindexing:
    if drift.cosine is None:
        reason = "the new vectors are of another size"
        return Reindexing(encoder=drift.encoder, against=drift.against, needed=True, reason=reason)
    needed = True if drift.fails or drift.cosine < _OTHER_SPACE else False if drift.cosine >= SAME_INDEX else None
    cosine = f"{'only ' if needed else ''}{drift.cosine:.3f}"
    reason = f"the new vectors agree with the old ones to a cosine of {cosine} on a fixed test image"
    return Reindexing(encoder=drift.encoder, against=drift.against, needed=needed, reason=reason)


def _by_photos(result: ProbeResult, index: str) -> Reindexing:
    """`result` searched the index of that column. A loss counts as it does in the gate."""
    losses = [(figure, figure.loss) for figure in result.figures if figure.loss]
    answer = Reindexing(encoder=result.encoder, against=index, needed=False, reason="", searched=True)
    if past := [(figure, loss) for figure, loss in losses if loss.value > SEARCH_TOLERANCE]:
        figure, loss = max(past, key=lambda pair: pair[1].interval[0])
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
        found = [_by_photos(r, index) for r in visits if r.gallery and (index := r.gallery.indexed_by)]
        if drift and (drift.fails or not any(_is_one_index(results, drift, one.against) for one in found)):
            found.append(_by_drift(drift))
        if fault := results.faults().get(name):  # a new index would bake the fault in
            reason = f"the vectors match when {fault.when}, so that is what to fix"
            found = [Reindexing(encoder=name, against=fault.against, needed=False, reason=reason)]
        if found and not info.stand_in:
            answer = max(found, key=lambda one: [False, None, True].index(one.needed))
            answers += [] if info.control or info.block else [answer]
            if drift:
                drift.reindex = answer.needed is True
    return answers
