"""`latent-probes fix`."""

from __future__ import annotations

import io
import shutil
from argparse import Namespace
from contextlib import closing, redirect_stdout

import pytest

from latent_probes.errors import ProbeError
from latent_probes.fixing.api import fix_in
from latent_probes.gate.demands import includes
from latent_probes.options.declarations import FIX_OPTIONS
from latent_probes.options.given import RawOptions
from latent_probes.options.settings import settings_from
from latent_probes.probe import TWIN_SUFFIX, Probe
from latent_probes.reports.terminal import wrapped
from latent_probes.results.model import Selection
from latent_probes.runner.catalogue import Catalogue
from latent_probes.runner.runner import Runner
from latent_probes.session.project import is_built_in


class _Finder:
    """The probes that the project's tests are marked with."""

    def __init__(self) -> None:
        self.probes: dict[str, Probe] = {}
        self.inline: set[str] = set()

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        for mark in () if is_built_in(item.path) else item.iter_markers("probe"):
            if mark.args and isinstance(mark.args[0], Probe):
                self.probes[mark.args[0].id] = mark.args[0]
            elif mark.args and isinstance(mark.args[0], str):
                self.inline.add(mark.args[0])


def _own_probes(config: str | None) -> _Finder:
    unset = [
        f"--override-ini=probe_{name}="
        for name in ("baseline", "against", "require", "goal", "photos", "pairs", "twins")
    ]
    words = ["-p", "latent_probes.plugin", "--probe-suite", "--collect-only", "--probe-model=pixels", *unset]
    with redirect_stdout(io.StringIO()):
        pytest.main([*words, *(["-c", config] if config else [])], plugins=[finder := _Finder()])
    return finder


def run_fix(arguments: Namespace, given: RawOptions) -> int:
    if not given.value("model"):
        raise ProbeError("fix needs the model to fix. Give --probe-model SPEC.")
    with closing(runner := Runner(settings_from(given.with_ini_only("model", *FIX_OPTIONS)))):
        own = _own_probes(arguments.config)
        known = Catalogue(runner.settings).probes | own.probes
        for name in own.inline.intersection(arguments.probes).difference(known):
            raise ProbeError(f"{name} is defined inside its test. Make it a Probe value, and mark the test with that.")
        selection = Selection(markers=arguments.markers or "")
        selected = [name for name, probe in known.items() if includes(selection, name, "", probe.markers, None)]
        if arguments.markers and not selected:
            raise ProbeError(f"No probe matches -m {arguments.markers!r}. See latent-probes list.")
        others = [name for name in own.probes if name + TWIN_SUFFIX in arguments.probes]  # a twin comes with its probe
        others += selected if arguments.markers else []
        asked, also = ([own.probes.get(name, name) for name in names] for names in (arguments.probes, others))
        found = fix_in(runner, asked, also, arguments.output)
    stale = [f"{arguments.output} is an earlier fix, and was left as it is."] * (
        not found.file and arguments.output.exists()
    )
    width = shutil.get_terminal_size().columns
    print(
        *wrapped([found.headline()], width), "", *found.table(), "", *wrapped(found.closing() + stale, width), sep="\n"
    )
    return 0 if found.proven else 1
