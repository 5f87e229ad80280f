"""The scan: what an encoder's neighbours follow in place of the label, and where its search is weak."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace

from latent_probes.errors import listed
from latent_probes.reports.section import (
    Block,
    Card,
    Command,
    Items,
    Output,
    Priority,
    Section,
    Strip,
    Styled,
    Table,
    TableCell,
    Text,
    Urgency,
)
from latent_probes.results.formatting import span
from latent_probes.results.results import Results
from latent_probes.results.schema import SCANNED_PROBE, NextStep, ScanFinding, ScanSummary

_TITLE = "Biases that the scan found"
_DOCUMENTS = Output.DETAIL | Output.MARKDOWN
_PURPOSES = {
    "group": "To score without matches in a query's own group",
    "confirm": "To confirm the finding by changing the queries",
    "gate": "To measure and gate the finding",
    "fix": "A linear map may help. To try",
}
_METHOD = (
    "A cost is the mAP that search would gain without the finding, with its 95% interval. "
    "The scan of one encoder has a 5% chance of any false finding, and never fails a run."
)


def section(results: Results) -> Section | None:
    scans = shown_scans(results)
    if not scans:
        reasons = [gap.reason for gap in results.gaps if gap.probe == SCANNED_PROBE and gap.status == "not-applicable"]
        return Section("scan", "", 41, [Text(f"The scan did not run: {reasons[0]}.")]) if reasons else None
    findings = [finding for finding in results.scan if finding.encoder in {scan.encoder for scan in scans}]
    leading = _leading_findings(results, findings)
    blocks: list[Block] = [
        _side_by_side(results, scans, findings),
        Items(_statuses(results, scans)),
    ]
    blocks.append(Text(_scope(scans), quiet=True, shown_in=_DOCUMENTS))
    cards = [
        _card(results, finding, label, _DOCUMENTS if finding in leading else Output.DETAIL)
        for label, finding in zip(_labels(findings), findings, strict=True)
    ]
    if findings and not _has_pictures(findings[0]):
        blocks.append(Text("To see the photos that are listed below, add --probe-show-photos.", shown_in=_DOCUMENTS))
    blocks += _without_repeats(cards)
    # A probable group makes the recall that the report opens on too high, so it comes straight after that.
    groups = [_sentence(results, finding) for finding in leading if finding.group]
    costliest = [_sentence(results, finding) for finding in leading[:1] if not finding.group]
    opening: dict[int, list[str]] = {Priority.SCAN: groups + costliest}
    return Section("scan", _TITLE, 41, blocks, opening=opening, next_steps=_next_steps(results, leading))


def shown_scans(results: Results) -> list[ScanSummary]:
    """Every model's scan. Of a sweep's, the first, the last and that of the step to ship."""
    by_sweep = defaultdict(list)
    for scan in results.scans:
        by_sweep[results.encoders[scan.encoder].sweep].append(scan.encoder)
    shown = {*by_sweep.pop(None, []), *(sweep.recommended for sweep in results.sweeps)}
    shown.update(name for steps in by_sweep.values() for name in (steps[0], steps[-1]))
    return [scan for scan in results.scans if scan.encoder in shown]


def _leading_findings(results: Results, findings: list[ScanFinding]) -> list[ScanFinding]:
    """Those of the encoder with the costliest. Controls and a gate's reference count only if there is no other."""
    references = {comparison.against for comparison in results.comparison if comparison.against != comparison.encoder}
    names = [scan.encoder for scan in results.scans]
    names = [name for name in names if name not in references and not results.encoders[name].control] or names
    first = next((finding.encoder for finding in findings if finding.encoder in names), None)
    return [finding for finding in findings if finding.encoder == first]


def _cost(finding: ScanFinding) -> Styled:
    return Styled(f"{finding.cost:.3f}", f"({span(finding.interval, '.3f')})")


def _sentence(results: Results, finding: ScanFinding) -> str:
    name, cost = results.encoder_label(finding.encoder), _cost(finding)
    if group := finding.group:
        return (
            f"The column {finding.name} is probably a group: recall@1 of {name} is {group.recall:.2f}, but "
            f"{group.recall_without:.2f} without each query's own {finding.name}."
        )
    if finding.kind == "weak" and finding.weak:
        weak = finding.weak
        return (
            f"The scan finds a weak spot in {finding.name}, which costs {cost.text} of mAP: {name} has "
            f"{weak.map:.2f} on {weak.which}, and {weak.rest:.2f} on the rest."
        )
    if finding.name:
        return f"The scan finds that {name} follows {finding.name}, which costs {cost.text} of mAP."
    return f"The scan finds that {name} gains {cost.text} of mAP if one direction of its vectors is removed."


def _label(finding: ScanFinding, number: int) -> str:
    if finding.group:
        return f"{finding.name} is probably a group"
    if finding.kind == "weak":
        return f"Weak spot in {finding.name}"
    return f"Follows {finding.name}" if finding.name else f"Follows unnamed direction {number}"


def _labels(findings: list[ScanFinding]) -> list[str]:
    """Each encoder's unnamed directions are numbered from its costliest."""
    unnamed, labels = Counter[str](), []
    for finding in findings:
        unnamed[finding.encoder] += finding.name is None
        labels.append(_label(finding, unnamed[finding.encoder]))
    return labels


def _side_by_side(results: Results, scans: list[ScanSummary], findings: list[ScanFinding]) -> Table:
    """A row for each finding, and a column of costs for each encoder."""
    by_label: dict[str, dict[str, ScanFinding]] = defaultdict(dict)
    for label, finding in zip(_labels(findings), findings, strict=True):
        by_label[label][finding.encoder] = finding
    rows: list[list[TableCell]] = []
    for label, by_encoder in by_label.items():
        costs = [
            _cost(by_encoder[scan.encoder]) if scan.encoder in by_encoder else "not scanned" if scan.skipped else "none"
            for scan in scans
        ]
        steps = next(iter(by_encoder.values())).steps
        rows.append([label, *costs, [Styled(step.flag or step.purpose) for step in steps]])
    headings = [f"Cost to {results.label(scan.encoder)}" for scan in scans] if len(scans) > 1 else ["Cost in mAP"]
    return Table(["The scan's finding", *headings, "Next"], rows)


def _statuses(results: Results, scans: list[ScanSummary]) -> list[str]:
    """A line for the encoders that have no finding, and one for each reason why a scan stopped early."""
    with_findings = {finding.encoder for finding in results.scan}
    by_status = defaultdict(list)
    for scan in scans:
        if scan.skipped:
            status = f"did not look for distractions or weak spots: {scan.skipped}"
            by_status[status].append(results.label(scan.encoder))
        elif scan.encoder not in with_findings:
            by_status["found no distraction and no weak spot"].append(results.label(scan.encoder))
    return [f"The scan of {listed(names, 12)} {status}." for status, names in by_status.items()]


def _has_pictures(finding: ScanFinding) -> bool:
    return any(panel.picture for end in finding.ends for panel in end.panels)


def _next_steps(results: Results, findings: list[ScanFinding]) -> dict[int, Command]:
    """Following up the costliest finding, which ends the opening unless the run compares encoders."""
    if not findings:
        return {}
    finding = next((finding for finding in findings if finding.group), findings[0])
    step = _step(finding, finding.steps[0])
    if finding.name is None and not _has_pictures(finding):
        step = Command("To see the scan's pictures, add --probe-show-photos and open the report.", "")
    elif finding.steps[0].flag:
        step = Command(f"{_PURPOSES[finding.steps[0].purpose]}, add {finding.steps[0].flag}.", "")
    is_alone = len(results.scans) == 1 and not results.comparison
    return {Urgency.FOLLOW_UP if is_alone or finding.group else Urgency.OPTIONAL: step}


def _step(finding: ScanFinding, step: NextStep) -> Command:
    intro = _PURPOSES[step.purpose]
    if step.command:
        own_path = ", with your own PATH" if "=PATH" in step.command else ""
        return Command(f"{intro}{own_path}:", step.command, models={"": finding.encoder})
    if step.flag:
        return Command(f"{intro}, add {step.flag}.", "")
    if step.purpose == "group":
        return Command(f"{intro}, add a column `group`, with no blanks, that joins {finding.name} to your groups.", "")
    return Command(f'{intro}, call latent_probes.fix() with probes=["{SCANNED_PROBE}"].', "")


def _card(results: Results, finding: ScanFinding, label: str, shown_in: Output) -> Card:
    details = []
    if finding.weak:
        weak = finding.weak
        details.append(f"mAP is {weak.map:.2f} on {weak.which}, and {weak.rest:.2f} on the rest of the same classes.")
    if finding.kind == "weak":
        details.append("The cost also counts what other queries lose because such photos are poor answers.")
    if group := finding.group:
        details.append(
            f"Each {finding.name} lies within one class, and most queries find a photo of their own first. "
            f"Without those, recall@1 falls from {group.recall:.2f} to {group.recall_without:.2f}."
        )
    if finding.name is None:
        details.append(
            "Photos of one class differ along this direction, and no column or attribute explains it. "
            "Its two ends may show a cause. If they do not, removing it still gains as much."
        )
    if finding.alike:
        details.append(f"It also goes with {listed(finding.alike)}.")
    blocks: list[Block] = [Text(" ".join(details))]
    has_pictures = _has_pictures(finding)
    places = [f"{end.caption}: {'; '.join(panel.label for panel in end.panels)}." for end in finding.ends if end.panels]
    if has_pictures:
        blocks += [replace(Strip.of(end, end.caption, Output.PAGE), caption="") for end in finding.ends]
        blocks.append(Items(places, shown_in=Output.MARKDOWN | Output.VERBOSE))
    else:
        blocks.append(Items(places))
    commands = [_step(finding, step) for step in finding.steps]
    blocks += [command if command.line else Text(command.intro) for command in commands]
    cost = _cost(finding)
    note = f"({results.label(finding.encoder)}; {'adds' if finding.group else 'costs'} {cost.text} of mAP)"
    return Card(blocks, title=label, note=note, shown_in=shown_in)


def _without_repeats(cards: list[Card]) -> list[Card]:
    """Text gives an explanation or a command once. On the page, each card keeps its own."""
    said: list[Block] = []
    shortened = []
    for card in cards:
        blocks = [replace(block, shown_in=Output.PAGE) if block in said else block for block in card.blocks]
        said += card.blocks if Output.MARKDOWN in card.shown_in else []
        shortened.append(replace(card, blocks=blocks))
    return shortened


def _scope(scans: list[ScanSummary]) -> str:
    scan = scans[-1]
    if scan.skipped:
        return ""
    method = f"{_METHOD} Each encoder has its own unnamed directions." if len(scans) > 1 else _METHOD
    tested = f", and these: {listed(scan.tested, 20)}" if scan.tested else ""
    passed_over = f" It passed over {listed(scan.passed_over)}, as ids or constants." if scan.passed_over else ""
    return f"The scan tested the main directions in which a class's photos differ{tested}.{passed_over} {method}"
