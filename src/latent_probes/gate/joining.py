"""The verdict on merged jobs. It is the one that a single run would give, or the jobs are refused."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations
from typing import Any

from latent_probes.errors import IncomparableError
from latent_probes.gate.judge import judge
from latent_probes.gate.policy import DIAGNOSTIC_TOLERANCES, Policy
from latent_probes.gate.verdict import conclude
from latent_probes.results.merge import merge
from latent_probes.results.model import Results

_ONE_RUN = "Merge jobs of one run, or gate the merged results of ungated jobs with latent-probes compare."


def joined(parts: Mapping[str, Results]) -> Results:
    """Jobs are judged again as one, since a sweep has one first step and one job may lack what another has."""
    total = merge(parts)
    if len(parts) == 1:
        return conclude(total)
    _require_named_sweeps(parts)
    if any(part.run.policy is None for part in parts.values()):
        _require_whole_sweeps(parts)
        return conclude(total)
    baseline, missing = _one_baseline(parts), total.run.encoders_missing
    total.run.encoders_left_out = [name for name in baseline.encoders if name not in missing] if baseline else []
    judged = judge(total, baseline, _one_policy(parts))
    judged.run.encoders_left_out, judged.run.encoders_missing = [], missing
    if baseline is None:
        _require_serial_trials(judged)
    return conclude(judged)


def _one_baseline(parts: Mapping[str, Results]) -> Results | None:
    (first, one), *others = parts.items()
    for file, other in others:
        if one.baseline != other.baseline:
            cause = (
                "against different baselines"
                if one.baseline and other.baseline
                else "one with a baseline and one without"
            )
            raise IncomparableError(f"{first} and {file} conflict: they were run {cause}. {_ONE_RUN}")
    return one.baseline


def _rules(policy: Policy, probe: str) -> dict[str, Any]:
    """All that decides a probe's comparison."""
    figures = {key: value for key, value in policy.tolerances.items() if key.startswith(f"{probe}:")}
    diagnostics = [policy.named_tolerance(probe, name) for name in DIAGNOSTIC_TOLERANCES]
    return {
        "tolerance": (policy.given_tolerance(probe), figures, diagnostics),
        "direction": (policy.direction(probe), probe in policy.directions),
        "allow-undecided": policy.allow_undecided,
        "drift": policy.lowest_cosine,
        "against": policy.against,
    }


def _one_policy(parts: Mapping[str, Results]) -> Policy:
    """A job need only have the settings of its own probes."""
    policies = {file: Policy.model_validate(part.run.policy) for file, part in parts.items()}
    whole = next(iter(policies.values())).model_copy(deep=True, update={"insisted": []})
    for policy in policies.values():
        whole.tolerances |= policy.tolerances
        whole.directions |= policy.directions
        whole.required |= policy.required
        whole.goal = whole.goal or policy.goal
    for file, policy in policies.items():
        differing = ["goal"] if policy.goal not in (None, whole.goal) else []
        differing += ["require" for probe, rate in policy.required.items() if whole.required[probe] != rate]
        for probe in {probe for job in parts[file].jobs for probes in job.cells.values() for probe in probes}:
            differing += [name for name, rule in _rules(policy, probe).items() if rule != _rules(whole, probe)[name]]
        if differing:
            raise IncomparableError(
                f"{file} conflicts with the other jobs: its --probe-{differing[0]} differs. {_ONE_RUN}"
            )
    return whole


def _sweeps(part: Results) -> dict[str, list[str]]:
    steps = defaultdict(list)
    for name, info in part.encoders.items():
        if info.sweep:
            steps[info.sweep].append(name)
    return steps


def _require_named_sweeps(parts: Mapping[str, Results]) -> None:
    """A sweep with no name is called by its glob, so the halves of one would pass for two."""
    unnamed = [
        (file, sweep, re.sub(r"\d+", "", part.encoders[steps[0]].spec))
        for file, part in parts.items()
        for sweep, steps in _sweeps(part).items()
        if not steps[0].startswith(f"{sweep}/")
    ]
    for (file, sweep, form), (other_file, other, other_form) in combinations(unnamed, 2):
        if file != other_file and sweep != other and form == other_form:
            raise IncomparableError(
                f"{file} and {other_file} have the sweeps {sweep} and {other}, which look like parts of one. Run them "
                "with --probe-model NAME=GLOB: one name makes them one sweep, and two names keep them apart."
            )


def _require_whole_sweeps(parts: Mapping[str, Results]) -> None:
    for (file, one), (other_file, other) in combinations(parts.items(), 2):
        for sweep in _sweeps(one).keys() & _sweeps(other).keys():
            if _sweeps(one)[sweep] != _sweeps(other)[sweep]:
                raise IncomparableError(
                    f"{file} and {other_file} each hold part of the sweep {sweep}, and a release before 0.3 did not "
                    "store what is needed to judge them as one. Run those jobs again."
                )


def _require_serial_trials(judged: Results) -> None:
    """In one run, every step is asked exactly what the first was."""
    remedy = "Give every job the same photos and the same --probe-trials N, or the same --probe-baseline."
    for comparison in judged.comparison:
        step, first = (judged.get(comparison.probe, name) for name in (comparison.encoder, comparison.against))
        if not (step and first):
            continue
        indexes = {result.gallery.indexed_by for result in (step, first) if result.gallery}
        if comparison.change == "incomparable" or comparison.trials < comparison.baseline_trials:
            cause = f"ran {comparison.probe} on other trials than {comparison.against}"
        elif len(indexes) > 1 and comparison.direction != "ignored":
            cause, remedy = f"searched another index than that of {comparison.against}", "Run the sweep as one job."
        else:
            continue
        raise IncomparableError(
            f"{comparison.encoder} {cause}, which another job ran, so they cannot be judged as one. {remedy}"
        )
