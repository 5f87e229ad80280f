"""The judge: it compares a run with its baseline under the policy, and gives the verdict.

It goes through the cells (a probe and an encoder) that the plan, the baseline and the policy call for, and not just
those that ran. So a probe that has gone missing fails the gate.
"""

from __future__ import annotations

from dataclasses import dataclass

from latent_probes.common.limits import MIN_TRIALS
from latent_probes.errors import IncomparableError
from latent_probes.gate import vectors
from latent_probes.gate.compare import compare, too_few_trials
from latent_probes.gate.curves import add_breaking_points, require_same_ladder
from latent_probes.gate.policy import Policy
from latent_probes.gate.references import reference_of
from latent_probes.gate.selection import was_selected
from latent_probes.gate.verdict import conclude, nothing_compared
from latent_probes.results.baseline import embedded_copy, require_same_sample
from latent_probes.results.curves import breaking_curves
from latent_probes.results.results import Results
from latent_probes.results.schema import Comparison, EncoderInfo, MissingResult, PartialResults, ProbeResult


def judge(results: Results, baseline: Results | None, policy: Policy) -> Results:
    """A copy of the results with their comparisons, drift, ranking, advice and verdict."""
    if baseline:
        require_same_sample(baseline.run, results.run.seed, results.run.sampler)
    gate = _Gate(results, baseline, policy)
    judged = gate.judged
    for probe, encoder in gate.cells():
        gate.rule_on_cell(probe, encoder)
    judged.left_out = gate.cells_left_out()
    for encoder in judged.encoders:
        gate.rule_on_small_samples(encoder)
        gate.rule_on_vectors(encoder)

    run = judged.run
    run.encoders_left_out = gate.unmatched_baseline_encoders() if baseline else None
    run.has_baseline = baseline is not None
    run.against = gate.against
    run.policy = policy.model_dump()
    run.goal = policy.goal if any(probe == policy.goal for probe, _ in gate.planned) else None
    judged.baseline = embedded_copy(baseline) if baseline else None
    return conclude(judged)


def judge_cell(results: Results, baseline: Results | None, policy: Policy, probe: str, name: str) -> Results:
    """Judge one cell while the run is still going, so that its own test can fail. No verdict is added.

    An encoder's vectors are judged with its first probe.
    """
    gate = _Gate(results, baseline, policy)
    if not results.encoders[name].compressed:
        gate.rule_on_cell(probe, name)
    if any(job.cells.get(name, [])[:1] == [probe] for job in gate.jobs):
        gate.rule_on_vectors(name)
    return gate.judged


def require_compared(judged: Results) -> None:
    """Raise `IncomparableError` if a probe could not be compared, or none was. `evaluate` and `compare` call this."""
    for comparison in judged.comparison:
        if comparison.change == "incomparable":
            raise IncomparableError(comparison.reason)
    if (judged.run.has_baseline or judged.run.against) and not judged.comparison:
        raise IncomparableError(nothing_compared(judged))


@dataclass(frozen=True)
class _ReferenceColumn:
    """The column that an encoder is gated against, in the baseline or in the run itself."""

    source: PartialResults
    name: str

    @property
    def info(self) -> EncoderInfo:
        return self.source.encoders[self.name]

    @property
    def probes(self) -> set[str]:
        return {result.probe for result in self.source.results if result.encoder == self.name}

    def may_give_more_than(self, new: EncoderInfo) -> bool:
        """Whether `new` is a server or an export, and this is not. Lacking patches or text is then no regression."""
        return new.deployed_as not in (None, self.info.deployed_as)

    def result(self, probe: str) -> ProbeResult | None:
        return self.source.get(probe, self.name)


class _Gate:
    """One judgement in progress. The `rule_on_` methods add rows to `judged`, and leave `measured` as it was."""

    def __init__(self, measured: Results, baseline: Results | None, policy: Policy) -> None:
        self.measured, self.baseline, self.policy = measured, baseline, policy
        self.judged = _without_judgement(measured)
        self.jobs = measured.jobs
        self.planned = {(probe, name) for job in self.jobs for name, probes in job.cells.items() for probe in probes}
        #: The column that `--probe-against` names. A baseline takes precedence.
        self.against = policy.against if baseline is None else None
        self.references: dict[str, _ReferenceColumn] = {}
        for name in measured.encoders:
            if reference := reference_of(name, measured.encoders, baseline, policy.against):
                self.references[name] = _ReferenceColumn(baseline or self.judged, reference.name)

    def cells(self) -> list[tuple[str, str]]:
        """Every (probe, encoder) that was planned, is required or has a reference. Compressed columns have none."""
        cells = []
        for name, info in self.judged.encoders.items():
            if info.compressed:
                continue
            probes = {probe for probe, encoder in self.planned if encoder == name} | set(self.policy.required)
            if name in self.references:
                probes |= self.references[name].probes
            cells += [(probe, name) for probe in sorted(probes)]
        return cells

    def rule_on_cell(self, probe: str, name: str) -> None:
        reference = self.references.get(name)
        old = reference.result(probe) if reference else None
        new = self.judged.get(probe, name)
        if new is not None:
            new.required = self.policy.required_rate(probe, new.bar)
            if reference and (comparison := self._compare(reference, old, new)):
                self.judged.comparison.append(comparison)
        elif probe in self.policy.insisted or was_selected(self.jobs, probe, name, old):
            self._rule_on_missing(probe, name, old)

    def _compare(self, reference: _ReferenceColumn, old: ProbeResult | None, new: ProbeResult) -> Comparison | None:
        info = self.judged.encoders[new.encoder]
        try:
            vectors.require_comparable(reference.name, reference.info, info, any_readout=self.against is not None)
            if old is None:
                return None
            is_goal = info.sweep is not None and new.probe == self.policy.goal
            old_curve = breaking_curves(reference.source).get((old.probe, old.encoder))
            new_curve = breaking_curves(self.judged).get((new.probe, new.encoder))
            if old_curve and new_curve:
                require_same_ladder(old_curve, new_curve)
            comparison = compare(
                old,
                new,
                self.policy,
                same_weights=vectors.same_weights(reference.info, info),
                goal=is_goal,
                may_lack_figures=reference.may_give_more_than(info),
            )
            if old_curve and new_curve:
                add_breaking_points(comparison, old_curve, new_curve, self.policy)
            return comparison
        except IncomparableError as error:
            return Comparison(
                probe=new.probe,
                encoder=new.encoder,
                against=reference.name,
                change="incomparable",
                fails=True,
                reason=str(error),
            )

    def _rule_on_missing(self, probe: str, name: str, old: ProbeResult | None) -> None:
        """Record a cell that should have a result and has none. If its reference has one, it has regressed."""
        gaps = self.judged.gaps
        gap = next((gap for gap in gaps if (gap.probe, gap.encoder) == (probe, name) and not gap.search), None)
        if gap is None:
            gap = self._not_run(probe, name, "The results lack it.")
            gaps.append(gap)
        gap.required = probe in self.policy.required
        if old is None:
            return
        may_lack_outputs = self.references[name].may_give_more_than(self.judged.encoders[name])
        gap.excused = gap.lacks_output and may_lack_outputs and not gap.required
        if gap.excused:
            return
        fails = gap.status != "not-applicable" or self.policy.direction(probe) != "ignored"
        holder = "the baseline" if self.baseline else old.encoder
        reason = f"{holder} has it and this run lacks it ({gap.reason.rstrip('.')})"
        if gap.status == "not-applicable" and fails:
            reason += ". If that is meant, leave it out with -m, or give --probe-direction PROBE=ignored"
        self.judged.comparison.append(
            Comparison(probe=probe, encoder=name, against=old.encoder, change="regressed", fails=fails, reason=reason)
        )

    def _not_run(self, probe: str, name: str, reason: str) -> MissingResult:
        example = self.judged.get(probe) or (self.baseline.get(probe) if self.baseline else None)
        return MissingResult(
            probe=probe,
            encoder=name,
            status="not-run",
            reason=reason,
            topic=example.topic if example else "",
            required=probe in self.policy.required,
        )

    def rule_on_small_samples(self, name: str) -> None:
        """A probe that never had enough photos may pass beside others, but such probes alone pass no encoder."""
        gated = [c for c in self.judged.comparison if c.encoder == name and c.direction != "ignored"]
        if all(c.small_sample and c.baseline_trials < MIN_TRIALS and not c.fails for c in gated):
            for comparison in gated:
                comparison.change, comparison.fails = "undecided", not self.policy.allow_undecided
                comparison.reason, comparison.small_sample = too_few_trials(comparison.trials), False

    def rule_on_vectors(self, name: str) -> None:
        """Add the encoder's drift and parity, if it has a reference and both of them ran."""
        reference = self.references.get(name)
        if reference is None:
            return
        old, new = reference.info, self.judged.encoders[name]
        if old.readout and new.readout and (self.against is not None or vectors.read_alike(old, new)):
            self.judged.drift.append(vectors.drift(name, new, reference.name, old, self.policy))
            in_baseline = self.baseline is not None
            self.judged.parity.append(vectors.parity(self.measured, name, reference.name, old, in_baseline))

    def cells_left_out(self) -> list[MissingResult]:
        """The cells that the user deselected. Call it after `rule_on_cell`, which gives other missing cells a gap."""
        present = {(result.probe, result.encoder) for result in self.judged.results}
        present |= {(gap.probe, gap.encoder) for gap in self.judged.gaps if not gap.search}
        return [self._not_run(*cell, "It was not selected.") for cell in self.cells() if cell not in present]

    def unmatched_baseline_encoders(self) -> list[str]:
        """The baseline's encoders that no column of the run is gated against."""
        assert self.baseline is not None
        matched = {reference.name for reference in self.references.values()}
        names = dict.fromkeys(result.encoder for result in self.baseline.results)
        return [name for name in names if name not in matched and not self.baseline.encoders[name].compressed]


def _without_judgement(results: Results) -> Results:
    """A copy without the rows and flags of an earlier judgement, which may have had another baseline or policy."""
    return results.model_copy(
        update={
            "run": results.run.model_copy(),
            "results": [result.model_copy(update={"required": None}) for result in results.results],
            "gaps": [gap.model_copy(update={"required": False, "excused": False}) for gap in results.gaps],
            "comparison": [],
            "drift": [],
            "parity": [],
            "left_out": [],
        }
    )
