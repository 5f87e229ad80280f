"""The `fix` command, which finds the project's own probes through pytest and then does what `fix()` does."""

from __future__ import annotations

import io
import shutil
from argparse import Namespace
from contextlib import closing, redirect_stdout

import pytest

from latent_probes.errors import ProbeError
from latent_probes.fixing.api import fix_with_runner
from latent_probes.gate.selection import includes
from latent_probes.options.declarations import FIX_OPTIONS
from latent_probes.options.settings import settings_from
from latent_probes.options.values import RawOptions
from latent_probes.probe import TWIN_SUFFIX, Probe
from latent_probes.reports.terminal import wrapped
from latent_probes.results.results import Selection
from latent_probes.runner.runner import Runner
from latent_probes.session.project import is_built_in


class _ProbeFinder:
    """A pytest plugin that notes the probes that the project's tests are marked with."""

    def __init__(self) -> None:
        self.probes: dict[str, Probe] = {}
        #: The ids of probes that are defined inside their tests, which cannot be fixed.
        self.inline: set[str] = set()

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if is_built_in(item.path):
            return
        for mark in item.iter_markers("probe"):
            if mark.args and isinstance(mark.args[0], Probe):
                self.probes[mark.args[0].id] = mark.args[0]
            elif mark.args and isinstance(mark.args[0], str):
                self.inline.add(mark.args[0])


def _collect_user_probes(config_file: str | None) -> _ProbeFinder:
    """Collect the project's tests, without the settings that would need data, a baseline or a model."""
    arguments = ["-p", "latent_probes.plugin", "--probe-suite", "--collect-only", "--probe-model=pixels"]
    for name in ("baseline", "against", "require", "goal", "photos", "pairs", "twins"):
        arguments.append(f"--override-ini=probe_{name}=")
    if config_file:
        arguments += ["-c", config_file]
    finder = _ProbeFinder()
    with redirect_stdout(io.StringIO()):
        pytest.main(arguments, plugins=[finder])
    return finder


def _requested_probes(arguments: Namespace, runner: Runner) -> tuple[list[str | Probe], list[str | Probe]]:
    """The probes to improve, and those on which only the cost is measured."""
    user = _collect_user_probes(arguments.config)
    known = runner.registry().probes | user.probes
    for name in arguments.probes:
        if name in user.inline and name not in known:
            raise ProbeError(f"{name} is defined inside its test. Make it a Probe value, and mark the test with that.")
    also = [name for name in user.probes if name + TWIN_SUFFIX in arguments.probes]  # a twin is found by its probe
    if arguments.markers:
        selection = Selection(markers=arguments.markers)
        selected = [name for name, probe in known.items() if includes(selection, name, "", probe.markers, None)]
        if not selected:
            raise ProbeError(f"No probe matches -m {arguments.markers!r}. See latent-probes list.")
        also += selected
    return [user.probes.get(name, name) for name in arguments.probes], [user.probes.get(name, name) for name in also]


def run_fix(arguments: Namespace, options: RawOptions) -> int:
    if not options.value("model"):
        raise ProbeError("fix needs the model to fix. Give --probe-model SPEC.")
    with closing(Runner(settings_from(options.with_ini_only("model", *FIX_OPTIONS)))) as runner:
        probes, also = _requested_probes(arguments, runner)
        fix = fix_with_runner(runner, probes, also, arguments.output)
    notes = fix.closing()
    if not fix.file and arguments.output.exists():
        notes.append(f"{arguments.output} is an earlier fix, and was left as it is.")
    width = shutil.get_terminal_size().columns
    print("\n".join([*wrapped([fix.headline()], width), "", *fix.table(), "", *wrapped(notes, width)]))
    return 0 if fix.proven else 1
