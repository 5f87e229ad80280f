"""The cue-conflict images of Geirhos et al. (2019): the shape of one photo, in the texture of another."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, TypeAlias

from PIL import Image

from latent_probes.data.files import images_under
from latent_probes.errors import DataError
from latent_probes.stimuli.images import Photo
from latent_probes.stimuli.sampler import Sampler
from latent_probes.stimuli.trials import Grid

CLASSES = (
    *("airplane", "bear", "bicycle", "bird", "boat", "bottle", "car", "cat"),
    *("chair", "clock", "dog", "elephant", "keyboard", "knife", "oven", "truck"),
)
_SOURCE = rf"((?:{'|'.join(CLASSES)})\d+)"
_REMEDY = "Give the folder stimuli/style-transfer-preprocessed-512 of github.com/rgeirhos/texture-vs-shape."
#: Few pairs of textures have more shapes than this in common.
SHAPES_PER_TRIAL = 3
#: The published set has 48 textures, and a trial takes two.
MAX_GRIDS = 24
#: A greedy matching can leave its last textures unpaired, so the best of this many attempts is kept.
_ATTEMPTS = 20


@dataclass(frozen=True)
class Conflict:
    """One cue-conflict image. `shape` and `texture` name its two source photos, such as cat4 and oven1."""

    photo: Photo
    shape: str
    texture: str
    #: Private, since the folder may hold the user's own images, made in the same way.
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
    """Index the images by their names. As in the paper, those whose shape and texture share a class are left out."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder. {_REMEDY}")
    conflicts: Conflicts = defaultdict(dict)
    for file in images_under(folder):
        if match := re.fullmatch(f"{_SOURCE}-{_SOURCE}", file.stem.lower()):
            shape, texture = match.groups()
            if shape in conflicts[texture]:
                raise DataError(f"{conflicts[texture][shape].photo.path} and {file} have one name. {_REMEDY}")
            if class_of(shape) != class_of(texture):
                conflicts[texture][shape] = Conflict(Photo(file), shape, texture)
    if not any(conflicts.values()):
        raise DataError(f"{folder} holds no image with a name such as cat4-oven1.png. {_REMEDY}")
    return conflicts


def _greedy_grids(conflicts: Conflicts, rng: Sampler) -> list[Grid]:
    """Pair each texture with the one, of another class, that shares most unused shapes with it."""
    textures = rng.pick(sorted(conflicts), len(conflicts))
    every_shape = sorted({shape for shapes in conflicts.values() for shape in shapes})
    unused_shapes = rng.pick(every_shape, len(every_shape))
    class_uses: Counter[str] = Counter()

    def shapes_for(one: str, other: str) -> list[str]:
        """Unused shapes that come in both textures, one for each class, with the least used classes first."""
        shared = {
            class_of(shape): shape for shape in unused_shapes if shape in conflicts[one] and shape in conflicts[other]
        }
        return [shared[name] for name in sorted(shared, key=class_uses.__getitem__)[:SHAPES_PER_TRIAL]]

    grids = []
    while textures:
        first = textures.pop()
        shared_shapes = {other: shapes_for(first, other) for other in textures if class_of(other) != class_of(first)}
        costs = {
            other: (-len(shapes), sum(class_uses[class_of(shape)] for shape in shapes))
            for other, shapes in shared_shapes.items()
        }
        second = min(shared_shapes, key=costs.__getitem__, default=None)
        if second and len(shared_shapes[second]) >= 2:
            shapes = shared_shapes[second]
            grids.append(Grid([conflicts[texture][shape] for shape in shapes] for texture in (first, second)))
            textures.remove(second)
            unused_shapes = [shape for shape in unused_shapes if shape not in shapes]
            class_uses.update(map(class_of, shapes))
    return grids


def conflict_grids(folder: Path, seed: int) -> list[Grid]:
    """Grids of two textures by up to three shapes. No source photo is in two of them."""
    conflicts = read_conflicts(folder)
    attempts = [_greedy_grids(conflicts, Sampler(seed, "cue conflict", number)) for number in range(_ATTEMPTS)]
    best = max(attempts, key=lambda grids: (len(grids), sum(len(grid.stimuli) for grid in grids)))
    if not best:
        raise DataError(f"{folder} has no two shapes that both come in the same two textures. {_REMEDY}")
    return best
