"""transformers' configs, `from_pretrained` and image processors, across its releases 4 and 5."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import torch
import transformers
from PIL import Image
from transformers.models.auto.image_processing_auto import AutoImageProcessor
from transformers.utils import logging

from latent_probes.encoders.backends.runtime import Tensors
from latent_probes.encoders.devices import Options
from latent_probes.encoders.model_files import ModelFiles, read_json
from latent_probes.errors import ProbeError, did_you_mean

LANGUAGE_MODEL = re.compile(r"language_model|lm_head|text_model\.|(^|\.)model\.(layers|embed_tokens|norm)\.")
#: SPEC arguments that set the image size of a model that keeps the aspect ratio. Only its processor takes them.
PATCH_BUDGETS = ("max_num_patches", "min_pixels", "max_pixels")


@dataclass
class LoadedModel:
    """A model, and the weights that were missing, unused or of the wrong shape when it was loaded."""

    model: Any
    missing: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    mismatched: list[str] = field(default_factory=list)
    #: As in `Description`.
    head_digest: str | None = None


@contextmanager
def quiet() -> Iterator[None]:
    """Silence transformers' loading report and progress bars. Our own errors and notes replace them."""
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def vision_config(config: Any) -> Any:
    return getattr(config, "vision_config", None) or config


def read_config(files: ModelFiles, options: Options) -> Any:
    """The model's config with the SPEC's arguments applied. A language model in it is given no layers."""
    spec, raw = files.spec.text, read_json(files.folder / "config.json")
    if raw.get("model_type") not in transformers.CONFIG_MAPPING:
        if "auto_map" in raw and not options.trust_remote_code:
            raise ProbeError(f"{spec} runs code of its own. If you trust it, pass --probe-trust-remote-code.")
        if "auto_map" not in raw and "model_type" in raw:
            raise ProbeError(
                f"{spec} is a {raw['model_type']} model, which transformers {transformers.__version__} does not "
                "have. Upgrade transformers, or wrap the model in a py: factory."
            )
    config = transformers.AutoConfig.from_pretrained(files.folder, trust_remote_code=options.trust_remote_code)
    for name, value in files.spec.arguments.items():
        if name in ("dtype", "torch_dtype"):
            raise ProbeError(f"In {spec}, {name} would change nothing. Give --probe-dtype.")
        if name == "mask_ratio" and value and config.model_type == "vit_mae":
            raise ProbeError(f"In {spec}, mask_ratio would change nothing: every patch is read. Remove it.")
        configs = [target for target in (vision_config(config), config) if hasattr(target, name)]
        if not configs and name in ("image_size", *PATCH_BUDGETS):  # the processor takes these
            if type(value) is not int or value < 1:
                raise ProbeError(f"In {spec}, {name} takes one whole number above 0, not {value!r}.")
        elif not configs:
            hint = did_you_mean(name, [*vision_config(config).to_dict(), *config.to_dict(), *PATCH_BUDGETS])
            raise ProbeError(f"The configuration of {spec} has no {name!r}.{hint} See its config.json.")
        for target in configs:
            setattr(target, name, value)
    text = getattr(config, "text_config", None)
    if files.feeds_language_model and text:
        text.num_hidden_layers, text.vocab_size, text.pad_token_id = 0, 1, None
        if getattr(text, "layer_types", None):
            text.layer_types = []
    return config


def saved_class(config: Any) -> Any:
    """The class that saved the model, or None if transformers lacks it. FSDP's prefix is ignored."""
    name = (config.architectures or [""])[0].removeprefix("FSDP")
    return getattr(transformers, name, None) if name else None


def expected_state(model_class: Any, config: Any) -> Tensors:
    """The state dict that a model would have, on the meta device: names and shapes without memory."""
    with torch.device("meta"):
        return dict(model_class(config).state_dict())


def from_state(model_class: Any, config: Any, state: Tensors, folder: Any = None, **arguments: Any) -> LoadedModel:
    """Load a model from a state dict, or from `folder` if given. `from_pretrained` renames older releases' keys."""
    model, info = model_class.from_pretrained(
        folder,
        config=config,
        state_dict=None if folder else dict(state),
        dtype=torch.float32,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
        **arguments,
    )
    mismatched = [
        entry if isinstance(entry, str) else f"{entry[0]} is {tuple(entry[1])}, not {tuple(entry[2])}"
        for entry in info["mismatched_keys"]
    ]
    return LoadedModel(model, list(info["missing_keys"]), list(info["unexpected_keys"]), mismatched)


def image_processor(where: Any, trust_remote_code: bool = False, **settings: Any) -> Any:
    """Load an image processor with its Pillow backend if it has one, since the default varies with torchvision."""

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
    """The processor's class and settings, as the results record them."""
    return f"{type(processor).__name__} {json.dumps(settings_of(processor), sort_keys=True)}"


def _pixel_shape(processor: Any) -> tuple[int, ...]:
    """The shape of the processor's output for a square image."""
    return tuple(processor(images=[Image.new("RGB", (64, 64))], return_tensors="pt")["pixel_values"].shape)


def _sizes_for(processor: Any, side: int) -> dict[str, Any]:
    """The processor's size settings, scaled so that it outputs images of this side with the same relative crop."""
    current_side = _pixel_shape(processor)[-1]
    sizes = {key: value for key, value in settings_of(processor).items() if key in ("size", "crop_size") and value}
    return {
        key: {edge: round(length * side / current_side) for edge, length in size.items() if length}
        for key, size in sizes.items()
    }


def _supported_budgets(processor: Any) -> list[str]:
    """The `PATCH_BUDGETS` that this processor takes."""
    known = {*settings_of(processor), *getattr(getattr(processor, "valid_kwargs", None), "__annotations__", ())}
    return [name for name in PATCH_BUDGETS if name in known]


def sized_processor(files: ModelFiles, trust_remote_code: bool, side: object) -> Any:
    """The model's processor, resized to `side` if that is a number, and with the SPEC's `PATCH_BUDGETS`."""
    spec, settings = files.spec, files.settings.get("processing_kwargs", {})
    default = image_processor(files.folder, trust_remote_code, **settings)
    sizes = {name: value for name, value in spec.arguments.items() if name in PATCH_BUDGETS}

    def refusal(name: str) -> ProbeError:
        instead = " or ".join(_supported_budgets(default)) or ("" if name == "image_size" else "image_size")
        remedy = f"Give {instead} instead." if instead else "Remove it, or change its preprocessor_config.json."
        return ProbeError(f"In {spec.text}, {name} does not set the size of its images. {remedy}")

    if unknown := sorted(sizes.keys() - _supported_budgets(default)):
        raise refusal(unknown[0])
    if not isinstance(side, int):
        return image_processor(files.folder, trust_remote_code, **settings | sizes) if sizes else default
    sized = image_processor(files.folder, trust_remote_code, **settings | sizes | _sizes_for(default, side))
    shape = _pixel_shape(sized)
    had_no_effect = len(shape) < 4 or (shape[-1] != side and shape[-1] == _pixel_shape(default)[-1])
    if "image_size" in spec.arguments and had_no_effect:
        raise refusal("image_size")
    return sized
