"""Before/after pairs."""

import shutil

import pytest

from latent_probes import ProbeError
from latent_probes.data.pairs import pair_gallery, pair_grids
from support import photos
from support.layouts import (
    paths,
)


def test_pairs_come_from_one_folder_or_two_or_a_csv(tmp_path):
    root = photos.pairs(tmp_path / "pairs")
    (root / "pairs.csv").write_text(
        "After;Before\n" + "".join(f"after\\secret{i}.png;before\\secret{i}.png\n" for i in range(8))
    )
    sources = [root, type(root)(f"{root / 'before'},{root / 'after'}"), root / "pairs.csv"]
    first, *others = (paths(pair_grids(source, count=24, seed=0)) for source in sources)
    assert len(first) == 4 and others == [first, first]
    (root / "after/secret3.png").unlink()
    with pytest.raises(ProbeError, match=r"No partner.*before/secret3\.png"):
        pair_grids(root, count=24, seed=0)


def test_copied_pairs_count_once(tmp_path):
    for file in list(photos.pairs(tmp_path, 4).rglob("*.png")):
        shutil.copy(file, file.with_stem(f"{file.stem} copy"))
    sample = pair_gallery(tmp_path, size=1000, seed=0)
    assert len(pair_grids(tmp_path, count=24, seed=0)) == 2
    assert [sample.key.counts(query) for query in range(len(sample.queries))] == [(1, 3)] * 4
