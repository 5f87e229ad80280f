"""Merging a PEFT adapter into its base."""

from __future__ import annotations

import re
import tempfile
import warnings
import zlib
from pathlib import Path
from typing import Any

import peft
import safetensors.torch
import torch
import transformers

from latent_probes.encoders.backends.pretrained import LANGUAGE_MODEL, read_config, saved_class
from latent_probes.encoders.backends.runtime import Tensors
from latent_probes.encoders.backends.state_files import read_state, require_readable
from latent_probes.encoders.devices import Options
from latent_probes.encoders.model_files import ModelFiles
from latent_probes.errors import ProbeError, listed, one_line

_PEFT_PREFIX = "base_model.model."
_NOT_THE_IMAGE_ENCODER = re.compile(r"text_|logit_|classifier|language_model|lm_head")
_NO_CHANGE_NOTE = "The adapter changes nothing in the image encoder, so its image vectors are the base's."
#: Layer names that occur only in transformers 4, or only in 5.
_LAYER_NAMES_BY_RELEASE = {
    "4": r"\.attention\.(query|key|value)\.|\.(intermediate|output)\.dense\.",
    "5": r"\.attention\.[qkvo]_proj\.",
}


def _candidate_classes(config: Any, adapter: Any) -> list[Any]:
    """The model classes that the adapter may have been trained on. Its keys fit only the right one."""
    recorded = getattr(transformers, (adapter.auto_mapping or {}).get("base_model_class") or "-", None)
    classes = [recorded, saved_class(config), transformers.AutoModel, transformers.AutoModelForImageClassification]
    return [model_class for model_class in dict.fromkeys(classes) if model_class]


def _with_current_names(base: Any, state: Tensors) -> Tensors:
    """Rename an adapter's keys from transformers 4 to 5, with the table that transformers uses for old files."""
    try:
        from transformers.conversion_mapping import get_model_conversion_mapping
        from transformers.core_model_loading import WeightRenaming, rename_source_key
    except ImportError:
        return state
    renamings = [rule for rule in get_model_conversion_mapping(base) if isinstance(rule, WeightRenaming)]
    return {
        _PEFT_PREFIX + rename_source_key(key.removeprefix(_PEFT_PREFIX), renamings, [])[0]: tensor
        for key, tensor in state.items()
    }


def _lora_layers(state: Tensors) -> set[str]:
    return {key.removeprefix(_PEFT_PREFIX).partition(".lora_")[0] for key in state if ".lora_" in key}


def _checksums(model: Any) -> dict[str, int]:
    """A checksum of each weight of the image encoder, to tell whether the adapter changed any."""
    state = model.state_dict().items()
    return {
        key: zlib.crc32(tensor.contiguous().numpy().tobytes())
        for key, tensor in state
        if not _NOT_THE_IMAGE_ENCODER.search(key)
    }


def _merge(base: Any, state: Tensors, config: Any) -> Any:
    """The base with the adapter merged in. Raises `ValueError` if their weights do not match."""
    layers = dict(base.named_modules()).keys()
    has_per_layer_settings = getattr(config, "rank_pattern", None) or getattr(config, "alpha_pattern", None)
    if not _lora_layers(state) <= layers and not has_per_layer_settings:
        renamed = _with_current_names(base, state)
        if _lora_layers(renamed) <= layers:
            state, config.target_modules = renamed, _lora_layers(renamed)
            config.layers_to_transform = config.layers_pattern = None
    config.task_type = None
    model = peft.PeftModel(base, config)
    with tempfile.TemporaryDirectory() as folder:
        safetensors.torch.save_file({k: t.clone() for k, t in state.items()}, Path(folder, "adapter_model.safetensors"))
        loaded = model.load_adapter(folder, "default", torch_device="cpu")
    if loaded.unexpected_keys:
        raise ValueError(f"its weights match nothing in the base: {listed(loaded.unexpected_keys, 2)}")
    if loaded.missing_keys:
        raise ValueError(f"it is missing weights: {listed(loaded.missing_keys, 2)}")
    return model.merge_and_unload()


def _merge_into_class(
    model_class: Any, state: Tensors, files: ModelFiles, options: Options
) -> tuple[Tensors, list[str]]:
    """Load the base as this class and merge the adapter. Returns the weights, and notes for the user."""
    config = peft.PeftConfig.from_pretrained(str(files.adapter[0].parent))
    settings: dict[str, Any] = {}
    if files.feeds_language_model:
        settings = {"config": read_config(files, options), "ignore_mismatched_sizes": True}
        state = {key: tensor for key, tensor in state.items() if not LANGUAGE_MODEL.search(key)}
        config.modules_to_save = [
            module for module in config.modules_to_save or [] if any(module in key for key in state)
        ] or None
    elif head := [tensor for key, tensor in state.items() if key.endswith("classifier.weight")]:
        settings = {"num_labels": len(head[0]), "ignore_mismatched_sizes": True}
    base, info = model_class.from_pretrained(
        files.folder,
        dtype=torch.float32,
        output_loading_info=True,
        trust_remote_code=options.trust_remote_code,
        **settings,
    )
    before = _checksums(base)
    merged = _merge(base, state, config) if state else base
    notes = [_NO_CHANGE_NOTE] if _checksums(merged) == before else []
    # Weights that the base lacks were initialised at random. They are dropped, so that loading reports them missing.
    # A classifier's are kept: it never runs, but its presence decides the default readout.
    random_keys = {key for key in info["missing_keys"] if not key.startswith("classifier.")}
    return {key: tensor for key, tensor in merged.state_dict().items() if key not in random_keys}, notes


def merged_state(files: ModelFiles, options: Options) -> tuple[Tensors, list[str]]:
    """The base's weights with the adapter merged in, and notes for the user."""
    require_readable(files.weights)
    state = read_state(files.adapter)
    config, adapter_config = read_config(files, options), peft.PeftConfig.from_pretrained(str(files.adapter[0].parent))
    errors = []
    for model_class in _candidate_classes(config, adapter_config):
        try:
            with warnings.catch_warnings(action="ignore"):
                return _merge_into_class(model_class, state, files, options)
        except (ValueError, RuntimeError) as error:
            errors.append(error)
    message = f"The adapter of {files.spec.text} does not fit its base ({one_line(errors[0])}). {_remedy(state)}"
    raise ProbeError(message) from errors[0]


def _remedy(state: Tensors) -> str:
    for release, names in _LAYER_NAMES_BY_RELEASE.items():
        if not transformers.__version__.startswith(release) and any(re.search(names, key) for key in state):
            return (
                f"Its layers have the names of transformers {release}, and this is {transformers.__version__}. Run "
                f"under transformers {release}, or merge it there with merge_and_unload() and save_pretrained()."
            )
    return "Give the base that it was trained on."
