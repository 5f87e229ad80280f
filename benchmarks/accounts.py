"""`python accounts.py FILE ARGUMENTS...` runs latent-probes, and saves where its time went and its peak memory.

Loading and forward passes are counted without the imports that they cause. The peak needs Linux.
"""

import json
import re
import sys
import threading
import time
from collections import Counter
from importlib import _bootstrap
from pathlib import Path

seconds, open_accounts = Counter(), ["rest"]
since = time.perf_counter()


def settle():
    global since
    seconds[open_accounts[-1]] += (now := time.perf_counter()) - since
    since = now


def charged(account, function):
    def wrapper(*arguments, **keywords):
        if threading.current_thread() is not threading.main_thread():
            return function(*arguments, **keywords)
        settle()
        open_accounts.append(account)
        try:
            return function(*arguments, **keywords)
        finally:
            settle()
            open_accounts.pop()

    return wrapper


def charge_models(engine):
    start = engine.Engine.__init__

    def build_charged(build):
        backend = charged("loading", build)()
        kind = type(backend)
        if "charged" not in vars(kind):
            kind.forward, kind.charged = charged("forward passes", kind.forward), True
        return backend

    def __init__(self, spec, key, store, build, *more):
        start(self, spec, key, store, lambda: build_charged(build), *more)

    engine.Engine.__init__ = __init__


if __name__ == "__main__":
    _bootstrap._find_and_load = charged("imports", _bootstrap._find_and_load)
    from latent_probes.cli import main
    from latent_probes.encoders import engine, model_files, pixels

    charge_models(engine)
    pixels.StandIn._fit = charged("forward passes", pixels.StandIn._fit)
    model_files.FileSnapshot.digests = charged("hashing weights", model_files.FileSnapshot.digests)
    status = main(sys.argv[2:])
    settle()
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000
    Path(sys.argv[1]).write_text(json.dumps({"seconds": seconds, "peak_mb": peak}))
    sys.exit(status)
