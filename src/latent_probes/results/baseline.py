"""Baselines: reading one, matching encoders to it, and accepting new results into it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from latent_probes.encoders.redaction import MASK
from latent_probes.errors import IncomparableError, ProbeError, did_you_mean, listed
from latent_probes.results.anchors import vectors_differ
from latent_probes.results.history import accepted_range, got_worse
from latent_probes.results.model import Results, RunInfo
from latent_probes.results.outputs import free_name
from latent_probes.results.publishing import published
from latent_probes.results.readings import TrialValues
from latent_probes.results.records import Block, ProbeResult
from latent_probes.results.storage import read_file, starts_like_results, write_results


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
    return published(require_whole(read_file(path), f"The baseline {path}"))


def is_baseline(results: Results) -> bool:
    """Whether it was made by accepting results. A run's own can gate too, but hold more than a baseline keeps."""
    return results.gate is None and not results.run.started


def read_existing(path: Path, *, damaged_too: bool = False) -> Results | None:
    """The baseline that results are about to be accepted into, if the file is there. Any other file is refused."""
    if not path.exists():
        return None
    try:
        old = read_file(path)
    except ProbeError as error:
        is_ours = starts_like_results(path) or (path.is_file() and not path.stat().st_size)
        if is_ours and damaged_too:
            return None
        remedy = "give accept --replace" if is_ours else f"name another file, such as {free_name(path)}"
        raise ProbeError(f"{error} To save a baseline, delete it first or {remedy}.") from error
    if not is_baseline(old):
        raise ProbeError(
            f"{path} is a run's own results.json, not a baseline, and would be overwritten. The order is `accept "
            f"RESULTS BASELINE`. Name a baseline or a new file, such as {free_name(Path('probe-baseline.json'))}."
        )
    return published(old)


def file_to_accept_into(baseline: Results, path: Path) -> Path:
    """The file that a gate was given, unless that is a run's results."""
    return path if is_baseline(baseline) else free_name(Path("probe-baseline.json"))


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


def block_name(model: str, number: int) -> str:
    return f"{model}:block{number}"


def _models(results: Results) -> list[str]:
    """The encoders that are not one block of another, nor its vectors compressed."""
    return list(dict.fromkeys(info.rests_on or name for name, info in results.encoders.items()))


def counterpart(baseline: Results, name: str, block: Block | None = None) -> str | None:
    """The baseline's encoder of the same name. A baseline of one model applies to any. A block may have none."""
    model, models = block.of if block else name, _models(baseline)
    if model not in models and len(models) > 1:
        raise IncomparableError(
            f"The encoder {model!r} has no match in the baseline, which has {listed(models)}. Name it as one of "
            "them with --probe-model NAME=SPEC, or add it to the baseline with accept --add."
        )
    match = model if model in models else models[0]
    match = block_name(match, block.number) if block else match
    return match if match in baseline.encoders else None


def _without_file_names(result: ProbeResult) -> list[TrialValues]:
    """Under --probe-show-photos a trial's label names its files. That of a gallery's query gives only its place."""
    if result.on_drawings or result.gallery:
        return result.trials
    return [trial.model_copy(update={"label": ""}) for trial in result.trials]


def _slim(results: Results, only: Sequence[str]) -> Results:
    """Without pictures, or anything else that would change from one run of the same weights to the next."""
    no_evidence: dict[str, object] = {"example": None, "counterexample": None, "misses": [], "required": None}
    no_evidence |= {"new_photos": 0, "lost_photos": None, "rescored_baseline": None, "fix": None}
    no_counts = {"forward_passes": 0, "cache_hits": 0, "sweep": None}
    encoders = {name: info for name, info in results.encoders.items() if not info.compressed}  # those are never gated
    of_one_run = {"started", "probe_tests", "deselected", "jobs", "has_baseline", "goal", "notes"}
    of_one_run |= {"encoders_left_out", "encoders_missing", "against", "policy", "saves_baseline", "checkpoints"}
    return Results(
        schema=results.schema_version,
        complete=True,
        run=RunInfo.model_validate(results.run.model_dump(exclude=of_one_run)),
        encoders={name: info.model_copy(update=no_counts) for name, info in encoders.items()},
        results=[
            r.model_copy(update=no_evidence | {"trials": _without_file_names(r)})
            for r in results.results
            if r.encoder in encoders and (not only or r.probe in only)
        ],
        photo_sets=results.photo_sets,
    )


def for_the_record(baseline: Results) -> Results:
    """The copy that judged results keep, without what only a run or a reader of the file needs."""
    copy = _slim(baseline, ())
    for result in copy.results:
        result.trials = [trial.model_copy(update={"label": ""}) for trial in result.trials]
        result.rankings = []  # only a run reads them
    return copy


def _rename(baseline: Results, model: str) -> None:
    """Give a baseline's only model, and its blocks, a new name."""
    names = {}
    for name, info in baseline.encoders.items():
        names[name] = block_name(model, info.block.number) if info.block else model
        info.block = Block(of=model, number=info.block.number) if info.block else None
    baseline.encoders = {names[name]: info for name, info in baseline.encoders.items()}
    for result in baseline.results:
        result.encoder = names[result.encoder]


@dataclass(frozen=True)
class Accepted:
    baseline: Results
    #: What the user might not expect, and should be told.
    notes: list[str]


def _fewer_trials(old: Results, new: Results) -> list[str]:
    return [
        f"{result.probe} of {result.encoder} now holds {len(result.trials)} trials, where it held {len(before.trials)}."
        for result in new.results
        if (before := old.get(result.probe, result.encoder)) and len(result.trials) < len(before.trials)
    ]


def accept(results: Results, old: Results | None, only: Sequence[str] = (), *, add: bool = False) -> Accepted:
    """The baseline after taking in the results, or just some probes of them. The rest of it is kept.

    One model under a new name replaces a baseline's only one, unless `add` is set.
    """
    probes = {result.probe for result in results.results}
    for probe in only:
        if probe not in probes:
            raise ProbeError(f"The results have no probe {probe!r}.{did_you_mean(probe, probes)} See --only.")
    new, notes = _slim(results, only), []
    old = _slim(old, ()) if old else new.model_copy(update={"encoders": {}, "results": []})
    try:
        require_same_sample(old.run, new.run.seed, new.run.sampler)
    except IncomparableError as error:
        raise IncomparableError(f"{error} To start the baseline afresh, add --replace.") from error
    if not add and len(before := _models(old)) == len(after := _models(new)) == 1 and before != after:
        _rename(old, after[0])
        notes.append(f"{after[0]} replaces {before[0]}, the baseline's only encoder. To keep both, use accept --add.")
    notes += _fewer_trials(old, new) + got_worse(old, new)
    for result in new.results:
        result.accepted = accepted_range(old.get(result.probe, result.encoder), result)
    kept = [result for result in old.results if not new.get(result.probe, result.encoder)]
    for name, info in new.encoders.items():
        earlier, mixed = old.encoders.get(name, info), any(result.encoder == name for result in kept)
        if add and MASK in name and vectors_differ(earlier, info):
            raise IncomparableError(
                f"The baseline has another model called {name}, which this one would replace. Run it with "
                "--probe-model NAME=SPEC, and add that."
            )
        if mixed and info.status != "ok":
            continue
        if mixed and earlier.readout != info.readout:
            raise IncomparableError(
                f"The baseline reads {name} by {earlier.readout} and the results by {info.readout}. "
                "Accept every probe, or add --replace."
            )
        if mixed and earlier.fingerprint != info.fingerprint:
            info = (earlier if only else info).model_copy(update={"fingerprint": None})
        old.encoders[name] = info
    order = list(old.encoders)
    old.results = sorted(kept + new.results, key=lambda r: (order.index(r.encoder), r.probe))
    photo_sets = old.photo_sets | new.photo_sets
    old.photo_sets = {
        key: photo_sets[key] for key in sorted(photo_sets) if any(r.photo_set == key for r in old.results)
    }
    if not kept:
        old.run = new.run
    return Accepted(old, notes)


def save_baseline(
    results: Results, path: Path, only: Sequence[str] = (), *, add: bool = False, replace: bool = False
) -> list[str]:
    """Accept the results into the file, and return what to tell the user."""
    results, existing = published(results), read_existing(path, damaged_too=replace)
    accepted = accept(results, old := None if replace else existing, only, add=add)
    if replace and existing:
        accepted.notes.extend(got_worse(existing, accepted.baseline))
    write_results(accepted.baseline, path)
    taken = {r.probe for r in results.results if not only or r.probe in only}
    lines = [f"{'Updated' if old else 'Wrote'} {path}: {listed(sorted(taken), 24)}.", *accepted.notes]
    others = [name for name in accepted.baseline.encoders if name not in results.encoders]
    if kept := sorted({result.probe for result in accepted.baseline.results} - taken) + others:
        lines.append(f"Kept as they were: {listed(kept, 24)}.")
    return lines


def save_if_passed(results: Results, path: Path) -> list[str]:
    """For `--probe-save-baseline`. A run that fails must not become what later runs are held to."""
    if not results.passed:
        return [f"{path} was not written, since the run fails."]
    return save_baseline(require_whole(results, "The run"), path)
