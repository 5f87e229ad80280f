"""transformers' image processors."""

from __future__ import annotations

import json
from importlib.util import find_spec
from typing import Any

from PIL import Image

# transformers 5.17 offers this name at its top level only where torchvision is installed.
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from latent_probes.encoders.backends.pretrained import PATCH_BUDGETS, quiet
from latent_probes.encoders.model_files import ModelFiles
from latent_probes.errors import ProbeError


def image_processor(where: Any, trust_remote_code: bool = False, **settings: Any) -> Any:
    """Always the Pillow backend where there is one: the default changes when torchvision is installed."""

    def load(**backend: Any) -> Any:
        with quiet():
            return AutoImageProcessor.from_pretrained(where, trust_remote_code=trust_remote_code, **backend, **settings)

    try:
        if find_spec("transformers.image_processing_backends"):
            return load(backend="pil")
        try:
            return load(use_fast=False)
        except ValueError:
            return load(use_fast=True)
    except (ValueError, ImportError) as error:
        if "torchvision" not in f"{error} {error.__context__}".lower() and "slow version" not in str(error.__context__):
            raise
        raise ProbeError(
            f"The image processor of {where} exists only for torchvision, which is missing or does not fit this "
            "torch. Run: pip install torchvision"
        ) from error


def settings_of(processor: Any) -> dict[str, Any]:
    return {key: value for key, value in json.loads(processor.to_json_string()).items() if "processor" not in key}


def preprocessing_of(processor: Any) -> str:
    return f"{type(processor).__name__} {json.dumps(settings_of(processor), sort_keys=True)}"


def _shape(processor: Any) -> tuple[int, ...]:
    """Of its pixels for a square image."""
    return tuple(processor(images=[Image.new("RGB", (64, 64))], return_tensors="pt")["pixel_values"].shape)


def _sizes_for(processor: Any, side: int) -> dict[str, Any]:
    """The settings with which it gives images of this side, and crops the same share of them."""
    now = _shape(processor)[-1]
    sizes = {key: value for key, value in settings_of(processor).items() if key in ("size", "crop_size") and value}
    return {
        key: {edge: round(length * side / now) for edge, length in size.items() if length}
        for key, size in sizes.items()
    }


def _budgets(processor: Any) -> list[str]:
    """Those of `PATCH_BUDGETS` that it takes."""
    known = {*settings_of(processor), *getattr(getattr(processor, "valid_kwargs", None), "__annotations__", ())}
    return [name for name in PATCH_BUDGETS if name in known]


def sized_processor(source: ModelFiles, trust_remote_code: bool, side: object) -> Any:
    """The model's processor, for images of this `side` if that is a number, and with the SPEC's other sizes."""
    spec, settings = source.spec, source.facts.get("processing_kwargs", {})
    own = image_processor(source.folder, trust_remote_code, **settings)
    sizes = {name: value for name, value in spec.arguments.items() if name in PATCH_BUDGETS}

    def refusal(name: str) -> ProbeError:
        instead = " or ".join(_budgets(own)) or ("" if name == "image_size" else "image_size")
        remedy = f"Give {instead} instead." if instead else "Remove it, or change its preprocessor_config.json."
        return ProbeError(f"In {spec.text}, {name} does not set the size of its images. {remedy}")

    if unknown := sorted(sizes.keys() - _budgets(own)):
        raise refusal(unknown[0])
    if not isinstance(side, int):
        return image_processor(source.folder, trust_remote_code, **settings | sizes) if sizes else own
    sized = image_processor(source.folder, trust_remote_code, **settings | sizes | _sizes_for(own, side))
    shape = _shape(sized)
    if "image_size" in spec.arguments and (len(shape) < 4 or shape[-1] == _shape(own)[-1] != side):
        raise refusal("image_size")
    return sized
