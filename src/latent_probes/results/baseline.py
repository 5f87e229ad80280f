"""Baselines: reading one, matching encoders to it, and accepting new results into it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from latent_probes.errors import IncomparableError, ProbeError, did_you_mean, listed
from latent_probes.results.model import Results, RunInfo
from latent_probes.results.storage import read_results


def require_whole(results: Results, where: object) -> Results:
    """What a baseline lacks is never gated, so a run with holes in it cannot be one."""
    if not results.complete:
        raise ProbeError(f"{where} is incomplete: its run was stopped early. Finish a run, and accept that.")
    if broken := sorted({gap.encoder for gap in results.gaps if gap.status == "error"}):
        raise ProbeError(
            f"{where} is incomplete: it has errors for {listed(broken)}. Fix them, and accept a clean run."
        )
    if not results.results:
        raise ProbeError(f"{where} holds no probe results, so it would gate nothing. Accept a run of some probes.")
    return results


def read_baseline(path: Path) -> Results:
    return require_whole(read_results(path), f"The baseline {path}")


def require_same_sample(old: RunInfo, seed: int, sampler: int) -> None:
    if old.seed != seed:
        raise IncomparableError(
            f"The baseline has seed {old.seed} and this run has seed {seed}, so their trials differ. "
            f"Use --probe-seed {old.seed}, or record a new baseline."
        )
    if old.sampler != sampler:
        raise IncomparableError(
            f"The baseline has sampler version {old.sampler} and this run has {sampler}, so their trials differ. "
            "Run the baseline's checkpoint again with this release, and accept that with --replace."
        )


def counterpart(baseline: Results, name: str) -> str:
    """The baseline's encoder of the same name. A baseline of one encoder applies to any."""
    if name in baseline.encoders:
        return name
    if len(baseline.encoders) == 1:
        return next(iter(baseline.encoders))
    raise IncomparableError(
        f"The encoder {name!r} has no match in the baseline, which has {listed(baseline.encoders)}. "
        "Name it as one of them with --probe-model NAME=SPEC, or accept it into the baseline."
    )


def _slim(results: Results, only: Sequence[str]) -> Results:
    """Without pictures, or anything else that would change from one run of the same weights to the next."""
    no_evidence = {"example": None, "counterexample": None, "required": None}
    no_counts = {"forward_passes": 0, "cache_hits": 0, "sweep": None}
    return Results(
        schema=results.schema_version,
        complete=True,
        run=results.run.model_copy(update={"started": "", "probe_tests": 0, "deselected": [], "notes": []}),
        encoders={name: info.model_copy(update=no_counts) for name, info in results.encoders.items()},
        results=[r.model_copy(update=no_evidence) for r in results.results if not only or r.probe in only],
    )


def accept(results: Results, old: Results | None, only: Sequence[str] = ()) -> Results:
    """The baseline after taking in the results, or just some probes of them. The rest of it is kept."""
    probes = {result.probe for result in results.results}
    for probe in only:
        if probe not in probes:
            raise ProbeError(f"The results have no probe {probe!r}.{did_you_mean(probe, probes)} See --only.")
    new = _slim(results, only)
    if old is None:
        return new
    try:
        require_same_sample(old.run, new.run.seed, new.run.sampler)
    except IncomparableError as error:
        raise IncomparableError(f"{error} To start the baseline afresh, add --replace.") from error
    old = _slim(old, ())
    if len(old.encoders) == len(new.encoders) == 1:  # it is the same column, whatever it is called now
        ((name, info),) = new.encoders.items()
        old.encoders = {name: next(iter(old.encoders.values()))}
        for result in old.results:
            result.encoder = name
    kept = [result for result in old.results if not new.get(result.probe, result.encoder)]
    for name, info in new.encoders.items():
        before, mixed = old.encoders.get(name, info), any(result.encoder == name for result in kept)
        if mixed and info.status != "ok":
            continue
        if mixed and before.readout != info.readout:
            raise IncomparableError(
                f"The baseline reads {name} by {before.readout} and the results by {info.readout}. "
                "Accept every probe, or add --replace."
            )
        if mixed and before.fingerprint != info.fingerprint:
            info = (before if only else info).model_copy(update={"fingerprint": None})
        old.encoders[name] = info
    order = list(old.encoders)
    old.results = sorted(kept + new.results, key=lambda r: (order.index(r.encoder), r.probe))
    old.run = old.run if only else new.run
    return old
