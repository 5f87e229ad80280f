"""`python -m latent_probes`, forked from a process that has done the imports, which take longer than most runs."""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["asyncio", "pytest", "latent_probes.api", "latent_probes.cli.commands"])


def _main(arguments, folder, environment, output):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with Path(output).open("wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.dont_write_bytecode = False
    sys.path.insert(0, str(folder))
    sys.argv[1:] = arguments
    runpy.run_module("latent_probes", run_name="__main__", alter_sys=True)


def run_forked(arguments, folder, environment, timeout):
    """The exit status and the output."""
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as output:
        process = _context.Process(target=_main, args=([*map(str, arguments)], folder, environment, output.name))
        process.start()
        process.join(timeout)
        process.kill()
        process.join()
        return process.exitcode, output.read()
