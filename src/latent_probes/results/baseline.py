"""Baselines: reading one, and accepting new results into it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from latent_probes.encoders.redaction import MASK
from latent_probes.errors import IncomparableError, ProbeError, did_you_mean, listed
from latent_probes.results.anchors import vectors_differ
from latent_probes.results.formatting import old_and_new
from latent_probes.results.io import read_file, starts_like_results, write_results
from latent_probes.results.outputs import free_name
from latent_probes.results.publishing import published
from latent_probes.results.results import Results, RunInfo
from latent_probes.results.schema import Block, CellRecord, EncoderInfo, ProbeResult

#: The fields of `RunInfo` that a baseline does not keep.
_OF_ONE_RUN = {
    *("started", "probe_tests", "deselected", "jobs", "notes", "checkpoints", "saves_baseline"),
    *("has_baseline", "against", "goal", "policy", "merged", "encoders_left_out", "encoders_missing"),
    *("commit", "branch", "merged_commits"),
}
#: Accepting results reports a fall from this size on, which is the smallest that three decimals show.
_MIN_REPORTED_FALL = 0.0005
_MIN_REPORTED_MARGIN_FALL = 0.02


# Reading


def read_baseline(path: Path) -> Results:
    """Open the results that a run is to be gated against."""
    return published(require_complete(read_file(path), f"The baseline {path}"))


def require_complete(results: Results, where: object) -> Results:
    """Refuse results that stopped early, have errors or are empty, since what a baseline lacks is never gated."""
    if not results.complete:
        raise ProbeError(f"{where} is incomplete: its run was stopped early. Finish a run, and accept that.")
    if broken := sorted({gap.encoder for gap in results.gaps if gap.status == "error"}):
        raise ProbeError(
            f"{where} is incomplete: it has errors for {listed(broken)}. Fix them, and accept a clean run."
        )
    if not results.results:
        raise ProbeError(f"{where} holds no probe results, so it would gate nothing. Accept a run of some probes.")
    return results


def require_same_sample(old: RunInfo, seed: int, sampler: int) -> None:
    """Raise `IncomparableError` unless this seed and sampler version draw the baseline's trials."""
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


def is_baseline(results: Results) -> bool:
    """Whether `accept` made these results. A run's own `results.json` can be gated against too, but is not one."""
    return results.gate is None and not results.run.started


def read_existing(path: Path, *, damaged_too: bool = False) -> Results | None:
    """The baseline that is about to be updated, or None if there is no file yet. Any other file is refused.

    With `damaged_too`, a damaged file of ours also gives None, so that it can be replaced.
    """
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
    """The path to suggest for `accept`: the one that the gate was given, unless that holds a run's own results."""
    return path if is_baseline(baseline) else free_name(Path("probe-baseline.json"))


def block_name(model: str, number: int) -> str:
    return f"{model}:block{number}"


def model_names(results: Results) -> list[str]:
    """The names of the models, without the columns of their blocks and compressed vectors."""
    return list(dict.fromkeys(info.parent or name for name, info in results.encoders.items()))


# What a baseline keeps


def _as_baseline(results: Results, only: Sequence[str] = ()) -> Results:
    """A copy with only what the gate needs, which is the same in every run of the same weights.

    `only` limits it to those probes. Compressed columns are dropped, since they are never gated.
    """
    encoders = {
        name: info.model_copy(update={"forward_passes": 0, "cache_hits": 0, "sweep": None})
        for name, info in results.encoders.items()
        if not info.compressed
    }

    def is_kept(row: CellRecord) -> bool:
        return row.encoder in encoders and (not only or row.probe in only)

    return Results(
        schema=results.schema_version,
        complete=True,
        run=RunInfo.model_validate(results.run.model_dump(exclude=_OF_ONE_RUN)),
        encoders=encoders,
        results=[_as_baseline_result(result) for result in results.results if is_kept(result)],
        curves=[curve.model_copy() for curve in results.curves if is_kept(curve)],
        photo_sets=results.photo_sets,
    )


def _as_baseline_result(result: ProbeResult) -> ProbeResult:
    shown_only: dict[str, object] = {"example": None, "counterexample": None, "misses": [], "tables": [], "strips": []}
    of_one_run = {"required": None, "fix": None, "new_photos": 0, "lost_photos": None, "rescored_baseline": None}
    copy = result.model_copy(update=shown_only | of_one_run)
    if not (result.drawn or result.gallery):  # under --probe-show-photos, the labels of such trials name their files
        _drop_trial_labels(copy)
    return copy


def _drop_trial_labels(result: ProbeResult) -> None:
    result.trials = [trial.model_copy(update={"label": ""}) for trial in result.trials]


def embedded_copy(baseline: Results) -> Results:
    """The baseline as judged results store it: enough to judge them again, without the trials' labels or rankings."""
    copy = _as_baseline(baseline)
    for result in copy.results:
        _drop_trial_labels(result)
        result.rankings = []
    return copy


# Accepting


@dataclass(frozen=True)
class Accepted:
    baseline: Results
    #: What the user might not expect, such as a figure that got worse.
    notes: list[str]


def save_if_passed(results: Results, path: Path) -> list[str]:
    """`save_baseline` for `--probe-save-baseline`, which must not turn a failing run into the baseline."""
    if not results.passed:
        return [f"{path} was not written, since the run fails."]
    return save_baseline(require_complete(results, "The run"), path)


def save_baseline(
    results: Results, path: Path, only: Sequence[str] = (), *, add: bool = False, replace: bool = False
) -> list[str]:
    """Accept the results into the file, or start it afresh with `replace`. Return the lines to show the user."""
    results, existing = published(results), read_existing(path, damaged_too=replace)
    old = None if replace else existing
    accepted = accept(results, old, only, add=add)
    baseline = accepted.baseline
    write_results(baseline, path)

    taken = {result.probe for result in results.results if not only or result.probe in only}
    lines = [f"{'Updated' if old else 'Wrote'} {path}: {listed(sorted(taken), 24)}.", *accepted.notes]
    if replace and existing:
        lines += _got_worse_notes(existing, baseline)
    kept = sorted({result.probe for result in baseline.results} - taken)
    kept += [name for name in baseline.encoders if name not in results.encoders]
    if kept:
        lines.append(f"Kept as they were: {listed(kept, 24)}.")
    return lines


def accept(results: Results, old: Results | None, only: Sequence[str] = (), *, add: bool = False) -> Accepted:
    """A copy of the baseline `old`, updated with the results or with `only` some of their probes. The rest is kept.

    If each has one model, the new one replaces the old whatever their names, unless `add` is set.
    """
    probes = {result.probe for result in results.results}
    for probe in only:
        if probe not in probes:
            raise ProbeError(f"The results have no probe {probe!r}.{did_you_mean(probe, probes)} See --only.")
    new = _as_baseline(results, only)
    baseline = _as_baseline(old) if old else Results(schema=new.schema_version, complete=True, run=new.run)
    try:
        require_same_sample(baseline.run, new.run.seed, new.run.sampler)
    except IncomparableError as error:
        raise IncomparableError(f"{error} To start the baseline afresh, add --replace.") from error

    notes = []
    old_models, new_models = model_names(baseline), model_names(new)
    if not add and len(old_models) == len(new_models) == 1 and old_models != new_models:
        _rename_only_model(baseline, new_models[0])
        notes.append(
            f"{new_models[0]} replaces {old_models[0]}, the baseline's only encoder. To keep both, use accept --add."
        )
    notes += _fewer_trials_notes(baseline, new) + _got_worse_notes(baseline, new)
    for result in new.results:
        result.accepted = _accepted_ranges(baseline.get(result.probe, result.encoder), result)

    kept = [result for result in baseline.results if not new.get(result.probe, result.encoder)]
    for name, info in new.encoders.items():
        old_info = baseline.encoders.get(name, info)
        if add and MASK in name and vectors_differ(old_info, info):
            raise IncomparableError(
                f"The baseline has another model called {name}, which this one would replace. Run it with "
                "--probe-model NAME=SPEC, and add that."
            )
        keeps_old_results = any(result.encoder == name for result in kept)
        baseline.encoders[name] = _mixed_encoder(name, old_info, info, bool(only)) if keeps_old_results else info

    columns = list(baseline.encoders)
    baseline.results = sorted(kept + new.results, key=lambda result: (columns.index(result.encoder), result.probe))
    new_cells = {(row.probe, row.encoder) for row in (*new.results, *new.curves)}
    curves = [curve for curve in baseline.curves if (curve.probe, curve.encoder) not in new_cells] + new.curves
    baseline.curves = sorted(curves, key=lambda curve: (columns.index(curve.encoder), curve.key))
    photo_sets, used = baseline.photo_sets | new.photo_sets, {result.photo_set for result in baseline.results}
    baseline.photo_sets = {key: photo_sets[key] for key in sorted(photo_sets) if key in used}
    if not kept:
        baseline.run = new.run
    return Accepted(baseline, notes)


def _mixed_encoder(name: str, old: EncoderInfo, new: EncoderInfo, keep_old: bool) -> EncoderInfo:
    """The record of a column that will hold both old and new results. If their weights differ, no fingerprint fits."""
    if new.status != "ok":
        return old
    if old.readout != new.readout:
        raise IncomparableError(
            f"The baseline reads {name} by {old.readout} and the results by {new.readout}. "
            "Accept every probe, or add --replace."
        )
    if old.fingerprint == new.fingerprint:
        return new
    return (old if keep_old else new).model_copy(update={"fingerprint": None})


def _rename_only_model(baseline: Results, model: str) -> None:
    """Rename a baseline's only model and its blocks, in place."""
    names = {}
    for name, info in baseline.encoders.items():
        if info.block:
            names[name] = block_name(model, info.block.number)
            info.block = Block(of=model, number=info.block.number)
        else:
            names[name] = model
    baseline.encoders = {names[name]: info for name, info in baseline.encoders.items()}
    for row in (*baseline.results, *baseline.curves):
        row.encoder = names[row.encoder]


def _accepted_ranges(old: ProbeResult | None, new: ProbeResult) -> dict[str, tuple[float, float]]:
    """The lowest and highest value ever accepted of each figure, so that small losses cannot add up unseen.

    Values on other trials are not comparable, so the ranges start again when the trials change.
    """
    earlier: dict[str, tuple[float, float]] = {}
    if old and _same_trials(old, new):
        earlier = {name: (value, value) for name, value in _gated_values(old).items()} | old.accepted
    ranges = {}
    for name, value in _gated_values(new).items():
        values = [value, *earlier.get(name, ())]
        ranges[name] = min(values), max(values)
    return ranges


def _gated_values(result: ProbeResult) -> dict[str, float]:
    values = {figure.name: figure.value for figure in result.figures}
    return values if result.on_photos else values | {"margin": result.margin}


def _same_trials(old: ProbeResult, new: ProbeResult) -> bool:
    return [trial.digest for trial in old.trials] == [trial.digest for trial in new.trials]


# What the user is told on accepting


def _replaced_results(old: Results, new: Results) -> list[tuple[ProbeResult, ProbeResult]]:
    pairs = [(old.get(result.probe, result.encoder), result) for result in new.results]
    return [(before, after) for before, after in pairs if before]


def _fewer_trials_notes(old: Results, new: Results) -> list[str]:
    return [
        f"{after.probe} of {after.encoder} now holds {len(after.trials)} trials, where it held {len(before.trials)}."
        for before, after in _replaced_results(old, new)
        if len(after.trials) < len(before.trials)
    ]


def _got_worse_notes(old: Results, new: Results) -> list[str]:
    """A line for each cell in which a figure, a class, a subgroup or the margin fell, significantly or not."""
    lines = []
    for before, after in _replaced_results(old, new):
        falls = _figure_falls(before, after)
        if worst := _largest_subset_fall(before, after):
            name, values = worst
            falls.append(f"most of all {name}, {values}" if falls else f"{name} {values}")
        if not after.on_photos and before.margin - after.margin > _MIN_REPORTED_MARGIN_FALL:
            falls.append(f"margin {old_and_new(before.margin, after.margin)}")
        if falls:
            caveat = "" if _same_trials(before, after) else " (on other trials)"
            lines.append(f"{after.probe} of {after.encoder} got worse{caveat}: {'; '.join(falls)}.")
    return lines


def _figure_falls(old: ProbeResult, new: ProbeResult) -> list[str]:
    falls = []
    for figure in new.figures:
        before = old.figure(figure.name)
        sign = 1 if figure.direction == "higher" else -1
        if before is None or sign * (before.value - figure.value) < _MIN_REPORTED_FALL:
            continue
        line = f"{figure.label} {old_and_new(before.value, figure.value)}"
        accepted = old.accepted.get(figure.name, (before.value,))
        best = max(accepted) if sign > 0 else min(accepted)
        if best != before.value and _same_trials(old, new):
            line += f", from a best accepted {best:.3f}"
        falls.append(line)
    return falls


def _largest_subset_fall(old: ProbeResult, new: ProbeResult) -> tuple[str, str] | None:
    """The name of the class or subgroup that fell most, and its two rates in words."""
    subsets = [(f"class {label}", rate, new.by_class.get(label)) for label, rate in old.by_class.items()]
    for column, rates in old.slices.items():
        new_rates = new.slices.get(column, {})
        subsets += [(f"{column} = {value}", rate, new_rates.get(value)) for value, rate in rates.items()]
    falls = [
        (before.rate - after.rate, before.trials, name, old_and_new(before.rate, after.rate))
        for name, before, after in subsets
        if after
    ]
    if not falls:
        return None
    fall, _, name, values = max(falls)
    return (name, values) if fall >= _MIN_REPORTED_FALL else None
