"""The commands other than `run`. Each takes its parsed arguments and returns the exit status."""

from __future__ import annotations

import shutil
import textwrap
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from latent_probes.common.photo_rules import PhotoRules
from latent_probes.encoders.spec import TRAINED
from latent_probes.errors import ProbeError, listed
from latent_probes.gate.joining import joined
from latent_probes.gate.judge import judge, require_compared
from latent_probes.gate.ranking import probe_leads, ranking
from latent_probes.gate.saved import read_results
from latent_probes.gate.verdict import conclude
from latent_probes.options.declarations import OPTIONS
from latent_probes.options.given import RawOptions
from latent_probes.options.settings import cache_from, policy_from, settings_from
from latent_probes.probe import built_in_claims, built_in_probes
from latent_probes.reports import terminal, wording
from latent_probes.reports.folder import report_files, write_report
from latent_probes.results.baseline import file_to_accept_into, read_baseline, require_whole, save_baseline
from latent_probes.results.merge import side_by_side
from latent_probes.results.model import Results
from latent_probes.results.outputs import require_not_input, same_file
from latent_probes.results.publishing import published
from latent_probes.results.storage import read_file
from latent_probes.runner.evidence import Evidence
from latent_probes.runner.runner import Runner
from latent_probes.session.start import raw_options
from latent_probes.stimuli.albums import Layout, read_album
from latent_probes.stimuli.digests import Digests
from latent_probes.stimuli.inventory import inventory
from latent_probes.stimuli.trials import grid_from_json


def _project_options(arguments: Namespace) -> RawOptions:
    """Let pytest find the project's settings, exactly as it would for a run."""
    import pytest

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
    return raw_options(found[0], {name: getattr(arguments, f"probe_{name}", None) for name in OPTIONS})


def _show(lines: list[str]) -> None:
    print("\n".join(lines))


def _width() -> int:
    return shutil.get_terminal_size().columns


def _read_all(paths: Sequence[Path]) -> dict[str, Results]:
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
    given = _project_options(arguments)
    rules = PhotoRules(given.value("copies"), tuple(given.value("keep_label")))
    layout = Layout(given.value("column"), given.value("image_root"), given.value("classes"), rules)
    album = read_album(arguments.path.expanduser(), given.value("by"), layout, Digests(cache_from(given).open()))
    for line in inventory(album, size=given.value("gallery"), seed=given.value("seed")):
        _show([line] if line.startswith(" ") else terminal.wrapped([line], _width()))  # a file's path stays whole
    return 0


def compare_command(arguments: Namespace) -> int:
    policy = policy_from(_project_options(arguments))
    old, new = read_baseline(arguments.old), published(read_file(arguments.new))
    known = {*built_in_probes(), *(result.probe for result in old.results + new.results), *new.run.deselected}
    policy.require_known(known.union(*(job.known for job in new.jobs)))
    if new.gate is None:  # the first release kept a surprising claim out of its gate
        for claim in new.claims + new.extensions:
            claim.surprise = False
    judged = judge(new, old, policy)
    require_compared(judged)
    _show(terminal.changes(judged, _width(), terminal.Paths(arguments.new, file_to_accept_into(old, arguments.old))))
    return 0 if judged.passed else 1


def accept_command(arguments: Namespace) -> int:
    target = arguments.baseline
    results = require_whole(read_file(arguments.results), arguments.results)
    require_not_input([target], {arguments.results: "the results file itself"})
    lines = save_baseline(results, target, arguments.only, add=arguments.add, replace=arguments.replace)
    _show(terminal.wrapped(lines, _width()))
    return 0


def report_command(arguments: Namespace) -> int:
    parts, output = _read_all(arguments.results), arguments.output / "results.json"
    in_place = all(same_file(output, Path(file)) for file in parts)  # results.json is then left as it is
    if not in_place:
        require_not_input(
            report_files(arguments.output), dict.fromkeys(map(Path, parts), "one of the inputs"), "Choose another -o."
        )
    results = conclude(next(iter(parts.values()))) if in_place else joined(parts)
    write_report(results, arguments.output, keep_results=in_place)
    _show([*terminal.render(results, _width()), f"Report: {arguments.output / 'index.html'}"])
    return 0


def rank_command(arguments: Namespace) -> int:
    results = side_by_side(_read_all(arguments.results))
    if len({result.encoder for result in results.results}) < 2:
        raise ProbeError("A ranking needs the results of two encoders or more. Give more results files.")
    results.ranking, results.probe_leads = ranking(results), probe_leads(results)
    _show(terminal.head_to_head(results, _width()))
    return 0


def replay_command(arguments: Namespace) -> int:
    measures = {probe.measure.replay_name: probe.measure for probe in built_in_probes().values()}
    if arguments.method not in measures:
        raise ProbeError(f"METHOD is one of {listed(sorted(filter(None, measures)))}, not {arguments.method!r}.")
    grid = grid_from_json(arguments.grid)
    if not arguments.probe_model:
        raise ProbeError("replay needs a model. Give --probe-model SPEC.")
    given, still_fails = _project_options(arguments).with_ini_only("cache", "cache_limit", "device"), False
    with closing(Runner(settings_from(given))) as runner:
        for name in runner.lineup.columns:
            scored = measures[arguments.method].score(runner.lineup.get(name), grid, [s.draw() for s in grid.stimuli])
            still_fails |= scored.rate < 1
            label = f"{name} (stand-in)" if runner.lineup.info(name).stand_in else name
            print(f"{label}: {wording.example_line(Evidence({}).example(grid, scored))}")
    return int(still_fails)


def fix_command(arguments: Namespace) -> int:
    from latent_probes.cli.fix_cli import run_fix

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
    "rank": rank_command,
    "replay": replay_command,
    "fix": fix_command,
    "cache": cache_command,
}
