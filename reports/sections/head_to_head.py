"""The ranking in words: which encoder leads, on which probes, and which to choose for what."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

from latent_probes.errors import listed
from latent_probes.reports.section import Output, Priority, Section, Styled, Table, TableCell
from latent_probes.reports.sections.encoders import ability_results, who_can
from latent_probes.reports.selection import best_first, is_plain_search, measured, standalone, without_controls
from latent_probes.results.formatting import more_trials, span
from latent_probes.results.results import RankedPair, Results
from latent_probes.results.schema import ProbeResult

METHOD = (
    "Each pair is compared on the trials that it shares, by score and, where scores tie, by the probe's second figure, "
    "such as mAP. The intervals hold for all comparisons at once, but for a probe that is taken alone: among many "
    "probes, one such lead may be chance. Controls are not ranked."
)
#: For one probe. `latent-probes rank` gives them all.
_MOST_LEADS = 10


@dataclass(frozen=True)
class Standing:
    """How the encoders compare on one probe."""

    probe: str
    #: Best score first.
    results: list[ProbeResult]
    #: The leads that are significant after correcting for all probes, and those that are on this probe alone.
    leads: list[RankedPair]
    uncorrected_leads: list[RankedPair]
    #: The pairs of encoders that are not shown to differ, and those that ran on different photos.
    tied: list[tuple[str, str]]
    unranked: list[tuple[str, str]]


def section(results: Results) -> Section | None:
    if len(standalone(results)) < 2:
        return None
    rows: list[list[TableCell]] = [
        [standing.probe, [Styled(line) for line in standing_lines(results, standing, _MOST_LEADS)]]
        for standing in standings(results)
    ]
    blocks = [Table(["Probe", "Who leads"], rows, note=METHOD)]
    return Section("ranking", "Head to head", 160, blocks, opening=_opening(results), shown_in=Output.PAGE)


def standings(results: Results) -> list[Standing]:
    """One for each probe that has two ranked encoders or more."""
    ranked, all_leads = results.ranked(), _leads(results)
    every = []
    for probe in sorted({result.probe for result in ranked}):
        row = best_first([result for result in ranked if result.probe == probe])
        names = [result.encoder for result in row]
        if len(names) < 2:
            continue
        leads = [lead for lead in all_leads if lead.probe == probe]
        leads.sort(key=lambda lead: (names.index(lead.better), names.index(lead.worse)))
        uncorrected = [lead for lead in results.probe_leads if lead.probe == probe]
        apart = {frozenset((lead.better, lead.worse)) for lead in leads + uncorrected}
        unranked = [(a.encoder, b.encoder) for a, b in combinations(row, 2) if not a.shares_photos_with(b)]
        tied = [pair for pair in combinations(names, 2) if frozenset(pair) not in apart and pair not in unranked]
        every.append(Standing(probe, row, leads, uncorrected, tied, unranked))
    return every


def _leads(results: Results) -> list[RankedPair]:
    """The ranking, without the leads in margin and those of controls that an earlier release's file may hold."""
    ranked = {(result.probe, result.encoder) for result in results.ranked()}
    return [
        lead
        for lead in results.ranking
        if lead.by != "margin" and (lead.probe, lead.better) in ranked and (lead.probe, lead.worse) in ranked
    ]


def _on_drawings(results: Results, probes: Iterable[str]) -> str:
    """The words " on drawings" if all these probes are drawn, and else nothing."""
    rows = [results.get(probe) for probe in probes]
    return " on drawings" if all(result and result.drawn for result in rows) else ""


def _pair_names(results: Results, pairs: list[tuple[str, str]]) -> str:
    return listed((f"{results.label(one)} and {results.label(other)}" for one, other in pairs), 6)


def standing_lines(results: Results, standing: Standing, most_leads: int | None = None) -> list[str]:
    """A line for each lead, and one for the pairs that have none."""
    where = _on_drawings(results, [standing.probe])

    def lead_line(lead: RankedPair) -> str:
        return (
            f"{results.label(lead.better)} leads {results.label(lead.worse)} by {lead.difference:.2f} in "
            f"{lead.label or lead.by}{where} ({span(lead.interval)}, {lead.trials} trials)."
        )

    lines = [lead_line(lead) for lead in standing.leads]
    lines += [f"Taken alone, {lead_line(lead)}" for lead in standing.uncorrected_leads]
    if not lines and not standing.unranked:
        return [f"A tie{where}: none can be told apart."]
    if most_leads and len(lines) > most_leads:
        lines = [*lines[:most_leads], f"latent-probes rank gives {len(lines) - most_leads} more."]
    rest = []
    if standing.tied:
        rest.append(f"Tied{where}, as far as the trials tell: {_pair_names(results, standing.tied)}.")
    if standing.unranked:
        rest.append(f"Not ranked, having run on different photos: {_pair_names(results, standing.unranked)}.")
    return [*lines, " ".join(rest)] if rest else lines


# The opening


def _opening(results: Results) -> dict[int, list[str]]:
    """The ability that sets the encoders apart most, and who leads."""
    names = without_controls(results, measured(results))
    if len(names) < 2 or (results.run.against and not results.passed):  # a failing gate has said which to keep
        return {}
    sentences, every = advice(results), standings(results)
    leads = results.ranking + results.probe_leads
    if results.run.against and not leads:  # a tie is what was hoped for, and leaves nothing to choose
        return {}
    # The sentence on the user's photos tells whether the highest score leads.
    told = all(lead.by == "score" or lead.better == every[0].results[0].encoder for lead in leads if every)
    only_search = len(every) == 1 and is_plain_search(every[0].results[0]) and not every[0].unranked
    if results.comparison or (only_search and told):
        return {Priority.DETAILS: sentences}

    rows = _ability_rows(results, names)
    split = [row for row in rows if {"pass", "fail"} <= {result.verdict for result in row}]
    if len(every) == 1 and split:
        return {Priority.FINDINGS: [who_can(results, split[0])]}
    verdicts = [who_can(results, row) for row in split[:2] or (rows if len(every) == 1 else [])]
    # The overall leader is no news if the sentence on the user's photos names it.
    search_leaders = [s.leads[0].better for s in every if is_plain_search(s.results[0]) and s.leads]
    is_news = _unbeaten(results, every) != search_leaders
    overall = Priority.FINDINGS - 1 if is_news else Priority.DETAILS
    return {overall: sentences[:1], Priority.FINDINGS: verdicts + sentences[1:]}


def _ability_rows(results: Results, names: list[str]) -> list[list[ProbeResult]]:
    """The ranked results of each probe that has an ability and ran on the same images for all, widest gap first."""
    by_probe = defaultdict(list)
    for name in names:
        for result in ability_results(results, name):
            by_probe[result.probe].append(result)
    rows = [row for row in by_probe.values() if all(result.shares_photos_with(row[0]) for result in row)]
    rows.sort(key=lambda row: (min(r.score for r in row) - max(r.score for r in row), row[0].probe))
    ranked = {(result.probe, result.encoder) for result in results.ranked()}
    rows = [[result for result in row if (result.probe, result.encoder) in ranked] for row in rows]
    return [row for row in rows if row and row[0].ability]


def advice(results: Results) -> list[str]:
    """Who is ahead, in the first sentence, and then what to choose for which probe."""
    every = standings(results)
    if not every:
        return []
    if unranked := [pair for standing in every for pair in standing.unranked]:
        return [
            f"{_pair_names(results, unranked[:1])} ran on different photos, so they are not ranked on those.",
            "To compare them, run them on the same photos, with the same options.",
            *_choices(results, every, []),
        ]
    uncorrected = _uncorrected_leads(results)
    if _leads(results):
        top = _unbeaten(results, every)
        return _overall(results, every, top) + _choices(results, every, top) + uncorrected
    if not uncorrected:
        return _tie(results, every)
    return ["No encoder is ahead overall.", *uncorrected] if len(every) > 1 else uncorrected


def _unbeaten(results: Results, every: list[Standing]) -> list[str]:
    """The encoders that lead each other one on at least as many probes as they trail it."""
    names = list(dict.fromkeys(result.encoder for standing in every for result in standing.results))
    wins = Counter((lead.better, lead.worse) for lead in _leads(results))
    return [name for name in names if all(wins[other, name] <= wins[name, other] for other in names)]


def _better_in_plain_search(every: list[Standing], name: str) -> str | None:
    """An encoder that is ahead of this one on both the score and the second figure of the plain search."""
    for standing in every:
        figures = {result.encoder: result.figures[:2] for result in standing.results if is_plain_search(result)}
        if name not in figures:
            continue
        for other in figures:
            if all(theirs.value > ours.value for theirs, ours in zip(figures[other], figures[name], strict=False)):
                return other
    return None


def _overall(results: Results, every: list[Standing], top: list[str]) -> list[str]:
    labels = [results.encoder_label(name) for name in top]
    where = _on_drawings(results, (standing.probe for standing in every))
    if len(top) > 1:
        return [f"{listed(labels[:-1], 4)} and {labels[-1]} are tied overall{where}."]
    if not top:
        return [f"No encoder is ahead overall{where}."]
    leader, label = top[0], labels[0]
    if other := _better_in_plain_search(every, leader):
        return [
            "No encoder is ahead overall.",
            f"{label} wins the most probes, but {results.encoder_label(other)} has the higher figures in the plain "
            "search.",
        ]
    if any(lead.worse == leader for lead in _leads(results)):
        return [f"{label} leads overall{where}, but not on every probe."]
    where = _on_drawings(results, (lead.probe for lead in results.ranking if lead.better == leader))
    return [f"{label} leads{where}, and is not shown to trail on any probe."]


def _tie(results: Results, every: list[Standing]) -> list[str]:
    where = _on_drawings(results, (standing.probe for standing in every))
    remedies = dict.fromkeys(more_trials(standing.results[0]) for standing in every)
    return [
        f"The encoders are tied{where}: they cannot be told apart.",
        f"Choose on other grounds, or, for a closer look, run them {' or '.join(remedies)}.",
    ]


def _uncorrected_leads(results: Results) -> list[str]:
    """The largest difference that is significant only on its probe taken alone."""
    sentences = []
    for lead in sorted(results.probe_leads, key=lambda lead: -lead.difference)[:1]:
        ahead, behind = results.get(lead.probe, lead.better), results.get(lead.probe, lead.worse)
        if ahead and behind:
            sentences.append(
                f"On {results.probe_label(lead.probe)}, {results.encoder_label(lead.better)} is ahead of "
                f"{results.encoder_label(lead.worse)}: {lead.label} {ahead.score:.2f} against {behind.score:.2f} "
                f"(a difference of {span(lead.interval)})."
            )
    return sentences


def _choices(results: Results, every: list[Standing], top: list[str]) -> list[str]:
    """Sentences such as "Choose A over B to ...": each of up to three top encoders against its nearest rival."""
    leads = [lead for standing in every for lead in standing.leads]
    net_wins = Counter(lead.better for lead in leads)
    net_wins.subtract(lead.worse for lead in leads)
    order = sorted(net_wins, key=lambda name: (name not in top, -net_wins[name]))
    differing = {frozenset((lead.better, lead.worse)) for lead in leads}

    sentences = []
    for position, name in enumerate(order[: min(len(top), 3) or 1]):
        rival = next((other for other in order[position + 1 :] if frozenset((name, other)) in differing), None)
        if rival is None:
            continue
        for better, worse in [(name, rival), (rival, name)]:
            if purposes := _advantages(results, better, worse):
                sentences.append(
                    f"Choose {results.encoder_label(better)} over {results.encoder_label(worse)} {purposes}."
                )
    return sentences


def _advantages(results: Results, better: str, worse: str) -> str:
    """What one encoder does better than another, as the end of "Choose A over B". Leads in the score come first."""
    leads = [lead for lead in _leads(results) if (lead.better, lead.worse) == (better, worse)]
    leads.sort(key=lambda lead: (lead.by != "score", -lead.difference))
    drawn = [lead.probe for lead in leads if _on_drawings(results, [lead.probe])]
    others = [lead.probe for lead in leads if lead.probe not in drawn]
    return "; and ".join(_purposes(results, probes) for probes in (others, drawn) if probes)


def _purposes(results: Results, probes: list[str]) -> str:
    """The abilities of the first two probes, and a count of the rest."""
    where, named = _on_drawings(results, probes), []
    for probe in probes[:2]:
        result = results.get(probe)
        named.append(f"to {result.ability}" if result and result.ability else f"for {probe}")
    if more := len(probes) - len(named):
        return f"{', '.join(named)}, and for {more} more {'probes' if more > 1 else 'probe'}{where}"
    return " and ".join(named) + (f",{where}" if where else "")
