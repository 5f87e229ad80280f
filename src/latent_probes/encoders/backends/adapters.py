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
from latent_probes.encoders.backends.state_files import read_state, require_whole
from latent_probes.encoders.engine import Options
from latent_probes.encoders.model_files import ModelFiles
from latent_probes.errors import ProbeError, listed, one_line

_PEFT_PREFIX = "base_model.model."
_NOT_THE_IMAGE_ENCODER = re.compile(r"text_|logit_|classifier|language_model|lm_head")
_NO_CHANGE = "The adapter changes nothing in the image encoder, so its image vectors are the base's."
#: Names of layers that only one of the two releases has.
_RELEASES = {
    "4": r"\.attention\.(query|key|value)\.|\.(intermediate|output)\.dense\.",
    "5": r"\.attention\.[qkvo]_proj\.",
}


def _hosts(config: Any, adapter: Any) -> list[Any]:
    """The classes that the adapter may have been trained in. Its keys start with that class's own names."""
    recorded = getattr(transformers, (adapter.auto_mapping or {}).get("base_model_class") or "-", None)
    hosts = [recorded, saved_class(config), transformers.AutoModel, transformers.AutoModelForImageClassification]
    return [host for host in dict.fromkeys(hosts) if host]


def _as_named_now(base: Any, state: Tensors) -> Tensors:
    """transformers 5 renamed many layers, and keeps the table by which it reads older files."""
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
    state = model.state_dict().items()
    return {
        key: zlib.crc32(t.contiguous().numpy().tobytes()) for key, t in state if not _NOT_THE_IMAGE_ENCODER.search(key)
    }


def _merge(base: Any, state: Tensors, config: Any) -> Any:
    known = dict(base.named_modules()).keys()
    by_layer = getattr(config, "rank_pattern", None) or getattr(config, "alpha_pattern", None)
    if not _lora_layers(state) <= known and not by_layer:
        renamed = _as_named_now(base, state)
        if _lora_layers(renamed) <= known:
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


def _merged_in(host: Any, state: Tensors, source: ModelFiles, options: Options) -> tuple[Tensors, list[str]]:
    config = peft.PeftConfig.from_pretrained(str(source.adapter[0].parent))
    settings: dict[str, Any] = {}
    if source.feeds_language_model:
        settings = {"config": read_config(source, options), "ignore_mismatched_sizes": True}
        state = {key: tensor for key, tensor in state.items() if not LANGUAGE_MODEL.search(key)}
        config.modules_to_save = [m for m in config.modules_to_save or [] if any(m in key for key in state)] or None
    elif head := [tensor for key, tensor in state.items() if key.endswith("classifier.weight")]:
        settings = {"num_labels": len(head[0]), "ignore_mismatched_sizes": True}
    base, info = host.from_pretrained(
        source.folder,
        dtype=torch.float32,
        output_loading_info=True,
        trust_remote_code=options.trust_remote_code,
        **settings,
    )
    before = _checksums(base)
    merged = _merge(base, state, config) if state else base
    notes = [_NO_CHANGE] if _checksums(merged) == before else []
    # What the base lacked was filled at random. It is left out, so that it is missed again later.
    # A classifier is never run, and stays to show how the model was read in training.
    unfilled = {key for key in info["missing_keys"] if not key.startswith("classifier.")}
    return {key: tensor for key, tensor in merged.state_dict().items() if key not in unfilled}, notes


def merged_state(source: ModelFiles, options: Options) -> tuple[Tensors, list[str]]:
    """The base's weights with the adapter merged in, and notes on it."""
    require_whole(source.weights)
    spec, state = source.spec.text, read_state(source.adapter)
    failures = []
    for host in _hosts(read_config(source, options), peft.PeftConfig.from_pretrained(str(source.adapter[0].parent))):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return _merged_in(host, state, source, options)
        except (ValueError, RuntimeError) as error:
            failures.append(error)
    remedy = "Give the base that it was trained on."
    for release, names in _RELEASES.items():
        if not transformers.__version__.startswith(release) and any(re.search(names, key) for key in state):
            remedy = (
                f"Its layers have the names of transformers {release}, and this is {transformers.__version__}. Run "
                f"under transformers {release}, or merge it there with merge_and_unload() and save_pretrained()."
            )
    raise ProbeError(f"The adapter of {spec} does not fit its base ({one_line(failures[0])}). {remedy}") from failures[
        0
    ]
