"""An encoder run with one of the classic faults of a deployment, or with that fault undone."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import permutations, product
from typing import Any, Literal, TypeAlias

import numpy as np
from PIL import Image

from latent_probes.encoders import recipes
from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cached import CachedEncoder
from latent_probes.encoders.engine import Engine
from latent_probes.encoders.recipes import BICUBIC, BILINEAR, FILTERS, LANCZOS, NORMALISATIONS
from latent_probes.numerics.distances import Array
from latent_probes.stimuli.images import pixel_digest

Cause: TypeAlias = Literal["channel-order", "normalisation", "crop", "interpolation", "readout"]
#: An image's vector, or None where the variant cannot be made of that image.
Embed: TypeAlias = Callable[[Image.Image], Array | None]

#: Raise this whenever a variant of the same wording would give other vectors.
_VERSION = 1
_SWAPPED = "red and blue are swapped"
_READOUTS = {
    "cls": "its class token",
    "first": "its first token",
    "pooled": "its pooled output",
    "projected": "its projected output",
    "mean": "the mean of its patches",
    "tokens": "the mean of all its tokens",
    "max": "the maximum over its patches",
}
#: What is assumed of a model that takes whole images: that it squashes them or crops so much, to this size.
_USUAL_SHARES, _USUAL_SIZE = (None, 1.0, 0.875), (224, 224)


@dataclass(frozen=True)
class Variant:
    cause: Cause
    #: The end of "new matches old when ...", with {} for the name of the encoder that is varied.
    wording: str
    embed: Embed
    #: What leaves the encoder's vectors as they are, if the variant's guess about the encoder is right.
    premise: Embed | None = None


def read_by(readout: str) -> str:
    return f"{{}} is read by {_READOUTS.get(readout, readout)}"


def _framing(share: float | None) -> str:
    if share is None:
        return "{} is given images squashed whole, with no crop"
    return "{} is given the central square of each image" + (f", less a margin of {1 - share:.1%}" if share < 1 else "")


class _Input:
    """The input of a backend that `takes_pixels`, as (height, width, 3) values from 0 to 1."""

    def __init__(self, backend: Any, image: Image.Image) -> None:
        self.image = image
        black, white = (
            backend.pixels_of(Image.new("RGB", (64, 64), colour)).transpose(1, 2, 0) for colour in ("black", "white")
        )
        middle = len(black) // 2, black.shape[1] // 2
        self.deviation = 1 / (white - black)[middle]
        self.mean = -black[middle] * self.deviation
        self.values = backend.pixels_of(image).transpose(1, 2, 0) * self.deviation + self.mean
        self.size = self.values.shape[1], self.values.shape[0]

    def normalised(self, values: Array | Image.Image) -> Array:
        return ((recipes.values_of(values) if isinstance(values, Image.Image) else values) - self.mean) / self.deviation

    def framed(self, share: float | None, by: str) -> Array:
        return self.normalised(recipes.fitted(self.image, self.size, share, by))

    def _own_share(self, crop_share: float) -> float | None:
        """`crop_share` is what the backend keeps of a square, which does not show whether it squashes."""
        own = self.normalised(self.values)
        return min([None, crop_share], key=lambda share: np.abs(self.framed(share, BICUBIC) - own).mean())

    def filtered(self, crop_share: float, by: str) -> Array:
        return self.framed(self._own_share(crop_share), by)

    def reframed(self, crop_share: float, share: float | None, by: str) -> Array:
        """The backend's own framing is no fault of the crop, whatever the filter."""
        own, is_square = self._own_share(crop_share), self.image.width == self.image.height
        is_own = abs((own or 1) - (share or 1)) < 0.01 and (is_square or (own is None) == (share is None))
        return self.normalised(self.values) if is_own else self.framed(share, by)


def _inputs(crop_share: float) -> Iterator[tuple[Cause, str, object, Callable[[_Input], Array]]]:
    """Each fault's cause and wording, what tells it from others of that wording, and the input that it gives."""
    yield "channel-order", _SWAPPED, "before", lambda own: own.normalised(own.values[..., ::-1])
    yield "channel-order", _SWAPPED, "after", lambda own: own.normalised(own.values)[..., ::-1]
    for name, (mean, deviation) in NORMALISATIONS.items():
        yield "normalisation", f"{{}} is given {name}", "", lambda own, m=mean, d=deviation: (own.values - m) / d  # type: ignore[misc]
    yield "normalisation", "{} is given values from 0 to 255", "", lambda own: 255 * own.values
    yield "normalisation", "{}'s values are not divided by 255", "", lambda own: own.normalised(255 * own.values)
    yield "normalisation", "{}'s values are not divided by their deviation", "", lambda own: own.values - own.mean
    for share, by in product([None, 1.0, 0.95, 0.875], [BICUBIC, BILINEAR]):
        yield "crop", _framing(share), by, partial(_Input.reframed, crop_share=crop_share, share=share, by=by)
    for colour in ("black", "white"):
        yield "crop", f"{{}} is given images padded with {colour} to a square", "", partial(_padded, colour=colour)
    for by in FILTERS:
        yield (
            "interpolation",
            f"{{}}'s images are resized with {by}",
            "",
            partial(_Input.filtered, crop_share=crop_share, by=by),
        )


def _padded(own: _Input, colour: str) -> Array:
    return own.normalised(recipes.letterboxed(own.image, own.size, colour))


def _from_inside(engine: Engine) -> Iterator[Variant]:
    def fed(make: Callable[[_Input], Array], key: object, image: Image.Image) -> Array:
        def vector(backend: Any) -> Array:
            engine.count(1, 0)
            return backend.vector_of(make(_Input(backend, image)).transpose(2, 0, 1).astype(np.float32))

        return engine.memo(vector, "variant", _VERSION, key, pixel_digest(image))

    def read(readout: str, image: Image.Image) -> Array | None:
        def vectors() -> dict[str, list[float]]:
            engine.count(1, 0)
            backend: Any = engine.backend
            return {name: vector.tolist() for name, vector in backend.readouts_of(image).items()}

        found = engine.fact(vectors, "readouts", _VERSION, pixel_digest(image))
        return np.array(found[readout]) if readout in found else None

    left, _, right, _ = engine.describe().window
    for cause, wording, detail, make in _inputs(min(right - left, 1)):
        yield Variant(cause, wording, partial(fed, make, [wording, detail]))
    for readout in _READOUTS:
        yield Variant("readout", read_by(readout), partial(read, readout))


def _from_outside(encoder: Encoder) -> Iterator[Variant]:
    """Its preprocessing is unknown, so each of the usual ones is assumed in turn."""

    def given(change: Callable[..., Image.Image | None], *settings: object) -> Embed:
        return lambda image: None if (changed := change(image, *settings)) is None else encoder.embed([changed])[0]

    def framed(image: Image.Image, own: float | None, other: float | None) -> Image.Image:
        side = max(image.size) if other is None else round(other * min(image.size))  # so that no detail is lost
        return recipes.with_margin(recipes.fitted(image, (side, side), other, LANCZOS), own)

    def filtered(image: Image.Image, share: float | None, by: str) -> Image.Image:
        return recipes.with_margin(recipes.fitted(image, _USUAL_SIZE, share, by), share)

    yield Variant("channel-order", _SWAPPED, given(lambda image: Image.merge("RGB", image.split()[::-1])))
    for own, other in permutations(NORMALISATIONS, 2):
        yield Variant("normalisation", f"{{}} is given {other}", given(recipes.renormalised, own, other))
    for own_share, share in product(_USUAL_SHARES[1:], _USUAL_SHARES):
        yield Variant("crop", _framing(share), given(framed, own_share, share))
    for share, by in product(_USUAL_SHARES, [BICUBIC, BILINEAR, *FILTERS[4:6]]):
        wording = f"{{}}'s images are resized with {by}"
        yield Variant("interpolation", wording, given(filtered, share, by), given(framed, share, share))
    if "patches" in encoder.describe().outputs:
        yield Variant("readout", read_by("mean"), lambda image: encoder.patches([image])[0].mean(axis=(0, 1)))


def is_open(encoder: Encoder) -> bool:
    """Whether it can be given pixels that its own preprocessing would not make."""
    return isinstance(encoder, CachedEncoder) and encoder.describe().takes_pixels


def variants_of(encoder: Encoder) -> list[Variant]:
    if isinstance(encoder, CachedEncoder) and is_open(encoder):
        return list(_from_inside(encoder.engine))
    return list(_from_outside(encoder))
