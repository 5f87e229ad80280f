"""Images that know their digest, so that each is hashed once, and is drawn again only if its pixels are read."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

from PIL import Image

from latent_probes.common.parallel import parallel_map
from latent_probes.stimuli.images import is_as_viewed, pixel_digest

Draw: TypeAlias = Callable[[], Image.Image]


class Still(Image.Image):
    """It is read-only, so before Pillow changes it in place, it copies the pixels and clears `readonly`."""

    _draw: Draw | None = None

    def __init__(self, draw: Draw, size: tuple[int, int], digest: str, control: bytes | None = None) -> None:
        super().__init__()
        self._mode, self._size, self._draw = "RGB", size, draw
        self.digest, self.control, self.readonly = digest, control, 1

    @property
    def is_drawn(self) -> bool:
        return self._draw is None

    def load(self) -> Any:
        if draw := self._draw:
            (image := draw()).load()
            self.im, self._draw = image.im, None
        return super().load()


def digest_of(image: Image.Image) -> str:
    return image.digest if isinstance(image, Still) and image.readonly else pixel_digest(image)


def control_pixels(image: Image.Image) -> bytes:
    """The image averaged down to 32×32, for the pixel control."""
    known = image.control if isinstance(image, Still) and image.readonly else None
    return known or image.resize((32, 32), Image.Resampling.BOX).tobytes()


def draw_together(images: Iterable[Image.Image]) -> None:
    """Draw, on all cores, those that have yet to be drawn."""
    parallel_map(Still.load, [image for image in images if isinstance(image, Still) and not image.is_drawn])


def still(image: Image.Image) -> Image.Image:
    """An image that has yet to be turned, converted or flattened stays as it is."""
    if (isinstance(image, Still) and image.readonly) or not is_as_viewed(image):
        return image
    (made := Still(lambda: image, image.size, digest_of(image))).load()
    return made


class Stills:
    """With `remember`, a key always stands for the same picture, and only its first use draws it."""

    def __init__(self, remember: bool = False) -> None:
        self._remember = remember
        self._known: dict[Hashable, tuple[tuple[int, int], str]] = {}

    def get(self, key: Hashable, draw: Draw) -> Image.Image:
        if key in self._known:
            return Still(draw, *self._known[key])
        image = still(draw())
        if self._remember and isinstance(image, Still):
            self._known[key] = image.size, image.digest
        return image
