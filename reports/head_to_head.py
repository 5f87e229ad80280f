"""The ranking in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

from latent_probes.errors import listed
from latent_probes.results.model import Lead, Results
from latent_probes.results.phrases import more_trials, span
from latent_probes.results.records import ProbeResult

METHOD = (
    "Each pair is compared on the trials that it shares, by score and, where scores tie, by the probe's second figure, "
    "such as mAP. The intervals hold for all comparisons at once, but for a probe that is taken alone: among many "
    "probes, one such lead may be chance. Controls are not ranked."
)


@dataclass(frozen=True)
class Standing:
    """One probe's head-to-head."""

    probe: str
    leads: list[Lead]
    #: The pairs that were not shown to differ, and those that ran on different photos.
    level: list[tuple[str, str]]
    strangers: list[tuple[str, str]]
    #: Best score first.
    results: list[ProbeResult]
    #: The further pairs that differ on this probe taken alone.
    alone: list[Lead]


def _leads(results: Results) -> list[Lead]:
    """The file of an earlier release may also rank margins and controls."""
    rivals = {(result.probe, result.encoder) for result in results.ranked()}
    by_figures = [lead for lead in results.ranking if lead.by != "margin"]
    return [lead for lead in by_figures if {(lead.probe, lead.better), (lead.probe, lead.worse)} <= rivals]


def standings(results: Results) -> list[Standing]:
    ranked, every = results.ranked(), _leads(results)
    found = []
    for probe in sorted({result.probe for result in ranked}):
        best_first = sorted((r for r in ranked if r.probe == probe), key=lambda r: [-f.value for f in r.figures[:2]])
        names = [result.encoder for result in best_first]
        leads = [lead for lead in every if lead.probe == probe]
        leads.sort(key=lambda lead: (names.index(lead.better), names.index(lead.worse)))
        alone = [lead for lead in results.probe_leads if lead.probe == probe]
        apart = {frozenset((lead.better, lead.worse)) for lead in leads + alone}
        strangers = [(a.encoder, b.encoder) for a, b in combinations(best_first, 2) if not a.shares_photos_with(b)]
        level = [pair for pair in combinations(names, 2) if frozenset(pair) not in apart and pair not in strangers]
        if len(names) > 1:
            found.append(Standing(probe, leads, level, strangers, best_first, alone))
    return found


def _where(results: Results, probes: Iterable[str]) -> str:
    """The words that a sentence needs if it is about drawn probes alone."""
    return " on drawings" if all((result := results.get(probe)) and result.on_drawings for probe in probes) else ""


def lead_line(results: Results, lead: Lead) -> str:
    return (
        f"{results.label(lead.better)} leads {results.label(lead.worse)} by {lead.difference:.2f} in "
        f"{lead.label or lead.by}{_where(results, [lead.probe])} ({span(lead.interval)}, {lead.trials} trials)."
    )


def lead_lines(results: Results, standing: Standing) -> list[str]:
    alone = [f"Taken alone, {lead_line(results, lead)}" for lead in standing.alone]
    return [lead_line(results, lead) for lead in standing.leads] + alone


def _pairs(results: Results, pairs: list[tuple[str, str]]) -> str:
    return listed((f"{results.label(one)} and {results.label(other)}" for one, other in pairs), 6)


def level_line(results: Results, standing: Standing) -> str:
    where = _where(results, [standing.probe])
    if not (standing.leads or standing.alone or standing.strangers):
        return f"A tie{where}: none can be told apart."
    kinds = {
        f"Tied{where}, as far as the trials tell": standing.level,
        "Not ranked, having run on different photos": standing.strangers,
    }
    return " ".join(f"{kind}: {_pairs(results, pairs)}." for kind, pairs in kinds.items() if pairs)


def lines(results: Results, standing: Standing, most: int = 10) -> list[str]:
    said = lead_lines(results, standing)
    more = [f"latent-probes rank gives {len(said) - most} more."] if len(said) > most else []
    return [*said[:most], *more, level_line(results, standing)]


def _edge(results: Results, better: str, worse: str) -> str:
    """What one encoder does better than another, with the leads in score first, as the end of "Choose A over B"."""
    leads = [lead for lead in _leads(results) if (lead.better, lead.worse) == (better, worse)]
    leads.sort(key=lambda lead: (lead.by != "score", -lead.difference))
    drawn = [lead.probe for lead in leads if _where(results, [lead.probe])]
    others = [lead.probe for lead in leads if lead.probe not in drawn]

    def purposes(probes: list[str], where: str) -> str:
        named = [f"to {r.ability}" if (r := results.get(p)) and r.ability else f"for {p}" for p in probes[:2]]
        more = len(probes) - len(named)
        if more:
            return f"{', '.join(named)}, and for {more} more {'probes' if more > 1 else 'probe'}{where}"
        return " and ".join(named) + (f",{where}" if named and where else "")

    return "; and ".join(filter(None, [purposes(others, ""), purposes(drawn, " on drawings")]))


def _unbeaten(results: Results, names: list[str]) -> list[str]:
    """Those that no other leads on more probes than it trails on."""
    wins = Counter((lead.better, lead.worse) for lead in _leads(results))
    return [name for name in names if all(wins[other, name] <= wins[name, other] for other in names)]


def _searches_better(found: list[Standing], name: str) -> str | None:
    """An encoder that is ahead of this one on both the score and the second figure of the plain search."""
    for standing in found:
        plain = {r.encoder: r.figures[:2] for r in standing.results if r.gallery and r.gallery.plain}
        for other, figures in plain.items() if name in plain else ():
            if all(theirs.value > ours.value for theirs, ours in zip(figures, plain[name], strict=False)):
                return other
    return None


def _tie(results: Results, found: list[Standing]) -> list[str]:
    ways = dict.fromkeys(more_trials(standing.results[0]) for standing in found)
    return [
        f"The encoders are tied{_where(results, (standing.probe for standing in found))}: they cannot be told apart.",
        f"Choose on other grounds, or, for a closer look, run them {' or '.join(ways)}.",
    ]


def _on_one_probe(results: Results) -> list[str]:
    """The largest differences that hold for one probe taken alone."""
    said = []
    for lead in sorted(results.probe_leads, key=lambda lead: -lead.difference)[:2]:
        ahead, behind = (results.get(lead.probe, name) for name in (lead.better, lead.worse))
        if ahead and behind:
            said.append(
                f"On {results.spoken(lead.probe)}, {results.proper(lead.better)} is ahead of "
                f"{results.proper(lead.worse)}: {lead.label} {ahead.score:.2f} against {behind.score:.2f} "
                f"(a difference of {span(lead.interval)})."
            )
    return said


def _headline(results: Results, found: list[Standing], top: list[str]) -> list[str]:
    labels = [results.proper(name) for name in top]
    where = _where(results, (standing.probe for standing in found))
    if len(top) > 1:
        return [f"{listed(labels[:-1], 4)} and {labels[-1]} are tied overall{where}."]
    if not top:
        return [f"No encoder is ahead overall{where}."]
    if other := _searches_better(found, top[0]):
        better = results.proper(other)
        return [
            "No encoder is ahead overall.",
            f"{labels[0]} wins the most probes, but {better} has the higher figures in the plain search.",
        ]
    if any(lead.worse == top[0] for lead in _leads(results)):
        return [f"{labels[0]} leads overall{where}, but not on every probe."]
    where = _where(results, (lead.probe for lead in results.ranking if lead.better == top[0]))
    return [f"{labels[0]} leads{where}.", f"No other encoder is shown to beat {labels[0]} on any probe."]


def summary(results: Results) -> list[str]:
    """Who is ahead, and what to choose for which probe."""
    found = standings(results)
    if strangers := list(dict.fromkeys(pair for standing in found for pair in standing.strangers)):
        said = [f"{_pairs(results, strangers[:1])} ran on different photos, so they are not ranked on those."]
        return [
            *said,
            "To compare them, run them on the same photos, with the same options.",
            *_choices(results, found, []),
        ]
    if not found:
        return []
    if not _leads(results):
        alone = _on_one_probe(results)
        return ["No encoder is ahead overall."] * (len(found) > 1) + alone if alone else _tie(results, found)
    top = _unbeaten(results, list(dict.fromkeys(r.encoder for standing in found for r in standing.results)))
    return _headline(results, found, top) + _choices(results, found, top) + _on_one_probe(results)


def _choices(results: Results, found: list[Standing], top: list[str]) -> list[str]:
    """The two or three pairs that matter most: those among the best encoders, the top ones first."""
    leads = [lead for standing in found for lead in standing.leads]
    record = Counter(lead.better for lead in leads)
    record.subtract(lead.worse for lead in leads)
    order = sorted(record, key=lambda name: (name not in top, -record[name]))
    rivals = [pair for pair in combinations(order, 2) if _edge(results, *pair) or _edge(results, *pair[::-1])]
    one_each = {first: (first, second) for first, second in reversed(rivals)}
    shown = [one_each[name] for name in order[: max(1, min(len(top), 3))] if name in one_each]
    return [
        f"Choose {results.proper(better)} over {results.proper(worse)} {edge}."
        for pair in shown
        for better, worse in (pair, pair[::-1])
        if (edge := _edge(results, better, worse))
    ]
