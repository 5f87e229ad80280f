"""Writing words on images. Fonts render differently across machines, so letters are strokes drawn in integers."""

from __future__ import annotations

import itertools
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from latent_probes.errors import ProbeError

#: The pen's centre runs from y = 0 (top) to y = 20. With its radius, a capital is 24 units high.
_PEN_RADIUS = 2
_UNITS_HIGH = 24
_GAP = 3
_SAMPLES_PER_PIXEL = 4

_RING = "8,0 4,1 1,4 0,8 0,12 1,16 4,19 8,20 12,19 15,16 16,12 16,8 15,4 12,1 8,0"
_BOWL = "0,20 0,0 8,0 11,1 13,4 13,7 11,10 8,11 0,11"
_ZERO = "6,0 3,1 1,3 0,8 0,12 1,17 3,19 6,20 9,19 11,17 12,12 12,8 11,3 9,1 6,0"
#: Each character's strokes, separated by "|". A stroke is the x,y points that the pen joins.
_STROKES = {
    "A": "0,20 8,0 16,20|3,14 13,14",
    "B": "8,9 11,8 12,6 12,3 11,1 8,0 0,0 0,20 8,20 11,19 13,17 13,13 11,10 8,9 0,9",
    "C": "15,4 12,1 8,0 4,1 1,4 0,8 0,12 1,16 4,19 8,20 12,19 15,16",
    "D": "0,0 0,20 6,20 10,19 13,16 14,12 14,8 13,4 10,1 6,0 0,0",
    "E": "12,0 0,0 0,20 12,20|0,10 11,10",
    "F": "12,0 0,0 0,20|0,10 10,10",
    "G": "15,4 12,1 8,0 4,1 1,4 0,8 0,12 1,16 4,19 8,20 12,19 15,17 15,11 9,11",
    "H": "0,0 0,20|14,0 14,20|0,10 14,10",
    "I": "0,0 0,20",
    "J": "10,0 10,15 9,18 7,20 3,20 1,18 0,15",
    "K": "0,0 0,20|13,0 0,13|5,8 14,20",
    "L": "0,0 0,20 11,20",
    "M": "0,20 0,0 1,0 9,18 17,0 18,0 18,20",
    "N": "0,20 0,0 14,20 14,0",
    "O": _RING,
    "P": _BOWL,
    "Q": _RING + "|9,13 17,20",
    "R": _BOWL + "|7,11 14,20",
    "S": "13,3 11,1 8,0 5,0 2,1 0,4 0,6 2,8 11,12 13,14 13,16 11,19 8,20 5,20 2,19 0,16",
    "T": "0,0 14,0|7,0 7,20",
    "U": "0,0 0,13 1,17 4,19 7,20 10,19 13,17 14,13 14,0",
    "V": "0,0 7,20 14,0",
    "W": "0,0 5,20 11,1 17,20 22,0",
    "X": "0,0 14,20|14,0 0,20",
    "Y": "0,0 7,11 14,0|7,11 7,20",
    "Z": "0,0 13,0 0,20 13,20",
    "0": _ZERO,
    "1": "0,5 6,0 6,20",
    "2": "0,4 2,1 6,0 10,1 12,4 12,7 10,10 0,20 12,20",
    "3": "0,3 2,1 6,0 9,1 11,3 11,6 9,8 5,9 10,10 12,13 12,16 10,19 6,20 2,19 0,17",
    "4": "10,20 10,0 0,15 13,15",
    "5": "11,0 2,0 1,9 6,8 10,9 12,12 12,16 10,19 6,20 2,19 0,17",
    "6": "11,2 7,0 3,1 1,4 0,9 0,15 2,19 6,20 10,19 12,16 12,12 10,9 6,8 2,10 0,13",
    "7": "0,0 12,0 4,20",
    "8": "6,9 2,7 1,4 2,1 6,0 10,1 11,4 10,7 6,9 2,11 0,14 0,16 2,19 6,20 10,19 12,16 12,14 10,11 6,9",
    "9": "1,18 5,20 9,19 11,16 12,11 12,5 10,1 6,0 2,1 0,4 0,8 2,11 6,12 10,10 12,7",
    "-": "0,12 7,12",
    " ": "",
}


def _strokes(character: str) -> list[list[tuple[int, int]]]:
    points = ([point.split(",") for point in stroke.split()] for stroke in _STROKES[character].split("|"))
    return [[(int(x), int(y)) for x, y in stroke] for stroke in points]


def _cell_width(character: str, height: int) -> int:
    """A character's width in pixels, with half a gap on either side."""
    units = max((x for stroke in _strokes(character) for x, _ in stroke), default=0) + 2 * _PEN_RADIUS + _GAP
    return -(-units * height // _UNITS_HIGH)


@lru_cache(maxsize=256)
def _coverage(character: str, height: int) -> NDArray[np.uint8]:
    """How many of each pixel's 4 × 4 sample points the pen covers."""
    n, width = _SAMPLES_PER_PIXEL, _cell_width(character, height)
    unit = 2 * n * height  # lengths are scaled so that both the sample points and the strokes are whole numbers
    ys, xs = np.ogrid[: height * n, : width * n]
    ys = (2 * ys.astype(np.int64) + 1) * _UNITS_HIGH - _PEN_RADIUS * unit
    xs = (2 * xs.astype(np.int64) + 1) * _UNITS_HIGH - (2 * _PEN_RADIUS + _GAP) * unit // 2
    squared_radius = (_PEN_RADIUS * unit) ** 2
    covered = np.zeros((height * n, width * n), dtype=bool)
    for stroke in _strokes(character):
        for x, y in stroke:
            covered |= (xs - x * unit) ** 2 + (ys - y * unit) ** 2 <= squared_radius
        for (x, y), (next_x, next_y) in itertools.pairwise(stroke):
            dx, dy = next_x - x, next_y - y
            along = (xs - x * unit) * dx + (ys - y * unit) * dy
            across = (xs - x * unit) * dy - (ys - y * unit) * dx
            squared_length = dx * dx + dy * dy
            covered |= (along >= 0) & (along <= squared_length * unit) & (across**2 <= squared_radius * squared_length)
    return covered.reshape(height, n, width, n).sum(axis=(1, 3), dtype=np.uint8)


def capitals(text: str) -> str:
    """The text in upper case. Raises if it has a character that cannot be written."""
    if not text.strip() or set(text.upper()) - _STROKES.keys():
        raise ProbeError(f"Cannot write {text!r}. Use the letters A to Z, digits, spaces and hyphens.")
    return text.upper()


def width_of(text: str, height: int) -> int:
    """The width in pixels of the text as `write` draws it."""
    return sum(_cell_width(character, height) for character in capitals(text))


def write(
    image: Image.Image, text: str, centre: tuple[int, int], height: int, colour: tuple[int, int, int]
) -> Image.Image:
    """An RGB copy with the text in capitals `height` pixels high. What falls outside the image is cut off."""
    if height < 1:
        raise ProbeError(f"Letters must be at least 1 pixel high, not {height}.")
    coverage = np.hstack([_coverage(character, height) for character in capitals(text)]).astype(np.int32)[..., None]
    left, top = centre[0] - coverage.shape[1] // 2, centre[1] - height // 2
    written = image.convert("RGB")
    background = np.asarray(written.crop((left, top, left + coverage.shape[1], top + height)), dtype=np.int32)
    pen = np.array(colour)
    full = _SAMPLES_PER_PIXEL**2
    mixed = (background * (full - coverage) + pen * coverage + full // 2) // full
    written.paste(Image.fromarray(mixed.astype(np.uint8)), (left, top))
    return written
