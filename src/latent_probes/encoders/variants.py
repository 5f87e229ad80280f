"""Variants of an encoder with one common deployment mistake each, such as swapped channels or another crop.

When two encoders should agree and do not, `runner/diagnosis.py` looks for the variant that makes them agree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import permutations, product
from typing import Any, Literal, TypeAlias

import numpy as np
from PIL import Image, ImageOps

from latent_probes.encoders.base import Encoder
from latent_probes.encoders.cached import CachedEncoder
from latent_probes.encoders.engine import Engine
from latent_probes.numerics.distances import Array
from latent_probes.stimuli.images import pixel_digest

Cause: TypeAlias = Literal["channel-order", "normalisation", "crop", "interpolation", "readout"]
#: Returns an image's vector, or None if the variant cannot be applied to that image.
Embed: TypeAlias = Callable[[Image.Image], Array | None]

#: Wordings are part of the cache keys. Raise this if a variant keeps its wording and gives other vectors.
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

_BICUBIC, _BILINEAR, _LANCZOS = "a bicubic filter", "a bilinear filter", "a Lanczos filter"
_NEAREST, _ALIASED_BILINEAR = "the nearest pixel", "a bilinear filter without antialiasing"
_PILLOW_FILTERS = {
    _BICUBIC: Image.Resampling.BICUBIC,
    _BILINEAR: Image.Resampling.BILINEAR,
    _LANCZOS: Image.Resampling.LANCZOS,
    "a box filter": Image.Resampling.BOX,
    _NEAREST: Image.Resampling.NEAREST,
}
#: The defaults of OpenCV and torch, which sample the nearest few pixels however much the image shrinks.
_ALIASED_FILTERS = {
    _ALIASED_BILINEAR: Image.Resampling.BILINEAR,
    "a bicubic filter without antialiasing": Image.Resampling.BICUBIC,
    "the nearest pixel above and to the left": Image.Resampling.NEAREST,
}
#: The mean and the standard deviation of each channel, on a scale from 0 to 1.
_NORMALISATIONS = {
    "ImageNet's mean and deviation": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "a mean and deviation of 0.5": ((0.5,) * 3, (0.5,) * 3),
    "CLIP's mean and deviation": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    "values from 0 to 1, with no mean or deviation": ((0.0,) * 3, (1.0,) * 3),
}
#: The crops and input size that are assumed for an encoder whose preprocessing is unknown. Here and below, a crop is
#: the fraction of the short side that is kept, or None if the whole image is squashed to the input size.
_COMMON_CROPS, _COMMON_SIZE = (None, 1.0, 0.875), (224, 224)


@dataclass(frozen=True)
class Variant:
    cause: Cause
    #: The end of "new matches old when ...", with {} for the name of the encoder that is varied.
    wording: str
    embed: Embed
    #: Tests the variant's guess about the encoder's own crop: if that is right, this gives the unchanged vector.
    premise: Embed | None = None


def accepts_raw_pixels(encoder: Encoder) -> bool:
    """Whether the model can be given a pixel tensor directly, bypassing its own preprocessing."""
    return isinstance(encoder, CachedEncoder) and encoder.describe().takes_pixels


def variants_of(encoder: Encoder) -> list[Variant]:
    if isinstance(encoder, CachedEncoder) and accepts_raw_pixels(encoder):
        return list(_white_box_variants(encoder.engine))
    return list(_black_box_variants(encoder))


def readout_wording(readout: str) -> str:
    return f"{{}} is read by {_READOUTS.get(readout, readout)}"


def _crop_wording(crop: float | None) -> str:
    if crop is None:
        return "{} is given images squashed whole, with no crop"
    margin = f", less a margin of {1 - crop:.1%}" if crop < 1 else ""
    return "{} is given the central square of each image" + margin


def _filter_wording(resample: str) -> str:
    return f"{{}}'s images are resized with {resample}"


def _resize(image: Image.Image, size: tuple[int, int], resample: str) -> Image.Image:
    if resample in _PILLOW_FILTERS:
        return image.resize(size, _PILLOW_FILTERS[resample])
    x_scale, y_scale = image.width / size[0], image.height / size[1]
    shift = 0.499 if _ALIASED_FILTERS[resample] == Image.Resampling.NEAREST else 0
    matrix = (x_scale, 0, -shift * x_scale, 0, y_scale, -shift * y_scale)
    return image.transform(size, Image.Transform.AFFINE, matrix, _ALIASED_FILTERS[resample])


def _resize_and_crop(image: Image.Image, size: tuple[int, int], crop: float | None, resample: str) -> Image.Image:
    if crop is None:
        return _resize(image, size, resample)
    scale = round(max(size) / crop) / min(image.size)
    resized = _resize(image, (int(image.width * scale + 1e-6), int(image.height * scale + 1e-6)), resample)
    left, top = (resized.width - size[0]) // 2, (resized.height - size[1]) // 2
    return resized.crop((left, top, left + size[0], top + size[1]))


def _pad_for_crop(image: Image.Image, crop: float | None) -> Image.Image:
    """Add a margin, so that the encoder's own `crop` leaves exactly this image."""
    margin = round(image.width * (1 / (crop or 1) - 1) / 2)
    return Image.fromarray(np.pad(np.asarray(image), [(margin, margin), (margin, margin), (0, 0)], "edge"))


def _values_of(image: Image.Image) -> Array:
    """(height, width, 3), from 0 to 1."""
    return np.asarray(image, np.float32) / 255


def _renormalise(image: Image.Image, assumed: str, wanted: str) -> Image.Image | None:
    """An image that, under the `assumed` normalisation, gives what this one gives under the `wanted` one.

    None if that needs values outside 0 to 255.
    """
    (mean, deviation), (wanted_mean, wanted_deviation) = _NORMALISATIONS[assumed], _NORMALISATIONS[wanted]
    values = np.rint(255 * ((_values_of(image) - wanted_mean) / wanted_deviation * deviation + mean))
    return Image.fromarray(values.astype(np.uint8)) if values.min() >= 0 and values.max() <= 255 else None


class _ModelInput:
    """One image as a backend preprocesses it, with methods that preprocess it in other ways.

    The backend's mean and deviation are recovered from a black and a white image. `values` is its input before
    normalisation, as (height, width, 3) from 0 to 1. The methods return normalised inputs of that shape.
    """

    def __init__(self, backend: Any, image: Image.Image, square_crop: float) -> None:
        """`square_crop` is the fraction of a square image that the backend keeps."""
        self.image, self.square_crop = image, square_crop
        black, white = (
            backend.pixels_of(Image.new("RGB", (64, 64), colour)).transpose(1, 2, 0) for colour in ("black", "white")
        )
        middle = len(black) // 2, black.shape[1] // 2
        self.deviation = 1 / (white - black)[middle]
        self.mean = -black[middle] * self.deviation
        self.values = backend.pixels_of(image).transpose(1, 2, 0) * self.deviation + self.mean
        self.size = self.values.shape[1], self.values.shape[0]

    def normalise(self, values: Array) -> Array:
        return (values - self.mean) / self.deviation

    def with_normalisation(self, name: str) -> Array:
        mean, deviation = _NORMALISATIONS[name]
        return (self.values - mean) / deviation

    def with_filter(self, resample: str) -> Array:
        return self._preprocess(self._backend_crop(), resample)

    def with_crop(self, crop: float | None, resample: str) -> Array:
        """The backend's own crop gives its unchanged input, so that a wrong filter is not reported as a wrong crop."""
        backend_crop, is_square = self._backend_crop(), self.image.width == self.image.height
        same_fraction = abs((backend_crop or 1) - (crop or 1)) < 0.01
        same_shape = is_square or (backend_crop is None) == (crop is None)
        return self.normalise(self.values) if same_fraction and same_shape else self._preprocess(crop, resample)

    def with_padding(self, colour: str) -> Array:
        return self.normalise(_values_of(ImageOps.pad(self.image, self.size, Image.Resampling.BICUBIC, colour)))

    def _preprocess(self, crop: float | None, resample: str) -> Array:
        return self.normalise(_values_of(_resize_and_crop(self.image, self.size, crop, resample)))

    def _backend_crop(self) -> float | None:
        """Whether the backend squashes (None) or crops: whichever comes closer to its real input for this image."""
        actual = self.normalise(self.values)
        return min([None, self.square_crop], key=lambda crop: np.abs(self._preprocess(crop, _BICUBIC) - actual).mean())


def _input_mistakes() -> Iterator[tuple[Cause, str, str, Callable[[_ModelInput], Array]]]:
    """Yield each mistake's cause, its wording, a detail that makes the wording unique, and the input that it gives."""
    yield "channel-order", _SWAPPED, "before", lambda x: x.normalise(x.values[..., ::-1])
    yield "channel-order", _SWAPPED, "after", lambda x: x.normalise(x.values)[..., ::-1]
    for name in _NORMALISATIONS:
        yield "normalisation", f"{{}} is given {name}", "", partial(_ModelInput.with_normalisation, name=name)
    yield "normalisation", "{} is given values from 0 to 255", "", lambda x: 255 * x.values
    yield "normalisation", "{}'s values are not divided by 255", "", lambda x: x.normalise(255 * x.values)
    yield "normalisation", "{}'s values are not divided by their deviation", "", lambda x: x.values - x.mean
    for crop, resample in product([None, 1.0, 0.95, 0.875], [_BICUBIC, _BILINEAR]):
        yield "crop", _crop_wording(crop), resample, partial(_ModelInput.with_crop, crop=crop, resample=resample)
    for colour in ("black", "white"):
        wording = f"{{}} is given images padded with {colour} to a square"
        yield "crop", wording, "", partial(_ModelInput.with_padding, colour=colour)
    for resample in (*_PILLOW_FILTERS, *_ALIASED_FILTERS):
        yield "interpolation", _filter_wording(resample), "", partial(_ModelInput.with_filter, resample=resample)


def _white_box_variants(engine: Engine) -> Iterator[Variant]:
    """For a model that `accepts_raw_pixels`: its preprocessing or its readout is replaced."""
    left, _, right, _ = engine.describe().window
    square_crop = min(right - left, 1)

    def embed_input(make_input: Callable[[_ModelInput], Array], key: object, image: Image.Image) -> Array:
        def compute(backend: Any) -> Array:
            engine.count(1, 0)
            pixels = make_input(_ModelInput(backend, image, square_crop))
            return backend.vector_of(pixels.transpose(2, 0, 1).astype(np.float32))

        return engine.cached_array(compute, "variant", _VERSION, key, pixel_digest(image))

    def embed_with_readout(readout: str, image: Image.Image) -> Array | None:
        def compute() -> dict[str, list[float]]:
            engine.count(1, 0)
            backend: Any = engine.backend
            return {name: vector.tolist() for name, vector in backend.readouts_of(image).items()}

        vectors = engine.cached_value(compute, "readouts", _VERSION, pixel_digest(image))
        return np.array(vectors[readout]) if readout in vectors else None

    for cause, wording, detail, make_input in _input_mistakes():
        yield Variant(cause, wording, partial(embed_input, make_input, [wording, detail]))
    for readout in _READOUTS:
        yield Variant("readout", readout_wording(readout), partial(embed_with_readout, readout))


def _black_box_variants(encoder: Encoder) -> Iterator[Variant]:
    """For any other encoder: the image is changed beforehand, assuming each common preprocessing in turn."""

    def after(change: Callable[..., Image.Image | None], *arguments: object) -> Embed:
        def embed(image: Image.Image) -> Array | None:
            changed = change(image, *arguments)
            return None if changed is None else encoder.embed([changed])[0]

        return embed

    def recrop(image: Image.Image, assumed: float | None, wanted: float | None) -> Image.Image:
        side = max(image.size) if wanted is None else round(wanted * min(image.size))  # so that no detail is lost
        return _pad_for_crop(_resize_and_crop(image, (side, side), wanted, _LANCZOS), assumed)

    def refilter(image: Image.Image, crop: float | None, resample: str) -> Image.Image:
        return _pad_for_crop(_resize_and_crop(image, _COMMON_SIZE, crop, resample), crop)

    yield Variant("channel-order", _SWAPPED, after(lambda image: Image.merge("RGB", image.split()[::-1])))
    for assumed, wanted in permutations(_NORMALISATIONS, 2):
        yield Variant("normalisation", f"{{}} is given {wanted}", after(_renormalise, assumed, wanted))
    for assumed_crop, crop in product(_COMMON_CROPS[1:], _COMMON_CROPS):
        yield Variant("crop", _crop_wording(crop), after(recrop, assumed_crop, crop))
    for crop, resample in product(_COMMON_CROPS, [_BICUBIC, _BILINEAR, _NEAREST, _ALIASED_BILINEAR]):
        embed, premise = after(refilter, crop, resample), after(recrop, crop, crop)
        yield Variant("interpolation", _filter_wording(resample), embed, premise)
    if "patches" in encoder.describe().outputs:
        yield Variant("readout", readout_wording("mean"), lambda image: encoder.patches([image])[0].mean(axis=(0, 1)))
