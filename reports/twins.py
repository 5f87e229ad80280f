"""Drawings beside photographs: where the two disagree in this run, and where they do for public encoders."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from latent_probes.errors import listed
from latent_probes.reports.recorded_file import shipped
from latent_probes.results.model import Results
from latent_probes.results.phrases import span
from latent_probes.results.records import ProbeResult

CAUTION = (
    "What a row says of public encoders was measured on public photos. "
    "--probe-photos PATH --probe-twins asks its question of your own."
)


@dataclass(frozen=True)
class SideBySide:
    """One encoder's answers to one question. The drawing's is None if the run left it out."""

    drawing: ProbeResult | None
    twin: ProbeResult

    @property
    def finding(self) -> str:
        """Two cells disagree only where both their verdicts and their intervals are apart."""
        if self.drawing is None:
            return ""
        drawn, twin = self.drawing, self.twin
        if drawn.verdict == twin.verdict:
            return "both inconclusive" if drawn.verdict == "inconclusive" else f"both {drawn.verdict}"
        if twin.interval[1] < drawn.interval[0]:
            return "worse on photos"
        return "better on photos" if twin.interval[0] > drawn.interval[1] else "too few trials to tell"

    @property
    def disagrees(self) -> bool:
        return self.finding.endswith("on photos")


def side_by_side(results: Results) -> list[SideBySide]:
    """Without the cells that an error spoils."""
    spoilt = {(gap.probe, gap.encoder) for gap in results.gaps if gap.status == "error"}
    spoilt |= {(c.probe, c.encoder) for c in results.comparison if c.change == "incomparable"}
    sound = {(r.probe, r.encoder): r for r in results.results if (r.probe, r.encoder) not in spoilt}
    twins = sorted(sound.values(), key=lambda result: result.twin_of or "")
    return [SideBySide(sound.get((twin.twin_of, twin.encoder)), twin) for twin in twins if twin.twin_of]


def _disagreement(drawing: ProbeResult, twin: ProbeResult) -> str:
    return f"{drawing.probe} ({drawing.score:.2f} on drawings, {twin.score:.2f} on photos)"


def opening(results: Results) -> list[str]:
    """Of a sweep, the step to ship or else the last is spoken of, and a control only if there is no other encoder."""
    steps = {sweep.recommended or sweep.steps[-1] for sweep in results.sweeps}
    whole = [name for name, info in results.encoders.items() if not info.block and (not info.sweep or name in steps)]
    names = [name for name in whole if not results.encoders[name].control] or whole
    rows = [row for row in side_by_side(results) if row.drawing and row.twin.encoder in names]
    apart: dict[str, list[str]] = {}
    for row in sorted(rows, key=lambda row: row.twin.score - (row.drawing or row.twin).score):
        if row.drawing and row.disagrees:
            apart.setdefault(row.twin.encoder, []).append(_disagreement(row.drawing, row.twin))
    said = [
        f"Drawings and photos disagree for {results.label(name)} on {listed(apart[name], 4)}."
        for name in names
        if name in apart
    ]
    if len(said) > 3:
        said[3:] = [f"They also disagree for {listed([results.label(n) for n in names if n in apart][3:], 3)}."]
    if said:
        return [*said, "If your images are photographs, go by the photos."]
    if doubtful := dict.fromkeys(row.twin.probe for row in rows if not row.finding.endswith(("pass", "fail"))):
        return [f"Drawings and photos are not shown to disagree, but it is inconclusive for {listed(doubtful, 3)}."]
    return ["Drawings and photos agree on each probe that was asked of both."] if rows else []


def lines(results: Results) -> list[str]:
    """What the matrix leaves out of a twin's row: its control, and its further figures."""
    twins = [row.twin for row in side_by_side(results)]
    pixels = {
        twin.probe: f"{twin.controls['pixels']:.2f} on {twin.probe}" for twin in twins if "pixels" in twin.controls
    }
    said = [f"Raw pixels score {', '.join(pixels.values())}."] if pixels else []
    return said + [
        f"{twin.probe} of {results.label(twin.encoder)}: {figure.label} {figure.value:.2f} ({span(figure.interval)})."
        for twin in twins
        for figure in twin.figures[1:]
        if figure.interval
    ]


@cache
def _public_counts() -> dict[str, tuple[int, int]]:
    """For each probe, the encoders that pass it on drawings and fail on some photos, and all that pass it.

    docs/measure_twins.py writes the file. Only encoders that were also asked on photos count.
    """
    rows = json.loads((files("latent_probes.reports") / "public_twins.json").read_text())
    passing = {(r["probe"], r["encoder"]) for r in rows} & {
        (probe, name)
        for name, encoder in shipped().encoders.items()
        for probe, answers in encoder.probes.items()
        if answers.verdict == "pass"
    }
    failing = {(r["probe"], r["encoder"]) for r in rows if r["verdict"] == "fail"}
    both, every = (Counter(probe for probe, _ in cells) for cells in (passing & failing, passing))
    return {probe: (count, every[probe]) for probe, count in both.items()}


def caution_lines(results: Results) -> list[str]:
    return [CAUTION] if cautions(results) and not side_by_side(results) else []


def cautions(results: Results) -> dict[str, str]:
    """What the row of a built-in drawn probe says, where a pass did not hold for public encoders."""
    drawn = {result.probe for result in results.results if result.built_in}
    return {
        probe: f"Public encoders that pass this on drawings may fail on photos: {failing} of {passing} did."
        for probe, (failing, passing) in _public_counts().items()
        if probe in drawn
    }
