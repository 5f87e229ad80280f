"""The matrix as rows and cells, which the terminal, Markdown and HTML each lay out in their own way."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from latent_probes.encoders.cache import digest
from latent_probes.probing.catalogue import BUILT_IN
from latent_probes.probing.claims import CLAIMS
from latent_probes.results.model import ClaimResult, Comparison, Gap, ProbeResult, Results, SearchResult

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

    @property
    def anchor(self) -> str:
        return "c" + digest(self.row, self.encoder, self.claim.claim if self.claim else None)[:12]

    @property
    def flag(self) -> str:
        """What the gate made of it. Capitals mark what fails the run."""
        if (self.result and self.result.falls_short) or (self.gap and self.gap.required):
            return "REQUIRED"
        if self.claim and self.claim.surprise:
            return "SURPRISE"
        if self.comparison is None:
            return ""
        return self.comparison.change.upper() if self.comparison.fails else self.comparison.change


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


def in_order(probes: Iterable[str]) -> list[str]:
    names = set(probes)
    return [name for name in BUILT_IN if name in names] + sorted(names - BUILT_IN.keys())


def _probes(results: Results) -> Section:
    cells: dict[tuple[str, str], Cell] = {}
    for r in results.results:
        interval = "{:.2f}-{:.2f}".format(*r.interval)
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
        cells.setdefault((comparison.probe, comparison.encoder), absent).comparison = comparison
    section = Section("Probes", {probe: {} for probe in in_order(probe for probe, _ in cells)})
    for cell in cells.values():
        section.add(cell)
    return section


def _claims(title: str, claims: list[ClaimResult], by_experiment: bool) -> Section:
    section, order = Section(title), {name: index for index, name in enumerate(CLAIMS)}
    for claim in sorted(claims, key=lambda claim: order.get(claim.claim, len(order))):
        shared_row = by_experiment and claim.claim != "substitution.trap"
        row = claim.claim.partition(".")[0] if shared_row else claim.claim
        word = "error" if claim.error else claim.status.replace("-", " ")
        score = (claim.measured or {}).get("score")
        detail = f"{score:.3f}" if isinstance(score, float | int) else ""
        if claim.seeds and claim.status == "unstable":
            detail = f"{claim.seeds.held}/{claim.seeds.count} seeds"
        section.add(Cell(word, row, claim.encoder, detail=detail, claim=claim))
    return section


def sections(results: Results) -> list[Section]:
    every = [
        _probes(results),
        _claims("The study's claims", results.claims, by_experiment=True),
        _claims("Extensions", results.extensions, by_experiment=False),
    ]
    return [section for section in every if section.rows]
