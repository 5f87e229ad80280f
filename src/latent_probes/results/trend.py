"""The results of many commits as a `Trend`: the runs in order, and each figure's value in each of them."""

from __future__ import annotations

import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from natsort import natsorted

from latent_probes.common.limits import MAX_RESULTS_BYTES
from latent_probes.common.revision import short_commit
from latent_probes.errors import ProbeError
from latent_probes.results.io import starts_like_results
from latent_probes.results.matrix import probe_group
from latent_probes.results.outline import read_outline, trial_digests
from latent_probes.results.results import GateVerdict, Results
from latent_probes.results.schema import PartialResults
from latent_probes.results.tracked import sole_model, tracked_figures

#: "error" is a run without a gate that broke or stopped early. "" is any other without a gate.
GateOutcome = Literal["passed", "failed", "error", ""]


@dataclass(frozen=True)
class Sample:
    """The trials that a cell was measured on."""

    digests: str
    seed: int
    on_photos: bool
    photo_set: str | None
    #: Whether it stopped once its verdict was settled.
    sequential: bool

    def change_from(self, old: Sample) -> str:
        """What makes the two incomparable, or nothing. `--probe-trials auto` stopping sooner or later is no change."""
        if self.digests == old.digests:
            return ""
        if self.digests.startswith(old.digests) or old.digests.startswith(self.digests):
            counts = old.digests.count(" "), self.digests.count(" ")
            return "" if self.sequential and old.sequential else "{} trials, then {}".format(*counts)
        if self.seed != old.seed:
            return f"seed {old.seed}, then {self.seed}"
        lists_same_photos = self.photo_set is not None and self.photo_set == old.photo_set
        return "other photos or labels" if self.on_photos and not lists_same_photos else "other trials"


@dataclass(frozen=True, slots=True)
class TrendPoint:
    value: float
    interval: tuple[float, float] | None
    #: Whether this cell failed the gate.
    fails: bool
    #: How its photos or trials differ from those of the line's previous point, if they do.
    change: str


@dataclass
class Run:
    """One results file."""

    file: Path
    started: str
    commit: str | None
    branch: str | None
    models: list[str]
    outcome: GateOutcome
    #: The probes that failed the gate or raised an error.
    failing: list[str]
    #: For each kind of change in the photos or trials, the probes that it affects.
    changes: dict[str, list[str]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """Its commit, or else its day and time, or else its file."""
        return short_commit(self.commit) if self.commit else self.started[:16] or self.file.stem


@dataclass
class FigureTrend:
    """One figure of one probe over the runs."""

    probe: str
    label: str
    question: str
    topic: str
    lower_is_better: bool
    #: By series, and then by the run's position. A run without the cell, or with an error in it, has no point.
    lines: dict[str, dict[int, TrendPoint]]


@dataclass
class Trend:
    runs: list[Run]
    figures: list[FigureTrend]
    #: Each series is an encoder under its latest name. These are its earlier names.
    series: dict[str, list[str]]


# Finding the files


def results_files(paths: Iterable[Path]) -> list[Path]:
    """The files that are named, and the results at any depth in the folders that are named, each once."""
    files: dict[str, Path] = {}
    for path in paths:
        found = _results_in(path) if path.is_dir() else [path]
        if not found:
            raise ProbeError(f"{path} holds no results. Give results.json files, or folders that hold them.")
        for file in found:
            files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def _results_in(folder: Path) -> list[Path]:
    files = [file for file in folder.rglob("*.json") if file.is_file()]
    visible = [file for file in files if not any(part.startswith(".") for part in file.relative_to(folder).parts)]
    return natsorted(filter(_may_be_results, visible))


def _may_be_results(file: Path) -> bool:
    """False only for a file that is clearly something else, so that a damaged one is named and not passed over."""
    try:
        if file.name == "results.json" or starts_like_results(file):
            return True
        data = json.loads(file.read_bytes()) if file.stat().st_size <= MAX_RESULTS_BYTES else None
    except (OSError, ValueError, RecursionError):
        return True
    return isinstance(data, dict) and data.get("tool") == "latent-probes"


# Joining the runs


def read_trend(files: Sequence[Path]) -> Trend:
    """Runs are in the order in which they started. Baselines have no time, and come first. Ties keep their order."""
    outlines = sorted(((file, _read(file)) for file in files), key=lambda pair: pair[1].run.started)
    latest_names = _latest_names([results for _, results in outlines])
    runs = [_run(file, results) for file, results in outlines]
    figures: dict[tuple[str, str], FigureTrend] = {}
    series: dict[str, dict[str, None]] = defaultdict(dict)
    samples: dict[tuple[str, str], Sample] = {}

    for position, (_, results) in enumerate(outlines):
        failing, changes = _failing_cells(results), {}
        for tracked in tracked_figures(results):
            result, figure = tracked.result, tracked.figure
            model = results.label(tracked.model)
            name = latest_names.get(model, model) + tracked.view
            series[name][model + tracked.view] = None
            cell = result.probe, name
            if cell not in changes:
                sample = Sample(
                    trial_digests(result), results.run.seed, result.on_photos, result.photo_set, result.sequential
                )
                changes[cell] = sample.change_from(samples.get(cell, sample))
                samples[cell] = sample
            point = TrendPoint(figure.value, figure.interval, (result.probe, result.encoder) in failing, changes[cell])
            key = result.probe, figure.name
            lines = figures[key].lines if key in figures else {}
            lines.setdefault(name, {})[position] = point
            figures[key] = FigureTrend(
                result.probe, figure.label, result.question, result.topic, tracked.lower_is_better, lines
            )
        for (probe, _), change in changes.items():
            if change and probe not in runs[position].changes.setdefault(change, []):
                runs[position].changes[change].append(probe)

    if not figures:
        raise ProbeError("No probe has a score in these results, so there is nothing to draw. Give other results.")
    order = list(probe_group(_latest_cells(results for _, results in outlines)).rows)
    return Trend(
        runs,
        sorted(figures.values(), key=lambda figure: order.index(figure.probe)),
        {name: [earlier for earlier in names if earlier != name] for name, names in series.items()},
    )


def _read(file: Path) -> Results:
    results = read_outline(file)
    for result in results.results:  # most runs have the same trials, which are then held once
        result.trials[0].digest = sys.intern(result.trials[0].digest)
    return results


def _latest_cells(runs: Iterable[Results]) -> PartialResults:
    return PartialResults(results=list({result.probe: result for run in runs for result in run.results}.values()))


def _failing_cells(results: Results) -> set[tuple[str, str]]:
    rows = [
        *(comparison for comparison in results.comparison if comparison.fails),
        *(result for result in results.results if result.falls_short),
        *(gap for gap in results.gaps if gap.status == "error" or gap.required),
    ]
    return {(row.probe, row.encoder) for row in rows}


def _run(file: Path, results: Results) -> Run:
    failing = sorted({probe for probe, _ in _failing_cells(results)})
    # Release 0.1 stored no verdict.
    gate = results.gate or GateVerdict(passed=results.complete and not failing, gated=bool(results.comparison))
    outcome: GateOutcome = "" if gate.passed else "error"
    if gate.gated:
        outcome = "passed" if gate.passed else "failed"
    models = [results.label(name) for name, info in results.encoders.items() if not info.parent]
    return Run(file, results.run.started, results.run.commit, results.run.branch, models, outcome, failing)


def _latest_names(runs: Sequence[Results]) -> dict[str, str]:
    """For each name of a sole model, the last name that the model had.

    A new name continues the sole model of the run before, unless the two are seen side by side: in one run, or at
    more than one commit, as the jobs of a CI matrix are.
    """
    in_runs: dict[str, set[int]] = defaultdict(set)
    at_commits: dict[str, set[str]] = defaultdict(set)
    for position, results in enumerate(runs):
        for name in map(results.label, results.encoders):
            in_runs[name].add(position)
            at_commits[name].update(filter(None, [results.run.commit]))

    def side_by_side(one: str, other: str) -> bool:
        return bool(in_runs[one] & in_runs[other]) or len(at_commits[one] & at_commits[other]) > 1

    #: The names of one model share one list, which ends in the latest.
    names_of: dict[str, list[str]] = {}
    previous: list[str] = []
    for position, results in enumerate(runs):
        if (model := sole_model(results)) is None:
            continue
        name = results.label(model)
        if name not in names_of:
            is_renamed = min(in_runs[name]) == position and not any(side_by_side(name, old) for old in previous)
            names_of[name] = previous if is_renamed else []
        previous = names_of[name]
        previous.append(name)
    return {name: names[-1] for name, names in names_of.items()}
