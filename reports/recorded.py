"""A run's encoder among public ones that were recorded on the same drawings. It is context, and decides nothing."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import fmean
from typing import Literal, TypeAlias

import numpy as np

from latent_probes.errors import listed
from latent_probes.numerics.paired import Paired
from latent_probes.reports import recorded_file
from latent_probes.results.model import Results
from latent_probes.results.records import ProbeResult

#: Where the run's encoder stands against a recorded one.
Place: TypeAlias = Literal["well above", "above", "like", "below", "well below", "inconclusive"]

#: The ranking's rule, for one figure: the error that an encoder's comparisons share, and its smallest sample and lead.
ALPHA, FEWEST_TRIALS, SMALLEST_LEAD = 0.025, 8, 0.01
#: Scores this close are alike, unless they are shown to differ. A shown difference this large is a wide one.
ALIKE, WIDE = 0.1, 0.25

METHOD = (
    "These public encoders were not run: their answers were recorded on the same drawings, and count toward no "
    "verdict. Scores are on the trials that both have. Above and below are shown by a paired test, and like means "
    f"within {ALIKE} and not shown to differ."
)


@dataclass(frozen=True)
class Beside:
    """One recorded encoder: its score on the shared trials, and its verdict on all that were recorded."""

    name: str
    score: float
    verdict: str
    place: Place


@dataclass(frozen=True)
class Row:
    """One cell of the matrix among the recorded encoders. `score` is the cell's own, on the shared trials."""

    result: ProbeResult
    trials: int
    score: float
    others: dict[str, Beside]

    def placed(self, word: str) -> list[Beside]:
        """Those that it is "like", "above" or "below", the nearest first."""
        found = [other for other in self.others.values() if other.place.endswith(word)]
        return sorted(found, key=lambda other: abs(other.score - self.score))

    @property
    def phrase(self) -> str:
        """Such as "like DINOv2 and well below SigLIP": the likest, and the furthest on each side. It may be empty."""
        named = self.placed("like")[:1] + self.placed("above")[-1:] + self.placed("below")[-1:]
        parts = [f"{other.place} {other.name}" for other in named]
        return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


@dataclass(frozen=True)
class Table:
    encoder: str
    #: The recorded encoders that have a score in some row. The encoder's own record is not among them.
    columns: list[str]
    rows: list[Row]


def _recorded_cells(results: Results) -> list[ProbeResult]:
    """The sound cells of recorded probes. Steps and blocks are left out, and so are controls beside a real encoder."""
    whole = {name: info for name, info in results.encoders.items() if info.sweep is None and info.block is None}
    names = [name for name, info in whole.items() if not info.control] or list(whole)
    spoilt = {(gap.probe, gap.encoder) for gap in results.gaps if gap.status == "error"}
    sound = [r for r in results.results if r.encoder in names and (r.probe, r.encoder) not in spoilt]
    return [result for result in sound if result.built_in and result.probe in recorded_file.shipped().digests]


def _run_obstacle(results: Results) -> str | None:
    record = recorded_file.shipped()
    if results.run.sampler != record.sampler:
        return "The recorded encoders are not shown: they were recorded by a release that asks or scores differently."
    if results.run.seed != record.seed:
        return f"The recorded encoders saw other drawings. To be placed among them, use --probe-seed {record.seed}."
    return None


def _has_changed(result: ProbeResult) -> bool:
    record = recorded_file.shipped()
    return any(t.digest not in record.digests[result.probe] for t in result.trials if t.index < record.trials)


def _place(paired: Paired, alpha: float) -> Place:
    theirs, ours = paired.means
    gap = round(abs(ours - theirs), 4)
    if gap <= max(paired.reach(alpha), paired.least_reach(alpha), SMALLEST_LEAD):
        return "like" if gap <= ALIKE else "inconclusive"
    if ours > theirs:
        return "well above" if gap >= WIDE else "above"
    return "well below" if gap >= WIDE else "below"


def _row(result: ProbeResult, names: list[str], alpha: float) -> Row:
    record = recorded_file.shipped()
    positions = {digest: position for position, digest in enumerate(record.digests[result.probe])}
    shared = [trial for trial in result.trials if trial.digest in positions]
    ours, ones, others = np.array([trial.rate for trial in shared]), np.ones(len(shared)), {}
    for name in names:
        answers = record.encoders[name].probes[result.probe]
        theirs = np.array([answers.rates[positions[trial.digest]] for trial in shared])
        others[name] = Beside(name, fmean(theirs), answers.verdict, _place(Paired(theirs, ours, ones, ones), alpha))
    return Row(result, len(shared), fmean(ours), others)


def _table(results: Results, encoder: str, cells: list[ProbeResult]) -> Table:
    info = results.encoders[encoder]
    others = {
        name: other
        for name, other in recorded_file.shipped().encoders.items()
        if (other.fingerprint, other.readout) != (info.fingerprint, info.readout)
    }
    names = {cell.probe: [name for name, other in others.items() if cell.probe in other.probes] for cell in cells}
    alpha = ALPHA / max(sum(map(len, names.values())), 1)
    rows = [_row(cell, names[cell.probe], alpha) for cell in cells if names[cell.probe]]
    return Table(encoder, [name for name in others if any(name in row.others for row in rows)], rows)


def tables(results: Results) -> list[Table]:
    """One for each encoder that can be placed. `notes` says why others cannot."""
    cells = [] if _run_obstacle(results) else _recorded_cells(results)
    cells = [cell for cell in cells if len(cell.trials) >= FEWEST_TRIALS and not _has_changed(cell)]
    cells.sort(key=lambda cell: cell.probe)
    every = [_table(results, name, [cell for cell in cells if cell.encoder == name]) for name in results.encoders]
    return [table for table in every if table.rows]


def _mismatches(results: Results) -> list[str]:
    cells = _recorded_cells(results)
    if cells and (obstacle := _run_obstacle(results)):
        return [obstacle]
    if changed := sorted({cell.probe for cell in cells if _has_changed(cell)}):
        return [
            f"The recorded encoders are not shown for {listed(changed, 3)}: this run's drawings differ from theirs. "
            "The probe, or the way Pillow draws it, has changed."
        ]
    return []


def notes(results: Results) -> list[str]:
    """Why a cell of a recorded probe is not placed."""
    few = any(len(cell.trials) < FEWEST_TRIALS for cell in _recorded_cells(results))
    return _mismatches(results) + [f"It takes {FEWEST_TRIALS} trials to be placed among the recorded encoders."] * few


def sources(shown: list[Table]) -> list[str]:
    """What each column is: its model and revision, and the libraries that ran it."""
    return [
        f"{name}: {other.spec} at {other.revision[:7]}, with "
        + ", ".join(f"{library} {version}" for library, version in other.versions.items())
        for name, other in recorded_file.shipped().encoders.items()
        if any(name in table.columns for table in shown)
    ]


def _most_telling(rows: list[Row]) -> list[Row]:
    """Where it trails furthest and where it leads furthest; failing both, its weakest probe that has a likeness."""

    def furthest(word: str, among: list[Row]) -> list[Row]:
        apart = [row for row in among if row.placed(word)]
        return sorted(apart, key=lambda row: -abs(row.placed(word)[-1].score - row.score))[:1]

    trailing = furthest("below", rows)
    leading = furthest("above", [row for row in rows if row not in trailing])
    return trailing + leading or sorted((row for row in rows if row.phrase), key=lambda row: row.score)[:1]


def _usual_failures(rows: list[Row]) -> list[str]:
    failed = [row for row in rows if row.result.verdict == "fail"]
    usual = [row for row in failed if all(other.verdict != "pass" for other in row.others.values())]
    if not usual:
        return []
    if len(usual) == len(failed):
        return ["No recorded encoder passes what it fails on drawings."]
    return [f"No recorded encoder passes {len(usual)} of the {len(failed)} probes that it fails on drawings."]


def opening(results: Results) -> list[str]:
    """Up to three sentences, for a run of one encoder with nothing else to compare it with."""
    if results.comparison or results.sweeps or len({cell.encoder for cell in _recorded_cells(results)}) != 1:
        return []
    if not (found := tables(results)):
        return _mismatches(results)
    (table,) = found
    starts = [f"Among recorded public encoders, {results.label(table.encoder)}", "It"]
    return [
        f"{start} is {row.phrase} when asked on drawings to {row.result.ability}."
        for start, row in zip(starts, _most_telling(table.rows), strict=False)
    ] + (_mismatches(results) or _usual_failures(table.rows))
