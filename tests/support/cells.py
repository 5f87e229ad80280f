"""Results made of chosen numbers, for calling the judge with no model."""

import numpy as np

from latent_probes.numerics import intervals
from latent_probes.results.results import Results, RunInfo
from latent_probes.results.schema import EncoderInfo, MetricValue, ProbeResult
from latent_probes.runner.stopping import Stopping

AUTO = Stopping(12, 96, True, (intervals.BAR,))


def correlated(rng, rate, correlation, size):
    """Each trial has its own rate, drawn around the true one, and asks four questions at that rate."""
    weight = 1 / correlation - 1
    return rng.binomial(4, rng.beta(rate * weight, (1 - rate) * weight, size)) / 4


def stopped(rates):
    """The rates up to where `--probe-trials auto` would stop."""
    return next((rates[: r.stop] for r in AUTO.rounds() if AUTO.settled(rates[: r.stop])), rates)


def cell(probe, encoder, margins, rates=None, shares=None, **more):
    """A result with one trial for each margin. By default a trial hits if its margin is positive."""
    margins = np.clip(margins, -1, 1)
    rates = np.asarray(margins > 0 if rates is None else rates, dtype=float)
    shares = [None] * len(rates) if shares is None else np.clip(shares, 0, 1).tolist()
    trials = [
        {"index": i, "digest": str(i), "rate": rate, "margin": margin, "share": share}
        for i, (margin, rate, share) in enumerate(zip(margins.tolist(), rates.tolist(), shares, strict=True))
    ]
    facts = {"verdict": "fail", "score": rates.mean(), "interval": (0, 1), "margin": margins.mean(), "share": shares[0]}
    score = MetricValue(name="score", label="score", value=rates.mean(), interval=(0, 1), bar=intervals.BAR)
    return ProbeResult(
        probe=probe, encoder=encoder, trials=trials, figures=[score], **facts | {"grows_with": "trials"} | more
    )


def results_of(rows, sweep=None, specs=None):
    def info(name):
        spec = (specs or {}).get(name, "toy")
        return EncoderInfo(
            spec=spec, status="ok", readout="custom", sweep=sweep, anchors=["ADwAAA=="], stand_in=spec == "var"
        )

    encoders = {row.encoder: info(row.encoder) for row in rows}
    return Results(complete=True, run=RunInfo(seed=0, trials=12, sampler=1), encoders=encoders, results=rows)
