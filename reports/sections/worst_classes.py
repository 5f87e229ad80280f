"""The classes that the search of the user's photos does worst on, and the pairs that it confuses most."""

from __future__ import annotations

from latent_probes.reports.section import Block, Details, Items, Output, Section, Table, TableCell, Text
from latent_probes.reports.sections.scan import shown_scans
from latent_probes.results.results import Results
from latent_probes.results.schema import ScanSummary

_IN_SUMMARY = 3
_FILES = "worst-classes.csv and confused-pairs.csv have them all."


def section(results: Results) -> Section:
    scans = [scan for scan in shown_scans(results) if scan.classes]
    classes: list[list[TableCell]] = []
    pairs: list[list[TableCell]] = []
    for scan in results.scans:
        name = results.label(scan.encoder)
        classes += [[name, row.label, row.queries, row.recall, row.map] for row in scan.classes]
        pairs += [[name, *pair.labels, pair.misses, pair.queries] for pair in scan.confused]
    by_class = Table(["Encoder", "Class", "Queries", "recall@1", "mAP"], classes, csv="worst-classes")
    by_pair = Table(["Encoder", "Class", "Other class", "Misses", "Queries of both"], pairs, csv="confused-pairs")
    blocks: list[Block] = [
        *_summary(results, scans),
        Details([by_class], title="Every class, worst first", shown_in=Output.PAGE),
        Details([by_pair], title="Every confused pair, most misses first", shown_in=Output.PAGE),
    ]
    return Section("classes", "Worst classes", 42, blocks)


def _summary(results: Results, scans: list[ScanSummary]) -> list[Block]:
    """Sentences for one encoder, and a table for several."""
    if not any(scan.confused for scan in scans):
        return [Text("No class has a query that misses.", shown_in=Output.DETAIL)] if scans else []
    if len(scans) == 1:
        classes = f"Worst classes, by queries that find a match first: {_worst_classes(scans[0])}."
        return [Items([classes, f"Most confused pairs, by misses: {_confused_pairs(scans[0])}.", _FILES])]
    rows: list[list[TableCell]] = [
        [results.label(scan.encoder), _worst_classes(scan) or "none", _confused_pairs(scan) or "none"] for scan in scans
    ]
    return [Table(["Encoder", "Worst classes, by hits", "Most confused pairs, by misses"], rows, note=_FILES)]


def _worst_classes(scan: ScanSummary) -> str:
    worst = [row for row in scan.classes[:_IN_SUMMARY] if row.recall < 1]
    return ", ".join(f"{row.label} ({round(row.recall * row.queries)} of {row.queries})" for row in worst)


def _confused_pairs(scan: ScanSummary) -> str:
    return ", ".join(f"{' and '.join(pair.labels)} ({pair.misses})" for pair in scan.confused[:_IN_SUMMARY])
