"""The verdict on the merged results of several jobs. It is the one that a single run would give, or an error."""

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
from latent_probes.results.results import Results

_REMEDY = "Merge jobs of one run, or gate the merged results of ungated jobs with latent-probes compare."


def merge_and_judge(parts: Mapping[str, Results]) -> Results:
    """Merge the results of jobs, given by file name, and judge them again as one run.

    Their own verdicts are not enough: a sweep has only one first step, and one job may have what another lacks.
    """
    merged, (first, *others) = merge(parts), parts.values()
    if not others:  # it may be all that is left of several jobs, unless it covers its whole baseline
        is_whole = first.run.has_baseline and not (first.left_out or first.run.encoders_left_out)
        return conclude(first if is_whole else merged)
    _require_named_sweeps(parts)
    if any(part.run.policy is None for part in parts.values()):  # from before release 0.3: it cannot be judged again
        _require_unsplit_sweeps(parts)
        return conclude(merged)

    baseline = _common_baseline(parts)
    judged = judge(merged, baseline, _common_policy(parts))
    if baseline is None:
        _require_same_trials(judged)
    return judged


def _common_baseline(parts: Mapping[str, Results]) -> Results | None:
    (first_file, first), *others = parts.items()
    for file, other in others:
        if first.baseline == other.baseline:
            continue
        both_gated = first.baseline and other.baseline
        cause = "against different baselines" if both_gated else "one with a baseline and one without"
        raise IncomparableError(f"{first_file} and {file} conflict: they were run {cause}. {_REMEDY}")
    return first.baseline


def _common_policy(parts: Mapping[str, Results]) -> Policy:
    """The union of the jobs' policies. Each job must agree with it on the probes that it ran, and may omit the rest."""
    policies = {file: Policy.model_validate(part.run.policy) for file, part in parts.items()}
    union = next(iter(policies.values())).model_copy(deep=True, update={"insisted": []})
    for policy in policies.values():
        union.tolerances |= policy.tolerances
        union.directions |= policy.directions
        union.required |= policy.required
        union.goal = union.goal or policy.goal
    for file, policy in policies.items():
        probes = {probe for job in parts[file].jobs for planned in job.cells.values() for probe in planned}
        if option := _differing_option(policy, union, probes):
            raise IncomparableError(f"{file} conflicts with the other jobs: its --probe-{option} differs. {_REMEDY}")
    return union


def _differing_option(policy: Policy, union: Policy, probes: set[str]) -> str | None:
    if policy.goal not in (None, union.goal):
        return "goal"
    if any(union.required[probe] != rate for probe, rate in policy.required.items()):
        return "require"
    for probe in sorted(probes):
        expected = _settings_for(union, probe)
        for option, value in _settings_for(policy, probe).items():
            if value != expected[option]:
                return option
    return None


def _settings_for(policy: Policy, probe: str) -> dict[str, Any]:
    """By option, all the settings that affect a probe's comparison."""
    of_figures = {key: value for key, value in policy.tolerances.items() if key.startswith(f"{probe}:")}
    of_diagnostics = [policy.named_tolerance(probe, name) for name in DIAGNOSTIC_TOLERANCES]
    return {
        "tolerance": (policy.given_tolerance(probe), of_figures, of_diagnostics),
        "direction": (policy.direction(probe), probe in policy.directions),
        "allow-undecided": policy.allow_undecided,
        "drift": policy.lowest_cosine,
        "against": policy.against,
    }


def _steps_by_sweep(part: Results) -> dict[str, list[str]]:
    steps = defaultdict(list)
    for name, info in part.encoders.items():
        if info.sweep:
            steps[info.sweep].append(name)
    return steps


def _require_named_sweeps(parts: Mapping[str, Results]) -> None:
    """Refuse unnamed sweeps whose SPECs differ only in digits.

    An unnamed sweep is called by its glob, so two halves of one sweep would be judged as two sweeps.
    """
    unnamed = [
        (file, sweep, re.sub(r"\d+", "", part.encoders[steps[0]].spec))
        for file, part in parts.items()
        for sweep, steps in _steps_by_sweep(part).items()
        if not steps[0].startswith(f"{sweep}/")
    ]
    for (file, sweep, pattern), (other_file, other_sweep, other_pattern) in combinations(unnamed, 2):
        if file != other_file and sweep != other_sweep and pattern == other_pattern:
            raise IncomparableError(
                f"{file} and {other_file} have the sweeps {sweep} and {other_sweep}, which look like parts of one. Run "
                "them with --probe-model NAME=GLOB: one name makes them one sweep, and two names keep them apart."
            )


def _require_unsplit_sweeps(parts: Mapping[str, Results]) -> None:
    by_file = {file: _steps_by_sweep(part) for file, part in parts.items()}
    for (file, sweeps), (other_file, other_sweeps) in combinations(by_file.items(), 2):
        for sweep in sweeps.keys() & other_sweeps.keys():
            if sweeps[sweep] != other_sweeps[sweep]:
                raise IncomparableError(
                    f"{file} and {other_file} each hold part of the sweep {sweep}, and a release before 0.3 did not "
                    "store what is needed to judge them as one. Run those jobs again."
                )


def _require_same_trials(judged: Results) -> None:
    """Refuse a column that ran other trials, or searched another index, than its reference. One run never does."""
    for comparison in judged.comparison:
        new, old = judged.get(comparison.probe, comparison.encoder), judged.get(comparison.probe, comparison.against)
        if not (new and old):
            continue
        indexes = {result.gallery.indexed_by for result in (new, old) if result.gallery}
        if comparison.change == "incomparable" or comparison.trials < comparison.baseline_trials:
            cause = f"ran {comparison.probe} on other trials than {comparison.against}"
            remedy = "Give every job the same photos and the same --probe-trials N, or the same --probe-baseline."
        elif len(indexes) > 1 and comparison.direction != "ignored":
            cause = f"searched another index than that of {comparison.against}"
            remedy = "Run the sweep as one job."
        else:
            continue
        raise IncomparableError(
            f"{comparison.encoder} {cause}, which another job ran, so they cannot be judged as one. {remedy}"
        )
