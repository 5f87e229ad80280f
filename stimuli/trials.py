"""The kinds of trial, and saving a grid as JSON. A trial is the few images that give one independent score."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar, runtime_checkable

from PIL import Image

from latent_probes.errors import ProbeError, one_line
from latent_probes.stimuli.images import Photo, Picture
from latent_probes.stimuli.landscapes import Landscape
from latent_probes.stimuli.scenes import Dots, Shape, TwoShapes


@runtime_checkable
class Stimulus(Protocol):
    """Anything that can be drawn. If it is `private`, reports show its pixels and name only on request."""

    @property
    def name(self) -> str: ...

    @property
    def private(self) -> bool: ...

    def draw(self) -> Image.Image: ...


StimulusLike: TypeAlias = "Stimulus | Image.Image | str | os.PathLike[str]"


def as_stimulus(thing: StimulusLike) -> Stimulus:
    if isinstance(thing, Image.Image):
        return Picture(thing)
    if isinstance(thing, str | os.PathLike):
        return Photo(Path(thing))
    if not isinstance(thing, Stimulus):
        raise ProbeError(f"A trial holds scenes, Pillow images or image paths, not {type(thing).__name__}.")
    return thing


@dataclass(frozen=True, init=False)
class Grid:
    """Two rows, one for each subject, with one column for each value of the attribute.

    For example:

        Grid([[yellow_circle, blue_circle], [yellow_square, blue_square]])
    """

    rows: tuple[tuple[Stimulus, ...], ...]

    def __init__(self, rows: Iterable[Iterable[StimulusLike]]) -> None:
        cells = tuple(tuple(as_stimulus(cell) for cell in row) for row in rows)
        if len(cells) != 2 or len(cells[0]) != len(cells[1]) or len(cells[0]) < 2:
            raise ProbeError(f"A Grid needs two rows of equal length, 2 or more; these have {[len(r) for r in cells]}.")
        object.__setattr__(self, "rows", cells)

    @property
    def stimuli(self) -> tuple[Stimulus, ...]:
        return self.rows[0] + self.rows[1]


@dataclass(frozen=True)
class Episode:
    """Labelled images. Those that share a group are never each other's neighbours."""

    stimuli: tuple[Stimulus, ...]
    labels: tuple[str, ...]
    groups: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Captioned:
    """Images with their captions. Each item of `wordings` has one caption for each image."""

    stimuli: tuple[Stimulus, ...]
    wordings: tuple[tuple[str, ...], ...]


Trial: TypeAlias = Grid | Episode | Captioned

SceneClass = TypeVar("SceneClass", bound=type)
#: The scenes that can be saved as JSON, by their class's name in lower case. Replay commands store these names.
_SCENES: dict[str, Any] = {kind.__name__.lower(): kind for kind in (Shape, TwoShapes, Dots, Landscape)}


def replayable(kind: SceneClass) -> SceneClass:
    """Register a scene's class, a dataclass of plain values, so that `latent-probes replay` can load it."""
    _SCENES[kind.__name__.lower()] = kind
    return kind


def is_scene(stimulus: Stimulus) -> bool:
    return isinstance(stimulus, tuple(_SCENES.values()))


def grid_to_json(grid: Grid) -> str | None:
    """The grid as JSON, without default values. None if it holds anything but replayable scenes."""
    tags = {kind: tag for tag, kind in _SCENES.items()}
    if any(type(scene) not in tags for scene in grid.stimuli):
        return None

    def non_defaults(scene: Any) -> dict[str, Any]:
        defaults = {field.name: field.default for field in fields(scene)}
        return {name: getattr(scene, name) for name, default in defaults.items() if getattr(scene, name) != default}

    rows = [[{tags[type(scene)]: non_defaults(scene)} for scene in row] for row in grid.rows]
    return json.dumps(rows, separators=(",", ":"))


def grid_from_json(text: str) -> Grid:
    def with_tuples(value: Any) -> Any:
        return tuple(map(with_tuples, value)) if isinstance(value, list) else value

    def scene(cell: dict[str, dict[str, Any]]) -> Stimulus:
        ((tag, values),) = cell.items()
        return _SCENES[tag](**{key: with_tuples(value) for key, value in values.items()})

    try:
        grid = Grid([scene(cell) for cell in row] for row in json.loads(text))
        for stimulus in grid.stimuli:
            stimulus.draw()
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ProbeError(
            f"That is not a saved grid ({one_line(error)}). Copy the whole command from the report."
        ) from error
    return grid
