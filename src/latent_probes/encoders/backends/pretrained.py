"""transformers' configurations and `from_pretrained`, in its releases 4 and 5."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from transformers.utils import logging

from latent_probes.encoders.backends.runtime import Tensors
from latent_probes.encoders.engine import Options
from latent_probes.encoders.model_files import ModelFiles, read_json
from latent_probes.errors import ProbeError, did_you_mean

LANGUAGE_MODEL = re.compile(r"language_model|lm_head|text_model\.|(^|\.)model\.(layers|embed_tokens|norm)\.")
#: The arguments of a SPEC that size the images of a model that keeps their shape. They are the processor's alone.
PATCH_BUDGETS = ("max_num_patches", "min_pixels", "max_pixels")


@dataclass
class Loaded:
    """A model, and what did not fit when it was given its weights."""

    model: Any
    missing: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    misshapen: list[str] = field(default_factory=list)


@contextmanager
def quiet() -> Iterator[None]:
    """transformers' own loading report is replaced by errors and notes."""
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


def read_config(source: ModelFiles, options: Options) -> Any:
    """With the SPEC's arguments, and with a language model cut down to nothing."""
    spec, raw = source.spec.text, read_json(source.folder / "config.json")
    if raw.get("model_type") not in transformers.CONFIG_MAPPING:
        if "auto_map" in raw and not options.trust_remote_code:
            raise ProbeError(f"{spec} runs code of its own. If you trust it, pass --probe-trust-remote-code.")
        if "auto_map" not in raw and "model_type" in raw:
            raise ProbeError(
                f"{spec} is a {raw['model_type']} model, which transformers {transformers.__version__} does not "
                "have. Upgrade transformers, or wrap the model in a py: factory."
            )
    config = transformers.AutoConfig.from_pretrained(source.folder, trust_remote_code=options.trust_remote_code)
    for name, value in source.spec.arguments.items():
        if name in ("dtype", "torch_dtype"):
            raise ProbeError(f"In {spec}, {name} would change nothing. Give --probe-dtype.")
        if name == "mask_ratio" and value and config.model_type == "vit_mae":
            raise ProbeError(f"In {spec}, mask_ratio would change nothing: every patch is read. Remove it.")
        holders = [holder for holder in (vision_config(config), config) if hasattr(holder, name)]
        if not holders and name in ("image_size", *PATCH_BUDGETS):  # the processor takes these
            if type(value) is not int or value < 1:
                raise ProbeError(f"In {spec}, {name} takes one whole number above 0, not {value!r}.")
        elif not holders:
            hint = did_you_mean(name, [*vision_config(config).to_dict(), *config.to_dict(), *PATCH_BUDGETS])
            raise ProbeError(f"The configuration of {spec} has no {name!r}.{hint} See its config.json.")
        for holder in holders:
            setattr(holder, name, value)
    if source.feeds_language_model and (text := getattr(config, "text_config", None)):
        text.num_hidden_layers, text.vocab_size, text.pad_token_id = 0, 1, None
        if getattr(text, "layer_types", None):
            text.layer_types = []
    return config


def saved_class(config: Any) -> Any:
    """The class that saved the model, or None for one that transformers lacks. FSDP puts its name in front."""
    name = (config.architectures or [""])[0].removeprefix("FSDP")
    return getattr(transformers, name, None) if name else None


def own_state(kind: Any, config: Any) -> Tensors:
    """The names and shapes of a model's weights, at no cost in memory."""
    with torch.device("meta"):
        return dict(kind(config).state_dict())


def from_state(kind: Any, config: Any, state: Tensors, folder: Any = None, **arguments: Any) -> Loaded:
    """`from_pretrained` renames the keys of older releases on the way. With a `folder`, it reads that instead."""
    model, info = kind.from_pretrained(
        folder,
        config=config,
        state_dict=None if folder else dict(state),
        dtype=torch.float32,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
        **arguments,
    )
    misshapen = [
        entry if isinstance(entry, str) else f"{entry[0]} is {tuple(entry[1])}, not {tuple(entry[2])}"
        for entry in info["mismatched_keys"]
    ]
    return Loaded(model, list(info["missing_keys"]), list(info["unexpected_keys"]), misshapen)
