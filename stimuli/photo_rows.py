"""Photos given from Python, read as tables."""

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

from latent_probes.errors import DataError, one_line
from latent_probes.stimuli.folders import temporary_folder
from latent_probes.stimuli.images import ImageBytes, Picture, as_viewed, read_image
from latent_probes.stimuli.roles import PATH_HEADINGS
from latent_probes.stimuli.splits import kind_of
from latent_probes.stimuli.tables import Table, as_text, find_heading

_CHANNELS = ((), (3,), (4,))
_FORMS = "Give {label: [images]}, (image, label) pairs, rows such as {'image': ..., 'label': ...}, or images alone."


@dataclass(frozen=True)
class Records:
    #: One, or one for each split.
    tables: list[Table]

    @classmethod
    def of(cls, photos: Any) -> Records:
        """From a data set, a data frame, a mapping of labels to images, or any iterable of images, tuples or rows."""
        if isinstance(photos, Mapping) and photos and all(_is_split(*part) for part in photos.items()):
            return cls([replace(_table(part), split=str(split)) for split, part in photos.items()])
        return cls([_table(photos)])


def _is_split(name: object, part: Any) -> bool:
    """A data set, or pairs under a split's name. Anything else is the images of one class."""
    if any(hasattr(part, attribute) for attribute in ("features", "classes", "iterrows", "indices", "targets")):
        return True
    return bool(kind_of(str(name))) and isinstance(part, list) and all(isinstance(item, tuple) for item in part)


def _table(photos: Any) -> Table:
    if hasattr(photos, "features") and hasattr(photos, "format") and photos.format["type"] != "custom":
        table = _of_hugging_face(photos)
    elif (targets := _targets(photos)) and _yields(photos, targets):
        table = _of_torchvision(photos, targets)
    else:
        table = Table.of_mappings(None, {f"item {i}": _as_row(item) for i, item in enumerate(_items(photos))})
    if not table.rows:
        raise DataError(f"There are no photos in this {type(photos).__name__}. {_FORMS}")
    return replace(table, class_names=_class_names(photos))


def _items(photos: Any) -> Iterable[Any]:
    if isinstance(photos, Mapping):
        if not all(_is_many(images) for images in photos.values()):
            raise DataError(f"Each label needs a list of images. {_FORMS}")
        return _from_mapping(photos)
    if hasattr(photos, "iterrows"):
        return photos.astype(object).where(photos.notna(), None).to_dict("records")
    if hasattr(photos, "to_pylist"):
        return photos.to_pylist()
    return photos if _is_many(photos) else []


def _class_names(photos: Any) -> dict[str, Sequence[str]]:
    """Hugging Face keeps them in each column's feature, and torchvision in `classes`, under any `Subset`."""
    if isinstance(features := getattr(photos, "features", None), Mapping):
        return {heading: kind.names for heading, kind in features.items() if hasattr(kind, "int2str")}
    if hasattr(photos, "indices") and hasattr(photos, "dataset"):
        return _class_names(photos.dataset)
    classes = getattr(photos, "classes", None)
    if not isinstance(classes, list | tuple) or getattr(photos, "target_transform", None):
        return {}
    names = [name[0] if isinstance(name, tuple) else name for name in classes]  # ImageNet gives each several
    return {"label": names} if all(isinstance(name, str) for name in names) else {}


def _of_hugging_face(dataset: Any) -> Table:
    """An image is decoded when it is drawn."""
    images = [heading for heading, kind in dataset.features.items() if type(kind).__name__ == "Image"]

    def read(heading: str) -> list[Any]:
        column = dataset.with_format(None).select_columns([heading])
        if heading in images:
            return [partial(_item, column, index, heading) for index in range(len(column))]
        return column[:][heading]

    return Table(None, dataset.column_names, [f"item {index}" for index in range(len(dataset))], read, images)


def _targets(dataset: Any) -> list[int]:
    """The class numbers that a torchvision data set keeps, so that no image is decoded to learn its label."""
    if hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        whole = _targets(dataset.dataset)
        return [whole[index] for index in dataset.indices] if whole else []
    if getattr(dataset, "target_transform", True) is not None:
        return []
    names = ("targets", "labels", "_labels")
    kept: Any = next((getattr(dataset, name) for name in names if hasattr(dataset, name)), [])
    numbers = kept.tolist() if hasattr(kept, "tolist") else kept
    return numbers if isinstance(numbers, list) and all(isinstance(number, int) for number in numbers) else []


def _yields(dataset: Any, targets: list[int]) -> bool:
    """A subclass may give other items than its `targets` say."""
    if len(dataset) != len(targets):
        return False
    items = {index: dataset[index] for index in range(0, len(dataset), 1 + len(dataset) // 8)}
    return all(
        isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], int) and item[1] == targets[index]
        for index, item in items.items()
    )


class _FirstReads:
    """A transform may be random, so an image is kept as it was first read. Memory would not hold a whole gallery."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = whole = dataset
        while hasattr(whole, "indices") and hasattr(whole, "dataset"):
            whole = whole.dataset
        #: Such as an `ImageFolder` with no transform, whose files can be read again.
        self._is_plain = type(whole).__module__.startswith("torchvision.") and not getattr(whole, "transform", True)

    @cached_property
    def _folder(self) -> Path:
        return temporary_folder(self)

    def image(self, index: int) -> Image.Image:
        if self._is_plain:
            return _item(self._dataset, index, 0)
        if not (file := self._folder / f"{index}.bmp").exists():
            as_viewed(_item(self._dataset, index, 0)).save(file)
        with Image.open(file) as image:
            return as_viewed(image)


def _of_torchvision(dataset: Any, targets: list[int]) -> Table:
    item = _FirstReads(dataset).image
    cells: dict[str, list[Any]] = {
        "image": [partial(item, i) for i in range(len(dataset))],
        "label": targets,
    }
    return Table(None, list(cells), [f"item {index}" for index in range(len(dataset))], cells.__getitem__)


def _item(dataset: Any, index: int, key: str | int) -> Image.Image:
    where = f"Item {index} of the photos"
    try:
        cell = dataset[index][key]
    except (OSError, ValueError) as error:
        raise DataError(f"{where} cannot be read ({one_line(error)}). Repair or remove it.") from error
    return read_image(Path(path)) if (path := path_in(cell)) else _as_image(cell, where)


def _from_mapping(photos: Mapping[Any, Any]) -> list[Any]:
    """Its keys are labels, unless it is a table of columns."""
    keys = [str(key) for key in photos]
    if not (find_heading(keys, ["label", "labels"]) and find_heading(keys, ["img", *PATH_HEADINGS])):
        return [(image, label) for label, images in photos.items() for image in images]
    return [dict(zip(photos, cells, strict=True)) for cells in zip_longest(*photos.values())]


def _is_many(thing: object) -> bool:
    """A torch data set has no `__iter__`, and is iterated through `__getitem__`."""
    return (isinstance(thing, Iterable) or hasattr(thing, "__getitem__")) and not isinstance(thing, str | bytes)


def _as_row(item: object) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return {str(heading): cell for heading, cell in item.items()}
    if not isinstance(item, tuple | list):
        return {"image": item}
    if len(item) not in (2, 3):
        raise DataError(f"A photo is (image, label) or (image, label, group), not {len(item)} values. {_FORMS}")
    return dict(zip(("image", "label", "group"), item, strict=False))


def path_in(cell: object) -> str | None:
    """The path or the id in a cell, or None if it holds something else, such as the image itself."""
    if isinstance(cell, Mapping) and "path" in cell and cell.get("bytes") is None:
        cell = cell["path"]
    if isinstance(cell, os.PathLike):
        return os.fsdecode(cell)
    if isinstance(cell, float) and cell.is_integer():  # a column of ids that once had a gap
        cell = int(cell)
    return as_text(cell) if isinstance(cell, str | int | np.integer | None) else None


def as_picture(cell: Any, table: Table, index: int) -> Picture:
    return Picture(cell if callable(cell) else _when_drawn(cell, table.where(index)), table.rows[index])


def _when_drawn(cell: object, where: str) -> Any:
    content = _bytes_in(cell)
    return _as_image(cell, where) if content is None else ImageBytes(content, where)


def _bytes_in(cell: object) -> bytes | None:
    content = cell.get("bytes") if isinstance(cell, Mapping) else cell
    return bytes(content) if isinstance(content, bytes | bytearray | memoryview) else None


def _as_image(image: object, where: str) -> Image.Image:
    if (content := _bytes_in(image)) is not None:
        return read_image(content, where)
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.ndim > 1 and image.shape[2:] in _CHANNELS:
        image = Image.fromarray(image)
    if not isinstance(image, Image.Image):
        raise DataError(
            f"{where} is not an image ({type(image).__name__}). Give Pillow images, paths, a file's bytes "
            "or uint8 arrays of height × width × 3, without the model's preprocessing."
        )
    try:
        image.load()
    except (OSError, ValueError, AssertionError) as error:
        raise DataError(
            f"{where} cannot be read ({one_line(error)}). Its file is damaged or already closed. Give its path instead."
        ) from error
    return image
