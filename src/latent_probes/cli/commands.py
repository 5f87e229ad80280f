"""The commands other than `run`. Each takes its parsed arguments and returns the exit status."""

from __future__ import annotations

import shutil
import textwrap
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from latent_probes.common.photo_rules import PhotoRules
from latent_probes.data.dataset import DatasetOptions
from latent_probes.data.digests import Digests
from latent_probes.data.reading import read_dataset
from latent_probes.data.summary import describe_dataset
from latent_probes.encoders.spec import TRAINED
from latent_probes.errors import ProbeError, listed
from latent_probes.gate.judge import judge, require_compared
from latent_probes.gate.merge import merge_and_judge
from latent_probes.gate.ranking import probe_leads, ranking
from latent_probes.gate.verdict import conclude, read_results
from latent_probes.options.declarations import OPTIONS
from latent_probes.options.settings import cache_from, policy_from, settings_from
from latent_probes.options.values import RawOptions
from latent_probes.probe import built_in_claims, built_in_probes
from latent_probes.reports import terminal, trend
from latent_probes.reports.folder import report_files, write_report
from latent_probes.results import formatting
from latent_probes.results.baseline import file_to_accept_into, read_baseline, require_complete, save_baseline
from latent_probes.results.io import read_file
from latent_probes.results.merge import side_by_side
from latent_probes.results.outputs import free_name, require_not_input, same_file
from latent_probes.results.publishing import published
from latent_probes.results.results import Results
from latent_probes.results.trend import read_trend, results_files
from latent_probes.runner.examples import ExampleBuilder
from latent_probes.runner.runner import Runner
from latent_probes.session.start import raw_options
from latent_probes.stimuli.trials import grid_from_json


def _project_options(arguments: Namespace) -> RawOptions:
    """The command's flags and the project's ini keys. pytest finds the configuration file, as it would for a run."""
    import pytest

    configs: list[pytest.Config] = []

    class Reader:
        @pytest.hookimpl(tryfirst=True)
        def pytest_cmdline_main(self, config: pytest.Config) -> int:
            configs.append(config)
            return 0

    config_flag = ["-c", arguments.config] if arguments.config else []
    if arguments.config and not Path(arguments.config).is_file():
        raise ProbeError(f"The configuration file {arguments.config} does not exist. Check -c.")
    pytest.main(["-p", "latent_probes.plugin", *config_flag], plugins=[Reader()])
    if not configs:
        raise ProbeError("pytest could not read this project's settings. Fix the error above.")
    return raw_options(configs[0], {name: getattr(arguments, f"probe_{name}", None) for name in OPTIONS})


def _print_lines(lines: list[str]) -> None:
    print("\n".join(lines))


def _width() -> int:
    return shutil.get_terminal_size().columns


def _read_results_files(paths: Sequence[Path]) -> dict[str, Results]:
    """The results in each file or report folder, by file name."""
    files = [path / "results.json" if path.is_dir() else path for path in paths]
    return {str(file): published(read_results(file)) for file in dict.fromkeys(files)}


def list_command(_: Namespace) -> int:
    line_up = {name: repository for name, (repository, _) in TRAINED.items()}
    sections = {
        "Probes": {probe.id: probe.question for probe in built_in_probes().values()},
        "Claims": {claim.id: claim.sentence for claim in built_in_claims().values()},
        "Line-up": line_up | {"var": "k-means stand-in, not a trained VAR"},
    }
    for title, rows in sections.items():
        print(title)
        for name, text in rows.items():
            lines = textwrap.wrap(text, max(_width() - 23, 20), break_long_words=False, break_on_hyphens=False)
            print(f"  {name:<20}", f"\n{'':23}".join(lines))
    return 0


def photos_command(arguments: Namespace) -> int:
    options = _project_options(arguments)
    rules = PhotoRules(options.value("copies"), tuple(options.value("keep_label")))
    dataset_options = DatasetOptions(
        options.value("column"), options.value("image_root"), options.value("classes"), rules
    )
    dataset = read_dataset(
        arguments.path.expanduser(), options.value("by"), dataset_options, Digests(cache_from(options).open())
    )
    for line in describe_dataset(dataset, size=options.value("gallery"), seed=options.value("seed")):
        is_path = line.startswith(" ")
        _print_lines([line] if is_path else terminal.wrapped([line], _width()))
    return 0


def compare_command(arguments: Namespace) -> int:
    policy = policy_from(_project_options(arguments))
    old, new = read_baseline(arguments.old), published(read_file(arguments.new))
    known = {*built_in_probes(), *(result.probe for result in old.results + new.results), *new.run.deselected}
    policy.require_known(known.union(*(job.known for job in new.jobs)))
    if new.gate is None:  # results of release 0.1, in which a claim with an unexpected status did not fail the gate
        for claim in new.claims + new.extensions:
            claim.surprise = False
    judged = judge(new, old, policy)
    require_compared(judged)
    paths = terminal.Paths(arguments.new, file_to_accept_into(old, arguments.old))
    _print_lines(terminal.changes(judged, _width(), paths, verbose=arguments.verbose))
    return 0 if judged.passed else 1


def accept_command(arguments: Namespace) -> int:
    target = arguments.baseline
    results = require_complete(read_file(arguments.results), arguments.results)
    require_not_input([target], {arguments.results: "the results file itself"})
    lines = save_baseline(results, target, arguments.only, add=arguments.add, replace=arguments.replace)
    _print_lines(terminal.wrapped(lines, _width()))
    return 0


def report_command(arguments: Namespace) -> int:
    parts, output = _read_results_files(arguments.results), arguments.output / "results.json"
    in_place = all(same_file(output, Path(file)) for file in parts)  # results.json is then left as it is
    if not in_place:
        require_not_input(
            report_files(arguments.output), dict.fromkeys(map(Path, parts), "one of the inputs"), "Choose another -o."
        )
    results = conclude(next(iter(parts.values()))) if in_place else merge_and_judge(parts)
    write_report(results, arguments.output, keep_results=in_place)
    paths = terminal.Paths(output, None if results.run.has_baseline else free_name(Path("probe-baseline.json")))
    saved = [f"Report: {arguments.output / 'index.html'}"]
    _print_lines(terminal.render(results, _width(), paths, verbose=arguments.verbose, saved=saved))
    return 0


def trend_command(arguments: Namespace) -> int:
    files, page = results_files(arguments.results), arguments.output / "index.html"
    require_not_input([page], dict.fromkeys(files, "one of the inputs"), "Choose another -o.")
    trend.require_replaceable(page)
    history = read_trend(files)
    trend.write_page(history, page)
    _print_lines([*terminal.wrapped(trend.opening(history), _width()), f"Trend: {page}"])
    return 0


def rank_command(arguments: Namespace) -> int:
    results = side_by_side(_read_results_files(arguments.results))
    if len({result.encoder for result in results.results}) < 2:
        raise ProbeError("A ranking needs the results of two encoders or more. Give more results files.")
    results.ranking, results.probe_leads = ranking(results), probe_leads(results)
    _print_lines(terminal.head_to_head(results, _width()))
    return 0


def replay_command(arguments: Namespace) -> int:
    measures = {probe.measure.replay_name: probe.measure for probe in built_in_probes().values()}
    if arguments.method not in measures:
        raise ProbeError(f"METHOD is one of {listed(sorted(filter(None, measures)))}, not {arguments.method!r}.")
    grid = grid_from_json(arguments.grid)
    if not arguments.probe_model:
        raise ProbeError("replay needs a model. Give --probe-model SPEC.")
    options, still_fails = _project_options(arguments).with_ini_only("cache", "cache_limit", "device"), False
    with closing(Runner(settings_from(options))) as runner:
        for name in runner.pool.columns:
            scored = measures[arguments.method].score(
                runner.pool.get(name), grid, [stimulus.draw() for stimulus in grid.stimuli]
            )
            still_fails |= scored.rate < 1
            label = f"{name} (stand-in)" if runner.pool.info(name).stand_in else name
            print(f"{label}: {formatting.example_line(ExampleBuilder({}).from_trial(grid, scored))}")
    return int(still_fails)


def fix_command(arguments: Namespace) -> int:
    from latent_probes.cli.fix import run_fix

    return run_fix(arguments, _project_options(arguments))


def cache_command(arguments: Namespace) -> int:
    store = cache_from(_project_options(arguments)).open()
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


COMMANDS: dict[str, Callable[[Namespace], int]] = {
    "list": list_command,
    "photos": photos_command,
    "compare": compare_command,
    "accept": accept_command,
    "report": report_command,
    "trend": trend_command,
    "rank": rank_command,
    "replay": replay_command,
    "fix": fix_command,
    "cache": cache_command,
}
