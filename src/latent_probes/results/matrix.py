"""The bias matrix as rows and cells, which the terminal, the Markdown, the page and a notebook each lay out."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from latent_probes.results.curves import breaking_curves, cell_text
from latent_probes.results.formatting import deciding_figures, old_and_new, span
from latent_probes.results.schema import (
    OWN_TOPIC,
    PHOTOS_TOPIC,
    ClaimResult,
    Comparison,
    MissingResult,
    PartialResults,
    ProbeResult,
    SearchResult,
)

#: How a cell is coloured: a pass or a gain, unchanged, a confirmed claim, a failure, undecided, an error, or nothing.
Tone: TypeAlias = Literal["good", "steady", "held", "bad", "open", "broken", "none"]

STUDY_CLAIMS, EXTENSIONS = "The study's claims", "Extensions"
#: The second claim about its experiment's encoder, which therefore needs a row of its own.
TRAP_CLAIM = "substitution.trap"

_STATUS_TONES: dict[str, Tone] = {
    "pass": "good",
    "fail": "bad",
    "inconclusive": "open",
    "confirmed": "held",  # not "good", since a claim may be that the model misses
    "refuted": "bad",
    "unstable": "open",
    "error": "broken",
}
_CHANGE_TONES: dict[str, Tone] = {"unchanged": "steady", "small gain": "good", "improved": "good", "": "none"}
_MISSING_STATUSES = {"not-run": "not run", "not-applicable": "n/a", "error": "error"}


@dataclass
class Cell:
    """One probe or claim on one encoder."""

    #: A verdict, a claim's status, "searched", "not run", "n/a" or "error".
    status: str
    row: str
    encoder: str
    score: str = ""
    #: The score's interval, or what stands in its place.
    detail: str = ""
    #: For a curve, where it breaks. That stands in the interval's place, and is shown in a gate too.
    breaking_point: str = ""
    result: ProbeResult | None = None
    missing: MissingResult | None = None
    claim: ClaimResult | None = None
    counterexample_search: SearchResult | None = None
    comparison: Comparison | None = None
    #: In a gate or a sweep, what the cell says if it was not compared, such as "reference".
    ungated_label: str = ""

    @property
    def anchor(self) -> str:
        """The id of its evidence on the page."""
        key = ascii((self.row, self.encoder, self.claim.claim if self.claim else None))
        return "c" + hashlib.sha256(key.encode()).hexdigest()[:12]

    @property
    def flag(self) -> str:
        """The gate's outcome, in capitals if it fails the run. Empty if the gate has nothing to say."""
        if (self.result and self.result.falls_short) or (self.missing and self.missing.required):
            return "REQUIRED"
        if self.claim and self.claim.surprise:
            return "SURPRISE"
        if self.comparison is None:
            return ""
        return self.comparison.change.upper() if self.comparison.fails else self.comparison.word

    @property
    def fails_run(self) -> bool:
        return self.flag.isupper()

    @property
    def heading(self) -> str:
        """The first line: in a gate or a sweep the change, and elsewhere the verdict and the score."""
        if self._leads_with_change:
            return self.flag or self.ungated_label
        return self._status_and_score

    @property
    def small_print(self) -> list[str]:
        """The lines under the heading."""
        lines = []
        comparison = self.comparison
        if comparison and comparison.change == "shifted" and comparison.share:
            old, new = comparison.share.old, comparison.share.new
            attribute = self.result.attribute if self.result else ""
            lines.append(f"weight of {attribute or 'the attribute'} {old:.2f} to {new:.2f}")
        if self._leads_with_change:
            lines += [self._status_and_score, self.breaking_point, _first_loss(comparison) if comparison else ""]
        else:
            gist = self.claim.gist if self.claim and self.claim.status != "not-run" else ""
            lines += [gist, self.breaking_point or self.detail, self.flag]
        return [line for line in lines if line]

    @property
    def tone(self) -> Tone:
        if not self._leads_with_change:
            return _STATUS_TONES.get(self.status, "none")
        return "bad" if self.fails_run else _CHANGE_TONES.get(self.flag, "open")

    @property
    def _status_and_score(self) -> str:
        return f"{self.status} {self.score}".strip()

    @property
    def _leads_with_change(self) -> bool:
        return self.status != "error" and bool(self.comparison or (self.ungated_label and self.result))


def _first_loss(comparison: Comparison) -> str:
    """The first figure, class or subgroup that fell enough to mention, with its old and new value."""
    if comparison.breaking_points:
        return f"was {comparison.breaking_points[0]}"
    for change in [*deciding_figures(comparison), *comparison.figures]:
        possible_loss = change.ruling == "possible loss" and change.kind == "figure"
        if possible_loss or change.ruling in ("regressed", "undecided", "small loss"):
            if change is comparison.figures[0]:  # the line above has the new score
                return f"was {change.old:.2f}"
            return f"{change.part or change.label} {old_and_new(change.old, change.new)}"
    return ""


@dataclass
class RowGroup:
    """Rows of the matrix under one heading."""

    title: str
    #: By row, and then by encoder.
    rows: dict[str, dict[str, Cell]] = field(default_factory=dict)

    def add(self, cell: Cell) -> None:
        self.rows.setdefault(cell.row, {})[cell.encoder] = cell

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows.values() for cell in row.values()]

    def question(self, row: str) -> str:
        return next((record.question for record in self._records(row) if record.question), "")

    def topic(self, row: str) -> str:
        return next((record.topic for record in self._records(row) if record.topic), OWN_TOPIC)

    def _records(self, row: str) -> list[ProbeResult | MissingResult]:
        records = [cell.result or cell.missing for cell in self.rows[row].values()]
        return [record for record in records if record]


def probe_group(results: PartialResults) -> RowGroup:
    """Every probe's row, in the order in which they are shown."""
    group = RowGroup("Probes")
    for cell in _probe_cells(results):
        group.add(cell)

    def position(row: str) -> tuple[object, ...]:
        """By topic. Within one, the plain search comes first, and the rest by id, each twin after its drawing."""
        topic, result = group.topic(row), results.get(row)
        plain_search = bool(result and result.gallery and result.gallery.plain)
        drawing = result.twin_of if result and result.twin_of else row
        by_topic = (topic != PHOTOS_TOPIC, topic != OWN_TOPIC, topic.casefold(), topic)
        return *by_topic, not plain_search, drawing, drawing != row, row

    return RowGroup(group.title, {row: group.rows[row] for row in sorted(group.rows, key=position)})


def topic_groups(results: PartialResults) -> list[RowGroup]:
    """The probes' rows, in a group for each topic."""
    probes = probe_group(results)
    groups: dict[str, RowGroup] = {}
    for row, cells in probes.rows.items():
        topic = probes.topic(row)
        groups.setdefault(topic, RowGroup(topic)).rows[row] = cells
    return list(groups.values())


def claim_groups(results: PartialResults) -> list[RowGroup]:
    """The study's claims, with a row for each experiment, and the extensions, with a row for each claim."""
    study, extensions = RowGroup(STUDY_CLAIMS), RowGroup(EXTENSIONS)
    for claim in sorted(results.claims, key=_claim_position):
        study.add(_claim_cell(claim, claim.claim if claim.claim == TRAP_CLAIM else claim.claim.partition(".")[0]))
    for claim in sorted(results.extensions, key=_claim_position):
        extensions.add(_claim_cell(claim, claim.claim))
    return [group for group in (study, extensions) if group.rows]


def _probe_cells(results: PartialResults) -> list[Cell]:
    cells: dict[tuple[str, str], Cell] = {}

    def existing_or(new: Cell) -> Cell:
        return cells.setdefault((new.row, new.encoder), new)

    for result in results.results:
        score = f"{result.score:.2f}"
        existing_or(Cell(result.verdict, result.probe, result.encoder, score, span(result.interval), result=result))
    for key, curve in breaking_curves(results).items():
        if key in cells:
            cells[key].breaking_point = cell_text(curve)
    for gap in sorted(results.gaps, key=lambda gap: gap.search):  # the probe's own reason before its search's
        cell = existing_or(Cell(_MISSING_STATUSES[gap.status], gap.probe, gap.encoder, missing=gap))
        if gap.status == "error" and cell.result:  # a score beside an error must not show as a pass
            cell.status, cell.missing = "error", gap
    for search in results.searches:
        outcome = "found one" if search.counterexample else "found none"
        existing_or(Cell("searched", search.probe, search.encoder, detail=outcome)).counterexample_search = search
    for comparison in results.comparison:
        cell = existing_or(Cell("not run", comparison.probe, comparison.encoder))
        cell.comparison = comparison
        if comparison.change == "incomparable":
            cell.status = "error"
    if results.comparison:
        references = {c.against for c in results.comparison} - {c.encoder for c in results.comparison}
        for cell in cells.values():
            if cell.encoder not in references:
                cell.ungated_label = "not gated"
            else:
                cell.ungated_label = "first step" if results.encoders[cell.encoder].sweep else "reference"
    return list(cells.values())


def _claim_position(claim: ClaimResult) -> tuple[bool, str]:
    return claim.claim == TRAP_CLAIM, claim.claim


def _claim_cell(claim: ClaimResult, row: str) -> Cell:
    measured = claim.measured or {}
    score = measured.get("score")
    detail = f"{score:.3f}" if isinstance(score, float | int) else ""
    if not claim.gist and "retrieved" in measured:
        detail = f"{measured['retrieved']} {detail}"
    if claim.seeds and claim.status == "unstable":
        detail = f"{claim.seeds.held}/{claim.seeds.count} seeds"
    status = "error" if claim.error else claim.status.replace("-", " ")
    return Cell(status, row, claim.encoder, detail=detail, claim=claim)
