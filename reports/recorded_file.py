"""`recorded.json`: how public encoders answered each drawn trial. docs/record_encoders.py writes it."""

from __future__ import annotations

from functools import cache
from importlib.resources import files

from latent_probes.numerics.intervals import Verdict
from latent_probes.results.schema import Proportion, Record


class Answers(Record):
    """One encoder on one probe."""

    verdict: Verdict
    #: The score of each trial, in the order of the probe's digests.
    rates: list[Proportion]


class RecordedEncoder(Record):
    spec: str
    #: The commit of its weights on the hub, and the `fingerprint` and `readout` as a run's results hold them.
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
    """The recording that comes with the package."""
    return Recording.model_validate_json((files("latent_probes.reports") / "recorded.json").read_text())
