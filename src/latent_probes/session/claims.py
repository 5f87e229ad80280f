"""Running a claim's test, once for each seed of the stand-in, and recording how it went."""

from __future__ import annotations

import inspect
from collections import Counter
from typing import Any

import pytest

from latent_probes.encoders.spec import LINE_UP
from latent_probes.encoders.stand_in import StandIn
from latent_probes.errors import ProbeError
from latent_probes.experiments import Study
from latent_probes.options.settings import Settings
from latent_probes.probe import Claim, built_in_claims
from latent_probes.results.records import ClaimStatus, Seeds
from latent_probes.runner.plan import Task
from latent_probes.session.pytest_internals import argument_names
from latent_probes.session.state import ProbeTest

#: The stand-in's claims are judged over k-means seeds 0 to 9, whatever the run's own seed.
SEEDS = 10


def _over_seeds(measured: list[dict[str, Any]], held: int) -> Seeds:
    numeric = [key for key, value in measured[0].items() if not isinstance(value, str)]
    numbers = {key: [m[key] for m in measured if key in m] for key in numeric}
    return Seeds(
        count=len(measured),
        held=held,
        ranges={key: (min(values), max(values)) for key, values in numbers.items()},
        retrieved=dict(Counter(m["retrieved"] for m in measured if "retrieved" in m).most_common()),
    )


def _known(item: pytest.Function, claim: Claim, task: Task, settings: Settings) -> str | None:
    """What is expected of it. None is that it holds, and "unchecked" is nothing."""
    if claim.id not in built_in_claims():
        return claim.known or ("unchecked" if item.get_closest_marker("xfail") else None)
    if task.kind == "claim":
        return claim.known
    asked_by_user = settings.claims_as == claim.model and claim.is_retrieval and task.encoder not in LINE_UP
    return None if asked_by_user else "unchecked"


def check_claim(item: pytest.Function, test: ProbeTest, settings: Settings) -> None:
    __tracebackhide__ = True
    claim, task, fixture = test.claim, test.task, test.fixture
    assert claim is not None and task is not None and fixture is not None
    if inspect.iscoroutinefunction(item.obj):
        raise ProbeError(f"{item.name} is async, so its assertions would not run. Make it a plain function.")
    arguments: dict[str, Any] = {name: item.funcargs[name] for name in argument_names(item)}
    model = arguments.get(fixture)
    study = given if isinstance(given := item.funcargs.get("study"), Study) else None
    measured, refutations = [], []
    for subject in [model.with_seed(seed) for seed in range(SEEDS)] if isinstance(model, StandIn) else [model]:
        if study:
            study.subject, study.measured = subject or item.funcargs[fixture], {}  # type: ignore[assignment]
        try:
            item.obj(**arguments | ({fixture: subject} if subject else {}))
        except AssertionError as error:
            refutations.append(error)
        measured.append(study.measured if study else {})

    held = len(measured) - len(refutations)
    status: ClaimStatus = "confirmed" if not refutations else "unstable" if held else "refuted"
    known = _known(item, claim, task, settings)
    surprise = status != "refuted" if known == "refuted" else status != "confirmed" and known is None
    readouts = study.readouts if study else {}
    result = claim.result(task.encoder, status, measured=measured[0], readouts=readouts, surprise=surprise)
    if len(measured) > 1:
        result.seeds = _over_seeds(measured, held)
    (test.found.claims if task.kind == "claim" else test.found.extensions).append(result)

    if surprise and known == "refuted":
        pytest.fail(f"{claim.id} is known to be refuted, but is now {status}: {measured[0]}", pytrace=False)
    if surprise:
        raise refutations[0]
    if refutations:
        first_line = str(refutations[0]).partition("\n")[0]
        pytest.xfail(f"{status}: {first_line}")
