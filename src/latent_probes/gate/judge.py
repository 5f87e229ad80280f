"""The one judge. It starts from what the baseline and the settings demand, not from what happened to run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from latent_probes.errors import IncomparableError
from latent_probes.gate.compare import compare
from latent_probes.gate.demands import demanded
from latent_probes.gate.drift import drift, read_alike, require_comparable, same_weights
from latent_probes.gate.parity import parity
from latent_probes.gate.policy import Policy
from latent_probes.gate.references import own_references
from latent_probes.gate.verdict import conclude, nothing_compared, row_reasons
from latent_probes.results.baseline import counterpart, for_the_record, require_same_sample
from latent_probes.results.model import Results
from latent_probes.results.records import Comparison, Findings, Gap, ProbeResult


@dataclass(frozen=True)
class _Reference:
    """What an encoder is compared with: a column of the baseline, or of the run itself."""

    source: Findings
    name: str

    @property
    def results(self) -> list[ProbeResult]:
        return [result for result in self.source.results if result.encoder == self.name]


class _Case:
    def __init__(self, results: Results, baseline: Results | None, policy: Policy) -> None:
        self.measured, self.results = results, _unjudged(results)
        self.baseline, self.policy, self.jobs = baseline, policy, results.jobs
        self.planned = {(probe, name) for job in self.jobs for name, probes in job.cells.items() for probe in probes}
        self.references, self.chosen = self._references(), baseline is None and policy.against is not None

    def _references(self) -> dict[str, _Reference]:
        encoders, baseline = self.results.encoders, self.baseline
        if baseline is None:
            own = own_references(encoders, self.policy.against)
            return {name: _Reference(self.results, against) for name, against in own.items()}
        matches = {
            name: counterpart(baseline, name, info.block) for name, info in encoders.items() if not info.compressed
        }
        return {name: _Reference(baseline, against) for name, against in matches.items() if against}

    def cells(self) -> Iterator[tuple[str, str]]:
        """Every cell that was planned, is in the baseline or is required. Compressed columns only inform."""
        for name in (name for name, info in self.results.encoders.items() if not info.compressed):
            probes = {probe for probe, encoder in self.planned if encoder == name} | set(self.policy.required)
            if reference := self.references.get(name):
                probes |= {result.probe for result in reference.results}
            yield from ((probe, name) for probe in sorted(probes))

    def rule_on_cell(self, probe: str, name: str, into: Findings) -> None:
        reference = self.references.get(name)
        old = reference.source.get(probe, reference.name) if reference else None
        new = into.get(probe, name)
        if new is not None:
            new.required = self.policy.required_rate(probe, new.bar)
            if reference and (comparison := self._compare(reference, old, new)):
                into.comparison.append(comparison)
            return
        if probe not in self.policy.insisted and not demanded(self.jobs, probe, name, old):
            return
        gap = next((gap for gap in into.gaps if (gap.probe, gap.encoder, gap.search) == (probe, name, False)), None)
        if gap is None:
            into.gaps.append(gap := Gap(probe=probe, encoder=name, status="not-run", reason="The results lack it."))
        gap.required = probe in self.policy.required
        if old is not None:
            excused = gap.status == "not-applicable" and self.policy.direction(probe) == "ignored"
            reason = f"the baseline has it and this run lacks it ({gap.reason.rstrip('.')})"
            if gap.status == "not-applicable" and not excused:
                reason += ". If that is meant, leave it out with -m, or give --probe-direction PROBE=ignored"
            into.comparison.append(
                Comparison(
                    probe=probe, encoder=name, against=old.encoder, change="regressed", fails=not excused, reason=reason
                )
            )

    def _compare(self, reference: _Reference, old: ProbeResult | None, new: ProbeResult) -> Comparison | None:
        before, after = reference.source.encoders[reference.name], self.results.encoders[new.encoder]
        try:
            require_comparable(reference.name, before, after, chosen=self.chosen)
            goal = after.sweep is not None and new.probe == self.policy.goal
            return compare(old, new, self.policy, same_weights=same_weights(before, after), goal=goal) if old else None
        except IncomparableError as error:
            return Comparison(
                probe=new.probe,
                encoder=new.encoder,
                against=reference.name,
                change="incomparable",
                fails=True,
                reason=str(error),
            )

    def rule_on_drift(self, name: str, into: Findings) -> None:
        if reference := self.references.get(name):
            before, after = reference.source.encoders[reference.name], self.results.encoders[name]
            if before.readout and after.readout and (self.chosen or read_alike(before, after)):
                into.drift.append(drift(reference.name, before, name, after, self.policy))
                into.parity.append(parity(self.measured, name, reference.name, before, self.baseline is None))

    def absent_encoders(self) -> list[str]:
        held = dict.fromkeys(result.encoder for result in self.baseline.results) if self.baseline else {}
        held = {name: None for name in held if self.baseline and not self.baseline.encoders[name].compressed}
        matched = {reference.name for reference in self.references.values()}
        return [name for name in held if name not in matched]


def _unjudged(results: Results) -> Results:
    """A copy without what an earlier judgement left, under another baseline or other settings."""
    return results.model_copy(
        update={
            "run": results.run.model_copy(),
            "results": [result.model_copy(update={"required": None}) for result in results.results],
            "gaps": [gap.model_copy(update={"required": False}) for gap in results.gaps],
            "comparison": [],
            "drift": [],
            "parity": [],
            "left_out": [],
        }
    )


def judge(results: Results, baseline: Results | None, policy: Policy) -> Results:
    """The results with their comparisons, drift, sweeps, ranking and verdict."""
    if baseline:
        require_same_sample(baseline.run, results.run.seed, results.run.sampler)
    case = _Case(results, baseline, policy)
    results, run = case.results, case.results.run
    for probe, name in list(case.cells()):
        case.rule_on_cell(probe, name, results)
    results.left_out = list(_left_out(case))
    for name in results.encoders:
        case.rule_on_drift(name, results)
    absent = case.absent_encoders()
    if baseline and run.encoders_left_out is None:
        run.encoders_left_out = absent
    run.encoders_missing = [name for name in absent if name not in (run.encoders_left_out or [])]
    run.has_baseline, run.against = baseline is not None, policy.against if case.chosen else None
    run.policy = policy.model_dump()
    results.baseline = for_the_record(baseline) if baseline else None
    run.goal = policy.goal if any(probe == policy.goal for probe, _ in case.planned) else None
    return conclude(results)


def _left_out(case: _Case) -> Iterator[Gap]:
    present = {(row.probe, row.encoder) for row in case.results.results}
    present |= {(gap.probe, gap.encoder) for gap in case.results.gaps if not gap.search}
    for probe, name in case.cells():
        if (probe, name) not in present:
            required = probe in case.policy.required
            yield Gap(probe=probe, encoder=name, status="not-run", reason="It was not selected.", required=required)


def judge_cell(results: Results, baseline: Results | None, policy: Policy, probe: str, name: str) -> Results:
    """The same for one cell, while the rest of the run is still to come. Drift falls to an encoder's first probe."""
    case = _Case(results, baseline, policy)
    results = case.results
    if not results.encoders[name].compressed:
        case.rule_on_cell(probe, name, results)
    if any(job.cells.get(name, [])[:1] == [probe] for job in case.jobs):
        case.rule_on_drift(name, results)
    return results


def cell_reasons(judged: Results) -> list[str]:
    """Why a cell's test fails, with the trials that changed most."""
    changed = [line for comparison in judged.comparison if comparison.fails for line in comparison.most_changed]
    return [*row_reasons(judged), *(f"  changed most: {line}" for line in changed)]


def require_compared(judged: Results) -> None:
    """For the fronts that raise where a baseline cannot be applied at all, instead of giving a verdict."""
    for comparison in judged.comparison:
        if comparison.change == "incomparable":
            raise IncomparableError(comparison.reason)
    if (judged.run.has_baseline or judged.run.against) and not judged.comparison:
        raise IncomparableError(nothing_compared(judged))
