"""Assertions for the study's claims. A failure shows the expected and the measured figures."""

from __future__ import annotations

from latent_probes.experiments import Answer
from latent_probes.probe import Claim

#: Published figures have three decimals, and machines differ in the last.
TOLERANCE = 0.002


def assert_retrieves(answer: Answer, expected: str, *, score: float | None = None) -> None:
    """Assert what an analogy retrieves. On the study's own model, also assert the published similarity `score`."""
    __tracebackhide__ = True
    candidates = ", ".join(f"{name} {similarity:.3f}" for name, similarity in answer.similarities.items())
    if answer.retrieved != expected:
        raise AssertionError(f"retrieved {answer.retrieved!r}, expected {expected!r}. Similarities: {candidates}")
    if score is not None and answer.as_published and abs(answer.score - score) > TOLERANCE:
        raise AssertionError(
            f"retrieved {expected!r} as expected, but the target scores {answer.score:.3f}, not "
            f"{score:.3f} ± {TOLERANCE}. Similarities: {candidates}"
        )


def assert_published_answer(answer: Answer, claim: Claim) -> None:
    """Assert the published answer but not its score, which needs a readout or a seed that the study does not give."""
    __tracebackhide__ = True
    assert_retrieves(answer, claim.published["retrieved"])


def assert_published_answer_and_score(answer: Answer, claim: Claim) -> None:
    __tracebackhide__ = True
    assert_retrieves(answer, claim.published["retrieved"], score=claim.published["score"])


def assert_distances(measured: dict[str, float], **published: float) -> None:
    __tracebackhide__ = True
    if any(abs(measured[name] - value) > TOLERANCE for name, value in published.items()):
        comparisons = ", ".join(f"{name} {measured[name]:.3f} against {value:.3f}" for name, value in published.items())
        raise AssertionError(f"the distances are not within {TOLERANCE} of the study's: {comparisons}")
