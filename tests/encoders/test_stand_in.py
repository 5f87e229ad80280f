"""The stand-in's tokens are the same on every processor."""

import numpy as np
import pytest

from latent_probes.numerics.kmeans import kmeans

DIGEST = "30dba3af0e5d5284dd0f857781786b52"

SCRIPT = """
from latent_probes import load
from latent_probes.encoders.cache import digest
from latent_probes.stimuli import study
pools = [[scene.draw() for scene in analogy.pool] for analogy in (study.COLOUR, study.COUNTING, study.LIGHTING)]
fits = [load("var", seed=seed, cache=False).tokenize(pool) for pool in pools for seed in range(10)]
print(digest([(fit.flat.tolist(), fit.codebook.tolist()) for fit in fits]))
"""


def test_the_tokens_are_pinned(capsys):
    exec(SCRIPT, {})
    assert capsys.readouterr().out.strip() == DIGEST


@pytest.mark.integration
@pytest.mark.parametrize("kernel", [{"OPENBLAS_CORETYPE": "Nehalem"}, {"OPENBLAS_NUM_THREADS": "2"}], ids=str)
def test_the_tokens_are_the_same_with_another_blas_kernel(project, kernel):
    project.env |= kernel
    project.python("-c", SCRIPT).expect(0, DIGEST)


@pytest.mark.parametrize("seed", range(4))
def test_it_finds_groups_that_lie_apart(seed):
    groups = np.repeat(np.arange(3), 20)
    labels, centres = kmeans((100 * groups[:, None] + np.arange(60)[:, None] % 5).astype("u1"), 3, seed)
    assert centres[labels].ravel().tolist() == (100 * groups + 2).tolist()


def test_fewer_distinct_rows_than_codes_are_each_their_own_centre():
    rows = np.array([[0, 0], [9, 9], [0, 0]], "u1")
    labels, centres = kmeans(rows, 12, 0)
    assert centres[labels].tolist() == rows.tolist()
