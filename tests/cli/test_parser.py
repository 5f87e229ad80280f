"""The command's help and output, in a narrow terminal and in a pipe that nobody reads."""

import os
import re
import subprocess
import sys

import pytest

from latent_probes.cli import main
from latent_probes.cli.commands import COMMANDS
from support.project import QUICK, toy


def shown(capsys, monkeypatch, columns, *arguments):
    monkeypatch.setenv("COLUMNS", str(columns))
    with pytest.raises(SystemExit, match=r"^0$"):
        sys.exit(main(arguments))
    return capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments", [["list"], ["--help"], *([name, "--help"] for name in ["run", *COMMANDS])], ids=str
)
def test_it_fits_80_columns_and_breaks_no_word(arguments, capsys, monkeypatch):
    narrow, wide = (shown(capsys, monkeypatch, columns, *arguments) for columns in (80, 1000))
    assert max(map(len, narrow.splitlines())) <= 80 and narrow.split() == wide.split()
    assert not re.search(r"\]\(|`", wide), "Markdown is left in it"
    assert not re.search(r"^  \w+$(?!\n    )", wide, re.MULTILINE), "an argument has no help"


def unread(project, *arguments, errors=subprocess.PIPE):
    """The exit status and standard error, when the reader has gone before the first line."""
    reader, writer = os.pipe()
    os.close(reader)
    with project.start(sys.executable, "-m", "latent_probes", *arguments, stdout=writer, stderr=errors) as process:
        os.close(writer)
        standard_error = process.communicate()[1]
    return process.returncode, standard_error


def test_a_closed_pipe_is_quiet(project):
    assert unread(project, "--help") == (0, "")


@pytest.mark.integration
def test_a_closed_pipe_changes_neither_the_files_nor_the_status(project):
    failing = (*QUICK, toy("shape_only"), "--probe-require=analogy.colour")
    assert unread(project, "run", *failing) == (1, "")
    assert project.results()["results"][0]["verdict"] == "fail"
    assert unread(project, "report", "probe-report") == (0, "")
    assert unread(project, "rank", "missing.json", errors=subprocess.STDOUT) == (2, None)
