"""Reading the command line."""

from __future__ import annotations

import argparse
import io
import sys
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path

from latent_probes.cli.streams import outliving_the_reader
from latent_probes.common.version import __version__
from latent_probes.errors import ProbeError
from latent_probes.options.declarations import FIX_OPTIONS, OPTIONS, GateOptions, add_flag, flag

_MODEL_OPTIONS = ("model", "readout", "trust_remote_code", "device", "dtype", "seed", "cache")
_PHOTO_OPTIONS = ("column", "image_root", "classes", "keep_label", "copies", "by", "gallery", "seed", "cache")
_GATE_OPTIONS = [name for name in GateOptions.__annotations__ if name != "against"]
_SAVED = "A results.json, or a report folder that holds one"


class _WholeWords(argparse.HelpFormatter):
    """argparse would break a line inside a flag such as --probe-model."""

    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(" ".join(text.split()), width, break_on_hyphens=False, break_long_words=False)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        return textwrap.indent("\n".join(self._split_lines(text, width - len(indent))), indent)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="latent-probes",
        description="Probe the biases of vision encoders.",
        epilog="Start with: latent-probes run -m analogy. Each command has its own --help.",
        formatter_class=_WholeWords,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)

    def command(usage: str, text: str, options: Sequence[str] = ()) -> Callable[..., object]:
        name = usage.split()[0]
        sub = commands.add_parser(
            name,
            prog=f"latent-probes {name}",
            usage=f"latent-probes {usage}",
            help=text,
            description=text,
            allow_abbrev=False,
            formatter_class=_WholeWords,
        )
        for option in options:
            add_flag(sub.add_argument, option)
        if options and name != "run":
            sub.add_argument("-c", dest="config", metavar="FILE", help="pytest's configuration file")
        return sub.add_argument

    text = "Run the built-in probes and this project's own. Other arguments, such as -m analogy, go to pytest."
    command("run [options] [pytest arguments]", text, [*OPTIONS])
    command("list", "List the probes, the study's claims and the default models.")
    text = "Show how a folder or a table of photos would be read, with no model."
    add = command("photos [options] PATH", text, _PHOTO_OPTIONS)
    add("path", type=Path, metavar="PATH", help="A folder of photos, or a table as CSV, text, JSON Lines or Parquet")
    add = command("compare [options] OLD NEW", "Apply the gate to saved results. Exits 1 if it fails.", _GATE_OPTIONS)
    add("old", type=Path, metavar="OLD", help="The baseline, or an earlier results.json")
    add("new", type=Path, metavar="NEW", help="The results.json to judge")
    add = command("accept [options] RESULTS BASELINE", "Create or update a baseline.")
    add("results", type=Path, metavar="RESULTS", help="A run's results.json")
    add("baseline", type=Path, metavar="BASELINE", help="The file to create or update")
    add("--only", action="append", default=[], metavar="PROBE", help="Repeatable. Accept this probe alone")
    add("--add", action="store_true", help="Add these encoders, and keep those that the baseline has")
    add("--replace", action="store_true", help="Drop whatever the baseline has and the results lack")
    add = command("report [-o DIR] RESULTS...", "Merge saved results and write their report, with no model.")
    add("results", type=Path, nargs="+", metavar="RESULTS", help=_SAVED)
    text = "Where the report goes. Default: probe-report"
    add("-o", "--output", type=Path, default=Path("probe-report"), metavar="DIR", help=text)
    add = command("rank RESULTS...", "Rank the encoders in saved results.")
    add("results", type=Path, nargs="+", metavar="RESULTS", help=_SAVED)
    text = "Try a saved counterexample on a model. Exits 1 if it still fails."
    add = command("replay [options] METHOD GRID", text, _MODEL_OPTIONS)
    add("method", metavar="METHOD", help="What to measure, such as transfer or invariance")
    add("grid", metavar="GRID", help="The scenes. Copy the whole command from the report")
    text = "Fit a linear map that improves these probes, and test it on held-out data. Exits 1 if it gains nothing."
    add = command("fix [options] PROBE... --probe-model SPEC -o FILE", text, ["model", *FIX_OPTIONS])
    add("probes", nargs="+", metavar="PROBE", help="A probe to improve, such as analogy.colour")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="Where the fix goes, as safetensors")
    add("-m", dest="markers", metavar="MARKERS", help="Also measure its cost on the probes with these markers")
    add = command("cache [options] [show|clear]", "Show the embedding cache, or clear it.", ["cache", "cache_limit"])
    add("action", nargs="?", choices=["show", "clear"], default="show", help="Default: show")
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
    with outliving_the_reader():
        return _dispatch(list(sys.argv[1:] if argv is None else argv))


def _dispatch(arguments: list[str]) -> int:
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
