"""Which encoders are significantly better than which, probe by probe, on the trials that they share."""

from __future__ import annotations

from collections import Counter, defaultdict
from itertools import combinations

from latent_probes.common.limits import MIN_TRIALS
from latent_probes.gate.compare import ALPHA, significant_sign
from latent_probes.gate.pairing import Pairing
from latent_probes.results.results import RankedPair
from latent_probes.results.schema import PartialResults, ProbeResult

#: A smaller difference is never a lead, even if it is significant. Half precision changes a model's score by less.
MIN_LEAD = 0.01
#: Scores this close are a tie, which the second figure may break either way. Further apart, it must agree with them.
TIED_SCORES = 0.05
#: The pairs share a quarter of `ALPHA`. It is halved for the two figures, and halved again because the test is
#: approximate: a probe that stops early stops on a lucky or unlucky streak, and the inflation is an estimate.
_RANKING_ALPHA = 0.25 * ALPHA


def ranking(results: PartialResults) -> list[RankedPair]:
    """The pairs of encoders that differ significantly. Among equal encoders, at most 5% of runs name any."""
    pairings = _pairings(results)
    leads = [_lead_in_run(pairing, len(pairings)) for pairing in pairings]
    return [lead for lead in leads if lead]


def probe_leads(results: PartialResults) -> list[RankedPair]:
    """The further pairs whose scores differ at the 5% level for their probe alone, uncorrected for other probes."""
    pairings = _pairings(results)
    pair_counts = Counter(pairing.new.probe for pairing in pairings)
    unranked = [pairing for pairing in pairings if not _lead_in_run(pairing, len(pairings))]
    leads = [_lead(pairing, ALPHA / pair_counts[pairing.new.probe], figures=1) for pairing in unranked]
    return [lead for lead in leads if lead]


def _pairings(results: PartialResults) -> list[Pairing]:
    by_probe: dict[str, list[ProbeResult]] = defaultdict(list)
    for result in results.ranked():
        by_probe[result.probe].append(result)
    return [
        Pairing.on_shared_trials(first, second)
        for probe in sorted(by_probe)
        for first, second in combinations(by_probe[probe], 2)
        if first.shares_photos_with(second)
    ]


def _lead_in_run(pairing: Pairing, pairs_in_run: int) -> RankedPair | None:
    return _lead(pairing, _RANKING_ALPHA / pairs_in_run, figures=2)


def _lead(pairing: Pairing, alpha: float, figures: int) -> RankedPair | None:
    """Rank the pair by the first figure that differs significantly, trying no more than `figures` of them."""
    if pairing.independent_trials < MIN_TRIALS:
        return None
    score_rise = 0.0
    for position, figure in enumerate(pairing.figures[:figures]):
        change = pairing.difference(figure.name, alpha, "conservative")
        if position == 0:
            score_rise = change.new - change.old
        sign = significant_sign(change, MIN_LEAD)
        winner = sign if figure.direction == "higher" else -sign  # 1 for the second encoder, and -1 for the first
        if not winner or winner * score_rise < -TIED_SCORES:
            continue
        better, worse = (pairing.new, pairing.old) if winner > 0 else (pairing.old, pairing.new)
        low, high = sorted(sign * end for end in change.interval)
        return RankedPair(
            probe=better.probe,
            better=better.encoder,
            worse=worse.encoder,
            by="score" if position == 0 else figure.name,
            label=figure.label,
            difference=round(abs(change.new - change.old), 6),
            interval=(low, high),
            trials=len(pairing.pairs),
        )
    return None
