"""The commands other than `run`. Each takes its parsed arguments and returns the exit status."""

from __future__ import annotations

import shutil
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from latent_probes.encoders.spec import TRAINED
from latent_probes.errors import ProbeError, did_you_mean, listed
from latent_probes.gate import compare_saved
from latent_probes.options import OPTIONS
from latent_probes.probing import methods
from latent_probes.probing.catalogue import BUILT_IN
from latent_probes.probing.claims import CLAIMS
from latent_probes.probing.evidence import Evidence
from latent_probes.reports import terminal, wording
from latent_probes.reports.folder import check_folder, write_report
from latent_probes.results.baseline import accept, read_baseline, require_whole
from latent_probes.results.merge import merge
from latent_probes.results.model import Gap
from latent_probes.results.storage import read_results, write_results
from latent_probes.settings import Given, cache_from, policy_from, settings_from
from latent_probes.stimuli.trials import grid_from_json

T = TypeVar("T")


def _from_project(arguments: Namespace, read: Callable[[Given], T]) -> T:
    """Let pytest find the project's settings, exactly as it would for a run."""
    import pytest

    from latent_probes.session.start import given_to

    flags = {name: getattr(arguments, f"probe_{name}", None) for name in OPTIONS}
    found: list[pytest.Config] = []

    class Reader:
        @pytest.hookimpl(tryfirst=True)
        def pytest_cmdline_main(self, config: pytest.Config) -> int:
            found.append(config)
            return 0

    chosen = ["-c", arguments.config] if arguments.config else []
    if arguments.config and not Path(arguments.config).is_file():
        raise ProbeError(f"The configuration file {arguments.config} does not exist. Check -c.")
    pytest.main(["-p", "latent_probes.plugin", *chosen], plugins=[Reader()])
    if not found:
        raise ProbeError("pytest could not read this project's settings. Fix the error above.")
    return read(given_to(found[0], flags))


def _show(lines: list[str]) -> None:
    print("\n".join(lines))


def _width() -> int:
    return shutil.get_terminal_size().columns


def list_command(_: Namespace) -> int:
    line_up = {name: repository for name, (repository, _) in TRAINED.items()}
    sections = {
        "Probes": {probe.id: probe.question for probe in BUILT_IN.values()},
        "Claims": {claim.id: claim.sentence for claim in CLAIMS.values()},
        "Line-up": line_up | {"var": "k-means stand-in, not a trained VAR"},
    }
    for title, rows in sections.items():
        _show([title, *(f"  {name:<21}{text}" for name, text in rows.items())])
    return 0


def compare_command(arguments: Namespace) -> int:
    policy = _from_project(arguments, policy_from)
    old, new = read_baseline(arguments.old), read_results(arguments.new)
    known = BUILT_IN.keys() | {result.probe for result in old.results + new.results} | set(new.run.deselected)
    for name in {*policy.required, *policy.tolerances, *policy.directions} - known - {""}:
        raise ProbeError(f"The settings name the unknown probe {name!r}.{did_you_mean(name, known)}")
    found = compare_saved(old, new, policy)
    new.comparison, new.drift, new.sweeps = found.comparison, found.drift, []
    for result in new.results:
        result.required = policy.required.get(result.probe)
    demanded = {line.partition("=")[0] for line in arguments.probe_require or []}
    new.gaps = [
        Gap(probe=probe, encoder=name, status="not-run", reason="the results lack it", required=True)
        for probe in policy.required
        for name in new.encoders
        if not new.get(probe, name) and (probe in demanded or probe not in new.run.deselected)
    ]
    problems = wording.failures(new) + [f"{arguments.new} is incomplete."] * (not new.complete)
    problems += [f"{name}: {info.reason}" for name, info in new.encoders.items() if info.status == "error"]
    _show(terminal.gate(new, _width()) + terminal.wrapped(problems, _width()))
    print("The gate fails." if problems else "The gate passes.")
    return int(bool(problems))


def accept_command(arguments: Namespace) -> int:
    target = arguments.baseline
    results = require_whole(read_results(arguments.results), arguments.results)
    if target.exists() and target.samefile(arguments.results):
        raise ProbeError(f"{target} is the results file itself, which the next run overwrites. Name another file.")
    try:
        old = read_results(target) if target.exists() and not arguments.replace else None
    except ProbeError as error:
        raise ProbeError(f"{error} To overwrite it, add --replace.") from error
    baseline = accept(results, old, arguments.only)
    write_results(baseline, target)
    taken = {r.probe for r in results.results if not arguments.only or r.probe in arguments.only}
    print(f"{'Updated' if old else 'Wrote'} {target}: {listed(sorted(taken), 12)}.")
    if kept := sorted({result.probe for result in baseline.results} - taken):
        print(f"Kept as they were: {listed(kept, 12)}.")
    return 0


def report_command(arguments: Namespace) -> int:
    files = [path / "results.json" if path.is_dir() else path for path in arguments.results]
    results = merge({str(file): read_results(file) for file in dict.fromkeys(files)})
    output = arguments.output / "results.json"
    is_input = output.exists() and any(output.samefile(file) for file in files)
    if is_input and len(set(files)) > 1:
        raise ProbeError(f"The merged results would overwrite {output}, one of the inputs. Choose another -o.")
    check_folder(arguments.output)
    write_report(results, arguments.output, keep_results=is_input)
    _show([*terminal.render(results, _width()), f"Report: {arguments.output / 'index.html'}"])
    return 0


def replay_command(arguments: Namespace) -> int:
    from latent_probes.probing.run import Run

    grid = grid_from_json(arguments.grid)
    if not arguments.probe_model:
        raise ProbeError("replay needs the model to ask. Give --probe-model SPEC.")

    def own_flags(given: Given) -> Given:
        shared = ("probe_cache", "probe_cache_limit", "probe_device")
        return Given(
            given.flags, given.cwd, lambda key: given.ini(key[6:]) if key in shared else None, given.ini_folder
        )

    run, still_fails = Run(settings_from(_from_project(arguments, own_flags))), False
    for name in run.lineup.columns:
        scored = getattr(methods, arguments.method)(run.lineup.get(name), grid, [s.draw() for s in grid.stimuli])
        still_fails |= scored.rate < 1
        label = name + " (stand-in)" * run.lineup.infos[name].stand_in
        print(f"{label}: {wording.example_line(Evidence({}).example(grid, scored))}")
    run.close()
    return int(still_fails)


def cache_command(arguments: Namespace) -> int:
    store = _from_project(arguments, cache_from).open()
    if store.file is None:
        print("The cache is turned off.")
        return 0
    entries, size = store.usage()
    if arguments.action == "clear":
        store.clear()
        print(f"Removed {entries} entries ({size / 1e6:.1f} MB) from {store.file.parent}.")
    else:
        print(f"{store.file.parent}: {entries} entries, {size / 1e6:.1f} MB of at most {store.limit / 1e6:.0f} MB.")
    store.close()
    return 0
