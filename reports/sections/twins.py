"""Each drawn probe beside its twin on photos: where the two disagree in this run, and for public encoders."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from latent_probes.errors import listed
from latent_probes.reports.recorded_file import shipped
from latent_probes.reports.section import Items, Output, Priority, Section, Styled, Table, TableCell
from latent_probes.reports.selection import valid_results, without_controls
from latent_probes.results.formatting import span
from latent_probes.results.results import Results
from latent_probes.results.schema import ProbeResult

_HEADINGS = ["Probe", "Encoder", "On drawings", "On photos", "Raw pixels on photos", "Finding"]
_NOTE = (
    "The two disagree where their verdicts differ and their intervals do not meet. Two photos differ far more than "
    "two shapes, so a change is harder to carry over and easier to ignore."
)


@dataclass(frozen=True)
class TwinPair:
    """One encoder's results on a drawn probe and on its twin."""

    #: None if the run left it out.
    drawing: ProbeResult | None
    twin: ProbeResult

    @property
    def finding(self) -> str:
        """The two disagree only where their verdicts differ and their intervals do not meet."""
        drawing, twin = self.drawing, self.twin
        if drawing is None:
            return ""
        if drawing.verdict == twin.verdict:
            return f"both {drawing.verdict}"
        if twin.interval[1] < drawing.interval[0]:
            return "worse on photos"
        return "better on photos" if twin.interval[0] > drawing.interval[1] else "too few trials to tell"

    @property
    def agrees(self) -> bool:
        return self.finding in ("both pass", "both fail")

    @property
    def disagrees(self) -> bool:
        return self.finding in ("worse on photos", "better on photos")


def section(results: Results) -> Section | None:
    pairs = _pairs(results)
    if not pairs:
        return None
    blocks = [
        Items(_text_lines(results, [pair.twin for pair in pairs]), shown_in=Output.TEXT),
        Table(_HEADINGS, [_row(results, pair) for pair in pairs], note=_NOTE, shown_in=Output.PAGE),
    ]
    priority = Priority.FINDINGS - 1 if any(pair.disagrees for pair in pairs) else Priority.FINDINGS + 2
    return Section("twins", "Drawings and photos", 60, blocks, opening={priority: _finding(results, pairs)})


def _pairs(results: Results) -> list[TwinPair]:
    valid = {(result.probe, result.encoder): result for result in valid_results(results)}
    by_drawing = sorted(valid.values(), key=lambda result: result.twin_of or "")
    return [TwinPair(valid.get((twin.twin_of, twin.encoder)), twin) for twin in by_drawing if twin.twin_of]


def _main_encoders(results: Results) -> list[str]:
    """No blocks; of a sweep, the recommended step or else the last; and controls only if there is nothing else."""
    steps = {sweep.recommended or sweep.steps[-1] for sweep in results.sweeps}
    names = [name for name, info in results.encoders.items() if not info.block and (not info.sweep or name in steps)]
    return without_controls(results, names) or names


def _finding(results: Results, pairs: list[TwinPair]) -> list[str]:
    names = _main_encoders(results)
    pairs = [pair for pair in pairs if pair.drawing and pair.twin.encoder in names]
    apart = [(pair.drawing, pair.twin) for pair in pairs if pair.drawing and pair.disagrees]
    probes = defaultdict(list)
    for drawing, twin in sorted(apart, key=lambda both: both[1].score - both[0].score):
        probes[twin.encoder].append(f"{drawing.probe} ({drawing.score:.2f} on drawings, {twin.score:.2f} on photos)")

    if disagreeing := [name for name in names if name in probes]:
        first, *others = disagreeing
        also = f", and also for {listed(map(results.label, others), 3)}" if others else ""
        return [
            f"Drawings and photos disagree for {results.label(first)} on {listed(probes[first], 2)}{also}.",
            "If your images are photographs, go by the photos.",
        ]
    if unsettled := dict.fromkeys(pair.twin.probe for pair in pairs if not pair.agrees):
        return [f"Drawings and photos are not shown to disagree, but it is inconclusive for {listed(unsettled, 3)}."]
    return ["Drawings and photos agree on each probe that was asked of both."] if pairs else []


def _text_lines(results: Results, twins: list[ProbeResult]) -> list[str]:
    """What the matrix leaves out of a twin's row: the score of raw pixels, and its further figures."""
    pixels = {twin.probe: twin.controls["pixels"] for twin in twins if "pixels" in twin.controls}
    lines = []
    if pixels:
        lines.append(f"Raw pixels score {', '.join(f'{score:.2f} on {probe}' for probe, score in pixels.items())}.")
    further = defaultdict(list)
    for twin in twins:
        for figure in twin.figures[1:]:
            if figure.interval:
                value = f"{figure.label} {figure.value:.2f} ({span(figure.interval)})"
                further[twin.probe].append(f"{value} for {results.label(twin.encoder)}")
    lines += [f"{probe}: {listed(values, 4)}." for probe, values in further.items()]
    return lines


def _score_cell(result: ProbeResult) -> Styled:
    return Styled(f"{result.verdict} {result.score:.2f}", f"({span(result.interval)})")


def _row(results: Results, pair: TwinPair) -> list[TableCell]:
    twin = pair.twin
    further = [Styled("", f"{figure.label} {figure.value:.2f}") for figure in twin.figures[1:]]
    return [
        twin.twin_of,
        results.label(twin.encoder),
        _score_cell(pair.drawing) if pair.drawing else "not run",
        [_score_cell(twin), *further],
        f"{twin.controls['pixels']:.2f}" if "pixels" in twin.controls else "",
        Styled(pair.finding, bold=pair.disagrees),
    ]


# Public encoders


def cautions(results: Results) -> dict[str, str]:
    """By probe, a warning for the matrix's row where public encoders that pass on drawings have failed on photos."""
    rows = {r.probe for r in results.results if r.built_in and (r.verdict == "pass" or not results.comparison)}
    return dict.fromkeys(sorted(rows & _failed_on_photos()), "An encoder that passes this may still fail on photos.")


def caution_note(results: Results) -> list[str]:
    """Where the cautions come from, for a run that has some and ran no twin."""
    if not cautions(results) or _pairs(results):
        return []
    return [
        "Where a row warns of photos, a public encoder has passed it on drawings and failed on public photos. "
        "--probe-photos PATH --probe-twins asks its question of your own."
    ]


@cache
def _failed_on_photos() -> set[str]:
    """The probes that a public encoder passes on drawings and fails on photos, as docs/measure_twins.py found."""
    rows = json.loads((files("latent_probes.reports") / "public_twins.json").read_text())
    fail_on_photos = {(row["probe"], row["encoder"]) for row in rows if row["verdict"] == "fail"}
    return {
        probe
        for name, encoder in shipped().encoders.items()
        for probe, answers in encoder.probes.items()
        if answers.verdict == "pass" and (probe, name) in fail_on_photos
    }
