"""The study's photos: the first six CIFAR-10 test images of five classes (Krizhevsky, Nair and Hinton)."""

from __future__ import annotations

import io
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from latent_probes.data.files import images_under
from latent_probes.errors import DataError, ProbeError, listed, one_line
from latent_probes.stimuli.images import pixel_digest, read_image

REPOSITORY = "uoft-cs/cifar10"
PARQUET = "plain_text/test-00000-of-00001.parquet"
ANIMALS = ("cat", "dog", "bird")

#: The start of each photo's `pixel_digest`. A recompressed copy would change the study's figures, so it is refused.
DIGESTS: dict[str, tuple[str, ...]] = {
    "cat": ("1585c57e81", "9c4df15256", "e0297737ba", "caeba112b1", "74bb74859a", "aa0c721c64"),
    "dog": ("6bac649a8b", "fb5e0021ba", "5faf6c59a1", "59aea012bf", "2d122f8e42", "bb3ce91836"),
    "bird": ("85373a44f4", "4c2c3e64b7", "ca288171c5", "88c0147f0c", "273a2701d9", "5887b87d2b"),
    "automobile": ("52024846f6", "5d3564eb77", "5efc683a29", "6a043f5526", "eb43c5a496", "0e5374c8bc"),
    "ship": ("7f5bfb4b65", "ffff9f3c4b", "72529f14ea", "c8fd098247", "c0da962296", "3ba077937e"),
}
_CLASS_NUMBERS = {"automobile": 1, "bird": 2, "cat": 3, "dog": 5, "ship": 8}


def _parquet_images(file: Path, name: str) -> Iterator[Image.Image]:
    import pyarrow
    import pyarrow.parquet

    try:
        for batch in pyarrow.parquet.ParquetFile(file).iter_batches(256, columns=["img", "label"]):
            for row in batch.to_pylist():
                if row["label"] == _CLASS_NUMBERS[name]:
                    yield Image.open(io.BytesIO(row["img"]["bytes"])).convert("RGB")
    except (pyarrow.ArrowException, OSError, KeyError, TypeError) as error:
        raise ProbeError(
            f"{file} is not CIFAR-10's test parquet, with the columns img and label ({one_line(error)}). "
            f"Download {PARQUET} of {REPOSITORY} again."
        ) from error


def _folder_images(root: Path, name: str) -> Iterator[Image.Image]:
    from natsort import natsorted

    folder = root / "test" / name if (root / "test" / name).is_dir() else root / name
    try:
        yield from map(read_image, natsorted(images_under(folder)))
    except DataError as error:
        raise ProbeError(str(error)) from error


def study_photos(source: Path) -> dict[str, list[Image.Image]]:
    """The study's photos by class, found by their digests in the hub's Parquet file or in class folders."""
    if source.is_dir():
        source = next((file for file in (source / PARQUET, source / Path(PARQUET).name) if file.is_file()), source)
    read_class = _folder_images if source.is_dir() else _parquet_images
    photos, absent = {}, []
    for name, digests in DIGESTS.items():
        found: dict[str, Image.Image] = {}
        for image in read_class(source, name):
            if (digest := pixel_digest(image)[:10]) in digests:
                found[digest] = image
            if len(found) == len(digests):
                photos[name] = [found[digest] for digest in digests]
                break
        else:
            absent.append(f"{len(digests) - len(found)} of {name}")
    if absent:
        raise ProbeError(
            f"{source} lacks the exact pixels of the study's photos: {listed(absent)}. Give the CIFAR-10 test "
            "set as the hub's parquet file or as lossless class folders; JPEG copies change the figures."
        )
    return photos
