"""Imported by the fork server alone. It does one whole run, so that each fork starts with what any run sets up."""

import contextlib
import gc
import sys
import tempfile

import scipy.ndimage  # noqa: F401

from latent_probes.cli import commands, main  # noqa: F401

sys.dont_write_bytecode = False
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    models = [f"--probe-model=py:support.toys:{name}" for name in ("shape_only", "colour_and_shape")]
    quiet = ["-p", "no:terminal", "--probe-cache=off", "--probe-device=cpu"]
    main(["run", "-m", "analogy", "--probe-trials=1", "--probe-search=4", *models, *quiet])
# These read the environment as they are imported, so each fork must import them for itself.
assert not {"torch", "huggingface_hub.constants"} & sys.modules.keys()
tempfile.tempdir = None
gc.collect()
gc.freeze()
