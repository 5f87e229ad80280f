"""`recorded.json`: how public encoders answered each drawn trial. docs/record_encoders.py writes it."""

from __future__ import annotations

from functools import cache
from importlib.resources import files

from latent_probes.numerics.stats import Verdict
from latent_probes.results.readings import Record, Share


class Answers(Record):
    verdict: Verdict
    #: The score of each trial, in the order of the probe's digests.
    rates: list[Share]


class RecordedEncoder(Record):
    spec: str
    #: The commit of its weights on the hub, and the digest of its files that a run's results also hold.
    revision: str
    fingerprint: str | None
    readout: str | None
    versions: dict[str, str]
    probes: dict[str, Answers] = {}


class Recording(Record):
    seed: int
    sampler: int
    trials: int
    #: For each probe, the digest of each trial's images.
    digests: dict[str, list[str]] = {}
    encoders: dict[str, RecordedEncoder] = {}


@cache
def shipped() -> Recording:
    return Recording.model_validate_json((files("latent_probes.reports") / "recorded.json").read_text())
