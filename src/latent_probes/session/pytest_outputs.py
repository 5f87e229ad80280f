"""Keeping pytest's own output flags from replacing what a probe option names. Every pytest run imports this.

pytest empties some of those files before a session starts, so this goes by the options' text and reads no settings.
"""

from __future__ import annotations

import glob
import os
import re
from argparse import Namespace
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import pytest

from latent_probes.options.declarations import OPTIONS, flag, path
from latent_probes.results.outputs import same_file
from latent_probes.session.ini import ini_value

#: The options that name the run's inputs, and the baseline that it updates.
_PATH_OPTIONS = [name for name, option in OPTIONS.items() if option.check is path and name != "report"]
#: The values of these hold paths among other text, as in NAME=BASE+FILE#OUTPUT.
_SPEC_OPTIONS = ["model", "pairs"]
_SPEC_SEPARATOR = re.compile(r"""[=:+#,()'"]""")


def require_inputs_are_safe(config: pytest.Config, flags: Namespace) -> None:
    """Raise a usage error, which stops pytest before it writes anything."""
    for output_flag, output in _outputs(config, flags).items():
        for name, named in _named_paths(config, flags):
            if any(same_file(output, place) for place in (named, *Path(os.path.realpath(named)).parents)):
                raise pytest.UsageError(
                    f"{output_flag} would replace {named}, which {flag(name)} names. Give {output_flag} another path."
                )


def _outputs(config: pytest.Config, flags: Namespace) -> dict[str, Path]:
    """The files that pytest will write, and the folder that it will empty, by their flag."""
    log_file = config.getini("log_file") if hasattr(flags, "log_file") else None
    texts = {
        "--junitxml": os.path.expandvars(os.path.expanduser(getattr(flags, "xmlpath", None) or "")),  # noqa: PTH111
        "--log-file": getattr(flags, "log_file", None) or log_file,
        "--debug": getattr(flags, "debug", None),
        "--basetemp": getattr(flags, "basetemp", None),
    }
    return {name: config.invocation_params.dir / text for name, text in texts.items() if text}


def _named_paths(config: pytest.Config, flags: Namespace) -> Iterator[tuple[str, Path]]:
    """Each option with each path that it names, in a flag, the environment or the ini file."""
    here = config.invocation_params.dir
    for name in _PATH_OPTIONS + _SPEC_OPTIONS:
        sources = [
            (getattr(flags, f"probe_{name}", None), here),
            (os.environ.get(OPTIONS[name].environment), here),
            (ini_value(config, f"probe_{name}"), config.inipath.parent if config.inipath else here),
        ]
        for value, root in sources:
            for text in map(str, filter(None, value if isinstance(value, list) else [value])):
                paths = _paths_in_spec(text, root) if name in _SPEC_OPTIONS else [_resolved(text, root)]
                yield from ((name, named) for named in paths)


def _resolved(text: str, root: Path) -> Path:
    return root / os.path.expanduser(text)  # noqa: PTH111


def _paths_in_spec(text: str, root: Path) -> list[Path]:
    """What is on disk of any stretch between two separators, since a file's name may hold a separator too."""
    cuts = [-1, *(match.start() for match in _SPEC_SEPARATOR.finditer(text)), len(text)]
    stretches = [_resolved(text[start + 1 : end], root) for start, end in combinations(cuts, 2) if start + 1 < end]
    matches = [Path(match) for stretch in stretches for match in glob.glob(str(stretch))]  # noqa: PTH207
    return [*filter(os.path.lexists, stretches), *matches]
