"""Photos given from Python, read as a table."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from latent_probes.errors import DataError, one_line
from latent_probes.stimuli.images import Photo, Picture
from latent_probes.stimuli.tables import find_heading

_CHANNELS = ((), (3,), (4,))
_FORMS = "Give {label: [images]}, (image, label) pairs, rows such as {'image': ..., 'label': ...}, or images alone."


@dataclass(frozen=True)
class Records:
    rows: list[dict[str, Any]]

    @classmethod
    def of(cls, photos: Any) -> Records:
        """From a mapping of labels to images, a data frame, or any iterable of images, tuples or mappings."""
        if isinstance(photos, Mapping):
            if not all(_is_many(images) for images in photos.values()):
                raise DataError(f"Each label needs a list of images. {_FORMS}")
            photos = _from_mapping(photos)
        elif hasattr(photos, "iterrows"):
            photos = photos.astype(object).where(photos.notna(), None).to_dict("records")
        rows = [_as_row(item) for item in photos] if _is_many(photos) else []
        if not rows:
            raise DataError(f"There are no photos in this {type(photos).__name__}. {_FORMS}")
        return cls(rows)

    @property
    def header(self) -> list[str]:
        return list(dict.fromkeys(heading for row in self.rows for heading in row))

    def find(self, accepted: Sequence[str]) -> str | None:
        return find_heading(self.header, accepted)

    def column(self, heading: str, *, blanks: bool = False) -> list[str]:
        cells = [_as_text(row.get(heading)) for row in self.rows]
        if not blanks and "" in cells:
            raise DataError(f"Item {cells.index('')} of the photos has no {heading}. Fill it in or remove the item.")
        return cells

    def photos(self, heading: str) -> list[Photo | Picture]:
        return [_as_photo(index, row.get(heading)) for index, row in enumerate(self.rows)]


def _from_mapping(photos: Mapping[Any, Any]) -> list[Any]:
    """Its keys are labels, unless it is a table of columns."""
    if not {"image", "label"} <= photos.keys():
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


def _as_text(cell: Any) -> str:
    return "" if cell is None or (isinstance(cell, float) and np.isnan(cell)) else str(cell).strip()


def _as_photo(index: int, image: object) -> Photo | Picture:
    if isinstance(image, str | os.PathLike):
        return Photo(Path(image))
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.ndim > 1 and image.shape[2:] in _CHANNELS:
        image = Image.fromarray(image)
    if not isinstance(image, Image.Image):
        raise DataError(
            f"Item {index} of the photos is a {type(image).__name__}, which is no image. Give Pillow images, paths "
            "or uint8 arrays of height × width × 3, without the model's preprocessing."
        )
    try:
        image.load()
    except (OSError, ValueError, AssertionError) as error:
        raise DataError(
            f"Item {index} of the photos cannot be read ({one_line(error)}). Its file is damaged or already closed. "
            "Give its path instead."
        ) from error
    return Picture(image, f"item {index}")
