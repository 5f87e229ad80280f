"""The head-to-head: each pair of encoders on the trials that they share, by the figures that are shown."""

from __future__ import annotations

from collections import Counter, defaultdict
from itertools import combinations

from latent_probes.gate.compare import ALPHA
from latent_probes.gate.moves import FEWEST_TRIALS, moved
from latent_probes.gate.pairing import Pairing, difference
from latent_probes.results.model import Lead
from latent_probes.results.records import Difference, Findings, ProbeResult

#: A smaller difference is no lead, however steady. It lies above what half precision does to one model.
SMALLEST_LEAD = 0.01
#: Scores this close are a tie, which the second figure may break either way. Further apart, it must agree with them.
TIED_SCORES = 0.05
#: The pairs share a quarter of the 5%: half for each of two figures, and half again because the test is approximate.
#: A cell that stops once it is settled stops on a lucky or unlucky streak, and the ties between photos are estimated.
_SHARE_OF_ALPHA = 0.25


def _difference(pairing: Pairing, name: str, alpha: float) -> Difference:
    change, paired = pairing.change_of(name, alpha), pairing.figure(name)
    gap, least = change.new - change.old, paired.least_reach(alpha) if paired else 0
    return difference(change.old, change.new, max(gap - change.interval[0], change.interval[1] - gap, least), 1)


def _lead(pairing: Pairing, alpha: float, figures: int) -> Lead | None:
    """By the first of so many figures that shows a difference."""
    first, second, score = pairing.old, pairing.new, None
    for figure in pairing.figures[:figures] if pairing.units >= FEWEST_TRIALS else []:
        change = _difference(pairing, figure.name, alpha)
        score, rose = score or change, moved(change, SMALLEST_LEAD)
        way = rose if figure.direction == "higher" else -rose
        if way and way * (score.new - score.old) >= -TIED_SCORES:
            better, worse = (second, first) if way > 0 else (first, second)
            low, high = sorted(rose * end for end in change.interval)
            return Lead(
                probe=first.probe,
                better=better.encoder,
                worse=worse.encoder,
                by="score" if change is score else figure.name,
                label=figure.label,
                difference=round(abs(change.new - change.old), 6),
                interval=(low, high),
                trials=len(pairing.pairs),
            )
    return None


def _pairings(found: Findings) -> list[Pairing]:
    rows: dict[str, list[ProbeResult]] = defaultdict(list)
    for result in found.ranked():
        rows[result.probe].append(result)
    pairs = [pair for probe in sorted(rows) for pair in combinations(rows[probe], 2)]
    return [Pairing.of_shared(one, other) for one, other in pairs if one.shares_photos_with(other)]


def _run_alpha(pairings: list[Pairing]) -> float:
    return _SHARE_OF_ALPHA * ALPHA / max(len(pairings), 1)


def ranking(found: Findings) -> list[Lead]:
    """The pairs that are shown to differ. Among equal encoders, at most 5% of runs name any."""
    pairings = _pairings(found)
    return [lead for one in pairings if (lead := _lead(one, _run_alpha(pairings), figures=2))]


def probe_leads(found: Findings) -> list[Lead]:
    """The further pairs whose scores differ when their probe is taken alone, with a 5% chance of its own."""
    pairings = _pairings(found)
    pairs_of = Counter(one.new.probe for one in pairings)
    unranked = [one for one in pairings if not _lead(one, _run_alpha(pairings), figures=2)]
    return [lead for one in unranked if (lead := _lead(one, ALPHA / pairs_of[one.new.probe], figures=1))]
