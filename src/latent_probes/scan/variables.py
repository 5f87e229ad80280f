"""From the photos' attributes and the table's spare columns to the variables that the scan tests."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from latent_probes.data.attributes import NOT_JPEG, Attributes
from latent_probes.data.tables import MISSING
from latent_probes.numerics.distances import Array
from latent_probes.numerics.rates import group_numbers
from latent_probes.scan.sample import MAX_CATEGORIES, Variable

#: Numbers with no more values than this are categories.
_FEW_VALUES = 12
#: A column of text needs two values that each have this many photos, or it only names them.
_MIN_PHOTOS = 5


def attribute_variables(photos: Sequence[Attributes], hidden: Collection[str | None]) -> list[Variable]:
    """The attributes that vary, less those that are `hidden` by a column of the same name."""
    variables = []
    for name, values in zip(Attributes._fields, zip(*photos, strict=True), strict=True):
        labels = [NOT_JPEG if isinstance(value, float) and math.isnan(value) else value for value in values]
        categories = list(dict.fromkeys(labels))
        if name in hidden or len(categories) < 2:
            continue
        if name == "camera" or len(categories) <= _FEW_VALUES:
            variables.append(Variable(name, group_numbers(labels), False, is_attribute=True, categories=categories))
        else:
            variables.append(Variable(name, np.array(values), True, is_attribute=True))
    return variables


def column_variables(heading: str, cells: Sequence[str]) -> list[Variable]:
    """The ways to read a column: none if it is constant or holds ids, and two if it may hold codes or quantities."""
    cells = ["" if cell in MISSING else cell for cell in cells]
    counts = Counter(cells)
    as_categories = []
    if sum(count >= _MIN_PHOTOS for count in counts.values()) > 1:
        as_categories.append(Variable(heading, group_numbers(cells), is_numeric=False))
    numbers = _numbers(cells)
    if numbers is None:
        return as_categories
    present = numbers[~np.isnan(numbers)]
    distinct = len(np.unique(present))
    if distinct <= _FEW_VALUES:
        return as_categories
    are_whole = bool((present == present.round()).all())
    if are_whole and distinct == len(present):
        return []
    as_numbers = Variable(heading, numbers, is_numeric=True)
    return [as_numbers, *as_categories] if are_whole and distinct <= MAX_CATEGORIES else [as_numbers]


def _numbers(cells: Sequence[str]) -> Array | None:
    """None if any cell is text. A comma is a decimal point, as in a spreadsheet's export in much of the world."""
    try:
        numbers = np.array([float(cell.replace(",", ".") or "nan") for cell in cells])
    except ValueError:
        return None
    return np.where(np.isfinite(numbers), numbers, np.nan)
