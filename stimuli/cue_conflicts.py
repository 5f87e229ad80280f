"""The cue-conflict images of Geirhos et al. (2019): the shape of one photo, in the texture of another."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, TypeAlias

from PIL import Image

from latent_probes.errors import DataError
from latent_probes.stimuli.folders import images_under
from latent_probes.stimuli.images import Photo
from latent_probes.stimuli.sampler import Sampler
from latent_probes.stimuli.trials import Grid

CLASSES = (
    *("airplane", "bear", "bicycle", "bird", "boat", "bottle", "car", "cat"),
    *("chair", "clock", "dog", "elephant", "keyboard", "knife", "oven", "truck"),
)
_SOURCE = rf"((?:{'|'.join(CLASSES)})\d+)"
_REMEDY = "Give the folder stimuli/style-transfer-preprocessed-512 of github.com/rgeirhos/texture-vs-shape."
#: The shapes of a full trial. Few pairs of textures have more in common.
SHAPES_PER_TRIAL = 3
#: The published set has 48 textures, and a trial takes two.
MOST_GRIDS = 24
#: One deal can leave its last textures without a partner, so the fullest of this many is kept.
_DEALS = 20


@dataclass(frozen=True)
class Conflict:
    """`shape` and `texture` name its two source photos, such as cat4 and oven1."""

    photo: Photo
    shape: str
    texture: str
    #: The folder may hold the user's own images, made in the same way.
    private: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return f"{self.shape} in the texture of {self.texture}"

    def draw(self) -> Image.Image:
        return self.photo.draw()


#: By texture, and then by shape.
Conflicts: TypeAlias = dict[str, dict[str, Conflict]]


def class_of(source: str) -> str:
    return source.rstrip("0123456789")


def read_conflicts(folder: Path) -> Conflicts:
    """As in the paper, an image whose shape and texture are of one class is left out."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder. {_REMEDY}")
    found: Conflicts = defaultdict(dict)
    for file in images_under(folder):
        if named := re.fullmatch(f"{_SOURCE}-{_SOURCE}", file.stem.lower()):
            shape, texture = named.groups()
            if shape in found[texture]:
                raise DataError(f"{found[texture][shape].photo.path} and {file} have one name. {_REMEDY}")
            if class_of(shape) != class_of(texture):
                found[texture][shape] = Conflict(Photo(file), shape, texture)
    if not any(found.values()):
        raise DataError(f"{folder} holds no image with a name such as cat4-oven1.png. {_REMEDY}")
    return found


def _deal(conflicts: Conflicts, rng: Sampler) -> list[Grid]:
    textures = rng.pick(sorted(conflicts), len(conflicts))
    every_shape = sorted({shape for shapes in conflicts.values() for shape in shapes})
    free = rng.pick(every_shape, len(every_shape))
    used: Counter[str] = Counter()

    def shapes_for(one: str, other: str) -> list[str]:
        """Of different classes, and of those that have been used least."""
        shared = {class_of(shape): shape for shape in free if shape in conflicts[one] and shape in conflicts[other]}
        return [shared[name] for name in sorted(shared, key=used.__getitem__)[:SHAPES_PER_TRIAL]]

    grids = []
    while textures:
        first = textures.pop()
        offers = {other: shapes_for(first, other) for other in textures if class_of(other) != class_of(first)}
        ranks = {other: (-len(shapes), sum(used[class_of(s)] for s in shapes)) for other, shapes in offers.items()}
        second = min(offers, key=ranks.__getitem__, default=None)
        if second and len(shapes := offers[second]) >= 2:
            grids.append(Grid([conflicts[texture][shape] for shape in shapes] for texture in (first, second)))
            textures.remove(second)
            free = [shape for shape in free if shape not in shapes]
            used.update(map(class_of, shapes))
    return grids


def conflict_grids(folder: Path, seed: int) -> list[Grid]:
    """Grids of two textures by up to three shapes. No source photo is in two of them."""
    conflicts = read_conflicts(folder)
    deals = [_deal(conflicts, Sampler(seed, "cue conflict", number)) for number in range(_DEALS)]
    if not (fullest := max(deals, key=lambda grids: (len(grids), sum(len(grid.stimuli) for grid in grids)))):
        raise DataError(f"{folder} has no two shapes that both come in the same two textures. {_REMEDY}")
    return fullest
