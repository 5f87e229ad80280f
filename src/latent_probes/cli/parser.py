"""Reading the command line."""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from latent_probes.common.version import __version__
from latent_probes.errors import ProbeError
from latent_probes.options.declarations import FIX_OPTIONS, OPTIONS, GateOptions, add_flag, flag

_MODEL_OPTIONS = ("model", "readout", "trust_remote_code", "device", "dtype", "seed", "cache")
_PHOTO_OPTIONS = ("column", "image_root", "classes", "by", "gallery", "seed")
_GATE_OPTIONS = [name for name in GateOptions.__annotations__ if name != "against"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="latent-probes", description="Probe the biases of vision encoders.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, text: str, options: Sequence[str] = ()) -> Callable[..., object]:
        sub = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        for option in options:
            add_flag(sub.add_argument, option)
        if options and name != "run":
            sub.add_argument("-c", dest="config", metavar="FILE", help="pytest's configuration file")
        return sub.add_argument

    command("run", "Run the built-in probes and this project's own. Any pytest argument passes through.", [*OPTIONS])
    command("list", "List the probes, the claims and the default line-up.")
    add = command("photos", "Show how a folder or a table of photos would be read, with no model.", _PHOTO_OPTIONS)
    add("path", type=Path)
    add = command("compare", "Apply the gate to saved results. Exits 1 if it fails.", _GATE_OPTIONS)
    add("old", type=Path)
    add("new", type=Path)
    add = command("accept", "Create or update a baseline.")
    add("results", type=Path)
    add("baseline", type=Path)
    add("--only", action="append", default=[], metavar="PROBE", help="accept this probe alone (repeatable)")
    add("--add", action="store_true", help="put the results' encoders beside the baseline's own")
    add("--replace", action="store_true", help="drop what the baseline has and the results lack")
    add = command("report", "Merge saved results and render them, with no model.")
    add("results", type=Path, nargs="+")
    add("-o", "--output", type=Path, default=Path("probe-report"), metavar="DIR")
    add = command("rank", "Set the encoders of saved results against each other.")
    add("results", type=Path, nargs="+")
    add = command("replay", "Ask a saved counterexample again. Exits 1 if it still fails.", _MODEL_OPTIONS)
    add("method", help="how to ask, such as transfer or invariance")
    add("grid", help="the scenes, as the report gives them")
    text = "Fit a linear map that improves these probes, and prove it on held-out data. Exits 1 if it gains nothing."
    add = command("fix", text, ["model", *FIX_OPTIONS])
    add("probes", nargs="+", metavar="PROBE")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="where the fix goes, as safetensors")
    add("-m", dest="markers", metavar="MARKERS", help="also measure its cost on the probes that these select")
    add = command("cache", "Show the embedding cache, or clear it.", ["cache", "cache_limit"])
    add("action", nargs="?", choices=["show", "clear"], default="show")
    return parser


def joined_to_flags(arguments: Sequence[str]) -> list[str]:
    """pytest would take a path that stands apart from its flag for a test to collect."""
    valued = {flag(name) for name, option in OPTIONS.items() if not option.is_switch}
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1] in valued and not argument.startswith("--"):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments[:1] == ["run"] and not {"-h", "--help"} & set(arguments):
        import pytest

        return int(pytest.main(["-p", "latent_probes.plugin", "--probe-suite", *joined_to_flags(arguments[1:])]))
    given = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the terminal's encoding
    if given.command == "accept" and given.add and given.replace:
        _parser().error("--add keeps the baseline's encoders and --replace drops them. Give one of the two.")
    from latent_probes.cli.commands import COMMANDS

    try:
        return COMMANDS[given.command](given)
    except ProbeError as error:
        print(f"latent-probes: {error}", file=sys.stderr)
        return 2
