"""The matrix as rows and cells, which the terminal, Markdown and HTML each lay out in their own way."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

from latent_probes.results.phrases import old_and_new
from latent_probes.results.records import ClaimResult, Comparison, Findings, Gap, ProbeResult, SearchResult
from latent_probes.results.topics import place_of, topic_of

_TONES = {
    "pass": "good",
    "fail": "bad",
    "inconclusive": "open",
    "confirmed": "held",
    "refuted": "bad",
    "unstable": "open",
}
_CHANGE_TONES = {"unchanged": "steady", "small gain": "good", "improved": "good"}
_GAPS = {"not-run": "not run", "not-applicable": "n/a", "error": "error"}


@dataclass
class Cell:
    #: A verdict, a claim's status, "not run", "n/a" or "error".
    word: str
    row: str
    encoder: str
    value: str = ""
    detail: str = ""
    result: ProbeResult | None = None
    gap: Gap | None = None
    claim: ClaimResult | None = None
    search: SearchResult | None = None
    comparison: Comparison | None = None
    #: In a gate or a sweep, what a cell that was not compared is called.
    ungated: str = ""

    @property
    def anchor(self) -> str:
        key = ascii((self.row, self.encoder, self.claim.claim if self.claim else None))
        return "c" + hashlib.sha256(key.encode()).hexdigest()[:12]

    @property
    def flag(self) -> str:
        """What the gate made of it. Capitals mark what fails the run."""
        if (self.result and self.result.falls_short) or (self.gap and self.gap.required):
            return "REQUIRED"
        if self.claim and self.claim.surprise:
            return "SURPRISE"
        if self.comparison is None:
            return ""
        if self.comparison.fails:
            return self.comparison.change.upper()
        return self.comparison.word

    @property
    def _change_leads(self) -> bool:
        return self.word != "error" and bool(self.comparison or (self.ungated and self.result))

    @property
    def heading(self) -> str:
        """In a gate or a sweep the change, and elsewhere the verdict."""
        if self._change_leads:
            return self.flag or self.ungated
        return f"{self.word} {self.value}".strip()

    @property
    def small_print(self) -> list[str]:
        lines = [self.claim.gist if self.claim and self.claim.status != "not-run" else "", self.detail, self.flag]
        if self._change_leads:
            lines = [f"{self.word} {self.value}".strip()]
        if self.comparison and self._change_leads:
            telling = [
                change
                for change in self.comparison.figures
                if change.ruling in ("regressed", "undecided", "small loss")
                or (change.ruling == "possible loss" and change.kind == "figure")
            ]
            lines += [f"{change.part or change.label} {old_and_new(change.old, change.new)}" for change in telling[:1]]
        if self.comparison and self.comparison.change == "shifted" and (share := self.comparison.share):
            lines.insert(0, f"share {'up' if share.new > share.old else 'down'} {share.old:.2f} to {share.new:.2f}")
        return [line for line in lines if line]

    @property
    def tone(self) -> str:
        """A claim is never "good": that it is confirmed may mean that the model missed."""
        if self.word == "error":
            return "broken"
        if self._change_leads:
            return "bad" if self.flag.isupper() else _CHANGE_TONES.get(self.flag, "open" if self.flag else "none")
        return _TONES.get(self.word, "none")


@dataclass
class Section:
    title: str
    rows: dict[str, dict[str, Cell]] = field(default_factory=dict)

    def add(self, cell: Cell) -> Cell:
        self.rows.setdefault(cell.row, {})[cell.encoder] = cell
        return cell

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows.values() for cell in row.values()]

    def result(self, row: str) -> ProbeResult | None:
        return next((cell.result for cell in self.rows[row].values() if cell.result), None)

    def question(self, row: str) -> str:
        asked = [cell.result or cell.gap for cell in self.rows[row].values()]
        return next((one.question for one in asked if one and one.question), "")

    def by_topic(self) -> list[Section]:
        """The probes, as a section for each topic. Claims have none."""
        if any(cell.claim for cell in self.cells):
            return [self]
        topics: dict[str, Section] = {}
        for row, cells in self.rows.items():
            topic = topic_of(row, self.result(row))
            topics.setdefault(topic, Section(topic)).rows[row] = cells
        return list(topics.values())


def _probes(results: Findings) -> Section:
    cells: dict[tuple[str, str], Cell] = {}
    for r in results.results:
        interval = "-".join(f"{end:.3f}" if round(end, 2) == r.bar else f"{end:.2f}" for end in r.interval)
        cells[r.probe, r.encoder] = Cell(r.verdict, r.probe, r.encoder, f"{r.score:.2f}", interval, result=r)
    for gap in sorted(results.gaps, key=lambda gap: gap.search):
        cell = cells.setdefault((gap.probe, gap.encoder), Cell(_GAPS[gap.status], gap.probe, gap.encoder, gap=gap))
        if gap.status == "error" and cell.result:  # a score beside an error must not show as a pass
            cell.word, cell.gap = "error", gap
    for search in results.searches:
        alone = Cell(
            "searched", search.probe, search.encoder, detail="found one" if search.counterexample else "found none"
        )
        cells.setdefault((search.probe, search.encoder), alone).search = search
    for comparison in results.comparison:
        absent = Cell("not run", comparison.probe, comparison.encoder)
        cell = cells.setdefault((comparison.probe, comparison.encoder), absent)
        cell.comparison = comparison
        if comparison.change == "incomparable":
            cell.word = "error"
    rows = sorted({probe for probe, _ in cells}, key=lambda row: place_of(row, results.get(row)))
    section = Section("Probes", {row: {} for row in rows})
    references = {c.against for c in results.comparison} - {c.encoder for c in results.comparison}
    for cell in cells.values():
        if results.comparison:
            cell.ungated = "not gated"
            if cell.encoder in references:
                cell.ungated = "first step" if results.encoders[cell.encoder].sweep else "reference"
        section.add(cell)
    return section


def _claims(title: str, claims: list[ClaimResult], by_experiment: bool) -> Section:
    section = Section(title)
    for claim in sorted(claims, key=lambda claim: (claim.claim == "substitution.trap", claim.claim)):
        shared_row = by_experiment and claim.claim != "substitution.trap"
        row = claim.claim.partition(".")[0] if shared_row else claim.claim
        word = "error" if claim.error else claim.status.replace("-", " ")
        score = (claim.measured or {}).get("score")
        detail = f"{score:.3f}" if isinstance(score, float | int) else ""
        if not claim.gist and "retrieved" in (claim.measured or {}):
            detail = f"{(claim.measured or {})['retrieved']} {detail}"
        if claim.seeds and claim.status == "unstable":
            detail = f"{claim.seeds.held}/{claim.seeds.count} seeds"
        section.add(Cell(word, row, claim.encoder, detail=detail, claim=claim))
    return section


def sections(results: Findings) -> list[Section]:
    every = [
        _probes(results),
        _claims("The study's claims", results.claims, by_experiment=True),
        _claims("Extensions", results.extensions, by_experiment=False),
    ]
    return [section for section in every if section.rows]


def topics(results: Findings) -> list[Section]:
    return [topic for section in sections(results) for topic in section.by_topic()]
