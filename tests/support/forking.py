"""`python -m MODULE`, forked from a process that has done the imports, which take longer than most runs."""

import multiprocessing
import multiprocessing.forkserver
import os
import runpy
import signal
import sys
import tempfile
import threading
from pathlib import Path
from unittest import mock

from hypothesis.configuration import set_hypothesis_home_dir

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["support.warm", __name__])
#: Two threads that patch the environment at once would restore each other's patch.
_patching = threading.Lock()


def _main(module, arguments, folder, environment, output):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with Path(output).open("wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    set_hypothesis_home_dir(Path(".hypothesis").absolute())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.path.insert(0, str(folder))
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)


def run_forked(module, arguments, folder, environment, timeout):
    """The exit status and the output."""
    plain = {name: value for name, value in environment.items() if not name.startswith("GITHUB_")}
    with _patching, mock.patch.dict(os.environ, plain, clear=True):
        multiprocessing.forkserver.ensure_running()
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as output:
        given = (module, [*map(str, arguments)], folder, environment, output.name)
        process = _context.Process(target=_main, args=given)
        process.start()
        process.join(timeout)
        process.kill()
        process.join()
        return process.exitcode, output.read()
