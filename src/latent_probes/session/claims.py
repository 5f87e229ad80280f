"""Running a claim's test, once for each seed of the stand-in, and judging it."""

from __future__ import annotations

import inspect
from collections import Counter
from typing import Any

import pytest

from latent_probes.encoders.spec import LINE_UP
from latent_probes.encoders.stand_in import StandIn
from latent_probes.probing.claims import CLAIMS, RETRIEVALS
from latent_probes.results.model import ClaimStatus, Findings, Seeds
from latent_probes.session.state import Slot
from latent_probes.settings import Settings

#: The stand-in's claims are judged over k-means seeds 0 to 9, whatever the run's own seed.
SEEDS = 10


def _over_seeds(measured: list[dict[str, Any]], held: int) -> Seeds:
    numbers = {key: [m[key] for m in measured] for key, value in measured[0].items() if not isinstance(value, str)}
    return Seeds(
        count=len(measured),
        held=held,
        ranges={key: (min(values), max(values)) for key, values in numbers.items()},
        retrieved=dict(Counter(m["retrieved"] for m in measured if "retrieved" in m).most_common()),
    )


def check_claim(test: pytest.Function, slot: Slot, found: Findings, settings: Settings) -> None:
    __tracebackhide__ = True
    claim = CLAIMS[slot.id]
    arguments: dict[str, Any] = {name: test.funcargs[name] for name in inspect.signature(test.obj).parameters}
    study, model = arguments["study"], arguments[claim.model]
    measured, refutations = [], []
    for subject in [model.with_seed(seed) for seed in range(SEEDS)] if isinstance(model, StandIn) else [model]:
        study.subject, study.measured = subject, {}
        try:
            test.obj(**arguments | {claim.model: subject})
        except AssertionError as error:
            refutations.append(error)
        measured.append(study.measured)

    held = len(measured) - len(refutations)
    status: ClaimStatus = "confirmed" if not refutations else "unstable" if held else "refuted"
    known = next(test.iter_markers("claim")).kwargs.get("known")
    if slot.kind == "extension":  # only a claim that the user asked of their checkpoint is expected to hold
        asked = settings.claims_as == claim.model and claim.experiment in RETRIEVALS and slot.encoder not in LINE_UP
        known = None if asked else "unchecked"
    surprise = status != "refuted" if known == "refuted" else status != "confirmed" and known is None
    result = claim.result(slot.encoder, status, measured=measured[0], readouts=study.readouts, surprise=surprise)
    if len(measured) > 1:
        result.seeds = _over_seeds(measured, held)
    (found.claims if slot.kind == "claim" else found.extensions).append(result)

    if surprise and known == "refuted":
        pytest.fail(f"{claim.id} is known to be refuted, but is now {status}: {measured[0]}", pytrace=False)
    if surprise:
        raise refutations[0]
    if refutations:
        pytest.xfail(f"{status}: {str(refutations[0]).splitlines()[0]}")
