"""Finding the study's photos in CIFAR-10."""

import io
import shutil

import numpy as np
import pytest

from latent_probes import ProbeError
from latent_probes.data import cifar as loader


def test_cifar_is_read_from_the_hubs_parquet_layout(cifar, tmp_path):
    import pyarrow
    import pyarrow.parquet

    names = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
    photos, rows = loader.study_photos(cifar), []
    for name, images in photos.items():
        for image in [images[0].rotate(90), *images]:
            image.save(file := io.BytesIO(), "PNG")
            rows.append({"img": {"bytes": file.getvalue(), "path": None}, "label": names.index(name)})
    (parquet := tmp_path / loader.PARQUET).parent.mkdir()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), parquet)
    for source in (parquet, tmp_path):
        read = loader.study_photos(source)
        assert all(np.array_equal(read[name], photos[name]) for name in photos)


def test_a_recompressed_cifar_is_refused(cifar, tmp_path):
    for name, images in loader.study_photos(cifar).items():
        (tmp_path / name).mkdir()
        for i, image in enumerate(images):
            image.save(tmp_path / name / f"{i}.{'jpg' if (name, i) == ('cat', 0) else 'png'}")
    with pytest.raises(ProbeError, match=r"1 of cat.*JPEG"):
        loader.study_photos(tmp_path)


def test_another_file_is_no_cifar(tmp_path):
    with pytest.raises(ProbeError, match="is not CIFAR-10's test parquet"):
        loader.study_photos(shutil.copyfile(__file__, tmp_path / "x.parquet"))
