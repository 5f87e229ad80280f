"""Each probe over the blocks of a model."""

from __future__ import annotations

from dataclasses import dataclass

from latent_probes.results.model import Results
from latent_probes.results.records import ProbeResult


@dataclass(frozen=True)
class Course:
    """One probe through one model."""

    model: str
    probe: str
    by_block: dict[int, ProbeResult]
    usual: ProbeResult | None

    @property
    def best(self) -> int:
        return max(self.by_block, key=lambda block: (self.by_block[block].score, self.by_block[block].margin))


def courses(results: Results) -> list[Course]:
    found: dict[tuple[str, str], dict[int, ProbeResult]] = {}
    for result in results.results:
        if block := results.encoders[result.encoder].block:
            found.setdefault((block.of, result.probe), {})[block.number] = result
    return [
        Course(model, probe, dict(sorted(blocks.items())), results.get(probe, model))
        for (model, probe), blocks in sorted(found.items())
    ]


def opening(results: Results) -> list[str]:
    every = courses(results)
    gains = [
        f"block {course.best} of {course.model} passes {results.spoken(course.probe)}"
        for course in every
        if course.usual and course.usual.verdict != "pass" and course.by_block[course.best].verdict == "pass"
    ]
    if gains:
        return [f"Where the usual readout does not, {'; '.join(gains[:3])}{', and more' if len(gains) > 3 else ''}."]
    return ["No block passes a probe that the usual readout does not."] if every else []
