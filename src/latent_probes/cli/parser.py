"""The command's entry point: parsing its arguments and dispatching to a subcommand."""

from __future__ import annotations

import argparse
import io
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from latent_probes.common.version import __version__
from latent_probes.errors import ProbeError
from latent_probes.options.declarations import FIX_OPTIONS, OPTIONS, GateOptions, add_flag, flag

_MODEL_OPTIONS = ("model", "readout", "trust_remote_code", "device", "dtype", "seed", "cache")
_PHOTO_OPTIONS = ("column", "image_root", "classes", "keep_label", "copies", "by", "gallery", "seed", "cache")
_GATE_OPTIONS = [name for name in GateOptions.__annotations__ if name != "against"]
_RESULTS_HELP = "A results.json, or a report folder that holds one"
_VERBOSE_HELP = "Also print the details: every reason, figure and note"


class _HelpFormatter(argparse.HelpFormatter):
    """Wraps at spaces only. argparse would break a line inside a flag such as --probe-model."""

    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(" ".join(text.split()), width, break_on_hyphens=False, break_long_words=False)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        return textwrap.indent("\n".join(self._split_lines(text, width - len(indent))), indent)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="latent-probes",
        description="Probe the biases of vision encoders.",
        epilog="Start with: latent-probes run -m analogy. Each command has its own --help.",
        formatter_class=_HelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)

    def command(usage: str, text: str, options: Sequence[str] = ()) -> Callable[..., object]:
        """Add a subcommand with these probe options, and return its `add_argument`."""
        name = usage.split()[0]
        sub = commands.add_parser(
            name,
            prog=f"latent-probes {name}",
            usage=f"latent-probes {usage}",
            help=text,
            description=text,
            allow_abbrev=False,
            formatter_class=_HelpFormatter,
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
    add("-v", "--verbose", action="store_true", help=_VERBOSE_HELP)
    add = command("accept [options] RESULTS BASELINE", "Create or update a baseline.")
    add("results", type=Path, metavar="RESULTS", help="A run's results.json")
    add("baseline", type=Path, metavar="BASELINE", help="The file to create or update")
    add("--only", action="append", default=[], metavar="PROBE", help="Repeatable. Accept this probe alone")
    add("--add", action="store_true", help="Add these encoders, and keep those that the baseline has")
    add("--replace", action="store_true", help="Drop whatever the baseline has and the results lack")
    add = command("report [-o DIR] RESULTS...", "Merge saved results and write their report, with no model.")
    add("results", type=Path, nargs="+", metavar="RESULTS", help=_RESULTS_HELP)
    text = "Where the report goes. Default: probe-report"
    add("-o", "--output", type=Path, default=Path("probe-report"), metavar="DIR", help=text)
    add("-v", "--verbose", action="store_true", help=_VERBOSE_HELP)
    add = command("trend [-o DIR] RESULTS...", "Draw each figure of saved results over commits, with no model.")
    text = "A results.json or a baseline, or a folder that holds some at any depth"
    add("results", type=Path, nargs="+", metavar="RESULTS", help=text)
    text = "Where the page goes. Default: probe-trend"
    add("-o", "--output", type=Path, default=Path("probe-trend"), metavar="DIR", help=text)
    add = command("rank RESULTS...", "Rank the encoders in saved results.")
    add("results", type=Path, nargs="+", metavar="RESULTS", help=_RESULTS_HELP)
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


def attach_flag_values(arguments: Sequence[str]) -> list[str]:
    """Turn `--probe-x VALUE` into `--probe-x=VALUE`. pytest would take a separate path for a test to collect."""
    takes_value = {flag(name) for name, option in OPTIONS.items() if not option.is_switch}
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1] in takes_value and not argument.startswith("--"):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def main(argv: Sequence[str] | None = None) -> int:
    """Run `latent-probes` with these arguments, or the process's own, and return the exit status."""
    with _ignoring_broken_pipes():
        return _dispatch(list(sys.argv[1:] if argv is None else argv))


def _dispatch(arguments: list[str]) -> int:
    if arguments[:1] == ["run"] and not {"-h", "--help"} & set(arguments):
        import pytest

        return int(pytest.main(["-p", "latent_probes.plugin", "--probe-suite", *attach_flag_values(arguments[1:])]))
    parsed = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the terminal's encoding
    if parsed.command == "accept" and parsed.add and parsed.replace:
        _parser().error("--add keeps the baseline's encoders and --replace drops them. Give one of the two.")
    from latent_probes.cli.commands import COMMANDS

    try:
        return COMMANDS[parsed.command](parsed)
    except ProbeError as error:
        print(f"latent-probes: {error}", file=sys.stderr)
        return 2


class _TolerantPipe(io.FileIO):
    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)


@contextmanager
def _ignoring_broken_pipes() -> Iterator[None]:
    """Drop output once its reader, such as `head`, has gone, so that the files and the exit status are unaffected."""
    streams = [(sys.stdout, sys.__stdout__, redirect_stdout), (sys.stderr, sys.__stderr__, redirect_stderr)]
    with ExitStack() as stack:
        for stream, original, redirect in streams:
            if stream is original and isinstance(stream, io.TextIOWrapper) and not stream.isatty():
                stream.flush()
                pipe = io.BufferedWriter(_TolerantPipe(stream.fileno(), "w", closefd=False))
                text = io.TextIOWrapper(pipe, stream.encoding, "backslashreplace", line_buffering=True)
                stack.callback(text.flush)
                stack.enter_context(redirect(text))
        yield
