"""Photos given from Python (data sets, data frames, lists of images) as `Table`s."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from latent_probes.data.columns import PATH_HEADINGS
from latent_probes.data.files import temporary_folder
from latent_probes.data.parquet import is_short_scalar
from latent_probes.data.splits import split_kind
from latent_probes.data.tables import Table, as_text, find_heading
from latent_probes.errors import DataError, one_line
from latent_probes.stimuli.images import ImageBytes, LazyImage, Picture, as_viewed, read_image

#: What may follow the height and width in an image array's shape.
_CHANNELS = ((), (3,), (4,))
_FORMS = "Give {label: [images]}, (image, label) pairs, rows such as {'image': ..., 'label': ...}, or images alone."


@dataclass(frozen=True)
class InMemoryPhotos:
    #: One table, or one for each split.
    tables: list[Table]

    @classmethod
    def of(cls, photos: Any) -> InMemoryPhotos:
        """From a data set, a data frame, a mapping of labels to images, or any iterable of images, tuples or rows."""
        if isinstance(photos, Mapping) and photos and all(_is_split(name, part) for name, part in photos.items()):
            return cls([replace(_table(part), split=str(split)) for split, part in photos.items()])
        return cls([_table(photos)])


def _is_split(name: object, part: Any) -> bool:
    """Whether a mapping's item is a split (a data set, or tuples under a split's name) rather than a class."""
    if any(hasattr(part, attribute) for attribute in ("features", "classes", "iterrows", "indices", "targets")):
        return True
    return bool(split_kind(str(name))) and isinstance(part, list) and all(isinstance(item, tuple) for item in part)


def _is_subset(dataset: Any) -> bool:
    """Whether it is like torch's `Subset`."""
    return hasattr(dataset, "indices") and hasattr(dataset, "dataset")


def _table(photos: Any) -> Table:
    if hasattr(photos, "features") and hasattr(photos, "format") and photos.format["type"] != "custom":
        table = _hugging_face_table(photos)
    elif (targets := _targets(photos)) and _items_match_targets(photos, targets):
        table = _torchvision_table(photos, targets)
    else:
        table = Table.of_mappings(None, {f"item {index}": _as_row(item) for index, item in enumerate(_items(photos))})
    if not table.rows:
        raise DataError(f"There are no photos in this {type(photos).__name__}. {_FORMS}")
    return replace(table, class_names=_class_names(photos))


def _items(photos: Any) -> Iterable[Any]:
    if isinstance(photos, Mapping):
        if not all(_is_iterable(images) for images in photos.values()):
            raise DataError(f"Each label needs a list of images. {_FORMS}")
        return _mapping_items(photos)
    if hasattr(photos, "iterrows"):  # pandas
        return photos.astype(object).where(photos.notna(), None).to_dict("records")
    if hasattr(photos, "to_pylist"):  # Arrow
        return photos.to_pylist()
    return photos if _is_iterable(photos) else []


def _mapping_items(photos: Mapping[Any, Any]) -> list[Any]:
    """Read a mapping as columns if it has a label's and an image's heading, and otherwise as labels to images."""
    keys = [str(key) for key in photos]
    if find_heading(keys, ["label", "labels"]) and find_heading(keys, ["img", *PATH_HEADINGS]):
        return [dict(zip(photos, cells, strict=True)) for cells in zip_longest(*photos.values())]
    return [(image, label) for label, images in photos.items() for image in images]


def _is_iterable(thing: object) -> bool:
    """Text does not count. A torch data set does, though it has only `__getitem__`."""
    return (isinstance(thing, Iterable) or hasattr(thing, "__getitem__")) and not isinstance(thing, str | bytes)


def _as_row(item: object) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return {str(heading): cell for heading, cell in item.items()}
    if not isinstance(item, tuple | list):
        return {"image": item}
    if len(item) not in (2, 3):
        raise DataError(f"A photo is (image, label) or (image, label, group), not {len(item)} values. {_FORMS}")
    return dict(zip(("image", "label", "group"), item, strict=False))


def _class_names(photos: Any) -> dict[str, Sequence[str]]:
    """The class names for each column of numbers, from Hugging Face's `features` or torchvision's `classes`."""
    features = getattr(photos, "features", None)
    if isinstance(features, Mapping):
        return {heading: feature.names for heading, feature in features.items() if hasattr(feature, "int2str")}
    if _is_subset(photos):
        return _class_names(photos.dataset)
    classes = getattr(photos, "classes", None)
    if not isinstance(classes, list | tuple) or getattr(photos, "target_transform", None):
        return {}
    names = [name[0] if isinstance(name, tuple) else name for name in classes]  # ImageNet gives each class several
    return {"label": names} if all(isinstance(name, str) for name in names) else {}


def _hugging_face_table(dataset: Any) -> Table:
    """A table that loads a column only when it is read, and decodes an image only when it is drawn."""
    images = [heading for heading, feature in dataset.features.items() if type(feature).__name__ == "Image"]

    def read(heading: str) -> list[Any]:
        column = dataset.with_format(None).select_columns([heading])
        if heading not in images:
            return column[:][heading]
        undecoded = column.with_format("arrow")
        return [
            LazyImage(partial(_decode_item, column, index, heading), partial(_hugging_face_file, undecoded, index))
            for index in range(len(column))
        ]

    header = dataset.column_names
    stored = {heading: dataset.data.column(heading) for heading in header}
    scalars = [heading for heading, cells in stored.items() if is_short_scalar(cells.type, cells.nbytes, len(cells))]
    rows = [f"item {index}" for index in range(len(dataset))]
    return Table(None, header, rows, {heading: partial(read, heading) for heading in header}, scalars, images)


def _hugging_face_file(undecoded: Any, index: int) -> Path | bytes | None:
    cell = undecoded[index].column(0)[0].as_py()
    return _bytes_in(cell) or _local_file(path_in(cell))


def _local_file(path: object) -> Path | None:
    return Path(path) if isinstance(path, str | Path) and Path(path).is_file() else None


def _targets(dataset: Any) -> list[int]:
    """The class numbers that a torchvision data set stores, which give its labels without decoding any image."""
    if _is_subset(dataset):
        whole = _targets(dataset.dataset)
        return [whole[index] for index in dataset.indices] if whole else []
    if getattr(dataset, "target_transform", True) is not None:
        return []
    attributes = ("targets", "labels", "_labels")
    stored: Any = next((getattr(dataset, name) for name in attributes if hasattr(dataset, name)), [])
    numbers = stored.tolist() if hasattr(stored, "tolist") else stored
    return numbers if isinstance(numbers, list) and all(isinstance(number, int) for number in numbers) else []


def _items_match_targets(dataset: Any, targets: list[int]) -> bool:
    """Spot-check that the items are (image, target) pairs, since a subclass may return something else."""
    if len(dataset) != len(targets):
        return False
    items = {index: dataset[index] for index in range(0, len(dataset), 1 + len(dataset) // 8)}
    return all(
        isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], int) and item[1] == targets[index]
        for index, item in items.items()
    )


class _TorchvisionImages:
    """Gives the same image for an index every time, even if the data set's transform is random.

    The first read of each is saved in a temporary folder, since a whole gallery would not fit in memory.
    """

    def __init__(self, dataset: Any) -> None:
        self._dataset = whole = dataset
        while _is_subset(whole):
            whole = whole.dataset
        #: True for torchvision's own classes with no transform, whose items can simply be read again.
        self._is_repeatable = type(whole).__module__.startswith("torchvision.") and not getattr(
            whole, "transform", True
        )

    @cached_property
    def _folder(self) -> Path:
        return temporary_folder(self)

    def image(self, index: int) -> Image.Image:
        if self._is_repeatable:
            return _decode_item(self._dataset, index, 0)
        file = self._folder / f"{index}.bmp"
        if not file.exists():
            as_viewed(_decode_item(self._dataset, index, 0)).save(file)
        with Image.open(file) as image:
            return as_viewed(image)

    def file(self, index: int) -> Path | None:
        """The item's source file, if the data set lists (path, target) `samples` as `ImageFolder` does."""
        dataset = self._dataset
        while _is_subset(dataset):
            dataset, index = dataset.dataset, dataset.indices[index]
        samples = getattr(dataset, "samples", ())
        if len(samples) != len(dataset) or not isinstance(samples[index], tuple):
            return None
        return _local_file(samples[index][0])


def _torchvision_table(dataset: Any, targets: list[int]) -> Table:
    source, indices = _TorchvisionImages(dataset), range(len(dataset))
    images = [LazyImage(partial(source.image, index), partial(source.file, index)) for index in indices]
    return Table.of_columns(None, [f"item {index}" for index in indices], {"image": images, "label": targets})


def _decode_item(dataset: Any, index: int, column: str | int) -> Image.Image:
    where = f"Item {index} of the photos"
    try:
        cell = dataset[index][column]
    except (OSError, ValueError) as error:
        raise DataError(f"{where} cannot be read ({one_line(error)}). Repair or remove it.") from error
    path = path_in(cell)
    return read_image(Path(path)) if path else _as_image(cell, where)


def path_in(cell: object) -> str | None:
    """The path or the id in a cell, or None if it holds something else, such as the image itself."""
    if isinstance(cell, Mapping) and "path" in cell and cell.get("bytes") is None:
        cell = cell["path"]
    if isinstance(cell, os.PathLike):
        return os.fsdecode(cell)
    if isinstance(cell, float) and cell.is_integer():  # pandas makes floats of ids in a column that once had a blank
        cell = int(cell)
    return as_text(cell) if isinstance(cell, str | int | np.integer | None) else None


def as_picture(cell: Any, table: Table, index: int) -> Picture:
    """Wrap a cell that holds an image. Encoded bytes and lazy images are not decoded yet."""
    if callable(cell):
        return Picture(cell, table.rows[index])
    content, where = _bytes_in(cell), table.where(index)
    return Picture(_as_image(cell, where) if content is None else ImageBytes(content, where), table.rows[index])


def _bytes_in(cell: object) -> bytes | None:
    content = cell.get("bytes") if isinstance(cell, Mapping) else cell
    return bytes(content) if isinstance(content, bytes | bytearray | memoryview) else None


def _as_image(cell: object, where: str) -> Image.Image:
    """Decode or convert a cell to a loaded Pillow image."""
    if (content := _bytes_in(cell)) is not None:
        return read_image(content, where)
    if isinstance(cell, np.ndarray) and cell.dtype == np.uint8 and cell.ndim > 1 and cell.shape[2:] in _CHANNELS:
        cell = Image.fromarray(cell)
    if not isinstance(cell, Image.Image):
        raise DataError(
            f"{where} is not an image ({type(cell).__name__}). Give Pillow images, paths, a file's bytes "
            "or uint8 arrays of height × width × 3, without the model's preprocessing."
        )
    try:
        cell.load()
    except (OSError, ValueError, AssertionError) as error:
        raise DataError(
            f"{where} cannot be read ({one_line(error)}). Its file is damaged or already closed. Give its path instead."
        ) from error
    return cell
