"""A two-dimensional layout of a few vectors, for a picture."""

from __future__ import annotations

import json
import os
import subprocess
import sys

import numpy as np

from latent_probes.errors import ProbeError
from latent_probes.numerics.distances import Array

_SCRIPT = """
import json, sys, numpy, umap
vectors = numpy.array(json.load(sys.stdin))
points = umap.UMAP(n_neighbors=8, min_dist=0.5, metric="cosine", random_state=0).fit_transform(vectors)
print(json.dumps(points.tolist()))
"""


def umap_points(vectors: Array) -> Array:
    """The (n, 2) UMAP layout of the vectors.

    Compiling UMAP takes Numba minutes, and thirty points take seconds uncompiled. Numba can only be switched off for a
    whole process, and the user's code may need it, so this runs in a subprocess.
    """
    done = subprocess.run(
        [sys.executable, "-P", "-c", _SCRIPT],
        input=json.dumps(vectors.tolist()),
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise ProbeError(f"UMAP failed. Try: pip install --upgrade umap-learn\n{done.stderr[-500:]}")
    return np.array(json.loads(done.stdout))
